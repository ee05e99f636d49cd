"""Each command, grading at two class sizes, and the memory that a learner needs."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import nbformat
import psutil
from nbformat.v4 import new_code_cell, new_notebook

from benchmarks.report import report, seconds
from labsupport.classroom.cells import notebooks_in, read, solved
from labsupport.classroom.workbook import complete, find_lesson
from tests.kernels import START, kernel


def command(folder: Path, *words: object) -> float:
    line = [sys.executable, "-m", *map(str, words)]
    return seconds(lambda: subprocess.run(line, cwd=folder, check=True, capture_output=True))


def verifying(folder: Path) -> None:
    (empty := folder / "empty").mkdir()
    for path in notebooks_in():  # nbval starts no kernel for a notebook without a cell
        nbformat.write(new_notebook(cells=[new_code_cell("pass")]), empty / path.name)
    nbval = ["pytest", "--nbval", "--nbval-current-env", empty]
    ours, plain = command(folder, "labsupport", "verify"), command(folder, *nbval)
    parallel = command(folder, *nbval, f"-n{os.cpu_count()}", "--dist=loadscope")
    detail = f"{ours:.1f} s against {plain:.1f} s ({parallel:.1f} s with as many workers)"
    report("verify over nbval on empty notebooks", ours / plain, detail, at_most=5)


def grading(folder: Path) -> None:
    notebook, times = solved(read(find_lesson("04"))), {}
    for size in (10, 30):
        (inbox := folder / f"class of {size}").mkdir()
        for number in range(size):
            nbformat.write(notebook, inbox / f"learner {number}.ipynb")
        times[size] = command(folder, "labsupport", "grade", inbox)
    detail = f"{times[30]:.1f} s against {times[10]:.1f} s, lesson 04"
    report("grading 30 learners over grading 10", times[30] / times[10], detail, at_most=3.3)


def memory(folder: Path, learners: int = 30) -> None:
    with ExitStack() as stack:
        kernels = [stack.enter_context(kernel()) for _ in range(learners)]
        for k in kernels:
            k.run(f"{START}; import ipywidgets, labsupport.views.plots")
            k.run("e = lab.exercise('stock.take'); e.check(e.reference)")
        owned = [psutil.Process(k.manager.provisioner.pid) for k in kernels]
        owned += [process for k in kernels for process in k.descendants()]
        used = [process.memory_full_info() for process in owned]
    detail = f"{sum(u.rss for u in used) / learners / 1e6:.0f} MB if no page were shared"
    report("MB for an open lesson, of 30", sum(u.pss for u in used) / learners / 1e6, detail)


def commands(folder: Path) -> None:
    complete(folder / "my-course")
    for words in (["--help"], ["doctor"], ["reset", "04"], ["export", "out"]):
        report(f"labsupport {words[0]} (s)", command(folder, "labsupport", *words))


def main() -> None:
    for measure in (verifying, grading, memory, commands):
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder))
