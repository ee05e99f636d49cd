"""What every benchmark shares: timing, and one line of output for each figure."""

import statistics
import time
from collections.abc import Callable


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def side_by_side(*rivals: Callable[[], float], rounds: int = 5) -> list[float]:
    """Each rival's median figure. They take turns, so a noisy moment hurts all of them alike."""
    figures = [[rival() for rival in rivals] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*figures, strict=True)]


def ratio_in_turns(
    first: Callable[[], float], second: Callable[[], float], rounds: int
) -> tuple[float, float]:
    """The median of each round's ratio of the two figures, and the median of the first."""
    figures = [(first(), second()) for _ in range(rounds)]
    return statistics.median(a / b for a, b in figures), statistics.median(a for a, _ in figures)


def report(
    what: str,
    figure: float,
    detail: str = "",
    at_least: float | None = None,
    at_most: float | None = None,
) -> None:
    target = ""
    if at_least is not None:
        target = f"{'met' if figure >= at_least else 'MISSED'}: at least {at_least:g}"
    if at_most is not None:
        target = f"{'met' if figure <= at_most else 'MISSED'}: at most {at_most:g}"
    print(f"{what:<58}{figure:>10.4g}  {target:<22}{detail}", flush=True)
