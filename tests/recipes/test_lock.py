import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import count
from time import monotonic

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from labsupport import pause, wait_until
from labsupport.recipes import lock
from labsupport.recipes.lock import LeaseLost, LockTimeout, acquire, hold, release, renew

KEY = "shop:lock:{mug}"
LINE, STATE = f"{KEY}:line", f"{KEY}:state"
LONG_MS = 60_000  # a lease or a wait that no test reaches the end of


@pytest.fixture
def threads():
    with ThreadPoolExecutor(8) as threads:
        yield threads


@pytest.fixture
def patient(monkeypatch):
    """A waiter keeps its place, however long a busy machine holds it up."""
    assert (silence := f"> {lock.SILENCE_MS} ") in lock.ENTER
    monkeypatch.setattr(lock, "ENTER", lock.ENTER.replace(silence, f"> {LONG_MS} "))


@pytest.fixture
def naps(monkeypatch):
    """The waits that the renewing thread asks for. Each is cut short."""
    asked = []

    class Hurried(threading.Event):
        def wait(self, seconds):
            asked.append(seconds)
            return super().wait(0.002)

    monkeypatch.setattr(lock, "Event", Hurried)
    return asked


def fence_of_a_turn(r, key=KEY, lease_ms=LONG_MS, wait_ms=LONG_MS):
    with hold(r, key, lease_ms, wait_ms) as lease:
        return lease.fence


def join_line(threads, r):
    last = r.lindex(LINE, -1)
    waiter = threads.submit(fence_of_a_turn, r)
    wait_until(lambda: r.lindex(LINE, -1) != last)
    return waiter


@pytest.mark.parametrize("decoding", [True, False])
def test_the_bare_lock_obeys_only_its_holder(lab, decoding):
    r = lab.client(decode_responses=decoding)
    token = acquire(r, KEY, 10_000)
    assert acquire(r, KEY, 10_000) is None
    assert not renew(r, KEY, "other", 60_000) and not release(r, KEY, "other")
    assert renew(r, KEY, token, 60_000) and r.pttl(KEY) > 10_000
    assert release(r, KEY, token) and not r.exists(KEY)


@pytest.mark.parametrize("decoding", [True, False])
def test_a_resent_acquire_knows_its_own_token(lab, r, decoding):
    flaky = lab.flaky_client("SET", retry=Retry(NoBackoff(), 1), decode_responses=decoding)
    assert acquire(flaky, KEY, 10_000) == r.get(KEY) is not None


@pytest.mark.parametrize("bad", [0, -1, 1.5, True, "5", None])
def test_a_bad_lease_writes_nothing(r, bad):
    for call in (acquire, partial(renew, token="t"), fence_of_a_turn):
        with pytest.raises(ValueError, match="lease_ms"):
            call(r, KEY, lease_ms=bad)
    with pytest.raises(ValueError, match="wait_ms"):
        fence_of_a_turn(r, wait_ms=-1)
    assert r.keys() == []


@pytest.mark.parametrize("decoding", [True, False])
def test_waiters_are_served_in_order_and_nobody_barges(lab, threads, patient, decoding):
    r = lab.client(decode_responses=decoding)
    with hold(r, KEY, LONG_MS):
        waiters = [join_line(threads, r) for _ in range(5)]
        assert all(r.ttl(key) > 0 for key in r.keys("*"))
    latecomer = fence_of_a_turn(r)
    fences = [*(waiter.result() for waiter in waiters), latecomer]
    assert fences == sorted(set(fences))
    assert -1 not in [r.ttl(key) for key in r.keys("*")]
    assert r.hlen(STATE) == 1


def test_a_waiter_is_woken_without_polling(lab, threads, monkeypatch):
    monkeypatch.setattr(lock, "BEAT_MS", LONG_MS)
    r = lab.client(socket_timeout=None)

    def trips_of_a_turn():
        with lab.round_trips() as trips:
            fence_of_a_turn(r)
        return [[command[0] for command in trip] for trip in trips]

    fence_of_a_turn(r)  # loads the scripts
    with hold(r, KEY, LONG_MS):
        waiter = threads.submit(trips_of_a_turn)
        wait_until(lambda: r.llen(LINE))
    assert waiter.result(timeout=30) == [["EVALSHA"], ["BLPOP", "EVAL"], ["EVALSHA"]]


def test_a_wait_does_not_use_up_the_lease(lab, threads, monkeypatch):
    monkeypatch.setattr(lock, "BEAT_MS", LONG_MS)
    r = lab.client(socket_timeout=None)

    def lease_of_a_turn():
        with hold(r, KEY, LONG_MS, LONG_MS) as lease:
            return lease, monotonic()

    with hold(r, KEY, LONG_MS):
        began, waiter = monotonic(), threads.submit(lease_of_a_turn)
        wait_until(lambda: r.llen(LINE))
        queued = monotonic()
        # The lease errs on the early side by the time that it took to join, so outwait that.
        wait_until(lambda: monotonic() - queued > queued - began + 0.01)
    lease, entered = waiter.result()
    assert queued < lease.ends - LONG_MS / 1000 <= entered


@pytest.mark.parametrize("wait_ms", [0, 1, 30])
def test_a_waiter_that_gives_up_leaves_the_line(r, wait_ms):
    with hold(r, KEY), pytest.raises(LockTimeout):
        fence_of_a_turn(r, wait_ms=wait_ms)
    assert not r.exists(LINE) and r.hkeys(STATE) == ["fence"]


def test_a_fence_rises_after_its_hash_is_forgotten(r):
    first = fence_of_a_turn(r)
    assert 0 < r.pexpiretime(STATE) - first / 1000 <= lock.KEEP_MS + 1
    r.delete(STATE)
    wait_until(lambda: r.time()[0] * 10**6 + r.time()[1] > first)
    assert fence_of_a_turn(r) > first


def test_a_fence_rises_and_is_kept_if_the_clock_goes_back(r):
    tomorrow = fence_of_a_turn(r) + 86_400 * 10**6
    r.hset(STATE, "fence", tomorrow)
    assert [fence_of_a_turn(r), fence_of_a_turn(r)] == [tomorrow + 1, tomorrow + 2]
    assert r.ttl(STATE) > 86_400


@pytest.mark.slow
@pytest.mark.parametrize("locks", [1, 120])
def test_a_crowd_of_waiters_leaves_connections_for_the_holder(real_lab, patient, locks):
    def wait_and_look(key):
        with hold(r, key, LONG_MS, LONG_MS):
            return holding.is_set()

    server, holding = real_lab.launch(), threading.Event()
    keys = [f"shop:lock:{{{n % locks}}}" for n in range(120)]
    with redis.Redis(**server.options) as r, ThreadPoolExecutor(120) as crowd:
        observer = server.client()
        with ExitStack() as held:
            for key in set(keys[1:]) - {keys[0]}:
                held.enter_context(hold(r, key, LONG_MS))
            lease = held.enter_context(hold(r, keys[0], 3000, renewing=True))
            holding.set()
            waiters = [crowd.submit(wait_and_look, key) for key in keys]
            wait_until(lambda: sum(observer.llen(f"{key}:line") for key in set(keys)) == 120)
            ends = lease.ends
            wait_until(lambda: lease.ends > ends)
            assert observer.info("clients")["blocked_clients"] <= 25
            holding.clear()
        assert not any(waiter.result() for waiter in waiters)


def test_a_release_waits_for_a_full_pool(lab):
    r = lab.client(max_connections=1)
    with hold(r, KEY):
        threading.Timer(
            0.05, r.connection_pool.release, [r.connection_pool.get_connection()]
        ).start()
    assert not r.exists(KEY)


def test_a_waiter_keeps_within_a_short_socket_timeout(real_lab):
    r = real_lab.client(socket_timeout=0.45)
    with hold(r, KEY), pytest.raises(LockTimeout):
        fence_of_a_turn(r, wait_ms=600)


@pytest.mark.slow
def test_a_release_and_its_wake_up_may_both_lose_their_replies(real_lab, threads, monkeypatch):
    def lose_the_reply(*args):
        if threading.current_thread() is not holder:
            return send(*args)
        send(*args)
        waiter.result()
        raise redis.ConnectionError

    monkeypatch.setattr(lock, "BEAT_MS", 2000)
    r, send, holder = real_lab.redis, lock._send_once, threading.current_thread()
    fence_of_a_turn(r)  # loads the scripts
    with hold(r, KEY, LONG_MS):
        waiter = join_line(threads, real_lab.flaky_client("BLPOP", retry=Retry(NoBackoff(), 1)))
        wait_until(lambda: r.info("clients")["blocked_clients"])
        monkeypatch.setattr(lock, "_send_once", lose_the_reply)
    assert waiter.done() and not r.exists(KEY)


def test_a_dead_holder_is_outwaited(r):
    acquire(r, KEY, 50)
    assert fence_of_a_turn(r)


@pytest.mark.real
@pytest.mark.slow
def test_a_killed_waiter_loses_its_place(real_lab, threads):
    server = real_lab.launch()
    r = server.client()
    code = "import redis; from labsupport.recipes.lock import hold\n"
    code += f"with hold(redis.Redis.from_url(input()), {KEY!r}, 60_000, 60_000): pass"
    url = f"redis://:{server.password}@{server.host}:{server.port}\n"
    with hold(r, KEY, LONG_MS):
        with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE) as child:
            try:
                child.stdin.write(url.encode())
                child.stdin.close()
                wait_until(lambda: r.llen(LINE), 60)
            finally:
                child.kill()
        behind = join_line(threads, r)
    assert behind.result()
    assert not r.exists(LINE) and r.hkeys(STATE) == ["fence"]


def test_a_lost_lease_is_reported_and_the_next_holder_keeps_the_lock(r):
    with pytest.raises(LeaseLost), hold(r, KEY, lease_ms=20) as lease:
        token = wait_until(lambda: acquire(r, KEY, 10_000))
        wait_until(lambda: lease.lost)
    assert r.get(KEY) == token


def test_an_error_in_the_block_releases_and_is_not_masked(r):
    with pytest.raises(KeyError), hold(r, KEY):
        raise KeyError
    assert not r.exists(KEY)
    with pytest.raises(KeyError), hold(r, KEY):
        r.delete(KEY)
        raise KeyError


def test_renewal_outlives_an_error_and_stops_at_release(r, naps, monkeypatch):
    calls = count()

    def failing_once(*args):
        if next(calls) == 0:
            raise redis.ConnectionError
        return renew(*args)

    monkeypatch.setattr(lock, "renew", failing_once)
    with hold(r, KEY, LONG_MS, renewing=True) as lease:
        ours, servers = lease.ends, r.pexpiretime(KEY)
        wait_until(lambda: lease.ends > ours and r.pexpiretime(KEY) > servers)
        assert r.get(KEY) == lease.token and not lease.lost
    assert naps[:3] == [LONG_MS / 3000, LONG_MS / 30_000, LONG_MS / 3000]
    assert not [thread for thread in threading.enumerate() if KEY in thread.name]


def test_renewal_notices_a_new_holder(r, naps):
    with pytest.raises(LeaseLost), hold(r, KEY, LONG_MS, renewing=True) as lease:
        r.set(KEY, "other")
        wait_until(lambda: lease.lost)
    assert r.ttl(KEY) == -1


@pytest.mark.slow
@pytest.mark.parametrize(
    "faults",
    [
        {"crashes": True, "lapses": KEY},
        {"lost_replies": True},
        {"lost_replies": True, "resends": True},
    ],
    ids=["crashes", "lost replies", "resends"],
)
def test_every_order(lab, patient, monkeypatch, faults):
    clock, log = threading.local(), []
    # A second passes at each look at the clock, so that a wait has the same steps in each replay.
    monkeypatch.setattr(lock, "monotonic", lambda: next(clock.ticks))

    def worker(r, wait_ms=2500):
        clock.ticks = count()
        try:
            with hold(r, KEY, LONG_MS, wait_ms) as lease:
                log.append(("in", lease.fence))
                pause("works")
                log.append(("out", lease.fence))
        except (LockTimeout, LeaseLost) as error:
            return type(error)

    def turns_are_fenced_and_an_overlap_is_reported(run):
        fences = [fence for what, fence in log if what == "in"]
        assert fences == sorted(set(fences))
        if [what for what, _ in log[:2]] == ["in", "in"]:
            assert run.lapsed and (run.dead or LeaseLost in run.results.values())
        if not run.lapsed:
            assert LeaseLost not in run.results.values()

    def nothing_is_left_behind(run):
        assert run.dead or not run.r.exists(KEY, LINE)
        assert -1 not in [run.r.pttl(key) for key in run.r.keys("*")]

    rules = [turns_are_fenced_and_an_overlap_is_reported, nothing_is_left_behind]
    race = lab.race(
        {"Ana": worker, "Bo": partial(worker, wait_ms=0)},
        setup=lambda r: log.clear(),
        rules=rules,
        **faults,
    )
    assert (verdict := race.check()).status == "passed", verdict.message


@pytest.mark.parametrize("key", ["shop:lock:mug", KEY])
def test_on_a_cluster(cluster, threads, key):
    def add_one(_):
        with hold(cluster, key, LONG_MS, LONG_MS, renewing=True) as lease:
            cluster.set("shop:count", int(cluster.get("shop:count") or 0) + 1)
            return lease.fence

    assert len(set(threads.map(add_one, range(40)))) == 40
    assert int(cluster.get("shop:count")) == 40
