"""The `redis_race` fixture. A run that does not use it imports nothing more."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any

import pytest


@pytest.fixture(scope="session")
def redis_race() -> Iterator[Callable[..., Any]]:
    """Race functions as `lab.race` does, and fail the test unless every order passes.

    `moves=[...]` plays that order first.
    """
    from labsupport import backends
    from labsupport.display.verdict import run_card, verdict_card
    from labsupport.lab.practice import Trial
    from labsupport.lab.scratch import Scratch
    from labsupport.race import Race

    def race(clients: Any, title: str = "", moves: Sequence[str] = (), **options: Any) -> Any:
        __tracebackhide__ = True
        trial = Trial(declared := Race.of(clients, title, **options), scratch)
        run: Any = trial.play(*moves, quiet=True) if moves else None
        if run and run.problem and run.problem.status == "failed":
            pytest.fail(run_card(run, declared).text, pytrace=False)
        if not (verdict := trial.judge()):
            replay = f"\nTo replay this order, add: moves={verdict.moves}" if verdict.moves else ""
            pytest.fail(verdict_card(verdict, failed="Broken").text + replay, pytrace=False)
        return verdict

    with closing(Scratch(backends.choose()[1])) as scratch:
        yield race
