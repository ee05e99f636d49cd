"""All that a server holds, as a value that can be kept, compared and gone back to."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple, TypeVar

from labsupport.race.model import Command
from labsupport.race.server.oracle import Replies, Value

K = TypeVar("K")
V = TypeVar("V")
Name = tuple[int, bytes]  # a database, and a key in it
NOBODY = -1  # the set-up or a rule, in place of a client's number


class Frozen(dict[K, V]):
    """A dict that nobody changes, so that it can be hashed."""

    _hash = 0

    def __hash__(self) -> int:  # type: ignore[override]
        self._hash = self._hash or hash(frozenset(self.items()))
        return self._hash

    def but(self, changes: dict[K, Any]) -> "Frozen[K, V]":
        """A copy with these changes. None removes an item."""
        if not changes:
            return self
        changed = Frozen(self | changes)
        for key, value in changes.items():
            if value is None:
                del changed[key]
        return changed


class Entry(NamedTuple):
    """A key is gone when a client has slept past its TTL.

    While its writer lives, only the writer's sleep counts: to wait for a slow client is no reason
    for that client's lease to end. Afterwards anyone's does, and two sleeps may overlap.
    """

    value: Value
    left: tuple[int, ...] = ()  # of its TTL, in milliseconds, for each client
    writer: int = NOBODY

    @property
    def ttl(self) -> int:
        return min(self.left, default=-1)

    def ages_with(self, client: int) -> bool:
        return bool(self.left) and self.writer in (client, NOBODY)


class Session(NamedTuple):
    """What the server remembers of one connection."""

    watched: frozenset[Name] = frozenset()
    touched: bool = False  # so its EXEC will abort
    queue: tuple[Command, ...] | None = None  # after MULTI
    protocol: int = 2
    topics: frozenset[Command] = frozenset()
    inbox: tuple[Replies, ...] = ()


class State(NamedTuple):
    keys: Frozen[Name, Entry] = Frozen()
    sessions: Frozen[tuple[int, int], Session] = Frozen()  # by client and connection
    flags: bytes = b""  # notify-keyspace-events, the one setting that a race may change
    now: int = 0  # milliseconds into the race, by the latest clock that has left a mark here

    def aged(self, client: int, milliseconds: int, everyone: bool = False) -> "State":
        """The keys whose time is up are left for `without` to remove."""
        changes = {}
        for name, entry in self.keys.items():
            if entry.left and everyone:
                changes[name] = entry._replace(left=tuple(n - milliseconds for n in entry.left))
            elif entry.ages_with(client):
                left = list(entry.left)
                left[client] -= milliseconds
                changes[name] = entry._replace(left=tuple(left))
        return self._replace(keys=self.keys.but(changes))

    def overdue(self) -> list[Name]:
        return sorted(name for name, entry in self.keys.items() if entry.left and entry.ttl <= 0)

    def without(self, names: Collection[Name]) -> "State":
        return self._replace(keys=self.keys.but(dict.fromkeys(names))).touching(names)

    def touching(self, names: Iterable[Name]) -> "State":
        changes = {
            who: session._replace(watched=frozenset(), touched=True)
            for who, session in self.sessions.items()
            if not session.watched.isdisjoint(names)
        }
        return self._replace(sessions=self.sessions.but(changes)) if changes else self

    def with_session(self, who: tuple[int, int], session: Session) -> "State":
        if session == self.sessions.get(who, BLANK):
            return self
        return self._replace(
            sessions=self.sessions.but({who: None if session == BLANK else session})
        )

    def keeping(self, client: int, connections: Collection[int]) -> "State":
        """Forget the client's other connections."""
        closed = [who for who in self.sessions if who[0] == client and who[1] not in connections]
        return self._replace(sessions=self.sessions.but(dict.fromkeys(closed))) if closed else self

    def after_the_end_of(self, client: int) -> "State":
        orphans = {
            name: Entry(entry.value, (entry.ttl,) * len(entry.left))
            for name, entry in self.keys.items()
            if entry.writer == client
        }
        return self.keeping(client, ())._replace(keys=self.keys.but(orphans))


BLANK = Session()
