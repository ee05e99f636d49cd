"""Whose a file is, and which lesson it answers."""

import io
import zipfile

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from labsupport import LabError
from labsupport.checking.course import Course
from labsupport.classroom import inbox
from labsupport.classroom.handins import NOBODYS, find_handins

LESSONS = Course().lessons()


def notebook(source="", tag=None):
    cell = new_code_cell(source, metadata={"tags": [f"answer:{tag}"]} if tag else {})
    return nbformat.writes(new_notebook(cells=[cell])).encode()


L00, L13, L14 = (notebook(tag=id) for id in ("start.sell", "leaderboard.rank", "session.update"))


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


@pytest.fixture(params=["folder", "zip", "zip in a folder"])
def found(request, tmp_path):
    def find(files):
        path = tmp_path / "in"
        if request.param != "folder":
            files = {"Redis 101 download.zip": zipped(files)}
        for name, data in files.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(data)
        return find_handins(
            path / name if request.param == "zip" else path, LESSONS, tmp_path / "out"
        )

    return find


def learners(handins):
    assert [handin.problem for handin in handins if handin.problem] == []
    return sorted(handin.owner.name for handin in handins)


@pytest.mark.parametrize(
    "name",
    [
        "Ana María.ipynb",
        "Ana Mari\u0301a - 00_start_here (1).ipynb",
        "00_start_here (Ana María).ipynb",
        "00 start here_Ana María-Copy1.ipynb",
        "Lesson 0 Ana María.ipynb.txt",
        "Ana María_00_final.ipynb",
        "Ana María/my-course/Untitled.ipynb",
        "submissions/Ana María/00_start_here.ipynb",
    ],
)
def test_a_file_is_named_for_its_learner(found, name):
    assert learners(found({name: L00, "Bo.ipynb": L00})) == ["Ana María", "Bo"]


def test_one_learner_stays_one_and_two_stay_two(found):
    files = {
        "Ana_Li_13.ipynb": L13,
        "ana li 14.ipynb": L14,
        "s13_13.ipynb": L13,
        "s14_13.ipynb": L13,
    }
    files |= {"student 13 - 13_leaderboards.ipynb": L13, "20271234_14.ipynb": L14}
    assert learners(found(files)) == ["20271234", "Ana_Li", "Ana_Li", "s13", "s14", "student 13"]


@pytest.mark.parametrize("wrapper", ["submissions", "CS 301 Spring", "Spring/Tuesday"])
@pytest.mark.parametrize("names", [("ana.ipynb", "bo.ipynb"), ("ana/13.ipynb", "bo/13.ipynb")])
def test_a_wrapper_folder_is_no_learner(found, wrapper, names):
    assert learners(found({f"{wrapper}/{name}": L13 for name in names})) == ["ana", "bo"]


def test_a_class_of_one(found):
    assert learners(found({"ana/13_leaderboards.ipynb": L13, "ana/14.ipynb": L14})) == ["ana"] * 2


@pytest.mark.parametrize("name", ["13_leaderboards.ipynb", "Untitled1.ipynb", "lesson13 (2).ipynb"])
def test_a_file_with_no_name_is_a_problem_and_no_learner(found, name):
    handin = next(h for h in found({name: L13, "bo.ipynb": L13}) if h.file.endswith(name))
    assert (handin.owner.name, handin.problem, handin.notebook) == ("", NOBODYS, None)


def test_canvas(found):
    files = {
        "liana_LATE_1234_56789_13_leaderboards-1.ipynb": L13,
        "liana_1234_56790_work.zip": zipped(
            {"my-course/14.ipynb": L14, "__MACOSX/._14.ipynb": b"x"}
        ),
        "wubo_1235_56791_Untitled.ipynb": L13,
        "wubo_1236_56792_Untitled.ipynb": L13,
    }
    assert learners(found(files)) == ["liana", "liana", "wubo (1235)", "wubo (1236)"]


def test_moodle(found):
    files = {
        "Ana Li_4711_assignsubmission_file_/13.ipynb": L13,
        "Bo Wu_4712_assignsubmission_file/all.zip": zipped({"x/13.ipynb": L13}),
        "Cy Ng_4713_assignsubmission_file_13_leaderboards.ipynb": L13,
    }
    assert learners(found(files)) == ["Ana Li", "Bo Wu", "Cy Ng"]


def test_blackboard(found):
    attempt = "Lab_3_{}_attempt_2027-01-04-09-30-00{}".format
    files = {attempt("a_li", ".txt"): b"Name: Ana Li (a_li)\nAssignment: Lab_3\n"}
    files |= {attempt(who, "_13_leaderboards.ipynb"): L13 for who in ("a_li", "bwu7")}
    assert [handin.owner for handin in found(files)] == [("Ana Li", "a_li"), ("bwu7", "bwu7")]


def test_a_lesson_is_recognised_by_its_functions_unless_it_is_of_another_course(found):
    bare = "def in_stock(r, key): ..."
    files = {
        "a.ipynb": notebook(bare),
        "b.ipynb": notebook("1"),
        "c.ipynb": notebook(bare, "my.stock"),
    }
    ours, stranger, theirs = found(files)
    assert set(ours.exercises.values()) == {"00_start_here"}
    assert "none of the course's exercises" in stranger.problem
    assert "no exercise my.stock" in theirs.problem and not theirs.exercises


def test_a_zip_writes_nothing_and_a_bad_one_inside_it_is_one_problem(tmp_path):
    deep = zipped({"a.zip": zipped({"b.zip": zipped({"13.ipynb": L13})})})
    (path := tmp_path / "in.zip").write_bytes(
        zipped({"../../ana.ipynb": L13, "bo.zip": b"PK", "cy.zip": deep})
    )
    ana, bo, cy = find_handins(path, LESSONS, tmp_path / "out")
    assert ana.owner.name == "ana" and "damaged" in bo.problem and "3 deep" in cy.problem
    assert list(tmp_path.iterdir()) == [path] and not (tmp_path.parents[1] / "ana.ipynb").exists()


def test_a_zip_that_is_too_large_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr(inbox, "MOST_GIGABYTES", 0.001)
    (path := tmp_path / "in.zip").write_bytes(zipped({"ana.ipynb": bytes(2 * 10**6)}))
    with pytest.raises(LabError, match="too large"):
        find_handins(path, LESSONS, tmp_path / "out")
