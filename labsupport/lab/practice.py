"""What a learner holds in a cell: an exercise to answer, or a race to try."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from labsupport.checking import Exercise
from labsupport.checking.progress import Progress
from labsupport.checking.source import source_in_cells, source_of
from labsupport.checking.verdict import Verdict, judge, judge_race
from labsupport.display.card import Card, Shown, sentence
from labsupport.display.verdict import (
    answers_card,
    hint_card,
    run_card,
    solution_card,
    verdict_card,
)
from labsupport.lab.scratch import Scratch
from labsupport.race import Race, Run
from labsupport.race.model import Move
from labsupport.race.play import play
from labsupport.race.study import Study

if TYPE_CHECKING:
    from labsupport.display.stepper import Stepper

MOST_KEPT = 4000  # characters of a verdict


class Result(Shown):
    """A verdict or a run that has been displayed, with all of its attributes."""

    def __init__(self, subject: Verdict | Run, card: Card) -> None:
        self.subject = subject
        super().__init__(card)

    def __bool__(self) -> bool:
        return bool(self.subject) if isinstance(self.subject, Verdict) else not self.subject.problem

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("subject"), name)


class Practice:
    """One exercise."""

    def __init__(self, exercise: Exercise, scratch: Scratch, progress: Progress) -> None:
        self._exercise, self._scratch, self._progress = exercise, scratch, progress
        self.id, self.reference = exercise.id, exercise.reference
        self.needs_a_server = exercise.needs_a_server
        self.checked: list[tuple[Any, Verdict]] = []  # in this kernel
        self._hints_given = 0

    def __repr__(self) -> str:
        return f"Exercise {self.id}: {self._exercise.title}. It has check(), hint() and solution()."

    @property
    def last_answer(self) -> Any:
        return self.checked[-1][0] if self.checked else None

    def judge(self, answer: Any) -> Verdict:
        """The verdict alone: nothing is displayed or saved."""
        return self._scratch.judge(lambda box: judge(box, self._exercise, answer), [answer])

    def check(self, answer: Any) -> Result:
        """Try `answer` in every scenario, and show what was proved or what broke."""
        self.checked.append((answer, verdict := self.judge(answer)))
        way_on = f'Stuck? Run `lab.exercise("{self.id}").hint()` in a new cell.'
        return _recorded(self.id, answer, verdict, self._progress, "" if verdict else way_on)

    def hint(self) -> Shown:
        """Show one more hint."""
        hints = self._exercise.hints
        self._hints_given += 1
        return Shown(hint_card(hints[: self._hints_given], len(hints)))

    def answers(self) -> Shown:
        """Show each answer that you have checked, with its verdict."""
        mine = [attempt for attempt in self._progress.attempts() if attempt.exercise == self.id]
        return Shown(answers_card(mine))

    def solution(self) -> Shown:
        """Show an answer that can be pasted into a cell, and why it is right."""
        return Shown(solution_card(source_of(self.reference), self._exercise.why))


class KeptBack:
    """An exercise whose check only the instructor has."""

    def __init__(self, exercise_id: str, progress: Progress) -> None:
        self.id, self._progress = exercise_id, progress

    def check(self, answer: Any) -> Result:
        message = "the check for this exercise is kept back. Your answer is judged when handed in"
        return _recorded(self.id, answer, Verdict("inconclusive", message), self._progress)

    def hint(self) -> Shown:
        return Shown(sentence("This exercise's hints and solution are kept back."))

    solution = hint


def _recorded(
    id: str, answer: Any, verdict: Verdict, progress: Progress, footer: str = ""
) -> Result:
    if verdict.status != "not_attempted" and callable(answer):
        try:
            shown = "" if verdict else verdict_card(verdict).text[:MOST_KEPT]
            progress.record(id, verdict.status, verdict.rule, source_in_cells(answer), shown)
        except OSError as error:
            note = f"This could not be saved in the folder .progress: {error.strerror}."
            verdict = replace(verdict, detail=f"{verdict.detail} {note}")
    return Result(verdict, verdict_card(verdict, footer=footer))


class Trial:
    """A race between any functions. It runs on a scratch server, not among the lesson's keys."""

    def __init__(
        self,
        race: Race,
        scratch: Scratch,
        is_in_the_lesson: Callable[[bytes], object] = lambda key: False,
    ) -> None:
        self._race, self._scratch, self._is_in_the_lesson = race, scratch, is_in_the_lesson
        self._suspects = [*race.clients.values(), race.setup, *race.rules]

    def __repr__(self) -> str:
        return f"A race: {self._race.title}. It has stepper(), play() and check()."

    def judge(self) -> Verdict:
        """The verdict alone: nothing is displayed."""
        return self._scratch.judge(
            lambda box: judge_race(box, self._race, self._is_in_the_lesson), self._suspects
        )

    def check(self) -> Result:
        """Try every order, and show the shortest that breaks a rule."""
        verdict = self.judge()
        return Result(verdict, verdict_card(verdict, failed="Broken"))

    def play(self, *moves: str, quiet: bool = False) -> Result | Run:
        """Show one order. A move is "Ana", "crash Ana", "lose Ana", "lapse", or one of a verdict's.

        After the last move, the clients that are left take turns.
        """
        run = self._play([self._race.move(text) for text in moves], finish=True)
        return run if quiet else Result(run, run_card(run, self._race))

    def stepper(self) -> "Stepper":
        """A widget in which you choose each move."""
        from labsupport.display.stepper import Stepper

        return Stepper(self._race, self._play)

    def _play(self, moves: Sequence[Move], finish: bool = False) -> Run:
        return self._scratch.do(
            lambda box: play(Study(box, self._race), moves, finish),
            lambda _, run: run,
            self._suspects,
        )
