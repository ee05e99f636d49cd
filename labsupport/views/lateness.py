"""How many timers have been delivered, against the time since their deadline."""

from collections.abc import Mapping, Sequence
from itertools import cycle

from labsupport.display.card import Card
from labsupport.views.plots import figure, picture


def lateness_plot(delays: Mapping[str, Sequence[float]], timers: int, seconds: float) -> Card:
    """`delays` has, for each design, how late each timer was that came within `seconds`."""
    counts = []
    with figure() as drawn:
        axes = drawn.subplots()
        for (design, late), dashes in zip(delays.items(), cycle(["-", "--"])):
            times = [0, *sorted(late), max([seconds, *late])]
            counts.append(label := f"{design}: {len(late)} of {timers}")
            delivered = [*range(len(late) + 1), len(late)]
            axes.step(times, delivered, dashes, where="post", linewidth=2, label=label)
        axes.set_title(f"Timers delivered within {seconds:g} s of their deadline")
        axes.set(xlabel="seconds after the deadline", ylabel="timers", ylim=(0, timers * 1.06))
        axes.legend(loc="center right")
        return picture(drawn, f"Delivered within {seconds:g} s. {'; '.join(counts)}.")
