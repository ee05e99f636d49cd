"""The server that checks run on. It is not the lesson's, so an answer can do no harm there."""

import time
from collections.abc import Callable, Iterable
from typing import TypeVar

import redis

from labsupport.backends import Binary, Fake, Server
from labsupport.checking.verdict import Verdict, not_passed
from labsupport.display.progress import passing_bar
from labsupport.errors import LabError, interrupted
from labsupport.lab.clients import CLOSED
from labsupport.race.clients.process import current
from labsupport.race.clients.supervisor import STUCK_SECONDS, Stuck
from labsupport.race.model import Command, Problem, Run
from labsupport.race.sandbox import Sandbox

T = TypeVar("T")
SLOW = "Still running. Code that does not end will be stopped."
STUCK = (
    f"your code sent no command for {STUCK_SECONDS:g} seconds. Look for an endless loop, in Python "
    "or in Lua, or for a Python lock. Such a lock cannot help: real clients are separate "
    "processes, and each would have its own"
)


class Scratch:
    """Started on first use, and replaced if an answer jams, stops or reconfigures it."""

    def __init__(self, binary: Binary) -> None:
        self._binary = binary
        self._open: tuple[Server | Fake, Sandbox] | None = None
        self._loads: dict[Command, None] = {}
        self._closed = False

    def note_load(self, command: Command) -> None:
        """An answer may call by its hash a script that an earlier cell loaded."""
        self._loads.pop(command, None)
        self._loads[command] = None

    def judge(self, work: Callable[[Sandbox], Verdict], suspects: Iterable[object]) -> Verdict:
        try:
            return self.do(work, not_passed, suspects)
        except redis.RedisError as error:  # not in the answer, but in our own use of the server
            message = f"your code stopped or reconfigured the server ({error})"
            return Verdict("failed", message, rule="leaves the server usable")

    def do(
        self,
        work: Callable[[Sandbox], T],
        if_stuck: Callable[[Sandbox, Run], T],
        suspects: Iterable[object],
    ) -> T:
        if current.process:
            raise LabError("A race or a check cannot start another.")
        sandbox, began = self._sandbox(), time.monotonic()

        def tick() -> None:
            if time.monotonic() - began > 1:
                advance(sandbox.progress[0], sandbox.progress[1] or SLOW)

        try:
            # The bar has no text form, so a busy machine does not change what nbval compares.
            with passing_bar(None) as advance:
                return sandbox.run(lambda: work(sandbox), suspects, tick)
        except BaseException as error:
            self._discard()
            if isinstance(error, KeyboardInterrupt):
                raise interrupted("The check was interrupted, so there is no verdict.") from None
            if not isinstance(error, Stuck):
                raise
            problem = Problem("inconclusive", "returns in time", STUCK, str(error))
            return if_stuck(sandbox, Run(sandbox.client(), [], problem=problem))

    def close(self) -> None:
        self._closed = True
        self._discard()

    def _discard(self) -> None:
        if self._open:
            (server, sandbox), self._open = self._open, None
            server.close()
            if isinstance(server, Server):  # fakeredis has no sockets, and may be mid-command
                sandbox.close()

    def _sandbox(self) -> Sandbox:
        if self._closed:
            raise LabError(CLOSED)
        if self._open and not self._open[1].is_usable():
            self._discard()
        if not self._open:
            server = Server(self._binary.path) if self._binary.path else Fake()
            self._open = server, Sandbox(server.options, self._binary)
        sandbox = self._open[1]
        for command in list(self._loads):
            sandbox.wire.at_once(command)
        return sandbox
