"""The scratch server that checks run on, and what surrounds the code that is run there."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

import redis
import redis.asyncio
import redis.asyncio.retry
from redis.backoff import NoBackoff

from labsupport.backends import Binary
from labsupport.backends.versions import Version
from labsupport.race.clients import hooks
from labsupport.race.clients.process import Host
from labsupport.race.clients.supervisor import Workers, keeping_output, supervise
from labsupport.race.model import Command
from labsupport.race.server.wire import Wire
from labsupport.race.snapshot import as_text

T = TypeVar("T")


class Sandbox:
    def __init__(self, options: Mapping[str, Any], binary: Binary) -> None:
        self._options, self.binary = dict(options), binary
        self.wire = Wire(options)
        self.printed: deque[str] = deque(maxlen=40)  # the end of what the raced code printed
        self.progress = 0.0, ""  # the share of the allowed work that is done, and a label
        self._clients: dict[tuple[bool, int, bool], Any] = {}
        self._raw: dict[int, redis.Redis] = {}
        self._own_pools: set[Any] = set()
        self._in_use = threading.Lock()

    def client(self, is_async: bool = False, db: int = 0, resends: bool = False) -> Any:
        """What the raced code is given. After a check, the plain one can still look at the keys."""
        if (key := (is_async, db, resends)) not in self._clients:
            library: Any = redis.asyncio if is_async else redis
            retry = library.retry.Retry(NoBackoff(), int(resends))
            options = {"decode_responses": True} if is_async else self._options
            pool = library.ConnectionPool(**options, db=db, retry=retry, socket_timeout=None)
            self._own_pools.add(pool)
            self._clients[key] = library.Redis(connection_pool=pool)
        return self._clients[key]

    def raw(self, db: int = 0) -> redis.Redis:
        """A client of our own, which does not decode."""
        if db not in self._raw:
            options: Any = self._options | {"decode_responses": False, "db": db}
            self._raw[db] = redis.Redis(connection_pool=redis.ConnectionPool(**options))
        return self._raw[db]

    def run(self, work: Callable[[], T], suspects: Iterable[object], tick: Callable[[], None]) -> T:
        """Do `work` in another thread, so that this one can stop it. `tick` is called meanwhile.

        `suspects` are the functions under study, whose globals may belong to no module.
        """
        spaces = [vars(sys.modules["__main__"]), *(getattr(s, "__globals__", {}) for s in suspects)]
        with self._in_use:
            self.host = host = Host(self.wire.at_once, self._cannot_run, own_pools=self._own_pools)
            self.workers = Workers(host)
            self.progress = 0.0, ""
            self.printed.clear()
            with hooks.installed(spaces), keeping_output(self.printed):
                return supervise(self.workers, work, tick)

    def _cannot_run(self, command: Command) -> str:
        return _too_new(self.binary.version, command[:10], self.wire.source_of(command))

    def is_usable(self) -> bool:
        with suppress(redis.RedisError):
            return not self.wire.reconfigured and self.wire.ask([("SET", "alive", 1)]) == [b"OK"]
        return False

    def close(self) -> None:
        self.wire.close()
        for client in [*self._raw.values(), *self._clients.values()]:
            if isinstance(client, redis.Redis):
                client.connection_pool.disconnect()


@lru_cache(maxsize=1000)
def _too_new(version: Version, command: Command, lua: bytes) -> str:
    return version.cannot_run([*map(as_text, command)], as_text(lua))
