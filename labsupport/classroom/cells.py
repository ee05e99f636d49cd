"""Find a lesson's notebook, and the cells in which a learner answers."""

from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from labsupport.checking.course import INSTALLED, Course
from labsupport.checking.source import source_of
from labsupport.errors import LabError

ANSWER_TAG = "answer:"  # followed by the exercise's id
MOST_MEGABYTES = 100


def course_notebooks() -> list[Path]:
    return sorted(INSTALLED.glob("[0-9][0-9]_*.ipynb"))


def notebooks_in(folder: Path) -> list[Path]:
    found = sorted(folder.glob("[!.]*.ipynb")) or sorted(folder.glob("notebooks/[!.]*.ipynb"))
    if not found:
        raise LabError(f"There are no notebooks in {folder}. Name the folder that holds them.")
    return found


def read(path: Path) -> NotebookNode:
    if path.stat().st_size > MOST_MEGABYTES * 10**6:
        raise LabError(f"{path.name} is over {MOST_MEGABYTES} MB. Clear its outputs, and save it.")
    try:
        notebook = nbformat.convert(nbformat.reader.reads(path.read_text("utf-8-sig")), 4)
        if all(isinstance(c.source, str) and c.cell_type for c in notebook.cells):
            return notebook
    except OSError as error:
        raise LabError(f"{path.name} cannot be read: {error.strerror}.") from None
    except Exception:  # nbformat has no one error for a file of the wrong shape
        pass
    raise LabError(f"{path.name} is not a notebook, or is damaged. Save it again from JupyterLab.")


def in_kernel(function: str, *arguments: str) -> str:
    """A cell that calls a function of our module `in_kernel`, and binds no name."""
    module = '__import__("importlib").import_module("labsupport.classroom.in_kernel")'
    return f"{module}.{function}({', '.join(map(repr, arguments))})"


def answer_cells(notebook: NotebookNode) -> Iterator[tuple[str, NotebookNode]]:
    """Each exercise's id, with its cell."""
    for cell in notebook.cells:
        for tag in cell.metadata.get("tags", []):
            if tag.startswith(ANSWER_TAG):
                yield tag.removeprefix(ANSWER_TAG), cell


def solved(notebook: NotebookNode) -> NotebookNode:
    """A copy with each solution pasted in."""
    notebook = deepcopy(notebook)
    for exercise_id, cell in answer_cells(notebook):
        cell.source = source_of(Course().exercise(exercise_id).reference)
    return notebook
