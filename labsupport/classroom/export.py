"""Make a lesson's solved notebook, handout and slides, all from one run of it."""

import re
from collections.abc import Iterator
from pathlib import Path

import nbformat
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError
from nbformat import NotebookNode

from labsupport.checking.course import Course
from labsupport.classroom.blocks import Reader, with_answers_at_the_back
from labsupport.classroom.cells import blank, notebooks_in, read, solved
from labsupport.classroom.kernel import fill_in_outputs
from labsupport.classroom.pages import render
from labsupport.classroom.workbook import back_up, companions
from labsupport.classroom.workplace import side_by_side
from labsupport.errors import LabError
from labsupport.files import write_whole

FOLDERS = ("solved", "handouts", "slides")


def run_solved(course: Course, jobs: int | None) -> Iterator[tuple[Path, NotebookNode]]:
    """Each lesson, run with its solutions."""
    # They are pasted in beforehand, as Python 3.11 cannot parse code in two threads at once.
    lessons = [(path, solved(read(path), course)) for path in notebooks_in(course.folder)]
    return side_by_side(lambda lesson: _run(course, *lesson), lessons, jobs)


def _run(course: Course, path: Path, notebook: NotebookNode) -> tuple[Path, NotebookNode]:
    try:
        fill_in_outputs(notebook, course)
    except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
        name = getattr(error, "ename", type(error).__name__)
        raise LabError(f"{path.name} raised {name}. `labsupport verify` shows where.") from None
    return path, notebook


def write(course: Course, path: Path, run: NotebookNode, folder: Path) -> None:
    target = folder / "solved" / path.name
    if target.exists() and _sources(read(target)) != _sources(run):
        back_up(target, target.parent)
    write_whole(target, nbformat.writes(run))
    reader = Reader(course, path.parent)
    blocks = reader.blocks(blank(read(path), course), run)
    heading = re.match(r"# (.+)", run.cells[0].source if run.cells else "")
    title = heading[1] if heading else path.stem
    front, back = with_answers_at_the_back(blocks)
    write_whole(
        folder / "handouts" / f"{path.stem}.html",
        render("handout.html", title=title, front=front, back=back),
    )
    write_whole(
        folder / "slides" / f"{path.stem}.html", render("slides.html", title=title, blocks=blocks)
    )
    for name, content in reader.linked.items():
        write_whole(folder / name, content)


def copy_companions(course: Course, folder: Path) -> None:
    """So that the solved notebooks show their diagrams, and run."""
    for name in companions(course.folder):
        write_whole(folder / "solved" / name, (course.folder / name).read_bytes())


def _sources(notebook: NotebookNode) -> list[str]:
    return [cell.source for cell in notebook.cells]
