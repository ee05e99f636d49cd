"""Assertions that many exercises share, each with its sentence for the learner."""

import math
from collections.abc import Callable
from typing import Any

import redis

from labsupport.race.blame import brief
from labsupport.race.snapshot import duration
from labsupport.race.story import elapsed


def yes(result: Any) -> bool:
    """Read a yes-or-no answer. Redis's own 1, 0 and None will do."""
    assert result in (True, False, None), f"it returned {brief(result)}, not True or False"
    return bool(result)


def number(r: redis.Redis, key: str) -> int:
    """The whole number in a string key, or 0 if it is missing."""
    value = str(r.get(key) or 0)
    assert value.removeprefix("-").isdigit(), f"{key} holds {value!r}, not a whole number"
    return int(value)


def ttl_ms(r: redis.Redis, key: str) -> int:
    """As PTTL: -1 if the key has no TTL, and -2 if it is missing."""
    left: Any = r.pttl(key)
    return int(left)


def expect_yes(got: Any, wanted: bool, what: str) -> None:
    if yes(got) != wanted:
        expect(got, wanted, what)


def expect(got: Any, wanted: Any, what: str) -> None:
    """`what` is a noun phrase: "the stock after taking 2 of 5"."""
    if got != wanted and isinstance(got, list) and brief(got) == brief(wanted):
        # They differ beyond what is shown.
        expect(len(got), len(wanted), f"the length of {what}")
        for place, pair in enumerate(zip(got, wanted, strict=True), 1):
            expect(*pair, f"item {place} of {what}")
    is_a_result = got is None and what.startswith(("the answer", "the result"))
    advice = ". Is a `return` missing?" if is_a_result else ""
    assert got == wanted, f"{what} should be {brief(wanted)}, but is {brief(got)}{advice}"


def expect_ttl(r: redis.Redis, key: str, seconds: float, at_least: float | None = None) -> None:
    """`key` has a TTL of `seconds`, less the time that the check has taken (or `at_least`)."""
    left = ttl_ms(r, key)
    assert left != -2, (
        f"{key} should exist, with a TTL of {duration(seconds * 1000)}, but it is missing"
    )
    assert left != -1, f"{key} has no TTL, so it will stay for ever"
    if at_least is None:
        ends: Any = r.pexpiretime(key)
        # EXPIREAT counts in whole seconds. On Windows, each of two clocks may be 16 ms behind.
        rounding = 1.04 if ends % 1000 == 0 else 0.04
        at_least = seconds - elapsed() - rounding
    shown = duration(math.ceil(left / 1000) * 1000 if left > 999 else math.ceil(left / 10) * 10)
    assert at_least <= left / 1000 <= seconds, (
        f"{key} should expire in {duration(seconds * 1000)}, not in {shown}"
    )


def expect_refusal(call: Callable[[], Any], what: str, error: type[Exception] = ValueError) -> None:
    try:
        result = call()
    except error:
        return
    raise AssertionError(f"{what} should raise {error.__name__}, but it returned {brief(result)}")
