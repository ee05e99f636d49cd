"""Replies as redis-cli shows them."""

import re
from typing import Any

import redis

from labsupport.race.snapshot import as_text

Words = list[bytes]

# redis-py hands over a status and a string alike, and redis-cli quotes only the string.
STATUS = re.compile(rb"OK|QUEUED|PONG|RESET|Background .* (started|scheduled)")
GIVES_A_VALUE = set(
    "GET GETDEL GETEX GETSET GETRANGE SUBSTR HGET HRANDFIELD LPOP RPOP LINDEX LMOVE BLMOVE "
    "RPOPLPUSH BRPOPLPUSH SPOP SRANDMEMBER ZRANDMEMBER RANDOMKEY ECHO".split()
)
REPORT = re.compile(r"(INFO|LOLWUT|CLIENT (LIST|INFO)|(MEMORY|LATENCY) DOCTOR)\b")
ESCAPES = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"a": b"\a", b"b": b"\b"}
SPELT = {byte[0]: "\\" + letter.decode() for letter, byte in ESCAPES.items()}
SPELT |= {ord('"'): '\\"', ord("\\"): "\\\\"}


def name_of(words: Words) -> str:
    return as_text(words[0]).upper()


def shown(reply: Any, words: Words) -> str:
    if isinstance(reply, bytes):
        name, options = name_of(words), [word.upper() for word in words[3:]]
        value = name in GIVES_A_VALUE or (name == "SET" and b"GET" in options)
        status = name == "TYPE" or (STATUS.fullmatch(reply) and not value)
        if status or REPORT.match(as_text(b" ".join(words[:2])).upper()):
            return as_text(reply).replace("\r\n", "\n").rstrip()
    return _value(reply)


def _value(reply: Any) -> str:
    match reply:
        case list():
            return numbered(list(map(_value, reply)))
        case redis.RedisError(status_code=code) if code and not str(reply).startswith(code):
            return f"(error) {code} {reply}"  # redis-py cuts off the codes that it knows
        case Exception():
            return f"(error) {reply}"
        case int():
            return f"(integer) {reply}"
        case None:
            return "(nil)"
    spelt = (SPELT.get(b) or (chr(b) if 32 <= b < 127 else f"\\x{b:02x}") for b in reply)
    return '"' + "".join(spelt) + '"'


def numbered(items: list[str]) -> str:
    width = len(str(len(items)))
    items = [item.replace("\n", "\n  " + " " * width) for item in items]
    return "\n".join(f"{n:>{width}}) {item}" for n, item in enumerate(items, 1)) or "(empty array)"
