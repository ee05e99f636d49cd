"""Exercises, the verdicts on their answers, and the words that checks are written in."""

from labsupport.checking.exercise import Exercise, Lesson, Question
from labsupport.checking.expect import (
    expect,
    expect_refusal,
    expect_ttl,
    expect_yes,
    number,
    ttl_ms,
    yes,
)
from labsupport.checking.rivals import (
    Answer,
    Races,
    calls,
    crowd,
    draws_at_random,
    finishes,
    never_lacks_a_ttl,
    under_pressure,
    winners,
)
from labsupport.race import Race, Run, lapse, pause, round_trips
from labsupport.race.blame import brief
from labsupport.race.story import own_server, server_time

__all__ = [
    "Answer",
    "Exercise",
    "Lesson",
    "Question",
    "Race",
    "Races",
    "Run",
    "brief",
    "calls",
    "crowd",
    "draws_at_random",
    "expect",
    "expect_refusal",
    "expect_ttl",
    "expect_yes",
    "finishes",
    "lapse",
    "never_lacks_a_ttl",
    "number",
    "own_server",
    "pause",
    "round_trips",
    "server_time",
    "ttl_ms",
    "under_pressure",
    "winners",
    "yes",
]
