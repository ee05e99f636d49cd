import math
from datetime import date

import pytest

from labsupport.recipes.leaderboard import (
    Row,
    add_once,
    around,
    merge,
    rank,
    record_best,
    top,
    week_of,
)

BOARD, OTHER, SUM = (f"shop:{{board}}:{name}" for name in ("one", "two", "sum"))
SCORES = [math.inf, math.inf, 1e308, 2.0**53, 2.0**53 - 1, 7, 7, 7, 0.1 + 0.2, 0.3, 5e-324]
SCORES += [0.0, -0.0, -1.5, -math.inf, -math.inf]


@pytest.mark.parametrize("decodes", [True, False])
def test_every_view_agrees_with_the_definition_of_rank(lab, decodes):
    r = lab.client(decode_responses=decodes)
    rows = [
        Row(1 + sum(other > score for other in SCORES), f"é{99 - n}", score)
        for n, score in enumerate(SCORES)
    ]
    r.zadd(BOARD, {row.member: row.score for row in rows})
    for n, row in enumerate(rows):
        assert rank(r, BOARD, row.member) == row.rank
        assert top(r, BOARD, n) == rows[:n]
        for reach in (0, 1, 3, 100):
            assert around(r, BOARD, row.member, reach) == rows[max(n - reach, 0) : n + reach + 1]
    assert top(r, BOARD, 100) == rows


def test_strangers_and_missing_boards(r):
    r.zadd(BOARD, {"ana": 1})
    assert [rank(r, BOARD, "bo"), rank(r, OTHER, "ana")] == [None, None]
    assert around(r, BOARD, "bo", 2) == top(r, OTHER, 3) == []


def test_a_best_score_only_rises(r):
    news = [record_best(r, BOARD, "ana", score) for score in (-5, 9, 9, 3, 9.5)]
    assert news == [True, True, False, False, True]
    assert r.zscore(BOARD, "ana") == 9.5


def test_a_rank_is_read_in_one_step(lab):
    def ana_is_always_first(run):
        assert run.results["Reader"] == (1, [1])

    clients = {
        "Reader": lambda r: (rank(r, BOARD, "ana"), [x.rank for x in around(r, BOARD, "ana", 0)]),
        "Ana": lambda r: r.zincrby(BOARD, 1, "ana"),
    }
    race = lab.race(clients, setup=lambda r: r.zadd(BOARD, {"ana": 1}), rules=[ana_is_always_first])
    assert race.check().status == "passed"


@pytest.mark.parametrize("resends", [False, True])
def test_an_event_counts_once_whatever_happens(lab, resends):
    def all_or_nothing(run):
        scores = run.r.zmscore(BOARD, ["mug", "pot"])
        assert scores == [2, 1] or (scores == [None, None] and not run.results)

    clients = dict.fromkeys("AB", lambda r: add_once(r, BOARD, "o1", {"mug": 2, "pot": 1}))
    faults = {"crashes": True, "lost_replies": True, "resends": resends}
    assert lab.race(clients, rules=[all_or_nothing], **faults).check().status == "passed"


def test_an_event_is_remembered_for_its_own_time_and_no_longer(r):
    counted = f"{BOARD}:counted"
    add_once(r, BOARD, "old", {"mug": 1}, keep_seconds=100)
    add_once(r, BOARD, "kept", {"mug": 1})
    r.zincrby(counted, -101, "old")
    add_once(r, BOARD, "new", {"mug": 1}, keep_seconds=100)
    assert r.zrange(counted, 0, -1) == ["new", "kept"]
    assert r.ttl(counted) == pytest.approx(30 * 86_400, abs=60)


def adds_and_merges(r):
    assert add_once(r, BOARD, "o1", {"mug": 2, "pot": 1})
    assert not add_once(r, BOARD, "o1", {"mug": 2, "pot": 1})
    assert add_once(r, OTHER, "o2", {"pot": 4})
    for _ in range(2):
        assert merge(r, SUM, [BOARD, OTHER, "shop:{board}:missing"], 600) == 2
    assert top(r, SUM, 5) == around(r, SUM, "mug", 1) == [(1, "pot", 5), (2, "mug", 2)]
    assert rank(r, SUM, "mug") == 2 and 500 < r.ttl(SUM) <= 600


def test_boards_add_up(r):
    adds_and_merges(r)


def test_on_a_cluster(cluster):
    adds_and_merges(cluster)


def test_bad_arguments_write_nothing(r):
    calls = [(top, BOARD, bad) for bad in (-1, 1.0, True)]
    calls += [(around, BOARD, "ana", -1)]
    calls += [(record_best, BOARD, "ana", bad) for bad in (math.nan, 2**53 + 1, True, "3")]
    calls += [(add_once, BOARD, "o1", {"mug": 1, "pot": bad}) for bad in (math.inf, math.nan, "x")]
    calls += [(merge, SUM, bad, 60) for bad in ([], BOARD, [BOARD, SUM], [BOARD, BOARD])]
    calls += [(merge, SUM, [BOARD], 0)]
    for function, *args in calls:
        with pytest.raises(ValueError):
            function(r, *args)
    assert not r.keys()


def test_a_week_keeps_its_name_across_new_year():
    days = [date(2026, 12, 31), date(2027, 1, 3), date(2027, 1, 4), date(2025, 12, 29)]
    assert list(map(week_of, days)) == ["2026-W53", "2026-W53", "2027-W01", "2026-W01"]
