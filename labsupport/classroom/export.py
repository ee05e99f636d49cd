"""Make a lesson's solved notebook, handout and slides."""

import re
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any

import nbformat
from nbclient.exceptions import CellExecutionError
from nbconvert import HTMLExporter, SlidesExporter
from nbformat import NotebookNode

from labsupport import backends
from labsupport.classroom.cells import read, solved
from labsupport.classroom.kernel import fill_in_outputs
from labsupport.classroom.workbook import back_up
from labsupport.errors import LabError
from labsupport.lab.magics import gate_of

FOLDERS = ("solved", "handouts", "slides")


def solve(path: Path) -> NotebookNode:
    """The lesson, run with its solutions."""
    stored = read(path)
    notebook = solved(stored)
    try:
        fill_in_outputs(notebook)
    except CellExecutionError as error:
        raise LabError(
            f"{path.name} raised {error.ename}. `labsupport verify` shows where."
        ) from None
    if not backends.choose()[1].path:  # keep what a real server said, not a notice
        for cell, original in zip(notebook.cells, stored.cells, strict=True):
            if cell.cell_type == "code" and gate_of(cell.source):
                cell.outputs = original.outputs
    return notebook


def write(path: Path, with_solutions: NotebookNode, folder: Path) -> None:
    for name in FOLDERS:
        (folder / name).mkdir(parents=True, exist_ok=True)
    target = folder / "solved" / path.name
    if target.exists() and _sources(read(target)) != _sources(with_solutions):
        back_up(target)
    nbformat.write(with_solutions, target)
    notebook = _for_reading(read(path))
    for name, kind in [("handouts", HTMLExporter), ("slides", SlidesExporter)]:
        page, _ = _exporter(kind).from_notebook_node(notebook, {"metadata": {"name": path.stem}})
        page = re.sub(r'href="(\w+)\.ipynb"', r'href="\1.html"', page)
        (folder / name / f"{path.stem}.html").write_text(page, encoding="utf-8")


@cache
def _exporter(kind: Any) -> Any:
    prompts = {"exclude_input_prompt": True, "exclude_output_prompt": True}
    return kind(**prompts, **({"reveal_scroll": True} if kind is SlidesExporter else {}))


def _sources(notebook: NotebookNode) -> list[str]:
    return [cell.source for cell in notebook.cells]


def _for_reading(notebook: NotebookNode) -> NotebookNode:
    """Each heading starts a slide, and each further passage one below it, with its code."""
    notebook = deepcopy(notebook)
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            kind = "slide" if cell.source.startswith("#") else "subslide"
        else:  # the result comes a key press later, so that the class can predict it
            kind = "fragment" if cell.get("outputs") else "-"
            if re.match(r"lab\.exercise\(.*\)\.check\(", cell.source):
                kind, cell.outputs = "-", []  # "Not attempted" is no news on paper
        cell.metadata.setdefault("slideshow", {"slide_type": kind})
    return notebook
