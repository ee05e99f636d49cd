"""The learner's own copy of a course. Whatever is replaced is first kept as a backup."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import nbformat
from nbformat import NotebookNode
from nbformat.sign import NotebookNotary

from labsupport.checking.course import BACKUPS, INSTALLED, SOURCE, Course, exercises_in
from labsupport.checking.progress import Progress
from labsupport.classroom.cells import MOST_MEGABYTES, answer_cells, blank, notebooks_in, read
from labsupport.classroom.merge import Merge, stamp
from labsupport.errors import LabError
from labsupport.files import write_whole

THE_COURSES = ("checks", "diagrams")  # folders in which a learner has no work
ADDED, UPDATED, BEHIND, DAMAGED = "added", "updated", "behind", "damaged"


class Change(NamedTuple):
    what: str
    path: Path
    backup: Path | None = None


def companions(course: Path) -> list[Path]:
    """The files that go with a course's notebooks. The installed checks stay in the package."""
    left_out = {BACKUPS, "__pycache__", "checks" if course == INSTALLED else ""}
    found = []
    for home, folders, names in os.walk(course):
        # An author's learner's copy, exports or virtual environment may lie inside their course.
        marks = (SOURCE, "pyvenv.cfg", "handouts", "gradebook.csv")
        folders[:] = [
            name
            for name in folders
            if name[0] != "."
            and name not in left_out
            and not any(Path(home, name, mark).exists() for mark in marks)
        ]
        found += [Path(home, n) for n in names if n[0] != "." and not n.endswith(".ipynb")]
    return sorted(path.relative_to(course) for path in found)


def back_up(file: Path, copy: Path) -> Path:
    """Under a name that no earlier backup in `copy` has."""
    names = (copy / BACKUPS / f"{file.stem}.{number}{file.suffix}" for number in count(1))
    write_whole(backup := next(name for name in names if not name.exists()), file.read_bytes())
    return backup


class Workbook:
    def __init__(self, folder: Path, source: Path | None = None) -> None:
        """Without a `source`, the copy remembers which course it was made from."""
        self.folder, self.source = folder, (source or Course(folder).source).resolve()
        if folder.resolve() in (self.source, INSTALLED):
            raise LabError(f"{folder} is the course itself, not a learner's copy. Name another.")
        if not self.source.is_dir():
            raise LabError(
                f"{folder} was made from {self.source}, which is gone. Say where that course is "
                "now, with --from."
            )
        self.lessons = notebooks_in(self.source)
        self._course, self._progress = Course(self.source), Progress.beside(folder)

    def update(self, touched_too: bool) -> Iterator[Change]:
        """Add what is missing, and bring up to date what has changed."""
        if self.source != INSTALLED or (self.folder / SOURCE).exists():
            write_whole(self.folder / SOURCE, "" if self.source == INSTALLED else str(self.source))
        yield from self._update_companions(touched_too)
        for lesson in self.lessons:
            path, today = self.folder / lesson.name, self._today(lesson)
            if not path.exists():
                write_whole(path, nbformat.writes(self._with_unsaved(today, since=0)))
                yield Change(ADDED, path)
            elif not (mine := _if_whole(path)):
                yield Change(DAMAGED, path, self._replace(path, self._with_unsaved(today, since=0)))
            elif (merge := Merge(mine, today, lesson.stem)).is_outdated:
                if merge.is_touched and not touched_too:
                    yield Change(BEHIND, path)
                    continue
                merged = self._with_unsaved(merge.everything(), path.stat().st_mtime)
                yield Change(UPDATED, path, self._replace(path, merged, merge.is_touched))

    def reset(self, name: str, keep_answers: bool = True) -> Change:
        """A fresh copy of one lesson."""
        lesson = self.find(name)
        path, fresh = self.folder / lesson.name, self._today(lesson)
        mine = _if_whole(path)
        if keep_answers and mine:
            fresh = Merge(mine, fresh, lesson.stem).answers_alone()
        if keep_answers:
            fresh = self._with_unsaved(fresh, path.stat().st_mtime if mine else 0)
        list(self._update_companions(touched_too=False))
        backup = back_up(path, self.folder) if path.exists() else None
        write_whole(path, nbformat.writes(fresh))
        return Change(UPDATED, path, backup)

    def find(self, name: str) -> Path:
        """By number, by file name, or by a part of the name that only one lesson has."""
        part = Path(name).name.removesuffix(".ipynb").lower()
        pattern = rf"^0*{int(part)}(?!\d)" if part.isdecimal() else re.escape(part)
        found = [path for path in self.lessons if path.stem.lower() == part]
        found = found or [path for path in self.lessons if re.search(pattern, path.stem.lower())]
        if len(found) != 1:
            names = ", ".join(path.stem for path in found or self.lessons)
            raise LabError(f"{name!r} does not name one lesson. Choose from: {names}.")
        return found[0]

    def left_off(self) -> str:
        """The name of the lesson that was last saved or checked, or else of the first."""
        checked = {file.stem: file.stat().st_mtime for file in self._progress.passes()}
        checked |= {attempt.exercise: attempt.timestamp for attempt in self._progress.attempts()}
        times = {self.lessons[0].name: 0.0}
        for lesson in self.lessons:
            if mine := _if_whole(path := self.folder / lesson.name):
                is_touched = Merge(mine, self._today(lesson), lesson.stem).is_touched
                moments = [checked.get(id, 0) for id in exercises_in(mine.cells)]
                times[lesson.name] = max([path.stat().st_mtime if is_touched else 0, *moments])
        return max(times, key=times.__getitem__)

    def _today(self, lesson: Path) -> NotebookNode:
        return stamp(blank(read(lesson), self._course))

    def _with_unsaved(self, notebook: NotebookNode, since: float) -> NotebookNode:
        """Put in the answers that were checked after the file was last saved."""
        attempts = [a for a in self._progress.attempts() if a.timestamp > since]
        for exercise_id, cell in answer_cells(notebook):
            names = "|".join(re.findall(r"def (\w+)\(", cell.source))
            sources = [a.source for a in attempts if a.exercise == exercise_id]
            sources = [source for source in sources if re.search(rf"def ({names})\(", source)]
            if sources and not sources[-1].endswith(cell.source.strip()):
                cell.source = sources[-1]
        return notebook

    def _replace(self, path: Path, notebook: NotebookNode, has_work: bool = True) -> Path | None:
        saved, backup = path.stat(), back_up(path, self.folder) if has_work else None
        if has_work and (old := _if_whole(path)):
            with NotebookNotary() as notary:  # or JupyterLab would strip its tables' styles
                if notary.check_signature(old):
                    notary.sign(notebook)
        write_whole(path, nbformat.writes(notebook))
        os.utime(path, ns=(saved.st_atime_ns, saved.st_mtime_ns))  # for `left_off`
        return backup

    def _update_companions(self, touched_too: bool) -> Iterator[Change]:
        for name in companions(self.source):
            path, content = self.folder / name, (self.source / name).read_bytes()
            if path.exists() and path.read_bytes() == content:
                continue
            if not path.exists() or name.parts[0] in THE_COURSES:
                write_whole(path, content)
            elif touched_too:
                backup = back_up(path, self.folder)
                write_whole(path, content)
                yield Change(UPDATED, path, backup)


def _if_whole(path: Path) -> NotebookNode | None:
    """None if it is missing, or is no longer JSON."""
    try:
        return read(path)
    except LabError:
        with suppress(FileNotFoundError):
            if path.stat().st_size > MOST_MEGABYTES * 10**6:
                raise
        return None
