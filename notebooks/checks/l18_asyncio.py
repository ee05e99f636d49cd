"""Lesson 18: asyncio."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from unittest.mock import patch

import redis
from redis.asyncio import Redis
from redis.client import Pipeline

from labsupport.checking import (
    Answer,
    Exercise,
    Lesson,
    Question,
    Race,
    Races,
    Run,
    calls,
    crowd,
    draws_at_random,
    expect,
    expect_refusal,
    expect_ttl,
    expect_yes,
    lapse,
    never_lacks_a_ttl,
    round_trips,
    ttl_ms,
    winners,
)

VISITS = "shop:visits:ana"
LOCK = "shop:lock:mug"
ORDER = "shop:order:7"


def never_blocks(*args: Any) -> Callable[[redis.Redis, Answer], None]:
    """A check serves a plain client as it serves `r`, so no other scenario tells them apart."""

    def the_event_loop_is_never_blocked(r: redis.Redis, answer: Answer) -> None:
        def spy_on(kind: type, method: str) -> Any:
            def spy(*args: Any, **named: Any) -> Any:
                with suppress(RuntimeError):  # no loop runs here, as under `to_thread`
                    blocked.append(asyncio.get_running_loop())
                return real(*args, **named)

            real = getattr(kind, method)
            return patch.object(kind, method, spy)

        blocked: list[asyncio.AbstractEventLoop] = []
        r.set(ORDER, "paid")  # so that a wait for it ends
        with spy_on(redis.Redis, "execute_command"), spy_on(Pipeline, "execute"):
            answer(r, *args)
        assert not blocked, (
            "it used a plain client, such as `lab.redis`, and every other task had to wait. "
            "Use the `r` that your function is given, with `await`"
        )

    return the_event_loop_is_never_blocked


# async.admit


async def admit(r: Redis, key: str, limit: int, seconds: int) -> bool:
    async with r.pipeline() as pipe:
        pipe.incr(key)
        pipe.expire(key, seconds, nx=True)
        count, _ = await pipe.execute()
    return count <= limit


def each_window_admits_its_limit(r: redis.Redis, admit: Answer) -> None:
    for limit, seconds in [(3, 60), (1, 600)]:
        for call in range(1, limit + 3):
            what = f"the answer to call {call} of a window, with a limit of {limit},"
            expect_yes(admit(r, VISITS, limit, seconds), call <= limit, what)
            expect_ttl(r, VISITS, seconds)
        lapse(r, VISITS)


def later_calls_do_not_extend_the_window(r: redis.Redis, admit: Answer) -> None:
    admit(r, VISITS, 2, 600)
    r.expire(VISITS, 100)  # as if 500 seconds had passed
    for _ in range(2):
        admit(r, VISITS, 2, 600)
        expect_ttl(r, VISITS, 100)


def visitors(admit: Answer) -> Races:
    def the_limit_is_kept(run: Run) -> None:
        admitted = len(winners(run))
        assert admitted <= 2, f"{admitted} calls were admitted, but the limit is 2"

    def a_refusal_is_true(run: Run) -> None:
        admitted = len(winners(run))
        assert admitted >= 2, f"only {admitted} of 3 calls got in, but the limit is 2"

    clients = crowd(3, admit, VISITS, 2, 60)
    rules, always = [the_limit_is_kept, a_refusal_is_true], [never_lacks_a_ttl(VISITS, 60)]
    yield Race("3 calls, and a limit of 2", clients, rules=rules, always=always)
    clients = crowd(2, admit, VISITS, 2, 60)
    yield Race("2 calls as a window ends", clients, always=always, lapses=VISITS)


# async.locked

RELEASE = """
if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end
"""


async def run_locked(r: Redis, key: str, lease_ms: int, work: Callable[[], Awaitable]) -> bool:
    token = secrets.token_hex(16)
    if not await r.set(key, token, nx=True, px=lease_ms):
        return False
    try:
        await work()
    finally:
        await r.eval(RELEASE, 1, key, token)
    return True


def the_work_runs_under_the_lock(r: redis.Redis, run_locked: Answer) -> None:
    async def work() -> None:
        leases.append(ttl_ms(r, LOCK))

    leases: list[int] = []
    expect_yes(run_locked(r, LOCK, 45_000, work), True, "the answer, when the lock was free,")
    expect(len(leases), 1, "the number of times that `work()` was awaited")
    assert leases[0] != -2, "the lock was not held during the work"
    assert 30_000 < leases[0] <= 45_000, f"the lease should be 45000 ms, but PTTL gave {leases[0]}"
    assert not r.exists(LOCK), "the work is done, but the lock is still there"

    r.set(LOCK, "bo", px=60_000)
    expect_yes(run_locked(r, LOCK, 60_000, work), False, "the answer, when Bo had the lock,")
    assert not leases[1:], "the work ran while Bo had the lock"
    expect(r.get(LOCK), "bo", "Bo's lock, after your call was refused,")


def an_error_in_the_work_frees_the_lock(r: redis.Redis, run_locked: Answer) -> None:
    async def work() -> None:
        raise ValueError("the card was declined")

    expect_refusal(lambda: run_locked(r, LOCK, 60_000, work), "a call whose work raises")
    assert not r.exists(LOCK), "the work raised an error, and the lock is still there"


def cancelled_request(run_locked: Answer) -> Races:
    async def impatient(r: Redis) -> str:
        try:
            async with asyncio.timeout(1):
                await run_locked(r, LOCK, 60_000, asyncio.Event().wait)
        except TimeoutError:
            return "still locked" if await r.exists(LOCK) else "free"
        return "no timeout"

    def the_cancellation_goes_on(run: Run) -> None:
        assert run.results["Ana"] != "no timeout", "the call was cancelled, but it hid that"

    def a_cancelled_call_frees_the_lock(run: Run) -> None:
        assert run.results["Ana"] == "free", "the call was cancelled, and its lock is still there"

    rules = [the_cancellation_goes_on, a_cancelled_call_frees_the_lock]
    yield Race("a timeout cancels the call during its work", {"Ana": impatient}, rules=rules)


def rivals(run_locked: Answer) -> Races:
    def bo(r: redis.Redis) -> Any:
        return r.set(LOCK, "bo", nx=True)  # with no lease, so that only Ana's can expire

    def another_s_lock_is_left_alone(run: Run) -> None:
        assert not run.results["Bo"] or run.r.get(LOCK) == "bo", "Ana took away Bo's lock"

    ana = calls(run_locked, Ana=(LOCK, 60_000, lambda: asyncio.sleep(0)))
    yield Race("a call that may die", ana, always=[never_lacks_a_ttl(LOCK, 60)], crashes=True)
    rules = [another_s_lock_is_left_alone]
    yield Race("Bo wants the lock too", ana | {"Bo": bo}, rules=rules, lapses=LOCK)


def each_call_has_its_own_token(r: redis.Redis, run_locked: Answer) -> None:
    async def work() -> None:
        tokens.add(r.get(LOCK))

    tokens: set[Any] = set()
    is_random = all(draws_at_random(lambda: run_locked(r, LOCK, 60_000, work)) for _ in range(2))
    assert is_random and len(tokens) == 2, "the token is not a new random one for each call"


# async.levels


async def stock_levels(r: Redis, keys: list[str]) -> list[int]:
    async with r.pipeline(transaction=False) as pipe:
        for key in keys:
            pipe.hget(key, "stock")
        return [int(stock or 0) for stock in await pipe.execute()]


def each_product_s_stock_is_in_its_place(r: redis.Redis, stock_levels: Answer) -> None:
    mug, pot, new, gone = (f"shop:product:{name}" for name in ("mug", "pot", "new", "gone"))
    r.hset(mug, mapping={"price": 9, "stock": 5})
    r.hset(pot, mapping={"price": 30, "stock": 12})
    r.hset(new, "price", 4)
    expect(stock_levels(r, [pot, mug, pot]), [12, 5, 12], "the result for a pot, a mug and a pot")
    expect(stock_levels(r, [gone, mug, new]), [0, 5, 0], "the result, when only the mug has stock,")
    expect(stock_levels(r, []), [], "the result for no keys")


def a_long_list_takes_one_round_trip(r: redis.Redis, stock_levels: Answer) -> None:
    with round_trips() as trips:
        stock_levels(r, [f"shop:product:{number}" for number in range(120)])
    expect(len(trips), 1, "the number of round trips for 120 products")


# async.paid


async def wait_until_paid(r: Redis, key: str) -> None:
    async with r.pubsub() as news:
        await news.subscribe(key)
        # The first message confirms the subscription. Each later one is a reason to look again.
        async for _ in news.listen():
            if await r.get(key) == "paid":
                return


def payments(wait_until_paid: Answer) -> Races:
    async def ana(r: Redis) -> Any:
        await wait_until_paid(r, ORDER)
        return await r.get(ORDER)

    def bo(r: Any) -> None:
        for state in ("checking", "paid"):
            r.pipeline().set(ORDER, state).publish(ORDER, "changed").execute()

    def it_returns_only_when_paid(run: Run) -> None:
        expect(run.results["Ana"], "paid", "the order's state, when your function returned,")

    clients: dict[str, Answer] = {"Ana": ana, "Bo": bo}
    rules = [it_returns_only_when_paid]
    yield Race("Ana waits while Bo checks her card, and pays", clients, {ORDER: "held"}, rules)


def long_wait(wait_until_paid: Answer) -> Races:
    async def ana(r: Redis) -> list[int]:
        waiting = asyncio.create_task(wait_until_paid(r, ORDER))
        await asyncio.wait([waiting], timeout=1)
        during = await r.publish(ORDER, "changed")
        waiting.cancel()
        await asyncio.wait([waiting])
        return [during, await r.publish(ORDER, "changed")]

    def it_listens_until_it_is_cancelled(run: Run) -> None:
        during, after = run.results["Ana"]
        expect(during, 1, "the number of subscribers, while your function waits,")
        expect(after, 0, "the number of subscribers, after it was cancelled,")

    rules = [it_listens_until_it_is_cancelled]
    yield Race("nobody pays, and the wait is cancelled", {"Ana": ana}, {ORDER: "held"}, rules)


LESSON = Lesson(
    "18_asyncio",
    "asyncio",
    minutes=40,
    exercises=[
        Exercise(
            "async.admit",
            "A limiter for a handler",
            admit,
            hints=[
                "Count with INCR and look at its reply. The TTL must be set in the same step.",
                "Queue `incr` and `expire` on a pipeline, with no `await`. With `nx=True`, "
                "`expire` leaves an existing TTL alone.",
                "Inside `async with r.pipeline() as pipe`, end with "
                "`count, _ = await pipe.execute()`. Then compare `count` with the limit.",
            ],
            why="There is one `await`, and it sends one transaction. No other task or process can "
            "come between the count and the TTL, and no cancellation or crash can either.",
            scenarios=[
                each_window_admits_its_limit,
                later_calls_do_not_extend_the_window,
                visitors,
                never_blocks(VISITS, 2, 60),
            ],
        ),
        Exercise(
            "async.locked",
            "Work under a lock, and survive a cancellation",
            run_locked,
            hints=[
                "Take the lock as in lesson 09: a new random token, and SET with `nx` and `px`.",
                "`except Exception` does not see a cancellation, and `finally` does. "
                "A `return` inside `finally` would hide it from the caller.",
                "`await work()` goes in the `try`. In the `finally`, `await r.eval(...)` a script "
                "that deletes `KEYS[1]` only if GET gives `ARGV[1]`.",
            ],
            why="`finally` runs after a return, an error and a cancellation, and lets the last "
            "two go on to the caller. The script deletes only this call's own lock. If the "
            "process dies, the lease frees it.",
            scenarios=[
                the_work_runs_under_the_lock,
                an_error_in_the_work_frees_the_lock,
                cancelled_request,
                rivals,
                each_call_has_its_own_token,
                never_blocks(LOCK, 60_000, lambda: asyncio.sleep(0)),
            ],
        ),
        Exercise(
            "async.levels",
            "Many reads on one connection",
            stock_levels,
            hints=[
                "`gather` makes a round trip for each key. MGET cannot read hashes.",
                'Queue `pipe.hget(key, "stock")` for each key, and await only `pipe.execute()`.',
                "The replies are strings, or `None`. `int(reply or 0)` deals with both.",
            ],
            why="A pipeline borrows one connection and makes one round trip, however long the "
            "list is. The rest of the pool stays free for other requests.",
            scenarios=[
                each_product_s_stock_is_in_its_place,
                a_long_list_takes_one_round_trip,
                never_blocks(["shop:product:mug"]),
            ],
        ),
        Exercise(
            "async.paid",
            "Wait for a payment",
            wait_until_paid,
            hints=[
                "If you look first and subscribe second, the message can come between the two.",
                "`await news.subscribe(key)` only sends the command. You are subscribed once its "
                "confirmation has arrived, as the first message. Look at the key after that.",
                "Inside `async with r.pubsub() as news`, subscribe. Then, for each message of "
                "`news.listen()`, the confirmation too, return if the key holds `paid`.",
            ],
            why="The first look comes after the confirmation. So a payment is either early enough "
            "to be seen, or late enough to be heard. `async with` closes the subscription after "
            "a return and after a cancellation.",
            scenarios=[payments, long_wait, never_blocks(ORDER)],
        ),
    ],
    questions=[
        Question(
            "async.blocked",
            "Ana starts first, and waits for up to a second with the plain client. Bo's task is "
            "ready to push at once. What does Ana get?",
            ["Bo's message, at once", "Bo's message, after a second", "None, after a second"],
            "None, after a second",
            "The plain client keeps the only thread while it waits. Bo's task cannot start until "
            "Ana has given up.",
        ),
        Question(
            "async.forgotten",
            "The limit is 3, and Ana asks for the page 10 times. How many times is she served?",
            ["0", "3", "10"],
            "10",
            "`allowed(r, user)` has no `await`, so it gives a coroutine that never runs. "
            "To `if`, that object is true.",
        ),
        Question(
            "async.cancelled",
            "The timeout ends the request during the card check. What happens to the lock?",
            ["The `except` block deletes it", "It stays until its lease ends"],
            "It stays until its lease ends",
            "A cancellation raises `CancelledError`, which is not a kind of `Exception`. "
            "Neither `delete` is reached.",
        ),
        Question(
            "async.pool",
            "`gather` starts 200 GETs on one client. What happens?",
            ["All are sent on one connection", "100 wait for their turn", "100 raise an error"],
            "100 raise an error",
            "Each command borrows a connection until its reply comes. The default pool has 100, "
            "and it raises an error when all are in use.",
        ),
    ],
)
