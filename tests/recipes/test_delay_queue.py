import math
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from unittest.mock import Mock

import pytest

from labsupport import wait_until
from labsupport.recipes import delay_queue
from labsupport.recipes.delay_queue import DelayQueue, claim

NAME = "shop:unpaid"
DUE, AGAIN = "shop:{unpaid}:due", "shop:{unpaid}:again"


def let_pass(r, seconds):
    """The server's clock cannot be moved on, so move every deadline back."""
    for job_id in r.zrange(DUE, 0, -1):
        r.zincrby(DUE, -seconds, job_id)
    for job_id, next_run in r.hgetall(AGAIN).items():
        at, payload = next_run.split(" ", 1)
        r.hset(AGAIN, job_id, f"{float(at) - seconds} {payload}")


def ids(jobs):
    return [job.id for job in jobs]


@contextmanager
def working(queue, handler, **options):
    stop = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        worker = thread.submit(queue.work, handler, stop, poll=0.005, **options)
        try:
            yield
        finally:
            stop.set()
            worker.result()


def live_a_life(r):
    queue = DelayQueue(r, NAME, max_attempts=2)
    assert queue.claim() == []
    assert queue.schedule_many([("b", -1, "café"), ("a", -2, ""), ("later", 900, "")]) == 3
    a, b = queue.claim()
    assert (a.id, b.id, b.payload, b.attempt) == ("a", "b", "café", 1)
    assert queue.ack(a) == 1
    assert queue.retry(b, -1) and queue.retry(*queue.claim(), -1)
    assert queue.dead_letters() == {"b": "café"}
    assert queue.cancel("later") and queue.cancel("b") and not queue.cancel("b")
    assert r.exists(*queue.keys) == 0


@pytest.mark.parametrize("decode", [True, False])
def test_jobs_live_and_leave_no_key_behind(lab, decode):
    live_a_life(r := lab.client(decode_responses=decode))
    r.zadd("shop:bare", {"a": 1})
    assert claim(r, "shop:bare", 1, 30, 5) == ["a"]


def test_it_works_on_a_cluster(cluster):
    live_a_life(cluster)


def test_a_hash_tag_in_the_name_is_kept(r):
    assert DelayQueue(r, "shop:{sale}:unpaid").keys[0] == "shop:{sale}:unpaid:due"


def test_more_jobs_than_fit_one_script(r, monkeypatch):
    monkeypatch.setattr(delay_queue, "BULK", 4)
    queue = DelayQueue(r, NAME)
    assert queue.schedule_many((f"{n}", -100 + n, "") for n in range(10)) == 10
    jobs = queue.claim(10)
    assert ids(jobs) == list("0123456789")
    assert queue.ack(*jobs) == 10


@pytest.mark.parametrize(
    "call",
    [
        lambda r: DelayQueue(r, NAME, lease=0),
        lambda r: DelayQueue(r, NAME, lease=math.inf),
        lambda r: DelayQueue(r, NAME, max_attempts=1.0),
        lambda r: DelayQueue(r, NAME).claim(0),
        lambda r: DelayQueue(r, NAME).claim(-1),
        lambda r: DelayQueue(r, NAME).claim(True),
        lambda r: DelayQueue(r, NAME).schedule("", 1),
        lambda r: DelayQueue(r, NAME).schedule("a", "1"),
        lambda r: DelayQueue(r, NAME).schedule("a", 1, {"not": "text"}),
        lambda r: DelayQueue(r, NAME).schedule_many([("a", 1, ""), ("b", math.nan, "")]),
        lambda r: DelayQueue(r, NAME).work(print, threading.Event(), batch=0),
        lambda r: DelayQueue(r, NAME).work(print, threading.Event(), poll=0),
        lambda r: claim(r, DUE, 0, 30, -1),
        lambda r: claim(r, DUE, 0, 0, 1),
    ],
)
def test_a_bad_argument_writes_nothing(r, call):
    with pytest.raises(ValueError):
        call(r)
    assert r.keys() == []


def test_a_stale_worker_cannot_settle_the_next_claim(r):
    queue = DelayQueue(r, NAME)
    queue.schedule("a", 0)
    [stale] = queue.claim()
    let_pass(r, 31)
    [fresh] = queue.claim()
    assert not (queue.ack(stale) or queue.retry(stale, 0))
    assert (fresh.attempt, queue.claim(), queue.ack(fresh)) == (2, [], 1)


def test_a_job_that_kills_its_worker_is_buried_alone(r):
    queue = DelayQueue(r, NAME, max_attempts=3)
    queue.schedule_many((name, 0, "") for name in ["a", "poison", "z"])
    while queue.pending():
        if "poison" not in ids(jobs := queue.claim()):
            queue.ack(*jobs)
        let_pass(r, 31)
    assert list(queue.dead_letters()) == ["poison"]


# Races


@pytest.mark.slow
@pytest.mark.parametrize("resends", [False, True])
def test_racing_workers_lose_nothing_and_share_nothing(lab, resends):
    def worker(r):
        queue = DelayQueue(r, NAME)
        queue.ack(*(jobs := queue.claim(2)))
        return ids(jobs)

    def no_job_has_two_workers(run):
        handled = sum(run.results.values(), [])
        assert len(handled) == len(set(handled))

    def no_job_is_lost(run):
        acknowledged = {
            word
            for step in run.steps
            for command in step.commands
            for word in command
            if word in ("a", "b", "c")
        }
        let_pass(run.r, 31)
        assert set(ids(DelayQueue(run.r, NAME).claim())) == {"a", "b", "c"} - acknowledged

    race = lab.race(
        {"Ana": worker, "Bo": worker},
        setup=lambda r: DelayQueue(r, NAME).schedule_many((name, -1, "") for name in "abc"),
        rules=[no_job_has_two_workers, no_job_is_lost],
        crashes=True,
        lost_replies=True,
        resends=resends,
    )
    assert race.check().status == "passed"


@pytest.mark.slow
@pytest.mark.parametrize("resends", [False, True])
def test_schedule_retry_and_cancel_leave_a_whole_job_or_none(lab, resends):
    def producer(r):
        DelayQueue(r, NAME).schedule("a", -1, "payload")
        DelayQueue(r, NAME).cancel("a")

    def worker(r):
        queue = DelayQueue(r, NAME)
        return [queue.retry(job, -1) for job in queue.claim()]

    def whole_or_absent(run):
        due, payloads, claims, *_ = DelayQueue(run.r, NAME).keys
        assert run.r.zrange(due, 0, -1) == run.r.hkeys(payloads) >= run.r.hkeys(claims)

    def cancelled_for_good(run):
        assert "Ana" in run.dead or run.r.keys() == []

    options = {"crashes": True, "lost_replies": True, "resends": resends}
    clients = {"Ana": producer, "Bo": worker}
    race = lab.race(clients, rules=[cancelled_for_good], always=[whole_or_absent], **options)
    assert race.check().status == "passed"


# Against a model


@dataclass
class Entry:
    due: tuple[int, int]  # the model's time, then the order of writing, as the real clock moves on
    payload: str
    attempts: int = 0
    holder: int | None = None
    next_run: "Entry | None" = None


class Model:
    def __init__(self, lease, most):
        self.lease, self.most = lease, most
        self.now = self.tick = 0
        self.jobs, self.dead = {}, {}

    def schedule(self, job_id, delay, payload):
        new, old = Entry((self.now + delay, self.tick), payload), self.jobs.get(job_id)
        if not old:
            self.jobs[job_id] = new
            self.dead.pop(job_id, None)
        elif old.holder is not None and not old.next_run:
            old.next_run = new
        else:
            return False
        return True

    def finish(self, job_id):
        entry = self.jobs.pop(job_id)
        if entry.next_run:
            self.jobs[job_id] = entry.next_run
        return entry.payload

    def cancel(self, job_id):
        return (self.jobs.pop(job_id, None), self.dead.pop(job_id, None)) != (None, None)

    def claim(self, limit):
        due = sorted((e.due, job_id) for job_id, e in self.jobs.items() if e.due[0] <= self.now)
        claimed = []
        for _, job_id in due[:limit]:
            entry = self.jobs[job_id]
            if entry.attempts == self.most:
                self.dead[job_id] = self.finish(job_id)
                continue
            last = entry.attempts + 1 == self.most
            if not (last and claimed):
                entry.attempts += 1
                entry.due, entry.holder = (self.now + self.lease, self.tick), self.tick
                claimed.append((job_id, entry.payload, entry.attempts))
            if last:
                break
        return claimed

    def settle(self, how, job_id, holder, delay):
        entry = self.jobs.get(job_id)
        if not entry or entry.holder != holder:
            return False
        if how == "ack":
            self.finish(job_id)
        elif entry.attempts == self.most:
            self.dead[job_id] = self.finish(job_id)
        else:
            entry.due, entry.holder = (self.now + delay, self.tick), None
        return True


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_random_calls_agree_with_a_model(r, seed):
    hour = 3600  # so that the real time that a test takes changes nothing
    chance, most = random.Random(seed), 1 + seed % 4
    queue, model = DelayQueue(r, NAME, 2 * hour, most), Model(2, most)
    deliveries, outcomes = [], set()
    for model.tick in range(250):
        job_id, delay = chance.choice("abcdef"), chance.randint(-2, 2)
        match chance.choice("schedule schedule claim claim wait cancel ack retry".split()):
            case "schedule":
                payload = f"payload {model.tick}"
                added = queue.schedule(job_id, delay * hour, payload)
                assert added == model.schedule(job_id, delay, payload)
            case "cancel":
                assert queue.cancel(job_id) == model.cancel(job_id)
            case "wait":
                model.now += 1
                let_pass(r, hour)
            case "claim":
                jobs = queue.claim(limit := chance.randint(1, 4))
                assert [job[:3] for job in jobs] == model.claim(limit)
                deliveries += [(job, model.tick) for job in jobs]
            case how if deliveries:
                job, holder = chance.choice(deliveries[-5:])
                ours = getattr(queue, how)(job, *[delay * hour] * (how == "retry"))
                assert ours == model.settle(how, job.id, holder, delay)
                outcomes.add(bool(ours))
        assert (queue.pending(), queue.dead_letters()) == (len(model.jobs), model.dead)
    assert outcomes == {True, False}, "both live and stale receipts should have been tried"


# The worker


def test_the_worker_is_never_early(r):
    def server_time():
        seconds, micros = r.time()
        return seconds + micros / 1e6

    queue, ran = DelayQueue(r, NAME), {}
    began = server_time()
    queue.schedule_many((f"{n}", n / 200, "") for n in range(20))
    with working(queue, lambda job: ran.update({int(job.id): server_time()})):
        wait_until(lambda: not queue.pending())
    assert len(ran) == 20 and all(at >= began + n / 200 for n, at in ran.items())


def test_the_worker_retries_and_then_buries(r, caplog):
    def handler(job):
        seen.append((job.id, job.attempt))
        if job.id == "bad" or (job.id, job.attempt) == ("shaky", 1):
            raise RuntimeError("no")

    queue, seen = DelayQueue(r, NAME, max_attempts=3), []
    queue.schedule_many((name, 0, name.upper()) for name in ["bad", "good", "shaky"])
    with working(queue, handler, backoff=0.001):
        wait_until(lambda: not queue.pending())
    assert [job_id for job_id, _ in sorted(seen)] == ["bad"] * 3 + ["good"] + ["shaky"] * 2
    assert queue.dead_letters() == {"bad": "BAD"}
    assert "'bad' failed on attempt 3" in caplog.text


def test_a_job_that_outlasts_its_lease_cannot_settle_what_it_lost(r):
    def slow(job):
        if job.id == "a":
            let_pass(r, 31)
            taken.extend(queue.claim())

    queue, taken = DelayQueue(r, NAME), []
    queue.schedule("a", 0)
    with working(queue, slow):
        wait_until(lambda: taken)
    assert (ids(taken), queue.ack(*taken)) == (["a"], 1)


@pytest.mark.parametrize("options", [{}, {"batch": 10}], ids=str)
@pytest.mark.parametrize("quick", [0, 15])
def test_no_job_waits_out_its_lease_behind_slow_ones(r, monkeypatch, options, quick):
    """Each slow job takes 20 seconds of a lease of 30, and then a rival takes what has lapsed."""
    clock, seen, stolen = Mock(monotonic=Mock(return_value=0)), [], []
    monkeypatch.setattr(delay_queue, "time", clock)

    def handle(job):
        seen.append((job.id, job.attempt))
        if int(job.id) >= quick:
            clock.monotonic.return_value += 20
            let_pass(r, 20)
            leased = [id for id, claim in r.hgetall(queue.keys[2]).items() if ":" in claim]
            stolen.extend(id for id in leased if r.zscore(DUE, id) < r.time()[0])

    queue, names = DelayQueue(r, NAME), [f"{n}" for n in range(quick + 10)]
    queue.schedule_many((name, int(name) - 100, "") for name in names)
    with working(queue, handle, **options):
        wait_until(lambda: not queue.pending())
    assert seen == [(name, 1) for name in names] and not stolen


@pytest.mark.parametrize("batch", [1, 10])
def test_a_job_may_schedule_its_own_next_run(r, batch):
    def handle(job):
        seen.append((job.payload, job.attempt))
        if len(job.payload) < 3:
            queue.schedule(job.id, 0, job.payload + "\0")
        assert seen[-1] != (" \0", 1), "a failure after scheduling must not cost either run"

    queue, seen = DelayQueue(r, NAME), []
    queue.schedule("report", 0, " ")
    with working(queue, handle, batch=batch, backoff=0.001):
        wait_until(lambda: not queue.pending())
    assert seen == [(" ", 1), (" \0", 1), (" \0", 2), (" \0\0", 1)]
    assert r.keys() == []


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_a_handler_that_would_not_run_is_refused_and_nothing_is_lost(r, never_runs):
    queue = DelayQueue(r, NAME)
    queue.schedule_many((name, 0, "") for name in "abc")
    with pytest.raises(TypeError, match="plain function"):
        queue.work(never_runs, threading.Event())
    assert queue.pending() == 3


def test_the_worker_makes_one_round_trip_for_each_job(lab, r):
    queue, stop = DelayQueue(r, NAME), threading.Event()
    queue.schedule_many((name, 0, "") for name in "abcde")
    with lab.round_trips() as trips:
        queue.work(lambda job: job.id == "e" and stop.set(), stop)
    assert len(trips) == 5 + 1 and r.keys() == []


WORKER = """
import os, threading, redis
from labsupport.recipes.delay_queue import DelayQueue

r = redis.Redis.from_url(os.environ["QUEUE_URL"])

def handle(job):
    if job.id == "13":
        r.set("shop:stuck", 1)
        threading.Event().wait()
    r.sadd("shop:done", job.id)

DelayQueue(r, "shop:unpaid").work(handle, threading.Event())
"""


def test_a_worker_process_under_kill_9_loses_nothing(real_lab, monkeypatch):
    server = real_lab.launch('save ""')
    monkeypatch.setenv("QUEUE_URL", f"redis://:{server.password}@{server.host}:{server.port}")
    queue = DelayQueue(r := server.client(), NAME)
    queue.schedule_many((f"{n}", n - 100, "") for n in range(30))
    with subprocess.Popen([sys.executable, "-c", WORKER]) as process:
        try:
            wait_until(lambda: r.exists("shop:stuck"))
        finally:
            process.kill()
    assert (r.scard("shop:done"), queue.pending()) == (13, 17)

    let_pass(r, 31)
    seen = []
    with working(queue, lambda job: (seen.append(job), r.sadd("shop:done", job.id))):
        wait_until(lambda: not queue.pending())
    assert r.scard("shop:done") == 30
    assert [job.id for job in seen if job.attempt == 2] == ["13"]


def test_the_worker_and_its_jobs_outlive_a_server_crash(real_lab, caplog):
    server = real_lab.launch("appendonly yes\nappendfsync always")
    queue, seen = DelayQueue(r := server.client(), NAME), []
    queue.schedule("a", 900, "payload")
    with working(queue, seen.append):
        server.kill()
        wait_until(lambda: "Redis is unavailable" in caplog.text)
        server.start()
        let_pass(r, 900)
        wait_until(lambda: not queue.pending())
    assert [job[:2] for job in seen] == [("a", "payload")]
