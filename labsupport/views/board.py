"""A leaderboard as bars, and a widget that follows one member up and down it."""

from collections.abc import Callable, Sequence
from functools import partial
from html import escape

import ipywidgets

from labsupport.display.card import TONES, Card, sentence
from labsupport.display.controls import Panel, button, on_change, row
from labsupport.display.live import show_live

Rows = Sequence[tuple[int, str, float]]  # rank, member, score


def bars(rows: Rows, chosen: str = "") -> Card:
    if not rows:
        return sentence("There is nothing to show: the board is empty, or this member has left it.")
    longest = max(1, *(score for _, _, score in rows))
    ranks = [rank for rank, _, _ in rows]
    lines, html = [], ""
    for rank, member, score in rows:
        mine = member == chosen
        notes = f"{score:g}{' (tied)' if ranks.count(rank) > 1 else ''}{' ◀' if mine else ''}"
        lines.append(f"{rank:>3}  {member:<16}{notes}")
        html += (
            '<div style="display:flex;gap:10px;align-items:center;line-height:24px;'
            f'font-weight:{"bold" if mine else "normal"}">'
            f'<span style="width:2em;text-align:right">{rank}</span>'
            f'<span style="width:9em">{escape(member)}</span>'
            f'<span style="height:14px;width:{max(score, 0) / longest * 320:.0f}px;'
            f'background:{TONES["info" if mine else "plain"]}"></span><span>{notes}</span></div>'
        )
    return Card("\n".join(lines), html)


def follow(
    members: Sequence[str],
    chosen: str,
    read: Callable[[str], Rows],
    add: Callable[[str, int], object],
) -> None:
    """Show `read(member)` for a chosen member, with buttons that call `add(member, points)`."""
    menu, panel = ipywidgets.Dropdown(options=members, value=chosen, description="Follow"), Panel()

    def redraw() -> Card:
        panel.draw(card := bars(read(menu.value), menu.value))
        return card

    def score(points: int) -> None:
        add(menu.value, points)
        redraw()

    on_change(menu, redraw)
    steps = {"Sell 1": 1, "Sell 10": 10, "Take 1 back": -1}
    buttons = [button(label, partial(score, points)) for label, points in steps.items()]
    show_live(redraw(), ipywidgets.VBox([row(menu, *buttons), panel]))
