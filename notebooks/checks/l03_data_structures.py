"""Lesson 03: data structures."""

import json
from collections.abc import Iterator
from typing import Any

from redis import Redis

from labsupport.checking import Exercise, Lesson, Question, expect
from labsupport.race import Race, Run, round_trips
from labsupport.race.snapshot import as_text

CART = "shop:cart:ana"
PACKING = "shop:to-pack"
VIEWED = "shop:viewed:ana"


# types.add_to_cart


def add_to_cart(r: Redis, key: str, product: str, quantity: int) -> int:
    r.hincrby(key, product, quantity)
    return sum(map(int, r.hvals(key)))


def quantities_add_up(r: Redis, add_to_cart: Any) -> None:
    for product, quantity, items in [("mug", 2, 2), ("tray", 10, 12), ("mug", 8, 20)]:
        got = add_to_cart(r, CART, product, quantity)
        expect(got, items, f"the number of items in the cart, after adding {product} × {quantity},")
    expect(r.hgetall(CART), {"mug": "10", "tray": "10"}, "the cart")
    expect(add_to_cart(r, "shop:cart:bo", "mug", 1), 1, "the number of items in another cart")


def two_devices(add_to_cart: Any) -> Iterator[Race]:
    def both_add(title: str, product: str, opening: dict[Any, int], wanted: dict[str, str]) -> Race:
        def nothing_is_lost(run: Run) -> None:
            expect(run.r.hgetall(CART), wanted, "the cart, after both additions,")

        def fill(r: Redis) -> None:
            if opening:
                r.hset(CART, mapping=opening)

        clients = {
            "Phone": lambda r: add_to_cart(r, CART, "mug", 2),
            "Laptop": lambda r: add_to_cart(r, CART, product, 3),
        }
        return Race(title, clients, fill, [nothing_is_lost])

    yield both_add("2 devices add more mugs", "mug", {"mug": 1}, {"mug": "6"})
    yield both_add("both start a new cart", "mug", {}, {"mug": "5"})
    yield both_add(
        "one adds mugs and one trays", "tray", {"mug": 1, "tray": 1}, {"mug": "3", "tray": "4"}
    )


# types.viewed


def viewed(r: Redis, key: str, product: str, now: float) -> Any:
    r.zadd(key, {product: now})
    r.zremrangebyrank(key, 0, -4)
    return r.zrange(key, 0, 2, desc=True)


def the_latest_three_come_newest_first(r: Redis, viewed: Any) -> None:
    latest: list[str] = []
    for look, product in enumerate(["mug", "tray", "mug", "jug", "pot", "pot", "tray", "jug"]):
        now = 99 + look / 4  # several looks in one second
        latest = [product, *(other for other in latest if other != product)][:3]
        expect(viewed(r, VIEWED, product, now), latest, f"the list after a look at the {product}")
    expect(viewed(r, "shop:viewed:bo", "mug", 200), ["mug"], "another customer's list")


PRODUCTS = ["tray", "jug", "pot", "mug", "spoon", "plate"]


def _products_held(r: Redis) -> int:
    sizes: Any = {"zset": r.zcard, "list": r.llen, "hash": r.hlen, "set": r.scard, "stream": r.xlen}
    if size := sizes.get(r.type(VIEWED)):
        return size(VIEWED)
    return sum(str(r.get(VIEWED)).count(product) for product in PRODUCTS)


def older_products_are_not_kept(r: Redis, viewed: Any) -> None:
    for now, product in enumerate(PRODUCTS):
        viewed(r, VIEWED, product, now)
    expect(r.keys(), [VIEWED], "the list of keys")
    size = _products_held(r)
    assert size <= 3, f"the key holds {size} products, and will grow with every new one"


def two_tabs(viewed: Any) -> Iterator[Race]:
    def looks(title: str, earlier: list[str], first: str, second: str, then: str) -> Race:
        def browse(r: Redis) -> None:
            for now, product in enumerate(earlier):
                viewed(r, VIEWED, product, now)

        def each_tab_shows_up_to_three_products(run: Run) -> None:
            for tab, got in run.results.items():
                assert len(set(got)) == len(got) <= 3, f"{tab} was given {got}"

        def no_product_is_doubled_or_lost(run: Run) -> None:
            size = _products_held(run.r)
            assert size <= 3, f"both tabs have loaded, and the key holds {size} products"
            got = viewed(run.r, VIEWED, then, 20)
            # The two looks overlap, so either may count as the later one.
            orders = [first, second], [second, first]
            right = [list(dict.fromkeys([then, *two, *earlier[::-1]]))[:3] for two in orders]
            assert got in right, f"a look at the {then} should now give {right[1]}, but gives {got}"

        clients = {
            "Tab 1": lambda r: viewed(r, VIEWED, first, 10),
            "Tab 2": lambda r: viewed(r, VIEWED, second, 11),
        }
        rules = [no_product_is_doubled_or_lost, each_tab_shows_up_to_three_products]
        return Race(title, clients, browse, rules)

    yield looks("2 tabs on one product", ["tray"], "mug", "mug", then="spoon")
    yield looks("2 tabs and a full list", ["tray", "jug", "pot"], "mug", "tray", then="mug")
    yield looks("2 tabs and room for one", ["tray", "jug"], "mug", "spoon", then="mug")


# types.next_order


def next_order(r: Redis, key: str) -> Any:
    text: Any = r.lpop(key)
    return None if text is None else json.loads(text)


ORDERS = [{"id": 7, "gift": True, "note": None}, {"id": 8, "items": {"mug": 2}}, {"id": 9}]


def orders_leave_oldest_first(r: Redis, next_order: Any) -> None:
    r.rpush(PACKING, *map(json.dumps, ORDERS * 2))
    for order in ORDERS * 2:
        expect(next_order(r, PACKING), order, "with orders 7, 8, 9, 7, 8 and 9, the next order")
    with round_trips() as trips:
        expect(next_order(r, PACKING), None, "the result when no order is waiting")
    for name in (as_text(sent[0]).upper() for trip in trips for sent in trip):
        assert not name.startswith(("BL", "BR")), f"{name} waits when the list is empty"


def packers(next_order: Any) -> Iterator[Race]:
    def shift(title: str, orders: list[Any]) -> Race:
        def each_order_is_packed_once(run: Run) -> None:
            ana, bo = run.results["Ana"], run.results["Bo"]
            assert ana is None or ana != bo, f"Ana and Bo both got {ana}"
            wanted = [*orders, None][:2]
            assert wanted in ([ana, bo], [bo, ana]), f"they got {[ana, bo]}, not {wanted}"
            expect(run.r.llen(PACKING), len(orders[2:]), "the number of orders left")

        clients = dict.fromkeys(["Ana", "Bo"], lambda r: next_order(r, PACKING))
        texts = list(map(json.dumps, orders))
        return Race(title, clients, lambda r: r.rpush(PACKING, *texts), [each_order_is_packed_once])

    yield shift("2 packers, 3 orders", [{"id": 7}, {"id": 8}, {"id": 9}])
    yield shift("2 packers, 1 order", [{"id": 7}])


# types.cart_total


def cart_total(r: Redis, key: str) -> int:
    cart: Any = r.hgetall(key)
    with r.pipeline(transaction=False) as pipe:
        for product in cart:
            pipe.hget(f"shop:product:{product}", "price")
        prices = pipe.execute()
    return sum(int(n) * int(price or 0) for n, price in zip(cart.values(), prices, strict=True))


def it_multiplies_and_adds(r: Redis, cart_total: Any) -> None:
    expect(cart_total(r, CART), 0, "the total of a missing cart")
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


def a_long_cart_takes_two_round_trips(r: Redis, cart_total: Any) -> None:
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
    minutes=50,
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
            scenarios=[quantities_add_up, two_devices],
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
            scenarios=[the_latest_three_come_newest_first, older_products_are_not_kept, two_tabs],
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
            scenarios=[orders_leave_oldest_first, packers],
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
