"""Keys that release 0.2.1's recipes wrote, read by today's."""

import json
from pathlib import Path

import pytest

from labsupport.recipes import cache, dedupe, leaderboard, lock
from labsupport.recipes.delay_queue import DelayQueue, Job
from labsupport.recipes.rate_limit import ALGORITHMS, Limiter
from labsupport.recipes.sessions import Sessions
from labsupport.recipes.stock import Stock

STORED = json.loads(Path(__file__).with_name("written_by_0.2.1.json").read_text(encoding="utf-8"))


@pytest.fixture(autouse=True)
def stored(r):
    write = {
        "string": r.set,
        "hash": lambda key, fields: r.hset(key, mapping=fields),
        "set": lambda key, members: r.sadd(key, *members),
        "zset": r.zadd,
    }
    for key, entry in STORED["keys"].items():
        write[entry["type"]](key, entry["value"])
        if entry["expires"]:
            r.expire(key, 600)


def test_jobs_in_every_state(r):
    queue = DelayQueue(r, "shop:unpaid")
    assert (queue.pending(), queue.dead_letters()) == (4, {"dead": "corrupt"})
    jobs = queue.claim()
    assert [job[:3] for job in jobs] == [("due", "café: 2", 1), ("retried", "second try", 2)]
    assert queue.ack(*jobs, Job(*STORED["running_job"])) == 3
    assert not queue.schedule("later", 0) and queue.pending() == 1


def test_a_session(r):
    sessions, token = Sessions(r, "shop:session"), STORED["session_token"]
    assert sessions.update(token, "theme", "dark")
    assert sessions.load(token) == {"user": "ana", "town": "Málaga", "theme": "dark"}
    sessions.log_out_everywhere("ana")
    assert sessions.load(token) is None


def test_reservations_in_every_state(r):
    shop = Stock(r)
    shop.receive("d1", [("mug", 10), ("thé", 5)])
    for state in ("held", "sold", "released"):
        assert shop.reserve(state, [("thé", 1), ("mug", 2)]).state == state
    assert shop.levels() == {"mug": (6, 2, 2), "thé": (3, 1, 1)}
    assert shop.release("held") and not shop.release("sold") and not shop.confirm("released")
    assert shop.levels() == {"mug": (8, 0, 2), "thé": (4, 0, 1)}


def test_a_fence_goes_on_rising_and_its_hash_gets_a_ttl(r):
    [state] = r.keys("shop:lock:*")
    last = int(r.hget(state, "fence"))
    with lock.hold(r, "shop:lock:mug") as lease:
        assert lease.fence > last == 3
    assert r.ttl(state) > 0


def test_counted_events_stay_counted(r):
    assert not leaderboard.add_once(r, "shop:sold", "order-1", {"mug": 2})
    assert leaderboard.add_once(r, "shop:sold", "order-2", {"mug": 1})
    assert not leaderboard.add_once(r, "shop:sold", "order-1", {"mug": 2})
    assert r.zscore("shop:sold", "mug") == 3


def test_results_counts_and_quotas(r):
    assert dedupe.once(r, "shop:pay:1", list, 30, 60, fingerprint=("mug", 3)) == {"receipt": 7}
    assert dedupe.count(r, "shop:attempts", 600) == 2
    assert cache.fetch(r, "shop:user:7", list, 60) == {"name": "Zoë"}
    for algorithm in ALGORITHMS:
        assert Limiter(r, "shop:limit", 3, 600_000, algorithm).hit("ana", 1000).remaining == 1
