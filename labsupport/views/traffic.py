"""One stream of calls, and what each of several rate limiters made of it."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from html import escape

import ipywidgets

from labsupport.display.card import TONES, Card, sentence
from labsupport.display.controls import Panel, on_change, row
from labsupport.display.live import show_live

Answers = Mapping[str, Sequence[bool]]  # by limiter: whether each call was allowed
WIDTH, MARGIN, LANE = 720, 16, 76


def busiest(seconds: Sequence[int], window: int) -> tuple[int, int]:
    """The most calls in any stretch of `window` seconds, and when the first such stretch starts."""
    counts = [(bisect_left(seconds, start + window) - n, start) for n, start in enumerate(seconds)]
    return max(counts, key=lambda found: found[0], default=(0, 0))


def lanes(seconds: Sequence[int], answers: Answers, window: int) -> Card:
    end = max([*seconds, 1])

    def x(second: float) -> float:
        return round(MARGIN + min(second / end, 1) * (WIDTH - 2 * MARGIN), 1)

    def stroke(path: str, tone: str, width: int) -> str:
        return f'<path d="{path}" style="stroke:{TONES[tone]};stroke-width:{width}"/>'

    shapes, summary = [], []
    for number, (name, allowed) in enumerate(answers.items()):
        y, calls = number * LANE + 46, list(zip(seconds, allowed, strict=True))
        most, start = busiest([at for at, passed in calls if passed], window)
        told = f"{sum(allowed)} of {len(calls)} allowed, at most {most} in any {window} s"
        summary.append(f"{name}: {told}")
        shapes += [
            f'<text x="{MARGIN}" y="{y - 28}"><tspan font-weight="bold">{escape(name)}:</tspan> '
            f"{told}</text>",
            f'<rect x="{x(start) - 2}" y="{y - 22}" width="{x(start + window) - x(start):.1f}" '
            'height="22" fill="#808080" fill-opacity=".3" stroke="#808080"/>',
            stroke(f"M{x(0)} {y}H{x(end)}", "plain", 1),
            stroke("".join(f"M{x(at)} {y}v-18" for at, passed in calls if passed), "info", 2),
            stroke("".join(f"M{x(at)} {y}v12" for at, passed in calls if not passed), "warn", 2),
        ]
    height = len(answers) * LANE + 10
    shapes += [
        f'<text x="{x(at)}" y="{height - 4}" text-anchor="middle" font-size="11">{at} s</text>'
        for at in range(0, end + 1, 30)
    ]
    text = "\n".join(summary)
    svg = (
        f'<svg viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" style="max-width:100%" role="img" '
        f'aria-label="{escape(text)}" fill="currentColor" font-size="13">{"".join(shapes)}</svg>'
    )
    key = "Allowed calls point up, and refused calls down. The shaded stretch is the busiest."
    return Card(text, svg) + sentence(key)


def compare(
    seconds: Sequence[int], replay: Callable[[int, int], Answers], limit: int, window: int
) -> None:
    """Show `replay(limit, window)` for calls at these `seconds`, with a slider for each number."""
    limits = ipywidgets.IntSlider(limit, 1, 20, description="Limit", continuous_update=False)
    windows = ipywidgets.IntSlider(
        window, 5, 90, 5, description="Window (s)", continuous_update=False
    )
    panel = Panel()

    def redraw() -> Card:
        panel.draw(card := lanes(seconds, replay(limits.value, windows.value), windows.value))
        return card

    for slider in (limits, windows):
        on_change(slider, redraw)
    show_live(redraw(), ipywidgets.VBox([row(limits, windows), panel]))
