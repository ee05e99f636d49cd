"""The checker itself, on functions outside any exercise."""

import math
import sys
import time
import traceback
import uuid

import pytest
import redis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from labsupport import LabError, pause
from labsupport.checking import Exercise
from labsupport.lab.practice import Practice
from labsupport.race import Race
from labsupport.race.blame import their_line
from labsupport.race.model import Move, Step
from labsupport.recipes import cache, lock
from tests.race.shop import LOCK, SEAT

KEY = "shop:n"


def at_most_one(run):
    assert int(run.r.get(KEY) or 0) <= 1, "counted twice"


@settings(max_examples=15, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(lengths=st.lists(st.integers(1, 3), min_size=1, max_size=3).filter(lambda n: sum(n) < 8))
def test_every_order_is_visited_exactly_once(lab, lengths):
    seen = []
    clients = {
        str(who): lambda r, who=who, length=length: [r.append(KEY, who) for _ in range(length)]
        for who, length in enumerate(lengths)
    }
    verdict = lab.race(clients, rules=[lambda run: seen.append(run.r.get(KEY))]).check()
    orders = math.factorial(sum(lengths)) // math.prod(map(math.factorial, lengths))
    assert verdict.orders == len(seen) == len(set(seen)) == orders


@pytest.mark.parametrize(("transaction", "orders"), [(True, 2), (False, 6)])
def test_a_pipeline_is_one_step_only_with_multi(lab, transaction, orders):
    def twice(r):
        r.pipeline(transaction).incr(KEY).incr(KEY).execute()

    assert lab.race({"Ana": twice, "Bo": twice}).check().orders == orders


@pytest.mark.parametrize("get", ["GET", "get", b"Get"])
def test_a_set_that_returns_no_old_value_is_not_taken_for_a_refusal(lab, get):
    def ana(r):
        for _ in range(2):
            r.execute_command("SET", KEY, 1, "NX", get)
        r.delete(KEY)

    def bo(r):
        return r.getdel(KEY), r.getdel(KEY)

    def bo_gets_only_one(run):
        assert run.results["Bo"] != ("1", "1")

    def races(answer):
        yield Race("2 writes, 2 takings", {"Ana": answer, "Bo": bo}, rules=[bo_gets_only_one])

    exercise = Exercise("twins", "Twins", ana, [], "", [races])
    assert Practice(exercise, lab._scratch, None).judge(ana).status == "failed"


def test_script_reloads_and_random_tokens_do_not_add_orders(lab):
    def fresh_script(r):
        r.register_script(f"return '{uuid.uuid4()}'")()

    assert lab.race({"Ana": fresh_script, "Bo": fresh_script}).check().orders == 2


def test_a_dead_client_sends_nothing_more(lab):
    def tidy(r):
        try:
            r.set(KEY, 2)
            r.ping()
        finally:
            r.delete(KEY)

    verdict = lab.race({"Ana": tidy}, rules=[at_most_one], crashes=True).check()
    assert verdict.run.moves == [Move("step", "Ana"), Move("crash", "Ana")]


def test_a_dead_client_takes_no_turn_when_the_rest_finish(lab):
    twice = dict.fromkeys(["Ana", "Bo"], lambda r: (r.incr(KEY), r.incr(KEY)))
    run = lab.race(twice).play("Ana", "crash Ana", quiet=True)
    assert (run.results, run.dead, run.r.get(KEY)) == ({"Bo": (2, 3)}, ["Ana"], "3")


def test_a_crash_is_also_tried_with_nobody_to_repair_it(lab):
    def count(r):
        r.incr(KEY)
        r.expire(KEY, 60)

    race = lab.race(
        {"Ana": count, "Bo": count}, rules=[lambda run: run.r.ttl(KEY) > 0], crashes=True
    )
    assert race.check().run.dead == ["Ana", "Bo"]


def test_a_lost_reply_repeats_the_call_or_the_command(lab):
    def once_per_call(r):
        r.sadd("shop:calls", uuid.uuid4().hex)

    def one_call(run):
        assert run.r.scard("shop:calls") == 1

    options = {"rules": [one_call], "lost_replies": True}
    assert lab.race({"Ana": once_per_call}, **options).check().status == "failed"
    assert lab.race({"Ana": once_per_call}, **options, resends=True).check().status == "passed"
    counter = {"Ana": lambda r: r.incr(KEY)}
    resent = lab.race(counter, rules=[at_most_one], lost_replies=True, resends=True).check()
    assert resent.status == "failed" and "the reply is lost" in repr(resent)


def test_a_lease_can_lapse_during_work_outside_redis(lab):
    inside = []

    def locked(r):
        if r.set("shop:lock", uuid.uuid4().hex, nx=True, ex=30):
            inside.append(1)
            pause("pack the order")
            assert len(inside) == 1, "two at once"
            inside.pop()

    options = {"clients": {"Ana": locked, "Bo": locked}, "setup": lambda r: inside.clear()}
    options["rules"] = [lambda run: not inside]
    assert lab.race(**options).check().status == "passed"
    shown = repr(lab.race(**options, lapses="shop:lock").check())
    assert "shop:lock expires" in shown and "token2" in shown and "two at once" in shown


def test_the_shortest_failure_is_shown(lab):
    def dawdle(r):
        if not r.exists(KEY):
            [r.ping() for _ in range(4)]
        r.incr(KEY)

    race = lab.race({"Ana": dawdle, "Bo": lambda r: r.incr(KEY)}, rules=[at_most_one])
    assert [step.who for step in race.check().run.steps] == ["Bo", "Ana", "Ana"]


def test_a_pass_claims_an_expiry_only_if_one_was_tried(lab):
    def claims(ttl):
        race = lab.race(
            {"Ana": lambda r: (r.set(KEY, 1, ex=ttl), r.get(KEY))}, rules=at_most_one, lapses="*"
        )
        return "an expiry" in race.check().message

    assert claims(60) and not claims(None)


def test_a_rule_that_breaks_in_mid_call_says_why_that_counts(lab):
    clients = {"Ana": lambda r: (r.set(KEY, 2), r.set(KEY, 1))}
    verdict = lab.race(clients, always=[at_most_one], crashes=True).check()
    assert verdict.detail.endswith("Ana may die before the next step.")


def test_scripts_are_told_apart_by_the_functions_that_send_them(lab):
    def confirm(r):
        return r.eval("return 1", 0)

    def release(r):
        return r.register_script("return 2")(client=r)

    shown = repr(lab.race({"Ana": confirm, "Bo": lambda r: release(r)}).play())
    assert "confirm's script → 1" in shown and "release's script → 2" in shown
    assert "'s script" not in repr(lab.race({"Ana": confirm, "Bo": confirm}).play())


def test_the_stepper_steps_crashes_undoes_and_resets(lab):
    twice = dict.fromkeys(["Ana", "Bo"], lambda r: (r.get(KEY), r.incr(KEY)))
    stepper = lab.race(twice, rules=[at_most_one], crashes=True).stepper()
    for name in ["Ana", "Ana", "Ana", "Bo"]:  # Ana has only two steps
        assert stepper.buttons[Move("crash", "Bo")].disabled  # he has not begun
        stepper.buttons[Move("step", name)].click()
    stepper.buttons[Move("crash", "Bo")].click()
    assert "dies" in stepper.panel.value and "No rule broke" in stepper.panel.value
    stepper.undo.click()
    stepper.buttons[Move("step", "Bo")].click()
    assert "counted twice" in stepper.panel.value
    stepper.reset.click()
    assert stepper.run.steps == []


def test_values_stay_text_in_a_timeline(lab):
    stepper = lab.race({"<i>": lambda r: r.get(KEY)}, setup={KEY: b"<img src=x>\xff"}).stepper()
    assert "<img" not in stepper.panel.value and "<i>" not in stepper.panel.value
    assert "&lt;img" in stepper.panel.value


def test_a_wrong_move_is_named(lab):
    with pytest.raises(LabError, match="'Cy' is no move"):
        lab.race({"Ana": lambda r: r.ping()}).play("Cy")


@pytest.mark.parametrize("command", ["INCRBY", "EXEC"])
def test_a_flaky_client_loses_one_reply_and_redis_py_sends_again(lab, command):
    flaky = lab.flaky_client(command, retry=redis.Redis().get_retry())
    assert flaky.pipeline().incr(KEY).execute() == [2]
    assert flaky.incr(KEY) == 3


def test_a_flaky_client_waits_until_a_new_script_has_run(lab):
    flaky = lab.flaky_client("EVALSHA", retry=redis.Redis().get_retry())
    assert flaky.register_script("return redis.call('INCR', KEYS[1])")([KEY]) == 2


def test_a_client_that_polls_with_a_new_token_each_time_is_explored_to_the_end(lab):
    def take_turn(r):
        while not r.set("shop:lock", uuid.uuid4().hex, nx=True, ex=30):
            time.sleep(0.05)
        r.delete("shop:lock")

    clients, faults = {"Ana": take_turn, "Bo": take_turn}, {"crashes": True, "lapses": "shop:lock"}
    race = lab.race(
        clients, rules=[lambda run: run.dead or not run.r.exists("shop:lock")], **faults
    )
    assert race.check().status == "passed"


@pytest.mark.parametrize(
    "call", [lambda r: lock.acquire(r, KEY, 5000), lambda r: cache.fetch(r, KEY, list, 60)]
)
def test_a_recipes_token_gets_a_short_name_even_if_it_is_all_digits(lab, call, monkeypatch):
    monkeypatch.setattr("secrets.token_hex", lambda length: "42" * length)
    shown = repr(lab.race({"Ana": call}).play())
    assert "token1" in shown and "4242" not in shown


def test_a_long_number_is_not_taken_for_a_token(lab):
    assert str(2**53) in repr(lab.race({"Ana": lambda r: r.set(KEY, 2**53)}).play())


@pytest.mark.parametrize("made", [Move, Step])
def test_a_generated_constructor_is_not_taken_for_the_learners_code(made):
    def learner():
        made("Ana")

    lines = []
    sys.setprofile(lambda frame, *_: lines.append(their_line(traceback.walk_stack(frame))))
    try:
        learner()
    finally:
        sys.setprofile(None)
    assert any("in learner" in line for line in lines)
    assert all("in learner" in line or "in test_" in line for line in lines), lines


NAMES = [f"member {number}" for number in range(600)]
FILLS = {
    "set": lambda pipe: pipe.sadd(SEAT, *NAMES),
    "hash": lambda pipe: pipe.hset(SEAT, mapping=dict.fromkeys(NAMES, 1)),
    "shrunk set": lambda pipe: pipe.sadd(SEAT, 1, 2, *NAMES).srem(SEAT, *NAMES),
    "shrunk hash": lambda pipe: FILLS["hash"](pipe).hdel(SEAT, *NAMES[3:]),
    "shrunk zset": lambda pipe: pipe.zadd(SEAT, dict.fromkeys(NAMES, 1)).zrem(SEAT, *NAMES[3:]),
    "shrunk list": lambda pipe: pipe.rpush(SEAT, *NAMES * 4).ltrim(SEAT, 590, 610),
}


@pytest.mark.parametrize("fill", FILLS)
def test_a_read_of_a_collection_aborts_no_transaction_and_a_write_does(lab, fill):
    def look(r):
        with r.pipeline() as pipe:
            pipe.watch(SEAT)
            pipe.exists(SEAT), pipe.type(SEAT)
            pipe.multi()
            return pipe.set(LOCK, 1).execute()

    options = {"setup": lambda r: FILLS[fill](r.pipeline()).expire(SEAT, 99).execute()}
    options["rules"] = [lambda run: run.r.exists(LOCK) == 1]
    assert (verdict := lab.race([look, lambda r: r.type(SEAT)], **options).judge()), verdict.message
    assert "WatchError" in lab.race([look, lambda r: r.delete(SEAT)], **options).judge().message
