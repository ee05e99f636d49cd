"""Lesson 05: keyspace notifications."""

from typing import Any

from redis import Redis
from redis.client import PubSub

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
    round_trips,
)

# events.parse


def parse(channel: str, data: str) -> tuple[int, str, str]:
    head, _, tail = channel.partition("__:")
    kind, _, db = head.partition("@")
    return (int(db), tail, data) if kind == "__keyspace" else (int(db), data, tail)


def _parses(parse: Answer, db: int, key: str, event: str) -> None:
    for message in [(f"__keyspace@{db}__:{key}", event), (f"__keyevent@{db}__:{event}", key)]:
        got = parse(*message)
        got = tuple(got) if isinstance(got, list | tuple) else got
        expect(got, (db, key, event), f"the result of parse{message}")


def both_kinds_of_channel_give_the_same_answer(r: Redis, parse: Answer) -> None:
    _parses(parse, 0, "shop:stock:mug", "set")
    _parses(parse, 10, "shop:basket:ana", "expired")
    _parses(parse, 3, "shop", "rename_from")


def a_key_may_hold_any_characters(r: Redis, parse: Answer) -> None:
    markers = ["shop:user:ana@example.com", "shop:__keyspace@0__:x", "shop:__keyevent@0__:_"]
    for key in [*markers, ":_shop:tea for two ", "shop:two\nlines"]:
        _parses(parse, 0, key, "del")


PARSE_A_MESSAGE = Exercise(
    "events.parse",
    "Read either kind of message",
    parse,
    hints=[
        "Keys hold colons, so splitting at every colon cuts the key to pieces.",
        '`channel.partition("__:")` splits at the first `__:` only. The part before it '
        "holds the kind of channel and the database.",
        "Split that first part at `@`. If the kind is `__keyspace`, the rest of the "
        "channel is the key and `data` is the event. Otherwise it is the other way round.",
    ],
    why="Only the start of a channel has a fixed form. Splitting once, at the first "
    "`__:`, leaves the key whole whatever it contains.",
    scenarios=[both_kinds_of_channel_give_the_same_answer, a_key_may_hold_any_characters],
)


# events.subscribe


def follow(r: Redis) -> PubSub:
    pubsub = r.pubsub()
    pubsub.psubscribe("__keyspace@*__:shop:stock:*", "__keyevent@*__:expired")
    return pubsub


def _times_heard(r: Redis, pubsub: Any, channel: str, data: str) -> int:
    r.publish(channel, data)
    pubsub.ping()
    kinds: list[str] = []
    while "pong" not in kinds:
        kinds.append((pubsub.get_message(timeout=1) or {}).get("type", ""))
    return sum(kind.endswith("message") for kind in kinds)


def it_hears_stock_and_expiry_and_nothing_else(r: Redis, follow: Answer) -> None:
    pubsub = follow(r)
    assert isinstance(pubsub, PubSub), f"it returned {brief(pubsub)}, not the `r.pubsub()` object"
    assert pubsub.subscribed, "the object that it returned is not subscribed to anything"
    events = [
        ("shop:stock:mug", "set", True),
        ("shop:stock:tea:green", "incrby", True),
        ("shop:stock:", "del", True),
        ("shop:basket:ana", "expired", True),
        ("shop:basket:ana", "evicted", False),
        ("shop:basket:ana", "expire", False),
        ("shop:basket:ana", "set", False),
        ("shop:coupons:expired", "sadd", False),
        ("expired", "set", False),
        ("shop:stockists", "sadd", False),
        ("shop:old:shop:stock:mug", "del", False),
    ]
    with pubsub:
        _times_heard(r, pubsub, "shop:nothing", "")  # by its pong, the subscriptions are in place
        for db in (0, 10, 7, 15):
            for key, event, wanted in events:
                heard = _times_heard(r, pubsub, f"__keyspace@{db}__:{key}", event)
                heard += _times_heard(r, pubsub, f"__keyevent@{db}__:{event}", key)
                what = f"the event `{event}` of `{key}` in database {db}"
                assert heard or not wanted, f"it did not hear {what}"
                assert wanted or not heard, f"it also heard {what}"


FOLLOW_STOCK = Exercise(
    "events.subscribe",
    "Follow stock and expiry",
    follow,
    hints=[
        "One part of the task is about certain keys, and the other about a certain event. "
        "Each needs its own kind of channel.",
        "`subscribe` takes `*` literally. `psubscribe` takes one pattern or several.",
        "One pattern is `__keyevent@*__:expired`. The other starts with `__keyspace@*__:`. "
        "Return the object that `r.pubsub()` gave you.",
    ],
    why="A pattern sees only the channel's name. Keyspace channels have the key in their "
    "name and keyevent channels have the event, so Redis does all the filtering.",
    scenarios=[it_hears_stock_and_expiry_and_nothing_else],
)


# events.collect

TIMER, BASKET = "shop:timer:basket:ana", "shop:basket:ana"
COLLECT = """
if redis.call('EXISTS', KEYS[1]) == 1 then return false end
return redis.call('GETDEL', KEYS[2])
"""


def collect(r: Redis, expired_key: str) -> Any:
    if not expired_key.startswith("shop:timer:basket:"):
        return None
    user = expired_key.removeprefix("shop:timer:basket:")
    return r.eval(COLLECT, 2, expired_key, f"shop:basket:{user}")


def an_abandoned_basket_is_collected_once(r: Redis, collect: Answer) -> None:
    for user in ("ana", "bo", "tim", "old-timer:basket:17"):
        r.set(basket := f"shop:basket:{user}", "2 mugs")
        expect(collect(r, f"shop:timer:basket:{user}"), "2 mugs", f"the result for {user!r}")
        assert not r.exists(basket), f"{basket} was collected, but is still there"
        expect(collect(r, f"shop:timer:basket:{user}"), None, "the result of a second call")
    r.set(BASKET, "")
    expect(collect(r, TIMER), "", "for a basket that holds an empty string, the result")


def other_keys_are_left_alone(r: Redis, collect: Answer) -> None:
    r.mset({BASKET: "2 mugs", "shop:login:ana": "1"})
    alike = ["shop:timer:login:ana", "shop:coupon:basket:ana", "shop:timer:basket_ana"]
    for key in [*alike, f"shop:old:{TIMER}", BASKET, "ana", "shop:timer"]:
        expect(collect(r, key), None, f"the result for {key!r}")
        assert r.exists(BASKET, "shop:login:ana") == 2, f"the expiry of {key!r} deleted a key"


def _shop_again(r: Redis) -> None:
    with r.pipeline() as pipe:
        pipe.set(BASKET, "3 mugs")
        pipe.set(TIMER, "", ex=1800)
        pipe.execute()


def listeners(collect: Answer) -> Races:
    def one_listener_gets_the_basket(run: Run) -> None:
        got = [basket for basket in run.results.values() if basket is not None]
        assert len(got) < 2, "both listeners got the basket, so Ana gets two reminders"
        assert run.dead or got == ["2 mugs"], "neither listener got the basket"
        assert not (run.results and run.r.exists(BASKET)), "the basket was left behind"

    def a_basket_in_use_is_never_taken(run: Run) -> None:
        if "Ana" in run.results:
            assert run.r.get(BASKET) == "3 mugs", "Ana came back, and her new basket was removed"
            assert run.r.exists(TIMER), "Ana came back, and her new timer was removed"
            assert "3 mugs" not in run.results.values(), "it returned the basket that Ana is using"

    both = calls(collect, **{"Listener 1": (TIMER,), "Listener 2": (TIMER,)})
    left, rules = {BASKET: "2 mugs"}, [one_listener_gets_the_basket]
    yield Race("2 listeners", both, left, rules, crashes=True, lapses="*")
    clients, always = both | {"Ana": _shop_again}, [a_basket_in_use_is_never_taken]
    yield Race("2 listeners, and Ana comes back", clients, left, always=always, crashes=True)


COLLECT_A_BASKET = Exercise(
    "events.collect",
    "Collect an abandoned basket",
    collect,
    hints=[
        "Check the key's prefix in Python first. The user is everything after it.",
        "Looking at the timer, reading the basket and deleting it must be one step: a "
        "script with two keys, as in `r.eval(script, 2, timer, basket)`, or WATCH on both.",
        "In Lua, `return false` (Python's `None`) if `redis.call('EXISTS', KEYS[1]) == 1`. "
        "Without `== 1` the test always holds, since 0 counts as true. "
        "Otherwise return the reply of GETDEL on `KEYS[2]`.",
    ],
    why="The event is only a reason to look. The script decides from what is true now, "
    "in one step, so a second listener finds no basket and a returning shopper keeps hers.",
    scenarios=[
        an_abandoned_basket_is_collected_once,
        other_keys_are_left_alone,
        listeners,
    ],
)


# events.flags

SETTING = "notify-keyspace-events"
ALL = "g$lshzxetd"  # what the flag A stands for


def ensure_flags(r: Redis, needed: str) -> None:
    current = str(r.config_get(SETTING)[SETTING])
    if set(needed.replace("A", ALL)) - set(current.replace("A", ALL)):
        hidden = "n" if "A" in current else ""
        r.config_set(SETTING, current + hidden + needed)


def _flags_written(r: Redis, ensure_flags: Answer, before: str, needed: str) -> str | None:
    """The value of the last CONFIG SET, if there was one."""
    r.config_set(SETTING, before)
    with round_trips() as trips:
        ensure_flags(r, needed)
    sent = [" ".join(command) for trip in trips for command in trip]
    values = [text.rpartition(" ")[2] for text in sent if text.upper().startswith("CONFIG SET")]
    return values[-1] if values else None


def _meaning(flags: str) -> set[str]:
    """Beside `A`, some servers report `n` and some do not, so it is left to another scenario."""
    letters = set(flags.replace("A", ALL))
    return letters - {"n"} if letters >= set(ALL) else letters


def new_flags_join_the_old(r: Redis, ensure_flags: Answer) -> None:
    cases = [("", "Ex"), ("Kl", "Ex"), ("El", "Ex"), ("Kx", "Ex"), ("KA", "Ex"), ("Ee", "Kg$")]
    for before, needed in [*cases, ("KEA", "Em"), ("Ex", "EA"), ("Eg$lshzxe", "EA"), ("Kn", "Ex")]:
        r.config_set(SETTING, before)
        ensure_flags(r, needed)
        after, wanted = str(r.config_get(SETTING)[SETTING]), "".join(dict.fromkeys(before + needed))
        assert _meaning(after) == _meaning(wanted), (
            f"with {before!r} on and {needed!r} needed, the flags should be {wanted!r} in some "
            f"order, but they are {after!r}"
        )
    written = _flags_written(r, ensure_flags, "KEA", "En")
    assert "n" in (written or ""), "with 'KEA' on, it did not add `n`. `A` does not include `n`"


def nothing_is_set_when_nothing_is_missing(r: Redis, ensure_flags: Answer) -> None:
    cases = [("xE", "Ex"), ("lxKE", "Ex"), ("AKE", "Ex"), ("AKE", "KEA"), ("AE", ALL)]
    for before, needed in cases:
        assert _flags_written(r, ensure_flags, before, needed) is None, (
            f"it sent CONFIG SET, though {before!r} already covers {needed!r}"
        )


def a_hidden_flag_is_kept(r: Redis, ensure_flags: Answer) -> None:
    # On Redis 7.0 these are also what KEAn and KAn read back as.
    for before, needed in [("AKE", "Em"), ("AK", "Ex")]:
        written = _flags_written(r, ensure_flags, before, needed)
        assert "n" in (written or ""), (
            f"it read {before!r} and wrote {written!r}, which would switch off a hidden `n`"
        )


ADD_FLAGS = Exercise(
    "events.flags",
    "Add flags without removing any",
    ensure_flags,
    hints=[
        "Redis reorders the flags, so compare sets of letters, not strings.",
        "`AKE` covers `x` without containing it. Replace `A` with `g$lshzxetd` before you compare.",
        "If any needed letter is missing, CONFIG SET the current flags followed by the "
        "needed ones, and by `n` if you read `A`. A letter may be given twice.",
    ],
    why="It compares what the flags mean rather than how they are spelt, and what it "
    "writes includes all that it read, and the `n` that `A` may hide. So the flags that "
    "were on stay on.",
    scenarios=[
        new_flags_join_the_old,
        nothing_is_set_when_nothing_is_missing,
        a_hidden_flag_is_kept,
    ],
)


LESSON = Lesson(
    "05_keyspace_notifications",
    "Keyspace notifications",
    minutes=40,
    exercises=[PARSE_A_MESSAGE, FOLLOW_STOCK, COLLECT_A_BASKET, ADD_FLAGS],
    questions=[
        Question(
            "events.missed",
            "A message is published while nobody is subscribed. A client subscribes a moment "
            "later. What does it receive?",
            ["That message", "Nothing"],
            "Nothing",
            "A channel stores nothing. Redis hands a message to those who are subscribed at that "
            "moment, and forgets it.",
        ),
        Question(
            "events.database",
            "A client of database 10 subscribes to `__keyevent@0__:expired`. One key expires in "
            "database 0 and one in database 10. Which does it hear of?",
            ["The one in 0", "The one in 10", "Both"],
            "The one in 0",
            "Channels belong to the whole server. The database that the subscriber uses plays no "
            "part: only the number in the channel's name does.",
        ),
        Question(
            "events.value",
            'A key that holds "2 mugs" expires. Its handler at once sends GET for that key. What '
            "comes back?",
            ["2 mugs", "None", "It depends on how fast the handler is"],
            "None",
            "Redis publishes `expired` when it deletes the key. No handler can be fast enough.",
        ),
    ],
)
