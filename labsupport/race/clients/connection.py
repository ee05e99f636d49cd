"""What redis-py gets in place of a connection. It has no socket: it asks its process."""

import asyncio
import math
from collections import deque
from collections.abc import Generator, Iterable
from copy import copy
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import redis
import redis.asyncio

from labsupport.race.blame import caller
from labsupport.race.clients.process import Answer, Process, current, outside
from labsupport.race.commands import SCRIPTS, SUBSCRIBING, Request, blocks_for, verb
from labsupport.race.model import Command

T = TypeVar("T")
# It yields each request with its timeout. So the same code serves threads and asyncio.
Talk = Generator[tuple[Request, float | None], Any, T]
AT_ONCE = {"SCRIPT", "FUNCTION"}  # whether these are sent depends on earlier runs
NEEDLESS = {"UNWATCH", "AUTH"}
UNSEEN = AT_ONCE | NEEDLESS
_settings: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


class BaseConnection:
    pid = -1  # so that no real pool takes it for its own
    health_check_interval = 0
    is_connected = True

    def __init__(self, process: Process, pool: Any) -> None:
        if pool not in _settings:
            with outside():  # One that never connects knows the pool's encoding and retries.
                _settings[pool] = pool.connection_class(**pool.connection_kwargs)
        self.settings = settings = _settings[pool]
        self.process, self.pool, self.number = process, pool, len(process.connections)
        self.encoder, self.retry, self.protocol = (
            settings.encoder,
            settings.retry,
            settings.protocol,
        )
        # The lab's own clients stand for database 0, whichever they use on an external server.
        self.db = int(getattr(pool, "raced_db", settings.db))
        self.replies: deque[Any] = deque()
        self.mode = ""  # WATCH, MULTI or SUBSCRIBE, if the connection was left in it
        self.in_use = False
        process.connections.append(self)

    @classmethod
    def of(cls, process: Process, pool: Any) -> Any:
        its = [connection for connection in process.connections if connection.pool is pool]
        free = next((connection for connection in its if not connection.in_use), None)
        waits = isinstance(
            pool, redis.BlockingConnectionPool | redis.asyncio.BlockingConnectionPool
        )
        if not (free or waits) and len(its) >= pool.max_connections:
            raise redis.exceptions.MaxConnectionsError("Too many connections")
        connection = free or cls(process, pool)
        connection.in_use = True
        return connection

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["settings"], name)

    def should_reconnect(self) -> bool:
        return False

    def register_connect_callback(self, callback: object) -> None:
        pass

    def deregister_connect_callback(self, callback: object) -> None:
        pass

    def pack_command(self, *words: Any) -> list[Command]:
        return self.pack_commands([words])

    def pack_commands(self, commands: Iterable[Command]) -> list[Command]:
        encode = self.encoder.encode
        return [(*encode(first).split(), *map(encode, words)) for first, *words in commands]

    def _hang_up(self) -> None:
        self.mode = ""
        self.replies.clear()

    def _send(self, commands: list[Command]) -> Talk[None]:
        first = verb(commands[0][0])
        if first == "UNWATCH" and self.mode == "WATCH":
            self.mode = ""
        if current.process is not self.process:
            if first != "UNWATCH":  # which a pipeline's destructor sends, from any thread
                raise redis.ConnectionError("this connection was opened in another part of a race")
        elif self.process.on_trip and not (first in UNSEEN or self._lacks_script(commands[0])):
            self.process.on_trip(commands)
        whole = first == "MULTI" and verb(commands[-1][0]) == "EXEC"
        # Other clients can come between the commands of a pipeline without MULTI.
        steps = [tuple(commands)] if whole else [(command,) for command in commands]
        for number, step in enumerate(steps, 1):
            self.replies.extend((yield from self._step(step, len(steps) - number)))

    def _step(self, commands: tuple[Command, ...], more: int) -> Talk[Iterable[Any]]:
        command, name = commands[-1], verb(commands[-1][0])
        if name in NEEDLESS:
            return [b"OK"]
        if name in AT_ONCE or self._lacks_script(command):
            return [self._at_once(command)]
        for why in filter(None, map(self.process.host.cannot_run, commands)):
            raise self.process.host.cannot_follow(f"{why}. Your answer may be right there")
        seconds = None if self.mode == "MULTI" else blocks_for(command)
        if seconds is not None and name == "XREAD":
            commands = ((yield from self._from_now_on(command)),)
        request = self._request(commands, blocks=seconds is not None, more=more)
        if name in SCRIPTS:
            request = request._replace(caller=caller())
        if name in SUBSCRIBING:
            self.mode = "SUBSCRIBE"
        elif name in ("WATCH", "MULTI", "EXEC", "DISCARD"):
            self.mode = name if name in ("WATCH", "MULTI") else ""
        patience = self.settings.socket_timeout or math.inf
        answer = yield request, seconds and min(seconds, patience) or None
        if answer is None and seconds and seconds > patience:
            raise redis.TimeoutError("Timeout reading from socket")
        if answer and answer.kind == "lose":
            self._hang_up()
            raise redis.ConnectionError("the reply was lost")
        return answer.replies if answer else [None]

    def _from_now_on(self, xread: Command) -> Talk[Command]:
        """In XREAD, `$` is the id that was last when the client began to wait."""
        words = list(xread)
        streams = (len(words) - [word.upper() for word in words].index(b"STREAMS") - 1) // 2
        for place in range(len(words) - streams, len(words)):
            if words[place] == b"$":
                newest = (b"XREVRANGE", words[place - streams], b"+", b"-", b"COUNT", b"1")
                answer = yield self._request((newest,), event="begins to wait for entries"), None
                (found,) = answer.replies
                words[place] = found[0][0] if isinstance(found, list) and found else b"0"
        return tuple(words)

    def _listen(self, seconds: float | None) -> Talk[bool]:
        if not self.replies and self.mode == "SUBSCRIBE":
            answer = yield self._request((), blocks=True), seconds
            self.replies.extend(answer.replies if answer else ())
        return bool(self.replies)

    def _request(self, commands: tuple[Command, ...], **more: Any) -> Request:
        protocol = int(self.protocol)
        return Request(commands, self.number, not self.mode, self.db, protocol, **more)

    def _lacks_script(self, command: Command) -> bool:
        is_call = verb(command[0]).startswith("EVALSHA") and len(command) > 1
        return is_call and self._at_once((b"SCRIPT", b"EXISTS", command[1])) != [1]

    def _at_once(self, command: Command) -> Any:
        with outside():
            return self.process.host.at_once(command, int(self.protocol))

    def _reply(self, disable_decoding: bool) -> Any:
        reply = _copied(self.replies.popleft(), None if disable_decoding else self.encoder)
        if isinstance(reply, Exception):
            raise reply
        return reply


def _copied(reply: Any, encoder: Any) -> Any:
    """Replies are remembered and given out again, so each client needs a copy of its own."""
    if isinstance(reply, bytes):
        return encoder.decode(reply) if encoder else reply
    if isinstance(reply, list | tuple | set):
        return [_copied(item, encoder) for item in reply]
    if isinstance(reply, dict):
        return {_copied(key, encoder): _copied(item, encoder) for key, item in reply.items()}
    return copy(reply) if isinstance(reply, Exception) else reply


class Connection(BaseConnection):
    def connect(self) -> None:
        pass

    def disconnect(self, *args: Any, **options: Any) -> None:
        self._hang_up()

    def send_command(self, *words: Any, **options: Any) -> None:
        self.send_packed_command(self.pack_commands([words]))

    def send_packed_command(self, commands: list[Command], check_health: bool = True) -> None:
        self._follow(self._send(commands))

    def can_read(self, timeout: float | None = 0) -> bool:
        return self._follow(self._listen(timeout))

    def read_response(self, disable_decoding: bool = False, **options: Any) -> Any:
        if not self.replies and not self.can_read(None):
            raise redis.ConnectionError("no reply is on its way")
        return self._reply(disable_decoding)

    def _follow(self, talk: Talk[T]) -> T:
        answer = None
        while True:
            try:
                asked = talk.send(answer)
            except StopIteration as end:
                return end.value
            answer = self.process.ask(*asked)


class AsyncConnection(BaseConnection):
    async def connect(self) -> None:
        pass

    async def disconnect(self, *args: Any, **options: Any) -> None:
        self._hang_up()

    async def send_command(self, *words: Any, **options: Any) -> None:
        await self.send_packed_command(self.pack_commands([words]))

    async def send_packed_command(self, commands: list[Command], check_health: bool = True) -> None:
        await self._follow(self._send(commands))

    async def read_response(
        self, disable_decoding: bool = False, timeout: float | None = None, **options: Any
    ) -> Any:
        # A subscriber that is cancelled while it waits keeps its connection.
        has_reply = await self._follow(
            self._listen(timeout), options.get("disconnect_on_error", True)
        )
        return self._reply(disable_decoding) if has_reply else None

    async def _follow(self, talk: Talk[T], hangs_up: bool = True) -> T:
        answer = None
        while True:
            try:
                asked = talk.send(answer)
            except StopIteration as end:
                return end.value
            future: asyncio.Future[Answer | None] = asyncio.get_running_loop().create_future()
            try:
                with self.process.asking(*asked, settler(future)):
                    answer = await future
            except asyncio.CancelledError:
                if hangs_up:
                    self._hang_up()
                raise


def settler(future: "asyncio.Future[Any]") -> Any:
    """A function that gives `future` its result, from whichever thread has the turn."""

    def settle(result: Any = None) -> None:
        if not future.done():  # or it was cancelled
            future.set_result(result)
            future.get_loop().call_soon_threadsafe(bool)  # so that the loop takes notice

    return settle
