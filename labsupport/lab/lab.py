"""The lab: a Redis for one kernel, and the course's tools around it."""

import atexit
import os
import secrets
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import redis
import redis.asyncio

from labsupport import backends
from labsupport.backends import Backend, Binary, External, Fake, Server, install_advice
from labsupport.checking.course import DATA, Course
from labsupport.display.card import shell, show
from labsupport.display.live import stop_widgets
from labsupport.errors import LabError
from labsupport.lab.clients import (
    CLOSED,
    counting_trips,
    guarded_async_pool,
    guarded_pool,
    losing_a_reply,
)
from labsupport.race.model import Command, Race
from labsupport.race.snapshot import read_keys

if TYPE_CHECKING:
    from labsupport.checking.progress import Progress
    from labsupport.lab.practice import Practice, Trial
    from labsupport.lab.scratch import Scratch

_current: "Lab | None" = None


def running() -> "Lab | None":
    """This process's lab, if it has one that is open."""
    return _current if _current and not _current._closed else None


def start() -> "Lab":
    """Get a Redis with an empty shop, and say which. Starting again empties the same one."""
    global _current
    kind, binary = backends.choose()
    settings = (kind, binary, backends.url(), os.getpid())
    if _current and _current._settings == settings:
        _current._reset()
    else:
        if _current:
            _current.close()
        _current = Lab(kind, binary)
        _current._settings = settings
    if shell():
        from labsupport.lab import magics

        lacks = partial(magics.lacking, lesson_server=_current.version, binary=binary)
        magics.register(_current.redis, lacks, _current._course)
        shell().extension_manager.load_extension("labsupport.lab.advice")
    print(_current)
    return _current


def progress() -> None:
    """Show the course map, with the exercises passed so far. It needs no server."""
    from labsupport.checking.progress import Progress
    from labsupport.display.course_map import course_map

    course = _course()
    show(course_map(course.lessons(), Progress.beside(course.folder).passed()))


def _course() -> Course:
    # A kernel starts in its notebook's folder, and a cell may since have left it.
    return Course.of_kernel(Path(shell().starting_dir if shell() else "."))


class Lab:
    data = DATA  # the folder of the shop's CSV files

    def __init__(self, backend: str, binary: Binary) -> None:
        self.backend, self._binary, self._pid = backend, binary, os.getpid()
        self.can_launch = binary.path is not None
        self._settings: tuple[object, ...] = ()
        self._closed = False
        self._course = _course()
        self._cleanups: dict[str, Callable[[], object]] = {}
        self._pools: weakref.WeakSet[redis.ConnectionPool] = weakref.WeakSet()
        self._practices: dict[str, Practice] = {}
        self._password = secrets.token_hex(24)  # of launched servers, so that they can meet
        self._server: Backend
        if backend == "external":
            self._server = External(backends.url())
            self._server.reset()
        else:
            self._server = Server(binary.path) if binary.path else Fake()
            self._server.version = binary.version
        self.version = self._server.version
        atexit.register(self.close)
        self.redis = self.client()

    def __repr__(self) -> str:
        if isinstance(self._server, External):
            which = f"{self._server.name} ({self._server.version})"
            return f"Back end: external, {which}. Only shop: keys are cleaned up."
        if self.backend == "private":
            return f"Back end: private, {self._binary.note}. It stops with this kernel."
        return f"Back end: fake (fakeredis), because {self._binary.note}. {install_advice()}"

    def __enter__(self) -> "Lab":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def client(self, **options: Any) -> redis.Redis:
        """Another client of the same server. `options` are those of `redis.ConnectionPool`."""
        return redis.Redis.from_pool(self._pool(options))

    def async_client(self, **options: Any) -> redis.asyncio.Redis:
        """As `client`, for asyncio. The lab cannot await, so close it yourself, with `aclose`."""
        self._require_allowed(options)
        pool = guarded_async_pool(self._server, self._note_load, options)
        return redis.asyncio.Redis.from_pool(pool)

    def flaky_client(self, loses_reply_to: str, **options: Any) -> redis.Redis:
        """A client that, once, sends this command and loses the connection before the reply."""
        return self.client(connection_class=losing_a_reply(self._server, loses_reply_to), **options)

    def round_trips(self) -> AbstractContextManager[list[Sequence[Command]]]:
        """Collect the round trips that the lab's clients make in this block and thread."""
        return counting_trips()

    def launch(self, config: str = "", name: str = "server", sentinel: bool = False) -> Server:
        """A further real server, from this `redis.conf` text. It replaces any of the same name."""
        if not self._binary.path:
            raise LabError(f"This needs a real server, but {self._binary.note}. {install_advice()}")
        self.on_close(f"server {name}", lambda: None)  # so that the old one is gone first
        server = Server(self._binary.path, config, self._password, sentinel)
        self.on_close(f"server {name}", server.close)
        return server

    def spare(self, name: str = "spare") -> Backend:
        """An empty server that is yours to reconfigure: real if possible, or else fakeredis."""
        if self.can_launch:
            return self.launch('save ""', name)
        self.on_close(f"server {name}", (server := Fake()).close)
        return server

    def on_close(self, name: str, cleanup: Callable[[], object]) -> None:
        """Call `cleanup` when the lab closes or restarts, or when `name` is given a new one."""
        self._require_open()
        self._cleanups.pop(name, lambda: None)()
        self._cleanups[name] = cleanup

    def exercises(self) -> list[str]:
        """Every exercise id, in course order."""
        return [exercise.id for lesson in self._course.lessons() for exercise in lesson.exercises]

    def exercise(self, exercise_id: str) -> "Practice":
        from labsupport.lab.practice import KeptBack, Practice

        self._require_open()
        if exercise_id not in self._practices:
            try:
                exercise = self._course.exercise(exercise_id)
            except LabError:
                if self._course.keeps_back(exercise_id):
                    return cast(Practice, KeptBack(exercise_id, self._progress()))
                raise
            self._practices[exercise_id] = Practice(exercise, self._scratch, self._progress())
        return self._practices[exercise_id]

    def race(
        self, clients: Mapping[str, Callable[[redis.Redis], Any]], title: str = "", **options: Any
    ) -> "Trial":
        """Race any functions of a client. `options` are the fields of `labsupport.race.Race`."""
        from labsupport.lab.practice import Trial

        self._require_open()
        return Trial(Race.of(clients, title, **options), self._scratch, self.redis.exists)

    def predict(self, question_id: str) -> None:
        """Ask for a prediction."""
        from labsupport.display.question import ask

        ask(self._course.question(question_id))

    def browse(self, pattern: str = "shop:*") -> None:
        """Show the keys that match, live. An earlier browser stops following them."""
        from labsupport.display.keys import KeyBrowser

        read = partial(read_keys, self.client(decode_responses=False))
        self.on_close("key browser", KeyBrowser(read, pattern).close)

    progress = staticmethod(progress)

    def source(self, *things: Any, alone: bool = False) -> None:
        """Show the source of a module, or of functions and all that they use unless `alone`."""
        from labsupport.checking.source import source_of
        from labsupport.display.verdict import code_card

        show(code_card(source_of(*things, alone=alone)))

    def close(self) -> None:
        """Stop every server that the lab started, and remove its files."""
        if self._closed or os.getpid() != self._pid:  # a forked child owns none of it
            return
        self._closed, self._settings = True, ()
        atexit.unregister(self.close)
        with ExitStack() as stack:  # each is tried, even if another fails
            stack.callback(self._server.close)
            stack.callback(self._disconnect)
            if "_scratch" in vars(self):
                stack.callback(self._scratch.close)
            self._clean_up()
        self._server.if_gone = CLOSED

    @cached_property
    def _scratch(self) -> "Scratch":
        from labsupport.lab.scratch import Scratch

        return Scratch(self._binary)

    def _progress(self) -> "Progress":
        from labsupport.checking.progress import Progress

        return Progress.beside(self._course.folder)

    def _note_load(self, command: Command) -> None:
        self._scratch.note_load(command)

    def owns(self, client: object) -> bool:
        """Whether this is `redis`, or came from `client`."""
        return getattr(client, "connection_pool", None) in self._pools

    def _pool(self, options: dict[str, Any]) -> redis.ConnectionPool:
        self._require_allowed(options)
        self._pools.add(pool := guarded_pool(self._server, self._note_load, options))
        return pool

    def _require_allowed(self, options: dict[str, Any]) -> None:
        self._require_open()
        if self.backend == "external" and "db" in options:
            raise LabError("On an external server the lab keeps to one database. Use lab.spare().")

    def _require_open(self) -> None:
        if self._closed:
            raise LabError(CLOSED)

    def _reset(self) -> None:
        self._clean_up()
        self._disconnect()
        self._server.reset()

    def _clean_up(self) -> None:
        stop_widgets()
        with ExitStack() as stack:
            for cleanup in self._cleanups.values():
                stack.callback(cleanup)
            self._cleanups.clear()

    def _disconnect(self) -> None:
        for pool in list(self._pools):
            pool.disconnect()
