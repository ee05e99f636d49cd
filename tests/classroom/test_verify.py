import os
import shutil
import sys
from contextlib import suppress
from xml.etree import ElementTree

import nbformat
import psutil
import pytest
from nbformat.v4 import new_code_cell

from labsupport import wait_until
from labsupport.checking.course import INSTALLED
from labsupport.classroom.cells import answer_cells, notebooks_in, read
from tests.kernels import START

pytestmark = pytest.mark.slow


@pytest.fixture
def verify(cli, lesson, tmp_path):
    def run(*options):
        (tmp_path / "course").mkdir(exist_ok=True)
        nbformat.write(lesson, tmp_path / "course/00_edited.ipynb")
        return cli("verify", "course", *options)

    return run


def cell_with(lesson, text):
    return next(c for c in lesson.cells if c.cell_type == "code" and text in c.source)


def test_an_untouched_lesson_passes_and_leaves_nothing(verify, tmp_path):
    done = verify("--junit", "junit.xml")
    assert done.returncode == 0, done.output
    names = [
        case.get("name") for case in ElementTree.parse(tmp_path / "junit.xml").iter("testcase")
    ]
    assert "Cell 0" in names and "solution of start.sell" in names
    assert os.listdir(tmp_path / "course") == ["00_edited.ipynb"]


def test_a_changed_output_is_named(verify, lesson):
    cell_with(lesson, "r.get(MUG)").outputs[0].data["text/plain"] = "'2'"
    done = verify()
    assert done.returncode == 1
    assert "FAILED 00_edited.ipynb::Cell 1" in done.output and "outputs differ" in done.output


def test_a_raising_cell_is_named(verify, lesson):
    cell_with(lesson, "r.get(MUG)").source += "\n1 / 0"
    done = verify()
    assert done.returncode == 1
    assert "FAILED 00_edited.ipynb::Cell 1" in done.output and "ZeroDivisionError" in done.output


def test_a_broken_answer_fails_even_without_stored_outputs(verify, lesson):
    dict(answer_cells(lesson))["start.sell"].source = "def sell(r, key):\n    return True"
    check = cell_with(lesson, "check(sell)")
    check.outputs, check.execution_count = [], None
    done = verify()
    assert done.returncode == 1
    assert "FAILED 00_edited.ipynb::solution of start.sell" in done.output


def test_a_broken_solution_is_named(verify, tmp_path):
    module = shutil.copytree(INSTALLED / "checks", tmp_path / "course/checks") / "l00_start_here.py"
    module.write_text(
        module.read_text().replace("return r.decr(key) >= 0", "return r.decr(key) > 0")
    )
    done = verify()
    assert done.returncode == 1
    assert "solution of start.sell" in done.output and "The solution is broken" in done.output


def test_a_folder_without_notebooks_is_an_error(cli, tmp_path):
    assert "no notebooks" in cli("verify", tmp_path).output
    (tmp_path / "cut.ipynb").write_text('{"cells": [')
    done = cli("verify", tmp_path)
    assert done.returncode == 1 and "cut.ipynb is not a notebook" in done.output


def test_the_whole_course_passes_on_an_external_server(cli, real_lab, monkeypatch):
    server = real_lab.launch('save ""')
    monkeypatch.delenv("LABSUPPORT_BACKEND")
    monkeypatch.setenv(
        "LABSUPPORT_REDIS_URL", f"redis://:{server.password}@127.0.0.1:{server.port}/9"
    )
    server.client().set("shop:theirs", "in another database")
    done = cli("verify")
    assert done.returncode == 0, done.output[-4000:]
    assert server.password not in done.output and server.client(db=9).dbsize() == 0
    assert server.client().get("shop:theirs") == "in another database"


# A change to each lesson's code that changes a result, and raises nothing.
MUTATIONS = {
    "00": ("if left > 0:", "if left > 1:"),
    "01": ("maxclients 200", "maxclients 201"),
    "02": ("SET shop:hold:teapot cy NX EX 100", "SET shop:hold:teapot cy EX 100"),
    "03": ("0, 2, desc=True", "0, 2, desc=False"),
    "04": ('"1 sale", crashes=True', '"1 sale", crashes=False'),
    "05": ('news.subscribe("shop:news")', 'news.subscribe("shop:olds")'),
    "06": ('"Ana", "Ana", "crash Ana"', '"Ana", "crash Ana"'),
    "07": ("set(ANA, 1, nx=True, ex=60)))", "set(ANA, 1, ex=60)))"),
    "08": ('usual(resending("EVALSHA"), ', "usual(r, "),
    "09": ('r.set(LOCK, "bo", nx=True)}', 'r.set(LOCK, "bo")}'),
    "10": ("r.bitcount(ANA, 60, 90)}", 'r.bitcount(ANA, 60, 90, "BIT")}'),
    "11": ('moving_day(fetch_user, lapses="*")', "moving_day(fetch_user)"),
    "12": ("return tries <= limit", "return tries < limit"),
    "13": ('{"Ana": score}, gt=True', '{"Ana": score}, lt=True'),
    "14": ("first + size - 1", "first + size"),
    "15": ('r.xack(ORDERS, "packers", "2-0")', 'r.xack(ORDERS, "packers", "9-0")'),
    "16": ('bo = shop.set(LOCK, "Bo", nx=True', 'bo = shop.set(LOCK, "Bo", xx=True'),
    "17": ("FIRST_DRAFT, STORM)", "FIRST_DRAFT, CALM)"),
    "18": ("await r.set(MUG, left - 1)", "await r.decr(MUG)"),
    "19": ("assert sold <= 1, f", "assert sold <= 2, f"),
    "20": ('restore(backup, "appendonly yes")', 'restore(backup, "appendonly no")'),
}


@pytest.mark.real
def test_a_changed_result_fails_in_every_lesson(cli, tmp_path):
    (tmp_path / "course").mkdir()
    for path in notebooks_in():
        old, new = MUTATIONS[path.name[:2]]
        cell = cell_with(lesson := read(path), old)
        cell.source = cell.source.replace(old, new)
        nbformat.write(lesson, tmp_path / "course" / path.name)
    assert cli("verify", "course", "--junit", "junit.xml").returncode == 1
    first_failures = {}
    for case in ElementTree.parse(tmp_path / "junit.xml").iter("testcase"):
        for failure in case.iter("failure"):
            first_failures.setdefault(case.get("classname")[:2], failure.text)
    assert first_failures.keys() == MUTATIONS.keys()
    for lesson, text in first_failures.items():
        assert "outputs differ" in text or "AssertionError" in text, (lesson, text)


@pytest.mark.real
@pytest.mark.skipif(sys.platform != "linux", reason="only there are the kernels forked")
@pytest.mark.parametrize("command", ["verify", "grade"])
def test_a_killed_run_leaves_no_kernel_and_no_server(command, lesson, tmp_path):
    ready = tmp_path / "ready"
    lesson.cells[3:] = [new_code_cell(f"open({str(ready)!r}, 'w')\nwhile True: r.ping()")]
    lesson.cells.insert(0, new_code_cell(START))
    lesson.cells.append(new_code_cell("lab.exercise('start.sell').check(print)"))
    (tmp_path / "in/ana").mkdir(parents=True)
    nbformat.write(lesson, tmp_path / "in/ana/00_start_here.ipynb")
    folder = "in" if command == "grade" else "in/ana"
    run = psutil.Popen([sys.executable, "-m", "labsupport", command, folder], cwd=tmp_path)
    wait_until(ready.exists, 60)
    assert any("redis" in child.name() for child in run.children(recursive=True))
    everything = run.children(recursive=True)
    for process in [run, *(child for child in run.children() if "pytest" in child.cmdline())]:
        process.kill()

    def is_gone(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    wait_until(lambda: all(map(is_gone, everything)), 30)
