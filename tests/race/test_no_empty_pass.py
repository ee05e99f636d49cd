"""A race that could not have failed does not pass, and Python's own state is not overlooked."""

import asyncio
import sqlite3
import subprocess
import sys
import threading
from datetime import datetime
from types import SimpleNamespace

import pytest

from labsupport import LabError
from tests.race.shop import SEAT, crowd, last_seat, not_oversold, outcomes, sell, sell_watching


def test_a_verdict_is_true_only_if_it_passed(lab):
    def check(client, **options):
        return lab.race(crowd(client), setup={SEAT: 1}, **options).check()

    assert check(sell_watching, rules=[not_oversold])
    assert not check(sell, rules=[not_oversold]) and not check(sell_watching)
    assert not lab.exercise("start.sell").check(lambda r, key: True)


def few(run):
    return sum(run.results.values()) <= 1


@pytest.mark.parametrize(
    ("options", "status", "says"),
    [
        ({"rules": []}, "inconclusive", "no `rules`"),
        ({"rules": [lambda run: int(few(run))]}, "failed", "is broken"),
        ({"rules": [lambda run: "ok" if few(run) else ""]}, "failed", "is broken"),
        ({"rules": [lambda run: (few(run) for _ in "x")]}, "inconclusive", "a generator"),
        ({"rules": [lambda run: (few(run), "oversold")]}, "inconclusive", "a tuple"),
        ({"rules": [lambda run: few]}, "inconclusive", "a function"),
        ({"rules": [lambda run: None if few(run) else "oversold"]}, "inconclusive", "None in one"),
        ({"rules": not_oversold}, "failed", "oversold"),
        ({"rules": {not_oversold}}, "failed", "oversold"),
        ({"rules": [], "always": few}, "failed", "is broken"),
        ({"setup": {}}, "inconclusive", "no order wrote anything, and `shop:seat` never existed"),
        ({"setup": {"shop:price": 5}}, "inconclusive", "no order wrote anything"),
    ],
)
def test_an_oversell_never_passes(lab, options, status, says):
    verdict = last_seat(lab, sell, **options)
    assert verdict.status == status and says in verdict.message


def test_data_that_was_left_on_the_lessons_server_is_named(lab):
    lab.redis.set(SEAT, 1)
    verdict = last_seat(lab, lambda r: r.incr("shop:visits") and sell(r), setup={})
    assert verdict.status == "inconclusive" and "Fill it in `setup`" in verdict.message


def test_a_race_in_which_all_are_rightly_refused_passes(lab):
    assert last_seat(lab, sell, setup={SEAT: 0})


@pytest.mark.parametrize("lapses", ["shop:lokc", True, ["a", "b"]])
def test_an_expiry_that_never_happened_is_no_pass(lab, lapses):
    verdict = last_seat(lab, sell_watching, lapses=lapses)
    assert verdict.status == "inconclusive" and "`lapses`" in verdict.message


def yields(run):
    yield


@pytest.mark.parametrize(
    "options",
    [
        {"resends": True},
        {"rules": [yields]},
        {"rules": [True]},
        {"always": None},
        {"setup": {SEAT: {"left": 1}}},
        {"setup": [SEAT]},
        {"lapses": 5},
        {"lasting": [None]},
        {"allow": ["SoldOut"]},
        {"crashes": "yes"},
        {"crash": True},
        {"db": "one"},
        {"tries": 0},
        {"effort": "much"},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_wrong_option_is_named_when_the_race_is_made(lab, options):
    with pytest.raises(LabError, match=f"`{next(iter(options))}`"):
        lab.race(crowd(sell), **options)


@pytest.mark.parametrize("clients", [{}, sell, {"Ana": True}, {"Ana": yields}, {1: sell}])
def test_wrong_clients_are_named(lab, clients):
    with pytest.raises(LabError, match="`clients`"):
        lab.race(clients)


def test_a_list_of_clients_will_do(lab):
    assert lab.race([sell, sell], setup={SEAT: 1}, rules=few).judge().run.names[1] == "Client 2"


def test_an_exception_can_be_allowed(lab):
    class SoldOut(Exception):
        pass

    def buy(r):
        if not sell_watching(r):
            raise SoldOut

    def one_each(run):
        assert len(run.results) == len(run.raised) == 1

    assert "SoldOut" in last_seat(lab, buy, rules=[one_each]).message
    assert last_seat(lab, buy, rules=[one_each], allow=SoldOut)


def test_a_client_that_does_its_work_elsewhere_is_no_pass(lab):
    clients = {"Ana": sell, "Bo": lambda r: False}
    verdict = lab.race(clients, setup={SEAT: 1}, rules=[few]).judge()
    assert verdict.status == "inconclusive" and "Bo sent no command" in verdict.message
    verdict = last_seat(lab, lambda r: subprocess.call([sys.executable, "-c", ""]) or sell(r))
    assert verdict.status == "inconclusive" and "starts a process" in verdict.message


LOG = []


class Ledger:
    lines = []


def places_to_keep_a_list():
    mine, box = [], SimpleNamespace(lines=[])
    database = sqlite3.connect(":memory:", check_same_thread=False)
    database.execute("create table log (name)")

    def default(name=None, lines=[]):  # noqa: B006
        return lines

    for lines in (lambda: mine, lambda: LOG, lambda: box.lines, lambda: Ledger.lines, default):
        yield (
            lambda name, lines=lines: lines().append(name),
            lambda lines=lines: list(lines()),
            lambda lines=lines: lines().clear(),
        )
    yield (
        lambda name: database.execute("insert into log values (?)", [name]),
        lambda: [name for (name,) in database.execute("select * from log")],
        lambda: database.execute("delete from log"),
    )


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize(("append", "read", "clear"), list(places_to_keep_a_list()))
def test_clients_that_differ_only_in_what_they_append_are_not_merged(
    lab, append, read, clear, first
):
    def client(r, name):
        if first:
            append(name)
        r.set(SEAT, 1)
        if not first:
            append(name)

    clients = {name: lambda r, name=name: client(r, name) for name in "ABC"}
    seen = outcomes(lab, clients, lambda run: "".join(read()), setup=lambda r: clear())
    assert seen == {"ABC", "ACB", "BAC", "BCA", "CAB", "CBA"}


def test_a_list_that_is_never_reset_is_named(lab):
    sold = []
    verdict = last_seat(
        lab, lambda r: sell_watching(r) and sold.append(1), rules=lambda _: len(sold) < 2
    )
    assert verdict.status == "failed" and "`sold` carried over" in verdict.detail


def test_stock_in_python_that_the_first_order_uses_up_is_no_pass(lab):
    shelf = {"mugs": 1}

    def buy(r):
        left = shelf["mugs"]
        r.incr("shop:visits")
        shelf["mugs"] = max(left - 1, 0)
        return left > 0

    verdict = last_seat(lab, buy)
    assert not verdict and "`shelf` carried over" in verdict.message + verdict.detail


def test_a_rule_that_reads_the_history_sees_every_order(lab):
    clients = crowd(lambda r: [r.set(SEAT, 1), r.set(SEAT, 1)])
    assert len(outcomes(lab, clients, lambda run: tuple(step.who for step in run.steps))) == 6


def test_an_always_rule_that_remembers_sees_every_order(lab):
    values = []

    def never_falls(run):
        values.append(int(run.r.get(SEAT) or 0))
        assert values == sorted(values)

    clients = {"Ana": lambda r: (r.set(SEAT, 1), r.set(SEAT, 2)), "Bo": lambda r: r.set(SEAT, 2)}
    race = lab.race(clients, setup=lambda r: values.clear(), always=[never_falls])
    assert race.judge().moves == ["Bo", "Ana"]


def test_commands_that_differ_in_each_run_are_still_judged(lab):
    def stamped(seller):
        return lambda r: r.set("shop:seen", str(datetime.now())) and seller(r)

    assert last_seat(lab, stamped(sell)).status == "failed"
    assert last_seat(lab, stamped(sell_watching))


async def leaves_a_task_waiting(r):
    await r.set("shop:a", 1)
    asyncio.create_task(asyncio.Event().wait())


def leaves_a_thread_waiting(r):
    r.set("shop:a", 1)
    threading.Thread(target=threading.Event().wait, daemon=True).start()


async def awaits_for_ever(r):
    await r.set("shop:a", 1)
    await asyncio.Event().wait()


def waits_for_ever(r):
    r.set("shop:a", 1)
    threading.Event().wait()


@pytest.mark.parametrize(
    "client, rule",
    [
        (leaves_a_task_waiting, "never holds"),
        (leaves_a_thread_waiting, "never holds"),
        (awaits_for_ever, "can be followed"),
        (waits_for_ever, "can be followed"),
    ],
)
def test_an_order_in_which_python_waits_for_ever_is_judged(lab, client, rule):
    def never_holds(run):
        return False

    verdict = lab.race(
        {"Ana": client, "Bo": lambda r: r.get("shop:a")}, rules=[never_holds]
    ).judge()
    assert (verdict.status, verdict.rule) == (
        "failed" if rule == "never holds" else "inconclusive",
        rule,
    )
