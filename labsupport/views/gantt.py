"""Who waited for a lock and who held it, along a time axis."""

from collections.abc import Mapping

from labsupport.display.card import Card
from labsupport.views.plots import BLUE, GREY, figure, picture

# When it asked, got the lock and finished, in seconds, and what came of it.
Turn = tuple[float, float, float, str]


def gantt(title: str, turns: Mapping[str, Turn], at_least_ms: float = 300) -> Card:
    """`at_least_ms` gives charts one scale, so that they can be compared."""
    zero = min(turn[0] for turn in turns.values())
    ordered = sorted(turns.items(), key=lambda item: item[1][1])
    end = 0.0
    with figure(height=2.4) as drawn:
        axes = drawn.subplots()
        for lane, (_, (*moments, result)) in enumerate(ordered):
            asked, got, end = ((moment - zero) * 1000 for moment in moments)
            waiting = axes.barh(lane, got - asked, 0.12, asked, color=GREY)
            holding = axes.barh(lane, end - got, 0.7, got, color=BLUE)
            axes.annotate(result, (end, lane), (5, 0), textcoords="offset points", va="center")
        axes.set_yticks(range(len(ordered)), [name for name, _ in ordered])
        axes.invert_yaxis()
        axes.set(title=title, xlabel="milliseconds", xlim=(0, max(at_least_ms, end * 1.15)))
        axes.legend([waiting, holding], ["waiting", "holding the lock"], loc="upper right")
        results = ", ".join(turn[3] for _, turn in ordered)
        return picture(drawn, f"{title}. {len(ordered)} workers hold the lock in turn: {results}.")
