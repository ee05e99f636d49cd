import subprocess
import sys

import pytest

from labsupport.classroom.cells import notebooks_in, read


@pytest.fixture
def cli(tmp_path):
    def run(*arguments):
        command = [sys.executable, "-m", "labsupport", *map(str, arguments)]
        done = subprocess.run(
            command, cwd=tmp_path, capture_output=True, encoding="utf-8", errors="replace"
        )
        done.output = done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def lesson():
    """Lesson 00, the quickest to run."""
    return read(notebooks_in()[0])
