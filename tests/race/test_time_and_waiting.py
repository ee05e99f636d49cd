"""Retries, sleeps, leases, blocking commands and the clock."""

import gc
import random
import select
import time
import uuid
from datetime import datetime
from itertools import repeat
from time import monotonic, sleep

import pytest
import redis

from tests.race.shop import (
    LOCK,
    SEAT,
    crowd,
    last_seat,
    not_oversold,
    outcomes,
    sell,
    sell_locking,
    sell_watching,
)


def take(r, **lease):
    return r.set(LOCK, uuid.uuid4().hex, nx=True, **lease or {"ex": 30})


def by_range(tries):
    def wait(r):
        for _ in range(tries):
            if take(r):
                return
            time.sleep(0.001)

    return wait


def by_a_list(r):
    for nap in [0.05] * 6:
        if r.setnx(LOCK, 1):
            return
        time.sleep(nap)


def by_any(r):
    any(map(lambda _: r.setnx(LOCK, 1), repeat(None, 6)))  # noqa: C417


def by_an_iterator(r):
    tries = iter([1] * 6)
    while not r.setnx(LOCK, 1) and next(tries, 0):
        pass


def by_a_counter(r):
    tries = 0
    while not r.setnx(LOCK, 1) and tries < 40:
        tries += 1


def by_a_deadline(r):
    end = monotonic() + 20
    while not r.setnx(LOCK, 1) and monotonic() < end:
        sleep(0.001)


def by_the_date_without_naps(r):
    end = time.time() + 2
    while not r.setnx(LOCK, 1) and time.time() < end:
        pass


def by_chance(r):
    while not r.setnx(LOCK, 1) and random.random() > 0.05:
        pass


def by_redis_py(r):
    r.lock(LOCK, timeout=30).acquire(blocking_timeout=3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "wait",
    [
        *map(by_range, [1, 10, 11, 250, 990]),
        *[by_a_list, by_any, by_an_iterator, by_a_counter, by_a_deadline],
        *[by_the_date_without_naps, by_chance, by_redis_py],
    ],
)
def test_a_waiter_may_tire_while_the_holder_is_slow(lab, wait):
    def book(r):
        wait(r)  # and then it goes on, with or without the lock
        sold = sell(r)
        r.delete(LOCK)
        return sold

    race = lab.race(crowd(book), setup={SEAT: 1}, rules=[not_oversold])
    verdict = race.judge()
    assert (verdict.status, verdict.message) == ("failed", "oversold")
    assert race.play(*verdict.moves, quiet=True).problem.message == "oversold"


def test_a_fault_that_shows_only_after_several_tries_is_found(lab):
    def book(r):
        tries = 0
        while not r.setnx(LOCK, 1):
            tries += 1
        sold = sell(r) or tries == 7
        r.delete(LOCK)
        return sold

    assert last_seat(lab, book).status == "failed"


def test_a_writer_that_naps_is_not_taken_for_a_poller(lab):
    def writer(r):
        for value in (10, 20, 30):
            r.set(SEAT, value)
            time.sleep(0.01)

    clients = {"Writer": writer, "Reader": lambda r: r.get(SEAT)}
    assert outcomes(lab, clients, lambda run: run.results["Reader"]) == {None, "10", "20", "30"}


@pytest.mark.slow
def test_an_endless_wait_that_counts_its_tries_names_its_bound_and_a_plain_one_needs_none(lab):
    def book(r):
        tries = 0
        while not take(r):
            tries += 1
            time.sleep(0.05)
        sold = sell(r)
        r.delete(LOCK)
        return sold

    verdict = last_seat(lab, book, crashes=True)
    assert verdict and "1,000 tries" in verdict.detail
    verdict = last_seat(lab, sell_locking, 3, crashes=True)
    assert verdict and "tries" not in verdict.detail and "a crash" in verdict.message


def test_what_the_garbage_collector_runs_is_not_put_down_to_a_client(lab):
    def time_the_collection(phase, info):  # as a profiler does
        time.perf_counter()

    undisturbed, thresholds = last_seat(lab, sell_locking, crashes=True), gc.get_threshold()
    gc.callbacks.append(time_the_collection)
    gc.set_threshold(10)
    try:
        verdict = last_seat(lab, sell_locking, crashes=True)
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(time_the_collection)
    assert verdict and (verdict.orders, verdict.detail) == (undisturbed.orders, undisturbed.detail)


@pytest.mark.parametrize(("lease_ms", "status"), [(100, "failed"), (501, "passed")])
def test_a_key_that_its_writer_has_slept_past_is_gone(lab, lease_ms, status):
    def book(r):
        if not take(r, px=lease_ms):
            return False
        left = int(r.get(SEAT))
        time.sleep(0.5)
        return left > 0 and bool(r.set(SEAT, left - 1))

    assert last_seat(lab, book).status == status


def test_sleeps_overlap_and_age_a_key_that_nobody_is_using(lab):
    def look_after(seconds):
        return lambda r: (time.sleep(seconds), r.pttl(SEAT))[1]

    def setup(r):
        r.set(SEAT, 1, px=1000)

    assert outcomes(lab, crowd(look_after(0.6)), setup=setup) == {(400, 400)}
    assert outcomes(lab, crowd(look_after(1.5)), setup=setup) == {(-2, -2)}


def test_any_matching_key_may_lapse(lab):
    def book(r):
        r.set("shop:other", 1, ex=1)
        return bool(take(r)) and sell(r)

    assert last_seat(lab, book)
    verdict = last_seat(lab, book, lapses="*")
    assert verdict.status == "failed" and verdict.run.lapsed == [LOCK]


def test_a_dead_holders_lock_without_a_lease_is_a_deadlock(lab):
    def book(r):
        with r.lock(LOCK):
            return sell(r)

    verdict = last_seat(lab, book, crashes=True)
    assert verdict.status == "failed" and "Bo waits for ever" in verdict.message
    assert "r.lock(LOCK)" in verdict.line


def test_two_locks_taken_in_opposite_orders_are_a_deadlock(lab):
    def both(r, first, second):
        with r.lock(first), r.lock(second):
            return False

    clients = {"Ana": lambda r: both(r, "a", "b"), "Bo": lambda r: both(r, "b", "a")}
    assert "Ana and Bo wait for ever" in lab.race(clients, rules=[not_oversold]).judge().message


def test_a_blocking_pop_waits_for_the_push_or_for_its_timeout(lab):
    def consumers(timeout):
        clients = {"Bo": lambda r: r.blpop("q", timeout), "Ana": lambda r: r.rpush("q", "job")}
        return outcomes(lab, clients, lambda run: str(run.results["Bo"] and run.results["Bo"][1]))

    assert consumers(0) == {"job"} and consumers(2) == {"job", "None"}


def test_a_blocking_read_of_new_entries_misses_those_that_came_before_it(lab):
    def race(since):
        clients = {
            "Bo": lambda r: r.xread({"s": since}, block=0),
            "Ana": lambda r: r.xadd("s", {1: 2}),
        }
        return lab.race(clients, rules=[lambda run: run.results["Bo"] != []]).judge()

    assert race("0") and race("$").rule == "never waits for ever"


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("subscribes_first", [True, False])
def test_subscribe_then_look_is_right_and_the_other_way_round_is_not(
    lab, subscribes_first, protocol
):
    own = lab.client(protocol=protocol)

    def waiter(r):
        with own.pubsub(ignore_subscribe_messages=True) as news:
            if subscribes_first:
                news.psubscribe("do*")
            if r.get("ready"):
                return "looked"
            news.psubscribe("do*")
            return next(news.listen())["data"]

    def announce(r):
        r.set("ready", 1)
        return r.eval("return redis.call('PUBLISH', 'done', 'heard')", 0)

    def is_told(run):
        assert (run.results["Bo"], run.results["Ana"]) != ("heard", 0)

    verdict = lab.race({"Bo": waiter, "Ana": announce}, rules=[is_told]).judge()
    assert verdict.rule == ("" if subscribes_first else "never waits for ever"), verdict


def test_a_write_of_the_same_value_aborts_a_watch_and_a_refused_one_does_not(lab):
    def watcher(r):
        try:
            return r.transaction(lambda pipe: tries.append(1) or pipe.multi(), SEAT) and 0
        finally:
            r.set("tries", len(tries))

    def tries_against(rival):
        def setup(r):
            tries.clear()
            r.set(SEAT, 1)

        clients = {"Ana": watcher, "Bo": rival}
        return outcomes(lab, clients, lambda run: run.r.get("tries"), setup=setup)

    tries = []
    assert tries_against(lambda r: r.set(SEAT, 1)) == {"1", "2"}
    assert tries_against(lambda r: r.setnx(SEAT, 1)) == {"1"}


def test_the_servers_clock_is_the_races(lab):
    def client(r):
        began, (seconds, _) = time.time(), r.time()
        r.set(SEAT, 1, exat=int(began) + 10)
        time.sleep(4)
        in_lua = int(r.eval("return redis.call('TIME')[1]", 0))
        return time.time() - began, in_lua - seconds, r.ttl(SEAT), r.expiretime(SEAT) - seconds

    assert outcomes(lab, {"Ana": client}) == {((4, 4, 6, 10),)}


def test_a_pending_entry_grows_idle_by_the_races_clock(lab):
    def setup(r):
        r.xadd("s", {"job": 1})
        r.xgroup_create("s", "g", "0")
        r.xreadgroup("g", "dead", {"s": ">"})

    def claim_after(seconds):
        return lambda r: time.sleep(seconds) or len(r.xautoclaim("s", "g", "me", 30_000)[1])

    assert outcomes(lab, {"Ana": claim_after(29)}, setup=setup) == {(0,)}
    assert outcomes(lab, {"Ana": claim_after(31)}, setup=setup) == {(1,)}


def test_every_reply_that_chance_can_give_is_tried(lab):
    clients = {"Ana": lambda r: r.spop("s")}
    assert outcomes(lab, clients, setup=lambda r: r.sadd("s", *"abc")) == {("a",), ("b",), ("c",)}
    verdict = lab.race(clients, setup=lambda r: r.sadd("s", *range(50)), rules=[bool]).judge()
    assert verdict.status == "inconclusive" and "chance" in verdict.message


def test_a_wait_on_a_clock_that_cannot_be_set_is_no_pass(lab):
    def book(r):
        began = datetime.now()
        while not r.setnx(LOCK, 1) and (datetime.now() - began).seconds < 5:
            time.sleep(0.1)
        return sell(r)

    verdict = last_seat(lab, book)
    assert verdict.status == "inconclusive" and "datetime.now()" in verdict.message


def test_a_block_that_is_longer_than_the_socket_timeout_raises(lab):
    own = redis.Redis.from_url("redis://localhost:1", socket_timeout=5)
    verdict = lab.race({"Ana": lambda r: own.blpop("q", 7)}, rules=[bool]).judge()
    assert verdict.status == "failed" and "TimeoutError" in verdict.message


def test_billions_of_orders_are_counted(lab):
    def sold_out(run):
        assert sum(run.results.values()) == 4 and run.r.get(SEAT) == "0"

    assert last_seat(lab, sell_watching, 3, setup={SEAT: 3}, rules=[bool]).orders == 52_980
    assert last_seat(lab, sell_watching, 4, setup={SEAT: 4}, rules=[sold_out]).orders > 5 * 10**10
    assert last_seat(lab, sell_locking, 4, setup={SEAT: 4}, rules=[sold_out])


def test_the_limit_is_on_work_and_not_on_time(lab):
    def starved(r):
        select.select([], [], [], 0.01)  # a wait that the race's clock does not skip
        return sell_watching(r)

    assert last_seat(lab, starved).orders >= 20
    verdict = last_seat(lab, sell_watching, 4, setup={SEAT: 4}, rules=[bool], effort=0.001)
    assert verdict.status == "inconclusive" and "too many orders" in verdict.message
