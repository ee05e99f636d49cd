"""The lab behind the Redis course. A lesson begins with `lab = labsupport.start()`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from labsupport.errors import LabError
    from labsupport.lab import Lab, progress, start
    from labsupport.race import pause
    from labsupport.views.waiting import wait_until

__all__ = ["Lab", "LabError", "pause", "progress", "start", "wait_until"]
_HOMES = {"LabError": "errors", "pause": "race", "wait_until": "views.waiting"}


def __getattr__(name: str) -> Any:
    """Nothing is imported until it is used, as every pytest run loads this package's plug-in."""
    if name not in __all__:
        raise AttributeError(f"module 'labsupport' has no attribute {name!r}")
    return getattr(import_module(f"labsupport.{_HOMES.get(name, 'lab')}"), name)
