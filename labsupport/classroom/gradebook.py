"""Write the grades as CSV files and as a page."""

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from labsupport.checking import Lesson
from labsupport.classroom.grade import Row
from labsupport.classroom.pages import render
from labsupport.classroom.rerun import BEST_FIRST
from labsupport.files import write_whole

COLUMNS = ["learner", "file", "lesson", "exercise", "status", "rule", "message"]
FILES = ("gradebook.csv", "totals.csv", "report.html")


def write(rows: list[Row], course: Sequence[Lesson], folder: Path) -> None:
    graded = [row for row in rows if row.exercise]
    lessons = [lesson for lesson in course if lesson.notebook in {row.lesson for row in graded}]
    owners = sorted({row.owner for row in rows if row.learner}, key=lambda owner: owner.key)
    # Of two files that answer one exercise, the better counts.
    worst_first = sorted(graded, key=lambda row: -BEST_FIRST.index(row.status))
    best = {(row.learner, row.exercise): row for row in worst_first}
    passes: dict[str, Counter[str]] = defaultdict(Counter)
    broken = defaultdict(list)
    for row in best.values():
        passes[row.learner][row.lesson] += 1 if row.status == "passed" else 0
        if row.status in ("failed", "inconclusive") and row.rule:
            broken[row.exercise, row.rule].append(row)
    totals = [
        [
            name,
            id,
            *(passes[name].get(lesson.notebook, "") for lesson in lessons),
            passes[name].total(),
        ]
        for name, id in owners
    ]
    headings = [f"{lesson.notebook} (of {len(lesson.exercises)})" for lesson in lessons]
    report = render(
        "report.html",
        learners={name: passes[name].total() for name, _ in owners},
        lessons=lessons,
        best=best,
        handed_in=Counter(exercise for _, exercise in best),
        broken=sorted(broken.values(), key=len, reverse=True),
        problems=[row for row in rows if not row.exercise],
    )
    gradebook = _csv([COLUMNS, *([getattr(row, column) for column in COLUMNS] for row in rows)])
    contents = gradebook, _csv([["learner", "id", *headings, "total"], *totals]), report
    for name, content in zip(FILES, contents, strict=True):
        write_whole(folder / name, content)


def _csv(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_as_text, row) for row in rows)
    return "\ufeff" + text.getvalue()  # the mark tells Excel that accents are in UTF-8


def _as_text(value: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    is_a_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_a_formula else value
