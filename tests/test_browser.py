"""A learner's first five minutes, in real JupyterLab."""

import http.client

import pytest
from playwright.sync_api import expect

from labsupport.lab.scratch import SLOW
from tests.jupyterlab import CHROMIUM, choose_from_menu, jupyterlab, run_all, wait_for_kernel
from tests.kernels import START

expect.set_options(timeout=60_000)
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")]


def test_the_stepper_oversells_the_mug(tmp_path):
    with jupyterlab(tmp_path) as (page, address):
        notebook = run_all(page)
        expect(notebook.locator("h1")).to_contain_text("Start here")
        stepper = notebook.locator(".jp-OutputArea-output", has_text="Step Ana")
        for number, name in enumerate(["Ana", "Bo", "Ana", "Bo"], 1):
            expect(stepper).not_to_contain_text("mugs sold")
            stepper.get_by_role("button", name=f"Step {name}").click()
            expect(stepper.locator("table").first.locator("tr")).to_have_count(number + 2)
        expect(stepper).to_contain_text("2 mugs sold, but there was 1")
        stepper.get_by_role("button", name="Undo").click()
        expect(stepper).not_to_contain_text("mugs sold")

        without_token = http.client.HTTPConnection(address.removeprefix("http://"))
        without_token.request("GET", "/api/contents")
        assert without_token.getresponse().status == 403


def test_a_cell_run_too_soon_gets_advice_and_a_slow_check_a_progress_bar(tmp_path):
    with jupyterlab(tmp_path) as (page, _):
        wait_for_kernel(page)
        cell = page.locator(".jp-CodeCell .cm-content", has_text="last_mug.stepper()")
        cell.click()
        page.keyboard.press("Control+Enter")
        expect(page.locator(".jp-Notebook")).to_contain_text("This kernel is new")

        slow = "lab.exercise('stock.take').check(lambda r, key, n: select.select([], [], [], 60))"
        cell.fill(f"import select; {START}\n{slow}")
        page.keyboard.press("Control+Enter")
        page.wait_for_function("text => document.body.innerText.includes(text)", arg=SLOW)
        expect(page.locator(".jp-Notebook")).to_contain_text("No verdict")
        expect(page.get_by_text(SLOW)).to_be_hidden()


def test_a_prediction_blurs_its_answer_until_it_is_made(tmp_path):
    with jupyterlab(tmp_path) as (page, address):
        page.goto(f"{address}/lab/workspaces/bitmaps/tree/10_bitmaps.ipynb")
        wait_for_kernel(page)
        spoiler = page.locator(".jp-InputArea-editor", has_text="r.bitcount(ANA, 60, 90)}")
        spoiler.click()
        choose_from_menu(page, "Run", "Run All Above Selected Cell")
        page.get_by_text("What does BITCOUNT key 0 30 reply?").first.click()
        expect(spoiler).to_have_css("filter", "blur(5px)")
        page.locator("button.widget-button", has_text="1").click()
        expect(spoiler).to_have_css("filter", "none")
