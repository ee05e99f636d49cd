"""The lesson's clients: plain `redis.Redis`, on connections that keep the back end safe."""

from collections.abc import Callable, Sequence
from typing import Any

import redis
from redis.exceptions import NoScriptError

from labsupport.backends import Backend
from labsupport.errors import LabError
from labsupport.race.model import Command
from labsupport.race.snapshot import as_text

CLOSED = "This lab is closed. Run the first cell, or labsupport.start(), again."


class Refused(LabError, redis.ResponseError):
    """A command that the lab did not send."""


class ServerGone(LabError, redis.ConnectionError):
    """The lesson's server does not answer."""


def guarded_pool(
    backend: Backend,
    on_load: Callable[[Command], None],
    kind: type[redis.ConnectionPool],
    options: dict[str, Any],
) -> redis.ConnectionPool:
    """`on_load` hears of each script and function that is loaded into the server."""
    options = backend.options | options
    base: Any = options.pop("connection_class", redis.Connection)

    def vet(command: Command) -> None:
        words = [*as_text(command[0]).split(), *map(as_text, command[1:6])]
        if reason := backend.refusal(words):
            raise Refused(reason)
        if len(words) > 2 and f"{words[0]} {words[1]}".upper() in ("SCRIPT LOAD", "FUNCTION LOAD"):
            on_load(command)

    class GuardedConnection(base):
        greeting = False

        def on_connect_check_health(self, check_health: bool = True) -> None:
            self.greeting = True  # redis-py's own AUTH and SELECT
            try:
                super().on_connect_check_health(check_health)
            finally:
                self.greeting = False

        def send_command(self, *args: Any, **kwargs: Any) -> None:
            if not self.greeting:
                vet(args)
            super().send_command(*args, **kwargs)

        def pack_commands(self, commands: Sequence[Command]) -> Any:
            commands = list(commands)
            for command in [] if self.greeting else commands:
                vet(command)
            return super().pack_commands(commands)

        def read_response(self, *args: Any, **kwargs: Any) -> Any:
            try:
                return super().read_response(*args, **kwargs)
            except redis.ConnectionError as error:
                if type(error) is redis.ConnectionError and backend.if_gone:  # it died just now
                    raise ServerGone(f"{backend.if_gone} ({error})") from None
                raise

        def _connect(self) -> Any:
            if backend.if_gone is CLOSED:  # the database may be another kernel's by now
                raise ServerGone(CLOSED)
            try:
                return super()._connect()
            except (OSError, redis.ConnectionError):
                raise ServerGone(backend.if_gone) from None

    return kind(connection_class=GuardedConnection, **options)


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
