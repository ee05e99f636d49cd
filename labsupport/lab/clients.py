"""The lesson's clients: plain redis-py ones, on connections that keep the back end safe."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import redis
import redis.asyncio
from redis.exceptions import NoScriptError

from labsupport.backends import Backend
from labsupport.errors import LabError
from labsupport.race.clients.connection import UNSEEN
from labsupport.race.commands import verb
from labsupport.race.model import Command
from labsupport.race.snapshot import as_text

CLOSED = "This lab is closed. Run the first cell, or labsupport.start(), again."


class Refused(LabError, redis.ResponseError):
    """A command that the lab did not send."""


class ServerGone(LabError, redis.ConnectionError):
    """The lesson's server does not answer."""


_trips: ContextVar[list[Sequence[Command]] | None] = ContextVar("trips", default=None)


@contextmanager
def counting_trips() -> Iterator[list[Sequence[Command]]]:
    trips: list[Sequence[Command]] = []
    before = _trips.set(trips)
    try:
        yield trips
    finally:
        _trips.reset(before)


def _note_trip(commands: Sequence[Command]) -> None:
    """Whether a script has to be loaded depends on earlier cells, so that is left out."""
    trips = _trips.get()
    if trips is None or not commands or verb(commands[0][0]) in UNSEEN:
        return
    trips.append([tuple(command) for command in commands])


def _guarded(base: Any, backend: Backend, on_load: Callable[[Command], None]) -> Any:
    """What plain and asyncio connections share. `on_load` hears of each script and function."""

    def vet(command: Command) -> None:
        words = [*as_text(command[0]).split(), *map(as_text, command[1:6])]
        if reason := backend.refusal(words):
            raise Refused(reason)
        if len(words) > 2 and f"{words[0]} {words[1]}".upper() in ("SCRIPT LOAD", "FUNCTION LOAD"):
            on_load((*map(str.encode, words[:2]), as_text(command[-1]).encode()))

    class Guarded(base):
        greeting = False  # redis-py's own AUTH and SELECT

        def admit(self, commands: Sequence[Command]) -> None:
            if not self.greeting:
                for command in commands:
                    vet(command)
                _note_trip(commands)

        def send_command(self, *args: Any, **kwargs: Any) -> Any:
            self.admit([args])
            return super().send_command(*args, **kwargs)

        def pack_commands(self, commands: Sequence[Command]) -> Any:
            self.admit(commands := list(commands))
            return super().pack_commands(commands)

    return Guarded


def _explain(error: redis.RedisError, backend: Backend) -> None:
    """Deal with an error that came in place of a reply."""
    if isinstance(error, NoScriptError) and (trips := _trips.get()) and len(trips[-1]) == 1:
        trips.pop()  # The script is about to be loaded, and sent again.
    if type(error) is redis.ConnectionError and backend.if_gone:  # it died just now
        raise ServerGone(f"{backend.if_gone} ({error})") from None


def _require_open(backend: Backend) -> None:
    if backend.if_gone is CLOSED:  # the database may be another kernel's by now
        raise ServerGone(CLOSED)


def _for_races(pool: Any, backend: Backend) -> Any:
    if "db" in backend.options:  # In a race, an external database stands for database 0.
        pool.raced_db = 0
    return pool


def guarded_pool(
    backend: Backend,
    on_load: Callable[[Command], None],
    options: dict[str, Any],
) -> redis.ConnectionPool:
    options = backend.options | options
    base: Any = _guarded(options.pop("connection_class", redis.Connection), backend, on_load)

    class GuardedConnection(base):
        def on_connect_check_health(self, check_health: bool = True) -> None:
            self.greeting = True
            try:
                super().on_connect_check_health(check_health)
            finally:
                self.greeting = False

        def read_response(self, *args: Any, **kwargs: Any) -> Any:
            try:
                return super().read_response(*args, **kwargs)
            except redis.RedisError as error:
                _explain(error, backend)
                raise

        def _connect(self) -> Any:
            _require_open(backend)
            try:
                return super()._connect()
            except (OSError, redis.ConnectionError):
                raise ServerGone(backend.if_gone) from None

    return _for_races(redis.ConnectionPool(connection_class=GuardedConnection, **options), backend)


def guarded_async_pool(
    backend: Backend,
    on_load: Callable[[Command], None],
    options: dict[str, Any],
) -> redis.asyncio.ConnectionPool:
    options = backend.async_options | options
    base: Any = _guarded(options.pop("connection_class"), backend, on_load)

    class GuardedConnection(base):
        def admit(self, commands: Sequence[Command]) -> None:
            _require_open(backend)  # The lab cannot await, so it cannot close this connection.
            super().admit(commands)

        async def connect_check_health(self, *args: Any, **kwargs: Any) -> None:
            _require_open(backend)
            try:
                await super().connect_check_health(*args, **kwargs)
            except redis.ConnectionError as error:
                if type(error) is redis.ConnectionError and backend.if_gone:
                    raise ServerGone(backend.if_gone) from None
                raise

        async def on_connect_check_health(self, check_health: bool = True) -> None:
            self.greeting = True
            try:
                await super().on_connect_check_health(check_health)
            finally:
                self.greeting = False

        async def read_response(self, *args: Any, **kwargs: Any) -> Any:
            try:
                return await super().read_response(*args, **kwargs)
            except redis.RedisError as error:
                _explain(error, backend)
                raise

    pool = redis.asyncio.ConnectionPool(connection_class=GuardedConnection, **options)
    return _for_races(pool, backend)


def losing_a_reply(backend: Backend, to: str) -> type:
    """A kind of connection that fails once: the first `to` command runs, but its reply is lost."""
    base: Any = backend.options.get("connection_class", redis.Connection)
    lost: list[bool] = []

    class FlakyConnection(base):
        doomed = 0  # replies to throw away

        def pack_commands(self, commands: Sequence[Command]) -> Any:
            if not lost and any(as_text(name).upper() == to.upper() for name, *_ in commands):
                self.doomed = len(commands)
            return super().pack_commands(commands)

        def send_command(self, *args: Any, **kwargs: Any) -> None:
            self.send_packed_command(self.pack_commands([args]), check_health=False)

        def send_packed_command(self, *args: Any, **kwargs: Any) -> None:
            super().send_packed_command(*args, **kwargs)
            if self.doomed and not lost:
                due, self.doomed = self.doomed, 0
                for _ in range(due):
                    try:
                        self.read_response()
                    except redis.ResponseError as error:
                        if due == 1 and isinstance(error, NoScriptError):
                            raise  # nothing ran, so wait for the second try
                lost.append(True)
                raise redis.ConnectionError("Connection closed by server.")

    return FlakyConnection
