"""Lesson 12: rate limits."""

import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import accumulate, count, product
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
    crowd,
    expect,
    expect_ttl,
    expect_yes,
    never_lacks_a_ttl,
    round_trips,
    server_time,
    ttl_ms,
    under_pressure,
    winners,
    yes,
)
from labsupport.race.snapshot import duration

from .name_rules import expect_no_local_name

KEY, OTHER = "shop:limit:ana", "shop:limit:bo"
MINUTE = 60_000
ODD_WINDOW = 60_900  # whole seconds cannot express it
DAY = 24 * 60 * MINUTE
EPOCH = 1_732_900_000_123  # a real clock's milliseconds have 13 digits
HAS_A_TTL = [never_lacks_a_ttl(KEY)]
FAULTS: dict[str, Any] = {"crashes": True, "lapses": "*"}


def _expect_life(r: Redis, began: float, needed_ms: int, why: str) -> None:
    """`KEY` was given `needed_ms` or more, at some moment since `began`."""
    assert (left := ttl_ms(r, KEY)) != -1, f"{KEY} has no TTL, so it will stay for ever"
    fate = "is missing" if left == -2 else f"expires in {duration(left)}"
    given = max(left, 0) + (server_time(r) - began) * 1000
    assert given + 5 >= needed_ms, f"{KEY} {fate}, but {why} for {duration(needed_ms)}"


def _on_a_busy_key(r: Redis, call: Callable[[], Any], gave_up: Any) -> Any:
    # Real calls take several trips. After a few, a touch is enough to restart a WATCH loop.
    moves = count()
    return under_pressure(
        call, lambda: call() if next(moves) < 30 else r.pexpire(KEY, MINUTE), gave_up
    )


def _expect_fair_shares(run: Run, allowed: int, room: int) -> None:
    """A client that died may have taken a place. If the key expired, there were more places."""
    if KEY not in run.lapsed:
        assert allowed <= room, f"{allowed} calls were allowed, with room for {room}"
    refused = len(run.results) - allowed
    assert not refused or allowed + len(run.dead) >= room, (
        f"a call was refused with room to spare: {allowed} allowed, with room for {room}"
    )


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


def each_window_allows_the_limit(r: Redis, wait_ms: Answer) -> None:
    for limit in (1, 3, 11):
        for key in (KEY, OTHER):
            passed = [not _as_wait(wait_ms(r, key, limit, MINUTE)) for _ in range(limit + 2)]
            what = f"with a limit of {limit}, the number allowed of {limit + 2} calls"
            expect(sum(passed), limit, what)
            assert all(passed[:limit]), "a call was refused, and then a later one was allowed"
        r.delete(KEY, OTHER)


def the_first_call_starts_the_window(r: Redis, wait_ms: Answer) -> None:
    began = server_time(r)
    wait_ms(r, KEY, 2, ODD_WINDOW)
    expect_ttl(r, KEY, ODD_WINDOW / 1000)
    _expect_life(r, began, ODD_WINDOW, "the window lasts")
    r.pexpire(KEY, 20_000)
    for _ in range(3):
        wait_ms(r, KEY, 2, ODD_WINDOW)
        assert ttl_ms(r, KEY) <= 20_000, "20 s were left, and a call restarted the TTL"
        expect_ttl(r, KEY, 20)


def the_wait_is_what_is_left_of_the_window(r: Redis, wait_ms: Answer) -> None:
    wait_ms(r, KEY, 1, MINUTE)
    for left in (20_400, 9_900, 50):
        r.pexpire(KEY, left)
        wait = _as_wait(wait_ms(r, KEY, 1, MINUTE))
        least = (
            ttl_ms(r, KEY) if left > 50 else 0
        )  # The last may expire first, and 0 is then right.
        assert least - 2 <= wait <= left + 2, f"{left} ms were left, but the wait was {wait} ms"


def a_refusal_never_reads_as_allowed(r: Redis, wait_ms: Answer) -> None:
    # No command can hold a key in its last millisecond, so keep calling through many of them.
    wait_ms(r, KEY, 1, MINUTE)
    for _ in range(20):
        r.pexpire(KEY, 2)
        if not all(_as_wait(wait_ms(r, KEY, 1, MINUTE)) for _ in range(200)):
            assert ttl_ms(r, KEY) > 2, (
                "a call over the limit returned 0 as its window was ending. "
                "PTTL is 0 in a key's last millisecond, so return at least 1"
            )


def counted_callers(wait_ms: Answer) -> Races:
    def race(title: str, callers: int, limit: int, used: int, **faults: Any) -> Race:
        def setup(r: Redis) -> None:
            for _ in range(used):
                wait_ms(r, KEY, limit, MINUTE)
            r.pexpire(KEY, 20_000)

        def the_result_is_0_or_the_time_left(run: Run) -> None:
            wait = max(map(_as_wait, run.results.values()), default=0)
            assert not used or wait <= 20_002, f"20000 ms were left, but the wait was {wait} ms"

        def the_limit_is_kept(run: Run) -> None:
            _expect_fair_shares(run, [*run.results.values()].count(0), limit - used)

        clients = crowd(callers, wait_ms, KEY, limit, MINUTE)
        rules = [the_result_is_0_or_the_time_left, the_limit_is_kept]
        return Race(title, clients, setup, rules, HAS_A_TTL, **faults)

    for used, call in enumerate(["a first call", "a second call", "a refusal"]):
        yield race(f"{call} as the window ends", 1, limit=2, used=used, **FAULTS)
    yield race("2 first calls, limit 1", 2, limit=1, used=0)
    yield race("2 calls, 1 place left", 2, limit=2, used=1, lasting=[KEY], **FAULTS)
    yield race("3 first calls, limit 2", 3, limit=2, used=0)


def a_busy_window_still_has_room(r: Redis, wait_ms: Answer) -> None:
    wait = _on_a_busy_key(r, lambda: wait_ms(r, KEY, 1000, MINUTE), gave_up=0)
    assert wait == 0, "a call was refused with room to spare, under a limit of 1000"


# What limit.sliding and limit.bucket have in common


def _play(
    r: Redis, answer: Answer, limit: int, calls: Iterable[tuple[int, bool]], window: int = MINUTE
) -> None:
    """From an empty key, make a call at each time, and compare its answer."""
    r.delete(KEY)
    passed: list[int] = []
    for now, wanted in calls:
        got = answer(r, KEY, now, limit, window)
        if got is None:
            expect_yes(got, wanted, f"the answer to the call at {now} ms")
        before = f"{len(passed)} allowed before it, the latest at {passed[-5:]}"
        assert yes(got) == wanted, (
            f"the call at {now} ms was {'allowed' if got else 'refused'}, but should be "
            f"{'allowed' if wanted else 'refused'}, with a limit of {limit} per {window} ms "
            f"and {before if passed else 'none allowed before it'}"
        )
        if got:
            passed.append(now)


def all_the_state_is_in_the_key(r: Redis, answer: Answer) -> None:
    for _ in range(2):
        answer(r, KEY, 0, 1, MINUTE)
    for key in r.scan_iter():
        assert key == KEY, f"{key} was left behind, but all the state belongs in {KEY}"
    assert yes(answer(r, OTHER, 0, 1, MINUTE)), "calls on one key used up the limit of another"
    r.delete(KEY)
    assert yes(answer(r, KEY, 0, 1, MINUTE)), f"{KEY} was deleted, yet its calls still count"


def timed_callers(answer: Answer) -> Races:
    def race(
        title: str, callers: int, earlier: list[int], now: int, limit: int, room: int, **faults: Any
    ) -> Race:
        def call(r: Redis, at: int) -> bool:
            return yes(answer(r, KEY, at, limit, MINUTE))

        def the_limit_is_kept(run: Run) -> None:
            _expect_fair_shares(run, len(winners(run)), room)
            if room and len(winners(run)) == room and not run.lapsed:
                assert not call(run.r, now), (
                    f"all {limit} places were taken, yet one more got through"
                )

        def a_refused_call_leaves_nothing_in_the_way(run: Run) -> None:
            assert room or call(run.r, 61_000), (
                f"the call at {now} ms had no room, yet it blocks a later one, at 61000 ms"
            )

        clients = crowd(callers, answer, KEY, now, limit, MINUTE)
        rules = [the_limit_is_kept, a_refused_call_leaves_nothing_in_the_way]
        return Race(
            title, clients, lambda r: [call(r, at) for at in earlier], rules, HAS_A_TTL, **faults
        )

    yield race("2 first calls, limit 1", 2, [], 0, limit=1, room=1, lasting=[KEY], **FAULTS)
    yield race("2 calls, 1 place left", 2, [0], 1000, limit=2, room=1, lasting=[KEY], **FAULTS)
    yield race("a call with no room", 1, [0], 30_000, limit=1, room=0, crashes=True)
    yield race("a call as the key expires", 1, [0], 1000, limit=2, room=1, **FAULTS)
    yield race("2 calls just after 1 place came free", 2, [0], 61_000, limit=1, room=1)
    yield race("3 calls in one millisecond, limit 2", 3, [], 0, limit=2, room=2)


def a_busy_key_still_has_room(r: Redis, answer: Answer) -> None:
    allowed = _on_a_busy_key(r, lambda: answer(r, KEY, 0, 1000, MINUTE), gave_up=True)
    assert yes(allowed), "a call was refused with room to spare, under a limit of 1000"


# limit.sliding

LOG = """
local now, limit, window = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - window)
if redis.call('ZCARD', KEYS[1]) >= limit then return 0 end
redis.call('ZADD', KEYS[1], now, ARGV[4])
redis.call('PEXPIRE', KEYS[1], window)
return 1
"""


def allow(r: Redis, key: str, now_ms: int, limit: int, window_ms: int) -> bool:
    return r.eval(LOG, 1, key, now_ms, limit, window_ms, secrets.token_hex(8)) == 1


def the_key_has_a_ttl_that_outlives_its_calls(r: Redis, allow: Answer) -> None:
    for window in (ODD_WINDOW, 30 * DAY):
        r.delete(KEY)
        for now, calls in [(0, 1), (40_000, 2)]:  # the last of the three is refused
            began = server_time(r)
            for _ in range(calls):
                allow(r, KEY, now, 2, window)
                _expect_life(r, began, window, f"the call at {now} ms must be remembered")
            r.pexpire(KEY, window - 40_000)


def no_more_than_the_limit_is_allowed(r: Redis, allow: Answer) -> None:
    _play(r, allow, 3, [(0, True), (1, True), (2, True), (3, False), (4, False)])
    expect_yes(allow(r, KEY, 5, 2, MINUTE), False, "the answer, with 3 allowed and a limit of 2,")
    with suppress(ValueError):  # to reject the policy lets nobody in either
        _play(r, allow, 0, [(0, False), (1, False)])
    r.delete(KEY)
    for now in range(111):
        with round_trips() as trips:
            got = allow(r, KEY, now, 110, MINUTE)
        expect_yes(got, now < 110, f"the answer to call {now + 1}, with a limit of 110,")
        if len(trips) > 10:  # it reads the log entry by entry, so the rest would take seconds
            return


def calls_in_one_millisecond_each_count(r: Redis, allow: Answer) -> None:
    expect_no_local_name(r, lambda: allow(r, KEY, 0, 3, MINUTE), "the name of a call in the log")
    for limit, now in [(3, 0), (1, 5000), (12, EPOCH)]:
        _play(r, allow, limit, [(now, n < limit) for n in range(limit + 2)])


def refused_calls_do_not_count(r: Redis, allow: Answer) -> None:
    refused = [(at, False) for at in range(4000, 29_000, 4000)]
    _play(r, allow, 2, [(0, True), (0, True), *refused, (61_000, True), (62_000, True)])


def a_call_counts_for_exactly_one_window(r: Redis, allow: Answer) -> None:
    for start, window in [(0, MINUTE), (1500, ODD_WINDOW), (EPOCH, DAY)]:
        calls = [(0, True), (1, False), (window - 1, False), (window, True), (window, False)]
        _play(r, allow, 1, [(start + at, wanted) for at, wanted in calls], window)
    gaps = [0, 59_000, 0, 0, 1000, 0, 1, 30_000, 28_998, 1, 0, 0, 1000, 0, 200_000, 7, 20_000]
    calls = []
    for now in accumulate(gaps + gaps[::-1]):
        calls.append((now, sum(passed and at > now - MINUTE for at, passed in calls) < 3))
    _play(r, allow, 3, calls)


def a_call_that_arrives_out_of_order_counts(r: Redis, allow: Answer) -> None:
    # These answers are the same whether or not a call counts those that are stamped after it.
    _play(r, allow, 3, [(2000, True), (1000, True), (1500, True), (2001, False), (2000, False)])


# limit.bucket. No call comes just as a token is completed, so that floats will do.

BUCKET = """
local now, limit, window = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local tokens = tonumber(redis.call('HGET', KEYS[1], 'tokens') or limit)
local at = tonumber(redis.call('HGET', KEYS[1], 'at') or now)
tokens = math.min(limit, tokens + (now - at) * limit / window)
if tokens < 1 then return 0 end
redis.call('HSET', KEYS[1], 'tokens', tokens - 1, 'at', now)
redis.call('PEXPIRE', KEYS[1], window)
return 1
"""
EMPTIED = [(900, True)] * 3  # a token then takes 20 seconds


def spend(r: Redis, key: str, now_ms: int, limit: int, window_ms: int) -> bool:
    return r.eval(BUCKET, 1, key, now_ms, limit, window_ms) == 1


def a_missing_key_is_a_full_bucket(r: Redis, spend: Answer) -> None:
    for limit, now in [(1, 5000), (3, 0), (12, EPOCH)]:
        _play(r, spend, limit, [(now, n < limit) for n in range(limit + 2)])


def a_whole_token_comes_at_a_steady_pace(r: Redis, spend: Answer) -> None:
    later = [(20_950, True), (20_950, False), (62_000, True), (62_000, True), (62_000, False)]
    for start, calls in product((0, EPOCH), ([(20_800, False)], later)):
        _play(r, spend, 3, [(start + at, wanted) for at, wanted in EMPTIED + calls])
    for last in [(29_000, False), (31_000, True)]:
        _play(r, spend, 2, [(0, True), (0, True), last])


def a_full_bucket_gains_nothing(r: Redis, spend: Answer) -> None:
    rested = [(610_000, n < 3) for n in range(4)]
    for last in [(625_000, False), (631_000, True)]:
        _play(r, spend, 3, [(0, True), *rested, last])


def parts_of_a_token_are_counted_exactly(r: Redis, spend: Answer) -> None:
    _play(r, spend, 3, [*EMPTIED, (31_000, True), (42_000, True), (42_000, False)])
    _play(r, spend, 3, [*EMPTIED, (9000, False), (17_000, False), (22_000, True), (22_000, False)])
    # With a limit of 9, a token takes no whole number of milliseconds.
    nearly_full = [(ODD_WINDOW - 1, n < 8) for n in range(9)]
    _play(r, spend, 9, [*[(0, True)] * 9, *nearly_full, (ODD_WINDOW + 1, True)], ODD_WINDOW)


def the_key_has_a_ttl_that_lasts_until_the_bucket_is_full(r: Redis, spend: Answer) -> None:
    for now, calls, needed in [(0, 2, ODD_WINDOW), (40_000, 1, 51_350)]:
        began = server_time(r)
        for _ in range(calls):
            spend(r, KEY, now, 2, ODD_WINDOW)
        _expect_life(r, began, needed, "the bucket will not be full")
        r.pexpire(KEY, ODD_WINDOW - 40_000)
    began = server_time(r)
    _play(r, spend, 1, [(0, True), (0, False)], 30 * DAY)
    _expect_life(r, began, 30 * DAY, "the bucket will not be full")


LESSON = Lesson(
    "12_rate_limits",
    "Rate limits",
    minutes=45,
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
            "each entry renews the TTL.",
            scenarios=[
                the_key_has_a_ttl_that_outlives_its_calls,
                no_more_than_the_limit_is_allowed,
                calls_in_one_millisecond_each_count,
                all_the_state_is_in_the_key,
                refused_calls_do_not_count,
                a_call_counts_for_exactly_one_window,
                a_call_that_arrives_out_of_order_counts,
                timed_callers,
                a_busy_key_still_has_room,
            ],
        ),
        Exercise(
            "limit.bucket",
            "Spend from a token bucket",
            spend,
            hints=[
                "Keep two fields in a hash: the tokens, and the time at which that was true.",
                "Translate `refilled` into Lua, with `math.min`. A missing field reads as `false`, "
                "so `tonumber(field or limit)` starts the bucket full.",
                "In one script: read both fields, refill, and return 0 if there is less than one "
                "token. Otherwise HSET `tokens - 1` and `now`, PEXPIRE for the window, return 1.",
            ],
            why="The refill is worked out from the stored time, within the step that spends. A "
            "refusal writes nothing, so it loses nothing. By the time that the key expires, the "
            "bucket would have been full anyway.",
            scenarios=[
                a_missing_key_is_a_full_bucket,
                a_whole_token_comes_at_a_steady_pace,
                a_full_bucket_gains_nothing,
                the_key_has_a_ttl_that_lasts_until_the_bucket_is_full,
                all_the_state_is_in_the_key,
                parts_of_a_token_are_counted_exactly,
                timed_callers,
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
