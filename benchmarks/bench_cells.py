"""The time of every cell of the solved course, and of every control of its widgets."""

import ast
import os
import subprocess
from datetime import datetime
from itertools import product

from nbclient import NotebookClient
from nbformat.v4 import new_code_cell

from benchmarks.report import report
from labsupport.checking.course import Course
from labsupport.classroom.cells import notebooks_in, read, solved

CLICKS = "from benchmarks.clicks import slowest_click; slowest_click()"


def main() -> None:
    for backend, path in product(["private", "fake"], notebooks_in()):
        os.environ["LABSUPPORT_BACKEND"] = backend
        notebook = solved(read(path), Course())
        notebook.cells.append(new_code_cell(CLICKS))
        *cells, clicks = NotebookClient(notebook).execute(stderr=subprocess.DEVNULL).cells
        times = []
        for cell in cells:
            if stamps := cell.metadata.get("execution"):
                began, ended = (stamps[f"iopub.status.{s}"] for s in ("busy", "idle"))
                took = datetime.fromisoformat(ended) - datetime.fromisoformat(began)
                times.append((took.total_seconds(), cell.source.splitlines()[-1][:50]))
        slowest, line = max(times)
        detail = f"{sum(t for t, _ in times):.1f} s in all; {line}"
        report(f"{backend}: {path.stem}, slowest cell (s)", slowest, detail)
        [output] = clicks.outputs  # a control that raised would have added its error
        slowest, count = ast.literal_eval(output.data["text/plain"])
        report("    slowest click (ms)", slowest * 1000, f"of {count}", at_most=100)
