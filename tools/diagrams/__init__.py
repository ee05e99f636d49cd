"""The source of notebooks/diagrams: a module for each lesson, and a function for each picture."""

import importlib
import inspect
from pathlib import Path


def drawings() -> dict[str, str]:
    """Each file's name and text. `the_gap` in l00.py gives 00-the-gap.svg."""
    found = {}
    for path in sorted(Path(__file__).parent.glob("l[0-9][0-9].py")):
        module = importlib.import_module(f"{__name__}.{path.stem}")
        for name, draw in inspect.getmembers(module, inspect.isfunction):
            if draw.__module__ == module.__name__ and not name.startswith("_"):
                found[f"{path.stem[1:]}-{name.replace('_', '-')}.svg"] = draw().svg()
    return found
