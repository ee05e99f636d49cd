import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_markdown_cell
from playwright.sync_api import sync_playwright

from labsupport.checking.course import Course
from labsupport.classroom.cells import answer_cells, read
from tests.jupyterlab import CHROMIUM, QUIET

pytestmark = pytest.mark.slow
CUT = Path(__file__).with_name("cut_off.js").read_text()


def text_of(path):
    return BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser").main.text


def test_it_shows_the_run_just_made_and_none_of_the_instructors_answers(cli, lesson, tmp_path):
    (tmp_path / "course").mkdir()
    (tmp_path / "notes.md").write_text("# My notes")
    next(c for c in lesson.cells if "r.set(MUG, 1)" in c.source).source += "\n6 * 7000"
    dict(answer_cells(lesson))["start.sell"].source = "def sell(r, key):\n    return MY_SECRET"
    lesson.cells.append(
        new_markdown_cell("See [my notes](../notes.md), and [this](00_start_here.ipynb).")
    )
    for cell in lesson.cells[10:]:
        cell.update({"outputs": []} if cell.cell_type == "code" else {})
    nbformat.write(lesson, tmp_path / "course/00_start_here.ipynb")
    (tmp_path / "out/solved").mkdir(parents=True)
    nbformat.write(lesson, solved := tmp_path / "out/solved/00_start_here.ipynb")

    done = cli("export", "out", "--from", "course")

    assert done.returncode == 0, done.output
    assert read(tmp_path / "out/solved/backups/00_start_here.1.ipynb") == lesson
    text = solved.read_text(encoding="utf-8")
    assert text.count('"Passed: it held') == 3 and "NotImplementedError" not in text
    for name in ("handouts", "slides"):
        text = text_of(page := tmp_path / "out" / name / "00_start_here.html")
        assert "42000" in text and "Ana's next step" in text and "2 mugs sold" in text
        assert text.count("NotImplementedError") == 3
        assert "MY_SECRET" not in text and "Not attempted" not in text and "Passed:" not in text
        links = re.findall(r'<a href="([^":]+)"', page.read_text(encoding="utf-8"))
        assert all((page.parent / link).is_file() for link in links)
        assert any("My notes" in text_of(page.parent / link) for link in links)


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
def test_every_slide_fits_no_printed_line_is_cut_and_answers_are_at_the_back(tmp_path):
    subprocess.run([sys.executable, "-m", "labsupport", "export", tmp_path], check=True)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET).new_page()
        asked_for = []
        page.on("request", lambda request: asked_for.append(request.url))
        for lesson in Course().lessons():
            check_slides(page, tmp_path / "slides" / f"{lesson.notebook}.html", lesson)
            check_handout(page, tmp_path / "handouts" / f"{lesson.notebook}.html", lesson)
    assert {url.partition(":")[0] for url in asked_for} <= {"file", "data"}


def check_slides(page, path, lesson):
    page.emulate_media(media="screen")
    for width, height in [(1920, 1080), (1280, 720)]:
        page.set_viewport_size({"width": width, "height": height})
        page.goto("about:blank")
        page.goto(path.as_uri())
        cut = f"[...document.querySelectorAll('section')].flatMap(s => ({CUT})(s, innerHeight))"
        assert page.evaluate(cut) == [], path.name
    scales = page.eval_on_selector_all("section > div", "all => all.map(d => d.style.transform)")
    assert min(float(scale[6:-1]) for scale in scales) >= 0.5, path.name
    press_on = """() => {
      const seen = new Set(), key = new KeyboardEvent("keydown", {key: " "});
      for (let last; last !== location.hash; dispatchEvent(key)) {
        last = location.hash;
        document.querySelectorAll(".present .block:not(.unseen)").forEach((it) => seen.add(it));
      }
      return seen.size;
    }"""
    assert page.evaluate(press_on) == page.locator(".block").count()
    assert page.locator("section .question").count() == len(lesson.questions)


def check_handout(page, path, lesson):
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 680, "height": 1000})  # A4, less its margins
    page.goto(path.as_uri())
    assert page.evaluate(f"({CUT})(document.body)") == [], path.name
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth && image.alt)")
    front, _, back = text_of(path).partition("\nAnswers\n")
    for question in lesson.questions:
        why = question.why.replace("`", "")
        assert why in back and why not in front
    for exercise in lesson.exercises:
        assert front.count(f"def {exercise.reference.__name__}(") == 1, exercise.id
