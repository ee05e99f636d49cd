"""A year's bitmap as a calendar, and a table of who came back."""

from calendar import month_abbr, monthrange
from collections.abc import Callable, Collection, Sequence
from datetime import date
from functools import partial

import ipywidgets

from labsupport.display.card import Card, sentence
from labsupport.display.controls import Panel, on_click
from labsupport.display.live import show_live
from labsupport.views.card import table

BLUE = "0,114,178"


def calendar(year: int, bits: Callable[[], Collection[int]], flip: Callable[[int], str]) -> None:
    """`bits()` gives the offsets that are set. A click calls `flip(offset)`, and shows its text."""
    months = [_offsets_of(year, month) for month in range(1, 13)]
    # Hundreds of buttons share one layout and style, or each would make two more widgets.
    small = ipywidgets.Layout(width="auto", height="22px", margin="0", padding="0")
    style, panel = ipywidgets.ButtonStyle(font_size="11px"), Panel()
    on = set(bits())
    buttons: list[ipywidgets.Button] = []

    def look(is_set: bool) -> dict[str, str]:
        return {"description": str(int(is_set)), "button_style": "primary" if is_set else ""}

    def as_table() -> Card:
        rows = [
            (name, month.start, "".join("1" if offset in on else "·" for offset in month))
            for name, month in zip(month_abbr[1:], months, strict=True)
        ]
        return table([str(year), "From offset", "Days"], rows, mono=True)

    def click(offset: int) -> None:
        said = sentence(flip(offset))
        # Other cells may have changed the key too, so redraw whatever differs.
        changed = on ^ set(bits())
        on.symmetric_difference_update(changed)
        for index in changed & set(range(len(buttons))):
            for name, value in look(index in on).items():
                setattr(buttons[index], name, value)
        panel.draw(said, kept=as_table() + said)

    def label(text: object, align: str = "center") -> ipywidgets.HTML:
        html = f'<div style="font-size:11px;line-height:22px;text-align:{align}">{text}</div>'
        return ipywidgets.HTML(html, layout=small, style=panel.style)

    blank = label("")
    cells = [blank, *map(label, range(1, 32))]
    for name, month in zip(month_abbr[1:], months, strict=True):
        for day, offset in enumerate(month, 1):
            tip = f"{day} {name}: offset {offset}, in byte {offset // 8}"
            button = ipywidgets.Button(tooltip=tip, layout=small, style=style, **look(offset in on))
            on_click(button, partial(click, offset))
            buttons.append(button)
        cells += [label(name, "left"), *buttons[month.start :]]
        cells += [blank] * (31 - len(month))
    columns = {"grid_template_columns": "32px repeat(31, minmax(14px, 23px))", "grid_gap": "2px"}
    panel.draw(sentence("Click a day to flip its bit."))
    widget = ipywidgets.VBox([ipywidgets.GridBox(cells, layout=columns), panel])
    show_live(as_table(), widget)


def _offsets_of(year: int, month: int) -> range:
    first = (date(year, month, 1) - date(year, 1, 1)).days
    return range(first, first + monthrange(year, month)[1])


def retention(cohorts: dict[int, Sequence[int]]) -> Card:
    """For each month: how many were new in it, then how many of those came in each later month."""
    header = ["First seen", "Users", *(f"+{n}" for n in range(1, max(map(len, cohorts.values()))))]
    style = "text-align:right;padding:4px 10px;"
    rows, html = [], "".join(f'<th style="{style}">{name}</th>' for name in header)
    for month, (size, *later) in cohorts.items():
        shares = [count / (size or 1) for count in later]
        texts = [month_abbr[month], str(size), *(f"{share:.0%}" for share in shares)]
        rows.append(texts + [""] * (len(header) - len(texts)))
        # See-through shading leaves the theme's own text colour readable.
        html += '</tr><tr style="background:none">' + "".join(
            f'<td style="{style}background:rgba({BLUE},{0.7 * share:.2f})">{text}</td>'
            for text, share in zip(texts, [0, 0, *shares], strict=True)
        )
    frame = "border-collapse:collapse;table-layout:auto;margin:6px 0;font-size:13px"
    return Card(table(header, rows).text, f'<table style="{frame}"><tr>{html}</tr></table>')
