"""Read a notebook, and find or replace the cells in which a learner answers."""

import ast
import hashlib
import re
import symtable
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from labsupport.checking.course import ANSWER_TAG, INSTALLED, Course
from labsupport.checking.source import source_of
from labsupport.errors import LabError

MOST_MEGABYTES = 100
STARTER_TAG = "starter"  # on an answer cell that is handed out as it stands, such as code to fix


def notebooks_in(folder: Path = INSTALLED) -> list[Path]:
    if not (found := sorted(folder.glob("[!.]*.ipynb"))):
        raise LabError(f"There are no notebooks in {folder}. Name the folder that holds them.")
    return found


def read(path: Path) -> NotebookNode:
    try:
        with path.open("rb") as file:
            return parse(file.read(MOST_MEGABYTES * 10**6 + 1), path.name)
    except OSError as error:
        raise LabError(f"{path.name} cannot be read: {error.strerror}.") from None


def parse(content: bytes, name: str) -> NotebookNode:
    if len(content) > MOST_MEGABYTES * 10**6:
        raise LabError(f"{name} is over {MOST_MEGABYTES} MB. Clear its outputs, and save it.")
    with suppress(Exception):  # nbformat has no one error for a file of the wrong shape
        notebook = nbformat.convert(nbformat.reader.reads(content.decode("utf-8-sig")), 4)
        if all(isinstance(c.source, str) and c.cell_type for c in notebook.cells):
            list(answer_cells(notebook))
            return notebook
    raise LabError(f"{name} is not a notebook, or is damaged. Save it again from JupyterLab.")


def digest(source: str) -> str:
    """Tells whether a cell has been edited."""
    return hashlib.sha256(source.strip().encode(errors="replace")).hexdigest()[:10]


def names_in(source: str) -> tuple[set[str], set[str]]:
    """The global names that a cell binds, and those that it uses."""
    python = re.sub(r"(?m)^%.*|\bawait\s|\basync\s", "", source)
    try:
        top = symtable.symtable(python, "cell", "exec")
    except (SyntaxError, ValueError):
        return set(re.findall(r"(?m)^def (\w+)", source)), set(re.findall(r"\w+", source))
    used = set()
    for scope in (scopes := [top]):
        scopes += scope.get_children()
        used |= {s.get_name() for s in scope.get_symbols() if s.is_global() and s.is_referenced()}
    return {s.get_name() for s in top.get_symbols() if s.is_assigned() or s.is_imported()}, used


def answer_cells(notebook: NotebookNode) -> Iterator[tuple[str, NotebookNode]]:
    """Each exercise's id, with its cell."""
    for cell in notebook.cells:
        for tag in cell.metadata.get("tags", []):
            if tag.startswith(ANSWER_TAG):
                yield tag.removeprefix(ANSWER_TAG), cell


def solved(notebook: NotebookNode, course: Course) -> NotebookNode:
    """A copy with each solution pasted in."""
    notebook = deepcopy(notebook)
    for exercise_id, cell in answer_cells(notebook):
        cell.source = source_of(course.exercise(exercise_id).reference)
    return notebook


def blank(notebook: NotebookNode, course: Course) -> NotebookNode:
    """A copy with no outputs, which spoil predictions, and none of an author's own answers."""
    notebook = deepcopy(notebook)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
    for exercise_id, cell in answer_cells(notebook):
        is_starter = re.search(r"(?m)^\s+raise NotImplementedError.*\s*\Z", cell.source)
        if not is_starter and STARTER_TAG not in cell.metadata.tags:
            cell.source = _starter(exercise_id, cell.source, course)
    return notebook


def _starter(exercise_id: str, answer: str, course: Course) -> str:
    with suppress(LabError):  # an exam has no checks beside it
        answer = source_of(course.exercise(exercise_id).reference, alone=True)
    with suppress(SyntaxError, IndexError):
        kinds = ast.FunctionDef | ast.AsyncFunctionDef
        function = [node for node in ast.parse(answer).body if isinstance(node, kinds)][-1]
        for argument in ast.walk(function.args):
            if isinstance(argument, ast.arg):
                argument.annotation = None
        function.body, function.returns = ast.parse("raise NotImplementedError").body, None
        function.decorator_list = []
        return ast.unparse(function)
    return answer
