"""The stream worker beside walrus, and the listener beside redis-py's own thread.

Each works through a backlog, one item at a time, with a handler that only counts.
"""

from collections.abc import Callable
from functools import partial
from threading import Event

import walrus
from redis import Redis

import labsupport
from benchmarks.report import ratio_in_turns, report, seconds
from labsupport.recipes.listener import Listener
from labsupport.recipes.stream_worker import Worker

STREAM, GROUP, JOBS, EVENTS, ROUNDS = "shop:orders", "packers", 500, 2000, 21


def counting_to(total: int) -> tuple[Callable[[object], None], Event]:
    seen, finished = [], Event()

    def handle(item: object) -> None:
        seen.append(item)
        if len(seen) == total:
            finished.set()

    return handle, finished


def drain_ours(r: Redis) -> None:
    handle, finished = counting_to(JOBS)
    Worker(r, STREAM, GROUP, "ana", handle).run(finished)


def drain_walrus(r: Redis) -> None:
    """It never looks for abandoned jobs, which the recipe does before each new one."""
    handle, finished = counting_to(JOBS)
    group = walrus.Database(connection_pool=r.connection_pool).consumer_group(GROUP, [STREAM])
    stream = group.streams[STREAM]
    while not finished.is_set():
        for id, fields in stream.read(count=1):
            handle(fields)
            stream.ack(id)


def drain_seconds(r: Redis, drain: Callable[[Redis], None], payload: str) -> float:
    with r.pipeline(transaction=False) as pipe:
        pipe.delete(STREAM).xgroup_create(STREAM, GROUP, "0", mkstream=True)
        for _ in range(JOBS):
            pipe.xadd(STREAM, {"order": payload})
        pipe.execute()
    took = seconds(partial(drain, r))
    assert r.xpending(STREAM, GROUP)["pending"] == 0
    return took


def floor_seconds(r: Redis, payload: str) -> float:
    r.set("shop:floor", payload)
    return seconds(lambda: [r.get("shop:floor") for _ in range(JOBS)])


def hearing_seconds(r: Redis, finished: Event) -> float:
    burst = "for i = 1, ARGV[1] do redis.call('SET', KEYS[1], i) end"
    return seconds(lambda: (r.eval(burst, 1, "shop:a", EVENTS), finished.wait()))


def hear_ours(r: Redis) -> float:
    handle, finished = counting_to(EVENTS)
    listener = Listener(r)
    listener.on("set", "shop:*")(handle)
    with listener:
        return hearing_seconds(r, finished)


def hear_redis_py(r: Redis) -> float:
    handle, finished = counting_to(EVENTS)
    pubsub = r.pubsub()
    pubsub.subscribe(**{"__keyevent@0__:set": handle})
    pubsub.get_message(timeout=10)
    thread = pubsub.run_in_thread(sleep_time=0.02)
    try:
        return hearing_seconds(r, finished)
    finally:
        thread.stop()
        thread.join()


def main() -> None:
    with labsupport.start() as lab:
        r = lab.launch('save ""').client(decode_responses=False)
        for size, payload in [("small jobs", "1001"), ("jobs of 10 kB", "x" * 10_000)]:
            ours = partial(drain_seconds, r, drain_ours, payload)
            theirs = partial(drain_seconds, r, drain_walrus, payload)
            ratio, took = ratio_in_turns(ours, theirs, ROUNDS)
            rate = f"{JOBS / took:,.0f} jobs/s"
            report(f"Worker, {size}: times walrus's rate", 1 / ratio, rate, at_least=2)
            ratio, _ = ratio_in_turns(ours, partial(floor_seconds, r, payload), ROUNDS)
            report(f"Worker, {size}: time over a GET each", ratio, at_most=1.3)

        r.config_set("notify-keyspace-events", "E$")
        ratio, took = ratio_in_turns(partial(hear_ours, r), partial(hear_redis_py, r), ROUNDS)
        report("Listener: times run_in_thread's rate", 1 / ratio, f"{EVENTS / took:,.0f} events/s")
