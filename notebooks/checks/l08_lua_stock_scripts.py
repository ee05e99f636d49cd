"""Lesson 08: Lua scripts for stock."""

from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import partial
from itertools import count, permutations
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
    brief,
    crowd,
    expect,
    expect_refusal,
    expect_yes,
    round_trips,
    ttl_ms,
    yes,
)
from labsupport.race.commands import verb

from .stock_rules import (
    MUG,
    VAST,
    expect_stock,
    not_oversold,
    sell_in_a_rush,
    stock,
    stock_is_never_negative,
)

JUG, TEA, UNKNOWN = "shop:stock:jug", "shop:stock:tea", "shop:stock:unicorn"
MANY = [f"shop:stock:{number:03}" for number in range(1000)]
Cart = Sequence[tuple[str, Any]]


def _expect_stock(r: Redis, wanted: Mapping[str, int], when: str) -> None:
    expect_stock(r, wanted, when)
    assert not r.exists(UNKNOWN), f"{UNKNOWN} was missing, and now it exists"


# stock.up_to

UP_TO = """
local left = tonumber(redis.call('GET', KEYS[1]) or 0)
local taken = math.min(left, tonumber(ARGV[1]))
if taken > 0 then redis.call('DECRBY', KEYS[1], taken) end
return taken
"""


def take_up_to(r: Redis, key: str, wanted: int) -> int:
    return r.register_script(UP_TO)(keys=[key], args=[wanted])


def it_takes_what_it_can(r: Redis, take_up_to: Answer) -> None:
    for opening, wanted in [(5, 2), (3, 3), (2, 5), (0, 1), (10, 9), (9, 10), (VAST, 2)]:
        r.set(MUG, opening)
        taken, asked = min(opening, wanted), f"asking for {wanted} of {opening}"
        expect(take_up_to(r, MUG, wanted), taken, f"the answer to {asked}")
        expect_stock(r, {MUG: opening - taken}, f"after {asked}")
    expect(take_up_to(r, UNKNOWN, 2), 0, "the answer for a missing key")
    assert not r.exists(UNKNOWN), "the key was missing, and now it exists"


def sharers(take_up_to: Answer) -> Races:
    def sale(buyers: int, opening: int, **faults: Any) -> Race:
        def the_books_balance(run: Run) -> None:
            not_oversold(sold := sum(run.results.values()), opening)
            if not run.dead:
                expect(sold, min(opening, 3 * buyers), "the number of mugs handed out")
                expect(stock(run), opening - sold, "the stock")

        title, clients = (
            f"{buyers} buyers want 3 each of {opening}",
            crowd(buyers, take_up_to, MUG, 3),
        )
        rules, always = [the_books_balance], [stock_is_never_negative]
        return Race(title, clients, {MUG: opening}, rules, always, **faults)

    yield sale(2, 4, crashes=True, lapses="*")
    yield sale(2, 10)
    yield sale(3, 7)


def a_busy_product_is_sold_but_not_oversold(r: Redis, take_up_to: Answer) -> None:
    sell_in_a_rush(r, lambda: take_up_to(r, MUG, 1) == 1)


# stock.reserve

RESERVE = """
local short = {}
for i, key in ipairs(KEYS) do
  if tonumber(redis.call('GET', key) or 0) < tonumber(ARGV[i]) then table.insert(short, key) end
end
if #short > 0 then return short end
for i, key in ipairs(KEYS) do redis.call('DECRBY', key, ARGV[i]) end
return {}
"""


def reserve(r: Redis, items: list[tuple[str, int]]) -> list[str]:
    if not items:
        raise ValueError("the cart is empty")
    cart: dict[str, int] = {}
    for key, quantity in items:
        if type(quantity) is not int or quantity < 1:
            raise ValueError(f"the quantity of {key} must be a positive int, not {quantity!r}")
        cart[key] = cart.get(key, 0) + quantity
    return r.register_script(RESERVE)(keys=list(cart), args=list(cart.values()))


def _shortages(result: Any) -> list[str]:
    assert result is not None, "it returned None, not a list of keys. Is a `return` missing?"
    assert isinstance(result, list) and all(isinstance(key, str) for key in result), (
        f"it returned {brief(result)}, not a list of keys"
    )
    for key, times in Counter(result).items():
        assert times == 1, f"{key} is listed as short {times} times, not once"
    return sorted(result)


def _totals(cart: Cart) -> Counter[str]:
    totals: Counter[str] = Counter()
    for key, quantity in cart:
        totals[key] += quantity
    return totals


def _serve(shelf: dict[str, int], cart: Cart) -> list[str]:
    """What should happen, in plain Python."""
    totals = _totals(cart)
    short = sorted(key for key in totals if totals[key] > shelf.get(key, 0))
    if not short:
        shelf.update({key: shelf[key] - totals[key] for key in totals})
    return short


def _try_carts(r: Redis, reserve: Answer, opening: dict[str, int], *carts: Cart) -> None:
    for cart in carts:
        r.mset(shelf := dict(opening))
        short, got = _serve(shelf, cart), _shortages(reserve(r, list(cart)))
        for key in sorted(set(short) ^ set(got)):
            there = f"has {opening[key]}" if key in opening else "is missing"
            should = "should" if key in short else "should not"
            raise AssertionError(
                f"{key} {there}, and the cart wants {_totals(cart)[key]}: "
                f"it {should} be listed as short"
            )
        _expect_stock(r, shelf, "after a short cart" if short else "after the cart was reserved")


def a_cart_is_taken_whole(r: Redis, reserve: Answer) -> None:
    odd = "shop:stock:thé vert, 100 g"
    carts = [(MUG, 2)], [(TEA, 20), (MUG, 10)], [(MUG, 9), (odd, 1_000_001), (TEA, 3)]
    _try_carts(r, reserve, {MUG: 10, TEA: 20, odd: VAST}, *carts)


def a_short_cart_takes_nothing_and_names_every_shortage(r: Redis, reserve: Answer) -> None:
    carts = [(MUG, 10)], [(MUG, 1), (TEA, 21)], [(TEA, 100), (MUG, 1), (JUG, 1)], [(MUG, 10**20)]
    _try_carts(r, reserve, {MUG: 9, TEA: 20, JUG: 0}, *carts)


def lines_of_one_key_add_up(r: Redis, reserve: Answer) -> None:
    enough = [(MUG, 4), (TEA, 1), (MUG, 6)], [(MUG, 3), (MUG, 3)]
    short = [(MUG, 6), (MUG, 6)], [(MUG, 6), (TEA, 1), (MUG, 5)], [(MUG, 11), (MUG, 12), (MUG, 1)]
    _try_carts(r, reserve, {MUG: 10, TEA: 20}, *short, *enough)


def a_missing_key_is_short(r: Redis, reserve: Answer) -> None:
    carts = [(UNKNOWN, 1)], [(MUG, 1), (UNKNOWN, 1)], [(UNKNOWN, 1), (MUG, 11), (UNKNOWN, 2)]
    _try_carts(r, reserve, {MUG: 10}, *carts)


def a_bad_cart_raises_and_writes_nothing(r: Redis, reserve: Answer) -> None:
    r.mset({MUG: 10, TEA: 20})
    quantities = -5, 0, 1.5, 2.0, "2", None, False, Decimal("1.5")
    carts: list[Cart] = [[(MUG, 5), (TEA, bad)] for bad in quantities]
    carts += [[], [(MUG, 0)], [(MUG, 5), (MUG, -2)], [(MUG, 5), (MUG, 0)]]
    carts += [[(MUG, -1), (MUG, 5)], [(MUG, 99), (UNKNOWN, 1), (TEA, -1)], [(UNKNOWN, -1)]]
    for cart in carts:
        what = f"the cart {cart}" if cart else "an empty cart"
        expect_refusal(partial(reserve, r, cart), what)
        _expect_stock(r, {MUG: 10, TEA: 20}, f"after {what}")
        expect(r.dbsize(), 2, f"after {what}, the number of keys")


def true_is_either_one_or_a_bad_quantity(r: Redis, reserve: Answer) -> None:
    """Python counts True as an int, and many programmers do not."""
    try:
        _try_carts(r, reserve, {MUG: 10, TEA: 20}, [(MUG, 5), (TEA, True)])
    except ValueError:
        _expect_stock(r, {MUG: 10, TEA: 20}, "after a quantity of True was refused")


def _one_at_a_time(opening: dict[str, int], carts: Mapping[str, Cart]) -> list[Any]:
    """Each way that some of the carts could go in turn: their answers, and the stock left."""
    ways = []
    for size in range(len(carts) + 1):
        for order in permutations(carts, size):
            shelf = dict(opening)
            ways.append(({name: _serve(shelf, carts[name]) for name in order}, shelf))
    return ways


def shoppers(reserve: Answer) -> Races:
    def sale(title: str, opening: dict[str, int], carts: dict[str, Cart], **faults: Any) -> Race:
        def carts_are_taken_whole_or_not_at_all(run: Run) -> None:
            now = {key: stock(run, key) for key in opening}
            for key, left in now.items():
                assert left >= 0, f"{key} fell to {left}, and other clients can see that"
            assert now in [shelf for _, shelf in ways], (
                f"the stock is {now}: part of a cart is taken, and a crash now would leave it so"
            )

        def the_answers_are_true(run: Run) -> None:
            told = {name: _shortages(short) for name, short in run.results.items()}
            # Stock may be read one key at a time, so each key is judged alone: it may be listed if
            # it is short in some order, and must be if it is short in all.
            for name, short in told.items():
                right = [set(answers[name]) for answers, _ in ways if name in answers]
                assert set.intersection(*right) <= set(short) <= set.union(*right), (
                    f"{name} was told that {short or 'nothing'} was short, "
                    "which is untrue whoever came first"
                )
            now = {key: stock(run, key) for key in opening}
            assert any(
                all(name in answers and bool(answers[name]) == bool(told[name]) for name in told)
                for answers, shelf in ways
                if shelf == now
            ), f"the answers were {told}, but the stock went from {opening} to {now}"

        def send(r: Redis, name: str) -> Any:
            if name == "Delivery":
                r.incrby(MUG, 3)
                return []
            return reserve(r, list(carts[name]))

        ways = _one_at_a_time(opening, carts)
        clients = {name: partial(send, name=name) for name in carts}
        always = [carts_are_taken_whole_or_not_at_all]
        return Race(title, clients, opening, [*always, the_answers_are_true], always, **faults)

    mug, tea, both = [(MUG, 1)], [(TEA, 1)], [(MUG, 1), (TEA, 2)]
    # `always` sees all that a crash could leave of a cart. What else a dead client leaves, such
    # as a lock, matters only to a rival for the same last unit.
    yield sale("2 buyers, 1 mug", {MUG: 1}, {"Ana": mug, "Bo": mug}, crashes=True, lapses="*")
    yield sale("3 buyers, 2 mugs", {MUG: 2}, {"Ana": mug, "Bo": mug, "Cy": mug})
    yield sale("enough for both", {MUG: 2, TEA: 5}, {"Ana": both, "Bo": both[::-1]})
    yield sale("the second line is scarce", {MUG: 5, TEA: 2}, {"Ana": both, "Bo": tea})
    yield sale("the first line is scarce", {MUG: 1, TEA: 5}, {"Ana": both, "Bo": mug})
    yield sale("one cart is bound to be short", {MUG: 1, TEA: 1}, {"Ana": both, "Bo": mug})
    yield sale("a delivery arrives", {MUG: 0, TEA: 5}, {"Ana": both, "Delivery": [(MUG, -3)]})


def a_busy_product_is_reserved_but_not_oversold(r: Redis, reserve: Answer) -> None:
    r.set(TEA, 100)
    sell_in_a_rush(r, lambda: not _shortages(reserve(r, [(TEA, 1), (MUG, 1)])))


def a_thousand_lines_are_one_cart(r: Redis, reserve: Answer) -> None:
    _try_carts(r, reserve, {MUG: 999}, [(MUG, 1)] * 1000)
    shelf = dict.fromkeys(MANY, 0) | dict.fromkeys(MANY[1:400], 1)
    _try_carts(r, reserve, shelf, [(key, 1) for key in MANY])


def the_end_of_a_long_cart_is_guarded_too(r: Redis, reserve: Answer) -> None:
    """Not a race: an answer may read its 1,000 keys one by one, which makes too many orders."""
    last = MANY[-1]
    bought: list[int] = []  # by a rival, who gives it back if the answer tries again
    seen: list[Any] = []

    def rival() -> None:
        if verb(trips[-1][-1][0]) in ("EVAL", "EVALSHA", "EXEC"):
            seen.append(r.mget(MANY[0], *MANY[-2:]))
            if sum(bought):
                r.incr(last)
                bought.append(-1)
        if not bought and any(last in sent and verb(sent[0]) != "WATCH" for sent in trips[-1]):
            bought.append(take_up_to(r, last, 1))

    r.mset(dict.fromkeys(MANY, 1))
    with round_trips(rival) as trips:
        short = _shortages(reserve(r, [(key, 1) for key in MANY]))
    for start, end, left in [*seen, r.mget(MANY[0], *MANY[-2:])]:
        assert start == end, "a long cart was taken in parts, and a crash would leave it so"
        assert left != "-1", f"another buyer took the last of {last}, and it was sold again"
    if sum(bought) or (short and 1 in bought):
        expect(short, [last], f"after another buyer took the last of {last}, the answer")
        expect_stock(r, dict.fromkeys(MANY, 1) | {last: 1 - sum(bought)}, "after a short cart")
    else:
        expect(short, [], "the answer to 1,000 lines that are all in stock")
        expect_stock(r, dict.fromkeys(MANY, 0), "after 1,000 lines were reserved")


# stock.reserve_once

RESERVE_ONCE = """
local order = KEYS[#KEYS]  -- it comes last, so that KEYS[i] still goes with ARGV[i]
if redis.call('EXISTS', order) == 1 then return 1 end
for i, quantity in ipairs(ARGV) do
  if tonumber(redis.call('GET', KEYS[i]) or 0) < tonumber(quantity) then return 0 end
end
for i, quantity in ipairs(ARGV) do redis.call('DECRBY', KEYS[i], quantity) end
redis.call('SET', order, 'held')
return 1
"""
ORDER, NEXT_ORDER = "shop:order:1", "shop:order:2"


def reserve_once(r: Redis, order_key: str, cart: dict[str, int]) -> bool:
    return r.register_script(RESERVE_ONCE)(keys=[*cart, order_key], args=list(cart.values())) == 1


def _expect_remembered(r: Redis, order: str) -> None:
    left = ttl_ms(r, order) // 1000
    assert not 0 <= left < 3590, f"{order} is forgotten in {left} s, which is under an hour"


def a_repeat_is_told_yes_and_takes_nothing(r: Redis, reserve_once: Answer) -> None:
    r.mset({MUG: 10, TEA: VAST})
    sent = [(ORDER, 5), (ORDER, 5), (NEXT_ORDER, 0), (NEXT_ORDER, 0), (ORDER, 0)]
    for number, (order, mugs) in enumerate(sent, 1):
        what = f"call {number}, for {order}"
        expect_yes(reserve_once(r, order, {MUG: 5, TEA: 3}), True, f"the answer to {what},")
        _expect_stock(r, {MUG: mugs, TEA: VAST - (3 if mugs else 6)}, f"after {what}")
        _expect_remembered(r, order)


def a_refused_order_can_try_again(r: Redis, reserve_once: Answer) -> None:
    r.mset({MUG: 10, TEA: 9})
    for tries, cart in enumerate(({MUG: 1, UNKNOWN: 1}, {MUG: 1, TEA: 10}, {MUG: 1, TEA: 10})):
        again = ", from an order that was refused before," if tries else ""
        expect_yes(reserve_once(r, ORDER, dict(cart)), False, f"the answer to a short cart{again}")
        _expect_stock(r, {MUG: 10, TEA: 9}, "after a short cart")
    r.incr(TEA)
    expect_yes(reserve_once(r, ORDER, {MUG: 1, TEA: 10}), True, "the answer after a delivery")
    _expect_stock(r, {MUG: 9, TEA: 0}, "after the order was reserved")
    _expect_remembered(r, ORDER)


def repeaters(reserve_once: Answer) -> Races:
    def sale(title: str, units: int, orders: dict[str, str], **faults: Any) -> Race:
        def send(r: Redis, order: str) -> bool:
            return yes(reserve_once(r, order, {MUG: 1, TEA: 1}))

        def the_cart_is_taken_whole(run: Run) -> None:
            stock_is_never_negative(run)
            assert stock(run) == stock(run, TEA), "only part of the cart is taken"

        def each_order_takes_stock_once(run: Run) -> None:
            if set(run.lapsed) & set(orders.values()):
                return  # an answer may give the order's key a TTL, and forget it in the end
            answers = {(orders[name], result) for name, result in run.results.items()}
            answers |= {(orders[name], send(run.r, orders[name])) for name in run.dead}
            held = {order for order, result in answers if result}
            assert len(answers) == len(set(orders.values())), "one order was told both yes and no"
            expect(len(held), min(units, len(answers)), "the number of orders that were told yes")
            repeated = "once the dead client's order is sent again, " if run.dead else ""
            taken = f"{repeated}with {len(held)} reserved of {units}, the stock"
            expect(stock(run), units - len(held), taken)

        clients = {name: partial(send, order=order) for name, order in orders.items()}
        rules, always = [each_order_takes_stock_once], [the_cart_is_taken_whole]
        return Race(title, clients, {MUG: units, TEA: units}, rules, always, **faults)

    twice = {"Click 1": ORDER, "Click 2": ORDER}
    yield sale("a crash", 5, {"Ana": ORDER}, crashes=True)
    yield sale("a lost reply", 5, {"Ana": ORDER}, lost_replies=True)
    yield sale("a double click", 5, twice, crashes=True, lapses="*")
    yield sale("a double click on the last mug", 1, twice)
    yield sale("2 orders, 1 mug", 1, {"Ana": ORDER, "Bo": NEXT_ORDER}, crashes=True, lapses="*")
    yield sale("a double click and another order", 5, twice | {"Bo": NEXT_ORDER})


def a_busy_product_is_held_but_not_oversold(r: Redis, reserve_once: Answer) -> None:
    orders = (f"shop:order:{number}" for number in count(1))
    sell_in_a_rush(r, lambda: yes(reserve_once(r, next(orders), {MUG: 1})))


LESSON = Lesson(
    "08_lua_stock_scripts",
    "Lua scripts for stock",
    minutes=40,
    exercises=[
        Exercise(
            "stock.up_to",
            "Take what there is",
            take_up_to,
            hints=[
                "Read the stock, work out how many you can take, subtract that and return it.",
                "`math.min` is Lua's `min`. A missing key reads as `false`, and DECRBY would "
                "create it, even to subtract 0.",
                "`local left = tonumber(redis.call('GET', KEYS[1]) or 0)`, then `local taken = "
                "math.min(left, tonumber(ARGV[1]))`. Call DECRBY only if `taken > 0`.",
            ],
            why="The script reads and subtracts in one step, so two buyers cannot count the same "
            "mugs. It writes only when it takes something, so a missing key stays missing.",
            scenarios=[it_takes_what_it_can, sharers, a_busy_product_is_sold_but_not_oversold],
        ),
        Exercise(
            "stock.reserve",
            "Reserve a whole cart",
            reserve,
            hints=[
                "The two loops of `CART` are right. Most of the fix is in Python, before the "
                "script is called.",
                "Test each line with `isinstance(quantity, int)` and `quantity > 0` before you add "
                "it to a dict of totals. If you add first, 5 and -2 pass as 3.",
                "Raise ValueError for a bad line or an empty cart. Send the dict's keys as KEYS "
                "and its values as ARGV, and in the script write `redis.call('GET', key) or 0`.",
            ],
            why="Python rejects bad lines and adds up the rest, so the script sees each key once. "
            "Its first loop only reads, so the shortages are those of one moment, and its second "
            "runs only when every DECRBY will succeed.",
            scenarios=[
                a_cart_is_taken_whole,
                a_short_cart_takes_nothing_and_names_every_shortage,
                lines_of_one_key_add_up,
                a_missing_key_is_short,
                a_bad_cart_raises_and_writes_nothing,
                true_is_either_one_or_a_bad_quantity,
                shoppers,
                a_busy_product_is_reserved_but_not_oversold,
                a_thousand_lines_are_one_cart,
                the_end_of_a_long_cart_is_guarded_too,
            ],
        ),
        Exercise(
            "stock.reserve_once",
            "Reserve an order once",
            reserve_once,
            hints=[
                "Taking the stock and remembering the order must be one step. With two, a crash "
                "between them leaves one without the other.",
                "Look for the order before you look at the stock, since its own first call may "
                "have taken the last mug. Write the order's key only on success.",
                "Pass `[*cart, order_key]` as KEYS, so the order is `KEYS[#KEYS]`, and loop over "
                "`ipairs(ARGV)`. EXISTS replies 0 or 1, and 0 is true in Lua: write `== 1`.",
            ],
            why="The order's key exists exactly when its stock has been taken, because one script "
            "does both. So a repeat can trust the key, whatever became of the first call's reply.",
            scenarios=[
                a_repeat_is_told_yes_and_takes_nothing,
                a_refused_order_can_try_again,
                repeaters,
                a_busy_product_is_held_but_not_oversold,
            ],
        ),
    ],
    questions=[
        Question(
            "lua.zero",
            "The key is missing, so EXISTS replies 0. What does this script return?",
            ["found", "missing", "An error"],
            "found",
            "Only `false` and `nil` are false in Lua. The number 0 is true, so write `== 1`.",
        ),
        Question(
            "lua.twice",
            "There are 10 mugs. A cart has two lines of 6 mugs each. What is the stock afterwards?",
            ["10", "4", "-2"],
            "-2",
            "The first loop compares each line with the same 10. The second subtracts both.",
        ),
        Question(
            "lua.halfway",
            "There are 10 mugs. A cart has 5 mugs and 1.5 packets of tea, and DECRBY refuses "
            "fractions. How many mugs are left after the error?",
            ["10", "5"],
            "5",
            "An error stops a script where it is. The writes that it has made stay.",
        ),
    ],
)
