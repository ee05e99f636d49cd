"""The delay queue beside huey, RQ and Dramatiq: how fast it drains, and how late a job starts.

The peers keep their default polling intervals. They also serialise a function call for each job,
where the recipe carries a string.
"""

import functools
import os
import random
import signal
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple

import dramatiq
import huey
import redis
import rq
from dramatiq.brokers.redis import RedisBroker

import labsupport
from benchmarks.report import report, seconds, side_by_side
from labsupport.recipes.delay_queue import DelayQueue

BACKLOG, TIMED = 5000, 200  # jobs to drain, and jobs whose lateness is measured
LATE = "shop:lateness"
URL = "BENCH_QUEUE_URL"  # how a worker process finds the lab's server


@functools.cache
def connect(url: str) -> redis.Redis:
    return redis.Redis.from_url(url)


# Draining a backlog of jobs that are all due, with one worker and a handler that only counts


def drain_ours(url: str, batch: int) -> float:
    queue, stop, done = DelayQueue(connect(url), "shop:backlog"), threading.Event(), []
    queue.schedule_many((str(n), -1, str(n)) for n in range(BACKLOG))

    def handle(job: object) -> None:
        done.append(job)
        if len(done) == BACKLOG:
            stop.set()

    took = seconds(lambda: queue.work(handle, stop, batch))
    assert queue.pending() == 0
    return BACKLOG / took


def drain_huey(url: str) -> float:
    """What huey's scheduler and worker do, without their sleeps. It stores no results."""
    app, done = huey.RedisHuey("backlog", url=url, results=False), []
    task = app.task(name="count")(lambda n: done.append(n))
    for n in range(BACKLOG):
        app.add_schedule(task.s(n))

    def drain() -> None:
        for _ in app.enqueue_scheduled():
            app.execute(app.dequeue())

    took = seconds(drain)
    assert len(done) == BACKLOG
    return BACKLOG / took


# Lateness, with each library's worker in a process of its own


class System(NamedTuple):
    schedule: Callable[[float, float], object]  # takes the delay, and the time that it ends
    work: Callable[[], object]


def note(due: float) -> None:
    connect(os.environ[URL]).rpush(LATE, time.time() - due)


def with_ours(url: str) -> System:
    queue = DelayQueue(connect(url), "shop:timed")
    return System(
        lambda delay, due: queue.schedule(repr(due), delay),
        lambda: queue.work(lambda job: note(float(job.id)), threading.Event()),
    )


def with_huey(url: str) -> System:
    app = huey.RedisHuey("timed", url=url, results=False)
    task = app.task()(note)
    return System(
        lambda delay, due: task.schedule((due,), delay=delay), lambda: app.create_consumer().run()
    )


def with_rq(url: str) -> System:
    queue = rq.Queue(connection=connect(url))

    def work() -> None:  # SimpleWorker spares RQ a fork for each job
        worker = rq.SimpleWorker([queue], connection=connect(url))
        worker.work(with_scheduler=True, logging_level="WARNING")

    return System(lambda delay, due: queue.enqueue_in(timedelta(seconds=delay), note, due), work)


def with_dramatiq(url: str) -> System:
    broker = RedisBroker(url=url)
    actor = dramatiq.actor(note, broker=broker)

    def work() -> None:
        dramatiq.Worker(broker).start()
        threading.Event().wait()

    return System(
        lambda delay, due: actor.send_with_options(args=(due,), delay=round(delay * 1000)), work
    )


SYSTEMS = {"ours": with_ours, "huey": with_huey, "rq": with_rq, "dramatiq": with_dramatiq}


def lateness_ms(name: str, url: str) -> list[float]:
    r, system, chance = connect(url), SYSTEMS[name](url), random.Random(0)

    def run(delays: list[float]) -> list[float]:
        r.delete(LATE)
        for delay in delays:
            system.schedule(delay, time.time() + delay)
        time.sleep(max(delays))  # polling meanwhile would compete with the worker
        labsupport.wait_until(lambda: r.llen(LATE) == len(delays), seconds=60)
        return [1000 * float(late) for late in r.lrange(LATE, 0, -1)]

    program = f"import os, {__name__} as b; b.SYSTEMS[{name!r}](os.environ[b.URL]).work()"
    command, environment = [sys.executable, "-c", program], os.environ | {URL: url}
    with subprocess.Popen(command, env=environment, start_new_session=True) as worker:
        try:
            run([0.1])  # so that starting the process is not counted
            return run([chance.uniform(1, 5) for _ in range(TIMED)])
        finally:
            os.killpg(worker.pid, signal.SIGKILL)  # RQ's scheduler is the worker's child


def main() -> None:
    with labsupport.start() as lab:
        server = lab.launch('save ""')
        url = f"redis://:{server.password}@{server.host}:{server.port}"

        ours, singly, theirs = side_by_side(
            lambda: drain_ours(url, 100), lambda: drain_ours(url, 1), lambda: drain_huey(url)
        )
        for what, rate, target in [
            ("in batches of 100", ours, 10),
            ("one at a time", singly, 2),
        ]:
            detail = f"{rate:,.0f} against {theirs:,.0f} jobs/s"
            report(f"Queue drain {what}, times huey's rate", rate / theirs, detail, at_least=target)

        late = {name: lateness_ms(name, url) for name in SYSTEMS}
        p99 = {
            name: statistics.quantiles(late[name], n=100, method="inclusive")[98] for name in late
        }
        report("Queue jobs that started early", sum(ms < 0 for ms in late["ours"]), at_most=0)
        for peer in list(SYSTEMS)[1:]:
            detail = f"{p99['ours']:.1f} against {p99[peer]:.0f} ms"
            report(
                f"Queue p99 lateness, over {peer}'s", p99["ours"] / p99[peer], detail, at_most=0.1
            )
