"""Lesson 07: duplicates, counters and idempotency keys."""

import json
import secrets
import time
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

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
from labsupport.race import Race, Run, lapse, pause, round_trips
from labsupport.recipes.dedupe import claim, count

KEY, OTHER = "shop:request:7", "shop:request:8"
TTLS = {"Ana": 60, "Bo": 600}  # they differ, so that a TTL that is set twice shows


def the_key_never_lacks_a_ttl(run: Run) -> None:
    left = run.r.ttl(KEY)
    assert left != -1, f"{KEY} has no TTL: if its caller dies now, it will stay for ever"
    if left != -2:
        expect_ttl(run.r, KEY, max(TTLS.values()), at_least=0)


def _two_callers(answer: Any, rule: Callable[[Run], None]) -> Race:
    seen: list[Any] = []

    def the_window_is_never_extended(run: Run) -> None:
        if run.r.exists(KEY):
            seen.append(run.r.ttl(KEY))
            assert seen[-1] - min(seen) < 5, (
                f"the window had a TTL of {min(seen)} s, which was changed to {seen[-1]} s"
            )

    clients = {name: lambda r, ttl=ttl: answer(r, KEY, ttl) for name, ttl in TTLS.items()}
    always = [the_key_never_lacks_a_ttl, the_window_is_never_extended]
    return Race(
        "2 callers",
        clients,
        lambda r: seen.clear(),
        [rule],
        always,
        True,
        lapses="*",
        lasting=[KEY],
    )


def _as_a_window_ends(answer: Any, rule: Callable[[Run], None]) -> Race:
    def two_earlier_calls(r: Redis) -> None:
        answer(r, KEY, 30)
        answer(r, KEY, 30)

    clients = {"Ana": lambda r: answer(r, KEY, TTLS["Ana"])}
    title, always = "a third call, as the window ends", [the_key_never_lacks_a_ttl]
    return Race(title, clients, two_earlier_calls, [rule], always, crashes=True, lapses="*")


def _leaves_the_ttl_alone(
    r: Redis, call: Callable[[], object], what: str, of: str = "window"
) -> None:
    r.pexpire(KEY, 20_900)  # not a whole second, which catches a TTL that is read and put back
    call()
    left: Any = r.pttl(KEY)
    assert left <= 20_900, f"the {of} had under 21 s left, and {what} extended it"
    assert left == -1 or left > 16_000, f"the {of} had over 20 s left, and {what} cut it short"
    expect_ttl(r, KEY, 21, at_least=0)


def _other_ttls_do_not_extend_the_window(r: Redis, answer: Any, what: str) -> None:
    _leaves_the_ttl_alone(r, lambda: answer(r, KEY, 600), f"{what} with a longer TTL")
    # Only extending is ruled out: this caller may keep the window, or cap it at its own TTL.
    assert answer(r, KEY, 10) != 1, f"{what} with a shorter TTL was treated as the first"
    expect_ttl(r, KEY, 21, at_least=6)


def a_window_lasts_to_its_last_moment(r: Redis, answer: Any) -> None:
    answer(r, KEY, 60)
    began = time.monotonic()
    r.pexpire(KEY, 450)  # which TTL rounds to 0
    result = answer(r, KEY, 60)
    left: Any = r.pttl(KEY)
    if time.monotonic() - began < 0.4:  # on a busy machine, the window may really have ended
        assert result != 1 and left <= 450, "with 450 ms of the window left, a call began a new one"


def a_window_may_be_one_second(r: Redis, answer: Any) -> None:
    assert answer(r, KEY, 1) == 1, "the first call of a 1 s window was not treated as the first"
    left: Any = r.pttl(KEY)
    assert left != -1 and left <= 1000, f"{KEY} should expire within 1 s, but it lasts longer"


# dedupe.claim


def one_caller_wins_each_window(r: Redis, claim: Any) -> None:
    for ttl in (60, 86_400, 7):
        expect(yes(claim(r, KEY, ttl)), True, "the answer to the first call of a window")
        expect_ttl(r, KEY, ttl)
        for nth in ("second", "third"):
            expect(yes(claim(r, KEY, ttl)), False, f"the answer to the {nth} call")
        r.delete(KEY)
    claim(r, KEY, 60)
    expect(yes(claim(r, OTHER, 60)), True, "the answer to the first call with another key")


def a_refusal_does_not_extend_the_window(r: Redis, claim: Any) -> None:
    claim(r, KEY, 60)
    _leaves_the_ttl_alone(r, lambda: claim(r, KEY, 60), "a refused call")
    _other_ttls_do_not_extend_the_window(r, claim, "a refused call")


def claimants(claim: Any) -> Iterator[Race]:
    def the_window_has_one_winner(run: Run) -> None:
        winners = [name for name, result in run.results.items() if yes(result)]
        assert len(winners) < 2, "2 callers won in 1 window"
        assert winners or run.dead, "nobody won, though the key was free"
        assert not run.results or run.r.exists(KEY), "a caller was answered, but the key is missing"

    def only_a_winner_opens_a_window(run: Run) -> None:
        if run.dead:
            return
        if yes(run.results["Ana"]):
            assert KEY in run.lapsed, "2 callers won in 1 window"
            expect_ttl(run.r, KEY, TTLS["Ana"])
        elif KEY in run.lapsed:
            assert not run.r.exists(KEY), "a refused call opened a new window, which nobody won"

    yield _two_callers(claim, the_window_has_one_winner)
    yield _as_a_window_ends(claim, only_a_winner_opens_a_window)


# dedupe.count


def callers_get_one_two_three(r: Redis, count: Any) -> None:
    for ttl in (60, 86_400):
        for number in range(1, 5):
            got = count(r, KEY, ttl)
            expect(got, number, f"the answer to call {number} of a window")
            assert type(got) is int, f"it returned {got!r}, not an int"
            expect(r.type(KEY), "hash", "the key's type")
            expect(r.hget(KEY, "attempts"), str(number), "the field `attempts`")
            expect_ttl(r, KEY, ttl)
        r.delete(KEY)
    count(r, KEY, 60)
    expect(count(r, OTHER, 60), 1, "the answer to the first call with another key")
    r.hset(KEY, "attempts", "1000000")
    expect(count(r, KEY, 60), 1_000_001, "the answer to the call after the millionth")


def later_calls_do_not_extend_the_window(r: Redis, count: Any) -> None:
    count(r, KEY, 60)
    _leaves_the_ttl_alone(r, lambda: count(r, KEY, 60), "the second call")
    _other_ttls_do_not_extend_the_window(r, count, "a later call")


def counters(count: Any) -> Iterator[Race]:
    def each_number_is_given_once(run: Run) -> None:
        got = list(run.results.values())
        if run.dead:
            assert set(got) <= {1, 2}, f"one of 2 callers got {got[0]}"
            return
        assert set(got) == {1, 2}, f"the callers got {got[0]} and {got[1]}, not 1 and 2"
        expect(run.r.hget(KEY, "attempts"), "2", "the field `attempts`")

    def a_new_window_starts_at_one(run: Run) -> None:
        if run.dead:
            return
        if KEY in run.lapsed and run.r.exists(KEY):
            expect(run.results["Ana"], 1, "the answer to the call that opened a new window")
            expect_ttl(run.r, KEY, TTLS["Ana"])
        else:
            expect(run.results["Ana"], 3, "the answer to the third call of a window")

    yield _two_callers(count, each_number_is_given_once)
    yield _as_a_window_ends(count, a_new_window_starts_at_one)


def a_busy_key_is_still_counted(r: Redis, count: Any) -> None:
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
TAKEN_OVER = "Ana's lease ran out and Bo took over, but then"


class Declined(Exception):
    """The work fails."""


def _ask(once: Any, r: Redis, work: Callable[[], Any], key: str = KEY) -> Any:
    """The result, or the name of an error that the task allows."""
    try:
        return once(r, key, work, LEASE, KEEP)
    except NotImplementedError:  # which is a RuntimeError
        raise
    except RuntimeError:
        return BUSY
    except Declined:
        return "Declined"


def _decline() -> NoReturn:
    raise Declined


def repeats_get_the_first_result(r: Redis, once: Any) -> None:
    for number, result in enumerate([{"receipt": 41}, "pending", 0, None]):
        key, works = f"shop:request:{number}", ["second work", "third work", result]
        for nth in ("first", "second", "third"):
            got = _ask(once, r, works.pop, key)
            assert len(works) == 2, f"after the {nth} call the work had run {3 - len(works)} times"
            expect(got, result, f"the result of the {nth} call")
            expect_ttl(r, key, KEEP)


def a_caller_who_comes_during_the_work_is_turned_away(r: Redis, once: Any) -> None:
    others: list[Any] = []

    def work() -> str:
        expect_ttl(r, KEY, LEASE)
        others.extend(_ask(once, r, lambda: "a second receipt") for _ in range(2))
        return "receipt"

    result = _ask(once, r, work)
    for other in others:
        assert other == BUSY, f"a call during the work should raise {BUSY}, but it got {other!r}"
    expect(result, "receipt", "the first caller's result")


def repeats_leave_the_ttl_alone(r: Redis, once: Any) -> None:
    def repeat() -> None:
        _ask(once, r, lambda: "a second receipt")

    _ask(once, r, lambda: _leaves_the_ttl_alone(r, repeat, "a call during the work", "lease"))
    _leaves_the_ttl_alone(r, repeat, "a repeat", "result")


def a_result_may_be_kept_for_less_than_the_lease(r: Redis, once: Any) -> None:
    once(r, KEY, lambda: expect_ttl(r, KEY, 900), 900, 20)
    expect_ttl(r, KEY, 20)


def failed_work_can_be_tried_again(r: Redis, once: Any) -> None:
    assert _ask(once, r, _decline) == "Declined", "the work's own error should reach the caller"
    retry = _ask(once, r, lambda: "receipt")
    assert retry == "receipt", f"the work failed, so a retry should run it, but it got {retry}"


def payers(once: Any) -> Iterator[Race]:
    began: list[str] = []

    def pay(r: Redis, name: str, slow: bool = False) -> Any:
        def work() -> str:
            began.append(name)
            if slow:
                lapse(r, KEY)
                raise Declined
            pause("does the work")
            return f"{name}'s receipt"

        return _ask(once, r, work)

    def the_work_runs_once(run: Run) -> None:
        assert len(began) < 2, "the work ran twice"
        assert began or run.dead, "nobody did the work"
        for name, result in run.results.items():
            right = [f"{who}'s receipt" for who in began] + [BUSY] * (name not in began)
            assert result in right, f"{name} got {result!r}"

    def a_successor_keeps_its_key(run: Run) -> None:
        assert began != ["Ana", "Bo"] or run.r.exists(KEY), f"{TAKEN_OVER} Bo's key was deleted"

    def a_successor_keeps_its_result(run: Run) -> None:
        if began == ["Ana", "Bo"]:
            _expect_bos_receipt(once, run.r)

    def race(title: str, rule: Callable[[Run], None], slow: bool) -> Race:
        clients = {"Ana": lambda r: pay(r, "Ana", slow), "Bo": lambda r: pay(r, "Bo")}
        always = [the_key_never_lacks_a_ttl, a_successor_keeps_its_key]
        return Race(title, clients, lambda r: began.clear(), [rule], always, crashes=not slow)

    yield race("a double click", the_work_runs_once, slow=False)
    yield race("slow work that fails", a_successor_keeps_its_result, slow=True)


def a_lease_may_run_out_between_any_two_commands(r: Redis, once: Any) -> None:
    """Not a race: with WATCH on both sides, an expiry at every step makes too many orders."""

    def take_over_in(gap: int, work: Callable[[], Any]) -> bool:
        def bo() -> None:
            if len(trips) == gap:
                lapse(r, KEY)
                took_over.append(finishes(lambda: _ask(once, r, lambda: "Bo's receipt")))

        took_over: list[bool] = []
        r.delete(KEY)
        with round_trips(bo) as trips:
            _ask(once, r, work)
        if any(took_over):
            _expect_bos_receipt(once, r)
        return bool(took_over)

    for work in (_decline, lambda: "Ana's receipt"):
        gap = 1
        while take_over_in(gap, work):
            gap += 1


def each_call_has_a_mark_of_its_own(r: Redis, once: Any) -> None:
    """Callers in two processes can share a thread's id, so here they share a thread."""

    def let_bo_take_over() -> None:
        r.delete(KEY)
        _ask(once, r, lambda: r.copy(KEY, OTHER))
        r.rename(OTHER, KEY)  # back to the middle of Bo's work

    _ask(once, r, let_bo_take_over)
    later = _ask(once, r, lambda: "a new receipt")
    assert later == BUSY, f"{TAKEN_OVER} Ana wrote over Bo's pending mark as if it were her own"


def _expect_bos_receipt(once: Any, r: Redis) -> None:
    later = _ask(once, r, lambda: "a new receipt")
    assert later == "Bo's receipt", f"{TAKEN_OVER} a later caller gets {later!r}"


LESSON = Lesson(
    "07_dedupe_counters",
    "Duplicates and counters",
    minutes=45,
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
            "nothing if the key exists. That line alone passes. The token and GET are extra: they "
            "let a command that was sent twice recognise its own write.",
            scenarios=[
                one_caller_wins_each_window,
                a_refusal_does_not_extend_the_window,
                a_window_lasts_to_its_last_moment,
                a_window_may_be_one_second,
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
            why="A script, like a transaction, makes the count and the TTL one step, so the key is "
            "never seen without a TTL. NX leaves a running TTL alone, and HINCRBY gives each "
            "number once. `_send_once` is an extra: it stops a lost reply from counting twice.",
            scenarios=[
                callers_get_one_two_three,
                later_calls_do_not_extend_the_window,
                a_window_lasts_to_its_last_moment,
                a_window_may_be_one_second,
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
                a_caller_who_comes_during_the_work_is_turned_away,
                failed_work_can_be_tried_again,
                repeats_leave_the_ttl_alone,
                a_result_may_be_kept_for_less_than_the_lease,
                payers,
                a_lease_may_run_out_between_any_two_commands,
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
