"""A class's progress, read from the learners' copies. None of their code is run."""

import os
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from labsupport.checking import Lesson
from labsupport.checking.course import BACKUPS, SOURCE
from labsupport.checking.progress import FOLDER, Attempt, Progress, attempts_in
from labsupport.classroom.pages import render

DEEPEST = 4  # folders below one that is named
MOST_BYTES = 10**7  # at the end of a learner's log
NOW = 3600  # seconds before the class's latest attempt, within which a failure counts as present


class Learner:
    """Each look reads only what has been added to the log since the last."""

    def __init__(self, copy: Path) -> None:
        self.progress, self.name, self.problem = Progress(copy / FOLDER), "", ""
        self._forget()

    def _forget(self) -> None:
        self.latest: dict[str, Attempt] = {}
        self.tries: Counter[str] = Counter()
        self.passed: set[str] = set()
        self.last_pass, self.since, self._read = 0.0, 0, 0

    def look(self, exercises: set[str]) -> None:
        try:
            for attempt in self._new_attempts():
                if attempt.exercise in exercises:
                    self.latest[attempt.exercise] = attempt._replace(source="")
                    self.tries[attempt.exercise] += 1
                    self.since = 0 if attempt.status == "passed" else self.since + 1
                    self.last_pass = self.last_pass if self.since else attempt.timestamp
            passes = {file.stem: file for file in self.progress.passes() if file.stem in exercises}
            times = [
                passes[id].stat().st_mtime
                for id in passes.keys() - self.passed - self.latest.keys()
            ]
            self.passed, self.last_pass = set(passes), max([self.last_pass, *times])
            self.problem = ""
        except OSError as error:
            self.problem = f"cannot be read: {error.strerror}"

    def _new_attempts(self) -> Iterator[Attempt]:
        log = self.progress.log
        if (size := log.stat().st_size if log.is_file() else 0) < self._read:
            self._forget()
        if size > self._read:
            with log.open("rb") as file:
                file.seek(start := max(self._read, size - MOST_BYTES))
                lines = file.read(size - start)
            whole = (
                len(lines)
                if list(attempts_in(lines.rpartition(b"\n")[2]))
                else max(0, lines.rfind(b"\n"))
            )
            self._read = start + whole  # the last line may be half written
            yield from attempts_in(lines[:whole])


class Board:
    def __init__(
        self, folders: Sequence[Path], lessons: Sequence[Lesson], hide_names: bool
    ) -> None:
        self.folders, self.lessons, self.hide_names = folders, lessons, hide_names
        self.learners: dict[Path, Learner] = {}

    def page(self, refresh: int = 0) -> str:
        notebooks = {f"{lesson.notebook}.ipynb" for lesson in self.lessons}
        exercises = {exercise.id for lesson in self.lessons for exercise in lesson.exercises}
        copies = {copy for folder in self.folders for copy in _copies(folder.resolve(), notebooks)}
        for copy in sorted(copies - self.learners.keys(), key=lambda _: secrets.token_bytes()):
            self.learners[copy] = Learner(copy)
        names = _names(copies)
        for number, (copy, learner) in enumerate(self.learners.items(), 1):
            if copy in copies:
                learner.name = f"Learner {number}" if self.hide_names else names[copy]
                learner.look(exercises)
        learners = sorted(
            map(self.learners.__getitem__, copies), key=lambda it: (-it.since, it.name.casefold())
        )
        begun = {id for learner in learners for id in (*learner.passed, *learner.latest)}
        return render(
            "board.html",
            learners=learners,
            lessons=[it for it in self.lessons if any(e.id in begun for e in it.exercises)],
            broken=self._broken(learners),
            now=time.strftime("%H:%M:%S"),
            ago=_ago,
            refresh=refresh,
        )

    def _broken(self, learners: Sequence[Learner]) -> list[tuple[Attempt, int]]:
        """An example of each rule, and how many are breaking it. The commonest comes first."""
        attempts = [attempt for learner in learners for attempt in learner.latest.values()]
        recent = min(time.time(), max((attempt.timestamp for attempt in attempts), default=0)) - NOW
        by_rule = defaultdict(list)
        for attempt in attempts:
            if attempt.status == "failed" and attempt.timestamp > recent:
                if self.hide_names:  # what their code printed may name them
                    attempt = attempt._replace(
                        shown=attempt.shown.partition("Your code printed")[0]
                    )
                by_rule[attempt.exercise, attempt.rule].append(attempt)
        # The oldest example, so that the projector's timeline stays put.
        examples = [
            (min(same, key=lambda it: it.timestamp), len(same)) for same in by_rule.values()
        ]
        return sorted(examples, key=lambda example: (-example[1], -example[0].timestamp))


def _copies(folder: Path, notebooks: set[str], depth: int = 0) -> Iterator[Path]:
    with suppress(OSError):
        with os.scandir(folder) as listing:
            entries = {entry.name: entry.is_dir(follow_symlinks=False) for entry in listing}
        # A folder with our kind of checks is a course, unless somebody has worked in it.
        is_a_copy = notebooks & entries.keys() and ("checks" not in entries or SOURCE in entries)
        if FOLDER in entries or is_a_copy:
            yield folder
        elif depth < DEEPEST and "pyvenv.cfg" not in entries:
            for name, is_folder in entries.items():
                if is_folder and name[0] != "." and name != BACKUPS:
                    yield from _copies(folder / name, notebooks, depth + 1)


def _names(copies: set[Path]) -> dict[Path, str]:
    """Each copy's path, less the parts that all share. /home/ana/my-course is Ana's."""
    shared = set.intersection(*(set(copy.parts) for copy in copies)) if len(copies) > 1 else set()
    names = {}
    for copy in copies:
        parts = [part for part in copy.parts if part not in shared and part != "my-course"]
        names[copy] = "/".join(parts if shared else parts[-1:]) or copy.name
    return names


def _ago(moment: float) -> str:
    if not moment:
        return "never"
    minutes = max(0, time.time() - moment) // 60
    if minutes < 120:
        return f"{minutes:.0f} min ago"
    return f"{minutes // 60:.0f} h ago" if minutes < 48 * 60 else f"{minutes // 1440:.0f} days ago"
