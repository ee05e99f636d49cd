"""Cache-aside with jitter, cached misses, one loader per key and no stale write.

    user = fetch(r, "shop:user:7", lambda: select_user(7), ttl_seconds=300)

    update_user(7, name="Ana")  # commit first
    invalidate(r, "shop:user:7")

A key holds either JSON, or the marker of the one caller that is loading it.
"""

import json
import random
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from inspect import isawaitable
from typing import Any

from redis import Redis, RedisError

LOADING = "loading:"  # no JSON text starts like this

# Only the caller whose marker is still there may replace it. A TTL of 0 just removes it.
FILL = """
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
redis.call('DEL', KEYS[1])  -- a full server lets a script go on once it has written
if ARGV[3] ~= '0' then redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end
return 1
"""


def jittered_ms(seconds: int, jitter: float) -> int:
    """Up to the fraction `jitter` shorter, and never longer: a TTL is a promise of freshness."""
    return max(1, round(seconds * 1000 * (1 - jitter * random.random())))


def _require_valid(jitter: float, *durations: int) -> None:
    for number in durations:
        if type(number) is not int or number < 1:
            raise ValueError(f"a TTL, lease or wait must be a positive int, not {number!r}")
    if not 0 <= jitter < 1:
        raise ValueError(f"jitter must be at least 0 and below 1, not {jitter!r}")


def value_or_turn(r: Redis, key: str, marker: str, lease_ms: int, wait_ms: int) -> str | None:
    """The cached JSON, or None once `marker` is in the key and it is our turn to load."""
    give_up, nap = time.monotonic() + wait_ms / 1000, 0.002
    while True:
        found = r.get(key) or r.set(key, marker, nx=True, px=lease_ms, get=True)
        found = r.get_encoder().decode(found, force=True)
        if found in (None, marker):  # our own marker, if redis-py sent the SET twice
            return None
        if not found.startswith(LOADING):
            return found
        if time.monotonic() > give_up:
            raise TimeoutError(f"{key} was still being loaded after {wait_ms} ms")
        time.sleep(nap := min(nap * 2, 0.05))


def fetch(
    r: Redis,
    key: str,
    load: Callable[[], Any],
    ttl_seconds: int,
    *,
    missing_ttl_seconds: int = 30,
    jitter: float = 0.2,
    lease_ms: int = 10_000,
    wait_ms: int = 30_000,
) -> Any:
    """The cached value, or else that of `load()`, which returns None if there is no such thing."""
    _require_sync(r)
    _require_valid(jitter, ttl_seconds, missing_ttl_seconds, lease_ms, wait_ms)
    marker = LOADING + secrets.token_hex(16)
    if (found := value_or_turn(r, key, marker, lease_ms, wait_ms)) is not None:
        return json.loads(found)
    try:
        text = json.dumps(value := load())
    except BaseException:
        with suppress(RedisError):  # the first error matters more, and the marker will expire
            r.eval(FILL, 1, key, marker, "", 0)
        raise
    seconds = min(ttl_seconds, missing_ttl_seconds) if value is None else ttl_seconds
    r.eval(FILL, 1, key, marker, text, jittered_ms(seconds, jitter))
    return json.loads(text)  # so that a miss gives the same types as a hit


def invalidate(r: Redis, key: str) -> None:
    """Call this after the commit. It removes a value, and equally a loader's right to store one."""
    _require_sync(r)
    r.delete(key)


def _require_sync(r: object) -> None:
    if isawaitable(r):
        raise TypeError("this needs a plain redis.Redis: an asyncio client would send nothing")
