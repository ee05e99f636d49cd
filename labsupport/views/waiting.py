"""Wait for something to happen, and show that the cell has not hung."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from labsupport.display.card import sentence
from labsupport.display.progress import passing_bar

T = TypeVar("T")


@contextmanager
def progress_bar(what: str, total: float) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the amount done. The bar is gone afterwards."""
    with passing_bar(sentence(f"({what})")) as advance:
        advance(0, what)
        yield lambda done: advance(done / (total or 1), what)


def wait_until(condition: Callable[[], T], seconds: float = 20, showing: str = "") -> T:
    """Return the first true value of `condition()`. With `showing`, show a bar with that label."""
    began = time.monotonic()
    with ExitStack() as stack:
        advance = stack.enter_context(progress_bar(showing, seconds)) if showing else None
        while not (result := condition()):
            waited = time.monotonic() - began
            if waited > seconds:
                raise TimeoutError(f"Waited {seconds:g} s in vain. Run the cells above in order.")
            if advance:
                advance(waited)
            time.sleep(0.005)
    return result
