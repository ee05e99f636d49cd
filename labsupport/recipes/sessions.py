"""Login sessions: a sliding timeout, tokens that cannot be guessed, and "log out everywhere"."""

import hashlib
import json
import re
import secrets
from dataclasses import dataclass
from inspect import isawaitable
from typing import Any

from redis import Redis, RedisCluster

UPDATE = """
if redis.call('EXPIRE', KEYS[1], ARGV[3]) == 0 then return 0 end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
return 1
"""

# The index is a sorted set of one user's session keys, each scored by the end of its life.
LOG_IN = """
local session, index = KEYS[1], KEYS[2]
local user, idle, lifetime = ARGV[1], ARGV[2], ARGV[3]
local now = tonumber(redis.call('TIME')[1])
redis.call('ZREMRANGEBYSCORE', index, '-inf', now)
redis.call('ZADD', index, now + lifetime, session)
redis.call('HSET', session, 'user', user)
redis.call('EXPIRE', session, idle)
redis.call('EXPIRE', index, idle, 'NX')
redis.call('EXPIRE', index, idle, 'GT')
"""

VISIT = """
local session, index, idle = KEYS[1], KEYS[2], ARGV[1]
local ends = tonumber(redis.call('ZSCORE', index, session) or 0)
if ends <= tonumber(redis.call('TIME')[1]) then return false end
-- GT never shortens a TTL: the user may also have a session with a longer timeout.
redis.call('EXPIRE', session, idle, 'GT')
redis.call('EXPIRE', index, idle, 'GT')
"""
# redis-py reads one string of JSON far faster than a reply of many parts.
LOAD = VISIT + "return cjson.encode(redis.call('HGETALL', session))"
CHANGE = (
    VISIT
    + """
if redis.call('EXISTS', session) == 0 then return false end
redis.call('HSET', session, ARGV[2], ARGV[3])
return 1
"""
)

TOKEN = re.compile(r"([0-9a-f]{32})\.[A-Za-z0-9_-]{43}")


def _require_seconds(seconds: int) -> None:
    if type(seconds) is not int or not 0 < seconds < 2**32:
        raise ValueError(f"expected a positive whole number of seconds, not {seconds!r}")


def update(r: Redis | RedisCluster, key: str, field: str, value: str, ttl_seconds: int) -> bool:
    """Set a field of hash `key` and renew its TTL, but only if it still exists."""
    _require_sync(r)
    _require_seconds(ttl_seconds)
    return r.eval(UPDATE, 1, key, field, value, ttl_seconds) == 1


@dataclass(frozen=True)
class Sessions:
    """A session counts only while its user's index lists it, so losing the index logs out."""

    r: Redis | RedisCluster
    prefix: str = "session"
    idle_seconds: int = 30 * 60
    lifetime_seconds: int = 24 * 60 * 60  # however active: a stolen token must not last for ever

    def __post_init__(self) -> None:
        _require_sync(self.r)
        _require_seconds(self.idle_seconds)
        _require_seconds(self.lifetime_seconds)

    def log_in(self, user: str) -> str:
        """Start a session, and return the token for its cookie."""
        token = f"{_tag(user)}.{secrets.token_urlsafe(32)}"
        self.r.eval(LOG_IN, 2, *self._keys(token), user, self.idle_seconds, self.lifetime_seconds)
        return token

    def load(self, token: str | None) -> dict[str, str] | None:
        """The session's fields, or None. Each load restarts the idle timeout."""
        if not (keys := self._keys(token)):
            return None
        if not (reply := self.r.eval(LOAD, 2, *keys, self.idle_seconds)):
            return None
        flat = list(json.loads(self.r.get_encoder().decode(reply, force=True)))  # or "{}", if gone
        return dict(zip(flat[::2], flat[1::2], strict=True)) or None

    def update(self, token: str | None, field: str, value: str) -> bool:
        """Set one field. False if the session has ended."""
        encoder = self.r.get_encoder()
        # As `load` will read them. Bytes that are not text fail here, and not at every later visit.
        field, value = (str(encoder.encode(part), encoder.encoding) for part in (field, value))
        if field == "user":
            raise ValueError("a session cannot change its user: log in again")
        if not (keys := self._keys(token)):
            return False
        return self.r.eval(CHANGE, 2, *keys, self.idle_seconds, field, value) == 1

    def log_out(self, token: str | None) -> None:
        if keys := self._keys(token):
            session, index = keys
            self.r.delete(session)
            self.r.zrem(index, session)  # only tidiness: a crash before it does no harm

    def log_out_everywhere(self, user: str) -> None:
        index = self._index(_tag(user))
        listed: Any = self.r.zrange(index, 0, -1)
        self.r.delete(index, *listed)  # also ends a session that began after the line above

    def _index(self, tag: str) -> str:
        return f"{self.prefix}:{{{tag}}}"  # the braces keep a user's keys on one Cluster node

    def _keys(self, token: str | None) -> tuple[str, ...]:
        """The session's key and its index. Nothing, for a cookie that is not shaped like ours."""
        if not (match := TOKEN.fullmatch(token or "")):
            return ()
        index = self._index(match[1])
        # The key holds a digest, so that whoever lists the keys learns no token.
        return f"{index}:{_digest(match[0])}", index


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _tag(user: str) -> str:
    if not isinstance(user, str) or not user:
        raise ValueError(f"user must be a string that is not empty, not {user!r}")
    return _digest(user)[:32]


def _require_sync(r: object) -> None:
    if isawaitable(r):
        raise TypeError("this needs a plain redis.Redis: an asyncio client would send nothing")
