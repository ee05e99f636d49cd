"""Code that holds its own client, starts threads or is asynchronous, and published libraries."""

import asyncio
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
import redis.asyncio

from tests.race.shop import (
    LOCK,
    SEAT,
    crowd,
    last_seat,
    outcomes,
    sell,
    sell_locking,
    sell_watching,
)


@pytest.fixture
def port():
    """The user's server. It must receive no connection."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


OWN = {
    "plain": lambda port: redis.Redis("127.0.0.1", port),
    "url": lambda port: redis.from_url(f"redis://:secret@localhost:{port}", decode_responses=True),
    "tls": lambda port: redis.from_url(f"rediss://127.0.0.1:{port}"),
    "resp2": lambda port: redis.Redis(port=port, protocol=2, health_check_interval=1),
    "blocking": lambda port: redis.Redis(connection_pool=redis.BlockingConnectionPool(port=port)),
}


@pytest.mark.parametrize("kind", OWN)
def test_a_client_of_its_own_takes_part(lab, port, kind):
    own = OWN[kind](port)
    assert last_seat(lab, lambda r: sell(own)).status == "failed"
    assert last_seat(lab, lambda r: sell(OWN[kind](port))).status == "failed"
    assert last_seat(lab, lambda r: sell_watching(own), setup=lambda r: own.set(SEAT, 1))
    assert last_seat(lab, lambda r: sell_locking(own), 3)


def test_a_client_that_is_already_connected_leaves_its_server_alone(lab):
    single = redis.Redis(connection_pool=lab.redis.connection_pool, single_connection_client=True)
    single.set(SEAT, 77)
    for own in (lab.redis, single):
        assert last_seat(lab, lambda r, own=own: sell(own)).status == "failed"
    with lab.redis.pubsub() as news:
        news.subscribe("before")
        verdict = last_seat(lab, lambda r: news.subscribe("during"))
    assert verdict.status == "inconclusive" and "began earlier" in verdict.message
    assert single.get(SEAT) == "77"
    single.close()


def test_it_keeps_its_own_settings(lab, port):
    text, raw = (
        redis.Redis(port=port, decode_responses=True, db=3),
        redis.Redis(port=port, protocol=3),
    )

    def client(r):
        text.set(SEAT, "three")
        raw.zadd(SEAT, {"a": 1})
        return repr([text.get(SEAT), raw.zrange(SEAT, 0, 0, withscores=True)])

    assert outcomes(lab, {"Ana": client}) == {("['three', [[b'a', 1.0]]]",)}

    def counts(own):
        look = lambda run: run.r.get(SEAT)  # noqa: E731
        return outcomes(
            lab, {"Ana": lambda r: own.incr(SEAT) and own.ping()}, look, lost_replies=True
        )

    # The default client sends the command again. The other raises, and the call is repeated.
    assert counts(raw) == counts(OWN["url"](port)) == {"1", "2"}


def test_rules_that_read_another_database_than_the_clients_write_are_no_pass(lab, port):
    own = redis.Redis(port=port, db=1)
    options = {"rules": [lambda run: run.r.ttl(SEAT) != -1], "setup": {}}
    assert "db=1" in last_seat(lab, lambda r: own.incr(SEAT), **options).message
    assert last_seat(lab, lambda r: own.incr(SEAT), **options, db=1).status == "failed"


def test_two_servers_or_a_cluster_are_no_pass(lab, port):
    one, other = redis.Redis(port=port), redis.Redis(unix_socket_path="/nonexistent/redis.sock")
    verdict = last_seat(lab, lambda r: one.ping() and sell_watching(other))
    assert verdict.status == "inconclusive" and "two different servers" in verdict.message
    verdict = last_seat(lab, lambda r: sell(redis.RedisCluster("127.0.0.1", port)))
    assert verdict.status == "inconclusive" and "a Cluster" in verdict.message


def test_other_threads_are_untouched(lab):
    stop, counts = threading.Event(), []

    def count():
        while not stop.is_set():
            began = time.monotonic()
            time.sleep(0.001)
            counts.append((lab.redis.incr("shop:count"), time.monotonic() > began))

    lab.redis.delete("shop:count")
    (thread := threading.Thread(target=count)).start()
    try:
        verdict = last_seat(lab, lambda r: sell_locking(lab.redis), 3, crashes=True)
    finally:
        stop.set()
        thread.join()
    assert verdict and counts == [(n + 1, True) for n in range(len(counts))] != []


def in_threads(work):
    results = []
    threads = [threading.Thread(target=lambda: results.append(work())) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return sum(results)


def in_a_pool(work):
    with ThreadPoolExecutor(2) as pool:
        return sum(pool.map(lambda _: work(), range(2)))


OLD_POOL = ThreadPoolExecutor(2)


def in_an_old_pool(work):
    return sum(job.result() for job in [OLD_POOL.submit(work), OLD_POOL.submit(work)])


def from_a_loop(work):
    async def both():
        return sum(await asyncio.gather(asyncio.to_thread(work), asyncio.to_thread(work)))

    return asyncio.run(both())


@pytest.mark.parametrize("twice", [in_threads, in_a_pool, in_an_old_pool, from_a_loop])
def test_threads_that_a_client_starts_are_scheduled_with_it(lab, twice):
    in_an_old_pool(bool)
    race = lab.race(
        {"Ana": lambda r: twice(lambda: sell(r))},
        setup={SEAT: 1},
        rules=[lambda run: run.results["Ana"] < 2],
    )
    verdict = race.judge()
    assert verdict.moves[:2] == ["Ana", "Ana"] and race.play(*verdict.moves, quiet=True).problem
    assert last_seat(lab, lambda r: twice(lambda: sell_watching(r)), 1)


def test_a_lock_between_a_clients_threads_works_and_one_between_clients_is_no_pass(lab):
    def under(lock, r):
        with lock:
            return sell(r)

    def own_lock(r):
        lock = threading.Lock()
        return in_threads(lambda: under(lock, r))

    assert last_seat(lab, own_lock, 1) and last_seat(lab, own_lock, 2).status == "failed"


def test_a_thread_that_is_left_running_is_followed_and_its_error_is_seen(lab):
    def later(work):
        return lambda r: threading.Timer(1, work, [r]).start()

    assert outcomes(lab, crowd(later(lambda r: r.incr(SEAT))), lambda run: run.r.get(SEAT)) == {"2"}
    assert "ZeroDivisionError" in last_seat(lab, later(lambda r: 1 / 0), rules=[bool]).message


def test_a_thread_that_renews_a_lease_keeps_it_through_a_long_sleep(lab):
    def book(r):
        if not r.set(LOCK, 1, nx=True, px=300):
            return False
        stop = threading.Event()

        def renew():
            while not stop.wait(0.1):
                r.pexpire(LOCK, 300)

        threading.Thread(target=renew, daemon=True).start()
        left = int(r.get(SEAT))
        time.sleep(1)
        r.set(SEAT, left - 1)
        stop.set()
        return left > 0

    assert last_seat(lab, book)


async def sell_async(r):
    left = int(await r.get(SEAT))
    await asyncio.sleep(0.01)
    return left > 0 and bool(await r.set(SEAT, left - 1))


async def sell_async_locking(r):
    async with r.lock(LOCK, timeout=5):
        return await sell_async(r)


async def sell_async_watching(r):
    async def attempt(pipe):
        left = int(await pipe.get(SEAT))
        pipe.multi()
        pipe.set(SEAT, max(left - 1, 0))
        return left > 0

    return await r.transaction(attempt, SEAT, value_from_callable=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seller", "status"),
    [(sell_async, "failed"), (sell_async_locking, "passed"), (sell_async_watching, "passed")],
)
def test_async_clients(lab, port, seller, status):
    own = redis.asyncio.Redis(port=port)

    async def with_itself(r):
        return sum(await asyncio.gather(seller(r), asyncio.create_task(seller(own))))

    async def makes_its_own():
        async with redis.asyncio.from_url(f"redis://localhost:{port}") as made:
            return await seller(made)

    async def inside_a_running_loop():
        return last_seat(lab, seller)

    assert asyncio.run(inside_a_running_loop()).status == status
    assert last_seat(lab, lambda r: seller(r), crashes=True).status == status
    assert last_seat(lab, lambda r: asyncio.run(makes_its_own())).status == status
    assert last_seat(lab, with_itself, 1).status == status


def test_async_timeouts_follow_the_races_clock(lab):
    async def consumer(r):
        began = time.monotonic()
        try:
            async with asyncio.timeout(3600):
                await r.incr("shop:looks")  # which is never too slow for it
                return (await r.blpop("q"))[1]
        except TimeoutError:
            return round(time.monotonic() - began)

    async def setup(r):
        await r.set("shop:looks", 0)

    async def nothing_is_lost(run):
        seen.add((run.results["Bo"], await run.r.llen("q")))

    seen = set()
    clients = {"Bo": consumer, "Ana": lambda r: r.rpush("q", "job")}
    assert lab.race(clients, setup=setup, rules=[nothing_is_lost]).judge()
    assert seen == {("job", 0), (3600, 1)}


def test_a_task_that_is_left_running_is_followed_and_a_listener_hears(lab):
    async def listener(r):
        async with r.pubsub(ignore_subscribe_messages=True) as news:
            await news.subscribe("news")
            asyncio.create_task(r.publish("news", "hello"))
            async for message in news.listen():
                asyncio.create_task(r.set(SEAT, message["data"]))
                return

    async def careless(r):
        asyncio.create_task(r.incrby(SEAT, "many"))

    assert outcomes(lab, {"Ana": listener}, lambda run: run.r.get(SEAT)) == {"hello"}
    assert "ResponseError" in last_seat(lab, careless, rules=[bool]).message


def every_key_has_a_ttl(run):
    assert all(run.r.ttl(key) > 0 for key in run.r.keys("*"))


def test_djangos_incr_can_leave_a_key_with_no_ttl(lab, port):
    from django.core.cache.backends.redis import RedisCache

    cache = RedisCache(f"redis://127.0.0.1:{port}", {})
    options = {"setup": lambda r: cache.set("hits", 1, 60), "rules": [every_key_has_a_ttl]}
    clients = crowd(lambda r: cache.incr("hits"))
    assert lab.race(clients, **options).judge()
    verdict = lab.race(clients, **options, lapses="*", allow=ValueError).judge()
    assert verdict.rule == "every key has a TTL"


def test_cachelibs_add_can_leave_a_key_with_no_ttl(lab, port):
    from cachelib import RedisCache

    cache = RedisCache("127.0.0.1", port)
    clients = crowd(lambda r: cache.add("once", 1, timeout=60))
    assert lab.race(clients, rules=[every_key_has_a_ttl]).judge()
    assert lab.race(clients, rules=[every_key_has_a_ttl], crashes=True).judge().status == "failed"


@pytest.mark.parametrize("strategy", ["fixed-window", "moving-window", "sliding-window-counter"])
def test_limits_is_right_with_hit_alone_and_not_with_test_and_hit(lab, port, strategy):
    import limits

    storage = limits.storage.storage_from_string(f"redis://127.0.0.1:{port}")
    limiter, hourly = limits.strategies.STRATEGIES[strategy](storage), limits.parse("1/hour")

    def look_then_hit(r):
        allowed = limiter.test(hourly, "ana")
        if allowed:
            limiter.hit(hourly, "ana")
        return allowed

    assert last_seat(lab, look_then_hit, setup={}).status == "failed"
    assert last_seat(lab, lambda r: limiter.hit(hourly, "ana"), 3, setup={}, crashes=True)


def test_a_subscriber_that_is_cancelled_while_it_waits_stays_subscribed(lab):
    async def listens(r):
        await (news := r.pubsub()).subscribe("news")
        await news.get_message(timeout=None)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(news.get_message(timeout=None), 0.1)
        return await r.publish("news", "hello")

    assert lab.race({"Ana": listens}).play(quiet=True).results == {"Ana": 1}


@pytest.mark.parametrize("size, status", [(2, "failed"), (3, "passed")])
def test_a_clients_tasks_can_use_up_its_pool(lab, port, size, status):
    own = redis.asyncio.Redis(port=port, max_connections=size)

    async def counts(r):
        await asyncio.gather(*(own.incr("shop:count") for _ in range(3)))

    verdict = lab.race({"Ana": counts}, rules=[lambda run: run.r.get("shop:count") == "3"]).judge()
    assert verdict.status == status and (verdict or "MaxConnectionsError" in verdict.message)


def test_a_first_import_adds_no_step_to_a_played_order(lab, tmp_path, monkeypatch):
    (tmp_path / "late_arrival.py").write_text("AMOUNT = 2")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "late_arrival", raising=False)

    def add(r):
        import late_arrival

        return r.incrby("shop:count", late_arrival.AMOUNT)

    run = lab.race({"Ana": add}).play(quiet=True)
    assert run.results == {"Ana": 2} and len(run.steps) == 1
