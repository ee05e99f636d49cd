"""Say what is installed, which back end a lesson would get, and how to fix what is missing."""

import io
import platform
from collections.abc import Iterator
from contextlib import redirect_stdout
from importlib.metadata import PackageNotFoundError, version

from labsupport import backends
from labsupport.errors import LabError
from labsupport.lab import start

PACKAGES = ["redis", "fakeredis", "lupa", "jupyterlab", "ipywidgets", "matplotlib", "nbval"]


def findings() -> Iterator[tuple[str, str]]:
    """Pairs of "ok", "note" or "problem", and a line of text."""
    yield "ok", f"Python {platform.python_version()} on {platform.system()}"
    for name in PACKAGES:
        try:
            yield "ok", f"{name} {version(name)}"
        except PackageNotFoundError:
            yield "problem", f"{name} is missing. Run `pip install -r requirements.txt`."
    try:
        yield _back_end()
    except LabError as error:
        yield "problem", str(error)


def _back_end() -> tuple[str, str]:
    if backends.choose()[0] == "external":  # look, but do not move in
        server = backends.External(backends.url())
        return "ok", f"Back end: external, {server.name} ({server.inspect()})."
    with redirect_stdout(io.StringIO()), start() as lab:
        lab.redis.eval("return 1", 0)
        return "note" if lab.backend == "fake" else "ok", repr(lab).removesuffix(
            " It stops with this kernel."
        )
