"""Apply a race's rules to a state."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any

from redis.exceptions import LockNotOwnedError

from labsupport.race.blame import brief, name_of, raised, said_by
from labsupport.race.clients.fingerprint import Fingerprint
from labsupport.race.model import Problem, Rule, Run
from labsupport.race.positions import Ending, Position
from labsupport.race.scheduler import Scheduler, World
from labsupport.race.server.solo import Solo
from labsupport.race.server.state import Frozen
from labsupport.race.study import REPLAYED, Study

MOST_STEPS = 1000  # of one client
GAVE_UP = Problem("passed", "", "")  # The order ends here, and is not judged.


class _Merged(Run):
    """A state that many orders lead to, so it has no history."""

    study: Study

    def __getattribute__(self, name: str) -> Any:
        if name in ("steps", "moves"):
            self.study.cannot_merge(f"a rule reads `run.{name}`")
        return super().__getattribute__(name)


class Rules:
    def __init__(self, scheduler: Scheduler, history: Run | None = None) -> None:
        """Without the `history` of one order, each outcome is judged only once."""
        self.study, self.race, self.history = scheduler.study, scheduler.race, history
        self._positions = scheduler.positions
        self._judged: dict[object, Problem | None] = {}

    def judge(self, world: World, positions: Sequence[Position], is_over: bool) -> Problem | None:
        for position in positions:
            if position.ending and (error := position.ending.error):
                if isinstance(error, tuple(self.race.allow)):
                    continue
                if not self._gave_up(position.ending):
                    return raised(error)
                self.study.notes.gave_up = True
                gone = [p for p in positions if p.ending and (p.ending.dead or p.ending.error)]
                if not self.race.crashes or gone[1:]:  # or the rules can take it for the one death
                    return GAVE_UP
            if position.depth > MOST_STEPS:
                message = (
                    f"{self.study.names[position.client]} was still going after {MOST_STEPS:,} "
                    "steps. Look for an endless loop"
                )
                return Problem("inconclusive", "returns in time", message)
        if not (is_over or self.race.always):
            return None
        endings = tuple(position.ending for position in positions)
        key = (
            world.server._replace(sessions=Frozen()),
            world.outside,
            world.lapsed,
            endings,
            is_over,
        )
        if self.history or key not in self._judged:
            self._judged[key] = self._first_broken(world, positions, is_over)
        return self._judged[key]

    def outcome(self, run: Run, world: World, positions: Sequence[Position]) -> Run:
        run.results, run.raised, run.dead, run.lapsed = {}, {}, [], list(world.lapsed)
        for name, ending in zip(run.names, (p.ending for p in positions), strict=True):
            if ending and (ending.dead or self._gave_up(ending)):
                run.dead.append(name)
            elif ending and ending.error:
                run.raised[name] = ending.error
            elif ending:
                run.results[name] = ending.result
        return run

    def _gave_up(self, ending: Ending) -> bool:
        if not (ending.error and self.race.may_give_up) or isinstance(
            ending.error, (*self.race.allow, AssertionError)
        ):
            return False
        return ending.waited_long or isinstance(ending.error, LockNotOwnedError)

    def _first_broken(
        self, world: World, positions: Sequence[Position], is_over: bool
    ) -> Problem | None:
        study, always = self.study, self.race.always
        self._positions.restore(world.outside)
        run = self.history
        if not run:
            run = _Merged(study.client(), study.names)
            run.study = study
        self.outcome(run, world, positions)
        solo = Solo("rule", study.semantics, world.server)
        final = self.race.rules if is_over else ()
        problem = next(filter(None, (self._test(rule, run, solo) for rule in final)), None)
        if always and not problem:
            solo.state = world.server  # whatever the other rules wrote
            before = self.history or Fingerprint({"always": always}).parts
            problem = next(filter(None, (self._test(rule, run, solo) for rule in always)), None)
            if not self.history and Fingerprint({"always": always}).parts != before:
                study.cannot_merge("a rule in `always` remembers what it has seen")
        study.work += REPLAYED * (solo.steps + 3)
        study.notes.judged |= solo.databases
        if is_over and study.shares:
            self._positions.spoil()
        return problem

    def _test(self, rule: Rule, run: Run, solo: Solo) -> Problem | None:
        def given(is_async: bool) -> Run:
            seen = copy(run) if is_async else run
            seen.r = self.study.client(is_async)
            return seen

        name = name_of(rule)
        try:
            result = solo.call(rule, given)
            if complaint := self._unclear(rule, result):
                return Problem("inconclusive", name, f"the rule “{name}” returned {complaint}")
            if result is not None and not result:
                raise AssertionError
        except AssertionError as error:
            return Problem("failed", name, said_by(error) or f"the rule “{name}” is broken")
        except (Exception, SystemExit) as error:
            return raised(error, name)
        return None

    def _unclear(self, rule: Rule, result: object) -> str:
        advice = "Let it `assert`, or return True or False"
        if isinstance(result, Iterator | tuple) or callable(result):
            return f"a {type(result).__name__}, which is true whatever it holds. {advice}"
        if result is None or (result and result not in (True, 1)):
            seen = self.study.notes.returned.setdefault(id(rule), {})
            seen[result is None] = result
            if len(seen) == 2:
                return f"None in one order, and {brief(seen[False])} in another. {advice}"
        return ""
