"""A stream's DUMP holds times of the real clock. Here they are taken out, and put back."""

from typing import Any

from labsupport.race.model import Command
from labsupport.race.server.wire import Wire

# The group, the id, the consumer, the deliveries so far, and the race's time at the last of them.
Pending = tuple[bytes, bytes, bytes, int, int]


def describe(
    wire: Wire, db: int, key: bytes, before: tuple[Pending, ...], now: int, began: float
) -> tuple[str, tuple[Pending, ...]]:
    """What a stream holds, and its pending entries. The command began at the server's `began`."""
    about, entries, groups = wire.ask(
        [(b"XINFO", b"STREAM", key), (b"XRANGE", key, b"-", b"+"), (b"XINFO", b"GROUPS", key)], db
    )
    contents: list[Any] = [_fields(about)[b"last-generated-id"], entries]
    delivered = {entry[:4]: entry[4] for entry in before}
    pending = []
    for group in sorted(map(_fields, groups), key=lambda group: group[b"name"]):
        name = group[b"name"]
        listing = (b"XPENDING", key, name, b"-", b"+", 10**6)
        asked = [(b"MULTI",), (b"TIME",), listing, (b"XINFO", b"CONSUMERS", key, name), (b"EXEC",)]
        time, found, consumers = wire.ask(asked, db)[-1]
        names = sorted(_fields(consumer)[b"name"] for consumer in consumers)
        contents.append((name, group[b"last-delivered-id"], names))
        for id, consumer, idle, deliveries in found:
            entry = name, id, consumer, deliveries
            at = now - round(idle - (milliseconds(time) - began))
            # It differs a little from what we put there, unless the command has changed it.
            known = (t for t in (delivered.get(entry), now) if t and abs(t - at) < 5)
            pending.append((*entry, next(known, now - round(now - at, -1))))
    return repr(contents), tuple(pending)


def idle_again(key: bytes, contents: str, pending: tuple[Pending, ...], now: int) -> list[Command]:
    return [
        (b"XCLAIM", key, group, consumer, 0, id, b"IDLE", max(now - at, 0), b"JUSTID")
        for group, id, consumer, _, at in pending
        if f"[{id!r}, [" in contents  # To claim an entry that was deleted would forget it.
    ]


def milliseconds(time: list[bytes]) -> int:
    return int(time[0]) * 1000 + int(time[1]) // 1000


def _fields(pairs: Any) -> dict[bytes, Any]:
    return pairs if isinstance(pairs, dict) else dict(zip(pairs[::2], pairs[1::2], strict=True))
