"""Lesson 13: leaderboards."""

from collections.abc import Mapping
from functools import partial
from math import inf
from typing import Any

from redis import Redis

from labsupport.checking import (
    Answer,
    Exercise,
    Lesson,
    Question,
    Race,
    Races,
    Run,
    brief,
    calls,
    expect,
    expect_yes,
    under_pressure,
    winners,
)

BOARD = "shop:board"
Scores = Mapping[str, float | None]  # None: not on the board
Rows = list[tuple[int, str, float]]

TIED = {"Ana": 90, "Bo": 80, "Cy": 80, "Di": 70}
CROWDED = {"Ana": 9, "Bo": 9, "Cy": 7, "Di": 7, "Ed": 7, "Flo": 7, "Gus": 5, "Hal": 2, "Ivy": 2}
FLOATS = [
    {"Ana": 1, "Bo": 0.5, "Cy": 0.0, "Di": -0.0, "Ed": -0.25, "Flo": -0.25, "Gus": -3},
    {"Ana": 2.0**53, "Bo": 2.0**53 - 1, "Cy": 2.0**53 - 1, "Di": 2 / 3, "Ed": 1 / 3},
    {"Ana": 0.1 + 0.2, "Bo": 0.3, "Cy": 0.3, "Di": 2e-300, "Ed": 1e-300, "Flo": 0},
    {"Ana": inf, "Bo": inf, "Cy": 1e308, "Di": -1e308, "Ed": -inf, "Flo": -inf},
]


def _store(r: Redis, scores: Mapping[str, float]) -> None:
    r.delete(BOARD)
    if scores:
        r.zadd(BOARD, dict(scores))


def _board(r: Redis) -> dict[str, float]:
    pairs: Any = r.zrange(BOARD, 0, -1, withscores=True)
    return dict(pairs)


def _true_rank(scores: Mapping[str, float], member: str) -> int:
    return 1 + sum(score > scores[member] for score in scores.values())


# leaderboard.fastest


def record_time(r: Redis, key: str, member: str, seconds: float) -> bool:
    return r.zadd(key, {member: seconds}, lt=True, ch=True) == 1


def only_a_faster_time_is_kept(r: Redis, record_time: Answer) -> None:
    best: dict[str, float] = {}
    times = [("Ana", 42.5), ("Ana", 50), ("Ana", 42.5), ("Ana", 42.25), ("Bo", 100), ("Bo", 99)]
    for member, seconds in [*times, ("Ana", 9), ("Ana", 10), ("Ana", 8.9999999)]:
        asked = f"{member}'s {seconds} s, with a best of {best.get(member, 'none')},"
        if faster := seconds < best.get(member, inf):
            best[member] = seconds
        expect_yes(record_time(r, BOARD, member, seconds), faster, f"the answer to {asked}")
        expect(_board(r), best, f"the board after {asked}")


def stopwatches(record_time: Answer) -> Races:
    def race(title: str, opening: dict[str, float], crashes: bool = False, **times: int) -> Race:
        def the_fastest_time_stands(run: Run) -> None:
            best = _board(run.r).get("Di", inf)
            for name in run.results:
                assert best <= times[name], f"{name} sent {times[name]} s, but the best is {best:g}"

        def the_answers_are_true(run: Run) -> None:
            records, fastest = [times[name] for name in winners(run)], min(times.values())
            assert len(set(records)) == len(records), f"a time was a new best twice: {records}"
            assert run.dead or fastest in records, f"the fastest time, {fastest} s, was refused"

        clients = calls(record_time, **{name: (BOARD, "Di", s) for name, s in times.items()})
        rules = [the_fastest_time_stands, the_answers_are_true]
        return Race(title, clients, partial(_store, scores=opening), rules, crashes=crashes)

    yield race("2 equal times for one packer", {"Di": 50}, crashes=True, Ana=45, Bo=45)
    yield race("3 times for one packer", {"Di": 50}, Ana=30, Bo=40, Cy=45)
    yield race("3 times for a new packer", {}, Ana=35, Bo=35, Cy=25)


def a_busy_board_takes_a_record(r: Redis, record_time: Answer) -> None:
    call = partial(record_time, r, BOARD, "Ana", 30)
    kept = under_pressure(call, lambda: r.zincrby(BOARD, 1, "Bo"), gave_up=True)
    expect_yes(kept, True, "the answer to Ana's first time, while others keep writing,")


# leaderboard.rank


def rank(r: Redis, key: str, member: str) -> int | None:
    score = r.zscore(key, member)
    if score is None:
        return None
    return r.zcount(key, f"({score}", "+inf") + 1


def _expect_ranks(r: Redis, rank: Answer, scores: Mapping[str, float], *members: str) -> None:
    _store(r, scores)
    for member in members or scores:
        got, wanted = rank(r, BOARD, member), _true_rank(scores, member)
        asked = f"{member}, who has {scores[member]} and is behind {wanted - 1} of {len(scores)},"
        if got is None and scores[member] == 0:
            raise AssertionError(
                f"{member} is on the board with a score of 0, but the answer is None. "
                "Python counts 0 as false, so test the score with `is None`"
            )
        expect(got, wanted, f"the answer for {asked}")
        assert type(got) is int, f"it returned {brief(got)}, which is not an int"
    expect(_board(r), scores, "the board, which was only to be read,")


def the_highest_is_first_and_ties_share_a_rank(r: Redis, rank: Answer) -> None:
    for scores in ({"Ana": 10, "Bo": 100, "Cy": 9}, {"Ana": 5}, TIED, CROWDED):
        _expect_ranks(r, rank, scores)
    _expect_ranks(r, rank, {f"user{n}": 1 for n in range(300)}, "user0", "user99")


def a_stranger_has_no_rank(r: Redis, rank: Answer) -> None:
    for scores in ({}, TIED):
        _store(r, scores)
        expect(rank(r, BOARD, "Zed"), None, "the rank of someone who is not on the board")
        expect(_board(r), scores, "the board, which was only to be read,")


def any_float_is_a_score(r: Redis, rank: Answer) -> None:
    for scores in FLOATS:
        _expect_ranks(r, rank, scores)


def a_board_may_be_long(r: Redis, rank: Answer) -> None:
    _expect_ranks(r, rank, {f"user{n}": n + 1 for n in range(1500)}, "user0", "user1499")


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


def _true_rows(board: Scores, member: str, reach: int) -> Rows:
    scores = {name: score for name, score in board.items() if score is not None}
    if member not in scores:
        return []
    order = sorted(scores, key=lambda name: (scores[name], name), reverse=True)
    at = order.index(member)
    near = order[max(at - reach, 0) : at + reach + 1]
    return [(_true_rank(scores, name), name, float(scores[name])) for name in near]


def _rows(result: Any) -> Any:
    """Lists will do in place of tuples."""
    return [tuple(row) for row in result] if isinstance(result, list | tuple) else result


def _expect_rows(r: Redis, around: Answer, scores: Mapping[str, float], *reaches: int) -> None:
    _store(r, scores)
    for reach in reaches:
        for member in scores:
            got, wanted = around(r, BOARD, member, reach), _true_rows(scores, member, reach)
            expect(_rows(got), wanted, f"the answer for {member}, with a reach of {reach},")
    expect(_board(r), scores, "the board, which was only to be read,")


def the_rows_go_as_far_as_the_reach_and_the_board(r: Redis, around: Answer) -> None:
    _expect_rows(r, around, {"Ana": 10, "Bo": 100, "Cy": 9, "Di": 50, "Ed": 0}, 1, 0, 2, 10)


def a_tie_may_begin_above_the_first_row(r: Redis, around: Answer) -> None:
    _expect_rows(r, around, CROWDED, 1, 2)


def a_stranger_has_no_neighbours(r: Redis, around: Answer) -> None:
    for scores in ({}, TIED):
        _store(r, scores)
        expect(_rows(around(r, BOARD, "Zed", 1)), [], "the answer for someone not on the board")


def scores_keep_all_their_digits(r: Redis, around: Answer) -> None:
    for scores in FLOATS:
        _expect_rows(r, around, scores, 1)


def a_changing_board(around: Answer) -> Races:
    opening = {"Di": 7, "Ed": 7, "Gus": 5, "Hal": 2, "Ivy": 2}

    def write(r: Redis, change: Any) -> object:
        return r.zrem(BOARD, *change) if None in change.values() else r.zadd(BOARD, change)

    def race(title: str, one: Scores, other: Scores) -> Race:
        def the_rows_are_of_one_moment(run: Run) -> None:
            boards = [{**opening, **a, **b} for a in ({}, one) for b in ({}, other)]
            moments, rows = [_true_rows(b, "Gus", 1) for b in boards], _rows(run.results["Ana"])
            assert rows in moments, f"the rows around Gus were never {brief(rows)}"

        clients = calls(around, Ana=(BOARD, "Gus", 1)) | calls(write, Bo=(one,), Cy=(other,))
        return Race(title, clients, partial(_store, scores=opening), [the_rows_are_of_one_moment])

    yield race("Gus takes the lead, and Ed breaks a tie", {"Gus": 20}, {"Ed": 8})
    yield race("Gus gains a point, and Hal overtakes", {"Gus": 6}, {"Hal": 20})
    yield race("Gus leaves, and Hal breaks a tie", {"Gus": None}, {"Hal": 3})


def a_busy_board_can_still_be_read(r: Redis, around: Answer) -> None:
    _store(r, TIED)
    call, wanted = partial(around, r, BOARD, "Ana", 1), _true_rows(TIED, "Ana", 1)
    rows = under_pressure(call, lambda: r.zincrby(BOARD, -1, "Di"), gave_up=wanted)
    expect(_rows(rows), wanted, "the answer for Ana, while a lower score keeps changing,")


LESSON = Lesson(
    "13_leaderboards",
    "Leaderboards",
    minutes=35,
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
            scenarios=[only_a_faster_time_is_kept, stopwatches, a_busy_board_takes_a_record],
        ),
        Exercise(
            "leaderboard.rank",
            "Share a rank between ties",
            rank,
            hints=[
                "A rank depends only on how many scores are higher than yours.",
                "ZCOUNT counts a range of scores, and `(` leaves out an end. Adding a little to "
                "the score would skip close scores. A score of 0 is false in Python.",
                "Get `zscore`, and return None if it `is None`. Otherwise return "
                '`r.zcount(key, f"({score}", "+inf") + 1`.',
            ],
            why="Members who tie have the same scores above them, so they get the same rank. `(` "
            "means strictly higher, even at infinity. On a board that others are changing, "
            "put both commands in one script.",
            scenarios=[
                the_highest_is_first_and_ties_share_a_rank,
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
                the_rows_go_as_far_as_the_reach_and_the_board,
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
