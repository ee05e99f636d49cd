"""A pytest plug-in that fits nbval to the course. It leaves other tests alone."""

from collections import defaultdict
from itertools import groupby
from typing import Any

import pytest
from nbformat.v4 import new_code_cell

from labsupport import backends
from labsupport.classroom.cells import answer_cells
from labsupport.errors import LabError
from labsupport.lab.magics import lacking

# A cell that binds no name.
VERIFY = '__import__("importlib").import_module("labsupport.classroom.in_kernel").verify({!r}, {})'
GATED, UNRUN = (
    "need a real or a newer server, and were not run",
    "have no stored output to compare with",
)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--solutions", action="store_true", help="check each notebook's solutions")
    parser.addoption("--starters", action="store_true", help="and that no starter passes")


def pytest_collection_modifyitems(config: pytest.Config, items: list[Any]) -> None:
    fitted = []
    for parent, group in groupby(items, lambda item: item.parent):
        fitted += (cells := list(group))
        if hasattr(parent, "nb"):
            _fit(parent, cells)
            fitted += _solutions(parent, type(cells[0])) if config.option.solutions else []
    items[:] = fitted


def pytest_terminal_summary(terminalreporter: Any) -> None:
    for note in (GATED, UNRUN):
        reports = terminalreporter.stats.get("passed", [])
        if count := sum(("note", note) in map(tuple, r.user_properties) for r in reports):
            terminalreporter.write_line(f"{count} cells {note}.")


def _fit(notebook: Any, cells: list[Any]) -> None:
    try:
        backend, binary = backends.choose()
        external = backends.External(backends.url()) if backend == "external" else None
        version = external.server_version() if external else binary.version
    except LabError as error:
        raise pytest.UsageError(str(error)) from None
    # The text form is compared. The HTML says the same, or holds a picture.
    notebook.skip_compare = (*notebook.skip_compare, "text/html")
    for item in cells:
        if lacking(item.cell.source, version, binary):
            item.options["check"] = False  # it shows a notice in place of the stored output
            item.user_properties.append(("note", GATED))
        elif item.cell.execution_count is None:
            item.user_properties.append(("note", UNRUN))


def _solutions(notebook: Any, kind: Any) -> list[Any]:
    return [
        kind.from_parent(
            notebook,
            name=f"solution of {exercise_id}",
            cell_num=[c for c in notebook.nb.cells if c.cell_type == "code"].index(cell),
            cell=new_code_cell(VERIFY.format(exercise_id, notebook.config.option.starters)),
            options=defaultdict(bool),
        )
        for exercise_id, cell in answer_cells(notebook.nb)
    ]
