"""Widgets that can still be read tomorrow.

A widget dies with its kernel. So beside each there is an ordinary output, which follows what its
panels show. Each hides the other: a style inside the widget counts only while the widget lives.
"""

import re
import secrets
from collections.abc import Iterator
from typing import Any

from labsupport.display.card import NOTHING, WIDGET, Card, boxed, sentence, shell, show

AGAIN = "To bring the controls back, choose Run > Run All Above Selected Cell, and run this cell."
_WIDGET = ".jp-OutputArea-child:has(.lab-live:not(.jupyter-widgets-disconnected))"
HIDES_THE_COPY = f"<style>{_WIDGET} + .jp-OutputArea-child:has(.lab-copy) {{display:none}}</style>"
HIDES_THE_DEAD = (
    "<style>.jp-OutputArea-child:has(+ .jp-OutputArea-child .lab-copy)"
    ":has(.jupyter-widgets):not(:has(.lab-live:not(.jupyter-widgets-disconnected))) {display:none}"
    "</style>"
)
_on_the_labs_keys: list["Live"] = []


class Live:
    def __init__(self, card: Card, widget: Any) -> None:
        import ipywidgets
        from IPython.display import display

        self._card, self._parts = card, list(_parts_of(widget))
        for part in self._parts:
            part.live = self
        self._frame = ipywidgets.VBox([widget, ipywidgets.HTML(HIDES_THE_COPY)])
        self._frame.children[1].layout.display = "none"
        self._frame.add_class("lab-live")
        self._id = secrets.token_hex(8)
        display({WIDGET: self._frame._repr_mimebundle_()[WIDGET]}, raw=True)
        display(self._copy(sentence(AGAIN)), raw=True, display_id=self._id)

    def follow(self) -> None:
        """A panel has changed."""
        self._card = sum((part.card for part in self._parts if hasattr(part, "card")), NOTHING)
        self._update(sentence(AGAIN))

    def stop(self, why: str) -> None:
        self._update(boxed(sentence(f"{why} Run this cell again.", "Stopped."), "plain"))
        self._frame.close()

    def _update(self, note: Card) -> None:
        from IPython.display import update_display

        update_display(self._copy(note), raw=True, display_id=self._id)

    def _copy(self, note: Card) -> dict[str, str]:
        html = f'{self._card.html}<div class="lab-copy" style="opacity:.75">{note.html}</div>'
        return {
            "text/plain": self._card.text,
            "text/html": Card("", html + HIDES_THE_DEAD)._repr_html_(),
        }


def show_live(card: Card, widget: Any, uses_the_lab: bool = True) -> None:
    """Display a widget. `card` stands for it on paper, and until one of its panels changes."""
    if not shell():
        show(card)
        return
    live = Live(card, widget)
    if uses_the_lab:
        _on_the_labs_keys.append(live)


def on_paper(html: str) -> str:
    """A widget's copy, for a page where no cell can be run."""
    return re.sub(r'<div class="lab-copy".*</style>', "", html, flags=re.DOTALL)


def stop_widgets() -> None:
    """The keys or the servers that they show are gone."""
    while _on_the_labs_keys:
        _on_the_labs_keys.pop().stop("The first cell has emptied the shop since this was drawn.")


def _parts_of(widget: Any) -> Iterator[Any]:
    yield widget
    for child in getattr(widget, "children", ()):
        yield from _parts_of(child)
