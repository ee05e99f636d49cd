import inspect
import threading
from queue import SimpleQueue

import pytest
from redis.backoff import ConstantBackoff
from redis.retry import Retry

from labsupport import wait_until
from labsupport.recipes.listener import (
    FLAG_OF,
    SETTING,
    ConfigForbidden,
    Event,
    Listener,
    ensure_flags,
)


@pytest.fixture
def server(real_lab):
    return real_lab.launch('save ""')


def flags(r):
    return set(r.config_get(SETTING)[SETTING])


def hearing(r, event="set", keys="*", **options):
    listener, heard = Listener(r, **options), SimpleQueue()
    listener.on(event, keys)(heard.put)
    return listener, lambda: heard.get(timeout=20)


@pytest.mark.parametrize("decode", [True, False])
def test_each_handler_hears_its_own_topic(lab, decode):
    r = lab.client(decode_responses=decode)
    listener, next_event = hearing(r, "expired", "shop:hold:*")
    pushed = []
    listener.on("lpush")(pushed.append)
    listener.on("lpush", "shop:other")(pushed.append)
    with listener:
        r.lpush("shop:list", 1)
        for key in ("shop:login:1", "shop:hold:é"):
            r.set(key, 1, px=1)
            wait_until(lambda key=key: not r.exists(key))
        assert next_event() == Event("expired", "shop:hold:é", 0)
    assert pushed == [Event("lpush", "shop:list", 0)]


def test_a_handler_that_raises_stops_no_other(r, caplog):
    listener, heard = Listener(r), []
    listener.on("set")(lambda event: 1 / 0)
    listener.on("set")(heard.append)
    with listener:
        r.set("shop:a", 1)
        r.set("shop:b", 2)
        wait_until(lambda: len(heard) == 2)
    assert caplog.text.count("A handler failed") == 2


def test_it_stops_cleanly_and_can_start_again(r):
    threads = set(threading.enumerate())
    listener, next_event = hearing(r)
    for key in ("shop:a", "shop:b"):
        with listener:
            r.set(key, 1)
            assert next_event().key == key
        listener.stop()
        assert set(threading.enumerate()) <= threads
        wait_until(lambda: r.publish("__keyevent@0__:set", "nobody") == 0)


def test_a_handler_may_stop_the_listener(r, caplog):
    listener = Listener(r)
    listener.on("set")(lambda event: listener.stop())
    with listener:
        wait_until(lambda: r.publish("__keyevent@0__:set", "shop:a") == 0)
    assert not caplog.text


def test_misuse_is_refused(r):
    with pytest.raises(ValueError, match="expired"):
        Listener(r).on("expiry")
    with pytest.raises(ValueError):
        Listener(r, recheck=0)
    with pytest.raises(RuntimeError, match="no handlers"):
        Listener(r).start()
    with hearing(r)[0] as listener:
        with pytest.raises(RuntimeError, match="before"):
            listener.on("del")(print)
        with pytest.raises(RuntimeError, match="already"):
            listener.start()


def test_it_hears_its_own_database_or_all(server):
    own, next_own = hearing(server.client(db=10))
    every, next_any = hearing(server.client(), every_db=True)
    with own, every:
        server.client(db=3).set("shop:a", 1)
        server.client(db=10).set("shop:b", 1)
        assert [next_own().db, next_any().db, next_any().db] == [10, 3, 10]


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("decode", [True, False])
def test_flags_are_merged_and_not_set_needlessly(server, decode, protocol):
    r = server.client()
    r.config_set(SETTING, "Kl")
    ensure_flags(server.client(decode_responses=decode, protocol=protocol), "Ex")
    assert flags(r) == set("KlEx")
    r.config_set(SETTING, "KEA")
    r.config_resetstat()
    ensure_flags(r, "Ex$")
    assert "cmdstat_config|set" not in r.info("commandstats")


NEEDS = {"Ana": "Ex", "Bo": "E$"}


def merging(lab, names, rule, **faults):
    def the_earlier_flags_stay_on(run):
        assert set("Kl") <= flags(run.r) <= set("KlEx$")

    return lab.race(
        {name: lambda r, name=name: ensure_flags(r, NEEDS[name]) for name in names},
        setup=lambda r: r.config_set(SETTING, "Kl"),
        rules=[the_earlier_flags_stay_on, rule],
        **faults,
    ).check()


def every_survivor_has_its_flags(run):
    for name in run.results:
        assert set(NEEDS[name]) <= flags(run.r), f"the flags of {name} were overwritten"


@pytest.mark.parametrize("resends", [False, True])
def test_a_merge_survives_crashes_and_lost_replies(lab, resends):
    faults = {"crashes": True, "lost_replies": True, "resends": resends}
    assert merging(lab, ["Ana"], every_survivor_has_its_flags, **faults).status == "passed"


@pytest.mark.parametrize("resends", [False, True])
def test_two_merges_can_clash_and_one_recheck_mends_it(lab, resends):
    def after_a_recheck(run):
        for name in run.results:
            ensure_flags(run.r, NEEDS[name])
        every_survivor_has_its_flags(run)

    assert "overwritten" in merging(lab, NEEDS, every_survivor_has_its_flags).message
    faults = {"crashes": True, "lost_replies": True, "resends": resends}
    assert merging(lab, NEEDS, after_a_recheck, **faults).status == "passed"


@pytest.mark.parametrize(
    "retry", [None, Retry(ConstantBackoff(0.01), 2000)], ids=["plain", "retry"]
)
def test_it_hears_again_after_a_restart(server, retry):
    r = server.client()
    listener, next_event = hearing(server.client(retry=retry), recheck=3600)
    with listener:
        server.restart()
        wait_until(lambda: flags(r) == set("E$"))
        r.set("shop:a", 1)
        assert next_event().key == "shop:a"


def test_flags_that_another_program_overwrote_come_back(server):
    with hearing(r := server.client(), recheck=0.01)[0]:
        r.config_set(SETTING, "Kl")
        wait_until(lambda: flags(r) == set("KlE$"))


@pytest.mark.parametrize("config", ['rename-command CONFIG ""', ""], ids=["renamed", "acl"])
def test_forbidden_config_is_explained(real_lab, config):
    r = real_lab.launch(f"{SETTING} E$\n{config}").client()
    if not config:
        r.execute_command("ACL SETUSER default -config")
    with pytest.raises(ConfigForbidden, match=r"E\$ .* configure=False"):
        hearing(r)[0].start()
    listener, next_event = hearing(r, configure=False)
    with listener:
        r.set("shop:a", 1)
        assert next_event().key == "shop:a"


def test_it_listens_on_if_config_is_forbidden_later(server, caplog):
    listener, next_event = hearing(r := server.client(), recheck=0.01)
    with listener:
        r.execute_command("ACL SETUSER default -config")
        wait_until(lambda: "refuses CONFIG" in caplog.text)
        r.set("shop:a", 1)
        assert next_event().key == "shop:a"


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("decode", [True, False])
def test_a_binary_key_name_is_escaped(server, decode, protocol):
    r = server.client(decode_responses=decode, protocol=protocol)
    # Set after connecting: redis-py misreads its handshake if a health check falls inside it.
    for connection in [r.connection_pool.get_connection() for _ in range(2)]:
        connection.health_check_interval = 0.001
        r.connection_pool.release(connection)
    listener, next_event = hearing(r, keys=b"shop:*")
    with listener:
        wait_until(lambda: r.info("commandstats")["cmdstat_ping"]["calls"] > 20)
        r.set(b"shop:\xff", 1)
        assert next_event().key == r"shop:\xff"


@pytest.mark.parametrize(("before", "event"), [("KEAn", "keymiss"), ("KAn", "set")])
def test_a_flag_that_redis_does_not_report_is_kept(server, before, event):
    (r := server.client()).config_set(SETTING, before)
    other, next_new_key = hearing(r, "new", configure=False)
    with other, hearing(r, event)[0]:
        r.set("shop:a", 1)
        assert next_new_key().key == "shop:a"


def test_the_events_of_newer_servers(server):
    listener, next_event = hearing(r := server.client(), "hexpired")
    listener.on("json.*", flag="d")((heard := SimpleQueue()).put)
    with listener:
        assert flags(r) == set("Ehxd")
        r.publish("__keyevent@0__:json.set", "shop:b")
        assert heard.get(timeout=20) == Event("json.set", "shop:b", 0)
        if r.execute_command("COMMAND LIST", "FILTERBY", "PATTERN", "hpexpire"):
            r.hset("shop:a", mapping={"brief": 1, "lasting": 2})
            r.hpexpire("shop:a", 1, "brief")
        else:
            r.publish("__keyevent@0__:hexpired", "shop:a")
        assert next_event() == Event("hexpired", "shop:a", 0)


def test_a_flag_that_the_server_lacks_is_named(server):
    listener = Listener(server.client())
    listener.on("teleported", flag="?")(print)
    with pytest.raises(ValueError, match="lacks one of the flags E"):
        listener.start()


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_a_handler_that_would_not_run_is_refused_or_logged(r, never_runs, caplog):
    listener = Listener(r)
    if inspect.iscoroutinefunction(never_runs):
        with pytest.raises(TypeError, match="plain function"):
            listener.on("set")(never_runs)
    else:
        listener.on("set")(never_runs)
        with listener:
            r.set("shop:a", 1)
            wait_until(lambda: "plain function" in caplog.text)


def test_a_cluster_client_is_refused_as_it_would_hear_one_node(cluster):
    with pytest.raises(TypeError, match="each node"):
        Listener(cluster)


COMMANDS = """
GET nothing; SET s 1 EX 900; PERSIST s; INCR s; INCRBYFLOAT s 1; APPEND s 1; SETRANGE s 0 1;
SETBIT s 100 1; PFADD p a; COPY s c; RENAME c d; MOVE d 1; DEL s;
LPUSH l 1 2 3; RPUSH l 4 5 6; LPOP l; RPOP l; LINSERT l BEFORE 4 7; LSET l 0 8; LREM l 1 8;
LTRIM l 0 1; SORT l STORE o;
SADD t a b c; SREM t a; SPOP t; SINTERSTORE u t; SUNIONSTORE u t; SDIFFSTORE u t;
HSET h a 1; HINCRBY h a 1; HINCRBYFLOAT h a 1; HDEL h a;
ZADD z 1 a 2 b 3 c 4 d 5 e 6 f 7 g; ZINCRBY z 1 g; ZINTERSTORE y 1 z; ZUNIONSTORE y 1 z;
ZDIFFSTORE y 1 z; ZRANGESTORE y z 0 1; ZREM z a; ZPOPMIN z; ZPOPMAX z; ZREMRANGEBYSCORE z 3 3;
ZREMRANGEBYRANK z 0 0; ZREMRANGEBYLEX z - +;
XADD x 1 a 1; XADD x 2 a 1; XDEL x 1; XTRIM x MAXLEN 0; XSETID x 9;
XGROUP CREATE x g 0; XGROUP SETID x g 1; XGROUP CREATECONSUMER x g c; XGROUP DELCONSUMER x g c;
XGROUP DESTROY x g;
GEOADD e 0 0 a; GEORADIUS e 0 0 1 km STORE f; GEOSEARCHSTORE f e FROMMEMBER a BYRADIUS 1 km
"""


def test_the_table_of_events_agrees_with_the_server(server):
    r, found = server.client(), {}
    newer = ["hexpire", "hpersist", "hexpired", "overwritten", "type_changed"]
    known = {event: flag for event, flag in FLAG_OF.items() if event not in newer}
    with r.pubsub() as pubsub:
        pubsub.psubscribe("__keyevent@*", "end")
        assert pubsub.get_message(timeout=20) and pubsub.get_message(timeout=20)
        for flag in set(known.values()):
            r.flushall()
            r.config_set(SETTING, f"E{flag}")
            for command in COMMANDS.split(";"):
                r.execute_command(*command.split())
            r.restore("copy", 0, r.dump("p"))
            r.publish("end", "")
            while (channel := pubsub.get_message(timeout=20)["channel"]) != "end":
                found[channel.partition(":")[2]] = flag
    assert found | {"expired": "x", "evicted": "e"} == known
