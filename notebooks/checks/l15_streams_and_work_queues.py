"""Lesson 15: streams and work queues."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from redis import ReadOnlyError, Redis, ResponseError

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
    expect,
    expect_refusal,
    expect_yes,
    number,
    round_trips,
    under_pressure,
)

# Not the notebook's names, so that an answer must use its arguments.
ORDERS, PACKERS, PACKED = "shop:paid-orders", "night-packers", "shop:packed"
POINTS = "shop:points:ed"
MINUTE = 60_000


def _add(r: Redis, *ids: str) -> None:
    """Each entry's order is its id, so that a message can name either."""
    for id in ids:
        r.xadd(ORDERS, {"order": id}, id=id)


def _read(r: Redis, count: int, group: str = PACKERS) -> list[str]:
    reply: Any = r.xreadgroup(group, "Ed", {ORDERS: ">"}, count) if count else []
    return [id for _, entries in reply for id, _ in entries]


def _open(r: Redis, jobs: int, idle_minutes: Sequence[int] = ()) -> None:
    """The jobs are 1-0, 2-0 and so on. Ed has the first ones, and has held them for so long."""
    r.xgroup_create(ORDERS, PACKERS, "0", mkstream=True)
    _add(r, *(f"{n + 1}-0" for n in range(jobs)))
    for id, minutes in zip(_read(r, len(idle_minutes)), idle_minutes, strict=True):
        r.xclaim(ORDERS, PACKERS, "Ed", 0, [id], idle=minutes * MINUTE, justid=True)


def _pending(r: Redis) -> dict[str, str]:
    entries: Any = r.xpending_range(ORDERS, PACKERS, "-", "+", 100)
    return {entry["message_id"]: entry["consumer"] for entry in entries}


def _stored(r: Redis) -> list[str]:
    entries: Any = r.xrange(ORDERS)
    return [id for id, _ in entries]


def _groups(r: Redis) -> list[str]:
    groups: Any = r.xinfo_groups(ORDERS) if r.exists(ORDERS) else []
    return sorted(group["name"] for group in groups)


# stream.group


def ensure_group(r: Redis, stream: str, group: str) -> None:
    try:
        r.xgroup_create(stream, group, id="0", mkstream=True)
    except ResponseError as error:
        if "BUSYGROUP" not in str(error):
            raise


def a_missing_stream_is_made_empty(r: Redis, ensure_group: Answer) -> None:
    ensure_group(r, ORDERS, PACKERS)
    expect(_groups(r), [PACKERS], "the stream's groups")
    expect(r.xlen(ORDERS), 0, "the number of entries in the new stream")


def each_new_group_starts_at_the_first_entry(r: Redis, ensure_group: Answer) -> None:
    _add(r, "1-0", "2-0")
    for group in (PACKERS, "mailers"):
        ensure_group(r, ORDERS, group)
        assert group in _groups(r), f"the group {group} was not made"
        expect(_read(r, 10, group), ["1-0", "2-0"], "what the new group reads")


def an_existing_group_is_left_alone(r: Redis, ensure_group: Answer) -> None:
    _open(r, 2, idle_minutes=[0])
    ensure_group(r, ORDERS, PACKERS)
    expect(_pending(r), {"1-0": "Ed"}, "what the group has read but not finished")
    expect(_read(r, 10), ["2-0"], "what the group reads next")


class _Replica(Redis):
    def execute_command(self, *args: Any, **options: Any) -> Any:
        raise ReadOnlyError("You can't write against a read only replica.")


def other_errors_are_not_hidden(r: Redis, ensure_group: Answer) -> None:
    with suppress(ReadOnlyError):
        ensure_group(_Replica(connection_pool=r.connection_pool), ORDERS, PACKERS)
        assert r.exists(ORDERS), "a read-only server refused the group, and that error was hidden"
    r.set(ORDERS, "mug")
    expect_refusal(partial(ensure_group, r, ORDERS, PACKERS), "a key with a string", ResponseError)


def starters(ensure_group: Answer) -> Races:
    def the_group_gets_the_order(run: Run) -> None:
        if "Checkout" in run.results and run.results.keys() & {"Ana", "Bo"}:
            expect(_groups(run.r), [PACKERS], "the stream's groups")
            assert _read(run.r, 1), "an order arrived meanwhile, and the group will never get it"

    checkout = {"Checkout": lambda r: r.xadd(ORDERS, {"order": "1001"})}
    clients, rules = crowd(2, ensure_group, ORDERS, PACKERS) | checkout, [the_group_gets_the_order]
    yield Race("2 workers start as an order arrives", clients, rules=rules, crashes=True)


# stream.work


def work(r: Redis, stream: str, group: str, name: str, idle_ms: int, handle: Callable) -> bool:
    entries = r.xautoclaim(stream, group, name, idle_ms, count=1)[1]
    if not entries:
        reply: Any = r.xreadgroup(group, name, {stream: ">"}, count=1)
        entries = reply[0][1] if reply else []
    for entry_id, fields in entries:
        handle(fields)
        r.xack(stream, group, entry_id)
    return bool(entries)


def _pack_one(r: Redis, work: Answer, name: str, idle_minutes: int = 1) -> Any:
    def pack(fields: Any) -> None:
        assert isinstance(fields, dict), "`handle` takes the entry's fields, which are a dict"
        r.zincrby(PACKED, 1, fields["order"])

    return work(r, ORDERS, PACKERS, name, idle_minutes * MINUTE, pack)


def _packed(r: Redis) -> list[str]:
    counts: Any = r.zrange(PACKED, 0, -1, withscores=True)
    return sorted(id for id, times in counts for _ in range(int(times)))


def each_call_does_one_job(r: Redis, work: Answer) -> None:
    _open(r, 2)
    r.xgroup_create(ORDERS, "mailers", "0")
    for done in (["1-0"], ["1-0", "2-0"]):
        expect_yes(_pack_one(r, work, "Ana"), True, "the answer while jobs are waiting")
        expect(_packed(r), done, "the list of jobs handled")
        expect(list(_pending(r)), [], "the pending list, once a job is done,")
    expect(_stored(r), ["1-0", "2-0"], "the stream, which another group has yet to read,")


def it_does_not_wait_for_a_job(r: Redis, work: Answer) -> None:
    _open(r, 0)
    with round_trips() as trips:
        expect_yes(_pack_one(r, work, "Ana"), False, "the answer when there is no job")
    words = {word for trip in trips for command in trip for word in command}
    assert "BLOCK" not in words, "with no job left, it waited for one: leave out `block`"


def abandoned_jobs_come_first_whoever_had_them(r: Redis, work: Answer) -> None:
    _open(r, 3, idle_minutes=[2, 2])
    for name, done in {"Ed": ["1-0"], "Ana": ["1-0", "2-0"], "Bo": ["1-0", "2-0", "3-0"]}.items():
        expect_yes(_pack_one(r, work, name), True, "the answer while jobs are waiting")
        what = f"Ed abandoned 1-0 and 2-0. After {name}'s call, the list of jobs handled"
        expect(_packed(r), done, what)
    expect(list(_pending(r)), [], "the pending list, once every job is done,")


def a_job_is_left_alone_until_it_is_idle(r: Redis, work: Answer) -> None:
    _open(r, 2, idle_minutes=[4, 6])
    for name in ("Ana", "Bo", "Ed"):
        _pack_one(r, work, name, idle_minutes=5)
    what = "with a limit of 5 minutes, 1-0 idle for 4 and 2-0 for 6, the list of jobs handled"
    expect(_packed(r), ["2-0"], what)


def a_failed_job_stays_pending_in_its_worker_s_name(r: Redis, work: Answer) -> None:
    def fail(fields: Any) -> None:
        raise OSError("the label printer is jammed")

    _open(r, 2, idle_minutes=[2])
    for name in ("Cy", "Di"):
        with suppress(OSError):
            work(r, ORDERS, PACKERS, name, MINUTE, fail)
    expect(_pending(r), {"1-0": "Cy", "2-0": "Di"}, "the pending list, after `handle` raised,")


def packers(work: Answer) -> Races:
    def no_job_is_lost(run: Run) -> None:
        safe = [*_packed(run.r), *_pending(run.r), *_read(run.r, 1)]
        assert "1-0" in safe, "the job was never handled, and is no longer pending"

    def each_job_is_handled_once(run: Run) -> None:
        expect(_packed(run.r), ["1-0", "2-0", "3-0"], "the list of jobs handled")

    for kind, idle in {"a new": [], "an abandoned": [2]}.items():
        ana, setup = calls(_pack_one, Ana=(work, "Ana")), partial(_open, jobs=1, idle_minutes=idle)
        yield Race(f"1 worker, {kind} job", ana, setup, [no_job_is_lost], crashes=True)
    team = calls(_pack_one, Ana=(work, "Ana"), Bo=(work, "Bo"), Cy=(work, "Cy"))
    setup = partial(_open, jobs=3, idle_minutes=[2, 2])
    yield Race("3 workers, 3 jobs, 2 abandoned", team, setup, [each_job_is_handled_once])


# stream.credit

CREDIT = """
if redis.call('SADD', KEYS[2], ARGV[1]) == 1 then
    redis.call('INCRBY', KEYS[1], ARGV[2])
end
"""


def credit(r: Redis, key: str, order_id: str, points: int) -> None:
    r.eval(CREDIT, 2, key, f"{key}:orders", order_id, points)


def each_order_counts_once(r: Redis, credit: Answer) -> None:
    steps = [("1001", 10, 10), ("1001", 10, 10), ("1003", 10, 20), ("1001", 10, 20)]
    steps += [("1002", 5, 25), ("100", 1, 26), ("0100", 1, 27), ("A-7", 1, 28)]
    for order, points, total in steps:
        credit(r, POINTS, order, points)
        expect(number(r, POINTS), total, f"the balance after this delivery of order {order}")


def _let_every_ttl_run_out(r: Redis) -> None:
    for key in [key for key in r.scan_iter() if r.ttl(key) >= 0]:
        r.delete(key)


def a_late_repeat_adds_nothing(r: Redis, credit: Answer) -> None:
    r.set(POINTS, 100)
    credit(r, POINTS, "1001", 10)
    _let_every_ttl_run_out(r)
    credit(r, POINTS, "1001", 10)
    expect(number(r, POINTS), 110, "the balance after a repeat, when every TTL had run out,")
    for order in range(2000, 2110):
        credit(r, POINTS, str(order), 1)
    credit(r, POINTS, "1001", 10)
    expect(number(r, POINTS), 220, "the balance after 110 orders, and a repeat of an older one,")


def deliveries(credit: Answer) -> Races:
    def race(title: str, orders: dict[str, str], **faults: Any) -> Race:
        def each_order_is_credited_once(run: Run) -> None:
            for name in run.dead:
                _let_every_ttl_run_out(run.r)  # such as that of a lock that the dead worker held
                credit(run.r, POINTS, orders[name], 10)
            when = "after the dead worker's job is delivered again" if run.dead else "at the end"
            expect(number(run.r, POINTS), 10 * len(set(orders.values())), f"the balance {when}")

        clients = calls(credit, **{name: (POINTS, order, 10) for name, order in orders.items()})
        return Race(title, clients, rules=[each_order_is_credited_once], **faults)

    yield race("1 order of 10 points", {"Ana": "1001", "Bo": "1001"}, crashes=True, lapses="*")
    yield race("2 orders of 10 points", {"Ana": "1001", "Bo": "1001", "Cy": "1002"})


def a_busy_balance_is_still_credited(r: Redis, credit: Answer) -> None:
    call = partial(credit, r, POINTS, "1001", 5000)
    if under_pressure(call, lambda: r.incr(POINTS), gave_up=...) is not ...:
        assert number(r, POINTS) >= 5000, "the points were dropped because the key was busy"


# stream.trim


def trim(r: Redis, stream: str) -> None:
    def pair(id: str) -> tuple[int, int]:
        ms, counter = id.split("-")
        return int(ms), int(counter)

    needed = []
    for group in r.xinfo_groups(stream):
        ms, counter = pair(group["last-delivered-id"])
        needed.append((ms, counter + 1))
        if oldest_pending := r.xpending(stream, group["name"])["min"]:
            needed.append(pair(oldest_pending))
    if needed:
        ms, counter = min(needed)
        r.xtrim(stream, minid=f"{ms}-{counter}", approximate=False)


def _progress(r: Redis, ids: Sequence[str], *groups: str) -> None:
    """A group has a letter for each entry that it has read: d for done, p for pending."""
    _add(r, *ids)
    for n, states in enumerate(groups):
        r.xgroup_create(ORDERS, name := f"group{n}", "0")
        for id, state in zip(_read(r, len(states), name), states, strict=True):
            if state == "d":
                r.xack(ORDERS, name, id)


def only_finished_entries_go(r: Redis, trim: Answer) -> None:
    ids = ["8-0", "9-9", "9-10", "9-11", "10-0"]  # in a different order as text
    cases = {
        "no group": [],
        "a group that has read nothing": [""],
        "a group that has finished 8-0 and 9-9": ["dd"],
        "a group that has finished them all": ["ddddd"],
        "9-9 and 9-10 pending": ["dpp"],
        "one group finished and one at the start": ["ddddd", ""],
        "one group at 9-9 and one at 9-10": ["dd", "ddd"],
        "one group at 9-10 and one at 9-9": ["ddd", "dd"],
        "one group at 10-0 and one with 9-9 pending": ["ddddd", "dpd"],
    }
    for case, groups in cases.items():
        r.delete(ORDERS)
        _progress(r, ids, *groups)
        trim(r, ORDERS)
        left = _stored(r)
        needed = [not groups or any(g[n : n + 1] != "d" for g in groups) for n in range(len(ids))]
        for n, id in enumerate(ids):
            assert id in left or not needed[n], f"with {case}, {id} is still needed, but is gone"
            assert id not in left or any(needed[: n + 1]), f"with {case}, {id} should be gone"
        expect(len(_groups(r)), len(groups), f"with {case}, the number of groups afterwards")


def a_long_stream_is_trimmed_in_full(r: Redis, trim: Answer) -> None:
    _open(r, 130)
    r.xack(ORDERS, PACKERS, *_read(r, 128))
    trim(r, ORDERS)
    expect(_stored(r), ["129-0", "130-0"], "what is left of 130 entries, with 128 finished,")


def trimmers(trim: Answer) -> Races:
    def an_unfinished_job_stays(run: Run) -> None:
        assert "2-0" in _stored(run.r), "2-0 was removed before anyone had finished it"

    others = {"Checkout": lambda r: _add(r, "2-0"), "Ed": lambda r: _read(r, 1, "group0")}
    clients, setup = crowd(1, trim, ORDERS) | others, lambda r: _progress(r, ["1-0"], "d")
    yield Race("a trim, a new order and a worker", clients, setup, [an_unfinished_job_stays])


LESSON = Lesson(
    "15_streams_and_work_queues",
    "Streams and work queues",
    minutes=40,
    exercises=[
        Exercise(
            "stream.group",
            "Make sure of the group",
            ensure_group,
            hints=[
                "Do not look first: another worker can create the group just after you look.",
                "Create it, with `id` and `mkstream`, and catch `redis.ResponseError`.",
                'If `"BUSYGROUP"` is in `str(error)`, the group is there, and all is well. '
                "Otherwise `raise`.",
            ],
            why="XGROUP CREATE tests and creates in one step, and leaves an existing group as it "
            "is. Only the error that says so is ignored.",
            scenarios=[
                a_missing_stream_is_made_empty,
                each_new_group_starts_at_the_first_entry,
                an_existing_group_is_left_alone,
                other_errors_are_not_hidden,
                starters,
            ],
        ),
        Exercise(
            "stream.work",
            "A worker that loses nothing",
            work,
            hints=[
                "There are three stages: get one entry, handle it, acknowledge it.",
                "Try `xautoclaim` with `count=1`: its entries are at index 1. If there are none, "
                "try `xreadgroup`, which gives `[]` or `[[stream, entries]]`.",
                "An entry is `(entry_id, fields)`. Call `handle(fields)`, and on the next line "
                "`xack`, with no `finally`: a job that failed must stay pending.",
            ],
            why="From the read until XACK the entry is pending, so a crash or an exception only "
            "delays it. A claim resets the idle time, so two workers cannot both win it.",
            scenarios=[
                each_call_does_one_job,
                it_does_not_wait_for_a_job,
                abandoned_jobs_come_first_whoever_had_them,
                a_job_is_left_alone_until_it_is_idle,
                a_failed_job_stays_pending_in_its_worker_s_name,
                packers,
            ],
        ),
        Exercise(
            "stream.credit",
            "Give the points once",
            credit,
            hints=[
                "Keep a record, in Redis, of the orders that have been credited.",
                "Record first, and a crash loses the points. Add first, and a crash doubles "
                "them. The two must be one step.",
                "In a script with two keys: if SADD of the order's id replies 1, call INCRBY.",
            ],
            why="The record and the points are written in one step, so every delivery finds "
            "both or neither. The set grows for ever, which is the price of 'however late'.",
            scenarios=[
                each_order_counts_once,
                a_late_repeat_adds_nothing,
                deliveries,
                a_busy_balance_is_still_credited,
            ],
        ),
        Exercise(
            "stream.trim",
            "Trim only what is finished",
            trim,
            hints=[
                "Find the first id that each group needs, and trim up to the lowest of those.",
                "It is `xpending(...)['min']`, or else the id just after `last-delivered-id`: "
                "after 9-10 comes 9-11. Compare ids as pairs of ints.",
                "Call `xinfo_groups` before `xpending`, so that an entry delivered in between "
                "is counted. End with `xtrim(stream, minid=..., approximate=False)`.",
            ],
            why="An entry goes from unread to pending to done. Looking in that same order, we "
            "cannot miss one on its way, and a stale answer only makes us keep too much.",
            scenarios=[only_finished_entries_go, a_long_stream_is_trimmed_in_full, trimmers],
        ),
    ],
    questions=[
        Question(
            "stream.start",
            "The stream holds 3 orders. We create a group with redis-py's defaults, and read "
            "from it. How many orders do we get?",
            ["3", "1", "0"],
            "0",
            "The default starting id is `$`, the end of the stream. The group will see only "
            "what is added from now on.",
        ),
        Question(
            "stream.twice",
            "Ana adds an order's 10 points, and dies before her XACK. Bo then claims whatever "
            "is pending. How many points does the customer end with?",
            ["0", "10", "20"],
            "20",
            "Redis knows only that the entry was never acknowledged. A worker that died before "
            "the work and one that died after it look the same.",
        ),
        Question(
            "stream.maxlen",
            "Order 1001 is pending, and 1002 is unread. We trim the stream to its newest entry, "
            "order 1003. Which orders can the group still get?",
            ["All three", "1001 and 1003", "1003"],
            "1003",
            "Trimming takes no notice of groups, and the pending list holds only ids, not the "
            "entries themselves.",
        ),
    ],
)
