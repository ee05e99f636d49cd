"""A course is a folder: notebooks, and beside them `checks/`, with a module for each lesson."""

import difflib
import importlib
import json
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

from labsupport.checking.exercise import Exercise, Lesson, Question
from labsupport.errors import LabError

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the course inside the package. In a checkout it lies beside it.
_HOME = _PACKAGE / "course" if (_PACKAGE / "course").is_dir() else _PACKAGE.parent
INSTALLED = _HOME / "notebooks"
DATA = _HOME / "data"
ANSWER_TAG = "answer:"  # followed by the exercise's id
BACKUPS = "backups"
SOURCE = ".course"  # in a learner's copy: the folder that it was made from, if that is not ours
CHECKED = re.compile(r"""exercise\(\s*["']([\w.-]+)["']\s*\)\s*\.check\(""")


def home_of(folder: Path) -> Path:
    """A backup belongs to the copy above it."""
    folder = folder.resolve()
    return folder.parent if folder.name == BACKUPS else folder


def cells_in(notebook: Path) -> list[dict[str, Any]]:
    """Quickly, and with each source as one string. A damaged file has none."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        cells = json.loads(notebook.read_bytes())["cells"]
        return [cell | {"source": "".join(cell["source"])} for cell in cells]
    return []


def exercises_in(cells: list[Any]) -> list[str]:
    """The ids of those that the cells are tagged with, or check."""
    ids = []
    for cell in cells:
        tags = cell.get("metadata", {}).get("tags", [])
        ids += [tag.removeprefix(ANSWER_TAG) for tag in tags if tag.startswith(ANSWER_TAG)]
        ids += CHECKED.findall(cell["source"]) if cell["cell_type"] == "code" else []
    return list(dict.fromkeys(ids))


class Course:
    """Checks that `folder` lacks are those of the installed course."""

    def __init__(self, folder: Path = INSTALLED) -> None:
        self.folder = home_of(folder)
        self._places = tuple(dict.fromkeys([self.folder / "checks", INSTALLED / "checks"]))

    @classmethod
    def of_kernel(cls, folder: Path) -> "Course":
        """Grading runs a notebook away from its course, and names that in a variable."""
        return cls(Path(os.environ.get("LABSUPPORT_COURSE") or folder))

    @property
    def source(self) -> Path:
        """The folder that a learner's copy is made from."""
        with suppress(FileNotFoundError, NotADirectoryError):
            return Path((self.folder / SOURCE).read_text(encoding="utf-8").strip())
        return INSTALLED

    @cached_property
    def notebooks(self) -> dict[Path, list[dict[str, Any]]]:
        """With their cells. A copy that JupyterLab has named comes after its original."""
        paths = sorted(self.folder.glob("[!.]*.ipynb"), key=lambda path: path.stem)
        return {path: cells_in(path) for path in paths}

    def lessons(self) -> list[Lesson]:
        """One for each notebook here that has exercises of its own. If none has, all of ours."""
        exercises = {
            e.id: (e, lesson) for lesson in [*self._load()][::-1] for e in lesson.exercises
        }
        lessons = []
        for path, cells in self.notebooks.items():
            if found := [exercises.pop(id) for id in exercises_in(cells) if id in exercises]:
                heading = re.match(r"# (?:\d+ · )?(.+)", cells[0]["source"])
                title, minutes = heading[1] if heading else path.stem, found[0][1].minutes
                lessons.append(
                    Lesson(path.stem, title, minutes, [e for e, _ in found], found[0][1].questions)
                )
        return lessons if lessons or self.folder == INSTALLED else Course().lessons()

    def exercise(self, wanted: str) -> Exercise:
        return self._find("exercise", wanted)

    def question(self, wanted: str) -> Question:
        return self._find("question", wanted)

    def keeps_back(self, exercise_id: str) -> bool:
        """Whether a notebook has this exercise, though no check for it is here, as in an exam."""
        tags = (c.get("metadata", {}).get("tags", []) for cs in self.notebooks.values() for c in cs)
        return any(ANSWER_TAG + str(exercise_id) in of_a_cell for of_a_cell in tags)

    def _load(self) -> Iterator[Lesson]:
        """One module at a time, so that a search can stop early."""
        for place in self._places:
            for path in sorted(place.glob("*.py")):
                # A project of the learner's may have a folder of this name for other ends.
                if re.search(rb"^LESSON\b", path.read_bytes(), re.MULTILINE):
                    yield _lesson_in(f"{_package(self._places)}.{path.stem}", path)

    def _find(self, kind: str, wanted: str) -> Any:
        known = []
        for lesson in self._load():
            for item in getattr(lesson, f"{kind}s"):
                if item.id == wanted:
                    return item
                known.append(item.id)
        near = difflib.get_close_matches(str(wanted), known, n=1)
        advice = f"Did you mean {near[0]!r}?" if near else f"The {kind}s are: {', '.join(known)}."
        raise LabError(f"There is no {kind} {wanted!r}. {advice}")


def _lesson_in(module: str, path: Path) -> Lesson:
    try:
        return importlib.import_module(module).LESSON
    except Exception as error:
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)
        ]
        where = f", line {lines[-1]}" if lines else ""
        raise LabError(
            f"checks/{path.name}{where} raised {type(error).__name__}: {error}"
        ) from None


@cache
def _package(places: tuple[Path, ...]) -> str:
    """Make these folders one package, whose modules can import each other, and name it."""
    spec = ModuleSpec(f"labsupport_checks_{_package.cache_info().currsize}", None, is_package=True)
    spec.submodule_search_locations = list(map(str, places))
    sys.modules[spec.name] = module_from_spec(spec)
    return spec.name
