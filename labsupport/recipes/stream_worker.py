"""A worker for a stream's consumer group: at least once, with retries and dead letters."""

import json
import logging
import math
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import suppress
from dataclasses import dataclass
from inspect import isawaitable, iscoroutinefunction
from threading import Event
from typing import Any

from redis import DataError, Redis, RedisCluster, RedisError, ResponseError
from redis.client import NEVER_DECODE
from redis.exceptions import (
    NoPermissionError,
    NoScriptError,
    OutOfMemoryError,
    RedisClusterException,
)

log = logging.getLogger(__name__)
START = "0-0"  # where XAUTOCLAIM begins, and its cursor when it has seen every pending entry
BLOCK_MS = 500  # the longest that a waiting worker goes without looking for abandoned jobs
REDIS_ERRORS = (RedisError, RedisClusterException)
NOT_RUN = (Awaitable, Generator, AsyncGenerator)  # what a function returns if it has yet to run
NOT_PLAIN = "the handler must be a plain function, not async or a generator: the job would not run"

# Acknowledges one job and takes the next, abandoned or else new. Returns XAUTOCLAIM's cursor,
# the pending ids that are gone from the stream, and then the job's delivery, id and fields.
TAKE = """
local stream = KEYS[1]
local group, name, idle_ms, from, done = unpack(ARGV)
if done ~= '' then redis.call('XACK', stream, group, done) end
local found = redis.call('XAUTOCLAIM', stream, group, name, idle_ms, from, 'COUNT', 1)
local cursor, entry, lost, delivery = found[1], found[2][1], found[3], 1
if entry then
    delivery = redis.call('XPENDING', stream, group, entry[1], entry[1], 1)[1][4]
else
    local new = redis.call('XREADGROUP', 'GROUP', group, name, 'COUNT', 1, 'STREAMS', stream, '>')
    if not (new and new[1]) then return {cursor, lost} end
    entry = (new[2] or new[1][2])[1]  -- fakeredis nests it one level less than Redis
end
return {cursor, lost, delivery, entry[1], entry[2]}
"""

# Whoever acknowledges the entry files it, so it is filed once.
# XACK comes first, as a full server lets a script go on once it has written.
BURY = """
local stream, dead = KEYS[1], KEYS[2]
local group, id, fields = ARGV[1], ARGV[2], ARGV[3]
redis.call('XLEN', dead)  -- fails if `dead` is no stream, while the job is still pending
if redis.call('XACK', stream, group, id) == 0 then return end
redis.call('XADD', dead, '*', 'group', group, 'id', id, 'fields', fields)
"""

# Redis keeps every worker's name for ever. One that holds no job loses nothing by being forgotten.
FORGET_IDLE = """
local stream, group, idle_ms = KEYS[1], ARGV[1], tonumber(ARGV[2])
for _, consumer in ipairs(redis.call('XINFO', 'CONSUMERS', stream, group)) do
    local name, pending, idle = consumer[2], consumer[4], consumer[6]
    if pending == 0 and idle > idle_ms then
        redis.call('XGROUP', 'DELCONSUMER', stream, group, name)
    end
end
"""


def ensure_group(r: Redis | RedisCluster, stream: str, group: str) -> None:
    """Make the stream and the group if need be. A new group starts at the first entry."""
    _require_sync(r)
    try:
        r.xgroup_create(stream, group, id="0", mkstream=True)
    except ResponseError as error:
        if "BUSYGROUP" not in str(error):
            raise


def trim(r: Redis | RedisCluster, stream: str) -> int:
    """Remove the entries before the oldest that some group still needs. Returns how many."""

    def pair(id: str | bytes) -> tuple[int, int]:
        ms, sequence = r.get_encoder().decode(id, force=True).split("-")
        return int(ms), int(sequence)

    _require_sync(r)
    needed = []
    # Positions before pending entries: the other way round, one delivered in between is missed.
    groups: Any = r.xinfo_groups(stream)
    for group in groups:
        ms, sequence = pair(group["last-delivered-id"])
        needed.append((ms, sequence + 1))
        pending: Any = r.xpending(stream, group["name"])
        if pending["min"]:
            needed.append(pair(pending["min"]))
    if not needed:
        return 0
    ms, sequence = min(needed)
    return r.xtrim(stream, minid=f"{ms}-{sequence}", approximate=False)


@dataclass(frozen=True)
class Job:
    id: str
    fields: dict[str, str]
    delivery: int  # 1 the first time


@dataclass
class Worker:
    """Gives `handle` one job at a time. It may see a job twice, so it must be safe to repeat."""

    r: Redis | RedisCluster
    stream: str
    group: str
    name: str
    handle: Callable[[Job], object]
    idle_ms: int = 30_000  # a job that is not acknowledged by then goes to any worker again
    max_deliveries: int = 5

    def __post_init__(self) -> None:
        _require_sync(r := self.r)
        if iscoroutinefunction(self.handle):
            raise TypeError(NOT_PLAIN)
        for name in ("idle_ms", "max_deliveries"):
            if type(number := getattr(self, name)) is not int or number < 1:
                raise ValueError(f"{name} must be a positive int, not {number!r}")
        self._encoder, self._cursor, self._sha = r.get_encoder(), START, r.register_script(TAKE).sha
        self.dead_letters = f"{self._encoder.decode(self.stream, force=True)}:dead"
        if isinstance(r, RedisCluster) and r.keyslot(self.stream) != r.keyslot(self.dead_letters):
            raise ValueError("on a Cluster, give the stream a hash tag, as in 'shop:{orders}'")
        with suppress(OutOfMemoryError):  # a full server says so even if the group is there
            ensure_group(r, self.stream, self.group)
        r.eval(FORGET_IDLE, 1, self.stream, self.group, self.idle_ms)

    def run(self, stop: Event) -> None:
        """Work until `stop` is set, and wait out any trouble with Redis."""
        done = ""  # acknowledged by the script that takes the next job
        try:
            while not stop.is_set():
                try:
                    job = self._next(BLOCK_MS, done)
                    done = job.id if job and self._attempt(job) else ""
                except REDIS_ERRORS as error:
                    _wait_out(error, stop, BLOCK_MS / 1000)
        finally:
            if done:
                with suppress(*REDIS_ERRORS):  # then it is delivered again
                    self.r.xack(self.stream, self.group, done)

    def step(self, block_ms: int | None = None) -> bool:
        """Take one job, abandoned or new, waiting up to `block_ms`. False if there was none."""
        job = self._next(block_ms or 0)
        if job and self._attempt(job):
            self.r.xack(self.stream, self.group, job.id)
        return job is not None

    def _attempt(self, job: Job) -> bool:
        """True if the job is done, and is to be acknowledged."""
        if job.delivery > self.max_deliveries:
            keys, fields = (self.stream, self.dead_letters), json.dumps(job.fields)
            self.r.eval(BURY, 2, *keys, self.group, job.id, fields)
            return False
        try:
            result = self.handle(job)
        except Exception:
            log.exception("job %s failed on delivery %d, and stays pending", job.id, job.delivery)
            return False
        if isinstance(result, NOT_RUN):
            raise TypeError(NOT_PLAIN)
        return True

    def _next(self, block_ms: int, done: str = "") -> Job | None:
        give_up = time.monotonic() + block_ms / 1000
        while True:
            try:
                if job := self._take(done):
                    return job
                if self._cursor != START:  # one call looks at only ten pending entries
                    continue
                if (seconds := give_up - time.monotonic()) <= 0:
                    return None
                if job := self._wait_for_new(seconds):
                    return job
            except ResponseError as error:
                if "NOGROUP" not in str(error):
                    raise
                log.warning("the group %s is gone, and will start again: %s", self.group, error)
                ensure_group(self.r, self.stream, self.group)

    def _take(self, done: str) -> Job | None:
        args = (1, self.stream, self.group, self.name, self.idle_ms, self._cursor, done)
        try:
            cursor, lost, *job = _send_once(self.r, self.stream, "EVALSHA", self._sha, *args)
        except NoScriptError:
            cursor, lost, *job = _send_once(self.r, self.stream, "EVAL", TAKE, *args)
        self._cursor = cursor.decode()
        for id in lost:
            log.error("job %s was removed from the stream before it was done", id.decode())
        return self._job(*job) if job else None

    def _wait_for_new(self, seconds: float) -> Job | None:
        # redis-py gives up on a reply after its socket timeout, even if the command said to block.
        socket_timeout = self.r.get_connection_kwargs().get("socket_timeout") or math.inf
        block_ms = min(BLOCK_MS, math.ceil(1000 * min(seconds, socket_timeout / 4)))
        command = ["XREADGROUP", "GROUP", self.group, self.name, "COUNT", 1, "BLOCK", block_ms]
        if not (reply := _send_once(self.r, self.stream, *command, "STREAMS", self.stream, ">")):
            return None
        _stream, id, *fields = _flat(reply)
        return self._job(1, id, fields)

    def _job(self, delivery: int, id: bytes, fields: list[bytes]) -> Job:
        # An entry that is not text must reach the dead letters, not stop every worker in turn.
        texts = [part.decode(self._encoder.encoding, "surrogateescape") for part in fields]
        return Job(id.decode(), dict(zip(texts[::2], texts[1::2], strict=True)), delivery)


def _flat(reply: Any) -> list[bytes]:
    """The strings of a reply, in order. How they are nested depends on the client's options."""
    if isinstance(reply, bytes):
        return [reply]
    parts = reply.items() if isinstance(reply, dict) else reply
    return [string for part in parts for string in _flat(part)]


def _wait_out(error: Exception, stop: Event, seconds: float) -> None:
    """A restart, a failover, a busy or full server: all of these pass. A mistake does not."""
    if isinstance(error, NoPermissionError | DataError) or "WRONGTYPE" in str(error):
        raise error
    log.warning("Redis is unavailable, and the worker will try again: %s", error)
    stop.wait(seconds)


def _send_once(r: Redis | RedisCluster, key: str, *command: Any) -> Any:
    """The reply, in bytes. Raises if it is lost, where redis-py would send the command again."""
    if isinstance(r, RedisCluster):  # it does not retry a command that names its node
        node = r.get_node_from_key(key)
        return r.execute_command(*command, target_nodes=node, **{NEVER_DECODE: True})
    connection = r.connection_pool.get_connection()
    try:
        connection.send_command(*command)
        return connection.read_response(disable_decoding=True)
    finally:
        r.connection_pool.release(connection)


def _require_sync(r: object) -> None:
    if isawaitable(r):
        raise TypeError("this needs a plain redis.Redis: an asyncio client would send nothing")
