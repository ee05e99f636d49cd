"""Ask a scratch server what a command does to given keys, and remember the answer.

The keys are put there, the command is run, and they are read back, all in one transaction. So Redis
itself decides what every command means, and no real time passes.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import redis

from labsupport.race.clients.process import frozen_clock
from labsupport.race.commands import keys_of, verb
from labsupport.race.model import Command, Unseen
from labsupport.race.server import clock, streams
from labsupport.race.server.wire import MARK, Wire, drain

READ_BACK = b"""
local found = {}
for i, key in ipairs(ARGV[1] and redis.call('KEYS', '*') or KEYS) do
  local dump = redis.call('DUMP', key)
  if dump then
    found[#found + 1] = {key, dump, redis.call('PEXPIRETIME', key), redis.call('TYPE', key).ok}
  end
end
return found
"""
BY_CHANCE = re.compile(rb"\b(SPOP|[SZ]RANDMEMBER|HRANDFIELD|RANDOMKEY|math\.random)\b", re.I)
IDLE_TIMES = re.compile(rb"\b(XAUTOCLAIM|XCLAIM|XPENDING|XINFO)\b", re.I)
FLAGS = b"notify-keyspace-events"
# The DUMP of a large collection changes as it is restored. Its first byte says if it is one.
LOOSE = {b"set": b"", b"hash": b"\x04", b"zset": b"\x05"}
MOST_OUTCOMES = 12  # of one command that depends on chance
SAMPLES = 25  # for each outcome so far, before we take it that there is no other
Subscriptions = tuple[tuple[int, frozenset[Command]], ...]  # each subscriber's protocol and topics


@dataclass(eq=False)
class Value:
    """What a key holds. Equal contents are one object."""

    dump: bytes
    contents: str = ""  # of a stream
    pending: tuple[streams.Pending, ...] = ()
    members: tuple[object, ...] = ()  # of a collection whose dump is loose


class Question(NamedTuple):
    db: int
    protocol: int
    commands: tuple[Command, ...]  # they run as one transaction
    keys: frozenset[tuple[bytes, Value, int]]  # all that they can touch, with TTLs in ms or -1
    subscribers: Subscriptions = ()
    flags: bytes = b""
    now: int = 0  # if it matters


class Effect(NamedTuple):
    queued: "Replies"  # as MULTI gives them. An error here means that nothing ran
    replies: "Replies"
    keys: frozenset[tuple[bytes, Value, int]]
    messages: tuple["Replies", ...]  # for each subscriber


class Replies(tuple[Any, ...]):
    """Equal ones are one object, so that they can be compared and hashed whatever they hold."""

    __hash__, __eq__, __ne__ = object.__hash__, object.__eq__, object.__ne__


class Oracle:
    def __init__(self, wire: Wire, spend: Callable[[], None]) -> None:
        self.wire, self._spend = wire, spend
        self.effects, self.touches = cache(self._effects), cache(self._touches)
        self._values: dict[object, Value] = {}
        self._members: dict[bytes, tuple[object, ...]] = {}  # by dump
        self._replies: dict[str, Replies] = {}
        self._loaded: dict[
            int, dict[bytes, Value | None]
        ] = {}  # None: whatever it was, it is stale
        self._subscribers: tuple[Subscriptions, list[Any]] = (), []
        self._flags: bytes | None = b""
        self._read_back = wire.at_once((b"SCRIPT", b"LOAD", READ_BACK))
        wire.ask([(b"FLUSHALL",)])

    def replies(self, replies: Sequence[Any]) -> Replies:
        return self._replies.setdefault(repr(list(replies)), Replies(replies))

    def depends_on_the_date(self, commands: Sequence[Command]) -> bool:
        sources = map(self.wire.source_of, commands)
        return any(
            clock.is_dated(command, source) or IDLE_TIMES.search(source or command[0])
            for command, source in zip(commands, sources, strict=True)
        )

    def load(self, keys: Mapping[tuple[int, bytes], tuple[Value, int]], now: int) -> None:
        """Leave just these keys on the server, for a plain client to look at."""
        self.wire.ask([(b"FLUSHALL",)])
        self._loaded.clear()
        for (db, key), (value, ttl) in keys.items():
            self._loaded.setdefault(db, {})[key] = None
            restore = (b"RESTORE", key, max(ttl, 0), value.dump)
            self.wire.ask(
                [restore, *streams.idle_again(key, value.contents, value.pending, now)], db
            )

    def close(self) -> None:
        self._subscribe(())

    def _effects(self, question: Question) -> list[Effect]:
        """One effect, unless chance has a say."""
        found = {self._effect(question): None}
        lua_or_names = (self.wire.source_of(c) or c[0] for c in question.commands)
        if any(map(BY_CHANCE.search, lua_or_names)):
            in_vain = 0
            while in_vain < SAMPLES * len(found):
                effect = self._effect(question)
                in_vain = in_vain + 1 if effect in found else 0
                found[effect] = None
                if len(found) > MOST_OUTCOMES:
                    raise Unseen(f"chance gives one command over {MOST_OUTCOMES} outcomes")
        return sorted(found, key=lambda effect: repr(effect.replies))

    def _effect(self, question: Question) -> Effect:
        self._spend()
        self._subscribe(question.subscribers)
        if question.flags != self._flags:
            self.wire.ask([(b"CONFIG", b"SET", FLAGS, question.flags)])
        self._flags = None if any(map(sets_flags, question.commands)) else question.flags
        keys = keys_of(question.commands)
        read_back = (b"EVALSHA", self._read_back, *((0, 1) if keys is None else (len(keys), *keys)))
        for _ in range(4):
            queued, results = self._run(question, list(self._restore(question)), read_back)
            if results is None:
                heard = tuple(self.replies([]) for _ in question.subscribers)
                return Effect(self.replies(queued), self.replies([]), question.keys, heard)
            began, *replies, ended, found = results
            messages = tuple(map(self._messages, self._subscribers[1]))
            began = streams.milliseconds(began)
            after = frozenset(self._keys(question, found, began))
            # Redis 7.0's clock runs on inside a transaction, and a TTL would be a little off.
            if began == streams.milliseconds(ended) or all(k[2] < 0 for k in after | question.keys):
                break
        return Effect(self.replies(queued), self.replies(replies), after, messages)

    def _touches(self, question: Question, watched: frozenset[bytes]) -> bool:
        """Whether the commands would abort a transaction that watches these keys."""
        self._spend()
        self._subscribe(())
        lasting = [(b"PEXPIRE", key, max(ttl, 1000)) for key, _, ttl in question.keys if ttl >= 0]
        self.wire.ask([*self._restore(question), *lasting, (b"PING",)], question.db)
        watcher = self.wire.take(question.db)
        self.wire.exchange(watcher, [(b"WATCH", *watched)])
        self.wire.ask([(b"MULTI",), *self._dated(question), (b"EXEC",)], question.db)
        aborted = self.wire.exchange(watcher, [(b"MULTI",), (b"EXEC",)])[1] is None
        self.wire.give_back(watcher)
        (names,) = self.wire.ask([(b"KEYS", b"*")], question.db)
        self._loaded[question.db] = dict.fromkeys(names)
        return aborted

    def _restore(self, question: Question) -> Iterator[Command]:
        """What makes the server hold the question's keys, as yet with no TTLs."""
        loaded, keys = self._loaded.setdefault(question.db, {}), keys_of(question.commands)
        for key in {*(loaded if keys is None else keys)} - {key for key, _, _ in question.keys}:
            if loaded.pop(key, False) is not False:
                yield b"DEL", key
        for key, value, _ in question.keys:
            if loaded.get(key) is not value:
                yield b"RESTORE", key, 0, value.dump, b"REPLACE"
            loaded[key] = None

    def _dated(self, question: Question) -> list[Command]:
        for command in question.commands:
            self.wire.note_script(command)
        return [clock.at_time(question.now, c, self.wire.source_of(c)) for c in question.commands]

    def _run(self, question: Question, restore: list[Command], read_back: Command) -> Any:
        timed: list[Command] = []
        for key, value, ttl in question.keys:
            timed += streams.idle_again(key, value.contents, value.pending, question.now)
            timed += [(b"PEXPIRE", key, ttl)] if ttl >= 0 else []
        mark = [(b"PUBLISH", MARK, b"")] if question.subscribers else []
        before, theirs = [(b"MULTI",), (b"TIME",), *timed, *mark], self._dated(question)
        sent = [*restore, *before, *theirs, (b"TIME",), read_back, (b"EXEC",)]
        with frozen_clock():
            replies = self.wire.ask(sent, question.db, question.protocol)
        for reply in replies[: len(restore)]:
            if isinstance(reply, Exception):
                raise reply
        queued, results = replies[len(restore) + len(before) :][: len(theirs)], replies[-1]
        if isinstance(results, redis.ResponseError):
            return queued, None
        if isinstance(results[-1], Exception):
            raise results[-1]
        return queued, [results[0], *results[len(before) - 1 :]]

    def _keys(self, question: Question, found: list[Any], began: int) -> Iterator[Any]:
        before = {key: value for key, value, _ in question.keys}
        for key, dump, deadline, kind in found:
            value, identity = Value(dump), dump
            if kind == b"stream":
                pending = before.get(key, value).pending
                identity = streams.describe(
                    self.wire, question.db, key, pending, question.now, began
                )
                value = Value(dump, *identity)
            elif kind in LOOSE:
                value = self._collection(question.db, key, kind, dump, before.get(key, value))
                identity = value.members or value.dump
            value = self._values.setdefault(identity, value)
            self._loaded[question.db][key] = value if deadline < 0 else None
            yield key, value, -1 if deadline < 0 else max(deadline - began, 1)

    def _collection(self, db: int, key: bytes, kind: bytes, dump: bytes, before: Value) -> Value:
        """So that to read one, which may reorder or compact it, does not look like a write."""
        is_loose = dump.startswith(LOOSE[kind])
        if not (is_loose or before.members):
            return Value(dump)
        if dump not in self._members:
            listing = {b"set": (b"SMEMBERS", key), b"hash": (b"HGETALL", key)}
            (found,) = self.wire.ask(
                [listing.get(kind, (b"ZRANGE", key, 0, -1, b"WITHSCORES"))], db
            )
            items = found if kind == b"set" else zip(found[::2], found[1::2], strict=True)
            self._members[dump] = kind, frozenset(items)
        if (members := self._members[dump]) == before.members:
            return before
        return Value(dump, members=members if is_loose else ())

    def _subscribe(self, wanted: Subscriptions) -> None:
        if wanted != self._subscribers[0]:
            for connection in self._subscribers[1]:
                drain(connection, [(b"UNSUBSCRIBE",), (b"PUNSUBSCRIBE",), (b"SUNSUBSCRIBE",)])
                self.wire.give_back(connection)
            self._subscribers = wanted, [self.wire.take(0, protocol) for protocol, _ in wanted]
            for connection, (_, topics) in zip(self._subscribers[1], wanted, strict=True):
                drain(connection, [(b"SUBSCRIBE", MARK), *sorted(topics)])

    def _messages(self, subscriber: Any) -> Replies:
        """What came before the last mark is about our own restoring of keys."""
        come = drain(subscriber)
        marks = [number for number, message in enumerate(come) if message[-2] == MARK]
        return self.replies(come[marks[-1] + 1 :])


def sets_flags(command: Command) -> bool:
    return [word.lower() for word in command[:-1]] == [b"config", b"set", FLAGS]


def is_beyond_a_race(command: Command) -> bool:
    """Whether it changes something on the server that a state leaves out."""
    name, second = verb(command[0]), verb(command[1]) if command[1:] else ""
    if name in ("CONFIG", "ACL", "CLIENT") and not sets_flags(command):
        return second in ("SET", "SETUSER", "DELUSER", "KILL", "PAUSE", "UNBLOCK", "TRACKING")
    if name == "COPY":
        return b"DB" in map(bytes.upper, command[3:])
    return name in "SELECT MOVE SWAPDB MIGRATE MONITOR SHUTDOWN REPLICAOF SLAVEOF RESET".split()
