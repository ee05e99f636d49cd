"""Leaderboards in sorted sets: highest first, with ties sharing a rank (1, 2, 2, 4)."""

import math
from collections.abc import Mapping, Sequence
from datetime import date
from inspect import isawaitable
from typing import Any, NamedTuple

from redis import Redis, RedisCluster

# The score stays a string: Lua would print a number with only 14 of its 17 digits.
RANK = """
local score = redis.call('ZSCORE', KEYS[1], ARGV[1])
if not score then return false end
return redis.call('ZCOUNT', KEYS[1], '(' .. score, '+inf') + 1
"""

AROUND = """
local position, reach = redis.call('ZREVRANK', KEYS[1], ARGV[1]), tonumber(ARGV[2])
if not position then return {0, 0, {}} end
local first = math.max(position - reach, 0)
local rows = redis.call('ZRANGE', KEYS[1], first, position + reach, 'REV', 'WITHSCORES')
-- The first row may tie with members above it, which are not among the rows.
return {first, redis.call('ZCOUNT', KEYS[1], '(' .. rows[2], '+inf') + 1, rows}
"""

# `counted` holds event ids, each scored by the time at which it may be forgotten.
ADD_ONCE = """
local board, counted, event, keep_seconds = KEYS[1], KEYS[2], ARGV[1], ARGV[2]
local now = tonumber(redis.call('TIME')[1])
if redis.call('TYPE', counted).ok == 'set' then  -- ids that were stored without a time
    redis.call('ZUNIONSTORE', counted, 1, counted, 'WEIGHTS', now + keep_seconds + 1)
end
if redis.call('ZSCORE', counted, event) then return 0 end
for i = 3, #ARGV, 2 do
    redis.call('ZINCRBY', board, ARGV[i + 1], ARGV[i])
end
redis.call('ZADD', counted, now + keep_seconds + 1, event)
redis.call('ZREMRANGEBYSCORE', counted, '-inf', now)
redis.call('EXPIREAT', counted, redis.call('ZRANGE', counted, -1, -1, 'WITHSCORES')[2])
return 1
"""

MERGE = """
local size = redis.call('ZUNIONSTORE', KEYS[1], #KEYS - 1, unpack(KEYS, 2))
redis.call('EXPIRE', KEYS[1], ARGV[1])
return size
"""


class Row(NamedTuple):
    rank: int
    member: str
    score: float


def top(r: Redis | RedisCluster, key: str, count: int) -> list[Row]:
    """The first `count` rows. A tie for the last place is cut off."""
    _require_sync(r)
    _require(0, count=count)
    # To Redis, a range that ends at -1 runs to the last member.
    pairs: Any = r.zrange(key, 0, count - 1, desc=True, withscores=True) if count else []
    return _ranked(r, pairs, 0, 1)


def rank(r: Redis | RedisCluster, key: str, member: str) -> int | None:
    """One more than the number of higher scores, or None for a stranger."""
    _require_sync(r)
    return r.eval(RANK, 1, key, member)


def around(r: Redis | RedisCluster, key: str, member: str, reach: int) -> list[Row]:
    """The row of `member`, with up to `reach` rows on each side. Empty for a stranger."""
    _require_sync(r)
    _require(0, reach=reach)
    skipped, first_rank, flat = r.eval(AROUND, 1, key, member, reach)
    return _ranked(r, list(zip(flat[::2], flat[1::2], strict=True)), skipped, first_rank)


def record_best(r: Redis | RedisCluster, key: str, member: str, score: float) -> bool:
    """Keep the higher of `score` and the member's best, and say whether this is a new best."""
    return _send_once(r, key, "ZADD", key, "GT", "CH", _exact(score), member) == 1


def add_once(
    r: Redis | RedisCluster,
    key: str,
    event_id: str,
    points: Mapping[str, float],
    keep_seconds: int = 30 * 86_400,
) -> bool:
    """Add each member's points, unless this event has been counted. Says whether it added them.

    The ids are kept in `key:counted`, for `keep_seconds`. On a Cluster, give `key` a hash tag.
    """
    _require(1, keep_seconds=keep_seconds)
    if any(math.isinf(_exact(amount)) for amount in points.values()):
        raise ValueError("points must be finite")  # inf - inf would stop the script half-way
    pairs = [part for pair in points.items() for part in pair]
    keys = key, f"{r.get_encoder().decode(key, force=True)}:counted"
    return _send_once(r, key, "EVAL", ADD_ONCE, 2, *keys, event_id, keep_seconds, *pairs) == 1


def merge(r: Redis | RedisCluster, target: str, boards: Sequence[str], ttl_seconds: int) -> int:
    """Replace `target` with the sum of `boards`, for a while. Returns its number of members."""
    _require_sync(r)
    _require(1, ttl_seconds=ttl_seconds)
    different = set(map(r.get_encoder().encode, [target, *boards]))
    if isinstance(boards, str) or not boards or len(different) <= len(boards):
        raise ValueError("boards must be a list of different keys, and target none of them")
    return r.eval(MERGE, 1 + len(boards), target, *boards, ttl_seconds)


def week_of(day: date) -> str:
    """The ISO week, such as 2026-W53. Around New Year, its year may not be the day's own."""
    year, week, _ = day.isocalendar()
    return f"{year}-W{week:02}"


def _ranked(r: Redis | RedisCluster, pairs: Sequence[Any], skipped: int, place: int) -> list[Row]:
    """`pairs` start `skipped` rows down the board, and the first of them has the rank `place`."""
    rows: list[Row] = []
    decode = r.get_encoder().decode
    for position, (member, score) in enumerate(pairs, skipped + 1):
        if rows and float(score) != rows[-1].score:
            place = position
        rows.append(Row(place, decode(member, force=True), float(score)))
    return rows


def _require(least: int, **numbers: int) -> None:
    for name, number in numbers.items():
        if type(number) is not int or not least <= number < 2**52:
            raise ValueError(f"{name} must be an int from {least} to 2**52 - 1, not {number!r}")


def _exact(score: float) -> float:
    is_float = type(score) is float and not math.isnan(score)
    if not (is_float or (type(score) is int and abs(score) <= 2**53)):
        raise ValueError(f"a score must be a float, or an int no larger than 2**53, not {score!r}")
    return score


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
