"""Figures that read in a light theme and in a dark one."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from html import escape
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from labsupport.display.card import Card

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED, PURPLE = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7"
GREY = "#8c8c8c"
STYLE: Any = {
    "axes.prop_cycle": cycler(color=[BLUE, ORANGE, GREEN, RED, PURPLE]),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "font.size": 9.5,
    "legend.frameon": False,
}


@contextmanager
def figure(width: float = 7.5, height: float = 2.8) -> Iterator[Figure]:
    with rc_context(STYLE):
        yield Figure((width, height), layout="constrained")


def picture(drawn: Figure, description: str) -> Card:
    """`description` stands for the figure in text, and is read to those who cannot see it."""
    png = io.BytesIO()
    drawn.savefig(png, dpi=120, facecolor="white", metadata={"Software": None})
    source = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
    style = f"width:{drawn.get_figwidth() * 96:.0f}px;max-width:100%;border-radius:4px"
    return Card(description, f'<img src="{source}" alt="{escape(description)}" style="{style}">')
