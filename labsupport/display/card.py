"""Output in two forms, HTML and plain text, and the pieces that it is made of."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from itertools import zip_longest
from typing import Any

# JupyterLab's own colours follow its theme. The second value is for pages without them.
TONES = {
    "good": "var(--jp-success-color1, #388e3c)",
    "bad": "var(--jp-error-color1, #d32f2f)",
    "warn": "var(--jp-warn-color1, #f57c00)",
    "info": "var(--jp-brand-color1, #1976d2)",
    "plain": "var(--jp-border-color1, #9e9e9e)",
}
WIDGET = "application/vnd.jupyter.widget-view+json"
MONO = "font-family:var(--jp-code-font-family, monospace);white-space:pre-wrap;"
PRE = f"{MONO}word-break:normal;overflow-wrap:anywhere;margin:6px 0;line-height:1.4;"
CELL = (
    "text-align:left;vertical-align:top;padding:3px 12px;line-height:1.45;max-width:none;"
    "overflow-wrap:break-word;border-bottom:1px solid rgba(128,128,128,.3);"
)


@dataclass(frozen=True)
class Card:
    text: str
    html: str

    def __add__(self, other: "Card") -> "Card":
        return Card("\n".join(filter(None, [self.text, other.text])), self.html + other.html)

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        # Dollar signs in a value must not be typeset as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{self.html}</div>'


NOTHING = Card("", "")


def inline(text: str) -> str:
    """Text as HTML, with `backticks` as code."""
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text, quote=False))


def sentence(text: str, lead: str = "") -> Card:
    if not (text or lead):
        return NOTHING
    html = f"<b>{inline(lead)}</b> {inline(text)}" if lead else inline(text)
    return Card(f"{lead} {text}".strip(), f'<div style="margin:4px 0;line-height:1.5">{html}</div>')


def verbatim(text: str) -> Card:
    html = f'<pre style="{PRE}">{escape(text)}</pre>'
    return Card(text, html) if text else NOTHING


def boxed(card: Card, tone: str) -> Card:
    style = f"border-left:4px solid {TONES[tone]};padding:2px 12px;margin:4px 0;"
    return Card(card.text, f'<div style="{style}">{card.html}</div>')


def grid(rows: Sequence[Sequence[str]], mono: bool = False) -> Card:
    """A table whose first row is its heading. A cell may have several lines."""
    lines = [
        line
        for row in rows
        for line in zip_longest(*(cell.split("\n") for cell in row), fillvalue="")
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    text = "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
    style = CELL + (MONO if mono else "white-space:pre-line;")
    html = "".join(
        '<tr style="background:none">'
        + "".join(f'<{tag} style="{style}">{_cell(cell, tag)}</{tag}>' for cell in row)
        + "</tr>"
        for tag, row in zip(["th"] + ["td"] * len(rows), rows, strict=False)
    )
    frame = "border-collapse:collapse;table-layout:auto;margin:6px 0;font-size:13px"
    return Card(text, f'<div style="overflow-x:auto"><table style="{frame}">{html}</table></div>')


def _cell(text: str, tag: str) -> str:
    """To keep columns narrow, bytes and a heading's key name may wrap. A stream id may not."""
    html = escape(text, quote=False).replace(r"\x", r"<wbr>\x")
    if tag == "th":
        return html.replace(":", ":<wbr>")
    return re.sub(r"\b\d+-\d+\b", r'<span style="white-space:nowrap">\g<0></span>', html)


def shell() -> Any:
    """The running IPython, or None in a plain script."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def show(card: Card) -> None:
    if not shell():
        print(card)
        return
    from IPython.display import display

    display({"text/plain": card.text, "text/html": card._repr_html_()}, raw=True)


class Shown:
    """A result that is displayed at once, and not again for being the last value of that cell."""

    def __init__(self, card: Card) -> None:
        self._card, self._cell = card, shell() and shell().execution_count
        show(card)

    def __repr__(self) -> str:
        return self._card.text

    def _ipython_display_(self) -> None:
        if shell().execution_count != self._cell:
            show(self._card)
