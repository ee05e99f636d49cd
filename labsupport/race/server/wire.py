"""Our own connections to a server, which neither decode nor raise."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from hashlib import sha1
from typing import Any

import redis

from labsupport.race.commands import verb
from labsupport.race.model import Command

MARK = b"labsupport:mark"  # tells a subscriber's connection that nothing more is on its way


class Wire:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = {k: v for k, v in options.items() if not k.startswith("maint_")}
        self._kind = self._options.pop("connection_class", redis.Connection)
        self._options |= {"decode_responses": False, "socket_timeout": None}
        self._home = int(self._options.get("db", 0))
        self._idle: dict[tuple[int, int], list[Any]] = {}
        self._all: list[Any] = []
        self.sources: dict[bytes, bytes] = {}  # of scripts by hash, and of functions under b""
        self.reconfigured = False

    def take(self, db: int = 0, protocol: int = 2) -> Any:
        if idle := self._idle.setdefault((db, protocol), []):
            return idle.pop()
        connection = self._kind(**self._options | {"db": db or self._home, "protocol": protocol})
        connection.idle = idle
        self._all.append(connection)
        return connection

    def give_back(self, connection: Any) -> None:
        connection.idle.append(connection)

    def ask(self, commands: Sequence[Command], db: int = 0, protocol: int = 2) -> list[Any]:
        connection = self.take(db, protocol)
        replies = self.exchange(connection, commands)
        self.give_back(connection)
        return replies

    def exchange(self, connection: Any, commands: Sequence[Command]) -> list[Any]:
        for command in commands:
            if verb(command[0]) in ("CONFIG", "ACL") and command[1:] and verb(command[1]) != "GET":
                self.reconfigured = True
        send(connection, commands)
        return [read(connection) for _ in commands]

    def at_once(self, command: Command, protocol: int = 2) -> Any:
        """A SCRIPT or FUNCTION command. Scripts are noted, so that a race can read them."""
        action = b" ".join(command[:2]).upper()
        if action == b"SCRIPT EXISTS" and all(sha in self.sources for sha in command[2:]):
            return [1] * len(command[2:])
        if action == b"FUNCTION LOAD":  # Each order loads it anew.
            command = (*command[:2], b"REPLACE", command[-1])
            self.sources[b""] = self.sources.get(b"", b"").replace(command[-1], b"") + command[-1]
        (reply,) = self.ask([command], protocol=protocol)
        if action == b"SCRIPT FLUSH":
            self.sources = {b"": self.sources.get(b"", b"")}
        elif action == b"SCRIPT LOAD" and isinstance(reply, bytes):
            self.sources[reply] = command[-1]
        return reply

    def source_of(self, command: Command) -> bytes:
        """The Lua that a command runs, if any."""
        name = verb(command[0])
        if name.startswith("FCALL"):
            return self.sources.get(b"", b"")
        if name.startswith("EVALSHA") and command[1:]:
            return self.sources.get(command[1].lower(), b"")
        return command[1] if name.startswith("EVAL") and command[1:] else b""

    def note_script(self, command: Command) -> None:
        """EVAL leaves its script loaded, for a later EVALSHA."""
        if verb(command[0]) in ("EVAL", "EVAL_RO") and command[1:]:
            sha = sha1(command[1], usedforsecurity=False).hexdigest().encode()
            if sha not in self.sources:
                self.at_once((b"SCRIPT", b"LOAD", command[1]))

    def close(self) -> None:
        for connection in self._all:
            with suppress(redis.RedisError):
                connection.disconnect()


def send(connection: Any, commands: Sequence[Command]) -> None:
    connection.send_packed_command(connection.pack_commands(commands), check_health=False)


def read(connection: Any) -> Any:
    try:
        return connection.read_response(disable_decoding=True, push_request=True)
    except redis.ResponseError as error:
        return error.with_traceback(None)


def drain(subscriber: Any, after: Sequence[Command] = ()) -> list[Any]:
    """Send `after`, and return all that has come to a subscriber's connection by then."""
    send(subscriber, [*after, (b"PING", MARK)])
    come = []
    while (reply := read(subscriber)) not in (MARK, [b"pong", MARK]):
        come.append(reply)
    return come
