"""Lesson 15: streams and work queues."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from redis import ReadOnlyError, Redis, ResponseError

from labsupport.checking import (
    Exercise,
    Lesson,
    Question,
    expect,
    expect_refusal,
    under_pressure,
    yes,
)
from labsupport.race import Race, Run, round_trips
from labsupport.recipes.stream_worker import ensure_group, trim

# Not the notebook's names, so that an answer must use its arguments.
ORDERS, PACKERS, PACKED = "shop:paid-orders", "night-packers", "shop:packed"
POINTS = "shop:points:ed"
MINUTE = 60_000


def _add(r: Redis, *ids: str) -> None:
    """Each entry's order is its id, so that a message can name either."""
    for id in ids:
        r.xadd(ORDERS, {"order": id}, id=id)


def _open(r: Redis, *ids: str) -> None:
    r.xgroup_create(ORDERS, PACKERS, "0", mkstream=True)
    _add(r, *ids)


def _read(r: Redis, count: int, group: str = PACKERS) -> list[str]:
    reply: Any = r.xreadgroup(group, "Cy", {ORDERS: ">"}, count) if count else []
    return [id for _, entries in reply for id, _ in entries]


def _pending(r: Redis) -> list[str]:
    entries: Any = r.xpending_range(ORDERS, PACKERS, "-", "+", 100)
    return [entry["message_id"] for entry in entries]


def _age(r: Redis, id: str, idle_ms: int) -> None:
    r.xclaim(ORDERS, PACKERS, "Cy", 0, [id], idle=idle_ms, justid=True)


def _stored(r: Redis) -> list[str]:
    entries: Any = r.xrange(ORDERS)
    return [id for id, _ in entries]


# stream.group


def _expect_groups(r: Redis, *names: str) -> None:
    groups: Any = r.xinfo_groups(ORDERS) if r.exists(ORDERS) else []
    expect(sorted(group["name"] for group in groups), sorted(names), "the stream's groups")


def it_works_before_the_first_order(r: Redis, ensure_group: Any) -> None:
    ensure_group(r, ORDERS, PACKERS)
    _expect_groups(r, PACKERS)
    expect(r.xlen(ORDERS), 0, "the number of entries in the new stream")


def a_new_group_starts_at_the_first_entry(r: Redis, ensure_group: Any) -> None:
    _add(r, "1-0", "2-0")
    ensure_group(r, ORDERS, PACKERS)
    ensure_group(r, ORDERS, "mailers")
    _expect_groups(r, PACKERS, "mailers")
    expect(_read(r, 10), ["1-0", "2-0"], "what the new group reads")


def an_existing_group_is_left_alone(r: Redis, ensure_group: Any) -> None:
    _open(r, "1-0", "2-0")
    _read(r, 1)
    ensure_group(r, ORDERS, PACKERS)
    expect(_pending(r), ["1-0"], "the list of entries that the group has read but not finished")
    expect(_read(r, 10), ["2-0"], "what the group reads next")


class _Replica(Redis):
    def execute_command(self, *args: Any, **options: Any) -> Any:
        raise ReadOnlyError("You can't write against a read only replica.")


def other_errors_are_not_hidden(r: Redis, ensure_group: Any) -> None:
    with suppress(ReadOnlyError):
        ensure_group(_Replica(connection_pool=r.connection_pool), ORDERS, PACKERS)
        assert r.exists(ORDERS), "a read-only server refused the group, and that error was hidden"
    r.set(ORDERS, "mug")
    call = partial(ensure_group, r, ORDERS, PACKERS)
    expect_refusal(call, "a key that holds a string", ResponseError)


def starters(ensure_group: Any) -> Iterator[Race]:
    def the_group_exists(run: Run) -> None:
        if run.results:
            _expect_groups(run.r, PACKERS)

    def the_group_gets_the_order(run: Run) -> None:
        assert _read(run.r, 1), "an order arrived meanwhile, and the group will never get it"

    def start(r: Redis) -> None:
        ensure_group(r, ORDERS, PACKERS)

    clients = {"Ana": start, "Bo": start}
    yield Race("2 workers start at once", clients, rules=[the_group_exists], crashes=True)
    arrival = {"Ana": start, "Checkout": lambda r: r.xadd(ORDERS, {"order": "1001"})}
    yield Race("a worker starts as an order arrives", arrival, rules=[the_group_gets_the_order])


# stream.work


def work(
    r: Redis, stream: str, group: str, name: str, idle_ms: int, handle: Callable[[dict], object]
) -> bool:
    reply: Any = r.xautoclaim(stream, group, name, idle_ms, count=1)
    entries = reply[1]
    if not entries:
        reply = r.xreadgroup(group, name, {stream: ">"}, count=1)
        if not reply:
            return False
        entries = reply[0][1]
    entry_id, fields = entries[0]
    handle(fields)
    r.xack(stream, group, entry_id)
    return True


def _abandon(r: Redis, ids: Sequence[str], abandoned: int) -> None:
    _open(r, *ids)
    for id in _read(r, abandoned):
        _age(r, id, 2 * MINUTE)


def _packer(work: Any, name: str, idle_ms: int = MINUTE) -> Callable[[Redis], Any]:
    def pack(r: Redis, fields: Any) -> None:
        assert isinstance(fields, dict), "`handle` takes the entry's fields, which are a dict"
        r.rpush(PACKED, fields["order"])

    def handle_one(r: Redis) -> Any:
        return work(r, ORDERS, PACKERS, name, idle_ms, partial(pack, r))

    return handle_one


def _packed(r: Redis) -> Any:
    return r.lrange(PACKED, 0, -1)


def each_call_does_one_job(r: Redis, work: Any) -> None:
    _open(r, "1-0", "2-0")
    for done in (["1-0"], ["1-0", "2-0"]):
        expect(yes(_packer(work, "Ana")(r)), True, "the answer while jobs are waiting")
        expect(_packed(r), done, "the list of jobs handled")
        expect(_pending(r), [], "the pending list, once a job is done,")
    with round_trips() as trips:
        expect(yes(_packer(work, "Ana")(r)), False, "the answer when no job is left")
    words = {word for trip in trips for command in trip for word in command}
    assert not words & {"BLOCK", b"BLOCK"}, "with no job left, it waited for one: leave out `block`"
    expect(_stored(r), ["1-0", "2-0"], "the stream, which other groups may yet read,")


def abandoned_jobs_come_first(r: Redis, work: Any) -> None:
    _abandon(r, ["1-0", "2-0", "3-0"], abandoned=2)
    for done in (["1-0"], ["1-0", "2-0"], ["1-0", "2-0", "3-0"]):
        expect(yes(_packer(work, "Ana")(r)), True, "the answer while jobs are waiting")
        expect(_packed(r), done, "the list of jobs handled, with 1-0 and 2-0 abandoned,")
    expect(_pending(r), [], "the pending list, once every job is done,")


def a_job_in_hand_is_left_alone(r: Redis, work: Any) -> None:
    _abandon(r, ["1-0", "2-0"], abandoned=2)
    _age(r, "1-0", 4 * MINUTE)
    _age(r, "2-0", 6 * MINUTE)
    for _ in range(2):
        _packer(work, "Ana", 5 * MINUTE)(r)
    what = "with a limit of 5 minutes, 1-0 idle for 4 and 2-0 for 6, the list of jobs handled"
    expect(_packed(r), ["2-0"], what)


def a_job_that_fails_stays_pending(r: Redis, work: Any) -> None:
    def fail(fields: Any) -> None:
        raise OSError("the label printer is jammed")

    _open(r, "1-0")
    for name in ("Ana", "Di"):  # Ana reads it, and Di claims it
        with suppress(OSError):
            work(r, ORDERS, PACKERS, name, MINUTE, fail)
        expect(_pending(r), ["1-0"], "the pending list, after `handle` raised,")
        owners: Any = r.xpending_range(ORDERS, PACKERS, "-", "+", 1)
        expect(owners[0]["consumer"], name, "the job's owner")
        _packer(work, name)(r)
        assert not _packed(r), "a job that failed was taken again before it had been idle"
        _age(r, "1-0", 2 * MINUTE)
    _packer(work, "Cy")(r)  # `_age` has left it with Cy
    assert _packed(r), "a worker passed over an idle job that was pending in its own name"


def packers(work: Any) -> Iterator[Race]:
    def no_job_is_lost(run: Run) -> None:
        safe = _packed(run.r) + _pending(run.r) + _read(run.r, 1)
        assert "1-0" in safe, "the job was never handled, and is no longer pending"

    def each_job_is_handled_once(run: Run) -> None:
        expect(sorted(_packed(run.r)), ["1-0", "2-0"], "the list of jobs handled")

    ana, bo = _packer(work, "Ana"), _packer(work, "Bo")
    for abandoned, kind in enumerate(["a new", "an abandoned"]):
        setup = partial(_abandon, ids=["1-0"], abandoned=abandoned)
        yield Race(f"1 worker, {kind} job", {"Ana": ana}, setup, [no_job_is_lost], crashes=True)
    for abandoned in (1, 2):
        setup = partial(_abandon, ids=["1-0", "2-0"], abandoned=abandoned)
        title = f"2 workers, 2 jobs, {abandoned} abandoned"
        yield Race(title, {"Ana": ana, "Bo": bo}, setup, [each_job_is_handled_once])


# stream.credit

CREDIT = """
local balance, credited = KEYS[1], KEYS[2]
local order, points = ARGV[1], ARGV[2]
if redis.call('SADD', credited, order) == 1 then
    redis.call('INCRBY', balance, points)
end
"""


def credit(r: Redis, key: str, order_id: str, points: int) -> None:
    r.eval(CREDIT, 2, key, f"{key}:orders", order_id, points)


def _expect_points(r: Redis, points: int, when: str) -> None:
    expect(r.get(POINTS) or "0", str(points), f"the balance {when}")


def each_order_counts_once(r: Redis, credit: Any) -> None:
    steps = [("1001", 10, 10), ("1001", 10, 10), ("1003", 10, 20), ("1001", 10, 20)]
    steps += [("1002", 5, 25), ("100", 1, 26), ("0100", 1, 27), ("A-7", 1, 28)]
    for order, points, total in steps:
        credit(r, POINTS, order, points)
        _expect_points(r, total, f"after this delivery of order {order}")


def _let_every_ttl_run_out(r: Redis) -> None:
    for key in [key for key in r.scan_iter() if r.ttl(key) >= 0]:
        r.delete(key)


def a_late_repeat_adds_nothing(r: Redis, credit: Any) -> None:
    r.set(POINTS, 100)
    credit(r, POINTS, "1001", 10)
    _let_every_ttl_run_out(r)
    credit(r, POINTS, "1001", 10)
    _expect_points(r, 110, "after a repeat that came when every TTL had run out")
    for order in range(2000, 2110):
        credit(r, POINTS, str(order), 1)
    credit(r, POINTS, "1001", 10)
    _expect_points(r, 220, "after 110 orders of 1 point, and then a repeat of an older one,")


def deliveries(credit: Any) -> Iterator[Race]:
    def race(title: str, crashes: bool, **orders: str) -> Race:
        def each_order_is_credited_once(run: Run) -> None:
            for name in run.dead:
                _let_every_ttl_run_out(run.r)  # such as that of a lock that the dead worker held
                credit(run.r, POINTS, orders[name], 10)
            when = "after the dead worker's job is delivered again" if run.dead else "at the end"
            _expect_points(run.r, 10 * len(set(orders.values())), when)

        clients = {name: lambda r, o=o: credit(r, POINTS, o, 10) for name, o in orders.items()}
        return Race(title, clients, {}, [each_order_is_credited_once], crashes=crashes, lapses="*")

    yield race("1 order worth 10 points", crashes=True, Ana="1001")
    yield race("1 order in 2 workers", crashes=True, Ana="1001", Bo="1001")
    yield race("2 orders", crashes=False, Ana="1001", Bo="1002")


def a_busy_balance_is_still_credited(r: Redis, credit: Any) -> None:
    call = partial(credit, r, POINTS, "1001", 5000)
    if under_pressure(call, lambda: r.incr(POINTS), gave_up=...) is not ...:
        assert int(r.get(POINTS) or 0) >= 5000, "the points were dropped because the key was busy"


# stream.trim

IDS = ["8-0", "9-9", "9-10", "9-11", "10-0"]  # in a different order as text


def _group(r: Redis, name: str, states: str) -> None:
    """One letter for each entry read: d for done, p for pending."""
    r.xgroup_create(ORDERS, name, "0")
    for id, state in zip(_read(r, len(states), name), states, strict=True):
        if state == "d":
            r.xack(ORDERS, name, id)


def only_finished_entries_go(r: Redis, trim: Any) -> None:
    cases = {
        "no group": ([], 0),
        "a group that has read nothing": ([""], 0),
        "a group that has finished 8-0 and 9-9": (["dd"], 2),
        "a group that has finished them all": (["ddddd"], 5),
        "9-9 and 9-10 pending": (["dpp"], 1),
        "one group finished and one at the start": (["ddddd", ""], 0),
        "one group at 9-9 and one at 9-10": (["dd", "ddd"], 2),
        "one group at 9-10 and one at 9-9": (["ddd", "dd"], 2),
        "one group at 10-0 and one with 9-9 pending": (["ddddd", "dpd"], 1),
    }
    for case, (groups, finished) in cases.items():
        r.delete(ORDERS)
        _add(r, *IDS)
        for number, states in enumerate(groups):
            _group(r, f"group{number}", states)
        trim(r, ORDERS)
        left = _stored(r)
        for n, id in enumerate(IDS):
            needed = not groups or any(states[n : n + 1] != "d" for states in groups)
            assert id in left or not needed, (
                f"entry {id} was removed, but is still needed (with {case})"
            )
            assert id not in left or n >= finished, (
                f"entry {id} is finished, but was kept (with {case})"
            )
        kept: Any = r.xinfo_groups(ORDERS) if r.exists(ORDERS) else []
        expect(len(kept), len(groups), f"with {case}, the number of groups afterwards")


def a_long_stream_is_trimmed_in_full(r: Redis, trim: Any) -> None:
    ids = [f"{n}-0" for n in range(1, 131)]
    _open(r, *ids)
    r.xack(ORDERS, PACKERS, *_read(r, 128))
    trim(r, ORDERS)
    expect(_stored(r), ids[128:], "what is left of 130 entries, of which 128 are finished,")


def trimmers(trim: Any) -> Iterator[Race]:
    def race(title: str, stored: list[str], rival: Callable[[Redis], object]) -> Race:
        def setup(r: Redis) -> None:
            _add(r, *stored)
            _group(r, PACKERS, "d")

        def an_unfinished_job_stays(run: Run) -> None:
            assert "2-0" in _stored(run.r), "2-0 was removed before anyone had finished it"

        clients = {"Ana": lambda r: trim(r, ORDERS), "Cy": rival}
        return Race(title, clients, setup, [an_unfinished_job_stays])

    yield race("a trim while a worker reads", ["1-0", "2-0"], partial(_read, count=1))
    yield race("a trim while an order arrives", ["1-0"], lambda r: _add(r, "2-0"))


LESSON = Lesson(
    "15_streams_and_work_queues",
    "Streams and work queues",
    minutes=50,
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
                it_works_before_the_first_order,
                a_new_group_starts_at_the_first_entry,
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
                abandoned_jobs_come_first,
                a_job_in_hand_is_left_alone,
                a_job_that_fails_stays_pending,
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
