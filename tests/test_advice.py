"""What a learner is told when a cell fails after a restart, or out of order."""

from labsupport.classroom.cells import notebooks_in, read
from tests.kernels import START, kernel


def test_a_cell_that_needs_those_above_says_so_and_a_learners_own_mistake_does_not():
    check = next(c.source for c in read(notebooks_in()[4]).cells if ".check(take)" in c.source)
    uses_buy = next(c.source for c in read(notebooks_in()[4]).cells if ".stepper()" in c.source)
    with kernel() as k:
        for cell in [check, "r.ping()", "%%redis\nPING", "%%real_server\n1"]:
            assert "This kernel is new" in k.shown_by(cell)
        k.run(START)
        k.shown_by("def take(r, key, quantity)")
        assert "SyntaxError" in (said := k.shown_by(check)) and "reset" not in said
        assert k.shown_by(uses_buy).count("labsupport reset 04") == 1
        assert "older release" in k.shown_by("from labsupport.exercises.l05 import INHERITED_CONF")
        k.run("from labsupport.recipes import stock; resending = lab.flaky_client")
        old = "stock.reserve(resending(loses_reply_to='EVAL'), [('shop:mug', 3)])"
        assert "older release" in k.shown_by(old)
        assert "`local`" in k.shown_by("r.eval('left = 1', 0)")
        silent = "S = \"if redis.call('EXISTS', KEYS[1]) then return 1 end\""
        assert "0 is true" in k.shown_by(silent)
        for cell in ["tkae(r)", "1 / 0", "lab.exercise('none')"]:
            assert k.shown_by(cell) == ""
