"""Judge an answer or a race, and say in a sentence what was found."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from labsupport.checking import proof
from labsupport.checking.exercise import Exercise
from labsupport.checking.lua import cause_of, silent_mistake
from labsupport.race.blame import brief, name_of, script_in
from labsupport.race.explore import Finding, explore
from labsupport.race.model import Race, Run, Status
from labsupport.race.sandbox import Sandbox
from labsupport.race.snapshot import as_text
from labsupport.race.story import tell

# An exercise's answer may wait for a lock of its own, and may give up after a long wait.
FOR_EXERCISES: dict[str, Any] = {"tries": 3, "may_give_up": True}


@dataclass(frozen=True)
class Verdict:
    """It is true only if it passed."""

    status: Status
    message: str
    detail: str = ""  # the scenario that failed, or all that were passed
    rule: str = ""  # the name of the rule that broke
    line: str = ""  # of the learner's code, if one is to blame
    run: Run | None = None  # the shortest failing order
    printed: str = ""  # by the learner's code, in that order
    orders: int = 0
    cause: str = ""  # a mistake in its Lua

    def __bool__(self) -> bool:
        return self.status == "passed"

    @property
    def moves(self) -> list[str]:
        """The failing order, as `play` takes it."""
        return [str(move) for move in self.run.moves] if self.run else []


def judge(sandbox: Sandbox, exercise: Exercise, answer: Any) -> Verdict:
    if complaint := _misfit(answer, exercise.reference):
        return Verdict("failed", complaint, rule="has the right signature")
    findings: list[Finding] = []
    stories = 0
    for scenario in exercise.scenarios:
        if not inspect.isgeneratorfunction(scenario):
            stories += 1
            if (run := tell(sandbox, scenario, answer)).problem:
                return not_passed(sandbox, run, f"The rule: {name_of(scenario)}.")
            continue
        for race in scenario(answer):
            findings.append(finding := explore(sandbox, replace(race, **FOR_EXERCISES)))
            if finding.run:
                return _broken(sandbox, finding)
    orders = sum(finding.orders for finding in findings)
    proofs = [f"in {proof.counted(stories, 'test')} with one caller"] if stories else []
    detail = ""
    if findings:
        tried = f"{proof.all_of(orders, 'order')} of " if orders > 1 else ""
        proofs.append(
            f"in {tried}{proof.counted(len(findings), 'race')}{proof.including(findings)}"
        )
        titles = "; ".join(dict.fromkeys(finding.study.race.title for finding in findings))
        detail = f"The {'races' if findings[1:] else 'race'}: {titles}. {proof.bounds(findings)}"
    return Verdict("passed", "it held " + ", and ".join(proofs), detail.strip(), orders=orders)


def judge_race(
    sandbox: Sandbox, race: Race, is_in_the_lesson: Callable[[bytes], object]
) -> Verdict:
    finding = explore(sandbox, race)
    if finding.run:
        verdict = _broken(sandbox, finding)
        return replace(verdict, detail=f"{verdict.detail} {proof.carried_over(finding)}".strip())
    if why := proof.emptiness(finding, is_in_the_lesson):
        return Verdict("inconclusive", why, rule="can fail", orders=finding.orders)
    tried = f"{proof.all_of(finding.orders, 'order')} of {race.title}{proof.including([finding])}"
    return Verdict("passed", f"it held in {tried}", proof.bounds([finding]), orders=finding.orders)


def _broken(sandbox: Sandbox, finding: Finding) -> Verdict:
    run, race = finding.run, finding.study.race
    assert run
    detail = f"The race: {race.title}."
    # Or it would seem unfair to someone whose very next line puts things right.
    is_mid_call = run.steps and (who := run.steps[-1].who) in run.upcoming
    broke_always = run.problem and run.problem.rule in map(name_of, race.always)
    if race.crashes and is_mid_call and broke_always:
        detail += f" {who} may die before the next step."
    return not_passed(sandbox, run, detail, finding.orders)


def not_passed(sandbox: Sandbox, run: Run, detail: str = "", orders: int = 0) -> Verdict:
    assert (problem := run.problem)
    if problem.status == "not_attempted":
        advice = "Put your code in its place, and run again."
        return Verdict(problem.status, problem.message, advice)
    printed, cause = "".join(sandbox.printed), _lua_mistake(sandbox, run)
    return Verdict(
        problem.status,
        problem.message,
        detail,
        problem.rule,
        problem.line,
        run,
        printed,
        orders,
        cause,
    )


def _lua_mistake(sandbox: Sandbox, run: Run) -> str:
    sent = ([word.encode() for word in c[:2]] for step in run.steps for c in step.commands)
    scripts = [as_text(lua) for command in sent if (lua := sandbox.wire.source_of(tuple(command)))]
    if error := run.problem and run.problem.error:
        return cause_of(str(error), script_in(error) or "".join(scripts[-1:]))
    return silent_mistake(scripts)


def _misfit(answer: Any, reference: Any) -> str:
    parameters = inspect.signature(reference).parameters.values()
    names = [p.name for p in parameters if p.default is p.empty]
    wanted = f"{reference.__name__}({', '.join(names)})"
    if not callable(answer):
        return f"pass the function itself, as in check({reference.__name__}), not {brief(answer)}"
    if inspect.iscoroutinefunction(reference):
        if not inspect.iscoroutinefunction(answer):
            return f"here `r` is an asyncio client: write `async def {wanted}`"
    elif inspect.iscoroutinefunction(answer) or inspect.isasyncgenfunction(answer):
        return f"here `r` is not an asyncio client: write `def {wanted}`, without `async`"
    try:
        signature = inspect.signature(answer)
    except ValueError:  # some built-ins keep theirs to themselves
        return ""
    for arguments in (names, [p for p in parameters if p.kind is not p.KEYWORD_ONLY]):
        with suppress(TypeError):
            signature.bind(*arguments)
            return ""
    return f"the check calls {wanted}, but your function takes ({', '.join(signature.parameters)})"
