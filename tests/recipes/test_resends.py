"""redis-py sends a command again if its reply is lost. No write may then count twice, or lie."""

import pytest
import redis

from labsupport.recipes import dedupe, delay_queue, leaderboard, lock, rate_limit, stock
from labsupport.recipes.delay_queue import DelayQueue
from labsupport.recipes.stream_worker import Worker
from labsupport.topologies import cluster_client

KEY = "shop:{a}"


def two_jobs(r):
    DelayQueue(r, KEY).schedule_many([("a", -2, ""), ("b", -1, "")])


def jobs_still_due(r):
    return len(DelayQueue(r, KEY).claim())


def limiter(r, algorithm):
    return rate_limit.Limiter(r, KEY, 5, 600_000, algorithm)


def two_entries(r):
    Worker(r, KEY, "packers", "ana", print)
    for order in (1, 2):
        r.xadd(KEY, {"order": order})


# Each has a set-up, a write, and a look at the server with what it sees after one such write.
WRITES = {
    "reserve": (
        lambda r: r.set(KEY, 10),
        lambda r: stock.reserve(r, [(KEY, 3)]),
        (lambda r: r.get(KEY), "7"),
    ),
    "count": (None, lambda r: dedupe.count(r, KEY, 60), (lambda r: r.hget(KEY, "attempts"), "1")),
    "spend": (
        None,
        lambda r: rate_limit.spend(r, KEY, 0, 2, 60_000),
        (lambda r: rate_limit.spend(r, KEY, 0, 2, 60_000), True),
    ),
    "fixed": (
        None,
        lambda r: limiter(r, "fixed").hit("ana", 0),
        (lambda r: limiter(r, "fixed").hit("ana", 0).remaining, 3),
    ),
    "bucket": (
        None,
        lambda r: limiter(r, "bucket").hit("ana", 0),
        (lambda r: limiter(r, "bucket").hit("ana", 0).remaining, 3),
    ),
    "release": (
        lambda r: r.set(KEY, "token"),
        lambda r: lock.release(r, KEY, "token"),
        (lambda r: r.get(KEY), None),
    ),
    "record_best": (
        None,
        lambda r: leaderboard.record_best(r, KEY, "ana", 3),
        (lambda r: r.zscore(KEY, "ana"), 3),
    ),
    "add_once": (
        None,
        lambda r: leaderboard.add_once(r, KEY, "1", {"ana": 3}),
        (lambda r: r.zscore(KEY, "ana"), 3),
    ),
    "bare claim": (
        lambda r: r.zadd(KEY, {"a": 1, "b": 2}),
        lambda r: delay_queue.claim(r, KEY, 5, 30, 1),
        (lambda r: r.zscore(KEY, "b"), 2),
    ),
    "schedule": (None, lambda r: DelayQueue(r, KEY).schedule("a", -1), (jobs_still_due, 1)),
    "claim": (two_jobs, lambda r: DelayQueue(r, KEY).claim(1), (jobs_still_due, 1)),
    "cancel": (two_jobs, lambda r: DelayQueue(r, KEY).cancel("a"), (jobs_still_due, 1)),
    "step": (
        two_entries,
        lambda r: Worker(r, KEY, "packers", "ana", print).step(),
        (lambda r: r.xpending(KEY, "packers")["pending"], 1),
    ),
}


def lose_one_reply(monkeypatch):
    """The next script or ZADD runs, and then its connection breaks."""
    send, read = redis.Connection.send_command, redis.Connection.read_response
    doomed, lost = set(), []

    def send_command(connection, *args, **options):
        send(connection, *args, **options)
        is_tidying = "DELCONSUMER" in str(args)
        if args[0] in ("EVAL", "EVALSHA", "ZADD") and not (lost or is_tidying):
            doomed.add(connection)

    def read_response(connection, *args, **options):
        is_doomed = connection in doomed
        doomed.clear()
        reply = read(connection, *args, **options)
        if is_doomed:
            lost.append(reply)
            connection.disconnect()
            raise redis.ConnectionError("the reply was lost")
        return reply

    monkeypatch.setattr(redis.Connection, "send_command", send_command)
    monkeypatch.setattr(redis.Connection, "read_response", read_response)


@pytest.fixture(params=["one server", "cluster"])
def default_client(request):
    if request.param == "cluster":
        request.getfixturevalue("cluster")
        client = cluster_client(request.getfixturevalue("cluster_nodes"))
    else:
        client = redis.Redis(**request.getfixturevalue("real_lab").launch().options)
    with client:
        yield client


def test_a_default_client_does_resend(default_client, monkeypatch):
    lose_one_reply(monkeypatch)
    assert default_client.eval("return redis.call('INCR', KEYS[1])", 1, KEY) == 2


@pytest.mark.parametrize("name", WRITES)
def test_a_write_is_sent_once_and_the_error_reaches_the_caller(default_client, monkeypatch, name):
    setup, write, (look, wanted) = WRITES[name]
    if setup:
        setup(default_client)
    lose_one_reply(monkeypatch)
    with pytest.raises(redis.ConnectionError, match="the reply was lost"):
        write(default_client)
    assert look(default_client) == wanted
