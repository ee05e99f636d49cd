"""The server that checks run on. It is not the lesson's, so an answer can do no harm there."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import redis

from labsupport.backends import Fake, Server
from labsupport.checking.verdict import Verdict, not_passed
from labsupport.display.progress import passing_bar
from labsupport.errors import LabError
from labsupport.lab.clients import CLOSED
from labsupport.race.model import Command
from labsupport.race.stage import CHECK_SECONDS, Stage, Stuck

T = TypeVar("T")
SLOW = "Still running. Code that does not end will be stopped."


class Scratch:
    """Started on first use, and replaced if an answer jams or stops it."""

    def __init__(self, binary: str | None) -> None:
        self._binary = binary
        self._open: tuple[Server | Fake, Stage] | None = None
        self._loads: dict[Command, None] = {}
        self._closed = False

    def note_load(self, command: Command) -> None:
        """An answer may call by its hash a script that an earlier cell loaded."""
        self._loads.pop(command, None)
        self._loads[command] = None

    def judge(self, work: Callable[[Stage], Verdict], suspect: Any) -> Verdict:
        try:
            return self.do(work, not_passed, suspect)
        except redis.RedisError as error:  # not in the answer, but in our own use of the server
            message = f"your code stopped or reconfigured the server ({error})"
            return Verdict("failed", message, rule="leaves the server usable")

    def do(self, work: Callable[[Stage], T], if_stuck: Callable[..., T], suspect: Any) -> T:
        stage = self._stage()
        try:
            with passing_bar(None) as advance:

                def waited(seconds: float) -> None:
                    if seconds > 1.5:
                        advance(seconds / CHECK_SECONDS, SLOW)

                return stage.supervise(lambda: work(stage), suspect, waited)
        except Stuck as stuck:
            self._discard()
            return if_stuck(stage, stuck.run)
        except BaseException:
            self._discard()
            raise

    def close(self) -> None:
        self._closed = True
        self._discard()

    def _discard(self) -> None:
        if self._open:
            (server, stage), self._open = self._open, None
            server.close()
            if isinstance(server, Server):  # fakeredis has no sockets, and may be mid-command
                stage.close()

    def _stage(self) -> Stage:
        if self._closed:
            raise LabError(CLOSED)
        if self._open:
            try:
                self._open[1].raw.set("alive", 1)
            except redis.RedisError:
                self._discard()
        if not self._open:
            server = Server(self._binary) if self._binary else Fake()
            self._open = server, Stage(server.options)
        stage = self._open[1]
        for command in list(self._loads):
            with suppress(redis.ResponseError):  # the lesson's server refused it too
                stage.raw.execute_command(*command)
        return stage
