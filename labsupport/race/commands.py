"""What a client asks of the server, and the little that we know about Redis's commands."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from labsupport.race.model import Command
from labsupport.race.snapshot import as_text

SCRIPTS = {"EVAL", "EVALSHA", "EVAL_RO", "EVALSHA_RO"}
SUBSCRIBING = {f"{kind}{undo}SUBSCRIBE" for kind in ("", "P", "S") for undo in ("", "UN")}
# A command that is in neither set is taken to depend on every key, which is slower but as true.
_FIRST_WORD_IS_THE_KEY = frozenset(
    "GET SET SETNX SETEX PSETEX GETSET GETDEL GETEX APPEND STRLEN INCR INCRBY INCRBYFLOAT DECR "
    "DECRBY TYPE TTL PTTL EXPIRE PEXPIRE PERSIST GETBIT SETBIT BITCOUNT BITPOS BITFIELD HGET HSET "
    "HSETNX HMGET HGETALL HDEL HEXISTS HINCRBY HKEYS HVALS HLEN LPUSH RPUSH LPOP RPOP LLEN LRANGE "
    "LINDEX LREM LTRIM LPOS SADD SREM SCARD SISMEMBER SMEMBERS ZADD ZREM ZCARD ZCOUNT ZSCORE ZRANK "
    "ZREVRANK ZINCRBY ZRANGE ZREVRANGE ZRANGEBYSCORE ZREMRANGEBYSCORE ZREMRANGEBYRANK ZPOPMIN "
    "XADD XACK XLEN XRANGE XREVRANGE XPENDING XCLAIM XAUTOCLAIM".split()
)
_EVERY_WORD_IS_A_KEY = frozenset("DEL UNLINK EXISTS MGET WATCH".split())
_TIMEOUT_IS_LAST = frozenset("BLPOP BRPOP BLMOVE BRPOPLPUSH BZPOPMIN BZPOPMAX".split())
# A random token of 16 characters may be all digits, and is then left alone like any number.
# So a token in a lesson's stored output must have 32.
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
TOKEN = re.compile(rf"\b(?:{_UUID}|[0-9a-f]{{32,}}|(?=\d*[a-f])[0-9a-f]{{16,}})\b")


class Request(NamedTuple):
    """One step that a client waits for. With no commands and no event, it waits for a message."""

    commands: tuple[Command, ...] = ()  # one, or all of MULTI to EXEC. Each word is bytes
    connection: int = 0
    fresh: bool = True  # the connection has no WATCH, MULTI or subscription
    db: int = 0
    protocol: int = 2
    blocks: bool = False  # it is answered only when there is something to give
    more: int = 0  # commands that follow it in a pipeline without MULTI
    event: str = ""  # what a timeline shows, in place of the commands
    caller: str = ""  # of a script: the function that sent it


@lru_cache(maxsize=1000)
def verb(first: str | bytes) -> str:
    return as_text(first).upper().partition(" ")[0]


def keys_of(commands: tuple[Command, ...]) -> list[bytes] | None:
    """The only keys that these commands can read or write, or None if that may be any."""
    keys: list[bytes] = []
    for first, *words in commands:
        if verb(first) in _FIRST_WORD_IS_THE_KEY:
            keys += words[:1]
        elif verb(first) in _EVERY_WORD_IS_A_KEY:
            keys += words
        elif verb(first) not in ("MULTI", "EXEC"):
            return None
    return keys


def blocks_for(command: Command) -> float | None:
    """The seconds for which a command may block: 0 is for ever, and None is not at all."""
    name = verb(command[0])
    try:
        if name in _TIMEOUT_IS_LAST:
            return float(command[-1])
        if name in ("BLMPOP", "BZMPOP"):
            return float(command[1])
        if name in ("XREAD", "XREADGROUP"):
            return float(command[[word.upper() for word in command].index(b"BLOCK") + 1]) / 1000
    except (ValueError, IndexError):  # no BLOCK, or a mistake that the server will name
        pass
    return None


def readable(commands: Any) -> list[Command]:
    return [tuple(map(as_text, command)) for command in commands]
