"""What a sale costs as more buyers want the same product."""

from collections.abc import Mapping, Sequence

from labsupport.display.card import Card
from labsupport.views.plots import figure, picture


def contention_plot(buyers: Sequence[int], costs: Mapping[str, Sequence[float]]) -> Card:
    """`costs` has, for each method, the round trips per sale at each number of `buyers`."""
    with figure(height=3) as drawn:
        axes = drawn.subplots()
        for number, (name, cost) in enumerate(costs.items()):
            (line,) = axes.plot(buyers, cost, marker="so^Dv"[number % 5], label=name)
            line.set_clip_on(False)
        axes.set(title="Round trips per sale", xlabel="buyers at the same moment", xticks=buyers)
        axes.set_ylim(bottom=0)
        axes.legend()
        ends = ", ".join(f"{name} {cost[0]:g} to {cost[-1]:g}" for name, cost in costs.items())
        return picture(drawn, f"Round trips per sale, {buyers[0]} to {buyers[-1]} buyers: {ends}")
