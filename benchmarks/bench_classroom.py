"""Each command, beside as many empty notebooks where it runs notebooks."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat
from nbformat.v4 import new_code_cell, new_notebook

from benchmarks.report import report, seconds
from labsupport.checking.course import Course
from labsupport.checking.progress import Progress
from labsupport.classroom.board import Board
from labsupport.classroom.cells import notebooks_in, read, solved
from labsupport.classroom.workbook import Workbook


def command(folder: Path, *words: object) -> float:
    line = [sys.executable, "-m", *map(str, words)]
    return seconds(lambda: subprocess.run(line, cwd=folder, check=True, capture_output=True))


def empty_notebooks(folder: Path, count: int) -> tuple[float, float]:
    """Under nbval as it comes, and with a worker for each core."""
    (empty := folder / "empty").mkdir()
    for number in range(count):  # nbval starts no kernel for a notebook without a cell
        nbformat.write(new_notebook(cells=[new_code_cell("pass")]), empty / f"{number}.ipynb")
    nbval = ["pytest", "--nbval", "--nbval-current-env", empty]
    return command(folder, *nbval), command(
        folder, *nbval, f"-n{os.cpu_count()}", "--dist=loadscope"
    )


def verifying(folder: Path) -> None:
    ours = command(folder, "labsupport", "verify")
    plain, parallel = empty_notebooks(folder, len(notebooks_in()))
    detail = f"{ours:.1f} s against {plain:.1f} s ({parallel:.1f} s with a worker for each core)"
    report("verify over nbval on empty notebooks", ours / plain, detail, at_most=1.5)


def grading(folder: Path) -> None:
    """Each hand-in is a solved lesson, and all the lessons take turns."""
    lessons, times = [solved(read(path), Course()) for path in notebooks_in()], {}
    for size in (30, 300):
        (inbox := folder / f"class of {size}").mkdir()
        for number in range(size):
            nbformat.write(lessons[number % len(lessons)], inbox / f"s{number}.ipynb")
        times[size] = command(folder, "labsupport", "grade", inbox)
    plain, parallel = empty_notebooks(folder, 30)
    detail = (
        f"{times[30]:.1f} s against {plain:.1f} s ({parallel:.1f} s with a worker for each core)"
    )
    report("grading 30 over 30 empty notebooks", times[30] / plain, detail, at_most=1.5)
    report("grading 300 over grading 30", times[300] / times[30], f"{times[300]:.1f} s", at_most=11)


def board(folder: Path) -> None:
    """Each learner has made three attempts at every exercise."""
    lessons = Course().lessons()
    for number in range(300):
        progress = Progress(folder / f"s{number}/my-course/.progress")
        for exercise in (exercise for lesson in lessons for exercise in lesson.exercises):
            for status in ("failed", "failed", "passed"):
                progress.record(exercise.id, status, "a rule", "code\n" * 60, "timeline\n" * 80)
    watched = Board([folder], lessons, hide_names=False)
    report("board of 300, first page (s)", seconds(watched.page))
    report("board of 300, each refresh (s)", seconds(watched.page), at_most=2)


def commands(folder: Path) -> None:
    list(Workbook(folder / "my-course").update(touched_too=False))
    for words in (["--help"], ["doctor"], ["reset", "04"], ["update"], ["export", "out"]):
        report(f"labsupport {words[0]} (s)", command(folder, "labsupport", *words))


def main() -> None:
    for measure in (verifying, grading, board, commands):
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder))
