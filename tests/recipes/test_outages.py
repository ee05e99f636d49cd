"""A server that is full, busy, restarted or resharded. Work that has begun must still finish."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Event

import pytest
import redis

from labsupport import wait_until
from labsupport.recipes import cache, dedupe, lock
from labsupport.recipes.delay_queue import DelayQueue
from labsupport.recipes.stock import Stock
from labsupport.recipes.stream_worker import Worker, trim
from labsupport.topologies import ask, cluster_client, launch_cluster

KEY = "shop:{jobs}"
WARNING = "Redis is unavailable"


class Queue:
    def __init__(self, r, handle):
        self.queue, self.handle = DelayQueue(r, KEY, max_attempts=2), handle

    def add(self, name):
        self.queue.schedule(name, 0)

    def run(self, stop):
        self.queue.work(lambda job: self.handle(job.id), stop, backoff=0.001)

    def dead_letters(self):
        return len(self.queue.dead_letters())


class Stream:
    def __init__(self, r, handle):
        self.r = r
        self.worker = Worker(r, KEY, "packers", "ana", lambda job: handle(job.fields["name"]), 1, 2)
        self.run = self.worker.run

    def add(self, name):
        self.r.xadd(KEY, {"name": name})

    def dead_letters(self):
        return self.r.xlen(self.worker.dead_letters)


each_worker = pytest.mark.parametrize("kind", [Queue, Stream])


@contextmanager
def running(jobs):
    stop = Event()
    with ThreadPoolExecutor(1) as thread:
        worker = thread.submit(jobs.run, stop)
        try:
            yield
        finally:
            stop.set()
            worker.result()


def is_handled(jobs, name, seen):
    def added():
        with suppress(redis.RedisError, redis.exceptions.RedisClusterException):
            jobs.add(name)
            return True

    wait_until(added, 60)
    return wait_until(lambda: name in seen, 60)


@pytest.fixture
def server(real_lab):
    return real_lab.launch('save ""')


def fill(r):
    r.config_set("maxmemory", 1)
    with pytest.raises(redis.OutOfMemoryError):
        r.set("shop:more", 1)


@each_worker
@pytest.mark.slow
def test_a_full_server_is_drained(server, kind):
    def handle(name):
        seen.append(name)
        assert name != "bad"

    r, seen = server.client(), []
    for name in ("a", "bad", "b"):
        kind(r, handle).add(name)
    fill(r)
    with running(jobs := kind(r, handle)):
        wait_until(lambda: jobs.dead_letters() and "b" in seen)
    assert sorted(seen) == ["a", "b", "bad", "bad"]
    assert DelayQueue(r, KEY).pending() == 0 if kind is Queue else trim(r, KEY) == 3
    with pytest.raises(redis.OutOfMemoryError):
        jobs.add("one more")


def test_a_full_server_lets_what_has_begun_finish(server):
    r = server.client()
    shop = Stock(r)
    shop.receive("1", [("mug", 3)])
    assert shop.reserve("1", [("mug", 1)]) and shop.reserve("2", [("mug", 1)])
    with lock.hold(r, "shop:lock"):
        dedupe.once(r, "shop:pay", lambda: cache.fetch(r, "shop:user", lambda: fill(r), 60), 30, 60)
    assert shop.confirm("1") and shop.release("2") and shop.levels() == {"mug": (2, 0, 1)}
    assert "done" in r.get("shop:pay") and r.mget("shop:user", "shop:lock") == ["null", None]


@each_worker
@pytest.mark.slow
def test_a_restart_that_loses_everything_is_waited_out(server, kind, caplog):
    seen = []
    with running(jobs := kind(server.client(), seen.append)):
        assert is_handled(jobs, "before", seen)
        server.kill()
        wait_until(lambda: WARNING in caplog.text)
        server.start()
        assert is_handled(jobs, "after", seen)


@pytest.mark.slow
@each_worker
def test_a_busy_server_is_waited_out(server, kind, caplog):
    r, seen = server.client(socket_timeout=60), []
    r.config_set("busy-reply-threshold", 10)
    jobs = kind(server.client(socket_timeout=1), seen.append)
    with running(jobs), ThreadPoolExecutor(1) as thread:
        thread.submit(r.eval, "while true do end", 0)
        try:
            wait_until(lambda: "BUSY" in caplog.text)
        finally:
            r.script_kill()
        assert is_handled(jobs, "after", seen)


@pytest.mark.slow
@each_worker
def test_resharding_and_a_cluster_restart_are_waited_out(real_lab, kind, caplog):
    nodes, seen = launch_cluster(real_lab), []
    with cluster_client(nodes) as r, running(jobs := kind(r, seen.append)):
        assert is_handled(jobs, "before", seen)
        DelayQueue(r, KEY).schedule("later", 900)
        slot, port = r.keyslot(KEY), r.get_node_from_key(KEY).port
        [source] = [node for node in nodes if node.port == port]
        target = next(node for node in nodes if node is not source)
        source_id, target_id = (ask(node, "CLUSTER", "MYID") for node in (source, target))
        ask(target, "CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
        ask(source, "CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
        if kind is Queue:  # some of its keys are missing, so neither node can run its scripts
            wait_until(lambda: WARNING in caplog.text)
        with source.client() as old:
            keys = old.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 100)
            old.migrate(target.host, target.port, keys, 0, 5000, auth=target.password)
        for node in (target, *nodes):
            ask(node, "CLUSTER", "SETSLOT", slot, "NODE", target_id)
        assert is_handled(jobs, "moved", seen)

        for node in nodes:
            node.stop()
        caplog.clear()
        wait_until(lambda: WARNING in caplog.text, 60)
        for node in nodes:
            node.start()
        assert is_handled(jobs, "restarted", seen)


@each_worker
def test_a_mistake_is_not_waited_out(r, kind):
    jobs = kind(r, print)
    r.mset({KEY: 1, f"{KEY}:due": 1})
    with pytest.raises(redis.ResponseError, match="WRONGTYPE"):
        jobs.run(Event())
