import asyncio
from functools import partial

import pytest
import redis

from labsupport.display import keys
from labsupport.display.keys import MOST, KeyBrowser
from labsupport.race.snapshot import read_keys


@pytest.fixture
def browse(lab, monkeypatch):
    monkeypatch.setattr(keys, "INTERVAL", 0.005)
    return partial(KeyBrowser, partial(read_keys, lab.client(decode_responses=False)))


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


def test_it_shows_each_kind_of_key(lab, r, capsys):
    r.set("shop:a", "café")
    r.hset("shop:b", mapping={"mug": 2})
    r.rpush("shop:c", "y", "x")
    r.sadd("shop:d", "y", "x")
    r.zadd("shop:e", {"x": 1.5})
    r.setbit("shop:f", 8, 1)
    r.set("elsewhere", 1)
    capsys.readouterr()
    lab.browse()
    assert [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()] == [
        "Key Type Value TTL",
        "shop:a string café none",
        "shop:b hash {mug: 2} none",
        "shop:c list [y, x] none",
        "shop:d set {x, y} none",
        "shop:e zset {x: 1.5} none",
        r"shop:f string \x00\x80 none",
    ]


def test_values_are_escaped_and_what_is_left_out_is_marked(browse, r):
    r.mset({"shop:<i>": "<b>\n", "shop:long": "x" * 10_000})
    r.mset({f"shop:many:{n}": n for n in range(MOST)})
    shown = browse("shop:*").panel.value
    assert "shop:&lt;i&gt;" in shown and r"&lt;b&gt;\n" in shown and "x…" in shown
    assert shown.count("<tr") == 1 + MOST and "Narrow the pattern" in shown


def test_a_new_pattern_is_drawn_at_once_and_an_empty_one_matches_all(browse, r):
    r.set("shop:a", 1)
    browser = browse("shop:b*")
    assert "No key matches" in browser.panel.value
    browser.pattern.value = ""
    assert "shop:a" in browser.panel.value


def test_it_follows_a_key_until_it_expires(browse, r):
    async def watch():
        browser = browse("shop:*")
        r.set("shop:hold", "ana", ex=1000)
        await until(lambda: " s</td>" in browser.panel.value)
        r.pexpire("shop:hold", 1)
        await until(lambda: "No key matches" in browser.panel.value)

    asyncio.run(watch())


def test_it_can_be_paused_and_resumed_but_not_reopened(browse, r):
    async def watch():
        browser = browse("shop:*")
        browser.live.value = False
        r.set("shop:a", 1)
        await asyncio.sleep(0.05)
        assert "shop:a" not in browser.panel.value
        browser.live.value = True
        assert "shop:a" in browser.panel.value
        browser.close()
        assert browser.timer.cancelled() and browser.live.disabled and browser.pattern.disabled

    asyncio.run(watch())


def test_a_server_that_has_gone_is_reported_in_place():
    def read(pattern, most):
        raise redis.ConnectionError("The server has stopped.")

    assert "The server has stopped." in KeyBrowser(read, "*").panel.value
