"""A course is a folder: notebooks, and beside them `checks/`, with a module for each lesson."""

import difflib
import importlib
import sys
from collections.abc import Iterator
from functools import cache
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


class Course:
    """Checks that `folder` lacks are those of the installed course."""

    def __init__(self, folder: Path = INSTALLED) -> None:
        self.folder = folder.resolve()
        self._places = tuple(dict.fromkeys([self.folder / "checks", INSTALLED / "checks"]))

    def lessons(self) -> list[Lesson]:
        found: dict[str, Lesson] = {}
        for lesson in self._load():
            found.setdefault(lesson.notebook, lesson)
        return [found[name] for name in sorted(found)]

    def exercise(self, wanted: str) -> Exercise:
        return self._find("exercise", wanted)

    def question(self, wanted: str) -> Question:
        return self._find("question", wanted)

    def _load(self) -> Iterator[Lesson]:
        """One module at a time, so that a search can stop early."""
        for place in self._places:
            for path in sorted(place.glob("*.py")):
                # A project of the learner's may have a folder of this name for other ends.
                if b"\nLESSON = " in path.read_bytes():
                    yield importlib.import_module(f"{_package(self._places)}.{path.stem}").LESSON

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


@cache
def _package(places: tuple[Path, ...]) -> str:
    """Make these folders one package, whose modules can import each other, and name it."""
    spec = ModuleSpec(f"labsupport_checks_{_package.cache_info().currsize}", None, is_package=True)
    spec.submodule_search_locations = list(map(str, places))
    sys.modules[spec.name] = module_from_spec(spec)
    return spec.name
