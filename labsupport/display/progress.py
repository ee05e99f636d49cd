"""A bar that shows that a cell has not hung."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from labsupport.display.card import WIDGET, Card, shell


@contextmanager
def passing(widget: Any, text_form: Card | None) -> Iterator[None]:
    """Display a widget for the length of the block."""
    from IPython.display import display

    text = {"text/plain": text_form.text} if text_form else {}
    shown = display(text | {WIDGET: widget._repr_mimebundle_()[WIDGET]}, raw=True, display_id=True)
    try:
        yield
    finally:
        shown.update(text | {"text/html": ""}, raw=True)


@contextmanager
def passing_bar(text_form: Card | None) -> Iterator[Callable[[float, str], None]]:
    """Gives a function to call with the share that is done, and a label.

    The bar appears at the first call, and is gone afterwards.
    """
    with ExitStack() as stack:

        @cache
        def parts() -> Any:
            import ipywidgets

            widget = ipywidgets.HBox([ipywidgets.FloatProgress(max=1), ipywidgets.Label()])
            stack.enter_context(passing(widget, text_form))
            return widget.children

        def advance(share: float, label: str) -> None:
            if shell():
                bar, caption = parts()
                bar.value, caption.value = round(share, 2), label

        yield advance
