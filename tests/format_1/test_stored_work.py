"""What release 0.2.1 stored. my-course.zip is the copy that its `labsupport start` made."""

import re
import subprocess
import sys
import zipfile
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell

import labsupport
from labsupport.checking.course import INSTALLED, Course, exercises_in
from labsupport.classroom.cells import answer_cells, notebooks_in, read, solved
from labsupport.classroom.workbook import BEHIND, Workbook
from tests.classroom.test_grade import OVERSELLS, table

COPY = zipfile.ZipFile(Path(__file__).with_name("my-course.zip"))


@pytest.fixture
def copy(tmp_path, monkeypatch):
    monkeypatch.delenv("LABSUPPORT_PROGRESS_DIR")
    COPY.extractall(folder := tmp_path / "my-course")
    return folder


def sources(path):
    return [cell.source for cell in read(path).cells]


@pytest.mark.slow
@pytest.mark.real
@pytest.mark.parametrize("name", COPY.namelist())
def test_a_lesson_still_runs_and_its_solutions_pass(copy, name):
    notebook = solved(read(copy / name), Course())
    for cell in notebook.cells:  # the changelog's two cells
        if "stock.reserve(resending(" in cell.source:  # It asserts a fault that has been fixed.
            cell.metadata.tags = ["raises-exception"]
        by_hand = 'INHERITED_CONF = (lab.data / "inherited.conf").read_text()'
        cell.source = re.sub(
            r"from labsupport.exercises\S* import INHERITED_CONF", by_hand, cell.source
        )
    NotebookClient(notebook, timeout=120).execute(cwd=copy)
    passed = {file.stem for file in copy.glob(".progress/*.passed")}
    assert passed == set(exercises_in(notebook.cells))


def test_its_passes_still_count(copy, monkeypatch, capsys):
    (copy / ".progress").mkdir()
    for path in notebooks_in(copy):
        for id in exercises_in(read(path).cells):
            (copy / f".progress/{id}.passed").touch()
    monkeypatch.chdir(copy)
    labsupport.progress()
    list(Workbook(copy).update(touched_too=True))
    labsupport.progress()
    before, after = re.findall(r"passed (\d+) of (\d+) exercises", capsys.readouterr().out)
    assert before == ("63", "63") and after[0] == "63"


@pytest.mark.slow
def test_a_hand_in_gets_the_same_grades(copy, tmp_path):
    notebook = solved(read(path := copy / "00_start_here.ipynb"), Course())
    dict(answer_cells(notebook))["start.sell"].source = OVERSELLS
    nbformat.write(notebook, path)
    nbformat.write(solved(read(path := copy / "13_leaderboards.ipynb"), Course()), path)
    for path in notebooks_in(copy):
        if path.name[:2] not in ("00", "09", "13"):
            path.unlink()
    (tmp_path / "inbox").mkdir()
    copy.rename(tmp_path / "inbox/ana")
    subprocess.run([sys.executable, "-m", "labsupport", "grade", "inbox"], cwd=tmp_path, check=True)
    rows = table(tmp_path / "grades/gradebook.csv")
    statuses = [
        [row["status"] for row in rows if row["lesson"][:2] == n] for n in ("00", "09", "13", "")
    ]
    assert statuses[0] == ["passed", "failed", "passed"] and statuses[3] == []
    assert (set(statuses[1]), set(statuses[2])) == ({"not_attempted"}, {"passed"})


def test_start_refreshes_its_untouched_lessons_and_names_the_other(copy):
    notebook = read(path := copy / "04_races_and_transactions.ipynb")
    notebook.cells.append(new_code_cell("mine = 1"))
    nbformat.write(notebook, path)
    changes = list(Workbook(copy).update(touched_too=False))
    assert [change.path for change in changes if change.what == BEHIND] == [path]
    assert read(path) == notebook and not (copy / "backups").exists()
    assert [p for p in notebooks_in(copy) if sources(p) != sources(INSTALLED / p.name)] == [path]


def test_update_carries_every_answer_and_own_cell_into_todays_lessons(copy):
    for path in notebooks_in(copy):
        for id, cell in list(answer_cells(notebook := read(path))):
            cell.source += f"\n# my answer to {id}"
            notebook.cells.insert(notebook.cells.index(cell), new_code_cell(f"# before {id}"))
        nbformat.write(notebook, path)
    before = {path.name: read(path) for path in notebooks_in(copy)}

    list(Workbook(copy).update(touched_too=True))

    for name, old in before.items():
        nbformat.validate(new := read(copy / name))
        answers = {id: cell.source for id, cell in answer_cells(old)}
        assert answers.items() <= {id: cell.source for id, cell in answer_cells(new)}.items()
        own = [f"# before {id}" for id in answers]
        assert set(own) <= set(sources(copy / name))
        theirs = [
            answers.get(next(iter(exercises_in([c])), ""), c.source)
            if c.metadata.get("tags")
            else c.source
            for c in read(INSTALLED / name).cells
        ]
        assert [source for source in sources(copy / name) if source not in own] == theirs
        assert read(copy / "backups" / name.replace(".", ".1.")) == old
    assert list(Workbook(copy).update(touched_too=True)) == []
