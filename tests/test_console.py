"""The `%%redis` cell, against redis-cli itself."""

import os
import re
import shutil
import subprocess

import pytest

from labsupport import Lab, LabError
from labsupport.backends import find_binary
from labsupport.lab.console import converse

# Every version must answer alike. Redis 7.0 prints a score of 0.1 with 17 digits, unlike 8.0.
TOUR = r"""
PING
set shop:a OK
GET shop:a
MGET shop:a shop:none
GETRANGE shop:a 0 -1
SET shop:a again GET
SET shop:a get
SET shop:a b NX
TYPE shop:a
TYPE shop:none
SET shop:b "two\nlines\t\x00\xff \"quoted\" back\\slash"
GET shop:b
SET shop:b 'it\'s a \n'
GET shop:b
SET shop:b back\slash#1
GET shop:b
SET shop:b café
GET shop:b
SET shop:b ""
GET shop:b
SET shop:b a"b c"
GET shop:b
INCR shop:b
INCRBYFLOAT shop:f 1.5
LPUSH shop:b x
GET
RPUSH shop:l OK list 3 4 5 6 7 8 9 10 11
LRANGE shop:l 0 -1
LRANGE shop:none 0 -1
LMOVE shop:l shop:m LEFT LEFT
HSET shop:h state none
HGETALL shop:h
HGETALL shop:none
SADD shop:s set
SMEMBERS shop:s
SISMEMBER shop:s set
SPOP shop:s
ZADD shop:z 1 a 2.5 b inf c 0.30000000000000004 d
ZRANGE shop:z 0 -1 WITHSCORES
ZSCORE shop:z b
ZPOPMIN shop:z
XADD shop:x 1-1 item mug
XRANGE shop:x - +
XREAD STREAMS shop:x 0
BLPOP shop:none 0.01
MULTI
SET shop:a OK
GET shop:a
INCR shop:a
TYPE shop:a
MGET shop:a shop:a
EXEC
MULTI
GET
EXEC
EXEC
MULTI
MULTI
GET shop:a
DISCARD
GET shop:a
WATCH shop:a
SET shop:a 1
MULTI
GET shop:a
EXEC
EVAL "return {1, 'OK', {2, false}, {}}" 0
EVAL "return redis.call('SET', KEYS[1], 1)" 1 shop:a
EVAL "return redis.error_reply('SHORT of mugs')" 0
EVAL "return 'none'" 0
EVALSHA ffffffffffffffffffffffffffffffffffffffff 0
SETBIT shop:bits 2 1
SETBIT shop:bits 85 1
GET shop:bits
""".lstrip()
ERROR_WORDS = re.compile(r"(\(error\) [A-Z]+) .*")


@pytest.fixture
def typed(lab, capsys):
    def replies(cell, client=lab.redis):
        capsys.readouterr()
        converse(client.connection_pool, cell)
        return [line for line in capsys.readouterr().out.splitlines() if line[:2] != "> "]

    return replies


@pytest.mark.real
def test_it_prints_what_redis_cli_prints(typed, lab):
    program = shutil.which("redis-cli") or shutil.which("valkey-cli")
    if not program:
        pytest.skip("needs redis-cli")
    with Lab("private", find_binary()) as other:
        server = other.launch('save ""')
        version = server.client().info("server")["redis_version"]
        command = [program, "--no-raw", "-h", server.host, "-p", str(server.port)]
        env = os.environ | {"REDISCLI_AUTH": server.password}
        cli = subprocess.run(command, input=TOUR, env=env, capture_output=True, encoding="utf-8")
    # redis-cli adds the time that a slow command took.
    ours, theirs = typed(TOUR), re.sub(r"(?m)^\([\d.]+s\)\n", "", cli.stdout).splitlines()
    if lab.backend == "fake" and not version.startswith("7.0."):
        # fakeredis words its errors as 7.0 does. With another server, only their codes must agree.
        ours, theirs = ([ERROR_WORDS.sub(r"\1", line) for line in side] for side in (ours, theirs))
    assert ours == theirs


def test_each_command_is_echoed_and_comments_are_not(lab, capsys):
    capsys.readouterr()
    converse(lab.redis.connection_pool, "\n# a comment\n  SET shop:a OK \r\n\nGET shop:a")
    assert capsys.readouterr().out == '> SET shop:a OK\nOK\n> GET shop:a\n"OK"\n'


@pytest.mark.parametrize(
    "line",
    ['SET shop:b "open', "SET shop:b it's", 'SET shop:b "a"b', '""', "subscribe x", "HELLO 3"],
)
def test_a_line_that_cannot_run_stops_the_cell_before_anything_is_sent(typed, r, line):
    with pytest.raises(LabError):
        typed(f"SET shop:a 1\n{line}")
    assert not r.exists("shop:a")


def test_an_open_transaction_ends_with_the_cell_and_says_so(typed, r):
    assert "discarded" in typed("MULTI\nSET shop:a 1")[-1]
    assert typed("GET shop:a") == ["(nil)"]
    assert r.get("shop:a") is None


def test_select_does_not_move_the_lessons_client(typed, r):
    typed("SELECT 3\nSET shop:a 1")
    assert r.get("shop:a") is None


@pytest.mark.parametrize("line", ["blpop shop:q 0", "XREAD BLOCK 0 STREAMS shop:x $"])
def test_a_wait_without_end_is_refused(typed, line):
    with pytest.raises(LabError, match="for ever"):
        typed(line)


def test_a_command_that_blocks_too_long_names_the_way_out(real_lab):
    with pytest.raises(LabError, match="shorter timeout"):
        converse(real_lab.client(socket_timeout=0.5).connection_pool, "BLPOP shop:none 30")


def test_info_is_plain_text_or_refused(typed, lab):
    first = typed("INFO server")[0]
    assert "needs a real server" in first if lab.backend == "fake" else first == "# Server"


def test_a_wrong_password_is_a_reply_like_any_other(real_lab, capsys):
    converse(real_lab.redis.connection_pool, "AUTH wrong\nPING")
    assert re.search(r"\(error\) WRONGPASS .*\n> PING\nPONG", capsys.readouterr().out)
