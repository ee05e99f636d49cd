"""Lesson 07: duplicates, counters and idempotency keys."""

import json
import secrets
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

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
    expect_ttl,
    expect_yes,
    lapse,
    never_lacks_a_ttl,
    round_trips,
    server_time,
    ttl_ms,
    under_pressure,
    winners,
)

KEY, OTHER = "shop:request:7", "shop:request:8"
TTLS = {"Ana": 600, "Bo": 6000, "Cy": 6000}  # they differ, so that a TTL that is set twice shows
HAS_A_TTL = never_lacks_a_ttl(KEY, at_most=6000)


def _expect_the_ttl_to_stay(r: Redis, call: Callable[[], object], what: str, of: str) -> None:
    r.pexpire(KEY, 20_900)  # not a whole second, which catches a TTL that is read and put back
    call()
    left = ttl_ms(r, KEY)
    assert left <= 20_900, f"the {of} had under 21 s left, and {what} extended it"
    assert left == -1 or left > 16_000, f"the {of} had over 20 s left, and {what} cut it short"
    expect_ttl(r, KEY, 21, at_least=0)


# What dedupe.claim and dedupe.count share. The first call of a window gets 1, which equals True.


def later_calls_do_not_extend_the_window(r: Redis, answer: Answer) -> None:
    answer(r, KEY, 60)
    for ttl in (60, 600):
        _expect_the_ttl_to_stay(r, partial(answer, r, KEY, ttl), "a later call", "window")
    # Only extending is ruled out: this caller may keep the window, or cap it at its own TTL.
    assert answer(r, KEY, 10) != 1, "a later call with a shorter TTL was treated as the first"
    expect_ttl(r, KEY, 21, at_least=6)


def a_window_lasts_exactly_its_ttl(r: Redis, answer: Answer) -> None:
    began = server_time(r)
    answer(r, KEY, 1)
    assert -1 != ttl_ms(r, KEY) <= 1000, f"{KEY} should expire within 1 s, but it lasts longer"
    r.pexpire(KEY, 450)  # which TTL rounds to 0
    is_new = answer(r, KEY, 60) == 1 or ttl_ms(r, KEY) > 450
    if server_time(r) - began < 0.4:  # on a busy machine, the window may really have ended
        assert not is_new, "with 450 ms of the window left, a call began a new one"


def the_window_is_never_extended(run: Run) -> None:
    seen, now = run.results["Onlooker"], run.r.ttl(KEY)
    assert seen < 0 or now <= seen, (
        f"the window had a TTL of {seen} s, which was changed to {now} s"
    )


def _callers(answer: Answer, in_one_window: Answer, as_it_ends: Answer) -> Races:
    def two_earlier_calls(r: Redis) -> None:
        answer(r, KEY, 600)
        answer(r, KEY, 600)

    three = calls(answer, **{name: (KEY, ttl) for name, ttl in TTLS.items()})
    two = {name: three[name] for name in ("Ana", "Bo")}
    rules, always = [in_one_window], [HAS_A_TTL]
    yield Race("2 callers", two, {}, rules, always, crashes=True, lapses="*", lasting=[KEY])
    yield Race("3 callers", three, {}, rules)
    watched = two | {"Onlooker": lambda r: r.ttl(KEY)}
    yield Race("2 callers and an onlooker", watched, {}, [the_window_is_never_extended])
    title = "2 more callers, as the window ends"
    yield Race(title, two, two_earlier_calls, [as_it_ends], always, crashes=True, lapses=KEY)


# dedupe.claim


def claim(r: Redis, key: str, ttl_seconds: int) -> bool:
    return bool(r.set(key, 1, nx=True, ex=ttl_seconds))


def the_first_call_of_each_window_wins(r: Redis, claim: Answer) -> None:
    for ttl in (60, 86_400, 7):
        r.delete(KEY)
        expect_yes(claim(r, KEY, ttl), True, "the answer to the first call of a window")
        expect_ttl(r, KEY, ttl)
        for nth in ("second", "third"):
            expect_yes(claim(r, KEY, ttl), False, f"the answer to the {nth} call")
    expect_yes(claim(r, OTHER, 60), True, "the answer to the first call with another key")


def claimants(claim: Answer) -> Races:
    def a_window_has_one_winner(run: Run) -> None:
        assert len(winners(run)) < 2, f"{len(winners(run))} callers won in 1 window"
        assert winners(run) or run.dead, "nobody won, though the key was free"
        assert not run.results or run.r.exists(KEY), "a caller was answered, but the key is missing"

    def each_new_window_has_one_winner(run: Run) -> None:
        won = len(winners(run)) + (0 if KEY in run.lapsed else 1)
        assert won < 2, f"{won} callers won in 1 window"
        for name in winners(run):
            expect_ttl(run.r, KEY, TTLS[name], at_least=300)
        assert won or run.dead or not run.r.exists(KEY), (
            "a refused call opened a new window, which nobody won"
        )

    yield from _callers(claim, a_window_has_one_winner, each_new_window_has_one_winner)


# dedupe.count


def count(r: Redis, key: str, ttl_seconds: int) -> int:
    with r.pipeline() as pipe:
        pipe.hincrby(key, "attempts")
        pipe.expire(key, ttl_seconds, nx=True)
        return pipe.execute()[0]


def calls_are_counted_from_one(r: Redis, count: Answer) -> None:
    for ttl in (60, 86_400):
        r.delete(KEY)
        for number in range(1, 5):
            expect(got := count(r, KEY, ttl), number, f"the answer to call {number} of a window")
            assert type(got) is int, f"it returned {got!r}, not an int"
            expect(r.type(KEY), "hash", "the key's type")
            expect(r.hget(KEY, "attempts"), str(number), "the field `attempts`")
            assert r.ttl(KEY) != -1, f"{KEY} itself should have a TTL of {ttl} s, but has none"
            expect_ttl(r, KEY, ttl)
    expect(count(r, OTHER, 60), 1, "the answer to the first call with another key")
    r.hset(KEY, "attempts", "1000000")
    expect(count(r, KEY, 60), 1_000_001, "the answer to the call after the millionth")


def counters(count: Answer) -> Races:
    def each_number_is_given_once(run: Run) -> None:
        got, numbers = sorted(run.results.values()), list(range(1, len(run.names) + 1))
        if run.dead:
            assert set(got) <= set(numbers), f"one of {len(numbers)} callers got {got[0]}"
        else:
            assert got == numbers, f"the callers got {got}, not {numbers}"
            expect(run.r.hget(KEY, "attempts"), str(len(got)), "the field `attempts`")

    def a_new_window_starts_at_one(run: Run) -> None:
        if not run.dead:
            in_the_new = int(str(run.r.hget(KEY, "attempts") or 0)) if KEY in run.lapsed else 0
            assert in_the_new <= 2, f"2 callers came, but the new window counts {in_the_new}"
            numbers = [1, 2][:in_the_new] + [3, 4][: 2 - in_the_new]
            expect(sorted(run.results.values()), numbers, "the callers' numbers")

    yield from _callers(count, each_number_is_given_once, a_new_window_starts_at_one)


def a_busy_key_is_still_counted(r: Redis, count: Answer) -> None:
    given = [count(r, KEY, 60)]
    mine = under_pressure(lambda: count(r, KEY, 60), lambda: given.append(count(r, KEY, 60)), ...)
    if mine is not ...:
        assert mine not in given, f"two callers both got {mine}"
        assert mine in range(1, len(given) + 2), f"on a busy key it returned {mine!r}"


# dedupe.once

RELEASE = """
if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end
"""
FINISH = """
if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('SET', KEYS[1], ARGV[2], 'EX', ARGV[3]) end
"""


def once(r: Redis, key: str, work: Callable[[], Any], lease_seconds: int, keep_seconds: int) -> Any:
    mine = f"pending {secrets.token_hex(16)}"  # no JSON starts like this
    found: Any = r.set(key, mine, nx=True, ex=lease_seconds, get=True)
    if found is not None:
        if found.startswith("pending"):
            raise RuntimeError("in progress")
        return json.loads(found)
    try:
        result = work()
    except Exception:
        r.eval(RELEASE, 1, key, mine)
        raise
    r.eval(FINISH, 1, key, mine, json.dumps(result), keep_seconds)
    return result


LEASE, KEEP = 45, 600
BUSY = "RuntimeError"
WORKED = "shop:worked"  # in a race, the list of callers whose work has succeeded
TAKEN_OVER = "Ana's lease expired and Bo took over, but then"


class Declined(Exception):
    """The work fails."""


def _decline() -> NoReturn:
    raise Declined


def _ask(once: Answer, r: Redis, work: Answer = lambda: "a new receipt", key: str = KEY) -> Any:
    """The result, or the name of an error that the task allows."""
    try:
        return once(r, key, work, LEASE, KEEP)
    except NotImplementedError:  # which is a RuntimeError
        raise
    except RuntimeError:
        return BUSY
    except Declined:
        return "Declined"


def _during_the_work(r: Redis, once: Answer, test: Answer, lease: int, keep: int) -> None:
    """A failure of `test` is raised afterwards, or it would look like the answer's own error."""
    failures: list[AssertionError] = []

    def work() -> str:
        try:
            expect_ttl(r, KEY, lease)
            test()
        except AssertionError as failure:
            failures.append(failure)
        return "receipt"

    try:
        result = once(r, KEY, work, lease, keep)
    finally:
        if failures:
            raise failures[0]
    expect(result, "receipt", "the result of the first call")


def repeats_get_the_first_result(r: Redis, once: Answer) -> None:
    for number, result in enumerate([{"receipt": 41}, "pending", 0, None]):
        key, works = f"shop:request:{number}", ["second work", "third work", result]
        for nth in ("first", "second", "third"):
            got = _ask(once, r, works.pop, key)
            assert len(works) == 2, f"after the {nth} call the work had run {3 - len(works)} times"
            expect(got, result, f"the result of the {nth} call")
            expect_ttl(r, key, KEEP)


def a_call_during_the_work_raises_at_once(r: Redis, once: Answer) -> None:
    def two_more_calls() -> None:
        with round_trips() as trips:
            got = {_ask(once, r), _ask(once, r)} - {BUSY}
        assert len(trips) < 30, f"a call during the work should raise {BUSY}, but it waited"
        assert not got, f"a call during the work should raise {BUSY}, but it got {got.pop()!r}"

    _during_the_work(r, once, two_more_calls, LEASE, KEEP)


def failed_work_can_be_tried_again(r: Redis, once: Answer) -> None:
    assert _ask(once, r, _decline) == "Declined", "the work's own error should reach the caller"
    got = _ask(once, r)
    assert got == "a new receipt", f"the work failed, so a retry should run it, but it got {got}"


def only_the_owner_sets_the_ttl(r: Redis, once: Answer) -> None:
    stays = partial(_expect_the_ttl_to_stay, r, lambda: _ask(once, r))
    _during_the_work(r, once, lambda: stays("a call during the work", "lease"), 900, 30)
    expect_ttl(r, KEY, 30)
    stays("a repeat", "result")


def payers(once: Answer) -> Races:
    def pay(r: Redis, name: str) -> Any:
        return _ask(once, r, lambda: r.rpush(WORKED, name) and f"{name}'s receipt")

    def fail(r: Redis) -> Any:
        return _ask(once, r, _decline)

    def take_over(r: Redis) -> Any:
        lapse(r, KEY)
        return pay(r, "Bo")

    def the_work_succeeds_once(run: Run) -> None:
        worked: Any = run.r.lrange(WORKED, 0, -1)
        assert len(worked) < 2, "the work ran twice"
        assert worked or run.dead or "Cy" in run.names, "nobody did the work"
        for name, result in run.results.items():
            refusals = [] if name in worked else [BUSY, "Declined"]
            assert result in [f"{who}'s receipt" for who in worked] + refusals, (
                f"{name} got {result!r}"
            )

    def a_successor_keeps_its_key(run: Run) -> None:
        if run.r.lpos(WORKED, "Bo") is not None:
            assert run.r.exists(KEY), f"{TAKEN_OVER} Bo's key was deleted"
            if len(run.results) == 2:
                later = _ask(once, run.r)
                assert later == "Bo's receipt", f"{TAKEN_OVER} a later caller gets {later!r}"

    two, rules = calls(pay, Ana=("Ana",), Bo=("Bo",)), [the_work_succeeds_once]
    yield Race("a double click", two, {}, rules, [HAS_A_TTL], crashes=True)
    yield Race("3 clicks, and Cy's work fails", two | {"Cy": fail}, {}, rules)
    always = [HAS_A_TTL, a_successor_keeps_its_key]
    yield Race("slow work that fails", {"Ana": fail, "Bo": take_over}, always=always)
    yield Race("slow work that succeeds", two | {"Bo": take_over}, always=always)


def each_call_has_a_mark_of_its_own(r: Redis, once: Answer) -> None:
    """Callers in two processes can share a thread's id, so here they share a thread."""

    def let_bo_take_over() -> None:
        r.delete(KEY)
        _ask(once, r, lambda: r.copy(KEY, OTHER))
        r.rename(OTHER, KEY)  # back to the middle of Bo's work

    _ask(once, r, let_bo_take_over)
    assert _ask(once, r) == BUSY, f"{TAKEN_OVER} Ana took Bo's pending mark as if it were her own"


LESSON = Lesson(
    "07_dedupe_counters",
    "Duplicates and counters",
    minutes=35,
    exercises=[
        Exercise(
            "dedupe.claim",
            "Let one caller through",
            claim,
            hints=[
                "Asking, writing and setting the TTL must be one step. One command can do it all.",
                "SET has an option for “only if the key is missing”, and another for a TTL.",
                "`r.set(key, 1, nx=True, ex=ttl_seconds)` returns True or None.",
            ],
            why="SET with NX and EX asks, writes and starts the TTL in one step, and changes "
            "nothing if the key exists.",
            scenarios=[
                the_first_call_of_each_window_wins,
                later_calls_do_not_extend_the_window,
                a_window_lasts_exactly_its_ttl,
                claimants,
            ],
        ),
        Exercise(
            "dedupe.count",
            "Count attempts in a window",
            count,
            hints=[
                "HINCRBY and EXPIRE must be one step, or a crash can come between them.",
                "In a transaction you cannot look at the count before you decide on EXPIRE. "
                "Let Redis decide: EXPIRE has an NX option too.",
                "Queue `hincrby` and `expire(key, ttl_seconds, nx=True)` on `r.pipeline()`, and "
                "return the first of the replies.",
            ],
            why="The transaction makes the count and the TTL one step, so the key is never seen "
            "without a TTL. NX leaves a running TTL alone, and HINCRBY gives each number once.",
            scenarios=[
                calls_are_counted_from_one,
                later_calls_do_not_extend_the_window,
                a_window_lasts_exactly_its_ttl,
                counters,
                a_busy_key_is_still_counted,
            ],
        ),
        Exercise(
            "dedupe.once",
            "An idempotency key with an owner",
            once,
            hints=[
                "Start from `first_try`. Every caller writes the same pending value there, so "
                "nobody can tell whose it is. Put a random token in it.",
                "Both the DEL after a failure and the SET after a success must happen only if the "
                "key still holds your pending value. GET and then DEL leaves a gap: use scripts.",
                "To release: `if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', "
                "KEYS[1]) end`, with your pending value as `ARGV[1]`. To finish, do the same with "
                "`redis.call('SET', KEYS[1], ARGV[2], 'EX', ARGV[3])`.",
            ],
            why="The pending value names its owner, and each script compares and writes in one "
            "step, so a caller that lost its lease cannot touch its successor's key.",
            scenarios=[
                repeats_get_the_first_result,
                a_call_during_the_work_raises_at_once,
                failed_work_can_be_tried_again,
                only_the_owner_sets_the_ttl,
                payers,
                each_call_has_a_mark_of_its_own,
            ],
        ),
    ],
    questions=[
        Question(
            "dedupe.multi",
            "Five requests from one user all reach `sign_up_in_multi` together. Each has queued "
            "its SET before the next one looks. How many open an account?",
            ["0", "1", "5"],
            "5",
            "A queued command has not run. Until EXEC there is no key for anyone to see.",
        ),
        Question(
            "dedupe.crash",
            "The web server that has Ana's first click dies just after its INCR. When can she "
            "next get through?",
            ["At once", "After 60 seconds", "Never"],
            "Never",
            "Only the caller who gets 1 sets the TTL, and that caller is dead. Later ones get "
            "2, 3, 4 and so on.",
        ),
        Question(
            "dedupe.failed",
            "Ana's first request wins the claim, and then the database fails. It recovers, and "
            "she tries again. What is she told?",
            ["Account opened", "Duplicate", "An error"],
            "Duplicate",
            "The key records that someone began. It knows nothing of whether they finished.",
        ),
    ],
)
