"""Thirty learners log in to a real JupyterHub at one moment, and each checks an answer."""

import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.report import report
from tests.classroom.test_hub import ANSWER
from tests.hub import Learner, running_hub

LEARNERS = 30


def main() -> None:
    def first_verdict(name: str) -> tuple[Learner, float]:
        began = time.monotonic()
        learner = Learner(hub, name)
        assert "Passed" in learner.run(
            "import ipywidgets, labsupport.views.plots\n" + ANSWER.format(0)
        )
        return learner, time.monotonic() - began

    with tempfile.TemporaryDirectory() as folder, running_hub(Path(folder)) as hub:
        report("one alone: login to first verdict (s)", first_verdict("early")[1])
        with ThreadPoolExecutor(LEARNERS) as threads:
            names = [f"s{number}" for number in range(LEARNERS)]
            learners, times = zip(*threads.map(first_verdict, names), strict=True)
        used = [p.memory_full_info() for learner in learners for p in learner.processes()]
    report(
        f"{LEARNERS} at once: median (s)", statistics.median(times), f"slowest {max(times):.1f} s"
    )
    detail = f"{sum(u.rss for u in used) / LEARNERS / 1e6:.0f} MB if no page were shared"
    report("MB for each learner", sum(u.pss for u in used) / LEARNERS / 1e6, detail)
