from decimal import Decimal
from unittest.mock import Mock

import pytest
import redis

from labsupport import pause
from labsupport.recipes.dedupe import InProgress, LeaseLost, claim, count, once

KEY = "shop:request:1"


@pytest.fixture(params=[True, False], ids=["text", "bytes"])
def client(lab, request):
    return lab.client(decode_responses=request.param)


def resending(lab, command, **options):
    return lab.flaky_client(command, retry=redis.Redis().get_retry(), **options)


def declined():
    raise OSError("declined")


def each_recipe_works(r):
    assert [claim(r, "shop:claim", 60) for _ in range(3)] == [True, False, False]
    assert [count(r, "shop:count", 60) for _ in range(3)] == [1, 2, 3]
    with pytest.raises(OSError, match="declined"):
        once(r, KEY, declined, 30, 60)
    assert [once(r, KEY, lambda n=n: (n, "é"), 30, 60) for n in range(3)] == [[0, "é"]] * 3
    assert all(30 < r.ttl(key) <= 60 for key in ("shop:claim", "shop:count", KEY))


def test_on_one_server(client):
    each_recipe_works(client)


def test_on_a_cluster(cluster):
    each_recipe_works(cluster)


@pytest.mark.parametrize("seconds", [0, -1, 1.5, True, "60", None, 10**18])
def test_a_bad_ttl_writes_nothing(r, seconds):
    calls = [(claim, seconds), (count, seconds)]
    calls += [(once, declined, seconds, 60), (once, declined, 60, seconds)]
    for function, *args in calls:
        with pytest.raises(ValueError, match="TTL"):
            function(r, KEY, *args)
    assert not r.keys()


@pytest.mark.parametrize("decode", [True, False])
def test_a_resent_claim_still_wins(lab, r, decode):
    assert claim(resending(lab, "SET", decode_responses=decode), KEY, 60)
    assert not claim(resending(lab, "SET", decode_responses=decode), KEY, 60)


def test_an_outage_is_not_a_duplicate(lab):
    with pytest.raises(redis.ConnectionError):
        claim(lab.flaky_client("SET"), KEY, 60)


def test_a_key_used_for_another_request_is_refused(client):
    assert once(client, KEY, lambda: 1, 30, 60, fingerprint="3 mugs") == 1
    with pytest.raises(ValueError, match="another request"):
        once(client, KEY, declined, 30, 60, fingerprint="4 mugs")


def test_slow_work_is_stored_if_nobody_took_over(r):
    assert once(r, KEY, lambda: r.delete(KEY) and "slow", 30, 60) == "slow"
    assert once(r, KEY, declined, 30, 60) == "slow"


def test_slow_work_is_reported_if_somebody_took_over(r):
    def slow():
        r.delete(KEY)
        once(r, KEY, lambda: "successor", 30, 60)
        return "slow"

    with pytest.raises(LeaseLost) as lost:
        once(r, KEY, slow, 30, 60)
    assert lost.value.result == "slow"
    assert once(r, KEY, declined, 30, 60) == "successor"


def test_a_failed_release_does_not_hide_the_error_of_the_work(lab):
    with pytest.raises(OSError, match="declined"):
        once(lab.flaky_client("EVAL"), KEY, declined, 30, 60)


@pytest.mark.parametrize("result", [Decimal("9.99"), {(1, 2): 3}, b"\xff"], ids=repr)
def test_work_whose_result_is_not_json_is_still_done_once(r, result):
    charge = Mock(return_value=result)
    for _ in range(3):
        with pytest.raises(TypeError, match="is done") as error:
            once(r, KEY, charge, 30, 600)
        assert repr(result) in str(error.value)
    assert charge.call_count == 1 and r.ttl(KEY) > 30


@pytest.mark.parametrize("fingerprint", [("mug", 3), {1: ("a",)}, None], ids=repr)
def test_a_fingerprint_is_compared_as_json(r, fingerprint):
    assert [once(r, KEY, work, 30, 60, fingerprint) for work in (list, declined)] == [[], []]


def test_a_fingerprint_that_is_not_json_is_refused_before_the_work(r):
    with pytest.raises(TypeError):
        once(r, KEY, declined, 30, 60, fingerprint=b"digest")
    assert not r.keys()


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_work_that_has_not_run_is_not_recorded(r, never_runs):
    with pytest.raises(TypeError, match="plain function"):
        once(r, KEY, never_runs, 30, 60)
    assert once(r, KEY, lambda: 1, 30, 60) == 1


def check(lab, call, rule, resends, **options):
    def the_key_has_a_ttl(run):
        assert run.r.ttl(KEY) != -1

    options |= {"crashes": True, "lost_replies": True, "resends": resends}
    race = lab.race({"Ana": call, "Bo": call}, rules=[rule], always=[the_key_has_a_ttl], **options)
    assert (verdict := race.check()).status == "passed", verdict


@pytest.mark.parametrize("resends", [False, True])
def test_claim_under_faults(lab, resends):
    def one_winner(run):
        # A new call has a new token, so it cannot recognise the claim whose reply was lost.
        may_be_none = run.dead or (not resends and any(step.lost for step in run.steps))
        assert sum(run.results.values()) in ((0, 1) if may_be_none else (1,))

    check(lab, lambda r: claim(r, KEY, 60), one_winner, resends)


@pytest.mark.parametrize("resends", [False, True])
def test_count_under_faults(lab, resends):
    def no_number_is_given_twice(run):
        numbers = set(run.results.values())
        assert len(numbers) == len(run.results)
        assert numbers <= set(range(1, 3 + sum(step.lost for step in run.steps)))

    check(lab, lambda r: count(r, KEY, 60), no_number_is_given_twice, resends)


@pytest.mark.parametrize("resends", [False, True])
def test_once_under_faults(lab, resends):
    receipts = []

    def work():
        pause("charges the card")
        receipts.append(len(receipts) + 1)
        return receipts[-1]

    def pay(r):
        try:
            return once(r, KEY, work, 30, 60)
        except InProgress:
            return "later"

    def the_card_is_charged_once(run):
        assert len(receipts) <= 1 and set(run.results.values()) <= {*receipts, "later"}
        assert 1 in run.results.values() or run.dead or not resends

    check(lab, pay, the_card_is_charged_once, resends, setup=lambda r: receipts.clear())
