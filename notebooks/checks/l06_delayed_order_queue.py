"""Lesson 06: a delayed order queue."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from redis import Redis

from labsupport.checking import Exercise, Lesson, Question, expect, under_pressure, yes
from labsupport.race import Race, Run
from labsupport.race.blame import brief
from labsupport.recipes.delay_queue import claim

from .stock_rules import MUG, stock

QUEUE = "shop:deadlines"
ORDER = "shop:order:1042"
COUPON = "shop:coupon:7:55"


def _scores(r: Redis, key: str = QUEUE) -> dict[str, float]:
    pairs: Any = r.zrange(key, 0, -1, withscores=True)
    return {job: round(score, 3) for job, score in pairs}


# order.place


def place(r: Redis, order_id: str, quantity: int, deadline: float) -> None:
    with r.pipeline() as pipe:
        pipe.hset(f"shop:order:{order_id}", mapping={"state": "unpaid", "quantity": quantity})
        pipe.zadd("shop:deadlines", {order_id: deadline})
        pipe.execute()


def each_order_has_its_deadline(r: Redis, place: Any) -> None:
    place(r, "1042", 2, 900)
    place(r, "1043", 5, 1_800_000_000.5)
    for key, quantity in [(ORDER, "2"), ("shop:order:1043", "5")]:
        expect(r.hmget(key, ["state", "quantity"]), ["unpaid", quantity], f"the fields of {key}")
        assert r.ttl(key) == -1, f"{key} has a TTL, so it may be gone when the worker needs it"
    expect(_scores(r), {"1042": 900, "1043": 1_800_000_000.5}, QUEUE)
    assert r.ttl(QUEUE) == -1, f"{QUEUE} has a TTL, so every deadline would be lost with it"


def a_crash_while_placing(place: Any) -> Iterator[Race]:
    def both_or_neither(run: Run) -> None:
        fields, queued = run.r.hmget(ORDER, ["state", "quantity"]), _scores(run.r)
        assert queued or not any(fields), "the order has no deadline, so nothing would cancel it"
        assert all(fields) or not queued, "a worker could find the deadline, but no whole order"

    clients = {"Checkout": lambda r: place(r, "1042", 2, 900)}
    yield Race("a checkout that may die", clients, always=[both_or_neither], crashes=True)


# queue.claim


def _claims(r: Redis, claim: Any, now: float, lease: float, limit: int, wanted: list[str]) -> None:
    key = "shop:jobs"
    before, asked = _scores(r, key), f"a claim at {now} with limit {limit}"
    expect(claim(r, key, now, lease, limit), wanted, f"the result of {asked}")
    after = _scores(r, key)
    for job, score in (before | dict.fromkeys(wanted, now + lease)).items():
        assert job in after, f"after {asked}, job {job!r} is no longer in the sorted set"
        expect(after[job], score, f"after {asked}, the score of job {job!r}")
    expect(len(after), len(before), "the number of jobs in the sorted set")


def due_jobs_are_leased_earliest_first(r: Redis, claim: Any) -> None:
    r.zadd("shop:jobs", {"c": 9, "a": 50, "d": 70, "b": 100, "e": 101})
    _claims(r, claim, 8, 30, 5, [])
    _claims(r, claim, 100, 30, 2, ["c", "a"])
    _claims(r, claim, 100, 45, 5, ["d", "b"])
    _claims(r, claim, 100, 30, 5, [])


def a_job_returns_when_its_lease_ends(r: Redis, claim: Any) -> None:
    r.zadd("shop:jobs", {"1042": 100})
    _claims(r, claim, 100, 30, 1, ["1042"])
    _claims(r, claim, 129, 30, 1, [])
    _claims(r, claim, 130, 30, 1, ["1042"])


def any_time_and_any_size_will_do(r: Redis, claim: Any) -> None:
    _claims(r, claim, 100, 30, 5, [])
    r.zadd("shop:jobs", {"past": -5, "007": 0, "due": 1_800_000_000.25, "soon": 1_800_000_000.75})
    _claims(r, claim, 1_800_000_000.5, 2.25, 5, ["past", "007", "due"])
    r.zadd("shop:jobs", {str(n): n for n in range(130)})
    _claims(r, claim, 500, 30, 120, [str(n) for n in range(120)])


def workers(claim: Any) -> Iterator[Race]:
    def shift(title: str, due: dict[str, float], limit: int, **clocks: float) -> Race:
        jobs = due | {"later": 500}

        def no_job_is_lost(run: Run) -> None:
            gone = sorted(jobs.keys() - _scores(run.r).keys())
            assert not gone, f"job {gone[0]!r} has left the set, and a crash now would lose it"

        def no_job_goes_to_two_workers(run: Run) -> None:
            owners: dict[str, str] = {}
            for name, got in run.results.items():
                assert isinstance(got, list), f"{name} got {brief(got)}, not a list"
                for job in got:
                    assert job in due, f"{name} got {job!r}, which is not a due job"
                    assert job not in owners, f"job {job!r} went to both {owners[job]} and {name}"
                    owners[job] = name

        def just_the_claimed_jobs_are_leased(run: Run) -> None:
            leases = {job: clocks[name] + 30 for name, got in run.results.items() for job in got}
            for job, score in _scores(run.r).items():
                orphaned = job in due and score in [clocks[name] + 30 for name in run.dead]
                if job in leases or not orphaned:
                    expect(score, leases.get(job, jobs.get(job)), f"the score of job {job!r}")

        def no_due_job_is_passed_over(run: Run) -> None:
            left = [job for job, score in _scores(run.r).items() if score == due.get(job)]
            for name, got in run.results.items():
                assert len(got) <= limit, f"{name} got {len(got)} jobs, with a limit of {limit}"
                assert len(got) == limit or not left, (
                    f"{name} asked for {limit} and got {len(got)}, though {left[0]!r} was still due"
                )
                times = [due[job] for job in got + left]
                assert times == sorted(times), f"{name} got {got}, not the earliest first"

        return Race(
            title,
            {name: lambda r, t=now: claim(r, QUEUE, t, 30, limit) for name, now in clocks.items()},
            lambda r: r.zadd(QUEUE, jobs),
            [
                no_job_goes_to_two_workers,
                just_the_claimed_jobs_are_leased,
                no_due_job_is_passed_over,
            ],
            always=[no_job_is_lost],
            # One job shows what a fault can do. With more, a lock has too many orders to try.
            crashes=len(due) == 1,
            lapses="*" if len(due) == 1 else "",
        )

    yield shift("2 workers, 1 job", {"a": 90}, 1, Ana=100, Bo=100)
    yield shift("2 workers, 2 jobs", {"b": 80, "a": 90}, 1, Ana=100, Bo=101)
    yield shift("2 workers, 3 jobs", {"c": 70, "b": 80, "a": 90}, 2, Ana=100, Bo=101)


def a_busy_queue_still_gives_out_jobs(r: Redis, claim: Any) -> None:
    r.zadd(QUEUE, {"a": 90, "later": 500})
    got = under_pressure(
        lambda: claim(r, QUEUE, 100, 30, 1), lambda: r.zincrby(QUEUE, 1, "later"), gave_up=["a"]
    )
    assert got == ["a"], f"a job was due, but while others wrote to the queue it got {brief(got)}"


# order.cancel

CANCEL = """
local order, stock, coupon = KEYS[1], KEYS[2], KEYS[3]
if redis.call('HGET', order, 'state') ~= 'unpaid' then return 0 end
redis.call('HSET', order, 'state', 'cancelled')
redis.call('INCRBY', stock, redis.call('HGET', order, 'quantity'))
redis.call('INCR', coupon)
return 1
"""
PAY = """
if redis.call('HGET', KEYS[1], 'state') ~= 'unpaid' then return 0 end
redis.call('HSET', KEYS[1], 'state', 'paid')
return 1
"""


def cancel(r: Redis, order: str, stock: str, coupon: str) -> bool:
    return r.eval(CANCEL, 3, order, stock, coupon) == 1


def _an_unpaid_order(r: Redis) -> None:
    r.hset(ORDER, mapping={"state": "unpaid", "quantity": 2})
    r.set(MUG, 3)


def only_an_unpaid_order_is_refunded(r: Redis, cancel: Any) -> None:
    keys = ["shop:order:9", "shop:stock:teapot", "shop:coupon:8:1"]
    order, pots, coupon = keys
    for state in ("unpaid", "paid", "cancelled", "shipped"):
        r.hset(order, mapping={"state": state, "quantity": 4})
        r.mset({pots: 10, coupon: 1})
        what, unpaid = f"an order for 4 that was {state}", state == "unpaid"
        expect(yes(cancel(r, *keys)), unpaid, f"the answer for {what}")
        expect(r.hget(order, "state"), "cancelled" if unpaid else state, f"the state of {what}")
        expect(r.hget(order, "quantity"), "4", f"the quantity of {what}")
        counters = ["14", "2"] if unpaid else ["10", "1"]
        expect(r.mget(pots, coupon), counters, f"stock 10 and 1 coupon, after {what},")


def an_unknown_order_changes_nothing(r: Redis, cancel: Any) -> None:
    expect(yes(cancel(r, ORDER, MUG, COUPON)), False, "the answer for an order that does not exist")
    assert not r.exists(ORDER, MUG, COUPON), "cancelling an unknown order created a key"


def payment_and_workers(cancel: Any) -> Iterator[Race]:
    def the_books_match_the_state(run: Run) -> None:
        state, found = run.r.hget(ORDER, "state"), (stock(run) - 3, stock(run, COUPON))
        assert found == ((2, 1) if state == "cancelled" else (0, 0)), (
            f"the order for 2 mugs is {state!s}, and the mugs and coupons given back are "
            f"{found[0]} and {found[1]}"
        )

    def exactly_one_caller_wins(run: Run) -> None:
        state = run.r.hget(ORDER, "state")
        winners = [name for name, result in run.results.items() if yes(result)]
        assert len(winners) < 2, f"{' and '.join(winners)} were both told True"
        assert run.dead or winners, "nobody was told True"
        assert not run.results or state in ("paid", "cancelled"), f"the order is left {state!s}"
        for name in winners:
            expect(
                state, "paid" if name == "Payment" else "cancelled", f"after {name} won, the state"
            )

    def worker(r: Redis) -> Any:
        return cancel(r, ORDER, MUG, COUPON)

    rules = [the_books_match_the_state, exactly_one_caller_wins]
    for title, clients in {
        "a payment and a worker": {"Worker": worker, "Payment": lambda r: r.eval(PAY, 1, ORDER)},
        "2 workers, 1 refund": {"Worker 1": worker, "Worker 2": worker},
    }.items():
        yield Race(title, clients, _an_unpaid_order, rules, crashes=True, lapses="*")


def a_busy_counter_is_still_refunded(r: Redis, cancel: Any) -> None:
    def busy(counter: str, refunded: int) -> None:
        _an_unpaid_order(r)
        r.set(COUPON, 0)
        others: list[object] = []
        call = partial(cancel, r, ORDER, MUG, COUPON)
        result = under_pressure(call, lambda: others.append(r.incr(counter)), gave_up=...)
        if result is not ...:
            assert yes(result), f"an unpaid order was not cancelled, because {counter} was busy"
            what = f"{counter}, to which others added {len(others)} meanwhile,"
            expect(r.get(counter), str(refunded + len(others)), what)

    busy(MUG, 5)
    busy(COUPON, 1)


LESSON = Lesson(
    "06_delayed_order_queue",
    "A delayed order queue",
    minutes=50,
    exercises=[
        Exercise(
            "order.place",
            "Never an order without a deadline",
            place,
            hints=[
                "A crash between two commands would leave one write without the other.",
                "Neither write depends on a read, so a transaction is enough.",
                "On `r.pipeline()`, queue `hset(key, mapping=...)` and "
                '`zadd("shop:deadlines", {order_id: deadline})`, then call `execute()`.',
            ],
            why="MULTI and EXEC make the two writes one step, so every order that exists has a "
            "deadline, and every deadline has an order.",
            scenarios=[each_order_has_its_deadline, a_crash_while_placing],
        ),
        Exercise(
            "queue.claim",
            "Claim jobs under a lease",
            claim,
            hints=[
                "Finding the due jobs and rescoring them must be one step: a script, or WATCH.",
                "`ZRANGE key -inf now BYSCORE LIMIT 0 limit` finds them, earliest first. "
                "`ZADD key score id`, with the score first, rescores a member that exists.",
                "Start from `PEEK`. Pass `now`, `now + lease_seconds` and `limit` in ARGV, call "
                "ZADD for each id in the loop, and return the table of ids.",
            ],
            why="The script finds and rescores in one step, so the next caller sees those jobs as "
            "not yet due. They never leave the set, so a worker that dies only delays them. "
            "`_send_once` is an extra: `r.eval` passes too.",
            scenarios=[
                due_jobs_are_leased_earliest_first,
                a_job_returns_when_its_lease_ends,
                any_time_and_any_size_will_do,
                workers,
                a_busy_queue_still_gives_out_jobs,
            ],
        ),
        Exercise(
            "order.cancel",
            "Refund once, and never a paid order",
            cancel,
            hints=[
                "Testing the state and all three writes must be one step.",
                "`PAY` has the right shape. Yours needs three keys: `r.eval(script, 3, ...)`.",
                "Return 0 unless the state is 'unpaid'. Then HSET the state, INCRBY the stock by "
                "`redis.call('HGET', KEYS[1], 'quantity')`, INCR the coupon, and return 1.",
            ],
            why="An order leaves the state `unpaid` once, and the refund is part of that same "
            "step. Whoever comes second, a payment or another worker, finds nothing to do.",
            scenarios=[
                only_an_unpaid_order_is_refunded,
                an_unknown_order_changes_nothing,
                payment_and_workers,
                a_busy_counter_is_still_refunded,
            ],
        ),
    ],
    questions=[
        Question(
            "queue.listeners",
            "So that one is always up, the shop runs three copies of the listener. One timer "
            "expires. How many refunds are made?",
            ["0", "1", "3"],
            "3",
            "Pub/sub does not share out work. Every subscriber gets every message.",
        ),
        Question(
            "queue.late",
            "200 timers run out together, among 10,000 keys with an hour to live. The server is "
            "idle. How many `expired` events arrive within 3 seconds?",
            ["All 200", "About half", "A small fraction"],
            "A small fraction",
            "Redis finds expired keys by looking at a few keys at a time, and does not hurry "
            "while few of those it sees have expired.",
        ),
        Question(
            "queue.second",
            "A worker refunds 2 mugs, and dies before it acknowledges the job. What happens when "
            "the lease ends?",
            [
                "Nothing: the job is done",
                "It is delivered and refunded again",
                "It is delivered, but not refunded",
            ],
            "It is delivered, but not refunded",
            "The queue cannot know how far the dead worker got, so it delivers the job again. "
            "The order is no longer unpaid, so the second refund does nothing.",
        ),
    ],
)
