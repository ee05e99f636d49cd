import json
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
import redis

from labsupport import wait_until
from labsupport.recipes.stream_worker import Job, Worker, ensure_group, trim

ORDERS, GROUP, DONE = "shop:{orders}", "packers", "shop:done"


def worker(r, handle, name="ana", **options):
    return Worker(r, ORDERS, GROUP, name, handle, **options)


def add(r, count):
    return [r.xadd(ORDERS, {"order": n}, id=f"{n}-0") for n in range(1, count + 1)]


def age(r, *ids):
    """As if these entries had been pending for an hour."""
    r.xclaim(ORDERS, GROUP, "gone", 0, ids, idle=3_600_000, justid=True)


def fail(job):
    raise RuntimeError("no such address")


def retried_and_then_buried(r):
    add(r, 2)
    seen = []

    def handle(job):
        seen.append(job)
        assert job.id != "1-0"

    packer = worker(r, handle, max_deliveries=2)
    assert [packer.step() for _ in range(3)] == [True, True, False]
    for _ in range(2):
        age(r, "1-0")
        assert packer.step()
    first, second = {"order": "1"}, {"order": "2"}
    assert seen == [Job("1-0", first, 1), Job("2-0", second, 1), Job("1-0", first, 2)]
    [(_, letter)] = r.xrange(packer.dead_letters)
    group, id, fields = (r.get_encoder().decode(value, force=True) for value in letter.values())
    assert (group, id, json.loads(fields)) == (GROUP, "1-0", first)
    assert trim(r, ORDERS) == 2


@pytest.mark.parametrize("decode", [True, False])
def test_a_failing_job_is_retried_and_then_buried(lab, decode, caplog):
    retried_and_then_buried(lab.client(decode_responses=decode))
    assert "job 1-0 failed on delivery 2" in caplog.text


def test_on_a_cluster(cluster):
    retried_and_then_buried(cluster)
    with pytest.raises(ValueError, match="hash tag"):
        Worker(cluster, "shop:orders", GROUP, "ana", print)


def test_an_abandoned_job_is_found_behind_many_that_are_in_hand(r):
    ids, seen = add(r, 35), []
    packer = worker(r, seen.append)
    r.xreadgroup(GROUP, "bo", {ORDERS: ">"})
    age(r, ids[-1])
    assert packer.step() and not packer.step(block_ms=0)
    assert [job.id for job in seen] == ids[-1:]


def test_a_job_that_was_trimmed_away_is_reported(r, caplog):
    add(r, 1)
    packer = worker(r, fail)
    packer.step()
    age(r, "1-0")
    r.xdel(ORDERS, "1-0")
    assert not packer.step()
    assert "job 1-0 was removed" in caplog.text


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_a_handler_that_would_not_run_is_refused_and_nothing_is_lost(r, never_runs):
    add(r, 2)
    with pytest.raises(TypeError, match="plain function"):
        worker(r, never_runs).run(Event())
    assert trim(r, ORDERS) == 0


@pytest.mark.real
@pytest.mark.slow
def test_a_wait_may_be_longer_than_the_socket_timeout(real_lab):
    with redis.Redis(**real_lab.launch().options, socket_timeout=1) as r:
        connection = r.client_id()
        assert not worker(r, fail).step(block_ms=1500)
        assert r.client_id() == connection


def test_a_group_that_is_gone_starts_again(r, caplog):
    packer = worker(r, (seen := []).append)
    r.delete(ORDERS)
    add(r, 1)
    assert packer.step() and seen == [Job("1-0", {"order": "1"}, 1)]
    assert "packers is gone" in caplog.text


def test_a_new_worker_forgets_idle_names_that_hold_no_job(r):
    def names_after_a_new_worker():
        worker(r, print, "cy", idle_ms=1)
        return [consumer["name"] for consumer in r.xinfo_consumers(ORDERS, GROUP)]

    add(r, 2)
    assert worker(r, fail, "ana").step() and worker(r, print, "bo").step()
    wait_until(lambda: names_after_a_new_worker() == ["ana"])
    assert r.xpending(ORDERS, GROUP)["pending"] == 1


def test_run_makes_one_round_trip_for_each_job(lab, r):
    stop = Event()
    packer = worker(r, lambda job: job.id == "5-0" and stop.set())
    add(r, 5)
    with lab.round_trips() as trips:
        packer.run(stop)
    assert len(trips) == 5 + 1 and trim(r, ORDERS) == 5


def test_run_works_until_it_is_stopped(r):
    stop = Event()
    with ThreadPoolExecutor(1) as threads:
        running = threads.submit(worker(r, lambda job: stop.set()).run, stop)
        add(r, 1)
        try:
            running.result(timeout=20)
        finally:
            stop.set()
    assert r.xpending(ORDERS, GROUP)["pending"] == 0


@pytest.mark.parametrize("option", ["idle_ms", "max_deliveries"])
@pytest.mark.parametrize("bad", [0, -1, 1.5, True])
def test_a_bad_option_is_refused(r, option, bad):
    with pytest.raises(ValueError):
        worker(r, print, **{option: bad})
    assert not r.exists(ORDERS)


def test_ensure_group_hides_no_other_error(r):
    r.set(ORDERS, 1)
    with pytest.raises(redis.ResponseError):
        ensure_group(r, ORDERS, GROUP)


# One kind of fault at a time: together they make too many orders for a busy machine.
@pytest.mark.parametrize("faults", [["crashes"], ["lost_replies", "resends"]], ids="-".join)
def test_no_job_is_lost_to_crashes_lost_replies_or_trimming(lab, faults):
    def pack(r):
        return worker(r, lambda job: r.sadd(DONE, job.id))

    def the_job_is_done_in_the_end(run):
        for pending in run.r.xpending_range(ORDERS, GROUP, "-", "+", 10):
            age(run.r, pending["message_id"])
        pack(run.r).step()
        assert run.r.smembers(DONE) == {"1-0"}

    made = {}
    race = lab.race(
        {"Ana": lambda r: made["worker"].step(), "Trimmer": lambda r: trim(r, ORDERS)},
        setup=lambda r: (add(r, 1), made.update(worker=pack(r))),
        rules=[the_job_is_done_in_the_end],
        **dict.fromkeys(faults, True),
    )
    assert race.check().status == "passed"


def test_a_dead_letter_is_filed_once(lab):
    def setup(r):
        add(r, 1)
        worker(r, fail).step()
        age(r, "1-0")

    def it_is_in_one_place(run):
        assert run.r.xlen(f"{ORDERS}:dead") + run.r.xpending(ORDERS, GROUP)["pending"] == 1

    clients = {"Ana": lambda r: worker(r, fail, max_deliveries=1).step()}
    faults = {"crashes": True, "lost_replies": True, "resends": True}
    race = lab.race(clients, setup=setup, always=[it_is_in_one_place], **faults)
    assert race.check().status == "passed"


def test_trim_spares_what_a_rewound_group_will_read_again(r):
    for n in (1, 2, 3):
        r.xadd("shop:replay", {"order": n}, id=f"{n}-0")
    r.xgroup_create("shop:replay", "packers", "2-0")
    r.xreadgroup("packers", "Ana", {"shop:replay": ">"})
    r.xgroup_setid("shop:replay", "packers", "1-0")
    assert trim(r, "shop:replay") == 1


@pytest.mark.parametrize("options", [{"protocol": 2}, {"protocol": 3}, {"legacy_responses": False}])
def test_each_shape_of_reply_is_understood(lab, options):
    r, jobs = lab.client(**options), []
    ana = worker(r, jobs.append)
    add(r, 2)
    r.xreadgroup(GROUP, "gone", {ORDERS: ">"}, count=1)
    age(r, "1-0")
    assert [ana.step() for _ in range(3)] == [True, True, False]
    assert [(job.id, job.fields) for job in jobs] == [(f"{n}-0", {"order": f"{n}"}) for n in (1, 2)]
    assert trim(r, ORDERS) == 2
