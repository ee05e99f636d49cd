"""The two cards that lessons make of their own values: a table, and a row of boxes."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

from labsupport.display.card import TONES, Card, grid


def table(header: Sequence[str], rows: Iterable[Iterable[object]], mono: bool = False) -> Card:
    """Values of any kind, each shown as text."""
    return grid([header, *([str(value) for value in row] for row in rows)], mono)


class Tile(NamedTuple):
    name: str
    note: str = ""  # says in words what the tone says in colour
    tone: str = "plain"


def tiles(title: str, items: Sequence[Tile]) -> Card:
    text = "  ".join(f"[{name}: {note}]" if note else f"[{name}]" for name, note, _ in items)
    boxes = "".join(
        f'<div style="border:2px solid {TONES[item.tone]};border-radius:5px;padding:3px 6px;'
        f'min-width:52px;text-align:center;line-height:1.35"><b>{escape(item.name)}</b>'
        f'<div style="font-size:11px">{escape(item.note) or "&nbsp;"}</div></div>'
        for item in items
    )
    html = (
        '<div style="display:flex;align-items:center;gap:8px;margin:6px 0;min-height:44px">'
        f'<div style="flex:0 0 100px;line-height:1.35">{escape(title)}</div>'
        f'<div style="display:flex;flex-wrap:wrap;gap:5px">{boxes or "(nothing)"}</div></div>'
    )
    return Card(f"{title}: {text or '(nothing)'}", html)
