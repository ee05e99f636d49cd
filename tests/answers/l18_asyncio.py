import asyncio
import secrets
import time
import uuid
from contextlib import asynccontextmanager, suppress

import fakeredis
import redis

from tests.answers import right, wrong

COUNT = """
local count = redis.call('INCR', KEYS[1])
if count == 1 then redis.call('EXPIRE', KEYS[1], ARGV[1]) end
return count
"""


@right("async.admit")
async def by_script(r, key, limit, seconds):
    return await r.register_script(COUNT)([key], [seconds]) <= limit


@right("async.admit")
async def set_nx_and_incr_in_a_transaction(r, key, limit, seconds):
    replies = await r.pipeline().set(key, 0, nx=True, ex=seconds).incr(key).execute()
    return replies[1] <= limit


@right("async.admit")
async def watching(r, key, limit, seconds):
    async with r.pipeline() as pipe:
        while True:
            with suppress(redis.WatchError):
                await pipe.watch(key)
                if int(await pipe.get(key) or 0) >= limit:
                    return False
                pipe.multi()
                await pipe.incr(key).expire(key, seconds, nx=True).execute()
                return True


@right("async.admit")
async def with_a_needless_lock_and_a_counter(r, key, limit, seconds):
    async with r.lock("shop:my-lock", timeout=5):
        await r.incr("shop:stats:calls")
        return await by_script(r, key, limit, seconds)


@wrong("async.admit", "limit is 2", rule="the limit is kept")
async def watch_once(r, key, limit, seconds):
    async with r.pipeline() as pipe:
        await pipe.watch(key)
        while True:
            with suppress(redis.WatchError):
                if int(await r.get(key) or 0) >= limit:
                    return False
                pipe.multi()
                await pipe.incr(key).expire(key, seconds, nx=True).execute()
                return True


@wrong("async.admit", "limit is 2", rule="the limit is kept")
async def look_then_count(r, key, limit, seconds):
    if int(await r.get(key) or 0) >= limit:
        return False
    await r.eval(COUNT, 1, key, seconds)
    return True


@wrong("async.admit", "limit is 2", rule="the limit is kept")
async def a_lock_that_is_ignored(r, key, limit, seconds):
    for _ in range(3):
        if await r.set("shop:my-lock", 1, nx=True, ex=5):
            break
        await asyncio.sleep(0.01)
    admitted = await look_then_count(r, key, limit, seconds)
    await r.delete("shop:my-lock")
    return admitted


@wrong("async.admit", "has no TTL", rule="the key never lacks a TTL")
async def two_awaits(r, key, limit, seconds):
    count = await r.incr(key)
    await r.expire(key, seconds, nx=True)
    return count <= limit


@wrong("async.admit", "has no TTL", rule="the key never lacks a TTL")
async def set_nx_and_then_incr(r, key, limit, seconds):
    await r.set(key, 0, nx=True, ex=seconds)
    return await r.incr(key) <= limit


@wrong("async.admit", "should expire in", rule="later calls do not extend the window")
async def always_expires(r, key, limit, seconds):
    count, _ = await r.pipeline().incr(key).expire(key, seconds).execute()
    return count <= limit


@wrong("async.admit", "should be True", rule="each window admits its limit")
async def one_too_few(r, key, limit, seconds):
    return await r.eval(COUNT, 1, key, seconds) < limit


@wrong("async.admit", "should expire in", rule="each window admits its limit")
async def a_window_of_its_own(r, key, limit, seconds):
    return await r.eval(COUNT, 1, key, min(seconds, 60)) <= limit


@wrong("async.admit", "`return` missing", rule="each window admits its limit")
async def admit_without_return(r, key, limit, seconds):
    await r.eval(COUNT, 1, key, seconds)


@wrong("async.admit", "coroutine", rule="raises no error")
async def execute_is_not_awaited(r, key, limit, seconds):
    count, _ = r.pipeline().incr(key).expire(key, seconds, nx=True).execute()
    return count <= limit


@wrong("async.admit", "async def", rule="has the right signature")
def not_async(r, key, limit, seconds):
    return r.eval(COUNT, 1, key, seconds) <= limit


RELEASE = "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end"


async def acquire(r, key, lease_ms):
    token = str(uuid.uuid4())
    return await r.set(key, token, nx=True, px=lease_ms) and token


@right("async.locked")
async def redis_pys_lock(r, key, lease_ms, work):
    lock = r.lock(key, timeout=lease_ms / 1000)
    if not await lock.acquire(blocking=False):
        return False
    try:
        await work()
        return True
    finally:
        with suppress(redis.exceptions.LockNotOwnedError):
            await lock.release()


@right("async.locked")
async def shielded_release(r, key, lease_ms, work):
    token = secrets.token_urlsafe()
    try:
        if taken := await r.set(key, token, nx=True, px=lease_ms):
            await work()
        return bool(taken)
    finally:
        await asyncio.shield(r.eval(RELEASE, 1, key, token))


@right("async.locked")
async def context_manager_and_watch(r, key, lease_ms, work):
    async def release(pipe):
        if await pipe.get(key) == token:
            pipe.multi()
            pipe.delete(key)

    @asynccontextmanager
    async def held():
        try:
            yield
        finally:
            await r.transaction(release, key)

    if token := await acquire(r, key, lease_ms):
        async with held():
            await work()
    return bool(token)


@wrong("async.locked", "was cancelled", rule="a cancelled call frees the lock")
async def except_exception(r, key, lease_ms, work):
    if not (token := await acquire(r, key, lease_ms)):
        return False
    try:
        await work()
    except Exception:
        await r.eval(RELEASE, 1, key, token)
        raise
    await r.eval(RELEASE, 1, key, token)
    return True


@wrong("async.locked", "was cancelled", rule="a cancelled call frees the lock")
async def shields_all_of_it(r, key, lease_ms, work):
    return await asyncio.shield(redis_pys_lock(r, key, lease_ms, work))


@wrong("async.locked", "should be 45000 ms", rule="the work runs under the lock")
async def a_lease_of_its_own(r, key, lease_ms, work):
    return await redis_pys_lock(r, key, 60_000, work)


@wrong("async.locked", "raised an error", rule="an error in the work frees the lock")
async def except_cancelled_only(r, key, lease_ms, work):
    if not (token := await acquire(r, key, lease_ms)):
        return False
    try:
        await work()
    except asyncio.CancelledError:
        await r.eval(RELEASE, 1, key, token)
        raise
    await r.eval(RELEASE, 1, key, token)
    return True


@wrong("async.locked", "hid that", rule="the cancellation goes on")
async def swallows_the_cancellation(r, key, lease_ms, work):
    with suppress(asyncio.CancelledError):
        return await shielded_release(r, key, lease_ms, work)
    return False


@wrong("async.locked", "Bo's lock", rule="another's lock is left alone")
async def look_then_delete(r, key, lease_ms, work):
    if not (token := await acquire(r, key, lease_ms)):
        return False
    try:
        await work()
        return True
    finally:
        if await r.get(key) == token:
            await r.delete(key)


@wrong("async.locked", "has no TTL", rule="the key never lacks a TTL")
async def setnx_then_expire(r, key, lease_ms, work):
    if not await r.setnx(key, token := secrets.token_hex(8)):
        return False
    try:
        await r.pexpire(key, lease_ms)
        await work()
        return True
    finally:
        await r.eval(RELEASE, 1, key, token)


@wrong("async.locked", "new random", rule="each call has its own token")
async def token_from_the_clock(r, key, lease_ms, work):
    if not await r.set(key, token := time.time_ns(), nx=True, px=lease_ms):
        return False
    try:
        await work()
        return True
    finally:
        await r.eval(RELEASE, 1, key, token)


@wrong("async.locked", "still there", rule="the work runs under the lock")
async def release_is_not_awaited(r, key, lease_ms, work):
    if not (token := await acquire(r, key, lease_ms)):
        return False
    try:
        await work()
        return True
    finally:
        r.eval(RELEASE, 1, key, token)


@wrong("async.locked", "`return` missing", rule="the work runs under the lock")
async def locked_without_return(r, key, lease_ms, work):
    await shielded_release(r, key, lease_ms, work)


@right("async.levels")
async def levels_by_script(r, keys):
    script = """
    local levels = {}
    for n, key in ipairs(KEYS) do levels[n] = tonumber(redis.call('HGET', key, 'stock') or 0) end
    return levels"""
    return await r.eval(script, len(keys), *keys)


@right("async.levels")
async def awaits_each_queued_command(r, keys):
    pipe = r.pipeline()
    for key in keys:
        await pipe.hgetall(key)
    return [int(product.get("stock", 0)) for product in await pipe.execute()]


@wrong("async.levels", "should be 1, but is 120", rule="a long list takes one round trip")
async def one_by_one(r, keys):
    return [int(await r.hget(key, "stock") or 0) for key in keys]


@wrong("async.levels", "MaxConnectionsError", rule="raises no error")
async def gathers(r, keys):
    return [int(n or 0) for n in await asyncio.gather(*(r.hget(key, "stock") for key in keys))]


@wrong("async.levels", "['12', '5', '12']", rule="each product's stock is in its place")
async def strings(r, keys):
    pipe = r.pipeline()
    for key in keys:
        pipe.hget(key, "stock")
    return await pipe.execute()


@wrong("async.levels", "[0, 5, 0]", rule="each product's stock is in its place")
async def drops_the_missing(r, keys):
    return [int(stock) for stock in await strings(r, keys) if stock]


@right("async.paid")
async def with_get_message(r, key):
    news = r.pubsub()
    try:
        await news.subscribe(key)
        await news.get_message(timeout=None)
        while await r.get(key) != "paid":
            await news.get_message(timeout=None)
    finally:
        await news.aclose()


@right("async.paid")
async def looks_first_as_well(r, key):
    if await r.get(key) != "paid":
        await with_get_message(r, key)


@right("async.paid")
async def the_confirmation_reads_as_none(r, key):
    async with r.pubsub(ignore_subscribe_messages=True) as news:
        await news.subscribe(key)
        while await r.get(key) != "paid":
            await news.get_message(timeout=None)


@wrong("async.paid", "waits for ever", rule="never waits for ever")
async def look_then_subscribe(r, key):
    if await r.get(key) == "paid":
        return
    async with r.pubsub(ignore_subscribe_messages=True) as news:
        await news.subscribe(key)
        async for _ in news.listen():
            if await r.get(key) == "paid":
                return


@wrong("async.paid", "'checking'", rule="it returns only when paid")
async def any_message_will_do(r, key):
    async with r.pubsub() as news:
        await news.subscribe(key)
        await news.get_message(timeout=None)
        if await r.get(key) != "paid":
            await news.get_message(timeout=None)


@wrong("async.paid", "while your function waits", rule="it listens until it is cancelled")
async def polls(r, key):
    while await r.get(key) != "paid":
        await asyncio.sleep(0.1)


@wrong("async.paid", "after it was cancelled", rule="it listens until it is cancelled")
async def closes_only_when_paid(r, key):
    news = r.pubsub()
    await news.subscribe(key)
    while await r.get(key) != "paid":
        await news.get_message(timeout=None)
    await news.aclose()


PLAIN = fakeredis.FakeRedis(decode_responses=True)  # as `lab.redis` is in the notebook


def blocks(exercise):
    return wrong(exercise, "a plain client", rule="the event loop is never blocked")


@blocks("async.admit")
async def counts_with_the_plain_client(r, key, limit, seconds):
    return PLAIN.pipeline().incr(key).expire(key, seconds, nx=True).execute()[0] <= limit


@right("async.admit")
async def the_plain_client_on_another_thread(r, key, limit, seconds):
    return await asyncio.to_thread(PLAIN.eval, COUNT, 1, key, seconds) <= limit


@blocks("async.locked")
async def releases_with_the_plain_client(r, key, lease_ms, work):
    if not (token := await acquire(r, key, lease_ms)):
        return False
    try:
        await work()
        return True
    finally:
        PLAIN.eval(RELEASE, 1, key, token)


@blocks("async.levels")
async def reads_with_the_plain_client(r, keys):
    pipe = PLAIN.pipeline(transaction=False)
    for key in keys:
        pipe.hget(key, "stock")
    return [int(stock or 0) for stock in pipe.execute()]


@blocks("async.paid")
async def looks_with_the_plain_client(r, key):
    async with r.pubsub() as news:
        await news.subscribe(key)
        async for _ in news.listen():
            if PLAIN.get(key) == "paid":
                return
