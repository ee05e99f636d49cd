import pytest

from labsupport import wait_until
from labsupport.checking.course import Course
from labsupport.classroom.board import Board
from tests.classroom.test_board import rows
from tests.hub import PROXY, Learner, running_hub
from tests.kernels import START, gone

pytestmark = [
    pytest.mark.slow,
    pytest.mark.real,
    pytest.mark.skipif(not PROXY, reason="needs configurable-http-proxy on PATH"),
]
ANSWER = f"""{START}
print("visits:", r.incr("shop:visits"))
def sell(r, key):
    return r.decr(key) >= {{}}
lab.exercise("start.sell").check(sell)"""


def test_learners_log_in_answer_show_on_the_board_and_leave_nothing_running(tmp_path):
    with running_hub(tmp_path) as hub:
        ana, bo = Learner(hub, "ana"), Learner(hub, "bo")
        assert "/user/ana/lab/tree/00_start_here.ipynb" in ana.landed
        right, wrong = ana.run(ANSWER.format(0)), bo.run(ANSWER.format(1))
        assert "Back end: private" in right and "visits: 1" in right and "visits: 1" in wrong
        assert "Passed" in right and "Not yet" in wrong
        assert ana.web.get(f"{bo.home}/api/contents").status_code in (403, 404)

        board = rows(Board([hub.homes], Course().lessons(), hide_names=False).page())
        assert [(row[0], row[-1]) for row in board] == [("bo", "✗ 1"), ("ana", "✓ 1")]

        hers = ana.processes()
        assert sum("redis-server" in " ".join(p.cmdline()[:2]) for p in hers) == 2
        ana.stop()
        wait_until(lambda: all(map(gone, hers)), 60)
        assert not any(map(gone, bo.processes()))
