"""Lesson 09: distributed locks."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any

from redis import Redis

from labsupport.checking import Exercise, Lesson, Question, expect, expect_ttl, under_pressure, yes
from labsupport.race import Race, Run, round_trips
from labsupport.race.blame import brief
from labsupport.race.model import Move
from labsupport.recipes.lock import acquire, release, renew

LOCK = "shop:lock:mug"
OTHER_LOCK = "shop:lock:teapot"
ROUTE = "shop:route:van"
# The holder's token, and one that a loose comparison would take for it.
LOOKALIKES = [("ana", "an"), ("an", "ana"), ("ana", "ANA"), ("ana", "a.a"), ("07", "7"), ("a", "")]


def the_lock_always_has_a_lease(run: Run) -> None:
    left: Any = run.r.pttl(LOCK)
    assert left != -1, "the lock has no TTL: if its holder dies now, it stays"
    assert left <= 60_000, "if the holder dies now, the lock stays for longer than its lease"


def _lapses(run: Run) -> list[int]:
    """The moves at which a lease lapsed. There can be several, if a client sleeps."""
    return [number for number, move in enumerate(run.moves) if move.kind == "lapse"]


# lock.acquire


def the_winner_gets_a_token_and_a_lease(r: Redis, acquire: Any) -> None:
    for key, lease_ms in [(LOCK, 60_000), (OTHER_LOCK, 20_001)]:
        token = acquire(r, key, lease_ms)
        assert isinstance(token, str) and token, (
            f"the lock was free, so it should return a token as a str, not {brief(token)}"
        )
        expect(r.get(key), token, f"the value of {key}")
        expect_ttl(r, key, lease_ms / 1000, at_least=lease_ms / 4000)


def a_lease_can_be_under_a_second(r: Redis, acquire: Any) -> None:
    for lease_ms in (400, 20):
        r.delete(LOCK)
        assert acquire(r, LOCK, lease_ms), f"a lease of {lease_ms} ms on a free lock was refused"
        left: Any = r.pttl(LOCK)
        assert left != -1 and left <= lease_ms, f"a lease of {lease_ms} ms lasts longer than that"
    r.delete(LOCK)
    acquire(r, LOCK, 1)  # It may lapse before the call returns, so any result will do.


def a_lock_is_held_until_its_lease_ends(r: Redis, acquire: Any) -> None:
    acquire(r, LOCK, 60_000)
    began = time.monotonic()
    r.pexpire(LOCK, 90)
    token = acquire(r, LOCK, 60_000)
    may_have_lapsed = time.monotonic() - began > 0.08
    assert not token or may_have_lapsed, "a lock was taken from its holder just before it lapsed"
    r.set(LOCK, "bo")
    assert not acquire(r, LOCK, 60_000), "Bo held the lock with no lease, and it was taken from him"


def each_acquisition_has_a_new_token(r: Redis, acquire: Any) -> None:
    tokens = set()
    for _ in range(150):
        token = acquire(r, LOCK, 60_000)
        assert token, "the lock was free again, but was refused"
        assert token not in tokens, "two holders got the same token, so each can pass for the other"
        tokens.add(token)
        r.delete(LOCK)


def a_loser_gets_none_at_once_and_changes_nothing(r: Redis, acquire: Any) -> None:
    def everything() -> list[Any]:
        return [(key, r.dump(key), r.pexpiretime(key)) for key in sorted(r.scan_iter())]

    def nobody_waits() -> None:
        if len(trips) > 20:  # lets an endless wait end, so that we can say what is wrong
            r.delete(LOCK)

    acquire(r, LOCK, 30_000)
    before = everything()
    for lease_ms in (60_000, 10_000):
        with round_trips(nobody_waits) as trips:
            result = acquire(r, LOCK, lease_ms)
        attempts = [trip[0][:2] for trip in trips]
        assert len(set(attempts)) == len(attempts), "it tried again, but it should not wait"
        assert result is None, f"the lock was taken, so it should return None, not {brief(result)}"
        assert everything() == before, "a refused call changed a value or a TTL"


def contenders(acquire: Any) -> Iterator[Race]:
    def the_next_holder_keeps_the_lock(run: Run) -> None:
        before = run.moves[: _lapses(run)[-1]] if _lapses(run) else run.moves
        for name, token in run.results.items():
            if token and Move("step", name) not in before:
                assert run.r.get(LOCK) == token, f"{name} won after the lapse, but lost the lock"

    def there_is_one_holder(run: Run) -> None:
        tokens = [token for token in run.results.values() if token is not None]
        assert len(set(tokens)) == len(tokens), "Ana and Bo were given the same token"
        if not run.lapsed:
            assert len(tokens) < 2, "Ana and Bo both hold the lock"
            assert tokens or run.dead, "the lock was free, but both were refused"
            assert not tokens or tokens == [run.r.get(LOCK)], "the winner's token is not stored"

    clients = dict.fromkeys(["Ana", "Bo"], lambda r: acquire(r, LOCK, 60_000))
    rules = [there_is_one_holder, the_next_holder_keeps_the_lock]
    always = [the_lock_always_has_a_lease]
    yield Race("2 workers, 1 lock", clients, {}, rules, always, crashes=True, lapses=LOCK)


# lock.release and lock.renew


def _ana_holds(r: Redis) -> None:
    r.set(LOCK, "ana", px=20_000)


def _bo_acquires(r: Redis) -> Any:
    return r.set(LOCK, "bo", nx=True, px=20_000)


def _bo_held_last(run: Run) -> bool:
    """Bo acquired, and no lease has lapsed since."""
    return bool(run.results.get("Bo")) and (
        max(_lapses(run), default=-1) < run.moves.index(Move("step", "Bo"))
    )


def _untouched(r: Redis, token: str, whose: str) -> None:
    assert r.exists(LOCK), f"{whose} lock was deleted, though it was not the caller's"
    assert r.get(LOCK) == token, f"{whose} token was overwritten"
    left: Any = r.pttl(LOCK)
    assert 10_000 < left <= 20_000, f"{whose} lease was changed, though it was not the caller's"


def the_next_holder_is_left_alone(run: Run) -> None:
    if _bo_held_last(run):
        _untouched(run.r, "bo", "Bo's")


def _a_stranger(call: Any) -> Race:
    def the_holder_is_left_alone(run: Run) -> None:
        _untouched(run.r, "ana", "Ana's")

    title, always = "a token that is not the holder's", [the_holder_is_left_alone]
    return Race(title, {"Bo": call}, _ana_holds, always=always, crashes=True)


def _only_the_very_token_will_do(r: Redis, call: Callable[[str], Any]) -> None:
    expect(yes(call("ana")), False, "the answer when there is no lock")
    assert not r.exists(LOCK), "there was no lock, and now there is one"
    for holder, token in [("ana", "bo"), *LOOKALIKES]:
        r.set(LOCK, holder, px=20_000)
        expect(yes(call(token)), False, f"the answer to {token!r} when {holder!r} holds the lock")
        _untouched(r, holder, "Ana's")


def only_the_holder_releases(r: Redis, release: Any) -> None:
    _only_the_very_token_will_do(r, lambda token: release(r, LOCK, token))
    for _ in range(10):  # a very short TTL in place of DEL can run out before we look
        _ana_holds(r)
        expect(yes(release(r, LOCK, "ana")), True, "the answer to the holder")
        assert not r.exists(LOCK), "the holder released the lock, but it is still there"
    expect(yes(release(r, LOCK, "ana")), False, "the answer to a second release")


def a_lock_can_be_released_until_its_lease_ends(r: Redis, release: Any) -> None:
    r.set(LOCK, "ana", px=90)
    release(r, LOCK, "ana")
    assert not r.exists(LOCK), "the holder released the lock just in time, but it is still there"


def releasers(release: Any) -> Iterator[Race]:
    def it_says_whether_it_deleted(run: Run) -> None:
        if "Ana" in run.results:
            bo_won = run.moves.index(Move("step", "Bo")) if run.results.get("Bo") else math.inf
            if any(lapse < bo_won for lapse in _lapses(run)):
                assert not yes(run.results["Ana"]), "Ana's lease lapsed, but she was told True"
            else:
                assert yes(run.results["Ana"]), "Ana still held the lock, but was told False"

    def one_call_deletes(run: Run) -> None:
        expect(sum(map(yes, run.results.values())), 1, "the number of calls that return True")

    def ana(r: Redis) -> Any:
        return release(r, LOCK, "ana")

    # A rule that holds after every step holds after a crash too, so this race needs none.
    clients = {"Ana": ana, "Bo": _bo_acquires}
    always = [the_next_holder_is_left_alone, the_lock_always_has_a_lease]
    rules = [*always, it_says_whether_it_deleted]  # the damage is told before the wrong answer
    yield Race("Ana releases as Bo acquires", clients, _ana_holds, rules, always, lapses=LOCK)
    yield _a_stranger(lambda r: release(r, LOCK, "bo"))
    yield Race("one release sent twice", {"Ana": ana, "Again": ana}, _ana_holds, [one_call_deletes])


def only_the_holder_renews(r: Redis, renew: Any) -> None:
    _only_the_very_token_will_do(r, lambda token: renew(r, LOCK, token, 60_000))
    _ana_holds(r)
    for lease_ms in (60_000, 30_900):
        now: Any = r.time()
        expect(yes(renew(r, LOCK, "ana", lease_ms)), True, "the answer to the holder")
        expect(r.get(LOCK), "ana", "the token, after a renewal,")
        expect_ttl(r, LOCK, lease_ms / 1000, at_least=0)
        ends: Any = r.pexpiretime(LOCK)
        assert ends - (now[0] * 1000 + now[1] / 1000) > lease_ms - 500, (
            f"a lease of {lease_ms} ms was cut short: keep it in milliseconds"
        )
    renew(r, LOCK, "ana", 1)  # It may lapse before the call returns, so any result will do.


def a_renewal_that_comes_too_late_says_so(r: Redis, renew: Any) -> None:
    def lapse() -> None:
        leases.append(r.pttl(LOCK))
        r.delete(LOCK)

    leases: list[Any] = []
    _ana_holds(r)
    with round_trips(lapse):
        renewed = yes(renew(r, LOCK, "ana", 60_000))
    if leases and max(leases) <= 20_000:
        assert not renewed, "Ana's lease lapsed before it was renewed, but she was told True"


def renewers(renew: Any) -> Iterator[Race]:
    def a_lapsed_lease_stays_lapsed(run: Run) -> None:
        assert not run.lapsed or run.r.get(LOCK) != "ana", "Ana's lock lapsed, and then came back"

    def the_lock_is_held_throughout(run: Run) -> None:
        if not run.lapsed:
            left: Any = run.r.pttl(LOCK)
            assert left > 0, "for a moment the lock is missing, or has no lease"

    def the_answer_is_true(run: Run) -> None:
        if "Ana" in run.results and not run.lapsed:
            assert yes(run.results["Ana"]), "Ana still held the lock, but was told False"

    yield Race(
        "Ana renews as Bo acquires",
        {"Ana": lambda r: renew(r, LOCK, "ana", 60_000), "Bo": _bo_acquires},
        _ana_holds,
        rules=[the_answer_is_true],
        always=[
            a_lapsed_lease_stays_lapsed,
            the_next_holder_is_left_alone,
            the_lock_is_held_throughout,
        ],
        lapses=LOCK,
    )
    yield _a_stranger(lambda r: renew(r, LOCK, "bo", 60_000))


# lock.fence

WRITE_FENCED = """
local highest = tonumber(redis.call('HGET', KEYS[1], 'fence') or 0)
if tonumber(ARGV[1]) < highest then return 0 end
redis.call('HSET', KEYS[1], 'fence', ARGV[1], 'value', ARGV[2])
return 1
"""


def write_fenced(r: Redis, key: str, fence: int, value: str) -> bool:
    return r.eval(WRITE_FENCED, 1, key, fence, value) == 1


def only_a_lower_fence_is_refused(r: Redis, write_fenced: Any) -> None:
    highest, stored = 0, ""
    fences = [1, 9, 9, 8, 10, 9, 2, 100, 101, 102, 1_732_900_000_123_456]  # a clock's microseconds
    values = ["a", "b", "c", "d", "e", "f", "g", "h", "h", "", "i"]
    for fence, value in zip(fences, values, strict=True):
        accepted = fence >= highest
        what = f"fence {fence} after fence {highest}" if highest else "the first write"
        expect(yes(write_fenced(r, ROUTE, fence, value)), accepted, f"the answer to {what}")
        if accepted:
            highest, stored = fence, value
        expect(r.hmget(ROUTE, "fence", "value"), [str(highest), stored], "the fence and the value")
    expect(r.ttl(ROUTE), -1, "the TTL of the hash, which must never forget its fence,")


def fenced_writers(write_fenced: Any) -> Iterator[Race]:
    def the_value_goes_with_its_fence(run: Run) -> None:
        pair = run.r.hmget(ROUTE, "fence", "value")
        assert pair in ([None, None], ["7", "north"], ["8", "south"]), (
            f"the hash has fence {pair[0]!r} with value {pair[1]!r}, which nobody sent together"
        )

    def the_highest_fence_stands(run: Run) -> None:
        if "Bo" in run.results:
            assert yes(run.results["Bo"]), "Bo had the highest fence, but was refused"
            assert run.r.hget(ROUTE, "value") == "south", "fence 7 overwrote the work of fence 8"

    clients = {
        "Ana": lambda r: write_fenced(r, ROUTE, 7, "north"),
        "Bo": lambda r: write_fenced(r, ROUTE, 8, "south"),
    }
    rules, always = [the_highest_fence_stands], [the_value_goes_with_its_fence]
    yield Race("fences 7 and 8", clients, {}, rules, always, crashes=True, lapses="*")


def a_busy_key_takes_the_highest_fence(r: Redis, write_fenced: Any) -> None:
    r.hset(ROUTE, mapping={"fence": 1, "value": "north"})
    accepted = under_pressure(
        lambda: write_fenced(r, ROUTE, 5000, "south"), lambda: r.hincrby(ROUTE, "fence"), True
    )
    assert yes(accepted), "fence 5000 was refused, though all the others were far lower"


LESSON = Lesson(
    "09_distributed_locks",
    "Distributed locks",
    minutes=50,
    exercises=[
        Exercise(
            "lock.acquire",
            "Acquire with a token",
            acquire,
            hints=[
                "The test, the token and the lease must all reach Redis in one command.",
                "Make the token inside the function, so that each call has its own. "
                "`secrets.token_hex(16)` gives a random string.",
                "`r.set(key, token, nx=True, px=lease_ms)` is true for the winner only. "
                "Return the token if so, and otherwise `None`.",
            ],
            why="One SET tests for the key and writes both token and lease, so no crash can "
            "leave a lock without a TTL. The argument check and `get=True` are extras: if "
            "redis-py resends the SET, we find our own token and know that we won.",
            scenarios=[
                the_winner_gets_a_token_and_a_lease,
                a_lease_can_be_under_a_second,
                each_acquisition_has_a_new_token,
                a_loser_gets_none_at_once_and_changes_nothing,
                a_lock_is_held_until_its_lease_ends,
                contenders,
            ],
        ),
        Exercise(
            "lock.release",
            "Release only your own lock",
            release,
            hints=[
                "The lease can lapse between any two commands, so compare and delete in one step.",
                "Send a script the key in `KEYS[1]` and the token in `ARGV[1]`. "
                "Lua writes 'not equal' as `~=`.",
                "Return 0 if `redis.call('GET', KEYS[1]) ~= ARGV[1]`. Otherwise return the reply "
                "of DEL. From Python: `r.eval(script, 1, key, token) == 1`.",
            ],
            why="No other client runs during a script, so the lock that it deletes is the lock "
            "that it compared. A missing key reads as `false`, which equals no token. "
            "`_send_once` is an extra: `r.eval` passes too.",
            scenarios=[
                only_the_holder_releases,
                releasers,
                a_lock_can_be_released_until_its_lease_ends,
            ],
        ),
        Exercise(
            "lock.renew",
            "Renew a lease",
            renew,
            hints=[
                "A bare PEXPIRE renews the lock of whoever holds it now.",
                "It has the shape of `release`: compare the token and act, in one step.",
                "Pass the lease as `ARGV[2]`, and end the script with "
                "`return redis.call('PEXPIRE', KEYS[1], ARGV[2])`.",
            ],
            why="The script touches the TTL only while the key holds our token. It never sets "
            "the key, so a holder whose lease has lapsed is told so and cannot creep back in.",
            scenarios=[only_the_holder_renews, renewers, a_renewal_that_comes_too_late_says_so],
        ),
        Exercise(
            "lock.fence",
            "Refuse a late writer",
            write_fenced,
            hints=[
                "The comparison and both fields belong in one step: a script, or a WATCH loop.",
                "Compare numbers, not strings: as text, '10' comes before '9'. "
                "An equal fence is the same holder writing again.",
                "Read `tonumber(redis.call('HGET', KEYS[1], 'fence') or 0)`, return 0 if the new "
                "fence is lower, and otherwise write both fields with one HSET.",
            ],
            why="The resource itself compares and writes in one step, so it does not matter how "
            "long a writer was paused, or whether it still believes that it has the lock.",
            scenarios=[
                only_a_lower_fence_is_refused,
                fenced_writers,
                a_busy_key_takes_the_highest_fence,
            ],
        ),
    ],
    questions=[
        Question(
            "locks.late_release",
            "Ana's lease lapses while she works, and Bo takes the lock. Ana finishes. Bo is "
            "still working when Cy asks for the lock. What happens?",
            ["Cy is refused", "Cy gets the lock", "Ana gets an error"],
            "Cy gets the lock",
            "Ana ends with DEL, which removes the key whoever wrote it. By then it is Bo's.",
        ),
        Question(
            "locks.paused",
            "One mug is left. Ana takes the lock, reads the shelf, and is frozen for longer than "
            "her lease. Bo orders meanwhile. With tokens and a safe release, how many are sold?",
            ["0", "1", "2"],
            "2",
            "The token protects the lock, not the shelf. Ana wakes up and carries on from the "
            "line where she stopped.",
        ),
        Question(
            "locks.default_lease",
            "How long is the lease of `r.lock(name)`, with no other arguments?",
            ["10 seconds", "30 seconds", "It has none"],
            "It has none",
            "Its `timeout` is the lease, and the default is `None`. If the holder dies, the "
            "lock stays until someone deletes it.",
        ),
    ],
)
