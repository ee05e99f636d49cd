"""Drive real JupyterLab, as `labsupport start` opens it, in headless Chromium."""

import os
import re
import secrets
import shutil
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection

from playwright.sync_api import sync_playwright

from labsupport import wait_until
from labsupport.backends.private import free_port

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
OFFLINE = [
    "--LabApp.extension_manager=readonly",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
]
SETTINGS = {
    "notebook-extension/tracker": '{"windowingMode": "none"}',  # keep every cell in the page
}


def _answers(port):
    """Jupyter listens before its event loop runs, and hangs if it is told to stop in between."""
    with suppress(OSError), closing(HTTPConnection("127.0.0.1", port, timeout=90)) as probe:
        probe.request("GET", "/api")
        return probe.getresponse().status == 200


@contextmanager
def serving(home, labsupport=(sys.executable, "-m", "labsupport"), options=()):
    """Run `labsupport start`, and give the server's address and token."""
    for name, text in SETTINGS.items():
        file = home / "config/lab/user-settings/@jupyterlab" / f"{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    port, token = free_port(), secrets.token_hex()
    env = os.environ | {"JUPYTER_TOKEN": token, "JUPYTER_CONFIG_DIR": str(home / "config")}
    env |= {"JUPYTER_RUNTIME_DIR": str(home / "runtime")}
    command = [*labsupport, "start", home / "my-course", "--no-browser", *OFFLINE, *options]
    command += ["--ip=127.0.0.1", f"--port={port}", "--ServerApp.port_retries=0"]
    with (home / "jupyter.log").open("w") as log:
        server = subprocess.Popen(command, env=env, stdout=log, stderr=log)
    try:
        wait_until(lambda: _answers(port), 90)
        yield f"http://127.0.0.1:{port}", token
    finally:
        server.terminate()
        try:
            server.wait(90)
        finally:
            server.kill()


@contextmanager
def jupyterlab(home, height=1000, options=()):
    """Give a page that has been sent where a learner's browser is, and the server's address."""
    with serving(home, options=options) as (address, token), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        page = browser.new_page(viewport={"width": 1280, "height": height})
        page.set_default_timeout(90_000)
        page.goto(f"{address}/?token={token}")
        yield page, address


def choose_from_menu(page, *labels):
    page.get_by_role("menuitem", name=labels[0], exact=True).click()
    for label in labels[1:]:
        page.locator(".lm-Menu-itemLabel").get_by_text(label, exact=True).click()


def wait_for_kernel(page):
    page.get_by_text("Python 3 (ipykernel) | Idle").wait_for()


def run_all(page):
    notebook = page.locator(".jp-NotebookPanel:not(.lm-mod-hidden)")
    wait_for_kernel(page)
    choose_from_menu(page, "Run", "Run All Cells")
    prompt = notebook.locator(".jp-CodeCell .jp-InputPrompt").last
    prompt.filter(has_text=re.compile(r"\[\d+\]")).wait_for()
    return notebook
