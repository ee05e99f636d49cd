"""The flash sale at a glance: orders, faults, shelves, best sellers, and the audit."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from html import escape

import ipywidgets

from labsupport.display.card import TONES, Card, boxed, sentence, shell
from labsupport.display.controls import Panel, on_change, row
from labsupport.display.progress import passing
from labsupport.recipes.stock import Level
from labsupport.sale.audit import Finding
from labsupport.sale.outcome import Frame
from labsupport.views.card import table

SOLD, HELD, SHELF = TONES["info"], TONES["warn"], "rgba(128,128,128,.22)"
FILLS = {
    "sold": SOLD,
    "held": f"repeating-linear-gradient(135deg,{HELD} 0 3px,transparent 3px 5px)",
    "available": SHELF,
}
FIGURES = "font-variant-numeric:tabular-nums;"
REDRAW_EVERY = 0.08  # seconds


def dashboard(frames: Sequence[Frame]) -> Card:
    """The last of `frames`, with the chart that leads up to it."""
    frame = frames[-1]
    clock = f"{frame.now // 60} minutes in" if frame.progress < 1 else "The sale is over"
    units = {name: getattr(frame.total, name) for name in FILLS}
    groups = {"Orders": frame.orders, "Trouble": frame.trouble, "Units": units}
    text = "\n".join(
        f"{title}: " + ", ".join(f"{count:,} {name}" for name, count in counts.items())
        for title, counts in groups.items()
    )
    html = (
        f'<div style="max-width:860px;font-size:13px;line-height:1.4"><b>{clock}</b>'
        + _bar([(frame.progress, TONES["plain"]), (1 - frame.progress, SHELF)], height=4)
        + _tiles(frame.orders, size=24)
        + _tiles(frame.trouble, size=15)
        + _heading("Units sold (solid) and held (dashed)")
        + _chart(frames)
        + '<div style="display:flex;flex-wrap:wrap;gap:0 48px;margin-bottom:12px">'
        + f'<div style="flex:3 1 340px">{_shelves(frame.featured)}</div>'
        + f'<div style="flex:1 1 180px">{_best_sellers(frame)}</div></div></div>'
    )
    return Card(text, html)


def audit_card(findings: Sequence[Finding]) -> Card:
    broken = sum(bool(finding.breaches) for finding in findings)
    rows = [("BROKEN" if f.breaches else "ok", f.rule, evidence(f)) for f in findings]
    if broken:
        lead = sentence(
            f"At closing time, {broken} of {len(findings)} rules broke.", "The audit failed."
        )
        return boxed(lead + table(["", "Rule", "Evidence"], rows), "bad")
    lead = sentence(f"At closing time, all {len(findings)} rules held.", "The audit passed.")
    return boxed(lead + table(["", "Rule"], [cells[:2] for cells in rows]), "good")


def evidence(finding: Finding) -> str:
    first, *more = finding.breaches or [""]
    return first + (f" (and {len(more):,} more)" if more else "")


@contextmanager
def live() -> Iterator[Callable[[Sequence[Frame]], None]]:
    """Gives a function to call with the frames so far. The display is gone afterwards."""
    if not shell():
        yield lambda frames: None
        return
    panel, drawn = Panel(), 0.0

    def draw(frames: Sequence[Frame]) -> None:
        nonlocal drawn
        if time.monotonic() - drawn > REDRAW_EVERY:
            panel.draw(dashboard(frames))
            drawn = time.monotonic()

    with passing(panel, sentence("(replaying)")):
        yield draw


def recording(frames: Sequence[Frame]) -> ipywidgets.Widget:
    """The dashboard, with controls to wind it back."""
    panel, last = Panel(), len(frames) - 1
    panel.draw(whole := dashboard(frames))
    slider = ipywidgets.IntSlider(last, max=last, description="Wind back", readout=False)
    on_change(slider, lambda: panel.draw(dashboard(frames[: slider.value + 1]), kept=whole))
    play = ipywidgets.Play(value=last, max=last, interval=150, show_repeat=False)
    ipywidgets.link((play, "value"), (slider, "value"))
    return ipywidgets.VBox([row(slider, play), panel])


def _heading(text: str) -> str:
    return f'<div style="margin:12px 0 4px;font-weight:600">{text}</div>'


def _tiles(counts: Mapping[str, int], size: int) -> str:
    tiles = "".join(
        f'<div style="flex:1 1 90px;padding:5px 10px;border:1px solid {SHELF};border-radius:4px">'
        f'<div style="font-size:{size}px;font-weight:600;{FIGURES}">{count:,}</div>'
        f'<div style="font-size:12px;opacity:.8">{name}</div></div>'
        for name, count in counts.items()
    )
    return f'<div style="display:flex;flex-wrap:wrap;gap:6px;margin-top:6px">{tiles}</div>'


def _bar(parts: Sequence[tuple[float, str]], height: int = 13) -> str:
    whole = sum(max(size, 0) for size, _ in parts) or 1
    pieces = "".join(
        f'<div style="width:{max(size, 0) / whole:.1%};background:{fill}"></div>'
        for size, fill in parts
    )
    return f'<div style="display:flex;height:{height}px">{pieces}</div>'


def _chart(frames: Sequence[Frame]) -> str:
    width, height = 740, 110
    top = max(1, *(max(frame.total.sold, frame.total.held) for frame in frames))
    drawing = f'<path d="M0 {height}H{width}" stroke="{TONES["plain"]}"/>'
    above = -99.0
    lines = [("sold", SOLD, "none"), ("held", HELD, "5 3")]
    for name, colour, dashes in sorted(lines, key=lambda line: -getattr(frames[-1].total, line[0])):
        units = [getattr(frame.total, name) for frame in frames]
        points = [
            (frame.progress * width, height - count / top * (height - 10))
            for frame, count in zip(frames, units, strict=True)
        ]
        path = " ".join(f"{x:.0f},{y:.0f}" for x, y in points)
        x, y = points[-1]
        above = max(y + 4, above + 14)  # so that two labels never overlap
        drawing += (
            f'<polygon points="0,{height} {path} {x:.0f},{height}" fill="{colour}" opacity=".15"/>'
            f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2" '
            f'stroke-dasharray="{dashes}"/>'
            f'<text x="{x + 8:.0f}" y="{above:.0f}" fill="currentColor">{units[-1]:,} {name}</text>'
        )
    return (
        f'<svg viewBox="0 0 {width + 120} {height + 20}" role="img" style="width:100%" '
        f'aria-label="Units sold and held, over time">{drawing}</svg>'
    )


def _grid(columns: str, cells: Sequence[str]) -> str:
    style = f"display:grid;grid-template-columns:{columns};gap:3px 12px;align-items:center;"
    return f'<div style="{style}{FIGURES}">{"".join(cells)}</div>'


def _cell(content: object, align: str = "right") -> str:
    return f'<div style="text-align:{align};overflow-wrap:anywhere">{escape(str(content))}</div>'


def _shelves(levels: Mapping[str, Level]) -> str:
    cells = [_cell(""), _cell("")]
    cells += [f"<div>{name}{_bar([(1, fill)], height=5)}</div>" for name, fill in FILLS.items()]
    for sku, level in levels.items():
        parts = [(getattr(level, name), fill) for name, fill in FILLS.items()]
        cells += [_cell(sku, "left"), _bar(parts), *(_cell(f"{size:,}") for size, _ in parts)]
    return _heading("The busiest shelves") + _grid("110px 1fr 44px 44px 60px", cells)


def _best_sellers(frame: Frame) -> str:
    cells = [_cell(""), _cell(""), '<div style="padding-bottom:5px">units</div>']
    for rank, sku, units in frame.best_sellers:
        cells += [_cell(rank), _cell(sku, "left"), _cell(f"{units:,.0f}")]
    return _heading("Best sellers") + _grid("16px 1fr auto", cells)
