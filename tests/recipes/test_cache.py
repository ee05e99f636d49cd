import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from itertools import count
from subprocess import PIPE
from unittest.mock import Mock

import pytest

from labsupport import pause, wait_until
from labsupport.recipes.cache import LOADING, fetch, invalidate, jittered_ms

KEY = "shop:price:mug"


@pytest.fixture
def db(tmp_path):
    path = tmp_path / "shop.db"
    with closing(
        sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
    ) as db:
        db.executescript("""
            PRAGMA synchronous = OFF;
            CREATE TABLE prices (price); INSERT INTO prices VALUES (8);
            CREATE TABLE loads (pid);""")
        yield db


def price(db):
    return db.execute("SELECT price FROM prices").fetchone()[0]


@pytest.mark.parametrize("decoding", [True, False])
@pytest.mark.parametrize("value", [None, 0, "", [], False, "loading:x", {"name": "Zoë"}])
def test_any_value_is_loaded_once(lab, decoding, value):
    r, load = lab.client(decode_responses=decoding), Mock(return_value=value)
    assert [fetch(r, KEY, load, 300) for _ in range(100)] == [value] * 100
    assert load.call_count == 1
    assert 0 < r.ttl(KEY) <= 30 if value is None else 200 < r.ttl(KEY) <= 300


def test_a_miss_and_a_hit_give_the_same_types(r):
    assert [fetch(r, KEY, lambda: (1, "a"), 60) for _ in range(2)] == [[1, "a"]] * 2


def test_a_hit_is_one_read(lab, r):
    fetch(r, KEY, lambda: 8, 60)
    with lab.round_trips() as trips:
        fetch(r, KEY, lambda: 9, 60)
    assert [trip[0][0] for trip in trips] == ["GET"]


def test_jitter_spreads_below_the_ttl():
    ttls = [jittered_ms(100, 0.2) for _ in range(1000)]
    assert 80_000 <= min(ttls) < 82_000 and 98_000 < max(ttls) <= 100_000
    assert jittered_ms(100, 0) == 100_000


@pytest.mark.parametrize("bad", [-1, 1.5, True])
@pytest.mark.parametrize(
    "name", ["ttl_seconds", "missing_ttl_seconds", "lease_ms", "wait_ms", "jitter"]
)
def test_a_bad_argument_writes_nothing(r, name, bad):
    with pytest.raises(ValueError):
        fetch(r, KEY, lambda: 8, **{"ttl_seconds": 60, name: bad})
    assert r.keys() == []


@pytest.mark.parametrize("load", [Mock(side_effect=TypeError), object])
def test_a_failed_load_lets_the_next_caller_try(r, load):
    with pytest.raises(TypeError):
        fetch(r, KEY, load, 60)
    assert r.keys() == []


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_a_loader_that_has_not_run_stores_nothing(r, never_runs):
    with pytest.raises(TypeError, match="coroutine|generator"):
        fetch(r, KEY, never_runs, 60)
    assert r.keys() == []


def test_a_waiter_gives_up_or_outwaits_a_dead_loader(r):
    r.set(KEY, LOADING + "dead", ex=60)
    with pytest.raises(TimeoutError):
        fetch(r, KEY, lambda: 8, 60, wait_ms=5)
    r.pexpire(KEY, 20)
    assert fetch(r, KEY, lambda: 8, 60) == 8


READER = """
import os, sqlite3, sys, redis
from labsupport.recipes.cache import fetch

r, db = redis.Redis.from_url(input()), sqlite3.connect(sys.argv[1], 30, isolation_level=None)

def load():
    db.execute("INSERT INTO loads VALUES (?)", [os.getpid()])
    input()  # until the test lets the query finish
    return db.execute("SELECT price FROM prices").fetchone()[0]

print(fetch(r, "shop:price:mug", load, 60, lease_ms=120_000, wait_ms=120_000))
"""


@pytest.mark.parametrize("killed", [False, True])
def test_one_loader_among_processes(real_lab, db, tmp_path, killed):
    server = real_lab.launch()
    r = server.client()
    command = [sys.executable, "-c", READER, tmp_path / "shop.db"]
    with ExitStack() as stack:
        readers = []
        for _ in range(4):
            reader = subprocess.Popen(command, 1, stdin=PIPE, stdout=PIPE, text=True)
            readers.append(stack.enter_context(reader))
            stack.callback(reader.kill)
            print(f"redis://:{server.password}@{server.host}:{server.port}", file=reader.stdin)
        wait_until(lambda: sum(c["cmd"] in ("get", "set") for c in r.client_list()) == 4, 60)
        (pid,) = wait_until(lambda: db.execute("SELECT pid FROM loads").fetchone())
        if killed:
            readers.remove(loader := next(reader for reader in readers if reader.pid == pid))
            loader.kill()
            r.pexpire(KEY, 1)
        for reader in readers:
            print(file=reader.stdin)
        assert {reader.stdout.read() for reader in readers} == {"8\n"}
    assert db.execute("SELECT count(*) FROM loads").fetchone() == (1 + killed,)


FAULTS = {
    "crashes": {"crashes": True},
    "lapses": {"lapses": KEY},
    "lost replies": {"lost_replies": True},
    "resends": {"lost_replies": True, "resends": True},
}


@pytest.mark.slow
@pytest.mark.parametrize("faults", FAULTS)
@pytest.mark.parametrize("rival", ["reader", "writer"])
def test_every_order(lab, db, faults, rival, monkeypatch):
    clock, loads = threading.local(), []
    # A second passes at each look at the clock, so that a waiter looks twice and then gives up.
    ticking = Mock(monotonic=lambda: next(clock.ticks))
    monkeypatch.setattr("labsupport.recipes.cache.time", ticking)

    def setup(r):
        loads.clear()
        db.execute("UPDATE prices SET price = 8")

    def load():
        pause("SELECT")
        loads.append(found := price(db))
        return found

    def reader(r):
        clock.ticks = count()
        with suppress(TimeoutError):
            return fetch(r, KEY, load, 60, lease_ms=60_000, wait_ms=1500)

    def writer(r):
        pause("UPDATE")
        db.execute("UPDATE prices SET price = 9")
        invalidate(r, KEY)

    def nothing_stale_stays(run):
        cached = run.r.get(KEY) or LOADING
        assert "Bo" in run.dead or cached.startswith(LOADING) or cached == str(price(db))
        assert run.r.pttl(KEY) != -1

    def one_loader(run):
        assert rival == "writer" or len(loads) <= 1 + len(run.lapsed)

    clients = {"Ana": reader, "Bo": reader if rival == "reader" else writer}
    race = lab.race(clients, setup=setup, rules=[nothing_stale_stays, one_loader], **FAULTS[faults])
    assert (verdict := race.check()).status == "passed", verdict.message


def test_on_a_cluster(cluster):
    load = Mock(return_value=8)
    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(lambda _: fetch(cluster, KEY, load, 60), range(20))) == {8}
    invalidate(cluster, KEY)
    assert load.call_count == 1 and fetch(cluster, KEY, lambda: 9, 60) == 9
