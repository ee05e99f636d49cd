"""The examples in the docs run, and their links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from labsupport.checking.course import Course
from labsupport.classroom.cells import answer_cells, notebooks_in, read
from tests.classroom.test_grade import table
from tests.jupyterlab import serving
from tests.kernels import START, kernel

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/**/*.md")]


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text)


def labsupport(*words, cwd, fails=False):
    command = [sys.executable, "-m", "labsupport", *words]
    done = subprocess.run(command, cwd=cwd, capture_output=True, encoding="utf-8")
    assert bool(done.returncode) == fails, done.stdout[-3000:] + done.stderr
    return done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for name, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text(encoding="utf-8")):
        assert (target := page.parent / name if name else page).exists(), name
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]


def test_the_readme_and_the_class_plans_agree_with_the_lessons():
    readme, teaching = (
        (ROOT / p).read_text(encoding="utf-8") for p in ("README.md", "docs/teaching.md")
    )
    lessons = Course().lessons()
    assert f"{sum(len(lesson.exercises) for lesson in lessons)} checked exercises" in readme
    for lesson in lessons:
        assert f"notebooks/{lesson.notebook}.ipynb" in readme
        assert f"### {lesson.notebook[:2]} · {lesson.title} ({lesson.minutes} minutes" in teaching
    minutes = {lesson.notebook[:2]: lesson.minutes for lesson in lessons}
    assert (plans := re.findall(r"(?m)^\|.*\| ([\d, ]+) \| (\d):(\d\d) \|$", teaching))
    for numbers, hours, rest in plans:
        assert sum(minutes[number] for number in numbers.split(", ")) == int(hours) * 60 + int(rest)


def test_each_term_of_the_glossary_is_in_its_lesson():
    glossary = (ROOT / "docs/glossary.md").read_text(encoding="utf-8")
    assert (rows := re.findall(r"(?m)^\| (.+?) \|.*\]\(\.\./(\S+)\) \| \S.* \|$", glossary))
    for term, lesson in rows:
        prose = " ".join(c.source for c in read(ROOT / lesson).cells if c.cell_type == "markdown")
        assert term.lower() in prose.lower(), (term, lesson)


@pytest.mark.slow
def test_check_your_own_code(tmp_path, backend):
    (tmp_path / "test_it.py").write_text("\n".join(blocks("check-your-own-code.md", "python")))
    done = subprocess.run(
        [sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "5 passed" in done.stdout and not done.returncode, done.stdout[-3000:]


@pytest.fixture
def tuesday(tmp_path, monkeypatch):
    if sys.platform == "win32":
        pytest.skip("the example is for a Unix shell")
    monkeypatch.delenv("LABSUPPORT_PROGRESS_DIR")
    env = os.environ | {"CLONE": str(ROOT)}
    subprocess.run(
        ["sh", "-ec", blocks("own-course.md", "sh")[0]], cwd=tmp_path, env=env, check=True
    )
    *code, check = blocks("own-course.md", "python")
    cells = [new_markdown_cell(*blocks("own-course.md", "markdown")), *map(new_code_cell, code)]
    cells[2].metadata.tags = ["answer:seats.book"]
    nbformat.write(new_notebook(cells=cells), tmp_path / "tuesday/30_seats.ipynb")
    (tmp_path / "tuesday/checks/seats.py").write_text(check)
    return tmp_path / "tuesday"


def answer(path, source):
    dict(answer_cells(notebook := read(path)))["seats.book"].source = source
    nbformat.write(notebook, path)


MINE = "def book(r, key, name):\n    return r.setnx(key, name)"


@pytest.mark.slow
def test_your_own_course(tuesday, tmp_path):
    labsupport("verify", "--from", "tuesday", cwd=tmp_path)
    labsupport("export", "teaching", "--from", "tuesday", cwd=tmp_path)
    assert "Book a seat" not in (tmp_path / "teaching/handouts/30_seats.html").read_text("utf-8")
    with serving(tmp_path, options=["--from", tuesday]):
        copy = tmp_path / "my-course"
    assert [path.name[:2] for path in notebooks_in(copy)] == ["00", "30"]
    with kernel(cwd=copy) as k:
        assert "Passed" in k.shown_by(f"{START}\n{MINE}\nlab.exercise('seats.book').check(book)")
        assert "1 of 4 exercises" in k.shown_by("lab.progress()")
    answer(copy / "30_seats.ipynb", MINE)

    lesson = read(tuesday / "30_seats.ipynb")
    lesson.cells[0].source += " Hurry."
    nbformat.write(lesson, tuesday / "30_seats.ipynb")
    labsupport("update", cwd=tmp_path)
    cells = read(copy / "30_seats.ipynb").cells
    assert cells[0].source.endswith("Hurry.") and cells[2].source == MINE
    assert len(notebooks_in(copy)) == 2

    (tmp_path / "hand-ins").mkdir()
    copy.rename(tmp_path / "hand-ins/ana")
    labsupport("grade", "hand-ins", "--from", "tuesday", cwd=tmp_path)
    [row] = table(tmp_path / "grades/totals.csv")
    assert list(row.values()) == ["ana", "", "0", "1", "1"]
    labsupport("board", "hand-ins", "--from", "tuesday", "--once", cwd=tmp_path)
    assert "seats.book" in (tmp_path / "board.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_an_author_is_told_of_a_starter_that_passes(tuesday, tmp_path):
    answer(tuesday / "30_seats.ipynb", MINE)
    assert "The starter passes" in labsupport(
        "verify", "--from", "tuesday", cwd=tmp_path, fails=True
    )


@pytest.mark.slow
def test_an_exam(tuesday, tmp_path):
    answer(tuesday / "30_seats.ipynb", MINE)
    (tuesday / "checks").rename(tmp_path / "checks")
    (copy := tmp_path / "in/ana").mkdir(parents=True)
    labsupport("update", "--dir", copy, "--from", "tuesday", cwd=tmp_path)
    assert "setnx" not in (copy / "30_seats.ipynb").read_text(encoding="utf-8")
    with kernel(cwd=copy) as k:
        assert "kept back" in k.shown_by(f"{START}\n{MINE}\nlab.exercise('seats.book').check(book)")
    answer(copy / "30_seats.ipynb", MINE)
    (tmp_path / "checks").rename(tuesday / "checks")
    assert "passed: 1" in labsupport("grade", "in", "--from", "tuesday", cwd=tmp_path)
