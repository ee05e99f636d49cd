"""Lesson 06: a delayed order queue."""

from functools import partial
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
    expect,
    expect_yes,
    number,
    under_pressure,
    winners,
    yes,
)

from .stock_rules import MUG, stock

QUEUE = "shop:deadlines"
ORDER = "shop:order:1042"
COUPON = "shop:coupon:7:55"


def _scores(r: Redis, key: str = QUEUE) -> dict[str, float]:
    pairs: Any = r.zrange(key, 0, -1, withscores=True)
    return {job: int(score) if score.is_integer() else round(score, 3) for job, score in pairs}


# order.cancel

CANCEL = """
if redis.call('HGET', KEYS[1], 'state') ~= 'unpaid' then return 0 end
redis.call('HSET', KEYS[1], 'state', 'cancelled')
redis.call('INCRBY', KEYS[2], redis.call('HGET', KEYS[1], 'quantity'))
redis.call('INCR', KEYS[3])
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


def _sell_one(r: Redis) -> None:
    r.decr(MUG)


def only_an_unpaid_order_is_refunded(r: Redis, cancel: Answer) -> None:
    order, pots, coupon = "shop:order:9", "shop:stock:teapot", "shop:coupon:8:1"
    for state in ("unpaid", "paid", "cancelled", "shipped"):
        r.hset(order, mapping={"state": state, "quantity": 4})
        r.mset({pots: 10, coupon: 1})
        what, unpaid = f"an order for 4 that was {state}", state == "unpaid"
        expect_yes(cancel(r, order, pots, coupon), unpaid, f"the answer for {what}")
        expect(r.hget(order, "state"), "cancelled" if unpaid else state, f"the state of {what}")
        expect(r.hget(order, "quantity"), "4", f"the quantity of {what}")
        expect(number(r, pots), 14 if unpaid else 10, f"after {what}, a stock of 10")
        expect(number(r, coupon), 2 if unpaid else 1, f"after {what}, a coupon count of 1")


def an_unknown_order_changes_nothing(r: Redis, cancel: Answer) -> None:
    expect_yes(cancel(r, ORDER, MUG, COUPON), False, "the answer for an order that does not exist")
    assert not r.exists(ORDER, MUG, COUPON), "cancelling an unknown order created a key"


def payment_and_workers(cancel: Answer) -> Races:
    def exactly_one_caller_wins(run: Run) -> None:
        state, won = run.r.hget(ORDER, "state"), winners(run)
        assert len(won) < 2, f"{' and '.join(won)} were each told True"
        assert run.dead or won, "nobody was told True"
        assert not run.results or state in ("paid", "cancelled"), f"the order is left {state!s}"
        for name in won:
            wanted = "paid" if name == "Payment" else "cancelled"
            expect(state, wanted, f"after {name} was told True, the state")

    def the_refund_matches_the_state(run: Run) -> None:
        state, unrefunded = run.r.hget(ORDER, "state"), 2 if "Buyer" in run.results else 3
        mugs, coupons = stock(run) - unrefunded, stock(run, COUPON)
        assert (mugs, coupons) == ((2, 1) if state == "cancelled" else (0, 0)), (
            f"the order, for 2 mugs and 1 coupon, is {state!s}, but {mugs} and {coupons} came back"
        )

    two = calls(cancel, Ana=(ORDER, MUG, COUPON)) | {"Payment": lambda r: r.eval(PAY, 1, ORDER)}
    rules = [exactly_one_caller_wins, the_refund_matches_the_state]
    clients = two | {"Bo": two["Ana"]}
    yield Race(
        "2 workers and a payment", clients, _an_unpaid_order, rules, crashes=True, lapses="*"
    )
    yield Race(
        "a worker, a payment and a sale", two | {"Buyer": _sell_one}, _an_unpaid_order, rules
    )


def a_busy_counter_is_still_refunded(r: Redis, cancel: Answer) -> None:
    def busy(counter: str, refunded: int) -> None:
        _an_unpaid_order(r)
        r.set(COUPON, 0)
        others: list[object] = []
        call = partial(cancel, r, ORDER, MUG, COUPON)
        result = under_pressure(call, lambda: others.append(r.incr(counter)), gave_up=...)
        if result is not ...:
            assert yes(result), f"an unpaid order was not cancelled, because {counter} was busy"
            what = f"{counter}, to which others added {len(others)} meanwhile,"
            expect(number(r, counter), refunded + len(others), what)

    busy(MUG, 5)
    busy(COUPON, 1)


CANCEL_AN_ORDER = Exercise(
    "order.cancel",
    "Refund once, and never a paid order",
    cancel,
    hints=[
        "The test of the state and all three writes must be one step.",
        "`PAY` has the right shape. Yours needs three keys: "
        "`r.eval(script, 3, order, stock, coupon)`.",
        "Return 0 unless the state is 'unpaid'. Then HSET the state, INCRBY the stock by "
        "`redis.call('HGET', KEYS[1], 'quantity')`, INCR the coupon, and return 1.",
    ],
    why="An order leaves the state `unpaid` once, and the refund is part of that same step. "
    "Whoever comes second, a payment or another worker, finds nothing to do.",
    scenarios=[
        only_an_unpaid_order_is_refunded,
        an_unknown_order_changes_nothing,
        payment_and_workers,
        a_busy_counter_is_still_refunded,
    ],
)


# queue.claim

CLAIM = """
local now, lease_end, limit = ARGV[1], ARGV[2], ARGV[3]
local ids = redis.call('ZRANGE', KEYS[1], '-inf', now, 'BYSCORE', 'LIMIT', 0, limit)
for _, id in ipairs(ids) do
    redis.call('ZADD', KEYS[1], lease_end, id)
end
return ids
"""


def claim(r: Redis, key: str, now: float, lease_seconds: float, limit: int) -> Any:
    return r.eval(CLAIM, 1, key, now, now + lease_seconds, limit)


def _claims(r: Redis, claim: Answer, now: float, lease: float, limit: int, *wanted: str) -> None:
    before, asked = _scores(r, key := "shop:jobs"), f"a claim at {now} with limit {limit}"
    expect(claim(r, key, now, lease, limit), list(wanted), f"the result of {asked}")
    after = _scores(r, key)
    for job, score in (before | dict.fromkeys(wanted, now + lease)).items():
        assert job in after, f"after {asked}, job {job!r} is no longer in the sorted set"
        expect(after[job], score, f"after {asked}, the score of job {job!r}")
    expect(len(after), len(before), "the number of jobs in the sorted set")


def due_jobs_are_leased_earliest_first(r: Redis, claim: Answer) -> None:
    r.zadd("shop:jobs", {"c": 9, "a": 50, "d": 70, "b": 100, "e": 101})
    _claims(r, claim, 8, 30, 5)
    _claims(r, claim, 100, 30, 2, "c", "a")
    _claims(r, claim, 100, 45, 5, "d", "b")
    _claims(r, claim, 100, 30, 5)


def a_job_returns_when_its_lease_ends(r: Redis, claim: Answer) -> None:
    r.zadd("shop:jobs", {"1042": 90})
    _claims(r, claim, 100, 30, 1, "1042")
    _claims(r, claim, 129, 30, 1)
    _claims(r, claim, 130.5, 30, 1, "1042")


def any_time_and_any_size_will_do(r: Redis, claim: Answer) -> None:
    _claims(r, claim, 100, 30, 5)
    r.zadd("shop:jobs", {"past": -5, "007": 0, "due": 1_800_000_000.25, "soon": 1_800_000_000.75})
    _claims(r, claim, 1_800_000_000.5, 2.25, 5, "past", "007", "due")
    r.zadd("shop:jobs", {str(n): n for n in range(130)})
    _claims(r, claim, 500, 30, 120, *map(str, range(120)))


def polls(claim: Answer, title: str, due: dict[str, int], limit: int, **clocks: int) -> Race:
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

    def each_worker_keeps_its_lease(run: Run) -> None:
        owners = {job: name for name, got in run.results.items() for job in got}
        of_the_dead = [clocks[name] + 30 for name in run.dead]
        for job, score in _scores(run.r).items():
            if name := owners.get(job):
                what = f"{name} claimed job {job!r} at {clocks[name]} for 30 seconds, so its score"
                expect(score, clocks[name] + 30, what)
            elif not (job in due and score in of_the_dead):
                expect(score, jobs.get(job), f"nobody got job {job!r}, so its score")

    def no_due_job_is_passed_over(run: Run) -> None:
        left = [job for job, score in _scores(run.r).items() if score == due.get(job)]
        for name, got in run.results.items():
            assert len(got) <= limit, f"{name} got {len(got)} jobs, with a limit of {limit}"
            assert len(got) == limit or not left, (
                f"{name} asked for {limit} and got {len(got)}, though {left[0]!r} was still due"
            )
            times = [due[job] for job in got + left]
            assert times == sorted(times), f"{name} got {got}, not the earliest first"

    def setup(r: Redis) -> None:
        r.zadd(QUEUE, jobs)

    clients = calls(claim, **{name: (QUEUE, now, 30, limit) for name, now in clocks.items()})
    rules = [no_job_goes_to_two_workers, each_worker_keeps_its_lease, no_due_job_is_passed_over]
    faults = len(clocks) == 2  # two show all that a fault does
    lapses = "*" if faults else ""
    return Race(title, clients, setup, rules, [no_job_is_lost], crashes=faults, lapses=lapses)


def workers(claim: Answer) -> Races:
    yield polls(claim, "2 workers, 1 job", {"a": 90}, 1, Ana=100, Bo=120)
    yield polls(claim, "2 workers, 3 jobs", {"c": 70, "b": 80, "a": 90}, 2, Ana=100, Bo=101)
    yield polls(claim, "3 workers, 2 jobs", {"b": 80, "a": 90}, 1, Ana=100, Bo=100, Cy=120)


def a_busy_queue_still_gives_out_jobs(r: Redis, claim: Answer) -> None:
    r.zadd(QUEUE, {"a": 90, "later": 500})
    call = partial(claim, r, QUEUE, 100, 30, 1)
    got = under_pressure(call, lambda: r.zincrby(QUEUE, 1, "later"), gave_up=["a"])
    assert got == ["a"], f"a job was due, but while others wrote to the queue it got {brief(got)}"


CLAIM_JOBS = Exercise(
    "queue.claim",
    "Claim jobs under a lease",
    claim,
    hints=[
        "Finding the due jobs and changing their scores must be one step: a script, or WATCH.",
        "Pass `now`, `now + lease_seconds` and `limit` in ARGV. In Lua, the reply of ZRANGE is a "
        "table of ids, earliest first. Keep it in a `local`.",
        "Loop with `for _, id in ipairs(ids) do … end`, and call ZADD for each id, with the end "
        "of the lease as its score. Then `return ids`, which Python gets as a list.",
    ],
    why="The script finds the jobs and changes their scores in one step, so the next caller sees "
    "them as not yet due. They never leave the set, so a worker that dies only delays them.",
    scenarios=[
        due_jobs_are_leased_earliest_first,
        a_job_returns_when_its_lease_ends,
        any_time_and_any_size_will_do,
        workers,
        a_busy_queue_still_gives_out_jobs,
    ],
)


# order.place


def place(r: Redis, order_id: str, quantity: int, deadline: float) -> None:
    with r.pipeline() as pipe:
        pipe.hset(f"shop:order:{order_id}", mapping={"state": "unpaid", "quantity": quantity})
        pipe.zadd("shop:deadlines", {order_id: deadline})
        pipe.execute()


def each_order_has_its_deadline(r: Redis, place: Answer) -> None:
    place(r, "1042", 2, 900)
    place(r, "1043", 5, 1_800_000_000.5)
    for key, quantity in [(ORDER, "2"), ("shop:order:1043", "5")]:
        expect(r.hmget(key, ["state", "quantity"]), ["unpaid", quantity], f"the fields of {key}")
        assert r.ttl(key) == -1, f"{key} has a TTL, so it may be gone when the worker needs it"
    expect(_scores(r), {"1042": 900, "1043": 1_800_000_000.5}, QUEUE)
    assert r.ttl(QUEUE) == -1, f"{QUEUE} has a TTL, so every deadline would be lost with it"


def a_crash_while_placing(place: Answer) -> Races:
    def both_or_neither(run: Run) -> None:
        fields, queued = run.r.hmget(ORDER, ["state", "quantity"]), _scores(run.r)
        assert queued or not any(fields), "the order has no deadline, so nothing would cancel it"
        assert all(fields) or not queued, "a worker could find the deadline, but no whole order"

    clients = calls(place, Checkout=("1042", 2, 900))
    yield Race("a checkout that may die", clients, always=[both_or_neither], crashes=True)


PLACE_AN_ORDER = Exercise(
    "order.place",
    "Never an order without a deadline",
    place,
    hints=[
        "A crash between two commands would leave one write without the other.",
        "Neither write depends on a read, so a transaction is enough.",
        "On `r.pipeline()`, queue `hset(key, mapping=...)` and "
        '`zadd("shop:deadlines", {order_id: deadline})`, then call `execute()`.',
    ],
    why="MULTI and EXEC make the two writes one step, so every order that exists has a deadline, "
    "and every deadline has an order.",
    scenarios=[each_order_has_its_deadline, a_crash_while_placing],
)


LESSON = Lesson(
    "06_delayed_order_queue",
    "A delayed order queue",
    minutes=45,
    exercises=[CANCEL_AN_ORDER, CLAIM_JOBS, PLACE_AN_ORDER],
    questions=[
        Question(
            "queue.listeners",
            "The shop runs three copies of the listener, so that one is always up. One timer "
            "expires. How many refunds are made?",
            ["0", "1", "3"],
            "3",
            "Pub/sub does not share out work. Every subscriber gets every message.",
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
        Question(
            "queue.late",
            "200 timers run out together, among 10,000 keys with an hour to live. The server is "
            "idle. How many `expired` events arrive within a second?",
            ["All 200", "About half", "A small fraction"],
            "A small fraction",
            "Redis finds expired keys by looking at a few keys at a time. It does not hurry "
            "while few of those have expired.",
        ),
    ],
)
