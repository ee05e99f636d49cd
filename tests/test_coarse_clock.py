"""Python 3.11 and 3.12 on Windows read a clock that ticks every 15.6 ms. This imitates it."""

import os
import subprocess
import sys

import pytest

COARSE = """
import time
for name in ("time", "monotonic"):
    def coarse(real=getattr(time, name)):
        return real() // 0.0156 * 0.0156
    setattr(time, name, coarse)
"""


@pytest.fixture
def python(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(COARSE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("LABSUPPORT_BACKEND", "fake")

    def run(*words):
        done = subprocess.run([sys.executable, *words], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    return run


def test_a_ttl_of_0_deletes_at_once(python):
    script = """if True:
        import labsupport, time
        r = labsupport.start().redis
        print(len({time.time() for _ in range(100)}) < 10)
        print(any(r.set("k", 1) and r.expire("k", 0) and r.exists("k") for _ in range(100)))"""
    assert python("-c", script).split()[-2:] == ["True", "False"]


@pytest.mark.slow
def test_the_lessons_and_checks_that_count_in_milliseconds_pass(python):
    lessons = ["notebooks/12_rate_limits.ipynb", "notebooks/14_sessions_and_timelines.ipynb"]
    python("-m", "pytest", "-q", "--nbval", "--nbval-current-env", "--solutions", *lessons)


def test_a_ttl_is_timed_by_the_servers_clock_however_fast_that_ticks(python):
    script = """if True:
        import itertools, labsupport, time
        practice = labsupport.start().exercise("limit.sliding")
        ticks = itertools.count(int(time.time() * 1000), 16)
        time.time = lambda: next(ticks) / 1000  # fakeredis reads this, and the lab does not
        print(practice.judge(practice.reference).status)"""
    assert python("-c", script).split()[-1] == "passed"
