"""Lesson 10: bitmaps."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from redis import Redis

from labsupport.checking import (
    Answer,
    Exercise,
    Lesson,
    Question,
    Race,
    Races,
    Run,
    calls,
    expect,
    expect_yes,
    round_trips,
    under_pressure,
    winners,
)
from labsupport.recipes.bitmaps import RAW, offsets

YEAR = "shop:seen:7:2024"
JANUARY = [f"shop:online:2024-01-{day:02}" for day in range(1, 32)]
MON, TUE, WED, THU, FRI = JANUARY[:5]


def _store(r: Redis, key: str, bits: Collection[int]) -> None:
    bitmap = bytearray(max(bits) // 8 + 1)
    for offset in bits:
        bitmap[offset // 8] |= 128 >> offset % 8
    r.set(key, bytes(bitmap))


def _bits(r: Redis, key: str) -> list[int]:
    return offsets(r.execute_command("GET", key, **RAW))


def _expect_no_writes(r: Redis, answer: Answer, *days: int) -> None:
    _store(r, YEAR, [2, 9])
    answer(r, YEAR, *days)
    expect(r.keys(), [YEAR], "the list of keys, after counting,")
    expect(_bits(r, YEAR), [2, 9], "the list of set bits, after counting,")
    expect(r.strlen(YEAR), 2, "the length of the string, after counting,")
    r.flushdb()
    answer(r, YEAR, *days)
    expect(r.keys(), [], "the list of keys, after counting a missing key,")


# bitmap.days


def days(r: Redis, key: str, first: int, last: int) -> int:
    return r.bitcount(key, first, last, mode="BIT")


def it_counts_the_days_from_first_to_last(r: Redis, days: Answer) -> None:
    expect(days(r, YEAR, 0, 30), 0, "the result for a missing key")
    _store(r, YEAR, [2, 85])
    for first, last, wanted in [(0, 30, 1), (60, 90, 1), (3, 84, 0), (80, 200, 1), (100, 120, 0)]:
        what = f"the result for days {first} to {last}, with bits 2 and 85 set,"
        expect(days(r, YEAR, first, last), wanted, what)
    _store(r, YEAR, bits := [0, 1, 3, *range(6, 26), 31, 32, 364, 365, 1000, 1007])
    ranges = [(0, 0), (2, 2), (1, 3), (4, 6), (7, 8), (8, 15), (10, 12), (9, 31), (0, 40)]
    ranges += [(360, 365), (365, 365), (0, 365), (5, 1000), (995, 1010), (1008, 1020)]
    for first, last in ranges:
        wanted = sum(first <= bit <= last for bit in bits)
        expect(days(r, YEAR, first, last), wanted, f"the count of days {first} to {last}")


def counting_days_writes_nothing(r: Redis, days: Answer) -> None:
    for first, last in [(0, 30), (3, 9)]:
        _expect_no_writes(r, days, first, last)


# bitmap.sign_in


def sign_in(r: Redis, user: int, when: datetime, zone: tzinfo) -> bool:
    local = when.astimezone(zone)
    return r.setbit(f"shop:seen:{user}:{local.year}", local.timetuple().tm_yday - 1, 1) == 0


TOKYO, LIMA = timezone(timedelta(hours=9), "Tokyo"), timezone(timedelta(hours=-5), "Lima")
NOON = datetime(2024, 1, 2, 12, tzinfo=UTC)


def the_shop_s_clock_picks_the_key_and_the_bit(r: Redis, sign_in: Answer) -> None:
    cases = [
        ("2024-01-01T12:00Z", UTC, 2024, 0),
        ("2024-03-01T12:00Z", UTC, 2024, 60),
        ("2023-03-01T12:00Z", UTC, 2023, 59),
        ("2024-12-31T14:59Z", TOKYO, 2024, 365),
        ("2024-06-01T15:00Z", TOKYO, 2024, 153),
        ("2024-12-31T15:00Z", TOKYO, 2025, 0),
        ("2025-01-01T04:59Z", LIMA, 2024, 365),
        ("2024-01-02T08:00+09:00", UTC, 2024, 0),
        ("2024-01-01T23:30Z", ZoneInfo("Europe/London"), 2024, 0),
        ("2024-06-01T23:30Z", ZoneInfo("Europe/London"), 2024, 153),  # summer time
        ("2024-03-10T04:30Z", ZoneInfo("America/New_York"), 2024, 68),  # just before it begins
    ]
    for user, (when, zone, year, offset) in enumerate(cases, 1):
        sign_in(r, user, datetime.fromisoformat(when), zone)
        key, what = f"shop:seen:{user}:{year}", f"for {when} in a shop on {zone} time"
        expect(r.keys(), [key], f"{what}, the list of keys")
        expect(_bits(r, key), [offset], f"{what}, the list of set bits")
        assert r.ttl(key) == -1, f"{key} has a TTL, so the user's points would vanish"
        r.delete(key)


def only_the_first_of_the_day_earns_a_point(r: Redis, sign_in: Answer) -> None:
    for when, first in [("01T16", True), ("02T03", False), ("02T15", True), ("02T14", False)]:
        moment = datetime.fromisoformat(f"2024-01-{when}:00Z")
        what = f"the answer for {moment.astimezone(TOKYO):%H:%M on %d January} in Tokyo"
        expect_yes(sign_in(r, 7, moment, TOKYO), first, what)
    expect(_bits(r, YEAR), [1, 2], "the list of set bits")


def devices(sign_in: Answer) -> Races:
    def one_point_is_given(run: Run) -> None:
        told_true = {"Phone", "Laptop"}.intersection(winners(run))
        expect(len(told_true), 1, "the number of today's calls that return True")

    today, yesterday = (7, NOON, UTC), (7, NOON - timedelta(days=1), UTC)
    clients = calls(sign_in, Phone=today, Laptop=today, Tablet=yesterday)
    yield Race("2 sign-ins today, and a late one from yesterday", clients, {}, [one_point_is_given])


def a_busy_key_still_gives_the_point(r: Redis, sign_in: Answer) -> None:
    first = under_pressure(lambda: sign_in(r, 7, NOON, UTC), lambda: r.append(YEAR, "\0"), True)
    expect_yes(first, True, "the answer to a first sign-in, while others write to the key,")


# bitmap.streak


def streak(r: Redis, key: str, day: int) -> int:
    with r.pipeline() as pipe:
        for offset in range(day, -1, -1):
            pipe.getbit(key, offset)
        bits = pipe.execute()
    return [*bits, 0].index(0)


def a_streak_runs_back_to_the_last_gap(r: Redis, streak: Answer) -> None:
    expect(streak(r, YEAR, 5), 0, "the result for a missing key")
    _store(r, YEAR, [0, 1, 2, *range(6, 18), 20, 22, 23])
    given = "with days 0–2, 6–17, 20, 22 and 23 set"
    for day, wanted in [(17, 12), (9, 4), (20, 1), (18, 0), (23, 2), (24, 0), (2, 3), (0, 1)]:
        expect(streak(r, YEAR, day), wanted, f"{given}, the streak on day {day}")


def finding_a_streak_writes_nothing(r: Redis, streak: Answer) -> None:
    for day in (2, 3, 30):
        _expect_no_writes(r, streak, day)


def a_whole_year_takes_few_round_trips(r: Redis, streak: Answer) -> None:
    for bits, wanted, who in [
        (range(366), 366, "came on every day of 2024"),
        (range(1, 366, 2), 1, "came on every other day"),
    ]:
        _store(r, YEAR, bits)
        with round_trips() as trips:
            expect(streak(r, YEAR, 365), wanted, f"the streak of someone who {who}")
        assert len(trips) <= 12, f"{len(trips)} round trips for someone who {who}: the limit is 12"


# bitmap.regulars


def regulars(r: Redis, keys: list[str]) -> int:
    with r.pipeline() as pipe:
        pipe.bitop("AND", "shop:scratch", *keys)
        pipe.bitcount("shop:scratch")
        pipe.delete("shop:scratch")
        return pipe.execute()[1]


ONLINE = {MON: [0, 2, 3, 9, 20], TUE: [0, 2, 9, 11, 20, 40], WED: [2, 3, 9], THU: [0, 2, 3, 9, 20]}


def _four_days(r: Redis) -> None:
    for key, users in ONLINE.items():
        _store(r, key, users)


def _expect_the_days_alone(r: Redis) -> None:
    for key, users in ONLINE.items():
        expect(_bits(r, key), users, f"the list of users in {key}")
    for other in set(r.keys()) - set(ONLINE):
        assert r.ttl(other) != -1, f"{other!s} is left behind, with no TTL"


def the_days_are_unchanged_and_no_key_stays(r: Redis, regulars: Answer) -> None:
    _four_days(r)
    for keys in ([MON, TUE], [MON, TUE, WED], [TUE], [MON, FRI]):
        regulars(r, keys)
        _expect_the_days_alone(r)


def it_counts_those_who_came_every_day(r: Redis, regulars: Answer) -> None:
    _four_days(r)
    for keys, wanted, what in [
        ([MON, TUE], 4, "2 days that share 4 users"),
        ([MON, TUE, WED], 2, "3 days that share 2 users"),
        ([TUE], 6, "1 day with 6 users"),
        ([MON, FRI], 0, "2 days, one of them missing,"),
    ]:
        expect(regulars(r, keys), wanted, f"the result for {what}")
    r.setbit(MON, 11, 1)
    expect(regulars(r, [MON, TUE]), 5, "after a fifth user has come on both days, the count")
    for absent, key in enumerate(JANUARY):
        _store(r, key, set(range(33)) - {absent})
    what = "the count for 31 days, of which all but 2 users missed one,"
    expect(regulars(r, JANUARY.copy()), 2, what)


def reports(regulars: Answer) -> Races:
    def each_gets_their_own_count(run: Run) -> None:
        for name, count in run.results.items():
            expect(count, 3 if name == "Bo" else 4, f"{name}'s count")

    def nothing_is_changed_or_left_behind(run: Run) -> None:
        _expect_the_days_alone(run.r)

    # The lists differ only in the middle, so a scratch key named after their ends will clash.
    ana, bo = ([MON, TUE, THU],), ([MON, WED, THU],)
    rules = [each_gets_their_own_count, nothing_is_changed_or_left_behind]
    three = calls(regulars, Ana=ana, Bo=bo, Cy=ana)
    yield Race("3 reports at once, 2 of them alike", three, _four_days, rules)
    yield Race("1 report", calls(regulars, Ana=ana), _four_days, rules, crashes=True)


LESSON = Lesson(
    "10_bitmaps",
    "Bitmaps",
    minutes=40,
    exercises=[
        Exercise(
            "bitmap.days",
            "Count the days in a range",
            days,
            hints=[
                "Dividing the offsets by 8 is not enough: a month can start inside a byte.",
                "Run `r.bitcount?` in a cell, and look for the argument that carries `BIT`.",
                '`r.bitcount` takes the key, both ends, and `mode="BIT"`.',
            ],
            why="With BIT, the range is in offsets and includes both ends. A missing key counts "
            "as a string of zeros.",
            scenarios=[it_counts_the_days_from_first_to_last, counting_days_writes_nothing],
        ),
        Exercise(
            "bitmap.sign_in",
            "A point for the first sign-in of the day",
            sign_in,
            hints=[
                "Move `when` into the shop's zone before you ask it anything, even the year.",
                "SETBIT replies with the bit as it was. A GETBIT before it would leave a gap.",
                "With `local = when.astimezone(zone)`, the year is `local.year` and the offset "
                "is `local.timetuple().tm_yday - 1`. Return whether `setbit` replied 0.",
            ],
            why="The key and the offset come from the same local date, so they agree at the new "
            "year. SETBIT tests and sets in one step, so only one caller sees the 0.",
            scenarios=[
                the_shop_s_clock_picks_the_key_and_the_bit,
                only_the_first_of_the_day_earns_a_point,
                devices,
                a_busy_key_still_gives_the_point,
            ],
        ),
        Exercise(
            "bitmap.streak",
            "The current streak",
            streak,
            hints=[
                "Walk back from `day` until a bit is 0, or you have counted offset 0.",
                "A GETBIT for each day is too many trips, unless they share a pipeline or run "
                "inside a script.",
                "Queue `getbit(key, n)` for `n` in `range(day, -1, -1)`, and count the replies "
                "before the first 0. In Lua, remember that 0 is true: compare with `== 1`.",
            ],
            why="The GETBITs share one round trip. Their replies run back from `day`, so the place "
            "of the first 0 is the length of the streak. The extra 0 at the end is for a streak "
            "that began at offset 0.",
            scenarios=[
                a_streak_runs_back_to_the_last_gap,
                finding_a_streak_writes_nothing,
                a_whole_year_takes_few_round_trips,
            ],
        ),
        Exercise(
            "bitmap.regulars",
            "Count the regulars",
            regulars,
            hints=[
                "Two reports can share a scratch key, so long as neither runs in the other's gaps.",
                "A random name stops the clash, but a crash would still leave that key behind. "
                "No command here depends on an earlier reply.",
                "Queue `bitop`, `bitcount` and `delete` in one transaction, and return the second "
                "reply.",
            ],
            why="The scratch key is made, counted and deleted in one step. No other client ever "
            "sees it, and a crash comes either before all three commands or after them.",
            scenarios=[
                the_days_are_unchanged_and_no_key_stays,
                it_counts_those_who_came_every_day,
                reports,
            ],
        ),
    ],
    questions=[
        Question(
            "bitmap.january",
            "Only bits 2 and 85 are set. What does `BITCOUNT key 0 30` reply?",
            ["0", "1", "2"],
            "2",
            "The range is in bytes. Bytes 0 to 30 are bits 0 to 247, which take in both.",
        ),
        Question(
            "bitmap.bitop",
            "Users 1, 2 and 100 came on Monday, and users 2, 3 and 100 on Tuesday. What does "
            "`BITOP AND` of the two days reply?",
            ["1", "2", "13"],
            "13",
            "BITOP replies with the length of its result in bytes, and bit 100 is in the 13th.",
        ),
        Question(
            "bitmap.large_id",
            "One user signs in today, and their id is 1,000,000,000. How large is today's bitmap?",
            ["1 byte", "About 1 kB", "125 MB"],
            "125 MB",
            "A bitmap is a plain string, so every zero before that bit is stored as well.",
        ),
    ],
)
