"""What is kept for the whole check of one race: its tools, and what has been learnt."""

from dataclasses import dataclass, field
from typing import Any

from labsupport.race.blame import raised
from labsupport.race.clients.process import Killed
from labsupport.race.clients.witness import Witness
from labsupport.race.model import Problem, Race, Unseen
from labsupport.race.sandbox import Sandbox
from labsupport.race.server.oracle import Oracle
from labsupport.race.server.semantics import Semantics
from labsupport.race.server.solo import Solo
from labsupport.race.server.state import Name, State

# Work is counted, not timed, so that a busy machine gives the same verdict. A unit is one move
# between known states, which takes a few microseconds.
MOST_WORK = 2_500_000
REPLAYED, WATCHED, ASKED = 10, 60, 100  # the cost of a client's step, and of a question to Redis


class Restart(BaseException):
    """Something that the search assumed has turned out to be false."""


class OutOfWork(BaseException):
    pass


class SetUpFailed(Exception):
    def __init__(self, problem: Problem) -> None:
        self.problem = problem


@dataclass
class Notes:
    """What happened in any order so far."""

    faults: set[str] = field(default_factory=set)  # the kinds of move
    skipped_tries: bool = False
    held_back_a_sleeper: bool = False
    gave_up: bool = False
    drew_lots: bool = False
    could_lapse: bool = False
    carried: dict[str, None] = field(default_factory=dict)  # variables that no set-up resets
    returned: dict[int, dict[bool, object]] = field(default_factory=dict)  # by each rule
    spoke: set[int] = field(default_factory=set)  # the clients that took a step
    written: set[int] = field(default_factory=set)  # databases
    judged: set[int] = field(default_factory=set)  # the databases that rules have read
    asked_for: set[Name] = field(default_factory=set)
    existed: set[Name] = field(default_factory=set)


class Study:
    def __init__(self, sandbox: Sandbox, race: Race) -> None:
        self.sandbox, self.race, self.host = sandbox, race, sandbox.host
        self.host.start_clock(ticking=False)
        self.names = list(race.clients)
        self.oracle = Oracle(sandbox.wire, self._ask)
        self.semantics = Semantics(self.oracle, self.host, len(self.names))
        self.witness, self.notes = Witness(self.host), Notes()
        self.why_not_merge = ""
        self.shares = False  # whether clients touch anything outside Redis
        self.work = self.questions = 0
        self.most_work = MOST_WORK * race.effort

    def assumptions(self) -> object:
        return self.why_not_merge, self.shares, self.host.reads_the_date

    def cannot_merge(self, because: str) -> None:
        """From now on every order is run in full. Raises `Restart`, unless that was so already."""
        if not self.why_not_merge:
            self.why_not_merge = because
            raise Restart

    def client(self, is_async: bool = False) -> Any:
        return self.sandbox.client(is_async, self.race.db, self.race.resends)

    def set_up(self) -> State:
        setup, solo = self.race.setup, Solo("set-up", self.semantics, State())
        try:
            solo.call(setup if callable(setup) else lambda r: setup and r.mset(setup), self.client)
        except (Unseen, Killed):
            raise
        except BaseException as error:
            raise SetUpFailed(raised(error, "set-up")) from None
        self.work += solo.steps * REPLAYED
        return solo.state

    def _ask(self) -> None:
        self.questions += 1
        self.host.pulse += 1
