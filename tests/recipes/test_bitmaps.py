import random
from datetime import UTC, date, datetime, time, timedelta, timezone

import pytest

from labsupport.recipes.bitmaps import SignIns, days

NAME = "shop:seen"
LEAP_DAY = date(2024, 2, 29)


def noon(day):
    return datetime.combine(day, time(12), UTC)


def agrees_with_a_set_of_pairs(r):
    chance, log = random.Random(10), SignIns(r, NAME)
    span = [date(2024, 12, 20) + timedelta(n) for n in range(24)]
    users = [0, 7, 8, 300]
    seen = {(user, day) for user in users for day in span if chance.random() < 0.8}
    for user, day in sorted(seen):
        log.record(user, noon(day))
    for _ in range(20):
        user, (first, last) = chance.choice(users), chance.choices(span, k=2)
        mine = [day for day in span if (user, day) in seen]
        assert log.dates(user, 2024) + log.dates(user, 2025) == mine
        assert log.count(user, first, last) == sum(first <= day <= last for day in mine)
        gap = next(n for n in range(99) if last - timedelta(n) not in mine)
        assert log.streak(user, last) == gap
        some = chance.choices([*span, LEAP_DAY], k=3)
        on_all = [u for u in users if all((u, day) in seen for day in some)]
        on_any = [u for u in users if any((u, day) in seen for day in some)]
        assert (log.users_on_all(some), log.count_on_all(some)) == (on_all, len(on_all))
        assert (log.users_on_any(iter(some)), log.count_on_any(some)) == (on_any, len(on_any))


@pytest.mark.parametrize("decode", [True, False])
def test_it_agrees_with_a_set_of_pairs(lab, decode):
    agrees_with_a_set_of_pairs(lab.client(decode_responses=decode))
    assert not lab.redis.keys("*scratch*")


@pytest.mark.slow
def test_it_works_on_a_cluster(cluster):
    agrees_with_a_set_of_pairs(cluster)


def test_nobody_has_signed_in(r):
    log = SignIns(r, NAME)
    assert log.dates(1, 2024) == log.users_on_any([LEAP_DAY]) == log.users_on_all([LEAP_DAY]) == []
    assert log.streak(1, LEAP_DAY) == log.count_on_any([LEAP_DAY]) == days(r, "shop:x", 0, 9) == 0


def test_the_zone_decides_the_day_and_the_year(r):
    log = SignIns(r, NAME, timezone(timedelta(hours=9)))
    log.record(1, datetime(2024, 12, 31, 14, 59, tzinfo=UTC))
    log.record(1, datetime(2024, 12, 31, 15, 0, tzinfo=UTC))
    assert (log.dates(1, 2024), log.dates(1, 2025)) == ([date(2024, 12, 31)], [date(2025, 1, 1)])


def test_a_streak_runs_through_a_whole_leap_year(r):
    log = SignIns(r, NAME)
    r.set(log.year_key(1, 2024), b"\xff" * 45 + b"\xfc")
    for day in date(2023, 12, 31), date(2025, 1, 1):
        log.record(1, noon(day))
    assert (
        log.streak(1, date(2025, 1, 1)) == log.count(1, date(2022, 6, 1), date(2026, 1, 1)) == 368
    )


@pytest.mark.parametrize(
    "call",
    [
        *(
            lambda log, u=user: log.record(u, noon(LEAP_DAY))
            for user in (-1, 10**9, 1.0, True, "1")
        ),
        lambda log: log.record(1, datetime(2024, 2, 29)),
        lambda log: log.record(1, LEAP_DAY),
        lambda log: log.streak(1, noon(LEAP_DAY)),
        lambda log: log.count_on_all([]),
        lambda log: log.count_on_any(LEAP_DAY + timedelta(n) for n in range(7001)),
        lambda log: days(log.r, "shop:x", -1, 5),
        lambda log: days(log.r, "shop:x", 0, 5.0),
        lambda log: SignIns(log.r, NAME, max_user=0),
        lambda log: SignIns(log.r, NAME, zone=None),
    ],
)
def test_a_bad_argument_raises_and_writes_nothing(r, call):
    with pytest.raises(ValueError):
        call(SignIns(r, NAME))
    assert not r.keys()


@pytest.mark.parametrize("resends", [False, True])
def test_both_bitmaps_agree_under_crashes_and_lost_replies(lab, resends):
    def the_bitmaps_agree(run):
        log = SignIns(run.r, NAME)
        in_year = log.count(5, LEAP_DAY, LEAP_DAY)
        assert in_year == run.r.getbit(log.day_key(LEAP_DAY), 5)
        assert in_year or "Ana" not in run.results
        assert not run.r.keys("*scratch*")

    def the_report_is_true(run):
        assert run.results.get("Bo", [2]) in ([2], [2, 5])

    verdict = lab.race(
        {
            "Ana": lambda r: SignIns(r, NAME).record(5, noon(LEAP_DAY)),
            "Bo": lambda r: SignIns(r, NAME).users_on_any([LEAP_DAY]),
        },
        setup=lambda r: SignIns(r, NAME).record(2, noon(LEAP_DAY)),
        rules=[the_report_is_true],
        always=[the_bitmaps_agree],
        crashes=True,
        lost_replies=True,
        resends=resends,
    ).check()
    assert verdict.status == "passed", verdict
