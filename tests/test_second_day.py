"""Work, save, restart JupyterLab, reopen, update, and lose nothing. In a real browser."""

import re
import shutil
from contextlib import suppress

import nbformat
import pytest
from playwright.sync_api import TimeoutError, expect

from labsupport import wait_until
from labsupport.checking.course import INSTALLED
from labsupport.classroom.cells import read
from tests.jupyterlab import CHROMIUM, choose_from_menu, jupyterlab, run_all, wait_for_kernel

expect.set_options(timeout=60_000)
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")]
LESSON = "04_races_and_transactions.ipynb"
MINE = """def move(r, source, target, quantity):
    r.pipeline().decr(source, quantity).incr(target, quantity).execute()"""
CORRECTION = "The shop has since corrected this sentence."


def save(page, path, holding):
    choose_from_menu(page, "File", "Save Notebook")
    wait_until(
        lambda: page.wait_for_timeout(100) or holding in path.read_text(encoding="utf-8"), 60
    )


def test_a_second_day(tmp_path, monkeypatch):
    monkeypatch.delenv("LABSUPPORT_PROGRESS_DIR")
    course = shutil.copytree(
        INSTALLED, tmp_path / "course", ignore=shutil.ignore_patterns("checks")
    )
    mine = tmp_path / "my-course" / LESSON

    with jupyterlab(tmp_path, options=["--from", course]) as (page, address):
        wait_for_kernel(page)
        expect(page.locator(".jp-Notebook img").first).to_have_js_property("naturalWidth", 720)
        page.goto(f"{address}/lab/workspaces/day-1/tree/{LESSON}")
        page.locator(".cm-content", has_text="def move(").fill(MINE)
        notebook = run_all(page)
        question = notebook.locator(".jp-OutputArea", has_text="Predict.").first
        choice = question.get_by_role("button").first.inner_text()
        question.get_by_role("button").first.click()
        expect(question).to_contain_text(f"“{choice}”")
        stepper = notebook.locator(".jp-OutputArea", has_text="Step Ana").last
        for number, name in enumerate(["Ana", "Bo", "Ana", "Bo"], 1):
            stepper.get_by_role("button", name=f"Step {name}").click()
            expect(stepper.locator("table").first.locator("tr")).to_have_count(number + 2)
        expect(stepper.get_by_text("2 mugs sold").last).to_be_hidden()  # its copy, for tomorrow
        save(page, mine, "To bring the controls back")

    lesson = read(course / LESSON)
    lesson.cells[0].source += f"\n\n{CORRECTION}"
    nbformat.write(lesson, course / LESSON)

    with jupyterlab(tmp_path) as (page, _):
        notebook = page.locator(".jp-NotebookPanel", has_text="five mugs and ten people")

        def reads_as_it_was_left():
            expect(page.locator(".lm-TabBar-tab.jp-mod-current")).to_contain_text("04_races")
            expect(notebook.locator(".cm-content", has_text="def move(")).to_contain_text(
                "execute()"
            )
            expect(notebook.locator(".jp-OutputArea", has_text="Predict.").first).to_contain_text(
                f"“{choice}”"
            )
            stepper = notebook.locator(".jp-OutputArea", has_text="bring the controls back")
            expect(stepper.get_by_text("2 mugs sold")).to_be_visible()
            expect(page.locator("body")).not_to_contain_text(
                re.compile("displaying widget|Jupyter news")
            )

        wait_for_kernel(page)
        reads_as_it_was_left()
        assert "have since changed: 04_races" in (tmp_path / "jupyter.log").read_text()

        choose_from_menu(page, "File", "New", "Terminal")
        expect(page.locator(".jp-Terminal .xterm-helper-textarea")).to_be_focused()
        page.keyboard.type("labsupport update\n", delay=30)
        wait_until(
            lambda: page.wait_for_timeout(100) or CORRECTION in mine.read_text(encoding="utf-8"), 60
        )
        page.locator(".lm-DockPanel-tabBar .lm-TabBar-tab", has_text="04_races").click()
        choose_from_menu(page, "File", "Reload Notebook from Disk")
        with suppress(TimeoutError):  # JupyterLab asks only if it thinks that there are edits
            page.get_by_role("button", name="Reload", exact=True).click(timeout=3000)
        expect(notebook).to_contain_text(CORRECTION)
        reads_as_it_was_left()
    assert (mine.parent / ".progress/stock.move.passed").exists()
    assert MINE in [cell.source for cell in read(next(mine.parent.glob("backups/04*"))).cells]


def test_after_the_first_cell_is_run_again_a_widget_says_that_it_has_stopped(tmp_path):
    with jupyterlab(tmp_path) as (page, address):
        page.goto(f"{address}/lab/workspaces/boards/tree/13_leaderboards.ipynb")
        notebook = run_all(page)
        expect(sell := notebook.get_by_role("button", name="Sell 10")).to_be_visible()
        notebook.locator(".cm-content", has_text="labsupport.start()").click()
        page.keyboard.press("Control+Enter")
        expect(notebook.get_by_text("has emptied the shop").first).to_be_visible()
        expect(sell).to_be_hidden()
