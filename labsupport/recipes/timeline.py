"""The latest posts, in pages that do not shift when a new one arrives.

A timeline is a sorted set. Each post's id, a whole number that grows with time, is both its
member and its score.
"""

from inspect import isawaitable
from typing import Any

from redis import Redis, RedisCluster

PUBLISH = """
local post, last_to_drop = ARGV[1], ARGV[2]
redis.call('ZADD', KEYS[1], post, post)
redis.call('ZREMRANGEBYRANK', KEYS[1], 0, last_to_drop)
"""


def _require_positive(name: str, number: int) -> None:
    # Above 2**53 a score loses digits, and two posts could share one.
    if type(number) is not int or not 0 < number <= 2**53:
        raise ValueError(f"{name} must be an int from 1 to 2**53, not {number!r}")


def publish(r: Redis | RedisCluster, key: str, post_id: int, keep: int = 100) -> None:
    """Add a post, and keep the `keep` highest ids. It is safe to repeat."""
    _require_sync(r)
    _require_positive("post_id", post_id)
    _require_positive("keep", keep)
    r.eval(PUBLISH, 1, key, post_id, -keep - 1)  # -1 is the newest post


def page(r: Redis | RedisCluster, key: str, size: int, before: int | None = None) -> list[int]:
    """Up to `size` ids, newest first. For the next page, pass the last of them as `before`."""
    _require_sync(r)
    _require_positive("size", size)
    if before is not None:
        _require_positive("before", before)
    newest = "+inf" if before is None else f"({before}"
    posts: Any = r.zrange(key, newest, "-inf", byscore=True, desc=True, offset=0, num=size)
    return [int(post) for post in posts]


def _require_sync(r: object) -> None:
    if isawaitable(r):
        raise TypeError("this needs a plain redis.Redis: an asyncio client would send nothing")
