import json
import os
import time

import nbformat
import pytest

import labsupport
from labsupport import LabError
from labsupport.checking.course import INSTALLED
from labsupport.checking.progress import Progress
from labsupport.classroom.cells import answer_cells, notebooks_in, read
from labsupport.classroom.workbook import ADDED, DAMAGED, Workbook
from tests.kernels import START, kernel

FIRST, MINE = "00_start_here.ipynb", "def sell(r, key):\n    return r.decr(key) > -1"


@pytest.fixture
def workbook(tmp_path, monkeypatch):
    monkeypatch.delenv("LABSUPPORT_PROGRESS_DIR")
    list((workbook := Workbook(tmp_path / "my-course")).update(touched_too=False))
    return workbook


def answer_in(path):
    return dict(answer_cells(read(path)))["start.sell"].source


def answer(path, source=MINE):
    dict(answer_cells(notebook := read(path)))["start.sell"].source = source
    nbformat.write(notebook, path)


def test_the_copy_has_diagrams_and_no_outputs_and_is_completed(workbook):
    paths = notebooks_in(workbook.folder)
    assert [path.name for path in paths] == [path.name for path in notebooks_in()]
    assert not any(cell.get("outputs") for path in paths for cell in read(path).cells)
    assert sorted(os.listdir(workbook.folder / "diagrams")) == sorted(
        os.listdir(INSTALLED / "diagrams")
    )
    answer(paths[0])
    paths[1].unlink()
    assert list(workbook.update(touched_too=True)) == [(ADDED, paths[1], None)]
    assert answer_in(paths[0]) == MINE


def test_a_file_that_was_cut_short_is_kept_and_replaced_with_the_checked_answers(workbook):
    Progress.beside(workbook.folder).record("start.sell", "passed", "", MINE, "")
    (path := workbook.folder / FIRST).write_text('{"cells": [')
    [(what, _, backup)] = workbook.update(touched_too=False)
    assert (what, backup.read_text(), answer_in(path)) == (DAMAGED, '{"cells": [', MINE)


def test_a_full_disk_leaves_the_old_file(workbook, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    answer(path := workbook.folder / FIRST)
    before = sorted(workbook.folder.rglob("*.ipynb*")), path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError):
        workbook.reset("00")
    assert (sorted(workbook.folder.rglob("*.ipynb*")), path.read_bytes()) == before


def test_reset_keeps_the_answers_and_a_backup_unless_told_otherwise(cli, workbook):
    answer(path := workbook.folder / FIRST)
    for name in ["0", "00", "start_here", FIRST]:
        workbook.reset(name)
        assert answer_in(path) == MINE
    assert cli("reset", "0", "--blank").returncode == 0
    assert "NotImplementedError" in answer_in(path)
    assert [answer_in(path) for path in (workbook.folder / "backups").iterdir()] == [MINE] * 5


def test_an_answer_that_was_checked_and_never_saved_is_there_after_a_reset(workbook):
    with kernel(cwd=workbook.folder) as k:
        k.run(f"{START}; LEAST = 0")
        k.run(MINE.replace("> -1", ">= LEAST"))
        k.run("lab.exercise('start.sell').check(sell)")
        assert "r.decr(key) >= LEAST" in k.shown_by("lab.exercise('start.sell').answers()")
    attempt = json.loads((workbook.folder / ".progress/answers.jsonl").read_text())
    assert attempt["status"] == "passed" and attempt["time"]
    exec(answer_in(workbook.reset("00").path), namespace := {})
    assert namespace["LEAST"] == 0 and "sell" in namespace


def test_a_backup_shares_the_progress_of_its_copy(workbook, monkeypatch, capsys):
    monkeypatch.chdir(workbook.reset("00").backup.parent)
    with labsupport.start() as lab:
        (exercise := lab.exercise("start.sell")).check(exercise.reference)
        lab.progress()
        assert f"1 of {len(lab.exercises())} exercises" in capsys.readouterr().out
        assert len(lab.exercises()) > 60
    assert (workbook.folder / ".progress/start.sell.passed").exists()


def test_it_opens_where_the_learner_left_off(workbook):
    assert workbook.left_off() == FIRST
    answer(workbook.folder / FIRST)
    os.utime(workbook.folder / FIRST, (1000, 1000))
    Progress.beside(workbook.folder).record("stock.take", "failed", "", "", "")
    assert workbook.left_off() == "04_races_and_transactions.ipynb"
    answer(workbook.folder / FIRST)
    os.utime(workbook.folder / FIRST, (time.time() + 5,) * 2)
    assert workbook.left_off() == FIRST


def test_a_reset_that_cannot_be_done_says_why(cli, workbook):
    assert "'99' does not name one lesson" in cli("reset", "99").output
    assert "labsupport start" in cli("reset", "4", "--dir", "nowhere").output
    with pytest.raises(LabError, match="not a learner's copy"):
        Workbook(INSTALLED)


def test_doctor_names_the_back_end(cli, backend):
    done = cli("doctor")
    assert done.returncode == 0 and f"Back end: {backend}" in done.output


def test_doctor_fails_on_a_wrong_setting(cli, monkeypatch):
    monkeypatch.setenv("LABSUPPORT_BACKEND", "docker")
    done = cli("doctor")
    assert done.returncode == 1 and "LABSUPPORT_BACKEND is 'docker'" in done.output
