"""The exceptions that the lab raises. Our stack would only bury their messages."""

import sys
from typing import Any


class LabError(Exception):
    """A set-up problem. The message names the cause and the way out."""

    def _render_traceback_(self) -> list[str]:  # IPython's hook
        return [f"LabError: {self}"]


def interrupted(message: str) -> KeyboardInterrupt:
    """An interrupt that shows only this message, in a cell and in a script."""
    error, hook = KeyboardInterrupt(message), sys.excepthook

    def in_a_script(kind: type[BaseException], raised: BaseException, *more: Any) -> None:
        if raised is error:
            print(message, file=sys.stderr)
        else:
            hook(kind, raised, *more)

    vars(error)["_render_traceback_"], sys.excepthook = lambda: [message], in_a_script
    return error
