"""How many keys expire in each second."""

from collections import Counter
from collections.abc import Mapping

from labsupport.display.card import Card
from labsupport.views.plots import figure, picture


def expiries(panels: Mapping[str, Counter[int]]) -> Card:
    """Each panel counts keys by their TTL in seconds. All share one scale."""
    with figure(height=2.5) as drawn:
        grid = drawn.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)[0]
        for axes, (title, counts) in zip(grid, panels.items(), strict=True):
            axes.bar(list(counts), list(counts.values()), width=1)
            axes.set(title=title, xlabel="seconds from now")
            worst = f"worst second: {max(counts.values())} keys"
            axes.text(0.04, 0.88, worst, transform=axes.transAxes)
        grid[0].set_ylabel("keys that expire")
        peaks = (f"{title}: up to {max(counts.values())}" for title, counts in panels.items())
        return picture(drawn, f"Keys that expire in one second. {'. '.join(peaks)}.")
