import csv
import subprocess
import sys
from copy import deepcopy

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_output

from labsupport.checking.course import Course
from labsupport.classroom.cells import answer_cells, notebooks_in, read, solved

OVERSELLS = """def sell(r, key):
    left = int(r.get(key))
    return left > 0 and r.set(key, left - 1)"""
IDS = ["start.in_stock", "start.sell", "start.put_back"]


def save(notebook, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook, path)


def changed(lesson, sell=None, cells=(), without_checks=False):
    notebook = solved(lesson, Course())
    if sell:
        dict(answer_cells(notebook))["start.sell"].source = sell
    notebook.cells[2:2] = map(new_code_cell, cells)
    if without_checks:
        notebook.cells = [cell for cell in notebook.cells if ".check(" not in cell.source]
    return notebook


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_a_class_as_it_really_hands_in(cli, lesson, tmp_path):
    inbox = tmp_path / "inbox"
    save(changed(lesson, without_checks=True), inbox / "Zoë Ñu/my-course/final (2).ipynb")
    save(changed(lesson, OVERSELLS), inbox / "Zoë Ñu/.ipynb_checkpoints/final-checkpoint.ipynb")
    save(changed(lesson, OVERSELLS), inbox / "=1+1 - 00_start_here.ipynb")
    disasters = ["1 / 0", "while True: print('x')", "import os; os._exit(1)", "exit()"]
    save(changed(lesson, OVERSELLS, disasters), inbox / "bo/a.ipynb")
    shouts = "def sell(r, key):\n    raise ValueError('<script>alert(1)</script>')"
    renamed = (
        "def mine(r, key):\n    return r.decr(key) >= 0\nlab.exercise('start.sell').check(mine)"
    )
    save(changed(lesson, shouts), inbox / "cy/a.ipynb")
    save(changed(lesson, renamed, without_checks=False), inbox / "di/a.ipynb")
    forged = deepcopy(lesson)
    for cell in forged.cells:
        cell.update({"outputs": [new_output("stream", text="Passed")]} if "outputs" in cell else {})
    save(forged, inbox / "eve/a.ipynb")
    (inbox / "eve/.progress").mkdir()
    (inbox / "eve/.progress/start.sell.passed").touch()
    (inbox / "fay.ipynb").write_bytes(b"%PDF-1.7 \xff")
    (inbox / "gus").mkdir()
    before = files(inbox)

    done = cli("grade", inbox, "--timeout", 8)

    assert done.returncode == 0, done.output
    assert files(inbox) == before
    rows = table(tmp_path / "grades/gradebook.csv")

    def column(learner, name, problems=False):
        return [
            r[name] for r in rows if r["learner"] == learner and problems != bool(r["exercise"])
        ]

    assert column("Zoë Ñu", "exercise") == IDS
    assert column("Zoë Ñu", "status") == column("di", "status") == ["passed"] * 3
    for learner in ["'=1+1", "bo", "cy"]:
        assert column(learner, "status") == ["passed", "failed", "passed"]
    assert column("eve", "status") == ["not_attempted"] * 3
    causes = ["ZeroDivisionError", "hung", "killed the kernel", "killed the kernel"]
    for cause, source, message in zip(
        causes, disasters, column("bo", "message", True), strict=True
    ):
        assert cause in message and source in message
    assert "not a notebook" in column("fay", "message", True)[0]
    assert column("gus", "message", True) == ["nothing was handed in"]
    report = (tmp_path / "grades/report.html").read_text(encoding="utf-8")
    assert "<script>" not in report and "&lt;script&gt;" in report
    most_broken = report.split("<details")[1]
    assert "each mug has one buyer" in most_broken and "GET shop:stock:mug" in most_broken


def then(notebook, *cells):
    notebook = deepcopy(notebook)
    notebook.cells += map(new_code_cell, cells)
    return notebook


BORROWED = {
    "imports": "from labsupport.recipes.timeline import page, publish",
    "asks": "page = lab.exercise('timeline.page').reference",
    "checks": "(e := lab.exercise('timeline.page')).check(e.reference)",
    "wraps": "import labsupport.recipes.timeline as t\ndef page(*a, **k): return t.page(*a, **k)",
    "hides": "def page(*a):\n from labsupport.recipes.timeline import page\n return page(*a)",
    "binds": "import functools, labsupport.recipes.timeline as t; page = functools.partial(t.page)",
}


@pytest.mark.slow
def test_grades_are_true(cli, lesson, tmp_path):
    timelines = read(notebooks_in()[14])
    class_ = {name: then(timelines, cell) for name, cell in BORROWED.items()} | {
        "compares": then(solved(timelines, Course()), BORROWED["imports"]),
        "rebinds": then(changed(lesson), "sell = sell(r, MUG)"),
        "unchecked": then(changed(lesson, without_checks=True), "sell = sell(r, MUG)"),
        "spoils": then(changed(lesson), OVERSELLS),
        "slips": changed(lesson, "def sell(r, key)\n    return True"),
        "peeks": then(changed(lesson, OVERSELLS), "lab.exercise('stock.take').hint()"),
        "leans": then(changed(lesson), "assert r.exists(MUG)"),
    }
    for name, notebook in class_.items():
        save(notebook, tmp_path / f"inbox/{name}.ipynb")

    assert (done := cli("grade", "inbox")).returncode == 0, done.output

    rows = table(tmp_path / "grades/gradebook.csv")
    status = {(row["learner"], row["exercise"]): row["status"] for row in rows}
    problems = {row["learner"]: row["message"] for row in rows[::-1] if not row["exercise"]}
    for name in BORROWED:
        assert status[name, "timeline.page"] == "not_attempted"
        assert "earns nothing" in problems[name]
    assert status["compares", "timeline.page"] == "passed"
    sells = [status[name, "start.sell"] for name in ("rebinds", "unchecked", "spoils", "slips")]
    assert sells == ["passed", "passed", "failed", "failed"] and "SyntaxError" in problems["slips"]
    assert problems.keys() == {*BORROWED, "slips"}
    assert [exercise for learner, exercise in status if learner == "peeks"] == IDS
    assert "2 of 6 learners" in (tmp_path / "grades/report.html").read_text(encoding="utf-8")
    totals = {row["learner"]: [*row.values()][2:] for row in table(tmp_path / "grades/totals.csv")}
    assert len(totals) == len(class_)
    assert totals["peeks"] == ["2", "", "2"] and totals["imports"] == ["", "0", "0"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="has no ulimit")
@pytest.mark.parametrize("words", ["grade lessons", "export out --from lessons"])
def test_many_jobs_fit_in_the_open_files_that_macos_allows(lesson, tmp_path, words):
    for number in range(14):
        save(changed(lesson), tmp_path / f"lessons/learner{number}.ipynb")
    script = f'ulimit -n 256 && exec "$0" -m labsupport {words} --jobs 14'
    done = subprocess.run(
        ["sh", "-c", script, sys.executable], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    assert "passed: 42\n" in done.stdout or len(list(tmp_path.glob("out/slides/*"))) == 14
