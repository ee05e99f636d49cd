"""One user's clicks on a line of time, over the life of the key that lets them through or not."""

from collections.abc import Callable, Mapping, Sequence
from html import escape

import ipywidgets

from labsupport.display.card import TONES, Card
from labsupport.display.controls import Panel, on_change
from labsupport.display.live import show_live

Click = tuple[int, bool, int]  # its second, whether it got through, and the key's TTL after it
Lanes = Mapping[str, Sequence[Click]]
SPAN, SCALE, MARGIN, LANE = 60, 11, 14, 54  # seconds shown; then pixels


def show_windows(replay: Callable[[int], Lanes], ttl: int = 10) -> None:
    """`replay(ttl)` gives the clicks of each lane. A slider chooses the TTL."""
    slider, panel = ipywidgets.IntSlider(ttl, min=2, max=30, description="TTL (s)"), Panel()
    on_change(slider, lambda: panel.draw(windows_card(replay(slider.value))))
    panel.draw(card := windows_card(replay(ttl)))
    show_live(card, ipywidgets.VBox([slider, panel]))


def windows_card(lanes: Lanes) -> Card:
    titles, shapes = [], []
    for number, (name, clicks) in enumerate(lanes.items()):
        through = sum(won for _, won, _ in clicks)
        titles.append(f"{name}: {through} of {len(clicks)} clicks get through")
        top = number * LANE
        shapes += [_text(0, top + 14, titles[-1], "start"), *_lane(clicks, top + 32)]
    bottom = len(lanes) * LANE + 10
    shapes += [_text(second, bottom, f"{second} s") for second in range(0, SPAN + 1, 10)]
    legend = "●  gets through      ×  refused      shaded: the key exists"
    shapes.append(_text(0, bottom + 24, legend, "start"))
    width, text = _x(SPAN) + MARGIN, "\n".join(titles)
    return Card(
        text,
        f'<svg viewBox="0 0 {width} {bottom + 32}" width="{width}" role="img" fill="currentColor" '
        f'aria-label="{escape(text)}" style="max-width:100%;font-size:13px;white-space:pre">'
        f"{''.join(shapes)}</svg>",
    )


def _lane(clicks: Sequence[Click], y: int) -> list[str]:
    shapes = [f'<path d="M{_x(0)} {y}H{_x(SPAN)}" stroke="grey" opacity=".4"/>']
    following = [second for second, _, _ in clicks[1:]] + [SPAN]
    for (second, _, ttl), then in zip(clicks, following, strict=True):
        end = then if ttl == -1 else min(then, second + max(ttl, 0))
        shapes.append(
            f'<rect x="{_x(second)}" y="{y - 10}" width="{(end - second) * SCALE}" height="20" '
            f'style="fill:{TONES["info"]}" opacity=".3"/>'
        )
    for second, won, _ in clicks:
        dot = f'<circle cx="{_x(second)}" cy="{y}" r="6"/>'
        cross = f'<path d="M{_x(second) - 4} {y - 4}l8 8m0 -8l-8 8" stroke="currentColor"/>'
        shapes.append(dot if won else cross)
    return shapes


def _x(second: int) -> int:
    return MARGIN + second * SCALE


def _text(second: int, y: int, text: str, anchor: str = "middle") -> str:
    return (
        f'<text x="{_x(second)}" y="{y}" text-anchor="{anchor}" style="white-space:pre">'
        f"{escape(text)}</text>"
    )
