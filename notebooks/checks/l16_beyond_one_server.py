"""Lesson 16: beyond one server. Checks run on one server, and apply a Cluster's rule of slots."""

from collections import defaultdict
from typing import Any

from redis import Redis
from redis.crc import key_slot

from labsupport.checking import (
    Answer,
    Exercise,
    Lesson,
    Question,
    Race,
    Races,
    Run,
    brief,
    calls,
    expect,
    expect_ttl,
    expect_yes,
    round_trips,
    under_pressure,
    winners,
)

from .stock_rules import MUG, stock, stock_is_never_negative

# eviction.at_risk


def at_risk(r: Redis, policy: str) -> set[str]:
    if policy == "noeviction":
        return set()
    keys = set(r.scan_iter("shop:*", count=1000))
    return keys if policy.startswith("allkeys-") else {key for key in keys if r.pttl(key) != -1}


def each_policy_has_its_victims(r: Redis, at_risk: Answer) -> None:
    r.zadd("shop:due", {"order:1": 1})
    r.set(MUG, 5)
    r.hset("shop:login", "name", "Ana")
    r.expire("shop:login", 1800)
    for key in ("shop:lock", "blog:shop:1", "shopping:list"):
        r.set(key, "", ex=60)
    expiring = {"shop:lock", "shop:login"}
    victims: dict[str, set[str]] = {"noeviction": set()}
    victims |= {f"volatile-{how}": expiring for how in ("lru", "lfu", "random", "ttl")}
    victims |= {f"allkeys-{how}": expiring | {MUG, "shop:due"} for how in ("lru", "lfu", "random")}
    for policy, keys in victims.items():
        found = at_risk(r, policy)
        assert isinstance(found, set), f"for {policy} it returned {brief(found)}, not a set"
        expect(sorted(found), sorted(keys), f"the set of keys at risk under {policy}")


def it_changes_nothing(r: Redis, at_risk: Answer) -> None:
    r.set(MUG, 5)
    r.set("shop:lock", "Ana", ex=60)
    before = {key: r.pexpiretime(key) for key in r.scan_iter()}
    for policy in ("noeviction", "volatile-lru", "allkeys-lru"):
        at_risk(r, policy)
    assert before == {key: r.pexpiretime(key) for key in r.scan_iter()}, "it changed a key or a TTL"


def a_key_in_its_last_moments_is_at_risk(r: Redis, at_risk: Answer) -> None:
    for _ in range(5):  # on a busy machine the key may expire first, which proves nothing
        r.set("shop:lock", "Ana", px=490)
        keys = at_risk(r, "volatile-lru")
        if r.exists("shop:lock"):
            assert keys, "it missed a key with under half a second left: its TTL is 0, not -1"
            return


def no_key_is_overlooked(r: Redis, at_risk: Answer) -> None:
    r.mset({f"shop:page:{n}": "" for n in range(1200)})
    expect(len(at_risk(r, "allkeys-lru")), 1200, "the number of keys at risk")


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


def values_come_in_the_order_asked(r: Redis, get_many: Answer) -> None:
    stored = {key: str(n) for n, key in enumerate(MIXED)} | {MUG: ""}
    r.mset(stored)
    for keys in [MIXED[:1], [MUG, "shop:gone", MIXED[0]], [MUG, MIXED[0], MUG], [], MIXED]:
        expect(get_many(r, list(keys)), [*map(stored.get, keys)], f"the answer for {keys}")


def one_command_reads_each_slot(r: Redis, get_many: Answer) -> None:
    with round_trips() as trips:
        get_many(r, list(MIXED))
    reads = 0
    transaction: set[int] | None = None
    for name, *words in (command for trip in trips for command in trip):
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

NORTH_MUG = "shop:{north}:stock:mug"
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


def an_order_takes_stock_once(r: Redis, take_once: Answer) -> None:
    r.set(MUG, 10)
    steps = [("A1", 3, True, 7), ("A1", 3, True, 7), ("B2", 8, False, 7), ("C3", 7, True, 0)]
    for order, quantity, taken, left in [*steps, ("C3", 7, True, 0), ("A1", 1, True, 0)]:
        call = f"order {order}, for {quantity} with {r.get(MUG)!s} in stock,"
        expect_yes(take_once(r, MUG, order, quantity), taken, f"the answer to {call}")
        expect(r.get(MUG), str(left), f"the stock after {call}")


def a_refusal_leaves_no_trace(r: Redis, take_once: Answer) -> None:
    expect_yes(take_once(r, MUG, "A1", 2), False, "the answer for a missing key")
    traces = [key for key in r.scan_iter() if key == MUG or "A1" in key]
    expect(traces, [], "the list of keys for the stock and the order, after a refusal,")
    r.set(MUG, 5)
    expect_yes(take_once(r, MUG, "A1", 2), True, "the answer to the same order after a delivery")
    expect(r.get(MUG), "3", "the stock after a refused order came back for 2 of 5")


def _notes_of_an_order(r: Redis, take_once: Answer, key: str) -> set[str]:
    """Order A1 takes 1 of 5. A key that is only used apart from the stock is not its note."""
    r.set(key, 5)
    with round_trips() as trips:
        take_once(r, key, "A1", 1)
    sent = [{word for command in trip for word in command} for trip in trips]
    apart = set().union(*sent).difference(*(words for words in sent if key in words))
    return set(r.scan_iter()) - apart - {key}


def the_note_is_in_the_stock_s_slot(r: Redis, take_once: Answer) -> None:
    for key in (MUG, NORTH_MUG):
        r.flushdb()
        for note in _notes_of_an_order(r, take_once, key):
            here, there = key_slot(key.encode()), key_slot(note.encode())
            assert here == there, f"CROSSSLOT: {key} is in slot {here}, but {note} is in {there}"


def a_note_expires_a_day_after_its_order(r: Redis, take_once: Answer) -> None:
    for note in (notes := _notes_of_an_order(r, take_once, MUG)):
        expect_ttl(r, note, 86400)
        r.expire(note, 60)  # nearly a day passes
    assert r.ttl(MUG) == -1, "the stock has a TTL too, so the product will vanish"
    take_once(r, MUG, "A1", 1)
    assert all(r.ttl(n) <= 60 for n in notes), "with 60 s left, a repeat restarted the note's TTL"
    take_once(r, MUG, "B2", 1)
    for note in [note for note in notes if r.ttl(note) <= 60]:
        r.delete(note)  # and then a minute
    take_once(r, MUG, "B2", 1)
    assert r.get(MUG) == "3", "order B2 took stock twice: its note expired with yesterday's order's"


def each_order_and_key_has_its_own_note(r: Redis, take_once: Answer) -> None:
    pairs = [(key, "1") for key in (MUG, "shop:stock:jug", NORTH_MUG, f"{NORTH_MUG}s")]
    for key, order in [*pairs, (NORTH_MUG, "s1"), (NORTH_MUG, "S1")]:
        r.set(key, 5)
        take_once(r, key, order, 2)
        assert r.get(key) == "3", f"order {order} took nothing from {key}, though it was new there"


def orders(take_once: Answer) -> Races:
    def sale(title: str, opening: int, ids: dict[str, str], **faults: Any) -> Race:
        def a_refusal_is_true(run: Run) -> None:
            if len(set(ids.values())) <= opening:
                assert winners(run) == [*run.results], "an order was refused, with enough in stock"

        def each_order_takes_one_mug(run: Run) -> None:
            again = [name for name in run.dead if take_once(run.r, MUG, ids[name], 1)]
            served, gone = len({ids[name] for name in winners(run) + again}), opening - stock(run)
            assert gone == served, f"orders served: {served}, but mugs taken: {gone}"

        def every_note_expires(run: Run) -> None:
            for key in [key for key in run.r.scan_iter() if run.r.ttl(key) >= 0]:
                run.r.delete(key)  # a day passes
            run.r.set(MUG, 1)
            take_once(run.r, MUG, "A1", 1)
            assert stock(run) == 0, "a day later the order is still known: its note has no TTL"

        clients = calls(take_once, **{name: (MUG, id, 1) for name, id in ids.items()})
        rules = [each_order_takes_one_mug, a_refusal_is_true, every_note_expires]
        always = [stock_is_never_negative]
        return Race(title, clients, {MUG: opening}, rules, always, may_give_up=True, **faults)

    yield sale("1 order, sent again if it fails", 5, {"Ana": "A1"}, crashes=True, lost_replies=True)
    yield sale("2 orders, 1 mug", 1, {"Ana": "A1", "Bo": "B2"}, crashes=True)
    yield sale("2 orders, one of them sent twice, 2 mugs", 2, {"Ana": "A1", "Bo": "A1", "Cy": "B2"})


def a_busy_product_is_still_sold(r: Redis, take_once: Answer) -> None:
    r.set(MUG, 1000)
    taken = under_pressure(lambda: take_once(r, MUG, "A1", 2), lambda: r.decr(MUG), gave_up=True)
    assert taken, "an order was refused with hundreds of mugs in stock"


LESSON = Lesson(
    "16_beyond_one_server",
    "Beyond one server",
    minutes=45,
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
                it_changes_nothing,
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
                a_refusal_leaves_no_trace,
                the_note_is_in_the_stock_s_slot,
                a_note_expires_a_day_after_its_order,
                each_order_and_key_has_its_own_note,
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
            "To Redis, any key with a TTL may go. It cannot tell a lock from a cached page.",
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
