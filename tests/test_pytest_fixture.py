"""The `redis_race` fixture, in a project that knows nothing of the course."""

import ast
import re
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow
PROJECT = """
import redis

client = redis.Redis(port=1, decode_responses=True)

def buy(_):
    left = int(client.get("mugs"))
    return left > 0 and client.set("mugs", left - 1)

def buy_safely(_):
    return client.decr("mugs") >= 0

def not_oversold(run):
    assert sum(run.results.values()) <= 1, "oversold"

OPTIONS = {"setup": {"mugs": 1}, "rules": [not_oversold]}

def test_wrong(redis_race):
    redis_race({"Ana": buy, "Bo": buy}, **OPTIONS, moves=MOVES)

def test_right(redis_race):
    assert redis_race({"Ana": buy_safely, "Bo": buy_safely}, **OPTIONS, moves=MOVES).orders == 2

def test_empty(redis_race):
    redis_race({"Ana": buy_safely, "Bo": buy_safely}, setup={"mugs": 1})
"""


def run_pytest(folder, source, *options):
    (folder / "test_shop.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-q", *options]
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8").stdout


def test_a_failure_shows_its_timeline_and_its_moves_replay_it(backend, tmp_path):
    output = run_pytest(tmp_path, f"MOVES = []\n{PROJECT}", "-n2")
    assert "2 failed, 1 passed" in output and "No verdict: this race has no `rules`" in output
    assert "Broken: oversold" in output and 'GET mugs → "1"' in output
    moves = ast.literal_eval(re.search(r"add: moves=(\[.*\])", output)[1])
    assert moves[:2] == ["Ana", "Bo"]

    output = run_pytest(tmp_path, f"MOVES = {moves[::-1]}\n{PROJECT}", "-k", "not empty")
    assert "1 failed, 1 passed" in output and "To replay" not in output


def test_a_run_that_does_not_use_it_does_not_import_redis(tmp_path):
    loaded = "sys.modules.keys() & {'labsupport', 'redis'}"
    source = f"import sys\ndef test_it(): assert {loaded} == {{'labsupport'}}"
    # frontrun, which the benchmarks install, has a plugin that imports redis.
    assert "1 passed" in run_pytest(tmp_path, source, "-p", "no:frontrun")
