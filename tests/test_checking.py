"""Checks of answers that misbehave, and what surrounds a check: hints and progress."""

import os
import re
import subprocess
import sys
import threading
import time

import psutil
import pytest

import labsupport
from labsupport import LabError, wait_until
from notebooks.checks.l04_races_and_transactions import TAKE, take
from tests.kernels import START, kernel

LOCK = threading.Lock()


def loops(r, key, quantity):
    while True:
        print("again")


def polls(r, key, quantity):
    while not r.get("shop:never"):
        pass


def swallows_everything(r, key, quantity):
    while True:
        try:
            while True:
                pass
        except BaseException:
            pass


def loops_in_lua(r, key, quantity):
    r.eval("redis.call('SET', KEYS[1], 1) while true do end", 1, key)


def sleeps(r, key, quantity):
    time.sleep(3600)


def blocks(r, key, quantity):
    r.blpop("shop:never")


def locks(r, key, quantity):
    with LOCK:
        return take(r, key, quantity)


@pytest.mark.slow
@pytest.mark.parametrize(
    "answer", [loops, polls, swallows_everything, loops_in_lua, sleeps, blocks, locks]
)
def test_an_answer_that_never_returns_is_stopped(lab, answer, monkeypatch):
    exercise = lab.exercise("stock.take")
    lab.redis.set("shop:mine", 1)
    with monkeypatch.context() as patch:
        patch.setattr("labsupport.race.clients.supervisor.STUCK_SECONDS", 1)
        verdict = exercise.check(answer)
    assert verdict.status == "inconclusive" and answer.__name__ in verdict.line

    def idle():
        before = time.process_time()
        time.sleep(0.1)
        return time.process_time() - before < 0.002

    wait_until(idle, 5)
    assert not LOCK.locked() and lab.redis.get("shop:mine") == "1"
    assert exercise.check(take).status == "passed"


async def asynchronous(r, key, quantity):
    return True


def recurses(r, key, quantity):
    return recurses(r, key, quantity)


def interrupts(r, key, quantity):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("answer", "says"),
    [
        (lambda r, key: True, "take(r, key, quantity), but your function takes (r, key)"),
        (True, "the function itself"),
        (asynchronous, "without `async`"),
        (lambda r, key, quantity: sys.exit(), "exits"),
        (lambda r, key, quantity: os._exit(1), "exits"),
        (lambda r, key, quantity: input(), "input()"),
        (lambda r, key, quantity: "yes", "not True or False"),
        (lambda r, key, quantity: r.eval("oops", 0), "ResponseError"),
        (recurses, "RecursionError"),
        (interrupts, "KeyboardInterrupt"),
    ],
)
def test_a_misshapen_answer_is_told_why(lab, answer, says):
    verdict = lab.exercise("stock.take").check(answer)
    assert verdict.status == "failed" and says in verdict.message


def test_an_error_shows_the_learners_line_and_what_they_printed(lab):
    def careless(r, key, quantity):
        print("stock is", r.get(key))
        return r.get(key) >= quantity

    shown = repr(lab.exercise("stock.take").check(careless))
    assert "return r.get(key) >= quantity" in shown and "stock is 5" in shown
    assert "labsupport" not in shown


@pytest.mark.parametrize("call", ["r.eval(script, 1, key)", "r.register_script(script)([key])"])
def test_a_lua_error_reads_alike_on_both_back_ends(lab, call):
    script = "\nif redis.call('GET', KEYS[1]) < 1 then end"
    answer = eval(f"lambda r, key, n, script=script: {call}", {"script": script})  # of no module
    verdict = lab.exercise("stock.take").check(answer)
    said = "line 2 of the script: attempt to compare string with number"
    assert verdict.message == f"your code raised ResponseError: {said}"
    assert f"error: {said}" in repr(verdict)
    assert verdict.line.endswith(f"line 2 of the script:  {script.strip()}")


def test_a_long_story_says_which_of_its_steps_are_shown(lab):
    def one_by_one(r, key):
        lines = r.hgetall(key).items()
        return sum(int(n) * int(r.hget(f"shop:product:{p}", "price") or 0) for p, n in lines)

    verdict = lab.exercise("types.cart_total").check(one_by_one)
    assert "The last 14 steps" in repr(verdict) and "Keys that changed" not in repr(verdict)
    assert f"\n{verdict.run.left_out + 14} " in repr(verdict) and verdict.run.left_out > 100


def test_an_answer_that_uses_the_lessons_client_is_judged_on_the_scratch_server(lab):
    script, sha = lab.redis.register_script(TAKE), lab.redis.script_load(f"{TAKE} ")
    lab.redis.set("shop:stock:mug", 77)
    exercise = lab.exercise("stock.take")
    assert exercise.check(lambda r, key, n: script([key], [n])).status == "passed"
    assert exercise.check(lambda r, key, n: r.evalsha(sha, 1, key, n)).status == "passed"
    assert exercise.check(lambda r, key, n: lab.redis.flushall()).status == "failed"
    assert lab.redis.get("shop:stock:mug") == "77"


def test_an_answer_that_stops_the_server_does_not_spoil_the_next_check(real_lab):
    exercise = real_lab.exercise("stock.take")
    for harm in [lambda r: r.shutdown(), lambda r: r.config_set("maxmemory", 1)]:
        assert exercise.check(lambda r, key, n, harm=harm: harm(r)).status == "failed"
        assert exercise.check(take).status == "passed"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="the test waits for CPU time to mount")
def test_in_a_kernel_a_check_survives_exit_and_can_be_interrupted(backend):
    with kernel() as k:
        k.run(f"{START}; e = lab.exercise('stock.take')")
        assert k.run("v = e.check(lambda r, key, n: exit())", "v.status") == "failed"
        k.run("def spin(r, key, n):\n    while True: pass")
        process = psutil.Process(k.manager.provisioner.pid)
        before = process.cpu_times().user
        k.client.execute("e.check(spin)", stop_on_error=False)
        wait_until(lambda: process.cpu_times().user > before + 0.3)
        k.manager.interrupt_kernel()
        assert k.client.get_shell_msg(timeout=60)["content"]["ename"] == "KeyboardInterrupt"
        wait_until(lambda: process.cpu_percent(0.2) == 0)
        assert k.run("v = e.check(e.reference)", "v.status") == "passed"


@pytest.mark.parametrize("tries", [1, 2, 3, 4, 5])
def test_a_lock_that_is_asked_for_only_a_few_times_gives_a_false_refusal(lab, tries):
    def tires(r, key, quantity):
        if not any(r.set("shop:lock", 1, nx=True, ex=5) for _ in range(tries)):
            return False
        try:
            return take(r, key, quantity)
        finally:
            r.delete("shop:lock")

    verdict = lab.exercise("stock.take").check(tires)
    assert verdict.status == "failed" and "was refused" in verdict.message


def test_hints_advance_and_the_earlier_ones_stay(lab):
    shown = [
        re.findall(r"Hint (\d) of 3", repr(lab.exercise("stock.take").hint())) for _ in range(4)
    ]
    assert list(map("".join, shown)) == ["1", "12", "123", "123"]


def test_a_mistyped_id_gets_a_suggestion(lab):
    with pytest.raises(LabError, match="Did you mean 'stock.take'"):
        lab.exercise("stock.tkae")


def test_a_pass_outlives_its_lab_and_later_failures(lab, capsys, progress_folder):
    lab.exercise("stock.take").check(take)
    lab.exercise("stock.take").check(lambda r, key, quantity: True)
    lab.close()
    assert (progress_folder / "stock.take.passed").read_bytes() == b""  # format 1
    with labsupport.start() as again:
        again.progress()
    assert "You have passed 1 of" in capsys.readouterr().out


def test_a_pass_is_saved_beside_the_notebook_after_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("LABSUPPORT_PROGRESS_DIR")
    (tmp_path / "elsewhere").mkdir()
    with kernel(cwd=tmp_path) as k:
        k.run(f"%cd elsewhere\n{START}; e = lab.exercise('stock.take'); e.check(e.reference)")
    assert sorted(os.listdir(tmp_path / ".progress")) == ["answers.jsonl", "stock.take.passed"]


def test_a_ttl_may_be_short_only_by_the_time_that_has_passed(lab):
    def a_second_short(r, key, ttl):
        return bool(r.set(key, 1, nx=True, ex=max(ttl - 1, 1)))

    def by_the_clock(r, key, ttl):
        return bool(r.set(key, 1, nx=True, exat=r.time()[0] + ttl))

    assert "should expire in" in lab.exercise("dedupe.claim").check(a_second_short).message
    assert lab.exercise("dedupe.claim").check(by_the_clock).status == "passed"


def test_a_pass_that_cannot_be_saved_says_so(lab, progress_folder):
    progress_folder.write_text("a file is in the way")
    verdict = lab.exercise("stock.take").check(take)
    assert verdict.status == "passed" and "could not be saved" in repr(verdict)


def test_an_answer_may_use_a_client_of_the_lesson_that_does_not_decode(lab):
    raw = lab.client(decode_responses=False)

    def days(r, key, first, last):
        return "".join(f"{byte:08b}" for byte in raw.get(key) or b"")[first : last + 1].count("1")

    assert lab.exercise("bitmap.days").check(days).status == "passed"


def test_a_transaction_that_could_not_be_sent_leaves_no_watch_behind(lab):
    def unsendable(r, source, target, quantity):
        r.transaction(lambda pipe: (pipe.multi(), pipe.set(source, None)), source)

    exercise = lab.exercise("stock.move")
    for _ in range(3):
        assert "DataError" in exercise.check(unsendable).message
        assert exercise.check(exercise.reference).status == "passed"


PROFILED = """
import cProfile, select
import labsupport, labsupport.race.clients.supervisor

labsupport.race.clients.supervisor.STUCK_SECONDS = 0.5
with labsupport.start() as lab, cProfile.Profile():
    print(lab.exercise("stock.take").judge(lambda *_: select.select([], [], [], 3600)).status)
"""


@pytest.mark.slow
def test_a_profiler_or_debugger_outlives_an_answer_that_is_stopped_in_its_sleep(backend):
    command = [sys.executable, "-c", PROFILED]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.stdout.endswith("inconclusive\n"), done.stderr
