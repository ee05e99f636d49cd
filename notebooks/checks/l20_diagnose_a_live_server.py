"""Lesson 20: diagnose a live server. No check needs a command that only a real server has."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from unittest.mock import Mock

from redis import Redis

from labsupport.checking import (
    Answer,
    Exercise,
    Lesson,
    Question,
    Race,
    Races,
    Run,
    expect,
    expect_ttl,
    round_trips,
)

# diagnose.add_ttl

CART, CARTS, WEEK = "shop:cart:1", "shop:cart:*", 604_800


def add_ttl(r: Redis, pattern: str, seconds: int) -> int:
    changed = 0
    for key in r.scan_iter(pattern, count=1000):
        changed += r.expire(key, seconds, nx=True)
    return changed


def only_matching_keys_with_no_ttl_get_one(r: Redis, add_ttl: Answer) -> None:
    expect(add_ttl(r, CARTS, WEEK), 0, "the answer when no key matches")
    r.mset({CART: "mug", "shop:stock:mug": 5})
    r.hset("shop:cart:2", "mug", 1)
    kept = {"shop:cart:short": 60, "shop:cart:long": 2 * WEEK}
    for key, seconds in kept.items():
        r.set(key, "jug", ex=seconds)
    changed = add_ttl(r, CARTS, WEEK)
    for key, seconds in {CART: WEEK, "shop:cart:2": WEEK, **kept}.items():
        expect_ttl(r, key, seconds)
    assert r.ttl("shop:stock:mug") == -1, f"shop:stock:mug does not match {CARTS}, but was changed"
    expect(changed, 2, "the answer, when 2 of 4 carts had no TTL,")
    expect(add_ttl(r, "shop:stock:*", 60), 1, "the answer for shop:stock:*")
    expect_ttl(r, "shop:stock:mug", 60)


def it_goes_through_all_the_keys_a_page_at_a_time(r: Redis, add_ttl: Answer) -> None:
    r.mset({f"shop:{'bill' if n % 60 else 'cart'}:{n}": "" for n in range(2400)})
    with round_trips() as trips:
        add_ttl(r, CARTS, WEEK)
    expect(sum(r.ttl(key) > 0 for key in r.keys(CARTS)), 40, "the number of carts with a TTL")
    sent = Counter(command[0].upper() for trip in trips for command in trip)
    pages = sent["SCAN"] or sent["EVAL"] + sent["EVALSHA"]
    assert pages > 1 and not sent["KEYS"], "one command looked at all 2,400 keys, not about 1,000"


def shoppers(add_ttl: Answer) -> Races:
    def a_ttl_set_meanwhile_is_kept(run: Run) -> None:
        left = run.r.ttl(CART)
        assert left <= 600, f"the checkout gave the cart 600 s, and now it has {left} s"

    clients = {
        "Your code": lambda r: add_ttl(r, CARTS, WEEK),
        "Customer": lambda r: r.append(CART, " jug"),
        "Checkout": lambda r: r.expire(CART, 600),
    }
    rules = [a_ttl_set_meanwhile_is_kept]
    yield Race("a cart that is in use", clients, {CART: "mug"}, rules, may_give_up=True)


# diagnose.suspects


def suspects(clients: list[dict[str, str]], seconds: int) -> dict[str, int]:
    found: dict[str, int] = {}
    for client in clients:
        is_waiting = "P" in client["flags"] or "b" in client["flags"]
        if int(client["idle"]) >= seconds and not is_waiting:
            found[client["name"]] = found.get(client["name"], 0) + 1
    return found


def _client(name: str, idle: int, flags: str = "N", cmd: str = "get") -> dict[str, str]:
    return {"name": name, "age": "90000", "idle": str(idle), "flags": flags, "cmd": cmd}


def idle_connections_are_counted_by_name(r: Redis, suspects: Answer) -> None:
    clients = [_client("web", 900), _client("", 700), _client("web", 800), _client("mail", 0)]
    expect(suspects(clients, 600), {"web": 2, "": 1}, "the answer for 3 idle connections of 4")
    expect(suspects([], 600), {}, "the answer for no connections")


def idle_for_at_least_that_long_counts(r: Redis, suspects: Answer) -> None:
    for idle, seconds in [(60, 60), (59, 60), (9, 60), (100, 60), (5, 5), (700, 3600)]:
        wanted = {"web": 1} if idle >= seconds else {}
        what = f"the answer for idle={idle} and seconds={seconds}"
        expect(suspects([_client("web", idle)], seconds), wanted, what)


def only_those_who_wait_for_something_are_left_out(r: Redis, suspects: Answer) -> None:
    waiting = [("P", "subscribe"), ("P", "ping"), ("b", "brpop"), ("be", "xread"), ("Pe", "ping")]
    others = [("x", "multi"), ("tB", "get"), ("N", "brpop")]
    for flags, cmd in waiting + others:
        wanted = {"job": 1} if (flags, cmd) in others else {}
        what = f"the answer for flags={flags!r} and cmd={cmd!r}"
        expect(suspects([_client("job", 900, flags, cmd)], 600), wanted, what)


# diagnose.archive

VISITORS, SAVED = "shop:visitors", "shop:saved"
MOST = 2000  # members at a time
WHOLE = {"SMEMBERS", "SUNION", "SINTER", "SDIFF", "SUNIONSTORE", "SORT", "COPY", "DUMP"}


def archive(r: Redis, key: str, save: Callable[[Any], object]) -> None:
    while batch := r.srandmember(key, 1000):
        save(batch)
        r.srem(key, *batch)


def every_member_is_saved_and_removed(r: Redis, archive: Answer) -> None:
    for size in (0, 3, 4500):
        saved: set[str] = set()
        if members := {f"v{n}" for n in range(size)}:
            r.sadd(VISITORS, *members)
        archive(r, VISITORS, saved.update)
        assert saved <= members, "save takes a list of members, and was given something else"
        expect(len(saved), size, "the number of members saved")
        left = sum(r.scard(key) for key in r.scan_iter(_type="set"))
        expect(left, 0, f"the number of members left in Redis, of {size:,},")


def no_step_handles_more_than_2000_members(r: Redis, archive: Answer) -> None:
    sizes = [0]
    r.sadd(VISITORS, *(f"v{n}" for n in range(4500)))
    with round_trips() as trips:
        archive(r, VISITORS, lambda batch: sizes.append(len([*batch])))
    assert max(sizes) <= MOST, f"save was given {max(sizes):,} members at once"
    is_whole = True
    for name, *words in (command for trip in trips for command in trip):
        has_a_count = (name in ("SPOP", "SRANDMEMBER") and words[1:]) or words[-2:-1] == ["COUNT"]
        count = abs(int(words[-1])) if has_a_count else len(words) - 1
        assert count <= MOST, f"one {name} was sent for {count:,} members"
        is_whole &= name not in ("SREM", "SPOP", "SMOVE")
        assert not (is_whole and name in {"DEL", *WHOLE}), f"one {name} handled all 4,500 members"


def a_batch_that_failed_to_save_is_not_lost(r: Redis, archive: Answer) -> None:
    r.sadd(VISITORS, "ana", "bo")
    with suppress(OSError):
        archive(r, VISITORS, Mock(side_effect=OSError("the disk is full")))
    saved: set[str] = set()
    archive(r, VISITORS, saved.update)
    expect(sorted(saved), ["ana", "bo"], "what the next call saves, after save raised an error,")


def visitors(archive: Answer) -> Races:
    def work(r: Redis) -> None:
        """The archive is kept in Redis, so that each `save` shows in a timeline."""
        archive(r, VISITORS, lambda batch: (members := sorted(batch)) and r.sadd(SAVED, *members))

    def no_member_is_lost(run: Run) -> None:
        if "Your code" in run.dead:
            work(run.r)
        came = {"ana", *(name.lower() for name in run.names[1:])}
        lost = came - run.r.smembers(SAVED) - run.r.smembers(VISITORS)
        assert not lost, f"the visitor {min(lost)} is neither saved nor in the set"

    def visit(name: str) -> Answer:
        return lambda r: r.sadd(VISITORS, name)

    title, alone = "one call, which is made again if it dies", {"Your code": work}
    yield Race(title, alone, visit("ana"), [no_member_is_lost], crashes=True, may_give_up=True)
    clients = alone | {"Bo": visit("bo"), "Cy": visit("cy")}
    yield Race("2 new visitors", clients, visit("ana"), [no_member_is_lost], may_give_up=True)


LESSON = Lesson(
    "20_diagnose_a_live_server",
    "Diagnose a live server",
    minutes=40,
    exercises=[
        Exercise(
            "diagnose.add_ttl",
            "Give forgotten keys a TTL",
            add_ttl,
            hints=[
                "`r.scan_iter(pattern, count=1000)` finds the keys, a page at a time.",
                "If you ask for the TTL and then set one, the shop can set its own in the gap. "
                "Let one command test and write.",
                "`r.expire(key, seconds, nx=True)` is True if it gave the key a TTL. Count those.",
            ],
            why="SCAN lets other clients in between its pages. EXPIRE with NX tests and writes in "
            "one step, so it never replaces a TTL, and a key that SCAN gives twice counts once.",
            scenarios=[
                only_matching_keys_with_no_ttl_get_one,
                it_goes_through_all_the_keys_a_page_at_a_time,
                shoppers,
            ],
        ),
        Exercise(
            "diagnose.suspects",
            "Find the leaked connections",
            suspects,
            hints=[
                'Every value is a string, and as strings `"9"` is greater than `"60"`.',
                "`flags` may hold several letters, so look for one with `in`. Their case matters.",
                'Count `client["name"]` if `int(client["idle"]) >= seconds`, and neither `"P"` nor '
                '`"b"` is in `client["flags"]`.',
            ],
            why="A subscriber or a blocked worker is silent because it is doing its job. Many "
            "other silent connections under one name point to the program that forgot them.",
            scenarios=[
                idle_connections_are_counted_by_name,
                idle_for_at_least_that_long_counts,
                only_those_who_wait_for_something_are_left_out,
            ],
        ),
        Exercise(
            "diagnose.archive",
            "Archive a huge set while it is in use",
            archive,
            hints=[
                "Imagine dying after each line. Which is harmless: a member that is saved and "
                "still in the set, or one that is removed and not yet saved?",
                "A final UNLINK would also remove members that came after you looked. Remove "
                "exactly those that you have saved.",
                "While `r.srandmember(key, 1000)` gives a batch, call `save(batch)` and then "
                "`r.srem(key, *batch)`.",
            ],
            why="A member leaves the set only after it is saved, so a crash can repeat a batch but "
            "never lose one. The set itself records what is left to do, and Redis deletes it with "
            "its last member.",
            scenarios=[
                every_member_is_saved_and_removed,
                no_step_handles_more_than_2000_members,
                visitors,
                a_batch_that_failed_to_save_is_not_lost,
            ],
        ),
    ],
    questions=[
        Question(
            "diagnose.full",
            "The memory is full, and the policy is `noeviction`. We send a GET, a SET of a new "
            "key, and a DEL. Which of them work?",
            ["None of them", "Only GET", "GET and DEL"],
            "GET and DEL",
            "Redis refuses only the commands that may need more memory.",
        ),
        Question(
            "diagnose.slow_log",
            "A customer's GET takes 5 ms, because it waits behind another client's slow command. "
            "The slow log's threshold is 0.5 ms. What is in the log?",
            ["The GET", "The other command", "Both"],
            "The other command",
            "The log counts the time for which a command runs, and not the time that it waits.",
        ),
        Question(
            "diagnose.restore",
            "A new server has our backup as its `dump.rdb`, and `appendonly yes` in its config. "
            "What happens when it starts?",
            ["It has all the keys", "It has no keys", "It stops with an error"],
            "It has no keys",
            "With `appendonly yes`, Redis loads only the append-only file. It finds none, so it "
            "makes an empty one.",
        ),
        Question(
            "diagnose.expiry",
            "We give the huge set a TTL, and let Redis delete it. With Redis's default settings, "
            "what happens when it expires?",
            ["No stall", "A stall, which is in the slow log", "A stall, which is not in it"],
            "A stall, which is not in it",
            "Expiry frees the members on the main thread, as DEL does. But no client sent a "
            "command, so the slow log has nothing to record.",
        ),
    ],
)
