"""Run notebooks against a real Redis, and store the outputs that nbval will compare.

A cell that needs a newer server keeps its stored output, unless `--newer` names one that has it.
"""

import argparse
import os
import subprocess
import sys
from copy import deepcopy
from pathlib import Path
from unittest import mock

import nbformat
from nbformat import NotebookNode

from labsupport.backends import find_binary
from labsupport.checking.course import Course
from labsupport.classroom.cells import read
from labsupport.classroom.kernel import fill_in_outputs
from labsupport.lab.magics import lacking


def can_run(cell: NotebookNode) -> bool:
    binary = find_binary()
    return not lacking(cell.source, binary.version, binary)


def refresh(path: Path, newer: list[Path]) -> None:
    subprocess.run([sys.executable, "-m", "ruff", "format", "-q", path], check=True)
    notebook = read(path)
    stored = deepcopy(notebook)
    fill_in_outputs(notebook, Course(path.parent))
    left = {place for place, cell in enumerate(notebook.cells) if not can_run(cell)}
    for place in left:
        notebook.cells[place].outputs = stored.cells[place].outputs
    for folder in newer:
        with mock.patch.dict(os.environ, PATH=f"{folder}{os.pathsep}{os.environ['PATH']}"):
            if places := {place for place in left if can_run(notebook.cells[place])}:
                del (again := deepcopy(notebook)).cells[max(places) + 1 :]
                fill_in_outputs(again, Course(path.parent))
                for place in places:
                    notebook.cells[place].outputs = again.cells[place].outputs
                left -= places
    nbformat.write(notebook, path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="+", type=Path)
    parser.add_argument(
        "--newer", action="append", default=[], type=Path, help="a folder with a redis-server"
    )
    options = parser.parse_args()
    os.environ["LABSUPPORT_BACKEND"] = "private"
    for path in options.notebooks:
        refresh(path, options.newer)
