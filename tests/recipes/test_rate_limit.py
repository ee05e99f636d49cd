import random
from fractions import Fraction

import pytest
from redis.backoff import NoBackoff
from redis.retry import Retry

from labsupport.recipes.rate_limit import ALGORITHMS, Decision, Limiter, allow, spend

NAME, MINUTE, EPOCH = "shop:limit", 60_000, 1_799_000_000_123
each_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS)


# Each model says, from the times of the allowed calls alone, how many calls would pass at `now`.


def fixed_room(passed, now, limit, window):
    ends, used = 0, 0
    for time in passed:
        ends, used = (time + window, 1) if time >= ends else (ends, used + 1)
    return limit - used * (now < ends)


def sliding_room(passed, now, limit, window):
    return limit - sum(now - window < time <= now for time in passed)


def bucket_room(passed, now, limit, window):
    tokens, last = Fraction(limit), 0
    for time in [*passed, now]:
        tokens, last = min(limit, tokens + Fraction((time - last) * limit, window)) - 1, time
    return int(tokens + 1)


MODELS = {"fixed": fixed_room, "sliding": sliding_room, "bucket": bucket_room}


@each_algorithm
@pytest.mark.parametrize("limit", [1, 7])
def test_decision_quota_and_wait_agree_with_a_model(lab, algorithm, limit):
    limiter = Limiter(lab.client(decode_responses=limit == 1), NAME, limit, MINUTE, algorithm)
    chance, now, passed, refusals = random.Random(limit), EPOCH, [], 0

    def room(at):
        return MODELS[algorithm](passed, at, limit, MINUTE)

    for _ in range(120):
        decision, free = limiter.hit("ana", now), room(now)
        wait = decision.retry_after_ms
        if free:
            assert decision == Decision(True, free - 1, 0)
            passed.append(now)
        else:
            assert decision == Decision(False, 0, wait)
            assert room(now + wait) and not room(now + wait - 1)
            refusals += 1
        now += chance.choice([0, 0, 0, 1, 900, 9_000, wait, max(wait - 1, 0)])
    assert refusals > 10 and len(passed) > 10


@each_algorithm
def test_by_the_servers_clock_in_one_round_trip(lab, r, algorithm):
    limiter = Limiter(r, NAME, 2, 60 * MINUTE, algorithm)
    assert limiter.hit("ana")
    with lab.round_trips() as trips:
        second, third = limiter.hit("ana"), limiter.hit("ana")
    assert len(trips) == 2 and second and not third
    assert 29 * MINUTE < third.retry_after_ms <= 60 * MINUTE
    assert 59 * MINUTE < r.pttl(limiter.key("ana")) <= 60 * MINUTE
    assert limiter.hit("ana", (r.time()[0] + 3601) * 1000)


@each_algorithm
def test_callers_and_policies_are_apart_and_can_be_reset(r, algorithm):
    minute, hour = (Limiter(r, NAME, 1, window, algorithm) for window in (MINUTE, 60 * MINUTE))
    assert minute.hit("ana") and hour.hit("ana") and minute.hit("bo")
    minute.reset("ana")
    assert minute.hit("ana") and not hour.hit("ana") and not minute.hit("bo")


def test_the_log_counts_the_stated_interval_for_a_caller_whose_clock_is_behind(r):
    chance, passed = random.Random(0), []
    for step in range(150):
        now = EPOCH + step * 5_000 - chance.randrange(MINUTE)
        expected = sliding_room(passed, now, 3, MINUTE) > 0
        assert allow(r, NAME, now, 3, MINUTE) is expected
        passed += [now] * expected
    assert r.zcard(NAME) < len(passed) / 2


def test_a_clock_that_goes_back_and_forth_does_not_refill_the_bucket(r):
    limiter = Limiter(r, NAME, 2, MINUTE, "bucket")
    assert limiter.hit("ana", MINUTE) and limiter.hit("ana", 0)
    assert limiter.hit("ana", MINUTE) == Decision(False, 0, 30_000)
    assert limiter.hit("ana", 0) == Decision(False, 0, 90_000)


@each_algorithm
def test_no_race_crash_or_lost_reply_lets_too_many_in(lab, algorithm):
    def call(r):
        return Limiter(r, NAME, 2, MINUTE, algorithm).hit("ana", EPOCH).allowed

    def at_most_two(run):
        assert sum(run.results.values()) <= 2
        assert all(run.r.pttl(key) > 0 for key in run.r.keys("*"))

    clients = dict.fromkeys(["Ana", "Bo", "Cy"], call)
    race = lab.race(clients, rules=[at_most_two], crashes=True, lost_replies=True, resends=True)
    assert race.check().status == "passed"


def test_the_log_counts_a_resent_command_once(lab, r):
    Limiter(r, NAME, 5, MINUTE).hit("ana", 0)
    flaky = lab.flaky_client(loses_reply_to="EVALSHA", retry=Retry(NoBackoff(), 1))
    assert Limiter(flaky, NAME, 5, MINUTE).hit("ana", 0).remaining == 3


@pytest.mark.parametrize("bad", [-1, 1.5, True, "5", 2**53])
def test_bad_numbers_write_nothing(r, bad):
    calls = [
        lambda: Limiter(r, NAME, bad, MINUTE),
        lambda: Limiter(r, NAME, 5, bad),
        lambda: Limiter(r, NAME, 5, MINUTE).hit("ana", bad),
        lambda: allow(r, NAME, 0, bad, MINUTE),
        lambda: spend(r, NAME, bad, 5, MINUTE),
    ]
    for call in calls:
        with pytest.raises(ValueError):
            call()
    assert not r.keys()


def test_a_policy_that_makes_no_sense_is_rejected(r):
    for policy in [(0, MINUTE), (5, 0), (5, MINUTE, "leaky"), (10**9, 10**9, "bucket")]:
        with pytest.raises(ValueError):
            Limiter(r, NAME, *policy)
    with pytest.raises(ValueError):
        allow(r, NAME, 0, 5, 0)
    assert allow(r, NAME, 0, 0, MINUTE) is False
    assert not r.keys()


@each_algorithm
def test_on_a_cluster(cluster, algorithm):
    limiter = Limiter(cluster, NAME, 1, MINUTE, algorithm)
    users = [f"user{n}" for n in range(12)]
    assert all(map(limiter.hit, users)) and not any(map(limiter.hit, users))
