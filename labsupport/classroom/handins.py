"""Find the hand-ins in a folder, and tell whose each is and which lesson it answers."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from nbformat import NotebookNode

from labsupport.checking import Lesson
from labsupport.checking.course import Course
from labsupport.classroom.cells import answer_cells, read
from labsupport.errors import LabError

LITTER = {"__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini", "backups"}


@dataclass(frozen=True)
class HandIn:
    learner: str
    file: str
    notebook: NotebookNode | None = None
    lessons: tuple[Lesson, ...] = ()
    problem: str = ""  # why it cannot be graded


def find_handins(folder: Path, ignoring: Path) -> list[HandIn]:
    """A subfolder is one learner's. A file at the top has the learner in its name."""
    handins = []
    for entry in sorted(folder.iterdir()):
        if _is_litter(entry.name) or entry.resolve() == ignoring.resolve():
            continue
        found = [entry] if entry.is_file() else sorted(entry.rglob("*"))
        files = [
            file
            for file in found
            if file.is_file() and not any(map(_is_litter, file.relative_to(folder).parts))
        ]
        learner = _text(entry.name)
        handins += [_open(file, folder, learner * entry.is_dir()) for file in files]
        handins += [] if files else [HandIn(learner, learner, problem="nothing was handed in")]
    if not handins:
        raise LabError(f"{folder} holds no hand-ins. Put notebooks in it, or a folder per learner.")
    return handins


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name in LITTER


def _text(name: str) -> str:
    # macOS spells an accent as two characters, and an old zip file may not spell it in UTF-8.
    return unicodedata.normalize("NFC", name.encode(errors="replace").decode())


def _open(file: Path, folder: Path, learner: str) -> HandIn:
    name = _text(file.relative_to(folder).as_posix())
    try:
        notebook = read(file)
    except LabError as error:
        return HandIn(learner or _learner(name, ()), name, problem=_text(str(error)))
    found = _lessons_of(notebook)
    problem = "" if found else "this notebook has none of the course's exercises"
    return HandIn(learner or _learner(name, found), name, notebook, found, problem)


def _lessons_of(notebook: NotebookNode) -> tuple[Lesson, ...]:
    """Judged by its content, as files get renamed: by tags, checks and title, or else functions."""
    text = "\n".join(cell.source for cell in notebook.cells)
    ids = {exercise_id for exercise_id, _ in answer_cells(notebook)}
    ids |= set(re.findall(r"""exercise\(\s*["']([\w.]+)["']\s*\)""", text))
    course = Course().lessons()
    found = [
        lesson
        for lesson in course
        if any(exercise.id in ids for exercise in lesson.exercises)
        or f"# {lesson.notebook[:2]} · {lesson.title}" in text
    ]
    functions = set(re.findall(r"^def (\w+)", text, re.MULTILINE))
    scores = [sum(e.reference.__name__ in functions for e in lesson.exercises) for lesson in course]
    return tuple(found or [course[scores.index(max(scores))]] * any(scores))


def _learner(file_name: str, found: tuple[Lesson, ...]) -> str:
    """ "Ana María - 04_races_and_transactions (1).ipynb" is Ana María's."""
    stem = name = re.sub(r"(\.(ipynb|txt|json|pdf|docx?|zip|html|py))+$", "", file_name, flags=re.I)
    for lesson in found or Course().lessons():
        number, topic = lesson.notebook.split("_", 1)
        words = "".join(f"(?:[ _-]{word})?" for word in topic.split("_")[1:])
        named = rf"{number}[ _-]{topic.split('_')[0]}{words}|lesson[ _-]?0?{int(number)}(?!\d)"
        name = re.sub(named, " ", name, flags=re.IGNORECASE)
    name = re.sub(r"\(\d+\)|-Copy\d+", "", name).strip(" _-.,")
    return (name[1:-1] if re.fullmatch(r"\(.*\)", name) else name) or stem
