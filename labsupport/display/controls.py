"""Small parts that every widget uses."""

from collections.abc import Callable
from typing import Any

import ipywidgets

from labsupport.display.card import NOTHING, Card


def button(label: str, react: Callable[[], object], **options: Any) -> ipywidgets.Button:
    made = ipywidgets.Button(description=label, layout={"width": "auto"}, **options)
    on_click(made, react)
    return made


def on_click(control: ipywidgets.Button, react: Callable[[], object]) -> None:
    control.on_click(lambda _: _or_stop(control, react))


def on_change(control: ipywidgets.Widget, react: Callable[[], object]) -> None:
    control.observe(lambda _: _or_stop(control, react), "value")


def _or_stop(control: Any, react: Callable[[], object]) -> None:
    """JupyterLab would put the error in a log that nobody reads."""
    try:
        react()
    except Exception as error:
        if not hasattr(control, "live"):
            raise
        control.live.stop(f"It raised {type(error).__name__}: {str(error).rstrip('.')}.")


def row(*children: ipywidgets.Widget) -> ipywidgets.HBox:
    return ipywidgets.HBox(children, layout={"flex_flow": "row wrap", "align_items": "center"})


class Panel(ipywidgets.HTML):
    """A place for a card that changes."""

    card = NOTHING

    def draw(self, card: Card, kept: Card | None = None) -> None:
        """`kept` is what the saved notebook shows in its place, if not `card` itself."""
        before, self.card, self.value = self.card, kept or card, card._repr_html_()
        if self.card != before and hasattr(self, "live"):
            self.live.follow()
