"""Deal with repeats: let one through, count them, or give them all the first one's result."""

import json
import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import suppress
from inspect import isawaitable
from typing import Any

from redis import Redis, RedisCluster, RedisError


def check_seconds(seconds: int) -> None:
    # Redis refuses a far larger TTL, but only after the writes before it have happened.
    if type(seconds) is not int or not 0 < seconds <= 10**12:
        raise ValueError(f"a TTL must be a whole number of seconds, 1 to 10**12, not {seconds!r}")


def claim(r: Redis, key: str, ttl_seconds: int) -> bool:
    """True for one caller, and then False for all until `ttl_seconds` have passed."""
    _require_sync(r)
    check_seconds(ttl_seconds)
    token = secrets.token_hex(16)
    before = r.set(key, token, nx=True, ex=ttl_seconds, get=True)
    # If redis-py lost the reply and sent the command again, we find our own token.
    return before in (None, token, token.encode())


COUNT = """
local attempt = redis.call('HINCRBY', KEYS[1], 'attempts', 1)
redis.call('EXPIRE', KEYS[1], ARGV[1], 'NX')
return attempt
"""


def count(r: Redis, key: str, ttl_seconds: int) -> int:
    """Which attempt this is, from 1, in the window that the first attempt opened."""
    check_seconds(ttl_seconds)
    return _send_once(r, key, "EVAL", COUNT, 1, key, ttl_seconds)


class InProgress(RuntimeError):
    """Another caller is doing the work. Ask again later."""


class LeaseLost(RuntimeError):
    """The work was done, but so slowly that another caller took over and may have done it too."""

    def __init__(self, key: str, result: Any) -> None:
        super().__init__(f"the work for {key} outlasted its lease, and may have been done twice")
        self.result = result


RELEASE = """
if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end
"""

# The key may also have expired with nobody taking over, or be done because this is a resend.
FINISH = """
local pending, done, keep_seconds = ARGV[1], ARGV[2], ARGV[3]
local found = redis.call('GET', KEYS[1])
if found and found ~= pending and found ~= done then return 0 end
redis.call('DEL', KEYS[1])  -- a full server lets a script go on once it has written
redis.call('SET', KEYS[1], done, 'EX', keep_seconds)
return 1
"""


def once(
    r: Redis,
    key: str,
    work: Callable[[], Any],
    lease_seconds: int,
    keep_seconds: int,
    fingerprint: Any = "",
) -> Any:
    """Call `work` for the first request with this key, and give repeats its result, through JSON.

    `lease_seconds` must exceed the slowest work, and `keep_seconds` the latest retry.
    `fingerprint` describes the request, so that a key used again for another one is noticed.
    """
    _require_sync(r)
    check_seconds(lease_seconds)
    check_seconds(keep_seconds)
    fingerprint = json.loads(json.dumps(fingerprint))  # as it will be read back
    mine = {"state": "pending", "owner": secrets.token_hex(8), "fingerprint": fingerprint}
    pending = json.dumps(mine)
    before: Any = r.set(key, pending, nx=True, ex=lease_seconds, get=True)
    if before and (found := json.loads(before))["owner"] != mine["owner"]:
        if found["fingerprint"] != fingerprint:
            raise ValueError(f"{key} has already been used for another request")
        if found["state"] == "pending":
            raise InProgress(f"another caller is working on {key}")
        return _result(key, found)
    try:
        result = work()
        if isinstance(result, Awaitable | Generator | AsyncGenerator):
            raise TypeError("work must be a plain function: this one has not run")
    except Exception:
        with suppress(RedisError):  # the work's error matters more; the lease will end
            r.eval(RELEASE, 1, key, pending)
        raise
    try:
        done = json.dumps(mine | {"state": "done", "result": result})
    except (TypeError, ValueError):  # the work has happened all the same
        done = json.dumps(mine | {"state": "done", "repr": repr(result)})
    if not r.eval(FINISH, 1, key, pending, done, keep_seconds):
        raise LeaseLost(key, result)
    return _result(key, json.loads(done))  # as a repeat will see it


def _result(key: str, record: dict[str, Any]) -> Any:
    if "result" not in record:
        raise TypeError(f"the work for {key} is done, but JSON cannot hold {record['repr']}")
    return record["result"]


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
