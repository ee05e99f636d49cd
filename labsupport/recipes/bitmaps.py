"""Who signed in on which day, at one bit for each user and day."""

import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta, tzinfo
from inspect import isawaitable
from typing import Any

from redis import Redis, RedisCluster
from redis.client import NEVER_DECODE

RECORD = """
redis.call('SETBIT', KEYS[1], ARGV[1], 1)
redis.call('SETBIT', KEYS[2], ARGV[2], 1)
"""

# KEYS[1] is scratch space. No other client sees it, as a script is one step.
COMBINE = """
local operation, read = ARGV[1], ARGV[2]
redis.call('BITOP', operation, unpack(KEYS))
local result = redis.call(read, KEYS[1])
redis.call('DEL', KEYS[1])
return result
"""
RAW = {NEVER_DECODE: True}  # a bitmap is not text, whatever the client's decode_responses says
BITS_OF = [[bit for bit in range(8) if byte & 128 >> bit] for byte in range(256)]


def days(r: Redis | RedisCluster, key: str, first: int, last: int) -> int:
    """How many bits are set at offsets `first` to `last`, inclusive."""
    _require_sync(r)
    if any(type(offset) is not int or offset < 0 for offset in (first, last)):
        raise ValueError(f"offsets are whole numbers from 0, not {first!r} and {last!r}")
    return r.bitcount(key, first, last, mode="BIT")


def offsets(bitmap: bytes | None) -> list[int]:
    """The offsets of the set bits. Offset 0 is the highest bit of the first byte."""
    bitmap = bitmap or b""
    used = (match.start() for match in re.finditer(rb"[^\0]", bitmap))  # skips empty bytes quickly
    return [8 * index + bit for index in used for bit in BITS_OF[bitmap[index]]]


class SignIns:
    """Days end at midnight in `zone`. A day's bitmap takes up to `max_user` / 8 bytes."""

    def __init__(
        self, r: Redis | RedisCluster, name: str, zone: tzinfo = UTC, max_user: int = 10_000_000
    ) -> None:
        _require_sync(r)
        if type(max_user) is not int or not 0 < max_user < 2**32:
            raise ValueError(f"max_user must be an int from 1 to 2**32 - 1, not {max_user!r}")
        if not isinstance(zone, tzinfo):
            raise ValueError(f"zone must be a tzinfo, such as ZoneInfo('Asia/Tokyo'), not {zone!r}")
        self.r, self.zone, self.max_user = r, zone, max_user
        self.prefix = f"{name}:{{{name}}}"  # the hash tag keeps every key in one Cluster slot

    def record(self, user: int, when: datetime) -> None:
        """Note a sign-in, in the user's year and in the day's crowd. Safe to repeat."""
        if not isinstance(when, datetime) or when.utcoffset() is None:
            raise ValueError(f"when must be a datetime with a time zone, not {when!r}")
        day = when.astimezone(self.zone).date()
        keys = self.year_key(user, day.year), self.day_key(day)
        self.r.eval(RECORD, 2, *keys, _offset(day), user)

    def dates(self, user: int, year: int) -> list[date]:
        """The days of `year` on which the user signed in, in order."""
        bitmap = self.r.execute_command("GET", self.year_key(user, year), **RAW)
        return [date(year, 1, 1) + timedelta(offset) for offset in offsets(bitmap)]

    def count(self, user: int, first: date, last: date) -> int:
        """On how many days from `first` to `last`, inclusive, the user signed in."""
        total = 0
        for year in range(_day(first).year, _day(last).year + 1):
            start, end = max(first, date(year, 1, 1)), min(last, date(year, 12, 31))
            total += days(self.r, self.year_key(user, year), _offset(start), _offset(end))
        return total

    def streak(self, user: int, until: date) -> int:
        """The length of the run of days that ends on `until`. It may cross a new year."""
        day = _day(until)
        present = set(self.dates(user, day.year))
        while day in present:
            day -= timedelta(1)
            if (day.month, day.day) == (12, 31):
                present = set(self.dates(user, day.year))
        return (until - day).days

    def users_on_all(self, dates: Iterable[date]) -> list[int]:
        return offsets(self._combine("AND", "GET", dates))

    def users_on_any(self, dates: Iterable[date]) -> list[int]:
        return offsets(self._combine("OR", "GET", dates))

    def count_on_all(self, dates: Iterable[date]) -> int:
        return self._combine("AND", "BITCOUNT", dates)

    def count_on_any(self, dates: Iterable[date]) -> int:
        return self._combine("OR", "BITCOUNT", dates)

    def year_key(self, user: int, year: int) -> str:
        if type(user) is not int or not 0 <= user <= self.max_user:
            raise ValueError(f"user must be an int from 0 to {self.max_user}, not {user!r}")
        return f"{self.prefix}:user:{user}:{year}"

    def day_key(self, day: date) -> str:
        return f"{self.prefix}:day:{_day(day)}"

    def _combine(self, operation: str, read: str, dates: Iterable[date]) -> Any:
        keys = [f"{self.prefix}:scratch", *set(map(self.day_key, dates))]
        if not 1 < len(keys) <= 7001:  # Lua's unpack fails at about 8,000 values
            raise ValueError(f"give from 1 to 7,000 dates, not {len(keys) - 1}")
        return self.r.execute_command("EVAL", COMBINE, len(keys), *keys, operation, read, **RAW)


def _day(day: date) -> date:
    # A datetime is a date too, but which one depends on the zone.
    if not isinstance(day, date) or isinstance(day, datetime):
        raise ValueError(f"expected a date, not {day!r}")
    return day


def _offset(day: date) -> int:
    return day.timetuple().tm_yday - 1


def _require_sync(r: object) -> None:
    if isawaitable(r):
        raise TypeError("this needs a plain redis.Redis: an asyncio client would send nothing")
