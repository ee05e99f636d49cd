"""Everything that is swapped during a check. Each stand-in acts as the real thing in other threads.

All of the checker's use of other people's private names is here, but for `_max_workers`.
"""

import _thread
import asyncio
import base64
import builtins
import os
import random
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial, wraps
from typing import Any

import redis
import redis.asyncio
from redis.asyncio.connection import AbstractConnection as AbstractAsyncConnection
from redis.connection import AbstractConnection

from labsupport.race.clients import concurrency
from labsupport.race.clients.connection import AsyncConnection, BaseConnection, Connection
from labsupport.race.clients.process import SECOND, Process, current

StandIn = Callable[..., Any]  # of the process, the real function, and its arguments
# These read the clock only to report how long something took, so for them it stands still.
TIMEKEEPERS = {"redis.client", "redis.connection", "redis.asyncio.client", "logging"}
UNTOUCHED = {"_thread", "posix", "nt", "importlib._bootstrap", concurrency.__name__}
_monotonic_ns = time.monotonic_ns


def _clock(is_date: bool, unit: int, process: Process, real: Any) -> Any:
    reader = sys._getframe(2)
    module = reader.f_globals.get("__name__")
    if module == "redis.lock" and reader.f_locals.get("blocking_timeout", 0) is None:
        return 0.0  # It has no deadline to compare this with.
    host = process.host
    now = host.epoch if is_date else host.boot
    if module not in TIMEKEEPERS:
        host.reads_the_date |= is_date
        now += process.clock() + (process.ahead if is_date else 0)
        now += _monotonic_ns() - host.boot if host.ticking else 0
    return now if unit == 1 else now / unit


def _sleep(process: Process, real: Any, seconds: float) -> None:
    if seconds < 0:
        real(seconds)  # which raises
    process.wait(bool, seconds, is_sleep=True)


def _urandom(process: Process, real: Any, size: int) -> bytes:
    drawn = process.entropy.randbytes(size)
    process.draws += size < 8
    if size >= 4:
        process.tokens += drawn[:4].hex(), base64.urlsafe_b64encode(drawn).decode()[:5]
    return drawn


def _random(process: Process, real: Any, *args: Any, **named: Any) -> Any:
    process.draws += 1
    process.host.draws_lots |= (
        not sys._getframe(2).f_globals.get("__name__", "").startswith("redis.")
    )
    drawn = getattr(process.random, real.__name__)(*args, **named)
    if isinstance(drawn, int | float) and len(str(drawn)) >= 6:
        process.tokens.append(str(drawn))
    return drawn


def _seed(process: Process, real: Any, generator: Any, a: Any = None, version: int = 2) -> None:
    """A generator of the client's own."""
    if a is None:
        process.draws += 1
        process.host.draws_lots = True
    real(generator, process.entropy.getrandbits(128) if a is None else a, version)


def _no_input(process: Process, real: Any, prompt: str = "") -> str:
    raise RuntimeError("nobody is there to answer input() during a check")


def _exit(process: Process, real: Any, status: Any = None) -> None:
    sys.exit(status)


def _connection(process: Process, real: Any, pool: Any, *args: Any, **options: Any) -> Any:
    if pool not in process.host.own_pools:
        _note_address(process, pool)
    if isinstance(pool, redis.ConnectionPool):
        return Connection.of(process, pool)
    return _at_once(AsyncConnection.of(process, pool))


def _note_address(process: Process, pool: Any) -> None:
    options, named = pool.connection_kwargs, process.host.addresses
    host = str(options.get("host", "localhost")).lower()
    host = "localhost" if host in ("127.0.0.1", "::1") else host
    address = f"{host}:{options.get('port', 6379)}"
    named.add(getattr(pool, "service_name", None) or options.get("path") or address)
    if len(named) > 1:
        raise process.host.cannot_follow(
            f"your code names two different servers ({' and '.join(sorted(named))}), "
            "and a race has only one"
        )


def _release(process: Process, real: Any, pool: Any, connection: Any) -> Any:
    if not isinstance(connection, BaseConnection):
        return real(pool, connection)
    connection.in_use = False
    return _keep_open(process, real, pool)


def _keep_open(process: Process, real: Any, pool: Any, *args: Any, **options: Any) -> Any:
    """The pool's real connections belong to other threads."""
    return None if isinstance(pool, redis.ConnectionPool) else _at_once(None)


async def _at_once(result: Any) -> Any:
    return result


def _through_the_pool(process: Process, real: Any, client: Any, *args: Any, **options: Any) -> Any:
    """A `single_connection_client` would use the socket that it already has."""
    if client.connection or getattr(client, "single_connection_client", False):
        kind = redis.Redis if isinstance(client, redis.Redis) else redis.asyncio.Redis
        callbacks, client = client.response_callbacks, kind(connection_pool=client.connection_pool)
        client.response_callbacks = callbacks
    return real(client, *args, **options)


def _refusal(what: str) -> StandIn:
    def refuse(process: Process, *args: Any, **named: Any) -> None:
        raise process.host.cannot_follow(what)

    return refuse


def _functions() -> Iterator[tuple[Any, StandIn]]:
    """They are swapped in every module that has imported them."""
    for name in ("time", "monotonic", "perf_counter"):
        yield getattr(time, name), partial(_clock, name == "time", SECOND)
        yield getattr(time, f"{name}_ns"), partial(_clock, name == "time", 1)
    yield time.sleep, _sleep
    yield os.urandom, _urandom
    yield uuid.uuid1, lambda *args, **named: uuid.uuid4()
    for name in random.__all__:
        if name.islower():
            yield getattr(random, name), _random
    yield _thread.allocate_lock, lambda *_: concurrency.Lock()
    yield threading.RLock, lambda *_: threading._PyRLock()  # type: ignore[attr-defined]
    yield asyncio.sleep, concurrency.async_sleep
    yield asyncio.new_event_loop, lambda process, _: concurrency.Loop(process)
    yield os._exit, _exit


def _methods() -> Iterator[tuple[Any, str, StandIn]]:
    yield random.Random, "seed", _seed
    yield threading.Thread, "start", concurrency.start_thread
    yield threading.Thread, "join", concurrency.join_thread
    yield ThreadPoolExecutor, "submit", concurrency.submit
    yield ThreadPoolExecutor, "shutdown", concurrency.shut_down
    for library in (redis, redis.asyncio):
        for pool in (library.ConnectionPool, library.BlockingConnectionPool):
            yield pool, "get_connection", _connection
            yield pool, "release", _release
            yield pool, "disconnect", _keep_open
            yield pool, "close" if library is redis else "aclose", _keep_open
        yield library.Redis, "execute_command", _through_the_pool
        for name in ("__init__", "execute_command", "pipeline"):
            yield (
                library.RedisCluster,
                name,
                _refusal("your code uses a Cluster, and a race has one server"),
            )
    held = _refusal(
        "your code uses a connection that no pool gave it during the race, such as that of a "
        "subscription or a WATCH that began earlier. Open it inside the client's function"
    )
    for kind in (AbstractConnection, AbstractAsyncConnection):
        for name in ("connect", "connect_check_health", "send_packed_command", "read_response"):
            yield kind, name, held
    yield AbstractConnection, "can_read", held


def _dispatch(real: Any, stand_in: StandIn, /, *args: Any, **named: Any) -> Any:
    if process := current.process:
        return stand_in(process, real, *args, **named)
    if current.frozen_at and real is _time:
        return current.frozen_at / SECOND
    return real(*args, **named)


def _method(real: Any, stand_in: StandIn) -> Any:
    @wraps(real)
    def method(*args: Any, **named: Any) -> Any:
        if process := current.process:
            return stand_in(process, real, *args, **named)
        return real(*args, **named)

    return method


# A partial, like a built-in function, does not become a method when a class holds it.
_STAND_INS = {id(real): partial(_dispatch, real, stand_in) for real, stand_in in _functions()}
_time = time.time
_checks, _undo, _counting = 0, ExitStack(), threading.Lock()


@contextmanager
def installed(namespaces: Iterable[dict[str, Any]] = ()) -> Iterator[None]:
    """`namespaces` are searched for the real functions too, as every module is."""
    global _checks
    with ExitStack() as undo:
        with _counting:
            if not _checks:
                _install()
            _checks += 1
        undo.callback(_uninstall)
        for namespace in namespaces:
            _swap_functions(namespace, undo)
            for name in {"exit", "quit"} & namespace.keys():  # IPython's shut the kernel down
                _swap(namespace, name, partial(_dispatch, namespace[name], _exit), undo)
        yield


def _install() -> None:
    for kind, name, stand_in in _methods():
        if name in vars(kind):
            _undo.callback(setattr, kind, name, vars(kind)[name])
            setattr(kind, name, _method(vars(kind)[name], stand_in))
    if isinstance(threading.Lock, type):  # since Python 3.13
        _swap(vars(threading), "Lock", _lock_class(), _undo)
    _swap(vars(builtins), "input", partial(_dispatch, builtins.input, _no_input), _undo)
    for name, module in list(sys.modules.items()):
        if name not in UNTOUCHED and name != __name__ and isinstance(module, type(sys)):
            _swap_functions(object.__getattribute__(module, "__dict__"), _undo)


def _uninstall() -> None:
    global _checks
    with _counting:
        _checks -= 1
        if not _checks:
            _undo.close()


@cache
def _lock_class() -> type:
    real: Any = threading.Lock

    class Either(type):
        def __call__(cls) -> Any:
            return concurrency.Lock() if current.process else real()

        def __instancecheck__(cls, lock: object) -> bool:
            return isinstance(lock, real | concurrency.Lock)

    return Either("Lock", (), {})


def _swap_functions(namespace: dict[str, Any], undo: ExitStack) -> None:
    if not _STAND_INS.keys().isdisjoint(map(id, list(namespace.values()))):
        for name, value in list(namespace.items()):
            if id(value) in _STAND_INS:
                _swap(namespace, name, _STAND_INS[id(value)], undo)


def _swap(namespace: dict[str, Any], name: str, stand_in: Any, undo: ExitStack) -> None:
    real, namespace[name] = namespace[name], stand_in
    undo.callback(lambda: namespace.get(name) is stand_in and namespace.update({name: real}))
