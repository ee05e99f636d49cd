"""Words for checks in which the answer is not alone: races, and a rival in a story."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from labsupport.checking.expect import ttl_ms, yes
from labsupport.race import Race, Run, round_trips
from labsupport.race.clients.process import current
from labsupport.race.model import Rule
from labsupport.race.snapshot import duration

Answer = Callable[..., Any]
Races = Iterator[Race]
NAMES = ("Ana", "Bo", "Cy", "Di")
PRESSURE = 400  # gaps into which the rival moves
PATIENCE = 200  # round trips, after which a rival is taken to be waiting


class _Waiting(BaseException):
    """Unwinds a rival that cannot go on."""


def calls(answer: Answer, **arguments: tuple[Any, ...]) -> dict[str, Answer]:
    """`calls(take, Ana=(MUG, 2))` is a client, Ana, who calls `take(r, MUG, 2)`."""
    if inspect.iscoroutinefunction(answer):
        return {name: partial(_await, answer, args) for name, args in arguments.items()}
    return {name: lambda r, args=args: answer(r, *args) for name, args in arguments.items()}


async def _await(answer: Answer, args: tuple[Any, ...], r: Any) -> Any:
    return await answer(r, *args)


def crowd(size: int, answer: Answer, *args: Any) -> dict[str, Answer]:
    """Ana, Bo and so on, who all call `answer(r, *args)`."""
    return calls(answer, **dict.fromkeys(NAMES[:size], args))


def winners(run: Run) -> list[str]:
    """The clients that were told yes."""
    return [name for name, result in run.results.items() if yes(result)]


def never_lacks_a_ttl(key: str, at_most: float | None = None) -> Rule:
    """A rule for `always`. `at_most` is in seconds."""

    def the_key_never_lacks_a_ttl(run: Run) -> None:
        left = ttl_ms(run.r, key)
        assert left != -1, f"{key} has no TTL: if its caller dies now, it stays for ever"
        assert at_most is None or left <= at_most * 1000, (
            f"{key} would stay for {duration(left)}, and not {duration(at_most * 1000)}"
        )

    return the_key_never_lacks_a_ttl


def draws_at_random(call: Callable[[], object]) -> bool:
    """Whether `call` uses `secrets`, `uuid`, `os.urandom` or the functions of `random`."""
    assert (process := current.process), "only inside a check"
    before = process.draws, list(process.tokens)
    call()
    return (process.draws, list(process.tokens)) != before


def finishes(rival: Callable[[], object]) -> bool:
    """Call `rival` in a gap of another call. Stop it if it waits for that one, as for a lock."""

    def tire() -> None:
        if len(trips) > PATIENCE:
            raise _Waiting

    with suppress(_Waiting), round_trips(tire) as trips:
        rival()
        return True
    return False


def under_pressure(call: Callable[[], Any], rival: Callable[[], object], gave_up: Any) -> Any:
    """Make `call` while `rival` moves in each of its gaps, as on a very busy key.

    This catches a retry loop that tires and then tells a lie. To raise after dozens of tries is
    honest, and the result is then `gave_up`.
    """
    with round_trips(lambda: len(trips) < PRESSURE and finishes(rival)) as trips:
        try:
            return call()
        except Exception:
            if len(trips) < PRESSURE / 8:
                raise
            return gave_up
