"""Lesson 13: leaderboards."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from redis import Redis

from labsupport.checking import Exercise, Lesson, Question, expect, under_pressure, yes
from labsupport.race import Race, Run
from labsupport.race.blame import brief
from labsupport.recipes.leaderboard import rank

BOARD = "shop:board"
Scores = Mapping[str, float]
Rows = list[tuple[int, str, float]]

TIED = {"Ana": 90, "Bo": 80, "Cy": 80, "Di": 70}
CROWDED = {"Ana": 9, "Bo": 9, "Cy": 7, "Di": 7, "Ed": 7, "Flo": 7, "Gus": 5, "Hal": 2, "Ivy": 2}
AROUND_ZERO = {"Ana": 1, "Bo": 0.5, "Cy": 0.0, "Di": -0.0, "Ed": -0.25, "Flo": -0.25, "Gus": -3}
ENDLESS = {"Ana": math.inf, "Bo": math.inf, "Cy": 1e308, "Di": -1e308}
ENDLESS |= {"Ed": -math.inf, "Flo": -math.inf}
CLOSE = {"Ana": 2.0**53, "Bo": 2.0**53 - 1, "Cy": 2.0**53 - 1, "Di": 2 / 3, "Ed": 1 / 3}
CLOSE |= {"Flo": 0.1 + 0.2, "Gus": 0.3, "Hal": 0.3, "Ivy": 2e-300, "Jo": 1e-300, "Kit": 0}


def _store(r: Redis, scores: Scores) -> None:
    r.delete(BOARD)
    if scores:
        r.zadd(BOARD, dict(scores))


def _true_rank(scores: Scores, member: str) -> int:
    return 1 + sum(score > scores[member] for score in scores.values())


def _expect_untouched(r: Redis, scores: Scores) -> None:
    stored: Any = r.zrange(BOARD, 0, -1, withscores=True)
    assert dict(stored) == scores, "reading the board changed it"


# leaderboard.fastest


def record_time(r: Redis, key: str, member: str, seconds: float) -> bool:
    return r.zadd(key, {member: seconds}, lt=True, ch=True) == 1


def only_a_faster_time_is_kept(r: Redis, record_time: Any) -> None:
    best: dict[str, float] = {}
    times = [("Ana", 42.5), ("Ana", 50), ("Ana", 42.5), ("Ana", 42.25), ("Bo", 100), ("Bo", 99)]
    for member, seconds in [*times, ("Ana", 9), ("Ana", 10), ("Ana", 8.9999999)]:
        asked = f"{member}'s {seconds} s, with a best of {best.get(member, 'none')},"
        if faster := seconds < best.get(member, math.inf):
            best[member] = seconds
        expect(yes(record_time(r, BOARD, member, seconds)), faster, f"the answer to {asked}")
        stored: Any = r.zrange(BOARD, 0, -1, withscores=True)
        expect(dict(stored), best, f"the board after {asked}")


def two_stopwatches(record_time: Any) -> Iterator[Race]:
    def race(opening: Scores, **times: float) -> Race:
        def the_fastest_time_stands(run: Run) -> None:
            best: Any = run.r.zscore(BOARD, "Cy")
            for name in run.results:
                assert best and best <= times[name], (
                    f"{name} sent in {times[name]} s, but the best time is now {best}"
                )

        def the_answers_are_true(run: Run) -> None:
            records = [times[name] for name, result in run.results.items() if yes(result)]
            assert len(set(records)) == len(records), "the same time was a new best twice"
            assert run.dead or min(times.values()) in records, "the fastest time was not a best"

        return Race(
            "times of {} and {} for one packer".format(*times.values()),
            {name: lambda r, s=s: record_time(r, BOARD, "Cy", s) for name, s in times.items()},
            lambda r: _store(r, opening),
            rules=[the_fastest_time_stands, the_answers_are_true],
        )

    yield replace(race({"Cy": 50}, Ana=30, Bo=40), crashes=True, lapses="*")
    yield race({"Cy": 50}, Ana=45, Bo=45)
    yield race({}, Ana=35, Bo=25)
    yield race({}, Ana=35, Bo=35)


def a_busy_board_takes_a_record(r: Redis, record_time: Any) -> None:
    kept = under_pressure(
        lambda: record_time(r, BOARD, "Ana", 30), lambda: r.zincrby(BOARD, 1, "Bo"), gave_up=True
    )
    assert yes(kept), "Ana's first time was turned down because others were writing"


# leaderboard.rank


def _expect_ranks(r: Redis, rank: Any, scores: Scores, *members: str) -> None:
    _store(r, scores)
    for member in members or scores:
        got, wanted = rank(r, BOARD, member), _true_rank(scores, member)
        higher = "1 score is" if wanted == 2 else f"{wanted - 1} scores are"
        expect(got, wanted, f"{member} has {scores[member]!r} and {higher} higher, so the rank")
        assert type(got) is int, f"it returned {brief(got)}, which is not an int"
    _expect_untouched(r, scores)


def the_highest_score_is_first(r: Redis, rank: Any) -> None:
    _expect_ranks(r, rank, {"Ana": 10, "Bo": 100, "Cy": 9})
    _expect_ranks(r, rank, {"Ana": 5})


def ties_share_a_rank(r: Redis, rank: Any) -> None:
    _expect_ranks(r, rank, TIED)
    _expect_ranks(r, rank, CROWDED)


def a_stranger_has_no_rank(r: Redis, rank: Any) -> None:
    expect(rank(r, BOARD, "Zed"), None, "the rank on a missing board")
    assert not r.exists(BOARD), "the board was missing, and now it exists"
    _store(r, TIED)
    expect(rank(r, BOARD, "Zed"), None, "the rank of someone who is not on the board")
    _expect_untouched(r, TIED)


def any_float_is_a_score(r: Redis, rank: Any) -> None:
    for scores in (AROUND_ZERO, CLOSE, ENDLESS):
        _expect_ranks(r, rank, scores)


def a_board_may_be_long(r: Redis, rank: Any) -> None:
    scores = {f"user{n}": max(n, 300) for n in range(1500)}
    _expect_ranks(r, rank, scores, "user0", "user299", "user301", "user1499")


# leaderboard.around

AROUND = """
local board, member, reach = KEYS[1], ARGV[1], tonumber(ARGV[2])
local position = redis.call('ZREVRANK', board, member)
if not position then return {} end
local first = math.max(position - reach, 0)
local flat = redis.call('ZRANGE', board, first, position + reach, 'REV', 'WITHSCORES')
local rows = {}
for i = 1, #flat, 2 do
  local higher = redis.call('ZCOUNT', board, '(' .. flat[i + 1], '+inf')
  table.insert(rows, {higher + 1, flat[i], flat[i + 1]})
end
return rows
"""


def around(r: Redis, key: str, member: str, reach: int) -> list[tuple[int, str, float]]:
    rows = r.eval(AROUND, 1, key, member, reach)
    return [(place, name, float(score)) for place, name, score in rows]


def _true_rows(scores: Scores, member: str, reach: int) -> Rows:
    if member not in scores:
        return []
    order = sorted(scores, key=lambda name: (scores[name], name), reverse=True)
    at = order.index(member)
    near = order[max(at - reach, 0) : at + reach + 1]
    return [(_true_rank(scores, name), name, float(scores[name])) for name in near]


def _as_rows(result: Any) -> Rows:
    assert isinstance(result, list | tuple) and all(
        isinstance(row, list | tuple) and len(row) == 3 for row in result
    ), f"it returned {brief(result)}, not a list of (rank, member, score)"
    return [tuple(row) for row in result]


def _expect_rows(r: Redis, around: Any, scores: Scores, *reaches: int) -> None:
    _store(r, scores)
    for reach in reaches:
        for member in scores:
            got = _as_rows(around(r, BOARD, member, reach))
            wanted = _true_rows(scores, member, reach)
            asked = f"around {member}, with a reach of {reach},"
            expect([row[1] for row in got], [row[1] for row in wanted], f"the list {asked}")
            for row, true_row in zip(got, wanted, strict=True):
                expect(row, true_row, f"a row {asked}")
    _expect_untouched(r, scores)


def the_rows_stop_at_the_ends_of_the_board(r: Redis, around: Any) -> None:
    _expect_rows(r, around, {"Ana": 10, "Bo": 100, "Cy": 9, "Di": 50, "Ed": 0}, 1, 0, 2, 10)


def a_tie_may_begin_above_the_first_row(r: Redis, around: Any) -> None:
    _expect_rows(r, around, CROWDED, 1, 2)


def scores_keep_all_their_digits(r: Redis, around: Any) -> None:
    for scores in (AROUND_ZERO, CLOSE, ENDLESS):
        _expect_rows(r, around, scores, 1)


def a_stranger_has_no_neighbours(r: Redis, around: Any) -> None:
    expect(_as_rows(around(r, BOARD, "Zed", 1)), [], "the list for a missing board")
    _store(r, TIED)
    expect(_as_rows(around(r, BOARD, "Zed", 1)), [], "the list for a stranger")


def a_changing_board(around: Any) -> Iterator[Race]:
    def race(title: str, member: str, score: float | None) -> Race:
        """The writer gives `member` a new score, or removes them."""
        changed = {} if score is None else {member: score}
        after = {name: old for name, old in CROWDED.items() if name != member} | changed

        def the_rows_are_of_one_moment(run: Run) -> None:
            rows = _as_rows(run.results["Reader"])
            assert rows in (_true_rows(CROWDED, "Gus", 1), _true_rows(after, "Gus", 1)), (
                f"the rows around Gus were never {brief(rows)}, before the change or after it"
            )

        clients = {
            "Reader": lambda r: around(r, BOARD, "Gus", 1),
            "Writer": lambda r: r.zadd(BOARD, changed) if changed else r.zrem(BOARD, member),
        }
        return Race(title, clients, lambda r: _store(r, CROWDED), [the_rows_are_of_one_moment])

    yield race("Gus takes the lead", "Gus", 20)
    yield race("Gus gains a point", "Gus", 6)
    yield race("Hal overtakes", "Hal", 20)
    yield race("Di breaks a tie", "Di", 8)
    yield race("Gus leaves", "Gus", None)


def a_busy_board_can_still_be_read(r: Redis, around: Any) -> None:
    _store(r, TIED)
    wanted = _true_rows(TIED, "Ana", 1)
    rows = under_pressure(
        lambda: around(r, BOARD, "Ana", 1), lambda: r.zincrby(BOARD, -1, "Di"), gave_up=wanted
    )
    expect(_as_rows(rows), wanted, "the list around Ana, while a lower score keeps changing,")


LESSON = Lesson(
    "13_leaderboards",
    "Leaderboards",
    minutes=45,
    exercises=[
        Exercise(
            "leaderboard.fastest",
            "Keep the fastest time",
            record_time,
            hints=[
                "Reading the old time and then writing leaves a gap. ZADD can compare for you.",
                "LT is the mirror of GT. Without CH, the reply counts only new members.",
                "`r.zadd(key, {member: seconds}, lt=True, ch=True)` replies 1 or 0.",
            ],
            why="One command compares and writes, so a slower time cannot land on a faster one. "
            "LT still adds a newcomer, and CH makes the reply count a changed score as well.",
            scenarios=[only_a_faster_time_is_kept, two_stopwatches, a_busy_board_takes_a_record],
        ),
        Exercise(
            "leaderboard.rank",
            "Share a rank between ties",
            rank,
            hints=[
                "A rank depends only on how many scores are higher than yours.",
                "ZCOUNT counts a range of scores, and `(` leaves out an end. Adding a little to "
                "the score would skip close rivals. Mind that a score of 0 is false in Python.",
                "Get `zscore`, and return None if it `is None`. Otherwise return "
                '`r.zcount(key, f"({score}", "+inf") + 1`.',
            ],
            why="Members who tie have the same scores above them, so they get the same rank. `(` "
            "means strictly higher, even at infinity. Two commands from Python pass too: the "
            "script also stops the score from changing between them.",
            scenarios=[
                the_highest_score_is_first,
                ties_share_a_rank,
                a_stranger_has_no_rank,
                any_float_is_a_score,
                a_board_may_be_long,
            ],
        ),
        Exercise(
            "leaderboard.around",
            "Show the neighbours",
            around,
            hints=[
                "Find the member's position, then read a range of positions. A negative start "
                "counts from the bottom of the board, so stop it at 0.",
                "The range depends on the position, so read both in one script, with a ZCOUNT for "
                "the ranks. Keep scores as strings there: as Lua numbers they would come back "
                "without their fractions.",
                "ZREVRANK, then `ZRANGE key first last REV WITHSCORES`, which gives a flat list "
                "of members and scores. For each pair, collect "
                "`ZCOUNT key (score +inf` plus 1. Make floats of the scores in Python.",
            ],
            why="One script reads the position, the rows and their ranks, so all are of one "
            "moment. A rank counts the higher scores on the whole board, so it does not matter "
            "where a tie begins. The scores stay strings until they reach Python.",
            scenarios=[
                the_rows_stop_at_the_ends_of_the_board,
                a_tie_may_begin_above_the_first_row,
                a_stranger_has_no_neighbours,
                scores_keep_all_their_digits,
                a_changing_board,
                a_busy_board_can_still_be_read,
            ],
        ),
    ],
    questions=[
        Question(
            "leaderboard.zero",
            "The board has 36 products. How many does `best_sellers(r, SOLD, 0)` return?",
            ["0", "1", "36"],
            "36",
            "It asks for positions 0 to -1, and to Redis -1 means the last member.",
        ),
        Question(
            "leaderboard.ties",
            "Bo scored 80, and later Cy did too. Only Ana has more. Which places does `place` "
            "give them?",
            ["Both are 2nd", "Bo 2nd, Cy 3rd", "Cy 2nd, Bo 3rd"],
            "Cy 2nd, Bo 3rd",
            "Each member has a position of its own. Equal scores are ordered by name, and "
            "reading from the top reverses that order too.",
        ),
        Question(
            "leaderboard.digits",
            "Bo and Cy have 80 points each, and Bo got there one millisecond sooner. With these "
            "packed scores, whose is higher in Redis?",
            ["Bo's", "Cy's", "They are equal"],
            "They are equal",
            "The scores have 17 digits. Floats of that size are 16 apart, so both round to the "
            "same one.",
        ),
    ],
)
