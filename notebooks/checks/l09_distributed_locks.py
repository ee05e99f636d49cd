"""Lesson 09: distributed locks."""

import secrets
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
    crowd,
    draws_at_random,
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

LOCK = "shop:lock:mug"
ROUTE = "shop:route:van"
MINUTE = 60_000
HAS_A_LEASE = never_lacks_a_ttl(LOCK, at_most=60)
# The holder's token, and one that a loose comparison would take for it.
LOOKALIKES = [("ana", "an"), ("an", "ana"), ("ana", "ANA"), ("ana", "a.a"), ("07", "7"), ("a", "")]


def _ana_holds(r: Redis) -> None:
    r.set(LOCK, "ana", px=20_000)


def _bo_acquires(r: Redis) -> Any:
    return r.set(LOCK, "bo", nx=True, px=20_000)


def _bo_takes_over(r: Redis) -> Any:
    """The only lease that expires is the one before his, so any change to his is a fault."""
    lapse(r, LOCK)
    return _bo_acquires(r)


def _expect_untouched(r: Redis, token: str, whose: str) -> None:
    assert r.exists(LOCK), f"{whose} lock was deleted, though it was not the caller's"
    assert r.get(LOCK) == token, f"{whose} token was overwritten, so its holder lost the lock"
    assert 10_000 < ttl_ms(r, LOCK) <= 20_000, f"{whose} lease was changed by someone else"


def the_next_holder_is_left_alone(run: Run) -> None:
    if run.results.get("Bo"):
        _expect_untouched(run.r, "bo", "Bo's")


# lock.acquire


def acquire(r: Redis, key: str, lease_ms: int) -> str | None:
    token = secrets.token_hex(16)
    return token if r.set(key, token, nx=True, px=lease_ms) else None


def the_winner_gets_a_token_and_a_lease(r: Redis, acquire: Answer) -> None:
    for key, lease_ms in [(LOCK, MINUTE), ("shop:lock:teapot", 20_001)]:
        token = acquire(r, key, lease_ms)
        assert isinstance(token, str) and token, (
            f"the lock was free, so it should return a token as a str, not {brief(token)}"
        )
        expect(r.get(key), token, f"the value of {key}")
        expect_ttl(r, key, lease_ms / 1000, at_least=lease_ms / 4000)
    for lease_ms in (400, 20, 1):
        r.delete(LOCK)
        # The shortest may expire before the call returns, so any result will do.
        assert acquire(r, LOCK, lease_ms) or lease_ms == 1, f"a lease of {lease_ms} ms was refused"
        assert -1 != ttl_ms(r, LOCK) <= lease_ms, f"a lease of {lease_ms} ms lasts longer than that"


def no_two_holders_can_have_one_token(r: Redis, acquire: Answer) -> None:
    def on_an_empty_server() -> Any:
        r.flushdb()
        return acquire(r, LOCK, MINUTE)

    tokens = set()
    for _ in range(150):
        r.delete(LOCK)
        assert (token := acquire(r, LOCK, MINUTE)), "the lock was free again, but was refused"
        assert token not in tokens, "two holders got the same token, so each can pass for the other"
        tokens.add(token)
    is_counted_by_redis = on_an_empty_server() == on_an_empty_server()
    assert is_counted_by_redis or draws_at_random(on_an_empty_server), (
        "two machines can share a clock reading, a process id or a count, and so make the same "
        "token. Draw it with `secrets` or `uuid`"
    )


def a_loser_gets_none_at_once_and_changes_nothing(r: Redis, acquire: Answer) -> None:
    def everything() -> set[tuple[Any, ...]]:
        return {(key, r.dump(key), r.pexpiretime(key)) for key in r.scan_iter()}

    acquire(r, LOCK, 30_000)
    before = everything()
    for lease_ms in (MINUTE, 10_000):
        # The DEL lets an endless wait end, so that we can say what is wrong.
        with round_trips(lambda: len(trips) > 20 and r.delete(LOCK)) as trips:
            result = acquire(r, LOCK, lease_ms)
        attempts = [trip[0][:2] for trip in trips]
        assert len(set(attempts)) == len(attempts), "it tried again, but it should not wait"
        assert result is None, f"the lock was taken, so it should return None, not {brief(result)}"
        changed = [key for key, *_ in before ^ everything()]
        assert not changed, f"a refused call changed the value or the TTL of {min(changed)}"


def a_lock_is_held_until_its_lease_ends(r: Redis, acquire: Answer) -> None:
    began = server_time(r)
    r.set(LOCK, "bo", px=90)
    if acquire(r, LOCK, MINUTE):  # On a busy machine, the lease may really have ended.
        assert server_time(r) - began > 0.08, "Bo's lock was taken just before it expired"
    r.set(LOCK, "bo")
    assert not acquire(r, LOCK, MINUTE), "Bo held the lock with no lease, and it was taken from him"


def contenders(acquire: Answer) -> Races:
    def there_is_one_holder(run: Run) -> None:
        tokens = [token for token in run.results.values() if token]
        assert len(tokens) <= (2 if LOCK in run.lapsed else 1), "two workers both hold the lock"
        assert len(set(tokens)) == len(tokens), "two holders got the same token"
        if LOCK not in run.lapsed:
            assert tokens or run.dead, "the lock was free, but everyone was refused"
            assert not tokens or tokens == [run.r.get(LOCK)], "the winner's token is not stored"

    def one_worker_takes_over(run: Run) -> None:
        assert not (run.results.get("Ana") and run.results.get("Bo")), (
            "two workers both hold the lock"
        )

    def cy_holds(r: Redis) -> None:
        r.set(LOCK, "cy", px=20_000)

    two, rules = crowd(2, acquire, LOCK, MINUTE), [there_is_one_holder]
    yield Race("2 workers, 1 lock", two, {}, rules, [HAS_A_LEASE], crashes=True, lapses="*")
    yield Race("3 workers, 1 lock", crowd(3, acquire, LOCK, MINUTE), {}, rules)
    rules = [one_worker_takes_over]
    yield Race("2 workers, as Cy's lease ends", two, cy_holds, rules, crashes=True, lapses=LOCK)
    always = [the_next_holder_is_left_alone]
    yield Race("Ana's lease expires, and Bo acquires", two | {"Bo": _bo_takes_over}, always=always)


# lock.release and lock.renew

RELEASE = """
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return redis.call('DEL', KEYS[1])
"""
RENEW = """
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return redis.call('PEXPIRE', KEYS[1], ARGV[2])
"""


def release(r: Redis, key: str, token: str) -> bool:
    return r.eval(RELEASE, 1, key, token) == 1


def renew(r: Redis, key: str, token: str, lease_ms: int) -> bool:
    return r.eval(RENEW, 1, key, token, lease_ms) == 1


def _only_the_very_token_will_do(r: Redis, answer: Answer, *lease: int) -> None:
    expect_yes(answer(r, LOCK, "ana", *lease), False, "the answer when there is no lock")
    assert not r.exists(LOCK), "there was no lock, and now there is one"
    for holder, token in [("ana", "bo"), *LOOKALIKES]:
        r.set(LOCK, holder, px=20_000)
        what = f"the answer to {token!r} when {holder!r} holds the lock"
        expect_yes(answer(r, LOCK, token, *lease), False, what)
        _expect_untouched(r, holder, "Ana's")
    _ana_holds(r)
    expect_yes(answer(r, LOCK, "ana", *lease), True, "the answer to the holder")


def _rivals(answer: Answer, *lease: int) -> Races:
    """A rule that holds after every step holds after a crash too, so these races need none."""

    def the_holder_is_left_alone(run: Run) -> None:
        _expect_untouched(run.r, "ana", "Ana's")

    stranger = calls(answer, Bo=(LOCK, "bo", *lease))
    yield Race("a stranger's token", stranger, _ana_holds, always=[the_holder_is_left_alone])
    two = calls(answer, Ana=(LOCK, "ana", *lease)) | {"Bo": _bo_takes_over}
    three = two | calls(renew, Renewer=(LOCK, "ana", 20_000))
    always = [the_next_holder_is_left_alone, HAS_A_LEASE]
    yield Race("Ana's lease expires, and Bo acquires", two, _ana_holds, always=always)
    yield Race("the same, while Ana renews in the background", three, _ana_holds, always=always)


def the_answer_is_true(run: Run) -> None:
    if "Ana" in run.results and LOCK not in run.lapsed:
        expect_yes(run.results["Ana"], True, "the answer to Ana, who still held the lock,")


def only_the_holder_releases(r: Redis, release: Answer) -> None:
    _only_the_very_token_will_do(r, release)


def releasers(release: Answer) -> Races:
    def the_holder_s_lock_is_deleted(run: Run) -> None:
        assert not run.r.exists(LOCK), "Ana released the lock just in time, but it is still there"

    def it_says_whether_it_deleted(run: Run) -> None:
        bo_s_expired = run.results.get("Bo") and not run.r.exists(LOCK)
        if LOCK in run.lapsed and not bo_s_expired:
            assert "Ana" not in winners(run), "Ana's lease expired, but she was told True"

    def one_call_deletes(run: Run) -> None:
        expect(len(winners(run)), 1, "the number of calls that return True")

    ana, rules = calls(release, Ana=(LOCK, "ana")), [the_holder_s_lock_is_deleted]
    yield Race("a release with 90 ms left", ana, lambda r: r.set(LOCK, "ana", px=90), rules)
    yield from _rivals(release)
    two, rules = ana | {"Bo": _bo_acquires}, [the_answer_is_true, it_says_whether_it_deleted]
    yield Race("Ana releases as Bo acquires", two, _ana_holds, rules, crashes=True, lapses=LOCK)
    twice = ana | {"Again": ana["Ana"]}
    yield Race("one release sent twice", twice, _ana_holds, [one_call_deletes])


def only_the_holder_renews(r: Redis, renew: Answer) -> None:
    _only_the_very_token_will_do(r, renew, MINUTE)


def the_new_lease_runs_from_now(r: Redis, renew: Answer) -> None:
    _ana_holds(r)
    for lease_ms in (MINUTE, 30_900):
        began = server_time(r)
        expect_yes(renew(r, LOCK, "ana", lease_ms), True, "the answer to the holder")
        expect(r.get(LOCK), "ana", "the token, after a renewal,")
        expect_ttl(r, LOCK, lease_ms / 1000, at_least=0)
        given = ttl_ms(r, LOCK) + (server_time(r) - began) * 1000
        assert given > lease_ms - 500, f"a lease of {lease_ms} ms was cut short to {given:.0f} ms"
    renew(r, LOCK, "ana", 1)  # It may expire before the call returns, so any result will do.


def renewers(renew: Answer) -> Races:
    def only_an_expiry_ends_the_lock(run: Run) -> None:
        if LOCK in run.lapsed:
            assert not run.r.exists(LOCK), "Ana's lock expired, and then came back"
        else:
            assert run.r.exists(LOCK), "for a moment the lock is missing"

    def a_late_renewal_says_so(run: Run) -> None:
        if run.results["Time"] <= 20_000:
            expect_yes(run.results["Ana"], False, "the answer, when the old lease had expired,")

    def end_the_lease(r: Redis) -> Any:
        with r.pipeline() as pipe:
            pipe.pttl(LOCK)
            pipe.delete(LOCK)
            return pipe.execute()[0]

    ana = calls(renew, Ana=(LOCK, "ana", MINUTE))
    rules, always = [the_answer_is_true], [only_an_expiry_ends_the_lock, HAS_A_LEASE]
    yield Race("1 renewal", ana, _ana_holds, rules, always, crashes=True, lapses=LOCK)
    yield from _rivals(renew, MINUTE)
    two = ana | {"Time": end_the_lease}
    yield Race("a renewal as the lease ends", two, _ana_holds, [a_late_renewal_says_so])


# lock.fence

WRITE_FENCED = """
local highest = tonumber(redis.call('HGET', KEYS[1], 'fence') or 0)
if tonumber(ARGV[1]) < highest then return 0 end
redis.call('HSET', KEYS[1], 'fence', ARGV[1], 'value', ARGV[2])
return 1
"""


def write_fenced(r: Redis, key: str, fence: int, value: str) -> bool:
    return r.eval(WRITE_FENCED, 1, key, fence, value) == 1


def a_write_is_stored_unless_its_fence_is_lower(r: Redis, write_fenced: Answer) -> None:
    highest, stored = 0, ""
    fences = [1, 9, 9, 8, 10, 9, 2, 100, 101, 102, 1_732_900_000_123_456]  # a clock's microseconds
    values = ["a", "b", "c", "d", "e", "f", "g", "h", "h", "", "i"]
    for fence, value in zip(fences, values, strict=True):
        what = f"fence {fence} after fence {highest}" if highest else "the first write"
        expect_yes(write_fenced(r, ROUTE, fence, value), fence >= highest, f"the answer to {what}")
        if fence >= highest:
            highest, stored = fence, value
        expect(r.hmget(ROUTE, "fence", "value"), [str(highest), stored], "the fence and the value")
    expect(r.ttl(ROUTE), -1, "the TTL of the hash, which must never forget its fence,")


def fenced_writers(write_fenced: Answer) -> Races:
    def the_value_goes_with_its_fence(run: Run) -> None:
        fence, value = run.r.hmget(ROUTE, "fence", "value")
        assert (fence, value) in [(None, None), ("6", "east"), ("7", "north"), ("8", "south")], (
            f"the hash has fence {fence!r} with value {value!r}, which nobody sent together"
        )

    def the_highest_fence_stands(run: Run) -> None:
        if "Bo" in run.results:
            expect_yes(run.results["Bo"], True, "the answer to Bo, who had the highest fence,")
            fence = run.r.hget(ROUTE, "fence")
            assert fence == "8", f"fence {fence!s} overwrote the work of fence 8"

    pair = calls(write_fenced, Ana=(ROUTE, 7, "north"), Bo=(ROUTE, 8, "south"))
    rules, always = [the_highest_fence_stands], [the_value_goes_with_its_fence]
    yield Race("fences 7 and 8", pair, {}, rules, always, crashes=True, lapses="*")
    yield Race("fences 6, 7 and 8", pair | calls(write_fenced, Cy=(ROUTE, 6, "east")), {}, rules)


def a_busy_key_takes_the_highest_fence(r: Redis, write_fenced: Answer) -> None:
    r.hset(ROUTE, mapping={"fence": 1, "value": "north"})
    accepted = under_pressure(
        lambda: write_fenced(r, ROUTE, 5000, "south"), lambda: r.hincrby(ROUTE, "fence"), True
    )
    expect_yes(accepted, True, "the answer to fence 5000, while far lower ones keep coming,")


LESSON = Lesson(
    "09_distributed_locks",
    "Distributed locks",
    minutes=40,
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
            "leave a lock without a TTL. The token is random, so no other holder has it.",
            scenarios=[
                the_winner_gets_a_token_and_a_lease,
                no_two_holders_can_have_one_token,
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
                "The lease can expire between two commands, so compare and delete in one step.",
                "Send a script the key in `KEYS[1]` and the token in `ARGV[1]`. "
                "Lua writes 'not equal' as `~=`.",
                "Return 0 if `redis.call('GET', KEYS[1]) ~= ARGV[1]`. Otherwise return the reply "
                "of DEL. From Python: `r.eval(script, 1, key, token) == 1`.",
            ],
            why="No other client runs during a script, so the lock that it deletes is the lock "
            "that it compared. A missing key reads as `false`, which equals no token.",
            scenarios=[only_the_holder_releases, releasers],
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
            "the key, so a holder whose lease has expired is told so and cannot take it back.",
            scenarios=[only_the_holder_renews, the_new_lease_runs_from_now, renewers],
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
                a_write_is_stored_unless_its_fence_is_lower,
                fenced_writers,
                a_busy_key_takes_the_highest_fence,
            ],
        ),
    ],
    questions=[
        Question(
            "locks.late_release",
            "Ana's lease expires while she works, and Bo takes the lock. Ana finishes. Bo is "
            "still working when Cy asks for the lock. What happens?",
            ["Cy is refused", "Cy gets the lock", "Ana gets an error"],
            "Cy gets the lock",
            "Ana ends with DEL, which removes the key whoever wrote it. By then it is Bo's.",
        ),
        Question(
            "locks.paused",
            "One mug is left. Ana takes the lock, reads the shelf, and is paused for longer than "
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
