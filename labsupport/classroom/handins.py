"""Find the hand-ins, and tell whose each is and which exercises it answers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nbformat import NotebookNode

from labsupport.checking import Lesson
from labsupport.checking.course import exercises_in
from labsupport.classroom.cells import answer_cells
from labsupport.classroom.inbox import Inbox
from labsupport.classroom.owners import Naming, Owner
from labsupport.errors import LabError

NOBODYS = "its owner is unclear. Put the learner's name in the file's name, or in its folder's"


@dataclass(frozen=True)
class HandIn:
    owner: Owner
    file: str
    notebook: NotebookNode | None  # None if it cannot be graded
    exercises: dict[str, str]  # the lesson of each, by its id
    problem: str = ""


def find_handins(path: Path, lessons: Sequence[Lesson], ignoring: Path) -> list[HandIn]:
    if not (files := list(Inbox(ignoring).files(path))):
        raise LabError(f"{path} holds no hand-ins. Put notebooks in it, or a folder per learner.")
    exercises = [_exercises(file.notebook, lessons) if file.notebook else {} for file in files]
    answered = [list(dict.fromkeys(found.values())) for found in exercises]
    naming = Naming(files, [lesson.notebook for lesson in lessons], answered)
    known = {exercise.id for lesson in lessons for exercise in lesson.exercises}
    handins = []
    for place, (file, owner, found) in enumerate(
        zip(files, naming.owners(), exercises, strict=True)
    ):
        problem = file.problem
        if file.notebook:
            unknown = [id for id, _ in answer_cells(file.notebook) if id not in known]
            if unknown:
                problem = f"the course has no exercise {unknown[0]}. Name its course with --from"
            elif not found:
                problem = "this notebook has none of the course's exercises"
            problem = NOBODYS if found and not owner.name else problem
        elif not owner.id and len(file.parts) == 1 and ".ipynb" not in file.parts[0].lower():
            owner = Owner()  # such as the instructor's own notes
        if place not in naming.receipts:
            notebook = file.notebook if found and owner.name else None
            handins.append(HandIn(owner, "/".join(file.parts).strip("/"), notebook, found, problem))
    with_files = {handin.owner.id for handin in handins}
    empty = [owner for owner in naming.receipts.values() if owner.id not in with_files]
    return handins + [HandIn(owner, "", None, {}, "nothing was handed in") for owner in empty]


def _exercises(notebook: NotebookNode, lessons: Sequence[Lesson]) -> dict[str, str]:
    """Files get renamed. So go by tags and title, or else by checks, or else by function names."""
    text = "\n".join(cell.source for cell in notebook.cells)
    tagged, checked = {id for id, _ in answer_cells(notebook)}, exercises_in(notebook.cells)
    functions = set(re.findall(r"(?m)^(?:async )?def (\w+)", text))

    def named(lesson: Lesson) -> int:
        return sum(exercise.reference.__name__ in functions for exercise in lesson.exercises)

    def having(ids: Sequence[str] | set[str]) -> list[Lesson]:
        return [lesson for lesson in lessons if any(e.id in ids for e in lesson.exercises)]

    titles = re.findall(
        r"(?m)^# (?:\d+ · )?(.+)", notebook.cells[0].source if notebook.cells else ""
    )
    found = (
        having(tagged)
        or [lesson for lesson in lessons if lesson.title in titles]
        or having(checked)
    )
    if not (found or checked) and named(likeliest := max(lessons, key=named)):
        found = [likeliest]
    return {e.id: lesson.notebook for lesson in found for e in lesson.exercises}
