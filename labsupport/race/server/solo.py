"""Run a set-up or a rule against a state, with nobody else moving."""

from collections.abc import Callable
from typing import Any

from labsupport.race.clients.concurrency import call
from labsupport.race.clients.process import MILLISECOND, Answer, Process
from labsupport.race.server.semantics import Semantics
from labsupport.race.server.state import NOBODY, State

MOST_STEPS = 100_000


class Solo:
    def __init__(self, name: str, semantics: Semantics, state: State) -> None:
        self.name, self.semantics, self.state, self.steps = name, semantics, state, 0
        self.databases: set[int] = set()  # that it has used

    def call(self, function: Callable[[Any], Any], given: Callable[[bool], Any]) -> Any:
        results: list[Any] = []
        # Its name seeds its tokens, which must be new for each call.
        self.process = Process(f"{self.name} {self.steps}", self.semantics.host, self._serve)
        self.process.ahead = self.state.now * MILLISECOND
        with self.process.in_this_thread():
            call(function, given, results.append)
        if self.process.ending and (error := self.process.ending[1]):  # in another thread
            raise error
        self.state = self.state.keeping(NOBODY, ())
        return results[0]

    def _serve(self) -> Answer | None:
        process, semantics = self.process, self.semantics
        self.steps += 1
        if self.steps > MOST_STEPS:
            raise process.host.cannot_follow(
                f"the {self.name} was still going after {MOST_STEPS:,} commands"
            )
        self.state = self.state.keeping(NOBODY, process.sessions())
        for index, waiting in enumerate(process.calls):
            self.databases.add(waiting.request.db)
            if outcomes := semantics.outcomes(self.state, NOBODY, waiting.request, 0):
                replies, self.state = outcomes[0]
                return Answer("reply", index, replies)
        if not (timer := process.next_timer()):
            return None
        passed = (timer.at - process.now) // MILLISECOND
        aged = self.state.aged(NOBODY, passed, everyone=True)
        self.state = semantics.expire(aged, aged.overdue())._replace(now=aged.now + passed)
        return Answer("wake")
