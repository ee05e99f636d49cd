"""The race checker: its reach, the time of each check and click, and frontrun beside it."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import labsupport
from benchmarks.last_item import KEY, buy
from benchmarks.report import report, seconds, side_by_side
from labsupport.race.model import Move
from tests.answers import all_answers


def buy_locking(r) -> bool:
    with r.lock("shop:lock", timeout=5):
        left = int(r.get(KEY))
        return left > 0 and r.set(KEY, left - 1)


def shop(lab: labsupport.Lab, buyer, size: int):
    def all_are_sold(run):
        assert sum(run.results.values()) == size and run.r.get(KEY) == "0"

    return lab.race([buyer] * size, setup={KEY: size}, rules=[all_are_sold])


def strangers(lab: labsupport.Lab):
    clients = [lambda r, n=n: [r.incr(f"shop:{n}") for _ in range(5)] for n in range(5)]
    return lab.race(clients, rules=[lambda run: run.r.get("shop:0") == "5"])


def timed_check(race) -> tuple[float, int]:
    verdicts = []
    took = seconds(lambda: verdicts.append(race.judge()))
    assert verdicts[0], verdicts[0].message
    return took, verdicts[0].orders


def reach(lab: labsupport.Lab) -> None:
    for title, race, target in [
        ("2 WATCH buyers", shop(lab, buy, 2), 0.05),
        ("3 WATCH buyers", shop(lab, buy, 3), 0.5),
        ("4 WATCH buyers", shop(lab, buy, 4), 5),
        ("4 buyers under Lock", shop(lab, buy_locking, 4), 5),
        ("5 clients, 5 commands each", strangers(lab), 2),
    ]:
        took, orders = sorted(map(timed_check, [race] * 3))[1]
        report(f"{lab.backend}: {title} (s)", took, f"{orders:,} orders", at_most=target)


def waits(lab: labsupport.Lab) -> None:
    answers = [(id, lab.exercise(id).reference) for id in lab.exercises()]
    answers += [(a.exercise, a.function) for a in all_answers() if a.status != "inconclusive"]
    times = sorted(
        (seconds(partial(lab.exercise(id).judge, answer)), f"{id} {answer.__name__}")
        for id, answer in answers
    )
    p95 = times[len(times) * 95 // 100][0]
    report(f"{lab.backend}: check, 95th percentile (s)", p95, f"{len(times)} answers", at_most=0.3)
    slowest = ", ".join(f"{name} {took:.2f}" for took, name in times[:-9:-1])
    report(f"{lab.backend}: check, slowest (s)", times[-1][0], slowest, at_most=1)

    stepper = shop(lab, buy, 2).stepper()
    moves = [Move("step", name) for name in ["Client 1", "Client 2"] * 4]
    clicks = [seconds(stepper.buttons[move].click) for move in moves]
    report(f"{lab.backend}: stepper click, slowest (ms)", max(clicks) * 1000, at_most=100)


def unused_fixture() -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_nothing.py").write_text("def test_it(): pass")

        def run(*options: str) -> float:
            command = [sys.executable, "-m", "pytest", *options]
            return seconds(
                lambda: subprocess.run(command, cwd=folder, check=True, capture_output=True)
            )

        on, off = side_by_side(run, partial(run, "-p", "no:redis_race"), rounds=15)
    report("the fixture adds to a run that does not use it (ms)", (on - off) * 1000, at_most=50)


def against_frontrun(lab: labsupport.Lab) -> None:
    server = lab.launch('save ""')
    env = os.environ | {"BENCH_URL": f"redis://:{server.password}@{server.host}:{server.port}"}
    launcher = Path(sys.executable).with_name("frontrun")
    orders = {}

    def theirs() -> float:
        command = [launcher, sys.executable, "-m", "benchmarks.last_item"]
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
        took, orders["frontrun"] = done.stdout.split()[-2:]
        return float(took)

    def ours() -> float:
        took, orders["ours"] = timed_check(shop(lab, buy, 3))
        return took

    mine, peer = side_by_side(ours, theirs, rounds=1)
    detail = f"{mine * 1000:.0f} ms against {peer:.1f} s; orders: {orders}"
    report("3 WATCH buyers: times faster than frontrun", peer / mine, detail, at_least=100)


def main() -> None:
    for backend in ("fake", "private"):
        os.environ["LABSUPPORT_BACKEND"] = backend
        reach(lab := labsupport.start())
        waits(lab)
    with lab:
        unused_fixture()
        against_frontrun(lab)
