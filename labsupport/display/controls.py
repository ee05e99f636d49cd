"""Small parts that every widget uses."""

from collections.abc import Callable
from typing import Any

import ipywidgets

from labsupport.display.card import Card


def button(label: str, on_click: Callable[[], object], **options: Any) -> ipywidgets.Button:
    made = ipywidgets.Button(description=label, layout={"width": "auto"}, **options)
    made.on_click(lambda _: on_click())
    return made


def row(*children: ipywidgets.Widget) -> ipywidgets.HBox:
    return ipywidgets.HBox(children, layout={"flex_flow": "row wrap", "align_items": "center"})


class Panel(ipywidgets.HTML):
    """A place for a card that changes."""

    def draw(self, card: Card) -> None:
        self.value = card._repr_html_()
