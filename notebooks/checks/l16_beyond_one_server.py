"""Lesson 16: beyond one server. Checks run on one server, and apply a Cluster's rule of slots."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from redis import Redis
from redis.crc import key_slot

from labsupport.checking import Exercise, Lesson, Question, expect, expect_ttl, under_pressure, yes
from labsupport.race import Race, Run, round_trips
from labsupport.race.snapshot import as_text

from .stock_rules import MUG, not_oversold, stock, stock_is_never_negative

NORTH_MUG, NORTH_POT = "shop:{north}:stock:mug", "shop:{north}:stock:teapot"


# eviction.at_risk


def at_risk(r: Redis, policy: str) -> set[str]:
    if policy == "noeviction":
        return set()
    keys = set(r.scan_iter("shop:*", count=1000))
    return keys if policy.startswith("allkeys-") else {key for key in keys if r.pttl(key) != -1}


def _at_risk(r: Redis, at_risk: Any, policy: str) -> set[str]:
    keys = at_risk(r, policy)
    assert isinstance(keys, set), f"for {policy} it returned a {type(keys).__name__}, not a set"
    return keys


def each_policy_has_its_victims(r: Redis, at_risk: Any) -> None:
    r.set(MUG, 5)
    r.zadd("shop:due", {"order:1": 1})
    r.set("shop:lock:mug", "Ana", ex=60)
    r.hset("shop:login:ana", "name", "Ana")
    r.expire("shop:login:ana", 1800)
    for key in ("blog:shop:1", "shopping:list"):
        r.set(key, "not the shop's", ex=60)
    expiring = {"shop:lock:mug", "shop:login:ana"}
    victims: dict[str, set[str]] = {"noeviction": set()}
    victims |= {f"volatile-{how}": expiring for how in ("lru", "lfu", "random", "ttl")}
    victims |= {f"allkeys-{how}": expiring | {MUG, "shop:due"} for how in ("lru", "lfu", "random")}
    before = {key: r.pexpiretime(key) for key in r.scan_iter()}
    for policy, keys in victims.items():
        expect(sorted(_at_risk(r, at_risk, policy)), sorted(keys), f"the keys at risk in {policy}")
    after = {key: r.pexpiretime(key) for key in r.scan_iter()}
    assert after == before, "it changed the keys, and should only look"


def a_key_in_its_last_moments_is_at_risk(r: Redis, at_risk: Any) -> None:
    for _ in range(5):  # on a busy machine the key may expire first, which proves nothing
        r.set("shop:lock:mug", "Ana", px=490)
        keys = _at_risk(r, at_risk, "volatile-lru")
        if r.exists("shop:lock:mug"):
            assert keys, "it missed a key with under half a second left: its TTL is 0, not -1"
            return


def no_key_is_overlooked(r: Redis, at_risk: Any) -> None:
    r.mset({f"shop:page:{n}": "" for n in range(1200)})
    expect(len(_at_risk(r, at_risk, "allkeys-lru")), 1200, "the number of keys at risk")


# cluster.get_many


def get_many(r: Redis, keys: list[str]) -> list[Any]:
    groups = defaultdict(list)
    for key in keys:
        groups[key_slot(key.encode())].append(key)
    found: dict[str, Any] = {}
    for group in groups.values():
        found.update(zip(group, r.mget(group), strict=True))
    return [found[key] for key in keys]


# The first two share a node without sharing a slot.
MIXED = ["shop:{b}:1", "shop:{f}:1", MUG, "shop:{b}:2", "shop:price:{shop:stock:mug}", "shop:{f}:2"]
MIXED += ["shop:page:19723"]  # in the mug's slot by chance, with no tag
MIXED += ["shop:{bé}:1"]  # a slot comes from bytes, not from letters


def values_come_in_the_order_asked(r: Redis, get_many: Any) -> None:
    stored = {key: str(n) for n, key in enumerate(MIXED)} | {MUG: ""}
    r.mset(stored)
    for keys in [MIXED[:1], MIXED, [MUG, "shop:gone", MIXED[0]], [MUG, MIXED[0], MUG], []]:
        expect(get_many(r, list(keys)), [*map(stored.get, keys)], f"the values of {keys}")


def one_command_reads_each_slot(r: Redis, get_many: Any) -> None:
    with round_trips() as trips:
        get_many(r, list(MIXED))
    reads = 0
    transaction: set[int] | None = None
    for command in (command for trip in trips for command in trip):
        name, *words = map(as_text, command)
        slots = {key_slot(word.encode()) for word in words if word in MIXED}
        assert len(slots) < 2, f"CROSSSLOT: one {name} named keys in {len(slots)} slots"
        reads += len(slots)
        if name.upper() in ("MULTI", "EXEC"):
            transaction = set() if name.upper() == "MULTI" else None
        elif transaction is not None:
            transaction |= slots
            assert len(transaction) < 2, "CROSSSLOT: one transaction named keys in several slots"
    expect(reads, 4, f"the number of commands that read {len(MIXED)} keys in 4 slots")


# cluster.take_once

TAKE_ONCE = """
local stock, note = KEYS[1], KEYS[2]
if redis.call('EXISTS', note) == 1 then return 1 end
if tonumber(redis.call('GET', stock) or 0) < tonumber(ARGV[1]) then return 0 end
redis.call('DECRBY', stock, ARGV[1])
redis.call('SET', note, 1, 'EX', 86400)
return 1
"""


def take_once(r: Redis, key: str, order_id: str, quantity: int) -> bool:
    # A key with a tag passes it on. A key without one is hashed whole, so it becomes the tag.
    tagged = key if "{" in key else "{" + key + "}"
    return r.eval(TAKE_ONCE, 2, key, f"shop:taken:{tagged}:{order_id}", quantity) == 1


def an_order_takes_stock_once(r: Redis, take_once: Any) -> None:
    r.set(MUG, 10)
    steps = [("A1", 3, True, 7), ("A1", 3, True, 7), ("B2", 8, False, 7), ("C3", 7, True, 0)]
    steps += [("C3", 7, True, 0), ("A1", 3, True, 0), ("A1", 1, True, 0)]
    for order, quantity, taken, left in steps:
        call = f"order {order}, for {quantity} with {r.get(MUG)!s} in stock,"
        expect(yes(take_once(r, MUG, order, quantity)), taken, f"the answer to {call}")
        expect(r.get(MUG), str(left), f"the stock after {call}")


def a_refused_order_may_try_again(r: Redis, take_once: Any) -> None:
    expect(yes(take_once(r, MUG, "A1", 2)), False, "the answer for a missing key")
    expect(r.keys(), [], "the keys in Redis after a refusal")
    r.set(MUG, 5)
    expect(yes(take_once(r, MUG, "A1", 2)), True, "the answer to the same order after a delivery")
    expect(r.get(MUG), "3", "the stock after a refused order came back for 2 of 5")


def notes_share_the_slot_and_last_a_day(r: Redis, take_once: Any) -> None:
    for key in (MUG, NORTH_MUG):
        r.flushdb()
        r.set(key, 5)
        take_once(r, key, "A1", 2)
        assert r.ttl(key) == -1, "the stock itself must not expire"
        for note in set(r.scan_iter()) - {key}:
            here, there = key_slot(key.encode()), key_slot(note.encode())
            assert here == there, f"CROSSSLOT: {key} is in slot {here}, but {note} is in {there}"
            expect_ttl(r, note, 86400)


def one_order_may_take_from_several_keys(r: Redis, take_once: Any) -> None:
    for key in (NORTH_MUG, NORTH_POT, MUG, "shop:stock:teapot"):
        r.set(key, 5)
        take_once(r, key, "A1", 2)
        expect(r.get(key), "3", f"{key}, after an order with several products took 2 of its 5,")


def _yesterdays_order(r: Redis, take_once: Any) -> set[str]:
    """Order A1 takes 1 of 5 mugs, and nearly a day passes. Returns the keys of its note."""
    r.set(MUG, 5)
    take_once(r, MUG, "A1", 1)
    notes = set(r.scan_iter()) - {MUG}
    for note in notes:
        r.expire(note, 60)
    return notes


def a_later_order_gets_a_whole_day(r: Redis, take_once: Any) -> None:
    notes = _yesterdays_order(r, take_once)
    take_once(r, MUG, "B2", 1)
    for note in notes:
        if r.ttl(note) <= 60:
            r.delete(note)  # and then a minute
    take_once(r, MUG, "B2", 1)
    assert r.get(MUG) == "3", "order B2 took stock twice: its note expired with yesterday's order's"


def a_repeat_does_not_extend_the_note(r: Redis, take_once: Any) -> None:
    notes = _yesterdays_order(r, take_once)
    take_once(r, MUG, "A1", 1)
    assert all(r.ttl(note) <= 60 for note in notes), (
        "we let time pass until the note had 60 s left, and a repeat of its order restarted the TTL"
    )


def different_orders_never_share_a_note(r: Redis, take_once: Any) -> None:
    r.mset({NORTH_MUG: 5, f"{NORTH_MUG}s": 5})
    for key, order in [(f"{NORTH_MUG}s", "1"), (NORTH_MUG, "s1"), (NORTH_MUG, "S1")]:
        before = r.get(key)
        take_once(r, key, order, 1)
        assert r.get(key) != before, f"order {order} took nothing from {key}, though it was new"


def orders(take_once: Any) -> Iterator[Race]:
    def sale(title: str, opening: int, **ids: str) -> Race:
        def each_order_takes_one_mug(run: Run) -> None:
            served = {ids[name] for name, result in run.results.items() if yes(result)}
            not_oversold(len(served), opening)
            # Whoever died sends their order again, as a real caller would.
            served |= {ids[name] for name in run.dead if take_once(run.r, MUG, ids[name], 1)}
            gone = opening - stock(run)
            assert gone == len(served), f"orders served: {len(served)}, but mugs taken: {gone}"

        def every_note_expires(run: Run) -> None:
            for note in set(run.r.scan_iter()) - {MUG}:
                assert run.r.ttl(note) != -1, f"{note} has no TTL, so it will stay for ever"

        def a_refusal_is_true(run: Run) -> None:
            if len(set(ids.values())) <= opening:
                assert all(map(yes, run.results.values())), "refused, though there was enough"

        return Race(
            title,
            {name: lambda r, id=id: take_once(r, MUG, id, 1) for name, id in ids.items()},
            {MUG: opening},
            rules=[every_note_expires, each_order_takes_one_mug, a_refusal_is_true],
            always=[stock_is_never_negative],
            # Two copies of one order are slow to explore with crashes, and one copy shows as much.
            crashes=len(set(ids.values())) == len(ids),
            lost_replies=len(ids) == 1,
        )

    yield sale("1 order, sent again after a fault", 5, Ana="A1")
    yield sale("the same order twice at once", 5, Ana="A1", Bo="A1")
    yield sale("the same order twice, for the last mug", 1, Ana="A1", Bo="A1")
    yield sale("2 orders, 1 mug", 1, Ana="A1", Bo="B2")


def a_busy_product_is_still_sold(r: Redis, take_once: Any) -> None:
    r.set(MUG, 1000)
    taken = under_pressure(lambda: take_once(r, MUG, "A1", 2), lambda: r.decr(MUG), gave_up=True)
    assert yes(taken), "an order was refused with hundreds of mugs in stock"


LESSON = Lesson(
    "16_beyond_one_server",
    "Beyond one server",
    minutes=50,
    exercises=[
        Exercise(
            "eviction.at_risk",
            "List the keys at risk",
            at_risk,
            hints=[
                "Only the start of the policy's name matters. The end says who goes first.",
                '`r.scan_iter("shop:*")` visits every key, and TTL is -1 for a key without one.',
                "Return an empty set for `noeviction`, all the keys if the policy starts with "
                "`allkeys`, and otherwise those whose TTL is not -1.",
            ],
            why="The first word of a policy chooses the candidates, and any candidate can go. "
            "SCAN finds them without holding up the server, as KEYS would.",
            scenarios=[
                each_policy_has_its_victims,
                a_key_in_its_last_moments_is_at_risk,
                no_key_is_overlooked,
            ],
        ),
        Exercise(
            "cluster.get_many",
            "Read keys from many slots",
            get_many,
            hints=[
                "Sort the keys into groups that MGET would accept.",
                "Build a dict from `key_slot(key.encode())` to a list of keys. The replies then "
                "come group by group, which is not the order that you were asked in.",
                "Collect `zip(group, r.mget(group))` into one dict, and end with "
                "`[found[key] for key in keys]`.",
            ],
            why="Each MGET stays inside one slot. The price is that the reads are separate steps, "
            "so the values may not all come from the same moment.",
            scenarios=[values_come_in_the_order_asked, one_command_reads_each_slot],
        ),
        Exercise(
            "cluster.take_once",
            "Take stock once, on a Cluster",
            take_once,
            hints=[
                "One script must read and write both the stock and a note of the order. So the "
                "note's name must hash as `key` does, and differ for each key and each order.",
                "`shop:stock:mug` and `shop:taken:{shop:stock:mug}:A1` share a slot. If `key` has "
                "a tag already, more braces around it would change what is hashed.",
                'Name the note `f"shop:taken:{tagged}:{order_id}"`, where `tagged` is `key`, in '
                "braces if it has none. In Lua: return 1 if the note exists, return 0 if stock is "
                "short, or else DECRBY, SET the note with EX, and return 1.",
            ],
            why="Both names hash the same text, so one node has both keys and one script can "
            "change them together. Each product keeps its own slot, so the load is still spread.",
            scenarios=[
                an_order_takes_stock_once,
                a_refused_order_may_try_again,
                notes_share_the_slot_and_last_a_day,
                one_order_may_take_from_several_keys,
                a_later_order_gets_a_whole_day,
                a_repeat_does_not_extend_the_note,
                different_orders_never_share_a_note,
                orders,
                a_busy_product_is_still_sold,
            ],
        ),
    ],
    questions=[
        Question(
            "beyond.snapshot",
            "With the default settings we store 100 orders, take a snapshot, and store 50 more. "
            "Redis says OK to each. After `kill -9` and a restart, how many are there?",
            ["0", "100", "150"],
            "100",
            "OK means that a write is in memory. Only the snapshot was on disk.",
        ),
        Question(
            "beyond.eviction",
            "Under `volatile-lru`, cached pages fill the memory. Which of the shop's other keys "
            "can Redis delete to make room?",
            ["None of them", "The lock and the timer", "The lock, the timer and the stock"],
            "The lock and the timer",
            "To Redis, a TTL marks a key as disposable. It cannot tell a lock from a cached page.",
        ),
        Question(
            "beyond.failover",
            "Ana holds a lock with an hour left to run. The primary dies before the replica has "
            "heard of it. After the failover, Bo asks for the same lock. What happens?",
            ["Bo is refused", "Bo gets the lock", "Bo gets an error"],
            "Bo gets the lock",
            "The new primary has no such key, so SET NX succeeds. Nobody tells Ana.",
        ),
    ],
)
