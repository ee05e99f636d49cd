"""Each recipe under the race checker, with three clients and each kind of fault."""

from contextlib import suppress
from datetime import UTC, date, datetime

import pytest
import redis

from labsupport.recipes import cache, dedupe, leaderboard, lock, sessions, stock, timeline
from labsupport.recipes.bitmaps import SignIns
from labsupport.recipes.delay_queue import DelayQueue
from labsupport.recipes.listener import ensure_flags
from labsupport.recipes.rate_limit import Limiter
from labsupport.recipes.stream_worker import Worker, ensure_group

pytestmark = pytest.mark.slow
KEY, NAMES = "shop:key", ("Ana", "Bo", "Cy")
# Some calls are sent only once, so that a lost reply reaches their caller as an error.
RESENDS = {"lost_replies": True, "resends": True, "allow": redis.ConnectionError}
FAULTS = {"crashes": {"crashes": True}, "resends": RESENDS, "lapses": {"lapses": "*"}}
RACES = {}


def race(*faults):
    """A recipe that sets no TTL has nothing that could expire."""

    def keep(options):
        RACES.update({f"{options.__name__}-{f}": (options, f) for f in faults or FAULTS})

    return keep


def crowd(call):
    return {name: lambda r, name=name: call(r, name) for name in NAMES}


def unsure(run):
    return len(run.dead) + len(run.raised)


def wins(run):
    return sum(map(bool, run.results.values()))


def every_key_has_a_ttl(run):
    assert -1 not in map(run.r.pttl, run.r.keys())


@race()
def claim():
    def one_winner_in_each_window(run):
        assert 1 - unsure(run) <= wins(run) <= 1 + len(run.lapsed)

    clients = crowd(lambda r, _: dedupe.claim(r, KEY, 60))
    return {"clients": clients, "rules": one_winner_in_each_window, "always": every_key_has_a_ttl}


@race()
def count():
    def each_call_counts_once(run):
        numbers = list(run.results.values())
        assert max(numbers) <= 3 and (run.lapsed or len(set(numbers)) == len(numbers))

    clients = crowd(lambda r, _: dedupe.count(r, KEY, 60))
    return {"clients": clients, "rules": each_call_counts_once, "always": every_key_has_a_ttl}


@race()
def once():
    def pay(r, name):
        with suppress(dedupe.InProgress, dedupe.LeaseLost):
            return dedupe.once(r, KEY, lambda: r.sadd("shop:charges", name) and name, 30, 60)

    def one_charge_unless_the_key_expired(run):
        assert 1 - unsure(run) <= run.r.scard("shop:charges") <= 1 + len(run.lapsed)

    return {"clients": crowd(pay), "rules": one_charge_unless_the_key_expired}


@race("crashes", "resends")
def reserve_a_cart():
    def whole_carts_are_taken_once(run):
        mugs, pots = map(int, run.r.mget("shop:mug", "shop:pot"))
        taken = list(run.results.values()).count([])
        assert mugs == pots >= 0 and taken <= 2 - mugs <= taken + unsure(run)

    clients = crowd(lambda r, _: stock.reserve(r, [("shop:mug", 1), ("shop:pot", 1)]))
    return {
        "clients": clients,
        "setup": {"shop:mug": 2, "shop:pot": 2},
        "rules": whole_carts_are_taken_once,
    }


@race()
def pay_or_cancel_an_order():
    def opening(r):
        stock.Stock(r).receive("first", [("mug", 2)])

    def the_books_balance(run):
        level = stock.Stock(run.r).levels()["mug"]
        assert min(level) >= 0 and sum(level) == 2

    def never_both(run):
        assert run.lapsed or not (run.results.get("Bo") and run.results.get("Cy"))

    clients = {
        "Ana": lambda r: stock.Stock(r).reserve("1", [("mug", 1)]),
        "Bo": lambda r: stock.Stock(r).confirm("1"),
        "Cy": lambda r: stock.Stock(r).release("1"),
    }
    return {"clients": clients, "setup": opening, "rules": never_both, "always": the_books_balance}


@race()
def hold_a_lock():
    def work(r, name):
        with suppress(lock.LockTimeout, lock.LeaseLost), lock.hold(r, KEY, wait_ms=0):
            r.hset("shop:seen", name, r.scard("shop:inside") if r.sadd("shop:inside", name) else 1)
            r.srem("shop:inside", name)

    def one_holder_unless_the_lease_expired(run):
        assert KEY in run.lapsed or set(run.r.hvals("shop:seen")) <= {"1"}
        assert run.dead or not run.r.exists(KEY)

    return {"clients": crowd(work), "rules": one_holder_unless_the_lease_expired}


@race("crashes", "resends")
def claim_jobs():
    def work(r, _):
        jobs = (queue := DelayQueue(r, "shop:jobs")).claim(1)
        queue.ack(*jobs)
        return [job.id for job in jobs]

    def no_job_is_lost_or_shared(run):
        done = [id for ids in run.results.values() for id in ids]
        left = DelayQueue(run.r, "shop:jobs").pending()
        assert len(done) == len(set(done)) and 2 - unsure(run) <= len(done) + left <= 2

    def two_jobs(r):
        DelayQueue(r, "shop:jobs").schedule_many([("a", 0, ""), ("b", 0, "")])

    return {"clients": crowd(work), "setup": two_jobs, "rules": no_job_is_lost_or_shared}


@race("crashes", "resends")
def work_on_a_stream():
    def one_order(r):
        ensure_group(r, KEY, "packers")
        r.xadd(KEY, {"order": 1}, id="1-0")

    def the_order_is_packed_once_or_still_owed(run):
        packed, owed = run.r.scard("shop:packed"), run.r.xpending(KEY, "packers")["pending"]
        [group] = run.r.xinfo_groups(KEY)
        assert packed <= 1 and (packed or owed or group["last-delivered-id"] == "0-0" and run.dead)

    clients = crowd(
        lambda r, name: Worker(
            r, KEY, "packers", name, lambda _: r.sadd("shop:packed", name)
        ).step()
    )
    return {"clients": clients, "setup": one_order, "rules": the_order_is_packed_once_or_still_owed}


@race()
def cache_aside():
    def read(r):
        with suppress(TimeoutError):
            cache.fetch(r, KEY, lambda: int(r.get("shop:table")), 60, jitter=0, wait_ms=3)

    def write(r):
        r.set("shop:table", 9)
        cache.invalidate(r, KEY)

    def nothing_stale_stays(run):
        assert "Cy" in run.dead or run.r.get(KEY) != "8"

    clients = {"Ana": read, "Bo": read, "Cy": write}
    return {"clients": clients, "setup": {"shop:table": 8}, "rules": nothing_stale_stays}


def limiter(algorithm):
    def two_get_in(run):
        assert 2 - unsure(run) <= wins(run) <= 2 + len(run.lapsed)

    clients = crowd(
        lambda r, _: Limiter(r, "shop:api", 2, 60_000, algorithm).hit("ana", 1000).allowed
    )
    return {"clients": clients, "rules": two_get_in, "always": every_key_has_a_ttl}


for algorithm in ("fixed", "sliding", "bucket"):
    RACES |= {f"{algorithm}-{f}": (lambda a=algorithm: limiter(a), f) for f in FAULTS}


@race("crashes", "resends")
def add_points():
    def each_event_counts_once(run):
        assert run.r.zscore(KEY, "mug") in ([None, 5, 10] if run.dead else [10])

    clients = crowd(
        lambda r, name: leaderboard.add_once(r, KEY, "2" if name == "Cy" else "1", {"mug": 5})
    )
    return {"clients": clients, "rules": each_event_counts_once}


@race()
def log_out_while_writing():
    def logged_in(r):
        r.hset(KEY, "user", "ana")
        r.expire(KEY, 60)

    def the_logout_holds(run):
        assert "Cy" in run.dead or not run.r.exists(KEY)

    clients = crowd(lambda r, name: sessions.update(r, KEY, name, "1", 60)) | {
        "Cy": lambda r: r.delete(KEY)
    }
    return {
        "clients": clients,
        "setup": logged_in,
        "rules": the_logout_holds,
        "always": every_key_has_a_ttl,
    }


@race("crashes", "resends")
def publish_posts():
    def the_two_newest_stay(run):
        assert run.dead or timeline.page(run.r, KEY, 5) == [3, 2]

    clients = crowd(lambda r, name: timeline.publish(r, KEY, NAMES.index(name) + 1, keep=2))
    return {
        "clients": clients,
        "rules": the_two_newest_stay,
        "always": lambda run: run.r.zcard(KEY) <= 2,
    }


@race("crashes", "resends")
def sign_in():
    day = date(2024, 2, 29)

    def both_bitmaps_agree(run):
        book = SignIns(run.r, "shop:in")
        by_year = [user for user in range(3) if book.count(user, day, day)]
        assert by_year == list(book.users_on_any([day])) and len(by_year) >= 3 - len(run.dead)

    noon = datetime(2024, 2, 29, 12, tzinfo=UTC)
    clients = crowd(lambda r, name: SignIns(r, "shop:in").record(NAMES.index(name), noon))
    return {"clients": clients, "rules": both_bitmaps_agree}


@race("crashes", "resends")
def switch_on_flags():
    needs, setting = dict(zip(NAMES, ["Ex", "E$", "Kh"], strict=True)), "notify-keyspace-events"

    def the_earlier_flags_stay_on(run):
        assert set("Kl") <= set(run.r.config_get(setting)[setting])

    clients = crowd(lambda r, name: ensure_flags(r, needs[name]))
    return {
        "clients": clients,
        "setup": lambda r: r.config_set(setting, "Kl"),
        "rules": the_earlier_flags_stay_on,
    }


@pytest.mark.parametrize("name", RACES)
def test_it_holds(shared_lab, name):
    options, fault = RACES[name]
    verdict = shared_lab.race(**options(), **FAULTS[fault]).judge()
    assert verdict, verdict.message
