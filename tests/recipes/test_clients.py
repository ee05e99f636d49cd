"""Every recipe, with each kind of client that redis-py offers."""

import inspect
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime

import pytest
import redis
import redis.asyncio

from labsupport import wait_until
from labsupport.recipes import (
    bitmaps,
    cache,
    dedupe,
    delay_queue,
    leaderboard,
    listener,
    lock,
    rate_limit,
    sessions,
    stock,
    stream_worker,
    timeline,
)
from labsupport.topologies import cluster_client

KEY, OTHER = "shop:{a}:key", "shop:{a}:other"
ENTRY_POINTS = {
    bitmaps.days: (KEY, 0, 7),
    bitmaps.SignIns: (KEY,),
    cache.fetch: (KEY, list, 60),
    cache.invalidate: (KEY,),
    dedupe.claim: (KEY, 60),
    dedupe.count: (KEY, 60),
    dedupe.once: (KEY, list, 30, 60),
    delay_queue.claim: (KEY, 0, 30, 1),
    delay_queue.DelayQueue: (KEY,),
    leaderboard.top: (KEY, 1),
    leaderboard.rank: (KEY, "ana"),
    leaderboard.around: (KEY, "ana", 1),
    leaderboard.record_best: (KEY, "ana", 1),
    leaderboard.add_once: (KEY, "1", {"ana": 1}),
    leaderboard.merge: (KEY, [OTHER], 60),
    listener.ensure_flags: ("Ex",),
    listener.Listener: (),
    lock.acquire: (KEY, 1000),
    lock.release: (KEY, "token"),
    lock.renew: (KEY, "token", 1000),
    lock.hold: (KEY,),
    rate_limit.allow: (KEY, 0, 1, 1000),
    rate_limit.spend: (KEY, 0, 1, 1000),
    rate_limit.Limiter: (KEY, 1, 1000),
    sessions.update: (KEY, "a", "b", 60),
    sessions.Sessions: (),
    stock.reserve: ([(KEY, 1)],),
    stock.Stock: (),
    stream_worker.ensure_group: (KEY, "packers"),
    stream_worker.trim: (KEY,),
    stream_worker.Worker: (KEY, "packers", "ana", print),
    timeline.publish: (KEY, 1),
    timeline.page: (KEY, 1),
}


def test_no_entry_point_is_missing_from_the_list():
    found = {
        thing
        for module in {inspect.getmodule(thing) for thing in ENTRY_POINTS}
        for name, thing in vars(module).items()
        if callable(thing) and thing.__module__ == module.__name__ and name[0] != "_"
        if not (inspect.isclass(thing) and issubclass(thing, Exception))
        if "r" in inspect.signature(thing).parameters
    }
    assert found - {cache.value_or_turn} == set(ENTRY_POINTS)


@pytest.mark.parametrize("kind", [redis.asyncio.Redis, redis.asyncio.RedisCluster])
@pytest.mark.parametrize("call", ENTRY_POINTS, ids=lambda call: call.__name__)
def test_an_asyncio_client_is_refused(kind, call):
    r = kind(host="never-connects.invalid", port=1)
    with pytest.raises(TypeError, match="asyncio"), call(r, *ENTRY_POINTS[call]):
        pass


OPTIONS = [
    {"decode_responses": decode, **shape}
    for decode in (True, False)
    for shape in ({}, {"protocol": 2}, {"protocol": 3}, {"legacy_responses": False})
]


@pytest.fixture(params=OPTIONS, ids=str)
def options(request):
    return request.param


@pytest.fixture(params=["one server", "cluster"])
def client(request, options):
    if request.param == "one server":
        client = request.getfixturevalue("real_lab").client(**options)
    else:
        request.getfixturevalue("cluster")
        client = cluster_client(request.getfixturevalue("cluster_nodes"), **options)
    with client:
        yield client


def test_every_recipe_gives_the_same_answers(client):
    r, day = client, date(2024, 3, 1)
    log = bitmaps.SignIns(r, "shop:seen")
    log.record(8, datetime(2024, 3, 1, tzinfo=UTC))
    assert (log.dates(8, 2024), log.users_on_all([day]), log.count(8, day, day)) == ([day], [8], 1)

    assert [cache.fetch(r, "shop:cached", load, 60) for load in (lambda: "é", list)] == ["é"] * 2
    assert [dedupe.count(r, "shop:count", 60) for _ in range(2)] == [1, 2]
    assert [rate_limit.spend(r, "shop:bucket", 0, 1, 60_000) for _ in range(2)] == [True, False]
    assert rate_limit.Limiter(r, "shop:limit", 2, 60_000, "fixed").hit("ana").remaining == 1

    queue = delay_queue.DelayQueue(r, "shop:unpaid", max_attempts=1)
    assert queue.schedule("a", 0, "é") and queue.retry(*queue.claim(), 0)
    assert (queue.claim(), queue.dead_letters()) == ([], {"a": "é"})

    assert leaderboard.add_once(r, KEY, "1", {"é": 2}) and leaderboard.record_best(r, KEY, "b", 1)
    rows = [(1, "é", 2), (2, "b", 1)]
    assert leaderboard.top(r, KEY, 5) == leaderboard.around(r, KEY, "b", 1) == rows

    store = sessions.Sessions(r, "shop:session")
    assert store.update(token := store.log_in("ana"), "town", "é")
    assert store.load(token) == {"user": "ana", "town": "é"}

    shop = stock.Stock(r)
    shop.receive("1", [("thé", 3)])
    assert shop.reserve("1", [("thé", 1)]) and shop.levels() == {"thé": (2, 1, 0)}
    assert stock.reserve(r, [(OTHER, 1)]) == [OTHER]

    timeline.publish(r, "shop:news", 7)
    assert timeline.page(r, "shop:news", 5) == [7]


def test_a_waiter_gets_the_lock(client):
    def take_a_turn():
        with lock.hold(client, KEY) as lease:
            return lease.fence

    with ThreadPoolExecutor(1) as thread:
        with lock.hold(client, KEY, 60_000) as first:
            waiter = thread.submit(take_a_turn)
            wait_until(lambda: client.llen(f"{KEY}:line"))
        assert waiter.result() > first.fence
    assert lock.release(client, KEY, lock.acquire(client, KEY, 60_000))


def test_a_worker_reads_any_bytes_whether_it_waited_or_not(client):
    def blocked():
        nodes = {"target_nodes": "primaries"} if isinstance(client, redis.RedisCluster) else {}
        info = client.info("clients", **nodes)
        return any(node["blocked_clients"] for node in (info.values() if nodes else [info]))

    jobs = []
    worker = stream_worker.Worker(client, KEY, "packers", "ana", jobs.append)
    client.xadd(KEY, {"order": b"\xff"})
    assert worker.step()
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(worker.step, 60_000)
        wait_until(blocked)
        client.xadd(KEY, {"order": b"\xff"})
        assert waiting.result()
    assert [job.fields for job in jobs] == [{"order": "\udcff"}] * 2
    assert stream_worker.trim(client, KEY) == 2


def test_a_name_in_bytes_is_the_same_name(r):
    limiter = rate_limit.Limiter(r, "shop:limit", 1, 60_000)
    assert limiter.hit("ana") and not limiter.hit(b"ana")

    assert leaderboard.add_once(r, KEY, "1", {"mug": 1})
    assert not leaderboard.add_once(r, KEY.encode(), b"1", {"mug": 1})
    with pytest.raises(ValueError, match="different"):
        leaderboard.merge(r, OTHER, [KEY, KEY.encode()], 60)

    r.set("shop:mug", 10)
    with pytest.raises(ValueError, match="str"):
        stock.reserve(r, [("shop:mug", 6), (b"shop:mug", 6)])
    assert stock.reserve(r, [(b"shop:mug", 6)]) == [] and r.get("shop:mug") == "4"

    worker = stream_worker.Worker(r, b"shop:orders", "packers", "ana", print)
    assert worker.dead_letters == "shop:orders:dead"
