"""Tell whether an answer is the course's own solution, or hands its work to that."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType
from typing import Any


def borrows(answer: Any, solves: Callable[[Any], object]) -> bool:
    """It may use a recipe as a part, but none that `solves` the exercise by itself."""
    seen = {}
    for thing in (things := [answer]):
        if id(thing) in seen or not callable(thing):
            continue
        seen[id(thing)] = thing
        if isinstance(thing, functools.partial):
            things += [thing.func, *thing.args]
        elif inspect.isfunction(thing) and thing.__globals__.get("__name__") == "__main__":
            if {"exercise", "reference"} <= (names := set(_names(thing.__code__))):
                return True
            things += _within_reach(thing, names)
        elif str(getattr(thing, "__module__", "")).startswith("labsupport") and solves(thing):
            return True
        things += [getattr(thing, "__wrapped__", None), getattr(thing, "__func__", None)]
    return False


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names(inner) if isinstance(inner, CodeType) else ()


def _within_reach(function: Any, names: set[str]) -> list[Any]:
    """What a learner's function names, and what it may take from those that are ours."""
    found = [function.__globals__.get(name, sys.modules.get(name)) for name in names]
    found += function.__defaults__ or ()
    with suppress(ValueError):  # a variable that has no value yet
        found += [cell.cell_contents for cell in function.__closure__ or ()]
    for thing in found:
        home = thing.__name__ if inspect.ismodule(thing) else type(thing).__module__
        if home.startswith("labsupport") and hasattr(thing, "__dict__"):
            parts = [vars(thing)[name] for name in names & vars(thing).keys()]
            found += [part for part in parts if all(part is not other for other in found)]
    return found
