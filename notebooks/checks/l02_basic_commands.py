"""Lesson 02: basic commands."""

from typing import Any

from redis import Redis

from labsupport.checking import (
    Answer,
    Exercise,
    Lesson,
    Question,
    Race,
    Races,
    Run,
    calls,
    crowd,
    expect,
    expect_ttl,
    never_lacks_a_ttl,
    round_trips,
)
from labsupport.race.snapshot import as_text

COUPON = "shop:coupon:SPRING"
HOLD = "shop:hold:teapot"


# basics.levels


def levels(r: Redis, products: list[str]) -> dict[str, int]:
    values = r.mget([f"shop:stock:{product}" for product in products])
    return {product: int(value or 0) for product, value in zip(products, values, strict=True)}


def each_product_gets_its_stock(r: Redis, levels: Answer) -> None:
    r.mset({"shop:stock:mug": 5, "shop:stock:tray": 0, "shop:stock:teapot": 12})
    r.set("shop:stock:jug:red", -2)  # oversold, as in lesson 00
    expect(levels(r, ["teapot", "mug"]), {"teapot": 12, "mug": 5}, "the result")
    wanted = {"mug": 5, "unicorn": 0, "tray": 0, "teapot": 12}
    expect(levels(r, list(wanted)), wanted, "the result with an unknown product")
    expect(levels(r, []), {}, "the result for no products")
    names = ["mug", "mug", "jug:red"]
    expect(levels(r, names), {"mug": 5, "jug:red": -2}, f"the result for {names}")
    expect(type(levels(r, ["mug"])["mug"]).__name__, "int", "the type of a stock level")
    assert not r.exists("shop:stock:unicorn"), "asking about a unicorn created its key"


def it_asks_once(r: Redis, levels: Answer) -> None:
    stock = {f"mug-{n}": n for n in range(6)}
    r.mset({f"shop:stock:{product}": left for product, left in stock.items()})
    with round_trips() as trips:
        expect(levels(r, list(stock)), stock, "the result")
    assert len(trips) == 1, f"it asked Redis {len(trips)} times for 6 products, and once is enough"


# basics.redeem


def redeem(r: Redis, key: str) -> int:
    return int(r.getdel(key) or 0)


def a_coupon_works_once(r: Redis, redeem: Answer) -> None:
    for worth in (500, 75, 0):
        r.set(COUPON, worth)
        expect(discount := redeem(r, COUPON), worth, f"the result for a coupon worth {worth}")
        expect(type(discount).__name__, "int", "the type of the discount")
        assert not r.exists(COUPON), f"a coupon worth {worth} is used, but its key is still there"
        expect(redeem(r, COUPON), 0, "the result for a coupon that is gone")
        assert not r.exists(COUPON), "trying a missing coupon created its key"


def three_customers(redeem: Answer) -> Races:
    def one_customer_gets_the_discount(run: Run) -> None:
        lucky = [name for name, discount in sorted(run.results.items()) if discount]
        assert len(lucky) < 2, f"{lucky[0]} and {lucky[1]} both got 500 off, from one coupon"
        expect(sorted(run.results.values(), key=bool), [0, 0, 500], "the list of discounts")
        assert not run.r.exists(COUPON), "the coupon is used, but its key is still there"

    clients = crowd(3, redeem, COUPON)
    yield Race("3 customers, 1 coupon", clients, {COUPON: 500}, [one_customer_gets_the_discount])


# basics.hand_over


def hand_over(r: Redis, key: str, customer: str) -> Any:
    return r.set(key, customer, xx=True, keepttl=True, get=True)


def the_holder_changes_and_the_deadline_does_not(r: Redis, hand_over: Answer) -> None:
    r.set(HOLD, "ana", px=100_400)
    deadline = r.pexpiretime(HOLD)
    expect(hand_over(r, HOLD, "bo"), "ana", "the result, which is the previous holder,")
    expect(r.get(HOLD), "bo", "the new holder")
    expect_ttl(r, HOLD, 101, at_least=90)
    assert r.pexpiretime(HOLD) == deadline, "the hold has a new deadline, near the old one"
    expect(hand_over(r, HOLD, "bo"), "bo", "the result of handing Bo's hold to Bo")


def a_hold_with_no_deadline_gets_none(r: Redis, hand_over: Answer) -> None:
    r.set(HOLD, "cy")
    expect(hand_over(r, HOLD, "bo"), "cy", "the result, which is the previous holder,")
    expect((r.get(HOLD), r.ttl(HOLD)), ("bo", -1), "the holder and the TTL")


def an_expired_hold_stays_gone(r: Redis, hand_over: Answer) -> None:
    expect(hand_over(r, HOLD, "bo"), None, "the result when there is no hold")
    assert not r.exists(HOLD), "there was no hold, and now there is one"


def handovers(hand_over: Answer) -> Races:
    def held(r: Redis) -> None:
        r.set(HOLD, "di", ex=100)

    def an_expired_hold_is_not_brought_back(run: Run) -> None:
        assert not (run.lapsed and run.r.exists(HOLD)), "the hold expired, and was brought back"

    def each_is_told_whom_they_replaced(run: Run) -> None:
        taker: dict[str, str] = {}
        for name, replaced in sorted(run.results.items()):
            assert replaced not in taker, (
                f"{taker[replaced]} and {name} were both told that they replaced {replaced!r}"
            )
            taker[replaced] = name
        holder = "di"
        while holder in taker:
            holder = taker.pop(holder).lower()
        assert not taker and run.r.get(HOLD) == holder, (
            f"the callers were told {run.results}, but {run.r.get(HOLD)!r} now has Di's hold"
        )

    ana = calls(hand_over, Ana=(HOLD, "ana"))
    three = ana | calls(hand_over, Bo=(HOLD, "bo"), Cy=(HOLD, "cy"))
    rules, always = [an_expired_hold_is_not_brought_back], [never_lacks_a_ttl(HOLD)]
    yield Race("a hold about to expire", ana, held, rules, always, crashes=True, lapses=HOLD)
    yield Race("3 handovers at once", three, held, [each_is_told_whom_they_replaced], always)


# basics.forget


def forget(r: Redis, user: int) -> int:
    return sum(r.delete(key) for key in r.scan_iter(f"shop:user:{user}:*", count=1000))


def only_that_user_s_keys_go(r: Redis, forget: Answer) -> None:
    others = ["shop:user:42:name", "shop:user:14:name", "shop:user:4", "shop:copy:shop:user:4:a"]
    r.mset(dict.fromkeys(["shop:user:4:", "shop:user:4:address:home", *others], "x"))
    r.hset("shop:user:4:cart", "mug", "1")
    deleted = forget(r, 4)
    for key in others:
        assert r.exists(key), f"forgetting user 4 deleted {key}"
    expect(r.keys("shop:user:4:*"), [], "after the call, the list of user 4's keys")
    expect(deleted, 3, "the result for a user with 3 keys")
    expect(forget(r, 4), 0, "the result for a user with no keys")


def a_large_shop_is_searched_in_small_steps(r: Redis, forget: Answer) -> None:
    keys = [f"shop:user:{n}:name" for n in range(100, 1400)]
    r.mset(dict.fromkeys(keys + [f"shop:user:4:note:{n}" for n in range(25)], "x"))
    deleted = forget(r, 4)
    left = r.keys("shop:user:4:*")
    assert not left, "some of the user's keys are still there. A scan ends only at cursor 0"
    expect(deleted, 25, "the result for a user with 25 keys")
    # The only key of this user comes last in the scan, so the pages before it are empty.
    last = list(r.scan_iter("shop:user:*", count=1000))[-1]
    with round_trips() as trips:
        forget(r, int(last.split(":")[2]))
    assert not r.exists(last), f"{last} is still there. Go on past empty pages, to cursor 0"
    _expect_small_steps([sent for trip in trips for sent in trip])


def _expect_small_steps(commands: list[Any]) -> None:
    searches = 0
    for name, *words in ([as_text(word).upper() for word in sent] for sent in commands):
        assert name != "KEYS", "KEYS makes every other client wait while it reads all the keys"
        if name == "SCAN" and "COUNT" in words:
            count = int(words[words.index("COUNT") + 1])
            assert count <= 1000, f"a COUNT of {count} is more than the 1,000 allowed"
        # We cannot see inside a script, but one that keeps to the limit must be called again.
        searches += name.startswith(("SCAN", "EVAL", "FCALL"))
    assert searches > 1, "one command searched the whole shop, and every other client had to wait"


def an_expiring_key(forget: Answer) -> Races:
    def two_keys(r: Redis) -> None:
        r.set("shop:user:4:name", "Ana")
        r.set("shop:user:4:code", "1234", ex=100)

    def a_key_that_expires_first_is_not_counted(run: Run) -> None:
        expired = len(run.lapsed)
        expect(
            run.results["Ana"], 2 - expired, f"the result for 2 keys, of which {expired} expired,"
        )

    rules = [a_key_that_expires_first_is_not_counted]
    yield Race("a key about to expire", crowd(1, forget, 4), two_keys, rules, lapses="shop:user:*")


LESSON = Lesson(
    "02_basic_commands",
    "Basic commands",
    minutes=35,
    exercises=[
        Exercise(
            "basics.levels",
            "Read many stock levels",
            levels,
            hints=[
                "Build the list of keys first. One command reads them all.",
                "`r.mget(keys)` gives a value for each key, in order, with `None` for a missing "
                "one. `zip` pairs them with the products.",
                "`int(value or 0)` turns both `'5'` and `None` into the number that you need.",
            ],
            why="MGET replies in the order of the keys and keeps a place for each missing one, so "
            "the values line up with the products.",
            scenarios=[each_product_gets_its_stock, it_asks_once],
        ),
        Exercise(
            "basics.redeem",
            "Redeem a coupon once",
            redeem,
            hints=[
                "Two customers can both read the coupon before either deletes it.",
                "Only one of them can be the one who deletes it. What does DEL reply to each?",
                "Give the discount only if `r.delete(key)` returns 1. Or read and delete in one "
                "command, with `r.getdel(key)`.",
            ],
            why="GETDEL reads and deletes in one command, so only one caller ever sees the value. "
            "GET and then DEL is right too, if DEL's reply decides who gets the discount.",
            scenarios=[a_coupon_works_once, three_customers],
        ),
        Exercise(
            "basics.hand_over",
            "Hand a hold to someone else",
            hand_over,
            hints=[
                "If you look first and write afterwards, the hold can expire in between.",
                "SET's options can be combined. You need three of them.",
                "`xx=True` writes only if the key exists, `keepttl=True` keeps the deadline, and "
                "`get=True` returns the old value.",
            ],
            why="One SET tests, writes and reports. KEEPTTL without XX would not do: on a hold "
            "that had expired, it would create a key with no TTL to keep.",
            scenarios=[
                the_holder_changes_and_the_deadline_does_not,
                a_hold_with_no_deadline_gets_none,
                an_expired_hold_stays_gone,
                handovers,
            ],
        ),
        Exercise(
            "basics.forget",
            "Forget a customer",
            forget,
            hints=[
                "DEL takes names, not patterns, so you have to find the keys first.",
                "`r.scan_iter(pattern)` follows the cursor to the end. Make sure that your "
                "pattern for user 4 does not match user 42.",
                'Loop over `r.scan_iter(f"shop:user:{user}:*", count=1000)`, and add up what '
                "`r.delete(key)` returns.",
            ],
            why="The colon before the star keeps user 42 out. `scan_iter` goes on past empty "
            "pages, and adding up DEL's replies leaves out a key that has expired, or that SCAN "
            "gave twice.",
            scenarios=[
                only_that_user_s_keys_go,
                a_large_shop_is_searched_in_small_steps,
                an_expiring_key,
            ],
        ),
    ],
    questions=[
        Question(
            "basics.overwrite",
            "A hold has 100 seconds left. We SET it to a new value, with no options. When does "
            "it expire?",
            ["In 100 seconds", "At once", "Never"],
            "Never",
            "SET replaces the whole key, and the old TTL goes with the old value.",
        ),
        Question(
            "basics.pattern",
            "The keys are `shop:order:7`, `shop:order:42` and `shop:order:42:note`. How many "
            "does `KEYS shop:order:[0-9]+` find?",
            ["0", "2", "3"],
            "0",
            "The pattern is not a regular expression. It asks for one digit and then a plus sign.",
        ),
        Question(
            "basics.empty_page",
            "A call to SCAN with a pattern returns no keys. What does that tell you?",
            ["No key matches", "No more keys match", "Neither"],
            "Neither",
            "SCAN takes a few keys, and then drops those that do not match. Only a cursor of 0 "
            "says that it has finished.",
        ),
    ],
)
