"""The package, installed from a wheel and from a git URL, away from the checkout.

Each new environment borrows its dependencies from this one, so that the test needs no network.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from labsupport.classroom.cells import notebooks_in
from tests.jupyterlab import serving

ROOT = Path(__file__).parents[1]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, encoding="utf-8", errors="replace")
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, ROOT, cwd=folder)
    return next(folder.glob("*.whl"))


def git_url(folder):
    if not shutil.which("git"):
        pytest.skip("needs git")
    for name in ["labsupport", "notebooks", "data"]:
        shutil.copytree(ROOT / name, folder / "repo" / name)
    for name in ["pyproject.toml", "README.md", ".gitignore"]:
        shutil.copy(ROOT / name, folder / "repo")
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "course"]):
        run("git", *words, cwd=folder / "repo")
    return f"git+{(folder / 'repo').as_uri()}"


def install(source, folder):
    """A new virtual environment with the package in it. Returns it, and its folder of scripts."""
    venv.create(home := folder / "env")
    places = sysconfig.get_paths("venv", {"base": home, "platbase": home})
    Path(places["purelib"], "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = shutil.which("python", path=places["scripts"])
    run(python, "-m", "pip", "install", *OFFLINE, "--ignore-installed", source(folder), cwd=home)
    return home, places["scripts"]


@pytest.mark.slow
@pytest.mark.parametrize("source", [wheel, git_url])
def test_start_and_verify_work_once_installed(source, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)
    home, scripts = install(source, tmp_path)
    python = shutil.which("python", path=scripts)

    where = run(
        python, "-c", "from labsupport.checking.course import *; print(DATA)", cwd=home
    ).strip()
    assert Path(where).is_relative_to(home.resolve()) and Path(where, "orders.csv").exists()
    command = shutil.which("labsupport", path=scripts)
    with serving(tmp_path, [command]):
        assert sorted(os.listdir("my-course")) == [*(p.name for p in notebooks_in()), "diagrams"]
    if source is wheel:
        assert f"Verifying {len(notebooks_in())} notebooks" in run(command, "verify", cwd=home)
    else:  # pip made the same wheel, so one of its lessons will do
        shutil.copy(Path(where).with_name("notebooks") / "00_start_here.ipynb", home)
        assert "Verifying 1 notebooks" in run(command, "verify", ".", cwd=home)
