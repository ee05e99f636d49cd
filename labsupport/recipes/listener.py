"""Route keyspace events to handlers, and keep the server's notification flags switched on."""

import logging
import threading
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from fnmatch import fnmatchcase
from inspect import isawaitable, iscoroutinefunction
from typing import Any, NamedTuple, Self

from redis import Redis, RedisCluster, ResponseError

log = logging.getLogger(__name__)

SETTING = "notify-keyspace-events"
ALL = "g$lshzxetd"  # what the flag A stands for
EVENTS = {
    "g": "del expire persist rename_from rename_to move_from move_to copy_to restore",
    "$": "set setrange setbit append incrby incrbyfloat pfadd",
    "l": "lpush rpush lpop rpop linsert lset lrem ltrim sortstore",
    "s": "sadd srem spop sinterstore sunionstore sdiffstore",
    "h": "hset hdel hincrby hincrbyfloat hexpire hpersist",
    "hx": "hexpired",  # h on Redis, x on Valkey
    "z": "zadd zincr zrem zpopmin zpopmax zremrangebyscore zremrangebyrank zremrangebylex "
    "zinterstore zunionstore zdiffstore zrangestore geosearchstore georadiusstore",
    "t": "xadd xdel xtrim xsetid xgroup-create xgroup-destroy xgroup-setid "
    "xgroup-createconsumer xgroup-delconsumer",
    "x": "expired",
    "e": "evicted",
    "m": "keymiss",
    "n": "new",
    "o": "overwritten",
    "c": "type_changed",
}
FLAG_OF = {event: flag for flag, events in EVENTS.items() for event in events.split()}
NOT_PLAIN = "a handler must be a plain function, not async or a generator: it would not run"


def ensure_flags(r: Redis, needed: str) -> None:
    """Switch on the flags in `needed`, and leave on those that others rely on."""
    _require_sync(r)
    current = str(r.config_get(SETTING).get(SETTING, ""))
    if set(needed.replace("A", ALL)) - set(current.replace("A", ALL)):
        hidden = "n" if "A" in current else ""  # beside A, Redis may not say that n is on
        r.config_set(SETTING, current + hidden + needed)


class ConfigForbidden(RuntimeError):
    """The server will not let this client see or change its flags."""


class Event(NamedTuple):
    name: str
    key: str
    db: int


Handler = Callable[[Event], object]


class Listener:
    """Hears the client's own database, or all of them. Handlers run in turn on one thread."""

    def __init__(
        self, r: Redis, every_db: bool = False, configure: bool = True, recheck: float = 5
    ) -> None:
        _require_sync(r)
        if isinstance(r, RedisCluster):
            raise TypeError("each node has its own events: give each a Listener and a plain client")
        if not recheck > 0:
            raise ValueError(f"recheck must be a positive number of seconds, not {recheck!r}")
        self._r, self._configure, self._recheck = r, configure, recheck
        self._encoder = r.get_encoder()
        self._db = "*" if every_db else r.get_connection_kwargs().get("db", 0)
        self._routes: dict[str, list[tuple[str, Handler]]] = {}
        self._flags: set[str] = set()
        self._stopping = threading.Event()
        self._thread = threading.Thread()  # never started: `start` makes the one that runs

    def on(self, event: str, keys: str = "*", flag: str = "") -> Callable[[Handler], Handler]:
        """Decorate a handler of `event`, for the keys that match a shell-style pattern.

        An event that is not in `EVENTS` needs its `flag`, such as "d" for a module's.
        """
        if not (flag := flag or FLAG_OF.get(event, "")):
            raise ValueError(f"give the flag of {event!r}, or choose from: {' '.join(FLAG_OF)}")
        event, keys = (self._encoder.decode(text, force=True) for text in (event, keys))

        def register(handler: Handler) -> Handler:
            if iscoroutinefunction(handler):
                raise TypeError(NOT_PLAIN)
            if self._thread.is_alive():
                raise RuntimeError("add every handler before the listener starts")
            self._routes.setdefault(event, []).append((keys, handler))
            self._flags.update(flag)
            return handler

        return register

    def start(self) -> Self:
        """Return once the flags are on and Redis has confirmed the subscriptions."""
        if self._thread.is_alive() or not self._routes:
            raise RuntimeError("the listener is running already, or has no handlers")
        self._ensure_flags()
        pubsub = self._subscribe()
        self._stopping.clear()
        self._thread = threading.Thread(target=self._run, args=[pubsub], daemon=True)
        self._thread.start()
        return self

    def stop(self) -> None:
        """Let the handlers of the current event finish, then unsubscribe. Safe to repeat."""
        self._stopping.set()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *error: object) -> None:
        self.stop()

    def _ensure_flags(self) -> None:
        needed = "E" + "".join(sorted(self._flags))
        try:
            if self._configure:
                ensure_flags(self._r, needed)
        except ResponseError as error:
            if "Invalid event class" in str(error):
                raise ValueError(f"this server lacks one of the flags {needed}: {error}") from error
            raise ConfigForbidden(
                f"The server refuses CONFIG ({error}). Have its owner add the flags {needed} to "
                f"{SETTING}, then pass configure=False."
            ) from error

    def _subscribe(self) -> Any:
        pubsub = self._r.pubsub()
        try:
            pubsub.psubscribe(*(f"__keyevent@{self._db}__:{event}" for event in self._routes))
            for _ in self._routes:
                if not pubsub.get_message(timeout=10):
                    raise TimeoutError("Redis did not confirm the subscription")
        except BaseException:
            pubsub.close()
            raise
        return pubsub

    def _run(self, pubsub: Any) -> None:
        check_at = time.monotonic() + self._recheck
        while not self._stopping.is_set():
            try:
                if pubsub.connection is None:
                    pubsub, check_at = self._subscribe(), 0
                pubsub.check_health()
                # Not `get_message`: with `decode_responses`, it fails on a key that is not text.
                if pubsub.connection.can_read(timeout=0.02):
                    reply = pubsub.connection.read_response(
                        disable_decoding=True, push_request=True
                    )
                    if reply[0] == b"pmessage":
                        self._dispatch(*reply[1:])
                if time.monotonic() > check_at:  # last, so that its failure holds up no message
                    check_at = time.monotonic() + self._recheck
                    self._ensure_flags()
            except (ConfigForbidden, ValueError) as error:
                log.error("%s", error)
            except Exception as error:
                log.warning("Events may be lost until the listener has reconnected: %s", error)
                pubsub.close()
                self._stopping.wait(0.2)
        pubsub.close()

    def _dispatch(self, pattern: bytes, channel: bytes, data: bytes) -> None:
        db, _, name = channel.decode().removeprefix("__keyevent@").partition("__:")
        key = data.decode(self._encoder.encoding, "backslashreplace")
        for keys, handler in self._routes[pattern.decode().partition("__:")[2]]:
            if fnmatchcase(key, keys):
                try:
                    result = handler(Event(name, key, int(db)))
                    if isinstance(result, Awaitable | Generator | AsyncGenerator):
                        raise TypeError(NOT_PLAIN)
                except Exception:
                    log.exception("A handler failed on the event %s of %r", name, key)


def _require_sync(r: object) -> None:
    if isawaitable(r):
        raise TypeError("this needs a plain redis.Redis: an asyncio client would send nothing")
