import sys

import pytest
import redis

import labsupport
from labsupport import LabError
from tests.kernels import START, kernel


@pytest.fixture
def empty_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    return tmp_path


def test_without_a_server_it_is_fake_and_redis_url_is_not_read(empty_path, monkeypatch, capsys):
    monkeypatch.setenv("REDIS_URL", "never a URL")
    with labsupport.start() as lab:
        assert lab.backend == "fake" and isinstance(lab.redis, redis.Redis)
        lab.redis.set("shop:a", 1)
        assert lab.client().get("shop:a") == "1"
        with pytest.raises(LabError, match="needs a real server"):
            lab.launch()
    [line] = capsys.readouterr().out.splitlines()
    assert ("Windows" if sys.platform == "win32" else "no redis-server on PATH") in line


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a shell script")
def test_an_old_server_is_passed_over(empty_path, monkeypatch):
    (old := empty_path / "redis-server").write_text("#!/bin/sh\necho Redis server v=6.0.16")
    old.chmod(0o700)
    with labsupport.start() as lab:
        assert lab.backend == "fake" and "6.0.16 is too old" in repr(lab)
    monkeypatch.setenv("LABSUPPORT_BACKEND", "private")
    with pytest.raises(LabError, match="6.0.16 is too old"):
        labsupport.start()


def test_two_settings_that_disagree_are_refused(monkeypatch):
    monkeypatch.setenv("LABSUPPORT_BACKEND", "fake")
    monkeypatch.setenv("LABSUPPORT_REDIS_URL", "anything")
    with pytest.raises(LabError, match="Unset one"):
        labsupport.start()


@pytest.mark.parametrize("command", ["INFO", "PFCOUNT shop:a", "CONFIG GET save", "HTTL shop:a"])
def test_fakeredis_does_not_answer_where_it_differs(empty_path, command):
    with labsupport.start() as lab, pytest.raises(LabError, match="To get a real server"):
        lab.redis.execute_command(*command.split())


def test_a_cell_for_a_real_server_runs_only_there(backend):
    with kernel() as k:
        k.run(f"{START}; ran = False")
        assert k.run("%%real_server\nran = True", "ran") == (backend == "private")


def test_a_closed_lab_says_so(lab):
    exercise = lab.exercise("stock.take")
    lab.close()
    for use in (lab.redis.ping, lab.client, lambda: exercise.check(exercise.reference)):
        with pytest.raises(LabError, match="closed"):
            use()


def test_a_script_can_read_the_error_that_pcall_caught(r):
    r.rpush("shop:list", 1)
    script = "return string.sub(redis.pcall('GET', KEYS[1]).err, 1, 9)"
    assert r.eval(script, 1, "shop:list") == "WRONGTYPE"
