"""The one style of the course's diagrams. Each is a white card, so that it reads in any theme."""

import math
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

WIDTH, LINE = 720, 18
INK, FAINT = "#1f2933", "#c3cad1"
# The line and the fill. Colour is never the only signal: a label says the same.
TONES = {
    "plain": ("#52606d", "#f5f7fa"),  # clients, and the world outside
    "redis": ("#1565c0", "#e3f0fc"),  # whatever Redis holds or does
    "good": ("#2e7d32", "#e6f4e7"),
    "bad": ("#c62828", "#fdeaea"),
    "warn": ("#a85d00", "#fff3df"),  # waiting, held, unsure
}
SANS = "Helvetica, Arial, 'Liberation Sans', sans-serif"
MONO = "Menlo, Consolas, 'Liberation Mono', monospace"
Point = tuple[float, float]


class Box(NamedTuple):
    x: float  # of its centre
    y: float
    width: float
    height: float

    def edge(self, towards: Point) -> Point:
        dx, dy = towards[0] - self.x, towards[1] - self.y
        share = 1 / max(abs(dx) / (self.width / 2 + 3), abs(dy) / (self.height / 2 + 3))
        return self.x + dx * share, self.y + dy * share


def width_of(text: str, size: int = 14) -> float:
    """An estimate. `Backticks` mark code."""
    return size * max(
        sum(len(part) * (0.57 if place % 2 else 0.52) for place, part in enumerate(line.split("`")))
        for line in text.split("\n")
    )


class Canvas:
    """720 wide. Positions are centres, and y runs down. Later shapes cover earlier ones."""

    def __init__(self, height: int) -> None:
        self.height, self.parts = height, list[str]()

    def text(
        self,
        x: float,
        y: float,
        text: str,
        tone: str = "",
        anchor: str = "middle",
        size: int = 14,
        bold: bool = False,
    ) -> None:
        """`anchor` is "start", "middle" or "end"."""
        left = x - width_of(text, size) * {"start": 0, "middle": 0.5, "end": 1}[anchor]
        if left < 0 or left + width_of(text, size) > WIDTH:
            raise ValueError(f"{text!r} runs off the card")
        lines = text.split("\n")
        style = f'fill="{TONES[tone][0] if tone else INK}" font-size="{size}"'
        style += ' font-weight="bold"' if bold else ""
        for number, line in enumerate(lines):
            spans = "".join(
                f'<tspan font-family="{MONO}" font-size="{size - 1}">{part}</tspan>'
                if place % 2
                else part
                for place, part in enumerate(escape(line, quote=False).split("`"))
            )
            baseline = y + (number - (len(lines) - 1) / 2) * LINE + size * 0.35
            self.parts.append(
                f'<text x="{x:.0f}" y="{baseline:.0f}" text-anchor="{anchor}" '
                f"{style}>{spans}</text>"
            )

    def box(
        self,
        x: float,
        y: float,
        text: str = "",
        tone: str = "plain",
        width: float = 0,
        height: float = 0,
        dashed: bool = False,
    ) -> Box:
        """It fits its text, unless a size is given."""
        if width and width_of(text) > width:
            raise ValueError(f"{text!r} is wider than its box")
        box = Box(x, y, width or width_of(text) + 26, height or LINE * (text.count("\n") + 2))
        self.parts.append(
            f'<rect x="{x - box.width / 2:.0f}" y="{y - box.height / 2:.0f}" '
            f'width="{box.width:.0f}" '
            f'height="{box.height:.0f}" rx="5" fill="{TONES[tone][1]}" {_stroke(tone, dashed)}/>'
        )
        if text:
            self.text(x, y, text)
        return box

    def span(
        self,
        start: float,
        end: float,
        y: float,
        text: str = "",
        tone: str = "plain",
        dashed: bool = False,
    ) -> Box:
        """A stretch of a time line."""
        return self.box((start + end) / 2, y, text, tone, end - start, 26, dashed)

    def cells(
        self,
        left: float,
        y: float,
        texts: Sequence[str],
        tones: Sequence[str] = (),
        width: float = 40,
    ) -> list[Box]:
        """A row of equal boxes: a list, the bits of a byte."""
        return [
            self.box(
                left + width * (n + 0.5), y, text, tones[n] if tones else "redis", width - 2, 30
            )
            for n, text in enumerate(texts)
        ]

    def line(self, start: Point, end: Point, tone: str = "", dashed: bool = False) -> None:
        self.parts.append(f'<path d="M{_at(start)} L{_at(end)}" {_stroke(tone, dashed)}/>')

    def arrow(
        self,
        start: Box | Point,
        end: Box | Point,
        label: str = "",
        tone: str = "plain",
        bend: float = 0,
        dashed: bool = False,
        lost: bool = False,
    ) -> None:
        """`bend` bows it to the left of its way, by that much. A `lost` one ends in a cross."""
        (x0, y0), (x1, y1) = start[:2], end[:2]
        length = math.hypot(x1 - x0, y1 - y0)
        left = (y1 - y0) / length, (x0 - x1) / length
        pull = (x0 + x1) / 2 + 2 * bend * left[0], (y0 + y1) / 2 + 2 * bend * left[1]
        a, b = (point.edge(pull) if isinstance(point, Box) else point for point in (start, end))
        self.parts.append(
            f'<path d="M{_at(a)} Q{_at(pull if bend else a)} {_at(b)}" fill="none" '
            f"{_stroke(tone, dashed)}/>"
        )
        if lost:
            self.cross(*b)
        else:
            behind = pull if bend else a
            angle = math.atan2(b[1] - behind[1], b[0] - behind[0])
            wings = [
                (b[0] - 10 * math.cos(angle + turn), b[1] - 10 * math.sin(angle + turn))
                for turn in (-0.4, 0.4)
            ]
            self.parts.append(
                f'<polygon points="{" ".join(map(_at, [b, *wings]))}" fill="{TONES[tone][0]}"/>'
            )
        if label:
            x, y = ((a[n] + b[n]) / 4 + pull[n] / 2 if bend else (a[n] + b[n]) / 2 for n in (0, 1))
            self._label(
                x,
                y,
                label,
                tone,
                left if bend > 0 else (-left[0], -left[1]) if bend else None,
                abs(left[0]) > 0.8,
            )

    def _label(
        self, x: float, y: float, label: str, tone: str, side: Point | None, is_upright: bool
    ) -> None:
        """Outside a bow. Otherwise above the arrow, or on its right if it runs up or down."""
        dx, dy = side or (1, -1)
        colour = "" if tone == "plain" else tone
        if is_upright:
            self.text(x + math.copysign(8, dx), y, label, colour, "start" if dx > 0 else "end", 13)
        else:
            self.text(
                x,
                y + math.copysign(3 + LINE / 2 * len(label.split("\n")), dy),
                label,
                colour,
                size=13,
            )

    def cross(self, x: float, y: float) -> None:
        """A loss, or a crash."""
        self.parts.append(
            f'<path d="M{x - 7:.0f} {y - 7:.0f} l14 14 m0 -14 l-14 14" '
            f'stroke="{TONES["bad"][0]}" stroke-width="3"/>'
        )

    def dot(self, x: float, y: float, tone: str = "redis") -> None:
        self.parts.append(f'<circle cx="{x:.0f}" cy="{y:.0f}" r="5" fill="{TONES[tone][0]}"/>')

    def svg(self) -> str:
        size = f'width="{WIDTH}" height="{self.height}" viewBox="0 0 {WIDTH} {self.height}"'
        head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="{SANS}">'
        frame = f'x=".5" y=".5" width="{WIDTH - 1}" height="{self.height - 1}" rx="8"'
        card = f'<rect {frame} fill="#fff" stroke="{FAINT}"/>'
        return "\n".join([head, card, *self.parts, "</svg>\n"])


class Talk(Canvas):
    """Who says what to whom, with time running down. It grows with each call."""

    def __init__(self, *names: str) -> None:
        super().__init__(56)
        self.x = {name: 100 + 520 * n / (len(names) - 1) for n, name in enumerate(names)}

    def send(
        self,
        who: str,
        whom: str,
        label: str,
        tone: str = "plain",
        reply: bool = False,
        lost: bool = False,
    ) -> None:
        self.height += LINE * (label.count("\n") + 2) - 4
        start, end = self.x[who], self.x[whom]
        end -= (end - start) / 5 if lost else 0
        self.arrow((start, self.height - 10), (end, self.height - 10), label, tone, 0, reply, lost)

    def note(self, who: str, text: str, tone: str = "plain") -> None:
        height = LINE * text.count("\n") + 26
        self.box(self.x[who], self.height + height / 2 + 2, text, tone, height=height)
        self.height += height + 12

    def svg(self) -> str:
        whole = Canvas(self.height + 10)
        for name, x in self.x.items():
            whole.line((x, 40), (x, self.height))
            whole.box(x, 30, name, "redis" if "Redis" in name else "plain")
        whole.parts += self.parts
        return whole.svg()


def _at(point: Point) -> str:
    return f"{point[0]:.0f},{point[1]:.0f}"


def _stroke(tone: str, dashed: bool) -> str:
    dashes = ' stroke-dasharray="5 4"' if dashed else ""
    return f'stroke="{TONES[tone][0] if tone else FAINT}" stroke-width="1.5"{dashes}'
