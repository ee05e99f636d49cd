"""Lesson 12: rate limits."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import accumulate, count
from typing import Any

from redis import Redis

from labsupport.checking import (
    Exercise,
    Lesson,
    Question,
    expect,
    expect_ttl,
    finishes,
    under_pressure,
    yes,
)
from labsupport.race import Race, Run, round_trips
from labsupport.race.blame import brief
from labsupport.recipes.rate_limit import allow, spend

KEY, OTHER = "shop:limit:ana", "shop:limit:bo"
MINUTE = 60_000
ODD_WINDOW = 60_900  # whole seconds cannot express it
DAY = 24 * 60 * MINUTE
EPOCH = 1_732_900_000_123  # a real clock's milliseconds have 13 digits
PAIR = ("Ana", "Bo")


def _has_a_ttl(r: Redis) -> None:
    assert r.pttl(KEY) != -1, f"{KEY} has no TTL, so a crash now would leave it for ever"


def the_key_never_lacks_a_ttl(run: Run) -> None:
    _has_a_ttl(run.r)


def _expect_life(r: Redis, began: float, needed_ms: int, why: str) -> None:
    """`KEY` was given `needed_ms` or more, at some moment since `began`."""
    _has_a_ttl(r)
    left: Any = r.pttl(KEY)
    fate = "is missing" if left == -2 else f"expires in {left} ms"
    spent = (time.monotonic() - began) * 1000
    assert max(left, 0) + spent + 5 >= needed_ms, f"{KEY} {fate}, but {why} for {needed_ms} ms"


def _on_a_busy_key(r: Redis, call: Callable[[], Any], gave_up: Any) -> Any:
    moves = count()

    def rival() -> object:
        # Real calls take several trips. After a few, a touch is enough to restart a WATCH loop.
        return call() if next(moves) < 30 else r.pexpire(KEY, MINUTE)

    return under_pressure(call, rival, gave_up)


def _fair_shares(run: Run, allowed: int, room: int) -> None:
    """A client that died may have taken a place. If the key expired, there were more places."""
    if KEY not in run.lapsed:
        assert allowed <= room, f"{allowed} calls were allowed, with room for {room}"
    refused = len(run.results) - allowed
    assert not refused or allowed + len(run.dead) >= room, "a call was refused with room to spare"


# limit.fixed


def wait_ms(r: Redis, key: str, limit: int, window_ms: int) -> int:
    with r.pipeline() as pipe:
        pipe.incr(key)
        pipe.pexpire(key, window_ms, nx=True)
        pipe.pttl(key)
        calls, _, left = pipe.execute()
    return 0 if calls <= limit else max(left, 1)


def _as_wait(result: Any) -> int:
    assert type(result) is int and result >= 0, (
        f"it returned {brief(result)}, not 0 or a whole number of milliseconds to wait"
    )
    return result


def each_window_allows_the_limit(r: Redis, wait_ms: Any) -> None:
    for limit in (1, 3, 11):
        for key in (KEY, OTHER):
            passed = [not _as_wait(wait_ms(r, key, limit, MINUTE)) for _ in range(limit + 2)]
            expect(sum(passed), limit, f"the number allowed, of {limit + 2} calls in a new window,")
            assert all(passed[:limit]), "a call was refused, and then a later one was allowed"
        r.delete(KEY, OTHER)


def the_first_call_starts_the_window(r: Redis, wait_ms: Any) -> None:
    began = time.monotonic()
    wait_ms(r, KEY, 2, ODD_WINDOW)
    expect_ttl(r, KEY, ODD_WINDOW / 1000)
    _expect_life(r, began, ODD_WINDOW, "the window lasts")
    r.pexpire(KEY, 20_000)
    for _ in range(3):
        wait_ms(r, KEY, 2, ODD_WINDOW)
        left: Any = r.pttl(KEY)
        assert left <= 20_000, "we let time pass until 20 s were left, and a call restarted the TTL"
        expect_ttl(r, KEY, 20)


def the_wait_is_what_is_left_of_the_window(r: Redis, wait_ms: Any) -> None:
    wait_ms(r, KEY, 1, MINUTE)
    for left in (20_400, 9_900):
        r.pexpire(KEY, left)
        wait = _as_wait(wait_ms(r, KEY, 1, MINUTE))
        since: Any = r.pttl(KEY)
        assert since - 2 <= wait <= left + 2, f"{left} ms were left, but the wait was {wait}"
    r.pexpire(KEY, 50)  # it may well expire first, and 0 is then right
    wait = _as_wait(wait_ms(r, KEY, 1, MINUTE))
    assert wait <= 52, f"50 ms were left, but the wait was {wait}"


def a_refusal_never_reads_as_allowed(r: Redis, wait_ms: Any) -> None:
    # No command can hold a key in its last millisecond, so keep calling through many of them.
    wait_ms(r, KEY, 1, MINUTE)
    for _ in range(20):
        r.pexpire(KEY, 2)
        if not all(_as_wait(wait_ms(r, KEY, 1, MINUTE)) for _ in range(200)):
            left: Any = r.pttl(KEY)
            assert left > 2, (
                "a call over the limit returned 0 as its window was ending. "
                "PTTL is 0 in a key's last millisecond, so return at least 1"
            )


def counted_callers(wait_ms: Any) -> Iterator[Race]:
    def race(title: str, limit: int, used: int, alone: bool = False) -> Race:
        def call(r: Redis) -> Any:
            return wait_ms(r, KEY, limit, MINUTE)

        def setup(r: Redis) -> None:
            for _ in range(used):
                call(r)
            r.pexpire(KEY, 20_000)

        def the_limit_is_kept(run: Run) -> None:
            waits = list(map(_as_wait, run.results.values()))
            _fair_shares(run, waits.count(0), limit - used)

        def no_wait_outlasts_the_window(run: Run) -> None:
            wait = max(run.results.values(), default=0)
            assert not used or wait <= 20_002, f"20000 ms were left, but the wait was {wait}"

        return Race(
            title,
            dict.fromkeys(PAIR[:1] if alone else PAIR, call),
            setup,
            rules=[the_limit_is_kept, no_wait_outlasts_the_window],
            always=[the_key_never_lacks_a_ttl],
            crashes=True,
            lapses="*",
            # Two WATCH loops would have too many orders if KEY could expire as well as a lock.
            lasting=[] if alone else [KEY],
        )

    for used, title in enumerate(["a first call", "a second call", "a refusal"]):
        yield race(f"{title} as the window ends", 2, used, alone=True)
    yield race("2 first calls, limit 1", 1, used=0)
    yield race("2 calls, 1 place left", 2, used=1)
    yield race("room for both", 2, used=0)


def a_busy_window_still_has_room(r: Redis, wait_ms: Any) -> None:
    def call() -> Any:
        return wait_ms(r, KEY, 1000, MINUTE)

    assert _on_a_busy_key(r, call, gave_up=0) == 0, "a call was refused with room to spare"


# What limit.sliding and limit.bucket have in common


def _so_far(passed: list[int]) -> str:
    if not passed:
        return "none allowed before it"
    latest = ", ".join(map(str, passed[-5:]))
    return f"{len(passed)} allowed before it (at {'…, ' if passed[5:] else ''}{latest})"


def _play(
    r: Redis, answer: Any, limit: int, calls: Iterable[tuple[int, bool]], window: int = MINUTE
) -> None:
    """From an empty key, make a call at each time, and compare its answer."""
    r.delete(KEY)
    passed: list[int] = []
    for now, wanted in calls:
        got = yes(answer(r, KEY, now, limit, window))
        assert got == wanted, (
            f"the call at {now} ms was {'allowed' if got else 'refused'}, with a limit of {limit} "
            f"per {window} ms and {_so_far(passed)}"
        )
        _has_a_ttl(r)
        if got:
            passed.append(now)


def calls_in_one_millisecond_each_count(r: Redis, answer: Any) -> None:
    for limit, now in [(1, 5000), (3, 0), (12, EPOCH)]:
        _play(r, answer, limit, [(now, n < limit) for n in range(limit + 2)])


def all_the_state_is_in_the_key(r: Redis, answer: Any) -> None:
    before = set(r.scan_iter())
    _play(r, answer, 1, [(0, True), (0, False)])
    for key in set(r.scan_iter()) - before:
        assert key == KEY, f"{key} was left behind, but all the state belongs in {KEY}"
    assert r.exists(KEY), f"a call was allowed, but there is nothing in {KEY}"
    assert yes(answer(r, OTHER, 0, 1, MINUTE)), "calls on one key used up the limit of another"
    r.delete(KEY)
    assert yes(answer(r, KEY, 0, 1, MINUTE)), f"{KEY} was deleted, yet its calls still count"


def timed_callers(answer: Any) -> Iterator[Race]:
    def race(title: str, limit: int, earlier: list[int], now: int, room: int, **how: Any) -> Race:
        def call(r: Redis, at: int = now) -> Any:
            return answer(r, KEY, at, limit, MINUTE)

        def the_limit_is_kept(run: Run) -> None:
            _fair_shares(run, sum(map(yes, run.results.values())), room)

        def only_allowed_calls_count_and_all_of_them(run: Run) -> None:
            if run.lapsed:
                return
            if run.dead:  # time passes, and a dead caller's lock lapses if it has a TTL
                for key in set(run.r.scan_iter()) - {KEY}:
                    if run.r.ttl(key) != -1:
                        run.r.delete(key)
            if not room:
                assert yes(call(run.r, MINUTE + 1000)), (
                    "a call that could not be allowed was counted, and blocks a later one"
                )
                return
            allowed = sum(map(yes, run.results.values()))
            assert allowed < room or not yes(call(run.r)), (
                "an allowed call was forgotten: the limit was reached, yet one more got through"
            )

        return Race(
            title,
            dict.fromkeys(how.pop("callers", PAIR), call),
            lambda r: [call(r, at) for at in earlier],
            rules=[the_limit_is_kept, only_allowed_calls_count_and_all_of_them],
            always=[the_key_never_lacks_a_ttl],
            **how,
        )

    alone = {"callers": ["Ana"], "crashes": True}
    own_lock = {"lapses": "*", "lasting": [KEY]}
    yield race("2 first calls, limit 1", 1, [], 0, room=1, **own_lock)
    yield race("2 calls, 1 place left", 2, [0], 1000, room=1, crashes=True, **own_lock)
    yield race("a first call", 1, [], 0, room=1, **alone)
    yield race("a call with no room", 1, [0], 30_000, room=0, **alone)
    yield race("a call as the key expires", 2, [0], 1000, room=1, lapses=KEY, **alone)


def _with_a_rival_in_each_gap(call: Callable[[], bool]) -> Iterator[int]:
    """How many of two calls are allowed, when one falls in a gap of the other.

    As a race, two WATCH loops that keep restarting each other have too many orders.
    """
    answers: list[bool] = []

    def rival() -> None:
        if len(trips) == gap:
            finishes(lambda: answers.append(call()))

    for gap in count(1):
        with round_trips(rival) as trips:
            answers.append(call())
        if len(trips) <= gap:
            return
        if len(answers) < 2:  # the rival had to wait its turn
            answers.append(call())
        yield sum(answers)
        answers.clear()


def a_place_that_comes_free_goes_to_one_caller(r: Redis, answer: Any) -> None:
    _play(r, answer, 1, [(0, True)])
    for allowed in _with_a_rival_in_each_gap(lambda: yes(answer(r, KEY, 61_000, 1, MINUTE))):
        expect(allowed, 1, "the number allowed, of 2 calls just after 1 place came free,")
        _play(r, answer, 1, [(0, True)])


def overlapping_calls_both_count(r: Redis, answer: Any) -> None:
    def call() -> bool:
        return yes(answer(r, KEY, 0, 2, MINUTE))

    for allowed in _with_a_rival_in_each_gap(call):
        expect(allowed, 2, "the number allowed, of 2 overlapping calls with room for both,")
        assert not call(), "2 overlapping calls used up the limit, yet a third got through"
        r.delete(KEY)


def a_busy_key_still_has_room(r: Redis, answer: Any) -> None:
    def call() -> Any:
        return answer(r, KEY, 0, 1000, MINUTE)

    assert yes(_on_a_busy_key(r, call, gave_up=True)), "a call was refused with room to spare"


# limit.sliding


def a_call_counts_for_exactly_one_window(r: Redis, allow: Any) -> None:
    for start, window in [(0, MINUTE), (1500, ODD_WINDOW), (EPOCH, DAY)]:
        calls = [(0, True), (1, False), (window - 1, False), (window, True), (window, False)]
        _play(r, allow, 1, [(start + at, wanted) for at, wanted in calls], window)


def refused_calls_do_not_count(r: Redis, allow: Any) -> None:
    refused = [(at, False) for at in (10_000, 20_000, 30_000)]
    _play(r, allow, 2, [(0, True), (0, True), *refused, (61_000, True), (62_000, True)])


def the_window_slides(r: Redis, allow: Any) -> None:
    gaps = [0, 59_000, 0, 0, 1000, 0, 1, 30_000, 28_998, 1, 0, 0, 1000, 0, 200_000, 7, 20_000]
    calls: list[tuple[int, bool]] = []
    for now in accumulate(gaps + gaps[::-1]):
        calls.append((now, sum(passed and at > now - MINUTE for at, passed in calls) < 3))
    _play(r, allow, 3, calls)


def a_lower_limit_applies_at_once(r: Redis, allow: Any) -> None:
    _play(r, allow, 3, [(0, True), (1, True), (2, True)])
    expect(yes(allow(r, KEY, 3, 2, MINUTE)), False, "the answer, with 3 allowed and a limit of 2,")


def a_limit_of_0_allows_nothing(r: Redis, allow: Any) -> None:
    with suppress(ValueError):  # to reject the policy lets nobody in either
        _play(r, allow, 0, [(0, False), (1, False)])


def a_call_that_arrives_out_of_order_counts(r: Redis, allow: Any) -> None:
    # These answers are the same whether or not a call counts those that are stamped after it.
    _play(r, allow, 3, [(2000, True), (1000, True), (1500, True), (2001, False), (2000, False)])


def a_limit_may_be_large(r: Redis, allow: Any) -> None:
    for now in range(111):
        with round_trips() as trips:
            got = yes(allow(r, KEY, now, 110, MINUTE))
        expect(got, now < 110, f"the answer to call {now + 1}, with a limit of 110,")
        if len(trips) > 10:  # it reads the log entry by entry, so the rest would take seconds
            return


def the_log_outlives_the_calls_in_it(r: Redis, allow: Any) -> None:
    for window in (ODD_WINDOW, 30 * DAY):
        r.delete(KEY)
        for now, calls in [(0, 1), (40_000, 2)]:  # the last of the three is refused
            began = time.monotonic()
            for _ in range(calls):
                allow(r, KEY, now, 2, window)
                _expect_life(r, began, window, f"the call at {now} ms must be remembered")
            r.pexpire(KEY, window - 40_000)


# limit.bucket. No call comes just as a token is completed, so that floats will do.

EMPTIED = [(900, True)] * 3  # a token then takes 20 seconds


def tokens_come_back_steadily(r: Redis, spend: Any) -> None:
    calls = [*EMPTIED, (20_800, False), (20_950, True), (20_950, False)]
    calls += [(62_000, True), (62_000, True), (62_000, False)]
    for start in (0, EPOCH):
        _play(r, spend, 3, [(start + at, wanted) for at, wanted in calls])
    _play(r, spend, 2, [(0, True), (0, True), (29_000, False), (31_000, True)])


def a_part_of_a_token_is_never_lost(r: Redis, spend: Any) -> None:
    _play(r, spend, 3, [*EMPTIED, (31_000, True), (42_000, True), (42_000, False)])
    _play(r, spend, 3, [*EMPTIED, (9000, False), (17_000, False), (22_000, True), (22_000, False)])


def every_millisecond_adds_its_share(r: Redis, spend: Any) -> None:
    # With a limit of 9, a token takes no whole number of milliseconds.
    nearly_full = [(ODD_WINDOW - 1, n < 8) for n in range(9)]
    _play(r, spend, 9, [*[(0, True)] * 9, *nearly_full, (ODD_WINDOW + 1, True)], ODD_WINDOW)


def a_full_bucket_gains_nothing(r: Redis, spend: Any) -> None:
    rested = [(610_000, n < 3) for n in range(4)]
    _play(r, spend, 3, [(0, True), *rested, (625_000, False), (631_000, True)])


def the_key_lasts_until_the_bucket_is_full(r: Redis, spend: Any) -> None:
    for now, calls, needed in [(0, 2, ODD_WINDOW), (40_000, 1, 51_350)]:
        began = time.monotonic()
        for _ in range(calls):
            spend(r, KEY, now, 2, ODD_WINDOW)
        _expect_life(r, began, needed, "the bucket will not be full")
        r.pexpire(KEY, ODD_WINDOW - 40_000)
    began = time.monotonic()
    _play(r, spend, 1, [(0, True), (0, False)], 30 * DAY)
    _expect_life(r, began, 30 * DAY, "the bucket will not be full")


LESSON = Lesson(
    "12_rate_limits",
    "Rate limits",
    minutes=50,
    exercises=[
        Exercise(
            "limit.fixed",
            "Say how long to wait",
            wait_ms,
            hints=[
                "The key's own TTL is the time that is left of the window.",
                "Count, set the TTL and read it back in one step. `nx=True` makes `pexpire` leave "
                "a TTL that is already running.",
                "Queue `incr`, `pexpire(key, window_ms, nx=True)` and `pttl` on `r.pipeline()`. "
                "Compare the first reply with `limit`, and return 0, or the last but at least 1.",
            ],
            why="In one transaction, the counter cannot be left without a TTL, nor expire before "
            "its TTL is read. PTTL is 0 in a key's last millisecond, and that would read as "
            "“allowed”, so a refusal waits at least 1.",
            scenarios=[
                each_window_allows_the_limit,
                the_first_call_starts_the_window,
                the_wait_is_what_is_left_of_the_window,
                counted_callers,
                a_refusal_never_reads_as_allowed,
                a_busy_window_still_has_room,
            ],
        ),
        Exercise(
            "limit.sliding",
            "Keep a sliding log",
            allow,
            hints=[
                "Whether you write depends on what you count, so use a script or a WATCH loop.",
                "The score is the time, and the member is new for each call: pass "
                "`secrets.token_hex(8)` as an argument. Add it only if the call is allowed.",
                "In the script: ZREMRANGEBYSCORE from `-inf` to `now - window`, then return 0 if "
                "ZCARD has reached the limit. Otherwise ZADD, PEXPIRE for the window, return 1.",
            ],
            why="The count and the entry are one step, so two callers cannot share the last place. "
            "A refusal adds nothing, a random member keeps calls of one millisecond apart, and "
            "each entry renews the TTL. Your script needs neither the ZREM, which makes a resent "
            "command harmless, nor the extra window.",
            scenarios=[
                all_the_state_is_in_the_key,
                calls_in_one_millisecond_each_count,
                refused_calls_do_not_count,
                a_call_counts_for_exactly_one_window,
                the_window_slides,
                a_lower_limit_applies_at_once,
                a_limit_of_0_allows_nothing,
                a_call_that_arrives_out_of_order_counts,
                the_log_outlives_the_calls_in_it,
                timed_callers,
                a_place_that_comes_free_goes_to_one_caller,
                overlapping_calls_both_count,
                a_busy_key_still_has_room,
                a_limit_may_be_large,
            ],
        ),
        Exercise(
            "limit.bucket",
            "Spend from a token bucket",
            spend,
            hints=[
                "Keep two fields in a hash: the tokens, and the time at which that was true.",
                "Translate `refilled` into Lua, with `math.min`. A missing field reads as `false`, "
                "and `tonumber(false)` is `nil`, so `tonumber(field) or limit` starts it full.",
                "In one script: HMGET both fields, refill, and return 0 if there is less than one "
                "token. Otherwise HSET `tokens - 1` and `now`, PEXPIRE for the window, return 1.",
            ],
            why="The refill is worked out from the stored time, within the step that spends. A "
            "refusal writes nothing, so it loses nothing. Counting in drops avoids rounding, and "
            "by the time that the key expires the bucket would have been full anyway. "
            "`_send_once` is an extra: `r.eval` passes too.",
            scenarios=[
                all_the_state_is_in_the_key,
                calls_in_one_millisecond_each_count,
                tokens_come_back_steadily,
                a_part_of_a_token_is_never_lost,
                every_millisecond_adds_its_share,
                a_full_bucket_gains_nothing,
                the_key_lasts_until_the_bucket_is_full,
                timed_callers,
                a_place_that_comes_free_goes_to_one_caller,
                overlapping_calls_both_count,
                a_busy_key_still_has_room,
            ],
        ),
    ],
    questions=[
        Question(
            "limit.edge",
            "The limit is 10 a minute. Ana tries once, waits 59 seconds, and then tries as fast "
            "as she can for two seconds. How many of those fast tries get through?",
            ["9", "10", "19"],
            "19",
            "Nine use up the old window. Then the key expires, and a new window has ten more.",
        ),
        Question(
            "limit.burst",
            "The limit is 10. Fifty tries reach `log_and_count` in the same millisecond. How many "
            "are allowed?",
            ["1", "10", "50"],
            "50",
            "A sorted set holds each member once. All fifty have the same name, so the count "
            "stays at 1.",
        ),
        Question(
            "limit.zero",
            "With a limit of 10 and a window of 0, `count_and_expire` is called 100 times. What "
            "happens?",
            ["Redis reports an error", "10 are allowed", "100 are allowed"],
            "100 are allowed",
            "A TTL of 0 deletes the key at once, so each call is the first.",
        ),
    ],
)
