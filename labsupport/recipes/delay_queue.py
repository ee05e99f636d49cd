"""A delay queue on a sorted set. Each job runs at least once, and never before it is due."""

import logging
import math
import secrets
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from hashlib import sha1
from inspect import isawaitable, iscoroutinefunction
from threading import Event
from typing import Any, NamedTuple

from redis import DataError, Redis, RedisCluster, RedisError
from redis.exceptions import NoPermissionError, NoScriptError, RedisClusterException

log = logging.getLogger(__name__)
BULK = 1000  # jobs scheduled by one script, so that other clients never wait long
SLACK = 0.1  # seconds within which a worker starts each job of a batch, or else gives it back
REDIS_ERRORS = (RedisError, RedisClusterException)
NOT_RUN = (Awaitable, Generator, AsyncGenerator)  # what a function returns if it has yet to run
NOT_PLAIN = "the handler must be a plain function, not async or a generator: the job would not run"

CLAIM = """
local now, lease_end, limit = ARGV[1], ARGV[2], ARGV[3]
local ids = redis.call('ZRANGE', KEYS[1], '-inf', now, 'BYSCORE', 'LIMIT', 0, limit)
for _, id in ipairs(ids) do
    redis.call('ZADD', KEYS[1], lease_end, id)
end
return ids
"""


def claim(r: Redis, key: str, now: float, lease_seconds: float, limit: int) -> list[str]:
    """Lease up to `limit` due ids from a bare sorted set, earliest first."""
    if type(limit) is not int or limit < 1 or not 0 < lease_seconds < math.inf:
        raise ValueError("limit must be a positive int, and lease_seconds a positive number")
    ids = _send_once(r, key, "EVAL", CLAIM, 1, key, now, now + lease_seconds, limit)
    return [r.get_encoder().decode(job_id, force=True) for job_id in ids]


# Every script of DelayQueue starts with this. `due` is a sorted set, and the other keys are hashes
# by job id. `claims` holds a delivery's receipt, "attempt:token", or after a retry just "attempt".
# `again` holds "time payload" for a job that was scheduled once more while it was running.
PRELUDE = """
local due, payloads, claims, dead, again = unpack(KEYS)
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6

local function finish(id)
    redis.call('HDEL', claims, id)
    local next_run = redis.call('HGET', again, id)
    if not next_run then
        redis.call('HDEL', payloads, id)
        return redis.call('ZREM', due, id)
    end
    local at, payload = string.match(next_run, '^(%S+) (.*)$')
    redis.call('HDEL', again, id)
    redis.call('HSET', payloads, id, payload)
    redis.call('ZADD', due, at, id)
end

local function bury(id)
    redis.call('HSET', dead, id, redis.call('HGET', payloads, id) or '')
    finish(id)
end

-- ARGV has pairs of id and receipt, from `first` on. Acts on those that are still ours.
local function settle(first, act)
    local ours = 0
    for i = first, #ARGV, 2 do
        if redis.call('HGET', claims, ARGV[i]) == ARGV[i + 1] then
            ours = ours + 1
            act(ARGV[i], tonumber(string.match(ARGV[i + 1], '%d+')), ours)
        end
    end
    return ours
end
"""
# A full server lets a script go on once it has written, so workers can still drain the queue.
EVEN_IF_FULL = "redis.call('HDEL', claims, '')"

SCHEDULE = """
local added = 0
for i = 1, #ARGV, 3 do
    local id, at, payload = ARGV[i], now + ARGV[i + 1], ARGV[i + 2]
    if redis.call('ZADD', due, 'NX', at, id) == 1 then
        redis.call('HSET', payloads, id, payload)
        redis.call('HDEL', dead, id)
        added = added + 1
    elseif string.find(redis.call('HGET', claims, id) or '', ':') then
        added = added + redis.call('HSETNX', again, id, string.format('%.17g ', at) .. payload)
    end
end
return added
"""
CANCEL = """
redis.call('HDEL', again, ARGV[1])
return math.max(finish(ARGV[1]), redis.call('HDEL', dead, ARGV[1]))
"""
ACK = "return settle(1, finish)"
# Returns id, payload and attempt for each job. With none, the microseconds until one is due.
LEASE = f"""{EVEN_IF_FULL}
settle(5, finish)
local lease_end = string.format('%.6f', now + ARGV[1])
local limit, most, token = ARGV[2], tonumber(ARGV[3]), ARGV[4]
local jobs = {{}}
for _, id in ipairs(redis.call('ZRANGE', due, '-inf', now, 'BYSCORE', 'LIMIT', 0, limit)) do
    local attempt = string.match(redis.call('HGET', claims, id) or '0', '%d+') + 1
    if attempt > most then
        bury(id)
    else
        -- A last attempt is made alone, or a job that kills its worker would bury its whole batch.
        if attempt == most and #jobs > 0 then break end
        redis.call('ZADD', due, lease_end, id)
        redis.call('HSET', claims, id, string.format('%d:%s', attempt, token))
        table.insert(jobs, id)
        table.insert(jobs, redis.call('HGET', payloads, id) or '')
        table.insert(jobs, attempt)
        if attempt == most then break end
    end
end
if #jobs > 0 then return jobs end
local next_due = redis.call('ZRANGE', due, 0, 0, 'WITHSCORES')[2]
return next_due and math.ceil((next_due - now) * 1e6) or false
"""
GIVE_BACK = f"""{EVEN_IF_FULL}
return settle(1, function(id, attempt, place)
    redis.call('HSET', claims, id, attempt - 1)
    redis.call('ZADD', due, place, id)  -- long overdue, so first in line again
end)
"""
RETRY = f"""{EVEN_IF_FULL}
local delay, most = ARGV[1], tonumber(ARGV[2])
return settle(3, function(id, attempt)
    if attempt >= most then return bury(id) end
    redis.call('HSET', claims, id, attempt)
    redis.call('ZADD', due, now + delay, id)
end)
"""


class Job(NamedTuple):
    id: str
    payload: str
    attempt: int  # 1 on the first delivery
    receipt: str  # names this delivery, so that an earlier one cannot settle the job


class DelayQueue:
    """Times are in seconds, by the server's clock. "shop:unpaid" has keys `shop:{unpaid}:*`."""

    def __init__(
        self, r: Redis | RedisCluster, name: str, lease: float = 30, max_attempts: int = 5
    ) -> None:
        _require_sync(r)
        self.lease = _seconds(lease, "lease", above=0)
        self.max_attempts = _count(max_attempts, "max_attempts")
        prefix, colon, last = name.rpartition(":")
        tagged = name if "{" in name else f"{prefix}{colon}{{{last}}}"
        self.keys = [f"{tagged}:{part}" for part in ("due", "payloads", "claims", "dead", "again")]
        self._r: Any = r
        self._text = partial(r.get_encoder().decode, force=True)

    def schedule(self, job_id: str, delay: float, payload: str = "") -> bool:
        """Add a job, unless its id is already waiting. One that is running will run again."""
        return self.schedule_many([(job_id, delay, payload)]) == 1

    def schedule_many(self, jobs: Iterable[tuple[str, float, str]]) -> int:
        """Add each `(id, delay, payload)`, and say how many were new."""
        args: list[str | float] = []
        for job_id, delay, payload in jobs:
            if not (isinstance(job_id, str) and job_id and isinstance(payload, str)):
                raise ValueError(f"job {job_id!r} needs a non-empty str id and a str payload")
            args += job_id, _seconds(delay, "delay"), payload
        size = 3 * BULK
        return sum(self._run(SCHEDULE, *args[i : i + size]) for i in range(0, len(args), size))

    def cancel(self, job_id: str) -> bool:
        """Remove a job or dead letter. This cannot stop a worker that has claimed it already."""
        return self._run(CANCEL, job_id) == 1

    def claim(self, limit: int = 10) -> list[Job]:
        """Lease up to `limit` due jobs, earliest first. Each comes back unless it is settled."""
        return self._lease(_count(limit, "limit"), self.lease)[0]

    def ack(self, *jobs: Job) -> int:
        """Remove finished jobs. Count those that were still ours, and leave the others alone."""
        return self._run(ACK, *_receipts(jobs)) if jobs else 0

    def retry(self, job: Job, delay: float) -> bool:
        """Give a failed job back, if it is still ours. Its last attempt makes it a dead letter."""
        delay = _seconds(delay, "delay")
        return self._run(RETRY, delay, self.max_attempts, job.id, job.receipt) == 1

    def pending(self) -> int:
        """How many jobs are waiting or leased."""
        return int(self._r.zcard(self.keys[0]))

    def dead_letters(self) -> dict[str, str]:
        """The payload of each job that ran out of attempts. Schedule its id again, or cancel it."""
        letters = self._r.hscan_iter(self.keys[3], count=BULK)
        return {self._text(job_id): self._text(payload) for job_id, payload in letters}

    def work(
        self,
        handler: Callable[[Job], object],
        stop: Event,
        batch: int = 1,
        backoff: float = 1,
        poll: float = 0.05,
    ) -> None:
        """Handle jobs until `stop` is set. A job that raises waits `backoff`, doubled each time."""
        if iscoroutinefunction(handler):
            raise TypeError(NOT_PLAIN)
        backoff, poll = _seconds(backoff, "backoff", above=0), _seconds(poll, "poll", above=0)
        batch, size = _count(batch, "batch"), 1
        done: list[Job] = []  # acknowledged by the script that claims the next jobs
        try:
            while not stop.is_set():
                try:
                    jobs, next_due = self._lease(size, self.lease + SLACK, done)
                    done.clear()
                    if not jobs:
                        stop.wait(min(next_due, poll))  # a job may be added that is due sooner
                    elif self._work_through(jobs, done, handler, backoff):
                        size = min(2 * size, batch)
                    else:
                        size = 1  # slow jobs are better shared among the workers
                except REDIS_ERRORS as error:
                    _wait_out(error, stop, 10 * poll)
        finally:
            with suppress(*REDIS_ERRORS):  # then they come back when the lease ends
                self.ack(*done)

    def _work_through(
        self, jobs: list[Job], done: list[Job], handler: Callable[[Job], object], backoff: float
    ) -> bool:
        """Add the jobs that succeed to `done`. False if they were too slow to share a lease."""
        start_by = time.monotonic() + SLACK
        for number, job in enumerate(jobs, 1):
            if self._attempt(job, handler, backoff):
                done.append(job)
            if time.monotonic() > start_by:
                if waiting := jobs[number:]:
                    self._run(GIVE_BACK, *_receipts(waiting))
                return False
        return True

    def _attempt(self, job: Job, handler: Callable[[Job], object], backoff: float) -> bool:
        try:
            result = handler(job)
        except Exception:
            log.exception("Job %r failed on attempt %d", job.id, job.attempt)
            self.retry(job, backoff * 2 ** min(job.attempt - 1, 20))
            return False
        if isinstance(result, NOT_RUN):
            raise TypeError(NOT_PLAIN)
        return True

    def _lease(self, limit: int, lease: float, done: Sequence[Job] = ()) -> tuple[list[Job], float]:
        """Acknowledge `done`. Returns the next jobs, or else the seconds until one is due."""
        token, text = secrets.token_hex(8), self._text
        reply = self._run(LEASE, lease, limit, self.max_attempts, token, *_receipts(done))
        if not isinstance(reply, list):
            return [], math.inf if reply is None else reply / 1e6
        rows = zip(reply[::3], reply[1::3], reply[2::3], strict=True)
        return [Job(text(id), text(payload), n, f"{n}:{token}") for id, payload, n in rows], 0

    def _run(self, script: str, *args: Any) -> Any:
        args = (len(self.keys), *self.keys, *args)
        try:
            return _send_once(self._r, self.keys[0], "EVALSHA", _sha(script), *args)
        except NoScriptError:
            return _send_once(self._r, self.keys[0], "EVAL", PRELUDE + script, *args)


@cache
def _sha(script: str) -> str:
    return sha1((PRELUDE + script).encode(), usedforsecurity=False).hexdigest()


def _receipts(jobs: Iterable[Job]) -> list[str]:
    return [part for job in jobs for part in (job.id, job.receipt)]


def _count(value: int, name: str) -> int:
    if type(value) is not int or value < 1:
        raise ValueError(f"{name} must be a positive int, not {value!r}")
    return value


def _seconds(value: float, name: str, above: float = -1e12) -> float:
    # The outer bounds keep out NaN and infinity, and keep microseconds within a Redis integer.
    if isinstance(value, bool) or not isinstance(value, int | float) or not above < value < 1e12:
        kind = "a positive" if above == 0 else "a finite"
        raise ValueError(f"{name} must be {kind} number of seconds, not {value!r}")
    return float(value)


def _wait_out(error: Exception, stop: Event, seconds: float) -> None:
    """A restart, a failover, a busy or full server: all of these pass. A mistake does not."""
    if isinstance(error, NoPermissionError | DataError) or "WRONGTYPE" in str(error):
        raise error
    log.warning("Redis is unavailable, and the worker will try again: %s", error)
    stop.wait(seconds)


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
