"""A lock with a lease, a fair line of waiters, optional renewal and a fencing token.

    with hold(r, "shop:lock:mug", lease_ms=5000, wait_ms=2000) as lease:
        warehouse.ship("mug", fence=lease.fence)

`acquire` and `release` are the bare lock, which never waits. `hold` adds the rest.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from hashlib import sha1
from inspect import isawaitable
from threading import Event, Semaphore, Thread
from time import monotonic, sleep
from typing import Any
from weakref import WeakKeyDictionary

from redis import ConnectionPool, Redis, RedisCluster, RedisError
from redis.exceptions import MaxConnectionsError, RedisClusterException

BEAT_MS = 500  # a waiter shows that it is alive this often
SILENCE_MS = 3 * BEAT_MS  # after which it loses its place
POLL_MS = 10  # between tries, when there is no connection to spare
POOL_WAIT_MS = 5000  # for a connection, when the pool has none
KEEP_MS = 60_000  # a lock's other keys outlast its last use, and redis-py's resends, by this much
REDIS_ERRORS = (RedisError, RedisClusterException)


class LockTimeout(TimeoutError):
    """The lock was not free in time. The work has not begun."""


class LeaseLost(RuntimeError):
    """The work has run, but someone else may have held the lock meanwhile."""


def _require_ms(name: str, value: int, least: int = 1) -> None:
    if type(value) is not int or value < least:
        raise ValueError(f"{name} must be an int of at least {least}, not {value!r}")


def acquire(r: Redis, key: str, lease_ms: int) -> str | None:
    _require_sync(r)
    _require_ms("lease_ms", lease_ms)
    token = secrets.token_hex(16)
    # GET returns the holder, so that a command sent twice recognises its own token.
    holder = r.set(key, token, nx=True, px=lease_ms, get=True)
    return token if holder in (None, token, token.encode()) else None


RELEASE = """
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return redis.call('DEL', KEYS[1])
"""


def release(r: Redis, key: str, token: str) -> bool:
    return _send_once(r, key, "EVAL", RELEASE, 1, key, token) == 1


RENEW = """
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return redis.call('PEXPIRE', KEYS[1], ARGV[2])
"""


def renew(r: Redis, key: str, token: str, lease_ms: int) -> bool:
    _require_sync(r)
    _require_ms("lease_ms", lease_ms)
    return r.eval(RENEW, 1, key, token, lease_ms) == 1


@dataclass
class Lease:
    token: str
    fence: int  # higher than that of every earlier holder
    ends: float  # by our clock, counted from before we asked, so that it errs on the early side

    @property
    def lost(self) -> bool:
        """True means stop. False is no promise: we may be paused just after looking."""
        return monotonic() >= self.ends


@contextmanager
def hold(
    r: Redis, key: str, lease_ms: int = 10_000, wait_ms: int = 10_000, renewing: bool = False
) -> Iterator[Lease]:
    """Hold the lock for a `with` block. Raises `LockTimeout` before it or `LeaseLost` after it."""
    _require_sync(r)
    _require_ms("lease_ms", lease_ms)
    _require_ms("wait_ms", wait_ms, least=0)
    token = secrets.token_hex(16)
    try:
        lease = _wait_in_line(r, key, token, lease_ms, wait_ms)
        with _renewal(r, key, lease, lease_ms) if renewing else nullcontext():
            yield lease
    except BaseException:
        with suppress(*REDIS_ERRORS):  # the first error matters more, and the lease will expire
            _leave(r, key, token)
        raise
    if not _leave(r, key, token):
        raise LeaseLost(f"the lease on {key} ended before the work did")


def _beside(key: str, name: str) -> str:
    """A further key, whose hash tag puts it in the Cluster slot of `key`."""
    return f"{key}:{name}" if "{" in key else f"{key}:{{{key}}}:{name}"


@cache
def _sha(script: str) -> str:
    return sha1(script.encode(), usedforsecurity=False).hexdigest()


def _run(r: Redis, script: str, *args: Any) -> Any:
    """Like `r.eval`, for a script that is safe to send again. It also waits for a full pool."""
    with suppress(*REDIS_ERRORS):  # the quickest way first
        return _send_once(r, args[1], "EVALSHA", _sha(script), *args)
    for _ in range(POOL_WAIT_MS // POLL_MS):
        with suppress(MaxConnectionsError):
            return r.eval(script, *args)
        sleep(POLL_MS / 1000)
    return r.eval(script, *args)


# `line` lists the waiters' tokens. `state` holds the fence, and when each waiter was last heard.
# Returns the fence and the lease's end if the lock is ours. If not, it returns 0, the time, our
# place, whom to wait for, and for how long at most. Times are in ms, by the server's clock.
ENTER = f"""
local lock, line, state, token = KEYS[1], KEYS[2], KEYS[3], ARGV[1]
local time = redis.call('TIME')
local micros = time[1] * 1e6 + time[2]
-- The fence is never behind the clock, so it can be forgotten once the clock has passed it.
local fence = math.max(micros, (redis.call('HGET', state, 'fence') or 0) + 1)
local forget_at = math.ceil(fence / 1000) + {KEEP_MS}
local holder, first = redis.call('GET', lock), redis.call('LINDEX', line, 0)
if holder ~= token and (holder or first) then  -- the holder is us, if this is sent twice
  local now = math.ceil(micros / 1000)
  redis.call('HSET', state, token, now)
  local place = redis.call('LPOS', line, token) or redis.call('RPUSH', line, token) - 1
  redis.call('PEXPIREAT', state, forget_at)
  redis.call('PEXPIREAT', line, forget_at)
  while place > 0 and now - (redis.call('HGET', state, first) or 0) > {SILENCE_MS} do
    redis.call('HDEL', state, redis.call('LPOP', line))
    first, place = redis.call('LINDEX', line, 0), place - 1
  end
  if place > 0 then return {{0, now, place, redis.call('LINDEX', line, place - 1), -1}} end
  if holder then return {{0, now, place, holder, redis.call('PTTL', lock)}} end
  redis.call('HDEL', state, redis.call('LPOP', line))
end
redis.call('SET', lock, token, 'PX', ARGV[2])
redis.call('HSET', state, 'fence', fence)
redis.call('PEXPIREAT', state, forget_at)
return {{fence, redis.call('PEXPIRETIME', lock)}}
"""


def _wait_in_line(r: Redis, key: str, token: str, lease_ms: int, wait_ms: int) -> Lease:
    give_up = monotonic() + wait_ms / 1000
    args = (3, key, _beside(key, "line"), _beside(key, "state"), token, lease_ms)
    while True:
        asked = monotonic()
        reply = _run(r, ENTER, *args)
        if fence := reply[0]:
            return Lease(token, fence, asked + lease_ms / 1000)
        if (patience_ms := (give_up - monotonic()) * 1000) <= 0:
            raise LockTimeout(f"{key} was still taken after {wait_ms} ms")
        _, asked_ms, place, ahead, lease_left = reply
        note = _beside(key, f"left:{r.get_encoder().decode(ahead, force=True)}")
        block_ms = min(patience_ms, BEAT_MS, lease_left if lease_left >= 0 else BEAT_MS)
        if not (reply := _block_and_enter(r, note, block_ms, args)):
            sleep(min(block_ms, POLL_MS * (place + 1)) / 1000)
        elif fence := reply[0]:
            return Lease(token, fence, asked + (reply[1] - asked_ms) / 1000)


# Waiters may block on a quarter of a pool. The rest is for renewals, releases and the work itself.
_spare_connections: WeakKeyDictionary[ConnectionPool, Semaphore] = WeakKeyDictionary()


def _block_and_enter(r: Redis, note: str, block_ms: float, args: tuple[Any, ...]) -> Any:
    """ENTER's reply, once there is a note or the time is up. None if no connection is spare."""
    node = r.get_redis_connection(r.get_node_from_key(note)) if isinstance(r, RedisCluster) else r
    pool = node.connection_pool
    spare = _spare_connections.setdefault(pool, Semaphore(pool.max_connections // 4))
    if not spare.acquire(blocking=False):
        return None
    try:
        seconds = max(block_ms, 10) / 1000  # a timeout of 0 would mean for ever
        if socket_timeout := pool.connection_kwargs.get("socket_timeout"):
            seconds = min(seconds, socket_timeout / 4)
        # The next try waits at the server, behind BLPOP, so waking costs no further round trip.
        pipe = r.pipeline(transaction=False)
        pipe.blpop([note], seconds)
        pipe.execute_command("EVAL", ENTER, *args)  # Cluster's pipeline has no `eval` method
        return pipe.execute()[1]
    except MaxConnectionsError:
        return None
    finally:
        spare.release()


# The note wakes whoever is behind us. The receipt is for us, in case this is sent twice.
LEAVE = f"""
local lock, line, state, note, receipt = unpack(KEYS)
local token = ARGV[1]
if redis.call('GET', lock) == token then
  redis.call('DEL', lock)
  redis.call('SET', receipt, 1, 'PX', {KEEP_MS})
else
  redis.call('LREM', line, 1, token)
  redis.call('HDEL', state, token)
end
if redis.call('EXISTS', line) == 1 then
  redis.call('RPUSH', note, 1)
  redis.call('PEXPIRE', note, {SILENCE_MS})
end
return redis.call('EXISTS', receipt)
"""


def _leave(r: Redis, key: str, token: str) -> bool:
    """Give up the lock, or a place in its line. True if the lock was still ours."""
    keys = [_beside(key, name) for name in ("line", "state", f"left:{token}", f"held:{token}")]
    return _run(r, LEAVE, 5, key, *keys, token) == 1


@contextmanager
def _renewal(r: Redis, key: str, lease: Lease, lease_ms: int) -> Iterator[None]:
    stop, seconds = Event(), lease_ms / 1000

    def keep_renewing() -> None:
        pause = seconds / 3
        while not stop.wait(pause) and not lease.lost:
            asked, pause = monotonic(), seconds / 3
            try:
                lease.ends = asked + seconds if renew(r, key, lease.token, lease_ms) else asked
            except REDIS_ERRORS:  # try again soon: `lost` turns true by itself
                pause = seconds / 30

    thread = Thread(target=keep_renewing, name=f"renewing {key}", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _send_once(r: Redis | RedisCluster, key: str, *command: Any) -> Any:
    """Raises if the reply is lost, where redis-py would send the command again."""
    _require_sync(r)
    if isinstance(r, RedisCluster):  # it does not retry a command that names its node
        return r.execute_command(*command, target_nodes=r.get_node_from_key(key))
    connection = r.connection_pool.get_connection()
    try:
        connection.send_command(*command)
        return connection.read_response()
    finally:
        r.connection_pool.release(connection)


def _require_sync(r: object) -> None:
    if isawaitable(r):
        raise TypeError("this needs a plain redis.Redis: an asyncio client would send nothing")
