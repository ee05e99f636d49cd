"""Read the keys of a database as text."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

SHOWN = 8  # items of a collection


@dataclass(frozen=True)
class Key:
    name: str
    kind: str
    value: str
    ttl_ms: int  # -1 for none


def as_text(value: Any) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def read_keys(raw: Any, pattern: str = "*", most: int = 50) -> list[Key]:
    """Up to `most` keys, by name. The client `raw` must not decode: values may be binary."""
    keys = []
    for name in sorted(set(islice(raw.scan_iter(pattern, count=1000), 5000)))[:most]:
        kind, ttl_ms = raw.pipeline().type(name).pttl(name).execute()
        if (kind := as_text(kind)) != "none":
            keys.append(Key(as_text(name), kind, _value(raw, name, kind), ttl_ms))
    return keys


def _value(raw: Any, name: bytes, kind: str) -> str:
    match kind:
        case "string":
            return as_text(raw.getrange(name, 0, 200))
        case "list":
            return _listed("[]", [as_text(item) for item in raw.lrange(name, 0, SHOWN)])
        case "set":
            return _listed("{}", sorted(map(as_text, islice(raw.sscan_iter(name), 200))))
        case "hash":
            fields = sorted(islice(raw.hscan_iter(name), 200))
            return _listed("{}", [f"{as_text(f)}: {as_text(value)}" for f, value in fields])
        case "zset":
            members = raw.zrange(name, 0, SHOWN, withscores=True)
            return _listed("{}", [f"{as_text(m)}: {score:.15g}" for m, score in members])
        case "stream":
            ids = ", ".join(as_text(id) for id, _ in raw.xrange(name, count=SHOWN + 1))
            return f"stream: {ids}" if 0 < len(ids) < 36 else f"stream of {raw.xlen(name)}"
    return f"({kind})"


def _listed(brackets: str, items: list[str]) -> str:
    return brackets[0] + ", ".join(first_few(items, SHOWN)) + brackets[1]


def first_few(items: Iterable[str], most: int) -> list[str]:
    shown = list(islice(items, most + 1))
    return [*shown[:most], "…"] if len(shown) > most else shown


def duration(milliseconds: float) -> str:
    return f"{milliseconds:g} ms" if abs(milliseconds) < 1000 else f"{milliseconds / 1000:.10g} s"
