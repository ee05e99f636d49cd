import os
import signal
import traceback
from contextlib import suppress

import pytest

import labsupport
from labsupport import LabError, wait_until
from labsupport.backends import Server, external, find_binary
from tests.kernels import START, kernel

pytestmark = pytest.mark.real


@pytest.fixture
def server(monkeypatch):
    """Stands for someone's own server. The lab is pointed at its database 3."""
    server = Server(find_binary().path)
    server.url = f"redis://:{server.password}@127.0.0.1:{server.port}/3"
    monkeypatch.setenv("LABSUPPORT_REDIS_URL", server.url)
    yield server
    server.close()


def refusal():
    with pytest.raises(LabError) as caught:
        labsupport.start()
    return "".join(traceback.format_exception(caught.value))


def test_it_cleans_up_its_own_keys_only(server, capsys):
    theirs = server.client(db=3)
    with labsupport.start() as lab:
        assert lab.backend == "external"
        lab.redis.mset({"shop:a": 1, b"shop:\xff": 1, "other": 2})
        (exercise := lab.exercise("stock.take")).check(exercise.reference)
        assert theirs.dbsize() == 4
        assert server.password not in f"{capsys.readouterr()} {lab} {lab.redis}"
    assert sorted(theirs.keys()) == [external.MARK, "other"]
    theirs.delete("other")
    labsupport.start().close()
    assert theirs.dbsize() == 0


def test_a_database_in_use_is_left_alone(server):
    (theirs := server.client(db=3)).set("shop:real", "precious")
    assert "not empty" in refusal()
    assert theirs.keys() == ["shop:real"]


@pytest.mark.parametrize(
    "command",
    [
        ["FLUSHALL"],
        [b"flushdb", "async"],
        ["CONFIG SET", "maxmemory", "1"],
        ["config", "rewrite"],
        ["SHUTDOWN"],
        ["SELECT", 0],
        ["SWAPDB", 0, 3],
        ["SCRIPT", "FLUSH"],
        ["ACL", "SETUSER", "default", "off"],
        ["COPY", "shop:a", "kept", "REPLACE", "DB", 0],
        ["EVAL", "return redis.call('FlushAll')", 0],
    ],
    ids=str,
)
def test_commands_that_reach_further_are_refused(server, command):
    server.client().set("kept", 1)
    with labsupport.start() as lab:
        with pytest.raises(LabError, match="is refused"):
            lab.client().execute_command(*command)
        with pytest.raises(LabError, match="is refused"):
            lab.redis.pipeline().set("shop:a", 1).execute_command(*command).execute()
        with pytest.raises(LabError, match="is refused"), lab.round_trips():
            lab.redis.execute_command(*command)
        assert not lab.redis.exists("shop:a")
    assert server.client().get("kept") == "1"


def test_a_second_kernel_is_told_who_holds_it_until_that_one_dies(server):
    def starts():
        with suppress(LabError), labsupport.start() as lab:
            return lab.redis.get("shop:a") is None

    with kernel() as first:
        first.run(f"{START}; {START}; r.set('shop:a', 1)")
        pid = first.manager.provisioner.pid
        assert f"process {pid}" in refusal()
        assert first.run("", "r.get('shop:a')") == "1"
        os.kill(pid, signal.SIGKILL)
        wait_until(starts)


def test_each_wrong_url_names_its_cause_and_not_the_password(server, monkeypatch):
    place = f"127.0.0.1:{server.port}"
    for url, cause in {
        f"redis://:hunter2@{place}/3": "password is wrong",
        f"redis://{place}/3": "password is wrong or missing",
        f"http://:hunter2@{place}": "not a Redis URL",
        f"redis://:hunter2@{place}/three": "not a Redis URL",
        f"redis://:hunter2#x@{place}/3": "not a Redis URL",
        place: "not a Redis URL",
        server.url + "99": "no database 399",
        server.url + "?colour=red": "colour",
    }.items():
        monkeypatch.setenv("LABSUPPORT_REDIS_URL", url)
        said = refusal()
        assert cause in said and "hunter2" not in said and server.password not in said


def test_a_server_that_is_gone_is_named(server):
    with labsupport.start() as lab:
        server.kill()
        with pytest.raises(LabError, match="Nothing answers for database 3"):
            lab.redis.ping()
    assert "Nothing answers for database 3" in refusal()


def test_a_server_that_is_too_old_is_refused(server, monkeypatch):
    monkeypatch.setattr("labsupport.backends.external.OLDEST", "99.0")
    assert "too old" in refusal()
    assert server.client(db=3).dbsize() == 0


def test_after_a_clean_close_a_shop_key_is_someone_elses(server):
    with labsupport.start() as lab:
        lab.redis.set("stray", 1)
    (theirs := server.client(db=3)).set("shop:real", "precious")
    assert "shop:" in refusal()
    assert theirs.get("shop:real") == "precious"


def test_a_service_with_one_database_is_told_to_use_0(real_lab, monkeypatch):
    server = real_lab.launch("databases 1")
    monkeypatch.setattr("labsupport.lab.lab._current", None)
    monkeypatch.delenv("LABSUPPORT_BACKEND")
    monkeypatch.setenv(
        "LABSUPPORT_REDIS_URL", f"redis://:{server.password}@127.0.0.1:{server.port}/9"
    )
    assert "/0" in refusal()
