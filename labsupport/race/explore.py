"""Check a race: choose how to search it, and make sure of what the search has found."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from types import CodeType

from labsupport.race.clients.fingerprint import Fingerprint
from labsupport.race.model import Problem, Race, Run, Unseen
from labsupport.race.play import Player, play
from labsupport.race.sandbox import Sandbox
from labsupport.race.search import Enumeration, Search
from labsupport.race.study import OutOfWork, Restart, SetUpFailed, Study

FEW = 300  # orders. So few are simply run one by one, if there is any doubt about merging them.


@dataclass
class Finding:
    study: Study
    orders: int = 0
    run: Run | None = None  # the shortest order that did not pass
    carried: list[str] = field(default_factory=list)  # variables that one order leaves to the next
    drifts: bool = False  # the same order ends differently when it is run again
    unwatched: list[str] = field(default_factory=list)  # assumed to keep no state that matters


def explore(sandbox: Sandbox, race: Race) -> Finding:
    finding = Finding(study := Study(sandbox, race))
    problem = None
    try:
        _rehearse(finding)
        while not _search(finding):
            pass
    except SetUpFailed as failure:
        problem = failure.problem
    except Unseen as unseen:
        problem = Problem("inconclusive", "can be followed", str(unseen))
    except OutOfWork:
        why = study.why_not_merge and f" Each is run in full, because {study.why_not_merge}."
        message = (
            f"no rule broke so far, but there are too many orders to try them all.{why} "
            "Fewer clients or fewer round trips make fewer, and a race's `effort` allows more"
        )
        problem = Problem("inconclusive", "can be explored", message)
    study.oracle.close()
    study.notes.drew_lots = study.host.draws_lots
    finding.run = Run(study.client(), [], problem=problem) if problem else finding.run
    finding.carried = list(dict.fromkeys([*finding.carried, *study.notes.carried]))
    return finding


def _rehearse(finding: Finding) -> None:
    """Let libraries set themselves up, and see what one order leaves behind in Python."""
    study, race = finding.study, finding.study.race
    study.race, outcomes = replace(race, rules=(), always=()), []
    prints: list[Fingerprint] = []
    try:
        while len(prints) < (2 if study.shares else 1):
            player = Player(study, with_keys=False)
            try:
                with suppress(Restart):
                    player.follow([])
                    player.finish()
            finally:
                player.scheduler.positions.close()
            prints.append(player.scheduler.positions.baseline)
            results = [p.ending and p.ending.result for p in player.positions]
            outcomes.append((Fingerprint({"": results}).parts, player.world.server.keys))
    finally:
        study.race = race
    if changed := prints[-1].changed_since(prints[0]):
        finding.drifts = outcomes[0] != outcomes[1]
        judged = {name for name, _ in Fingerprint({"": [race.rules, race.always]}).parts}
        finding.carried = [name for name in changed if finding.drifts or name in judged]
    study.shares = False  # That may have been only the first time. The search will see.


def _search(finding: Finding) -> bool:
    """False if it must be done again."""
    study = finding.study
    search = Enumeration(study) if study.why_not_merge else Search(study)
    try:
        search.run()
        finding.orders = search.graph.orders()
        if search.problems:
            problem, moves = search.worst()
            finding.run = run = play(study, moves, ends_in=problem)
            if not run.problem or run.problem.status != problem.status:
                finding.run = None
                study.cannot_merge("an order ended differently when it was run again")
                finding.run = replace(run, problem=problem)
            if problem.status == "inconclusive":
                del run.steps[12:]  # enough to see the loop
        elif not finding.orders:
            raise Unseen("no order came to an end, so no rule was tested")
        elif not study.why_not_merge:
            followed: set[CodeType] = search.scheduler.positions.baseline.codes
            doubts = [*study.witness.strangers(followed), *study.notes.carried]
            if doubts and finding.orders <= FEW:
                study.cannot_merge(f"`{doubts[0]}` may keep something from one step to the next")
            finding.unwatched = doubts
    except Restart:
        return False
    return True
