"""Work out how long each lesson takes, by the method in docs/teaching.md."""

import re
from pathlib import Path
from typing import Any

from labsupport.checking.course import Course, exercises_in
from labsupport.checking.source import source_of

FURTHER = "## Going further"
WORDS_A_MINUTE, LINES_A_MINUTE = 150, 6
PER_PICTURE, PER_PREDICTION, PER_STEPPER = 0.5, 1, 2
PER_EXERCISE, PER_LINE_OF_ITS_SOLUTION = 0.5, 0.8


def _lines(code: str) -> int:
    code = re.sub(r'(?ms)(?<=:\n)\s+""".*?"""', "", code)  # docstrings are not typed
    return len(re.findall(r"(?m)^\s*(?!#|--|import |from )\S", code))


def _minutes(cell: dict[str, Any]) -> float:
    source = cell["source"]
    if cell["cell_type"] == "markdown":
        words = re.sub(r"!\[.*|\]\(\S+\)|[|#*-]", " ", source).split()
        return len(words) / WORDS_A_MINUTE + source.count("![") * PER_PICTURE
    if "raise NotImplementedError" in source and (ids := exercises_in([cell])):
        solution = source_of(Course().exercise(ids[0]).reference)
        return PER_EXERCISE + _lines(solution) * PER_LINE_OF_ITS_SOLUTION
    if "lab.source(" in source:
        source += "".join(
            "".join(out["data"]["text/plain"]) for out in cell["outputs"] if "data" in out
        )
    return (
        _lines(source) / LINES_A_MINUTE
        + source.count("lab.predict(") * PER_PREDICTION
        + source.count(".stepper()") * PER_STEPPER
    )


def minutes(path: Path) -> tuple[float, float]:
    """Of the main path, and of "Going further"."""
    totals, part = [0.0, 0.0], 0
    for cell in Course().notebooks[path]:
        part = 1 if cell["source"].startswith(FURTHER) else part
        totals[part] += _minutes(cell)
    return totals[0], totals[1]


def as_stated(exact: float) -> int:
    return 5 * round(exact / 5)


if __name__ == "__main__":
    for path in Course().notebooks:
        print(
            f"{path.stem:34}", *(f"{part:6.1f} (say {as_stated(part)})" for part in minutes(path))
        )
