"""Rate limits: the decision, the quota that is left and the time to wait, in one round trip."""

import secrets
from dataclasses import dataclass
from inspect import isawaitable
from typing import Any

from redis import Redis, RedisCluster
from redis.exceptions import NoScriptError

SERVER_TIME = """
if ARGV[3] == '' then
    local time = redis.call('TIME')
    ARGV[3] = time[1] * 1000 + math.floor(time[2] / 1000)
end
"""

FIXED_WINDOW = """
local key, limit = KEYS[1], tonumber(ARGV[1])
local window, now = tonumber(ARGV[2]), tonumber(ARGV[3])
local state = redis.call('HMGET', key, 'used', 'ends')
local used, ends = tonumber(state[1]), tonumber(state[2])
if not ends or now >= ends then
    redis.call('HSET', key, 'used', 1, 'ends', now + window)
    redis.call('PEXPIRE', key, ARGV[2])
    return limit - 1
end
if used >= limit then return now - ends end
return limit - redis.call('HINCRBY', key, 'used', 1)
"""

# If the call is allowed, this returns the number of calls that are left.
SLIDING_LOG = """
local key, limit = KEYS[1], tonumber(ARGV[1])
local window, now = tonumber(ARGV[2]), tonumber(ARGV[3])
local call, since = ARGV[4], now - window + 1
redis.call('ZREM', key, call)  -- a command that is sent again must not count twice
local used = redis.call('ZCOUNT', key, since, now)
if used < limit then
    -- One more window is kept, for a caller whose clock is behind.
    redis.call('ZREMRANGEBYSCORE', key, '-inf', now - 2 * window)
    redis.call('ZADD', key, now, call)
    redis.call('PEXPIRE', key, ARGV[2])
    return limit - used - 1
end
"""

SLIDING_WAIT = """
local next_out = redis.call(
    'ZRANGE', key, since, now, 'BYSCORE', 'LIMIT', used - limit, 1, 'WITHSCORES')
return now - (next_out[2] + window)
"""

# This returns the whole tokens that are left, or else minus the milliseconds until there is one.
TOKEN_BUCKET = """
local key, limit = KEYS[1], tonumber(ARGV[1])
local window, now = tonumber(ARGV[2]), tonumber(ARGV[3])
-- To keep to whole numbers, a token is `window` drops, and `limit` drops fall each millisecond.
local full = limit * window
local state = redis.call('HMGET', key, 'drops', 'at')
local drops, at = tonumber(state[1]) or full, tonumber(state[2]) or now
if now > at then drops, at = math.min(full, drops + (now - at) * limit), now end
if drops < window then return now - at - math.ceil((window - drops) / limit) end
redis.call('HSET', key, 'drops', drops - window, 'at', at)
redis.call('PEXPIRE', key, ARGV[2])  -- by then it is full, and a missing bucket counts as full
return math.floor(drops / window) - 1
"""

# Each returns the calls that are left if this one is allowed, or else minus the wait.
ALGORITHMS = {"fixed": FIXED_WINDOW, "sliding": SLIDING_LOG + SLIDING_WAIT, "bucket": TOKEN_BUCKET}


def _require(least: int, **numbers: int) -> None:
    for name, number in numbers.items():
        if type(number) is not int or not least <= number < 2**53:
            raise ValueError(f"{name} must be an int from {least} to 2**53 - 1, not {number!r}")


@dataclass(slots=True)
class Decision:
    allowed: bool
    remaining: int  # further calls that would be allowed at this moment
    retry_after_ms: int  # 0 if this call was allowed

    def __bool__(self) -> bool:
        return self.allowed  # or else `if limiter.hit(user):` would let everyone in


class Limiter:
    """One policy: `limit` calls per `window_ms` for each caller, by one of the `ALGORITHMS`."""

    def __init__(
        self,
        r: Redis | RedisCluster,
        name: str,
        limit: int,
        window_ms: int,
        algorithm: str = "sliding",
    ) -> None:
        _require_sync(r)
        _require(1, limit=limit, window_ms=window_ms)
        if algorithm == "bucket":
            _require(1, limit_times_window=limit * window_ms)
        if algorithm not in ALGORITHMS:
            raise ValueError(f"algorithm must be one of {list(ALGORITHMS)}, not {algorithm!r}")
        self._r, self._script = r, r.register_script(SERVER_TIME + ALGORITHMS[algorithm])
        self._policy, self._logs_calls = (b"%d" % limit, b"%d" % window_ms), algorithm == "sliding"
        self._decode = r.get_encoder().decode
        # With the policy in the key, two policies cannot spoil each other's count.
        self._prefix = f"{name}:{algorithm}:{limit}:{window_ms}:"

    def key(self, who: str) -> str:
        return f"{self._prefix}{self._decode(who, force=True)}"  # b"ana" is "ana" too

    def hit(self, who: str, now_ms: int | None = None) -> Decision:
        """Count a call if it is allowed. Without `now_ms`, the time is the server's."""
        if now_ms is not None:
            _require(0, now_ms=now_ms)
        key, now = self.key(who), b"" if now_ms is None else now_ms
        try:
            reply = self._send("EVALSHA", self._script.sha, key, now)
        except NoScriptError:
            reply = self._send("EVAL", self._script.script, key, now)
        return Decision(True, reply, 0) if reply >= 0 else Decision(False, 0, -reply)

    def reset(self, who: str) -> None:
        """Give `who` a full quota again."""
        self._r.delete(self.key(who))

    def _send(self, verb: str, script: Any, key: str, now: int | bytes) -> int:
        command = (verb, script, 1, key, *self._policy, now)
        if self._logs_calls:  # the call's id makes it safe to send again
            return self._r.execute_command(*command, secrets.token_hex(8))
        return _send_once(self._r, key, *command)


def allow(r: Redis, key: str, now_ms: int, limit: int, window_ms: int) -> bool:
    """A sliding log in `key`, as a plain yes or no."""
    _require_sync(r)
    _require(0, now_ms=now_ms, limit=limit)
    _require(1, window_ms=window_ms)
    left = r.eval(SLIDING_LOG, 1, key, limit, window_ms, now_ms, secrets.token_hex(8))
    return left is not None


def spend(r: Redis, key: str, now_ms: int, limit: int, window_ms: int) -> bool:
    """A token bucket in `key`, as a plain yes or no."""
    _require(0, now_ms=now_ms)
    _require(1, limit=limit, window_ms=window_ms, limit_times_window=limit * window_ms)
    return _send_once(r, key, "EVAL", TOKEN_BUCKET, 1, key, limit, window_ms, now_ms) >= 0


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
