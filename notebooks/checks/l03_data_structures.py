"""Lesson 03: data structures."""

import json
from itertools import permutations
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
    round_trips,
)
from labsupport.race.snapshot import as_text

CART = "shop:cart:ana"
PACKING = "shop:to-pack"
VIEWED = "shop:viewed:ana"


# types.add_to_cart


def add_to_cart(r: Redis, key: str, product: str, quantity: int) -> int:
    r.hincrby(key, product, quantity)
    return sum(map(int, r.hvals(key)))


def quantities_add_up(r: Redis, add_to_cart: Answer) -> None:
    for product, quantity, items in [("mug", 2, 2), ("tray", 10, 12), ("mug", 8, 20)]:
        got = add_to_cart(r, CART, product, quantity)
        expect(got, items, f"the result (all the items) after adding {product} × {quantity}")
    expect(r.hgetall(CART), {"mug": "10", "tray": "10"}, "the cart")
    expect(add_to_cart(r, "shop:cart:bo", "mug", 1), 1, "the result for 1 mug in another cart")


def several_devices(add_to_cart: Answer) -> Races:
    def race(title: str, setup: Any, wanted: dict[str, str], **adds: tuple[Any, ...]) -> Race:
        def nothing_is_lost(run: Run) -> None:
            expect(run.r.hgetall(CART), wanted, "the cart, after all the additions,")

        return Race(title, calls(add_to_cart, **adds), setup, [nothing_is_lost])

    def fill(r: Redis) -> None:
        r.hset(CART, mapping={"mug": 1, "tray": 1})

    mugs, trays = (CART, "mug", 2), (CART, "tray", 3)
    yield race("3 devices start a cart", {}, {"mug": "6"}, Phone=mugs, Laptop=mugs, Tablet=mugs)
    yield race("mugs and trays at once", fill, {"mug": "3", "tray": "4"}, Phone=mugs, Laptop=trays)


# types.viewed


def viewed(r: Redis, key: str, product: str, now: float) -> Any:
    r.zadd(key, {product: now})
    r.zremrangebyrank(key, 0, -4)
    return r.zrange(key, 0, 2, desc=True)


def the_latest_three_come_newest_first(r: Redis, viewed: Answer) -> None:
    latest: list[str] = []
    for look, product in enumerate(["mug", "tray", "mug", "jug", "pot", "pot", "tray", "jug"]):
        latest = [product, *(other for other in latest if other != product)][:3]
        got = viewed(r, VIEWED, product, 99 + look / 4)  # several looks in one second
        expect(got, latest, f"the result (three at most) after a look at the {product}")
    got = viewed(r, "shop:viewed:bo", "mug", 200)
    expect(got, ["mug"], "the result (three at most) of another customer's first look")


def _products_held(r: Redis) -> int:
    sizes: Any = {"zset": r.zcard, "list": r.llen, "hash": r.hlen, "set": r.scard, "stream": r.xlen}
    if size := sizes.get(r.type(VIEWED)):
        return size(VIEWED)
    return sum(map(str(r.get(VIEWED)).count, ["tray", "jug", "pot", "mug", "spoon"]))


def several_tabs(viewed: Answer) -> Races:
    def race(title: str, earlier: list[str], tabs: list[str], then: str) -> Race:
        def browse(r: Redis) -> None:
            for now, product in enumerate(earlier):
                viewed(r, VIEWED, product, now)

        def the_key_holds_three_products_at_most(run: Run) -> None:
            assert (size := _products_held(run.r)), f"{VIEWED} is empty. Keep the last three there"
            assert size <= 3, f"in the end the key holds {size} products, and the limit is three"

        def no_product_is_doubled_or_lost(run: Run) -> None:
            got = viewed(run.r, VIEWED, then, 20)
            # The looks overlap, so they may count in any order.
            histories = ([then, *order, *earlier[::-1]] for order in permutations(tabs[::-1]))
            right = [list(dict.fromkeys(history))[:3] for history in histories]
            assert got in right, (
                f"a look at the {then} should now give the last three, {right[0]}, but gives {got}"
            )

        def each_tab_shows_up_to_three_products(run: Run) -> None:
            for tab, got in run.results.items():
                assert len(set(got)) == len(got) <= 3, (
                    f"{tab} was given {got}, and the limit is three different products"
                )

        looks = {f"Tab {n}": (VIEWED, product, 10 + n) for n, product in enumerate(tabs, 1)}
        rules = [
            the_key_holds_three_products_at_most,
            no_product_is_doubled_or_lost,
            each_tab_shows_up_to_three_products,
        ]
        return Race(title, calls(viewed, **looks), browse, rules)

    yield race("1 tab and a full list", ["tray", "jug", "pot"], ["mug"], then="spoon")
    yield race("2 tabs on one product", ["tray"], ["mug", "mug"], then="spoon")
    yield race("2 tabs and a full list", ["tray", "jug", "pot"], ["mug", "tray"], then="mug")
    yield race("2 tabs and room for one", ["tray", "jug"], ["mug", "spoon"], then="mug")
    yield race("3 tabs and an empty list", [], ["mug", "jug", "pot"], then="mug")


# types.next_order


def next_order(r: Redis, key: str) -> Any:
    text: Any = r.lpop(key)
    return None if text is None else json.loads(text)


ORDERS = [{"id": 7, "gift": True, "note": None}, {"id": 8, "items": {"mug": 2}}, {"id": 9}]


def orders_leave_oldest_first(r: Redis, next_order: Answer) -> None:
    r.rpush(PACKING, *map(json.dumps, ORDERS * 2))
    for order in ORDERS * 2:
        expect(next_order(r, PACKING), order, "the result (the next order of 7, 8, 9, 7, 8, 9)")


def it_does_not_wait_for_an_order(r: Redis, next_order: Answer) -> None:
    with round_trips() as trips:
        expect(next_order(r, PACKING), None, "the result when no order is waiting")
    for name in (as_text(sent[0]).upper() for trip in trips for sent in trip):
        assert not name.startswith(("BL", "BR")), f"{name} waits when the list is empty"


def three_packers(next_order: Answer) -> Races:
    def race(count: int) -> Race:
        orders = [{"id": 7 + n} for n in range(count)]

        def each_order_is_packed_once(run: Run) -> None:
            got = sorted(run.results.values(), key=lambda order: order["id"] if order else 99)
            for order in filter(None, got):
                assert got.count(order) == 1, f"{got.count(order)} packers got {order}"
            expect(got, [*orders, None][:3], "the list of what the packers got")
            expect(run.r.llen(PACKING), len(orders[3:]), "the number of orders left")

        def queue(r: Redis) -> None:
            r.rpush(PACKING, *map(json.dumps, orders))

        clients = crowd(3, next_order, PACKING)
        return Race(f"3 packers, {count} orders", clients, queue, [each_order_is_packed_once])

    yield race(4)
    yield race(2)


# types.cart_total


def cart_total(r: Redis, key: str) -> int:
    cart: Any = r.hgetall(key)
    with r.pipeline(transaction=False) as pipe:
        for product in cart:
            pipe.hget(f"shop:product:{product}", "price")
        prices = pipe.execute()
    return sum(int(n) * int(price or 0) for n, price in zip(cart.values(), prices, strict=True))


def it_multiplies_and_adds(r: Redis, cart_total: Answer) -> None:
    expect(cart_total(r, CART), 0, "the result for a missing cart")
    r.hset("shop:product:mug", mapping={"name": "Blue mug", "price": 850})
    r.hset("shop:product:tray", mapping={"name": "Oak tray", "price": 2400})
    r.hset(CART, mapping={"tray": 1, "mug": 3})
    total = cart_total(r, CART)
    expect(total, 4950, "the total of 1 tray at 2400 and 3 mugs at 850")
    expect(type(total).__name__, "int", "the type of the total")
    r.hset("shop:cart:bo", mapping={"unicorn": 5, "mug": 2})
    expect(cart_total(r, "shop:cart:bo"), 1700, "the total of 5 unknown unicorns and 2 mugs at 850")
    assert not r.exists("shop:product:unicorn"), "pricing a unicorn created its key"
    expect(r.hgetall(CART), {"tray": "1", "mug": "3"}, "the cart, after it was priced,")


def a_long_cart_takes_two_round_trips(r: Redis, cart_total: Answer) -> None:
    with r.pipeline(transaction=False) as pipe:
        for n in range(120):
            # With one long name, Redis stops packing the hash, and HSCAN gives it in pages.
            card = f"card-{n}" if n else "card-with-a-" + "very-" * 12 + "long-name"
            pipe.hset(f"shop:product:{card}", "price", "150")
            pipe.hset(CART, card, "2")
        pipe.execute()
    with round_trips() as trips:
        expect(cart_total(r, CART), 36_000, "the total of 2 each of 120 cards at 150")
    assert len(trips) <= 2, f"120 products took {len(trips)} round trips, and 2 are enough"


LESSON = Lesson(
    "03_data_structures",
    "Data structures",
    minutes=45,
    exercises=[
        Exercise(
            "types.add_to_cart",
            "Add to a cart",
            add_to_cart,
            hints=[
                "If Python does the adding, two devices can both start from the same old number.",
                "HINCRBY adds inside Redis, and creates the field and the hash if need be.",
                "Call `r.hincrby(key, product, quantity)`. Then add up `r.hvals(key)`, which "
                "are strings.",
            ],
            why="The only write is one HINCRBY, which has no gap and touches only its own field. "
            "The read that follows can do no harm.",
            scenarios=[quantities_add_up, several_devices],
        ),
        Exercise(
            "types.viewed",
            "Recently viewed",
            viewed,
            hints=[
                "You need an order, and no repeats. Which structure gives both?",
                "In a sorted set scored by `now`, a second look at a product only moves it.",
                "`zadd`, then `zremrangebyrank(key, 0, -4)` to drop all but the highest three, "
                "then `zrange` of positions 0 to 2, with `desc=True`.",
            ],
            why="A sorted set cannot hold a product twice, in whatever order the commands arrive. "
            "With a list, two tabs can both remove the product and then both push it. "
            "Asking for only three leaves out a fourth that the other tab has yet to remove.",
            scenarios=[the_latest_three_come_newest_first, several_tabs],
        ),
        Exercise(
            "types.next_order",
            "Take the next order",
            next_order,
            hints=[
                "New orders join on the right, so the oldest is on the left.",
                "LPOP reads and removes in one command. Its reply also tells you whether the list "
                "was empty, so there is no need to ask first.",
                "`text = r.lpop(key)`. Pass it to `json.loads`, unless it is `None`.",
            ],
            why="LPOP gives each order to one caller. Asking for the length first would leave a "
            "gap, in which another packer could take the last order.",
            scenarios=[orders_leave_oldest_first, it_does_not_wait_for_an_order, three_packers],
        ),
        Exercise(
            "types.cart_total",
            "Price a cart",
            cart_total,
            hints=[
                "You cannot ask for the prices until you know the products. That is one trip.",
                "Queue an HGET for each product on a pipeline. The replies come in the same order, "
                "with `None` for an unknown product.",
                "`zip(cart.values(), pipe.execute())` pairs quantities with prices. Multiply "
                "`int(quantity)` by `int(price or 0)`, and add up.",
            ],
            why="The prices depend on the cart, but not on each other, so they can all travel "
            "together. It takes two round trips, however long the cart is.",
            scenarios=[it_multiplies_and_adds, a_long_cart_takes_two_round_trips],
        ),
    ],
    questions=[
        Question(
            "types.json_incr",
            'We store `json.dumps("5")` under a key, and call INCR on it. What comes back?',
            ["6", "1", "An error"],
            "An error",
            "JSON puts quotes around a string. Redis holds three characters, and two of them are "
            "not digits.",
        ),
        Question(
            "types.pipeline_get",
            'The stock is 5. What does `pipe.get("shop:stock:mug")` return, before `execute()`?',
            ["The string 5", "None", "The pipeline"],
            "The pipeline",
            "Nothing has been sent yet, so there is no reply. The method returns the pipeline so "
            "that calls can be chained.",
        ),
        Question(
            "types.full_pool",
            "A client with the default pool has 100 connections, all in use. One more thread "
            "sends a command. What happens?",
            ["It waits for its turn", "It opens one more", "It raises an error"],
            "It raises an error",
            "The default pool neither waits nor goes over its limit, which is 100.",
        ),
    ],
)
