"""Lesson 17: the flash sale."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any
from unittest.mock import Mock

import redis
from redis import Redis

from labsupport.checking import Exercise, Lesson, Question, expect, under_pressure, yes
from labsupport.race import Race, Run
from labsupport.recipes.rate_limit import Decision
from labsupport.recipes.stock import Stock
from labsupport.sale import checkout, shop
from labsupport.sale.shop import BOARD, DAY, HOLD, LEASE, SPENT, TIMERS, WALLET, Order

NOON = 1_732_881_600
COUPON = "SAVE-1"
ORDER = Order("1", "ana", [("mug", 2), ("teapot", 1), ("mug", 1)], COUPON)
OUTBOX = "shop:outbox"
HANDED_OVER = "shop:handed-to-cancel"


def open_shop(r: Redis) -> None:
    Stock(r).receive("opening", [("mug", 10), ("teapot", 5)])
    r.hset(WALLET, COUPON, 1)


def one_order_waits(r: Redis) -> None:
    open_shop(r)
    checkout.place(r, ORDER, NOON)


def expect_mugs(r: Redis, level: tuple[int, int, int], when: str) -> None:
    expect(tuple(Stock(r).levels()["mug"]), level, f"mugs (available, held, sold), {when},")


def expect_uses(r: Redis, uses: int, when: str) -> None:
    expect(int(r.hget(WALLET, COUPON) or 0), uses, f"the uses left on the coupon, {when},")


def expect_timer(r: Redis, when: str) -> None:
    timer = r.zscore(TIMERS, ORDER.id)
    assert timer is not None, f"the order has no timer {when}, and only sweep may remove one"
    assert timer == NOON + HOLD, (
        f"{when}, the deadline is {timer - NOON:g} s after the first click, and should be {HOLD} s"
    )


def expect_shop_keys(r: Redis) -> None:
    for key in r.keys("*"):
        assert str(key).startswith("shop:"), f"the key {key!r} does not start with shop:"
    for key in {TIMERS, BOARD, WALLET, SPENT}.intersection(expiring_today(r)):
        raise AssertionError(f"{key} has a TTL, so every order's entry would go with it")


def expiring_today(r: Redis) -> list[Any]:
    return [key for key in r.keys("*") if 0 <= r.ttl(key) < DAY - 60]


def hours_pass(r: Redis) -> None:
    for key in expiring_today(r):
        r.delete(key)


Rule = Callable[[Run], None]


def with_faults(who: str, call: Any, setup: Any, done: Rule, *at_once: Rule) -> Race:
    """One call that may die or lose a reply. Nobody repeats a call that gave an answer."""

    def a_call_that_returns_has_finished_the_job(run: Run) -> None:
        if run.dead:
            hours_pass(run.r)
            run = replace(run, results={who: call(run.r)})
        done(run)

    rules = [*at_once, a_call_that_returns_has_finished_the_job]
    title = "one call, which is made again if it dies"
    return Race(title, {who: call}, setup, rules, crashes=True, lost_replies=True)


# sale.admit


def admitted(result: Any) -> bool:
    return result.allowed if isinstance(result, Decision) else yes(result)


def each_customer_gets_five_clicks_in_any_minute(r: Redis, admit: Any) -> None:
    clicks = [(0, True), *[(58, True)] * 4, (58, False), (59, False), (60, True), (61, False)]
    clicks += [(117, False), *[(118, True)] * 4, (118, False), (120, True)]
    start = NOON + DAY // 2 - 60  # a minute to midnight, when every fixed window turns over
    for user in ("ana", "bo"):
        for number, (second, wanted) in enumerate(clicks, 1):
            answer = admitted(admit(r, user, start + second))
            expect(answer, wanted, f"the answer to {user}'s click {number}, after {second} s,")


def its_keys_last_the_minute_but_not_for_ever(r: Redis, admit: Any) -> None:
    admit(r, "ana", NOON)
    assert r.keys("*"), "nothing was stored in Redis, so another worker would know of no clicks"
    expect_shop_keys(r)
    longest = max(r.ttl(key) for key in r.keys("*"))
    assert longest == -1 or longest > 50, f"a click is forgotten after only {longest} s"


def clickers(admit: Any) -> Iterator[Race]:
    def one_click_is_left(r: Redis) -> None:
        for _ in range(shop.CLICKS - 1):
            admit(r, "ana", NOON)

    def one_of_them_gets_in(run: Run) -> None:
        expect(sum(map(admitted, run.results.values())), 1, "the number admitted, with room for 1,")

    def no_key_stays_for_ever(run: Run) -> None:
        for key in run.r.keys("*"):
            assert run.r.ttl(key) != -1, f"{key!s} has no TTL, so it will stay for ever"

    def click(r: Redis) -> Any:
        return admit(r, "ana", NOON + 1)

    yield Race("a first click", {"Ana": click}, rules=[no_key_stays_for_ever], crashes=True)
    tabs = {"Tab 1": click, "Tab 2": click}
    yield Race("2 clicks, with room for 1", tabs, one_click_is_left, [one_of_them_gets_in])


def a_refusal_is_true(r: Redis, admit: Any) -> None:
    rivals = iter(range(shop.CLICKS - 1))

    def rival() -> None:
        if next(rivals, None) is not None:
            admit(r, "ana", NOON)

    answer = under_pressure(lambda: admit(r, "ana", NOON), rival, gave_up=True)
    assert admitted(answer), "a click was refused, though there were only 4 others"


# sale.place


def an_order_holds_stock_and_coupon_until_its_deadline(r: Redis, place: Any) -> None:
    open_shop(r)
    r.hset(WALLET, COUPON, 2)
    for when, second in (("after one click", 0), ("after a second click", 30)):
        expect(place(r, ORDER, NOON + second), "held", f"the answer, {when},")
        expect_mugs(r, (7, 3, 0), when)
        expect_uses(r, 1, when)
        expect_timer(r, when)
    expect(place(r, Order("2", "ana", [("mug", 7)]), NOON), "held", "the answer for the last 7")
    expect_shop_keys(r)


def a_refused_order_takes_nothing(r: Redis, place: Any) -> None:
    open_shop(r)
    carts: list[tuple[str, list[tuple[str, int]]]] = [
        ("short", [("mug", 6), ("mug", 6)]),
        ("short", [("mug", 1), ("egg-cup", 1)]),
        ("invalid", [("mug", 3), ("mug", -1)]),
        ("invalid", [("mug", 0)]),
        ("invalid", []),
    ]
    for number, (answer, cart) in enumerate(carts):
        order = Order(str(number), "ana", cart, COUPON)
        expect(place(r, order, NOON), answer, f"the answer for {cart}")
        expect_mugs(r, (10, 0, 0), f"after an order that is {answer}")
        expect_uses(r, 1, f"after an order that is {answer}")


def a_late_click_is_told_how_the_order_ended(r: Redis, place: Any) -> None:
    open_shop(r)
    place(r, ORDER, NOON)
    checkout.cancel(r, ORDER.id)
    expect(place(r, ORDER, NOON + HOLD), "released", "the answer for a cancelled order")
    expect_uses(r, 1, "after a click on a cancelled order")
    place(r, second := ORDER._replace(id="2"), NOON)
    Stock(r).confirm(second.id)
    expect(place(r, second, NOON + 5), "sold", "the answer for a paid order")
    expect_mugs(r, (7, 0, 3), "after one order was cancelled and one paid")


def placers(place: Any) -> Iterator[Race]:
    def whatever_is_held_has_a_timer(run: Run) -> None:
        if run.r.zscore(TIMERS, ORDER.id) is None:
            held = Stock(run.r).state(ORDER.id) == "held"
            assert not held, "the goods are held with no timer, so nothing would give them back"
            spent = run.r.hget(SPENT, ORDER.id)
            assert not spent, "the coupon is spent with no timer, so nothing would give it back"

    def the_order_is_held_once(run: Run) -> None:
        for name, answer in run.results.items():
            expect(answer, "held", f"{name}'s answer")
        expect_mugs(run.r, (7, 3, 0), "at the end")
        expect_uses(run.r, 0, "at the end")

    def click(r: Redis) -> Any:
        return place(r, ORDER, NOON)

    def a_teapot_is_missing(r: Redis) -> None:
        Stock(r).receive("opening", [("mug", 10)])

    def deliver_and_click(r: Redis) -> Any:
        Stock(r).receive("late", [("teapot", 1)])
        return click(r)

    timed = whatever_is_held_has_a_timer
    yield with_faults("Ana", click, open_shop, the_order_is_held_once, timed)
    twice = {"Click 1": click, "Click 2": click}
    yield Race("a double click", twice, open_shop, [timed, the_order_is_held_once])
    twice = {"Click 1": click, "Click 2": deliver_and_click}
    yield Race("a double click, as a delivery arrives", twice, a_teapot_is_missing, [timed])


# sale.pay


def paying(pay: Any, order: Order = ORDER) -> Any:
    """The mail service keeps its outbox in Redis, so that each receipt shows in a timeline."""

    def call(r: Redis) -> bool:
        def send_receipt(sent: Order) -> None:
            assert sent == order, "send_receipt takes the whole order, not a part of it"
            r.rpush(OUTBOX, f"receipt for {order.id}")

        return yes(pay(r, order, send_receipt))

    return call


def expect_sales(r: Redis, orders: int, when: str) -> None:
    board = {"mug": 3 * orders, "teapot": orders} if orders else {}
    scores: Any = r.zrange(BOARD, 0, -1, withscores=True)
    expect({sku: int(units) for sku, units in scores if units}, board, f"the board, {when},")
    expect(Stock(r).levels()["mug"].sold, 3 * orders, f"the mugs sold, {when},")
    assert (sent := r.llen(OUTBOX)) <= orders, f"{sent} receipts went out, for {orders} paid"


def each_order_is_counted_once_and_gets_one_receipt(r: Redis, pay: Any) -> None:
    one_order_waits(r)
    checkout.place(r, second := ORDER._replace(id="2"), NOON)
    calls = [(ORDER, 1, "a payment"), (ORDER, 1, "its repeat"), (second, 2, "a second sale")]
    for order, orders, what in calls:
        expect(paying(pay, order)(r), True, f"the answer to {what}")
        expect_sales(r, orders, f"after {what}")
        expect(r.llen(OUTBOX), orders, f"the number of receipts, after {what},")
        expect_timer(r, f"after {what}")
        hours_pass(r)
    expect_shop_keys(r)


def only_a_held_order_can_be_paid(r: Redis, pay: Any) -> None:
    one_order_waits(r)
    Stock(r).release(ORDER.id)
    expect(paying(pay)(r), False, "the answer for a cancelled order")
    expect_timer(r, "after a refusal")
    expect(paying(pay, ORDER._replace(id="9"))(r), False, "the answer for an unknown order")
    expect_sales(r, 0, "after two refusals")


def payers(pay: Any) -> Iterator[Race]:
    def the_order_is_sold_once(run: Run) -> None:
        assert all(run.results.values()), "a payment was refused, though the order was waiting"
        expect_sales(run.r, 1, "at the end")

    def a_receipt_is_sent(run: Run) -> None:
        expect(run.r.llen(OUTBOX), 1, "the number of receipts, when nothing went wrong,")

    def it_is_paid_or_cancelled_but_not_both(run: Run) -> None:
        paid, cancelled = run.results["Bank"], run.results["Sweeper"]
        assert not (paid and cancelled), "the order was both paid and cancelled"
        assert paid or cancelled, "the order was sold, but the bank was told no"
        expect_sales(run.r, int(paid), "at the end")

    bank = paying(pay)
    yield with_faults("Bank", bank, one_order_waits, the_order_is_sold_once)
    rules = [the_order_is_sold_once, a_receipt_is_sent]
    yield Race("the bank calls twice", {"Call 1": bank, "Call 2": bank}, one_order_waits, rules)
    rivals = {"Bank": bank, "Sweeper": lambda r: checkout.cancel(r, ORDER.id)}
    rules = [it_is_paid_or_cancelled_but_not_both]
    yield Race("a payment at the deadline", rivals, one_order_waits, rules)


# sale.sweep


def note_order(r: Redis, order_id: str) -> bool:
    """Stands in for `cancel`."""
    r.rpush(HANDED_OVER, order_id)
    return order_id != "paid"


def handed_over(r: Redis) -> list[Any]:
    return sorted(r.lrange(HANDED_OVER, 0, -1))


def due_orders_are_cancelled_and_the_rest_wait(r: Redis, sweep: Any) -> None:
    sweep(r, NOON, note_order)
    later = {"next": NOON + 1, "soon": NOON + LEASE}
    r.zadd(TIMERS, {"old": NOON - DAY, "paid": NOON - 1, "due": NOON, **later})
    sweep(r, NOON, note_order)
    expect(handed_over(r), ["due", "old", "paid"], "the orders given to cancel")
    for order_id, deadline in later.items():
        assert r.zscore(TIMERS, order_id) == deadline, "a timer not yet due was moved or removed"
    left = r.zrange(TIMERS, 0, -1)
    assert {*left} != {*later, "paid"}, "a timer was left behind because cancel returned False"
    expect(left, [*later], "the list of timers left")
    expect_shop_keys(r)


def one_sweep_can_do_a_hundred(r: Redis, sweep: Any) -> None:
    r.zadd(TIMERS, {str(number): NOON for number in range(100)})
    sweep(r, NOON, lambda r, order_id: True)
    expect(r.zcard(TIMERS), 0, "the number of timers left, of 100 that were due,")


def a_failed_cancellation_is_tried_again(r: Redis, sweep: Any) -> None:
    for error in (TimeoutError, redis.ConnectionError, redis.TimeoutError, KeyError, ValueError):
        r.flushdb()
        r.zadd(TIMERS, {"1": NOON})
        with suppress(error):
            sweep(r, NOON, Mock(side_effect=error))
        sweep(r, NOON + LEASE, note_order)
        assert handed_over(r), (
            f"cancel raised {error.__name__}, and {LEASE} s later it was not called again"
        )


def a_slow_sweeper_keeps_its_order_for_the_lease(r: Redis, sweep: Any) -> None:
    def slow(r: Redis, order_id: str) -> bool:
        sweep(r, NOON + LEASE - 1, note_order)
        return True

    r.zadd(TIMERS, {"1": NOON})
    sweep(r, NOON, slow)
    assert not handed_over(r), f"a second sweeper took the same order after only {LEASE - 1} s"


def sweepers(sweep: Any) -> Iterator[Race]:
    def due(*order_ids: str) -> Any:
        return lambda r: r.zadd(TIMERS, dict.fromkeys(order_ids, NOON))

    def no_order_is_lost(run: Run) -> None:
        hours_pass(run.r)
        sweep(run.r, NOON + LEASE, note_order)
        for order_id in {"1", "2"} - set(handed_over(run.r)):
            raise AssertionError(f"order {order_id} was not cancelled, even {LEASE} s later")
        expect(run.r.zcard(TIMERS), 0, "the number of timers left")

    def each_order_goes_to_one_sweeper(run: Run) -> None:
        expect(handed_over(run.r), ["1"], "the orders given to cancel")

    def work(r: Redis) -> None:
        sweep(r, NOON, note_order)

    yield Race("one sweeper", {"Ana": work}, due("1", "2"), [no_order_is_lost], crashes=True)
    yield Race("2 sweepers", {"Ana": work, "Bo": work}, due("1"), [each_order_goes_to_one_sweeper])


# sale.cancel


def goods_and_coupon_go_back_once(r: Redis, cancel: Any) -> None:
    one_order_waits(r)
    r.hincrby(WALLET, COUPON, 4)
    for when in ("after cancelling", "after cancelling twice"):
        expect(yes(cancel(r, ORDER.id)), True, f"the answer, {when},")
        expect_mugs(r, (10, 0, 0), when)
        expect_uses(r, 5, f"from 4 and {when}")
        expect_timer(r, when)
    expect_shop_keys(r)


def a_returned_coupon_can_be_spent_again(r: Redis, cancel: Any) -> None:
    one_order_waits(r)
    cancel(r, ORDER.id)
    checkout.place(r, ORDER._replace(id="2"), NOON)
    hours_pass(r)
    cancel(r, ORDER.id)
    expect_uses(r, 0, "when order 2 has it and order 1 is cancelled again")
    cancel(r, "2")
    expect_uses(r, 1, "when order 2 is cancelled too")


def an_order_may_have_no_coupon_or_no_goods(r: Redis, cancel: Any) -> None:
    open_shop(r)
    checkout.place(r, Order("2", "bo", [("mug", 1)]), NOON)
    for order_id, what in (("2", "an order with no coupon"), ("9", "an unknown order")):
        for _ in range(2):
            expect(yes(cancel(r, order_id)), True, f"the answer for {what}")
        expect(r.hgetall(WALLET), {COUPON: "1"}, f"the wallet, after cancelling {what},")
        expect_mugs(r, (10, 0, 0), f"after cancelling {what}")


def cancellers(cancel: Any) -> Iterator[Race]:
    def it_all_went_back_once(run: Run) -> None:
        assert yes(run.results["Ana"]), "the answer was False for an unpaid order"
        expect_mugs(run.r, (10, 0, 0), "at the end")
        expect_uses(run.r, 1, "at the end")

    def the_coupon_follows_the_goods(run: Run) -> None:
        paid = run.results["Bank"]
        ended = "was paid" if paid else "was cancelled"
        expect(yes(run.results["Ana"]), not paid, f"the answer, for an order that {ended},")
        expect_uses(run.r, int(not paid), f"for an order that {ended}")
        field = run.r.hget(SPENT, ORDER.id)
        expect(field, COUPON if paid else "", f"the field in SPENT of an order that {ended}")

    def work(r: Redis) -> Any:
        return cancel(r, ORDER.id)

    def goods_are_held(r: Redis) -> None:
        open_shop(r)
        Stock(r).reserve(ORDER.id, ORDER.cart)

    yield with_faults("Ana", work, one_order_waits, it_all_went_back_once)
    yield Race("2 sweepers", {"Ana": work, "Bo": work}, one_order_waits, [it_all_went_back_once])
    rivals = {"Ana": work, "Bank": lambda r: Stock(r).confirm(ORDER.id)}
    yield Race("a payment at the deadline", rivals, one_order_waits, [the_coupon_follows_the_goods])
    rivals = {"Ana": work, "Slow click": lambda r: shop.spend_coupon(r, ORDER)}
    yield Race("a coupon spent at the deadline", rivals, goods_are_held, [it_all_went_back_once])


def a_busy_wallet_still_gets_its_coupon(r: Redis, cancel: Any) -> None:
    def other_orders() -> None:
        r.hincrby(WALLET, "SAVE-2", 1)
        r.hset(SPENT, "2", "SAVE-2")

    one_order_waits(r)
    if under_pressure(lambda: cancel(r, ORDER.id), other_orders, ...) is not ...:
        expect_uses(r, 1, "after cancelling while other orders came in")


LESSON = Lesson(
    "17_flash_sale",
    "The flash sale",
    minutes=50,
    exercises=[
        Exercise(
            "sale.admit",
            "Stage 1: admit a click",
            checkout.admit,
            hints=[
                "The limit holds in any 60 seconds, which is what a sliding log gives.",
                "Each customer needs a key of their own. The recipe counts in milliseconds.",
                "Return `rate_limit.allow(r, key, now * 1000, CLICKS, WINDOW * 1000)`, with `user` "
                "in a key that starts with `shop:`.",
            ],
            why="The recipe counts, decides, records and sets the TTL in one script, so two "
            "clicks cannot both take the last place, and no crash leaves a key for ever.",
            scenarios=[
                each_customer_gets_five_clicks_in_any_minute,
                its_keys_last_the_minute_but_not_for_ever,
                clickers,
                a_refusal_is_true,
            ],
        ),
        Exercise(
            "sale.place",
            "Stage 2: place an order",
            checkout.place,
            hints=[
                "Imagine dying after each line. Which leftover does no harm: a timer with no "
                "goods, or goods with no timer?",
                "Set the timer first, and leave it even if the order is refused. ZADD with "
                "`nx=True` keeps a deadline that is already there.",
                "After the ZADD, get `Stock(r).reserve(order.id, order.cart).state`, and turn "
                'ValueError into "invalid". If the state is "held", call `spend_coupon`.',
            ],
            why="The timer exists before anything is taken, so whatever a dead worker took will "
            "be given back. Each of the three steps is keyed by the order's id, so a second click "
            "repeats none of them, and completes any that are missing.",
            scenarios=[
                an_order_holds_stock_and_coupon_until_its_deadline,
                a_refused_order_takes_nothing,
                a_late_click_is_told_how_the_order_ended,
                placers,
            ],
        ),
        Exercise(
            "sale.pay",
            "Stage 3: take the payment",
            checkout.pay,
            hints=[
                "Let `confirm` decide, and believe its answer. It is True on a repeat as well.",
                "Do not guard the whole function with one claim: a worker that dies after "
                "claiming would stop the bank's next call from finishing. Guard each step.",
                "After `confirm`, call `leaderboard.add_once` with `add_up(order.cart)`. Then send "
                "the receipt if `dedupe.claim` gives you a key named after the order, for `DAY`.",
            ],
            why="`confirm` is the one step that decides between payment and cancellation. The "
            "board is counted once under the order's id, so a repeat can safely finish the job. "
            "The claim comes before the mail, so a fault may cost a receipt but never doubles one.",
            scenarios=[
                each_order_is_counted_once_and_gets_one_receipt,
                only_a_held_order_can_be_paid,
                payers,
            ],
        ),
        Exercise(
            "sale.sweep",
            "Stage 4: sweep the timers",
            checkout.sweep,
            hints=[
                "A timer is the only record that there is work to do. When is it safe to remove?",
                "Claiming moves a timer `LEASE` seconds on, which hides it from other sweepers "
                "and brings it back if you die.",
                "For each id from `delay_queue.claim(r, TIMERS, now, LEASE, 100)`, call "
                "`cancel(r, order_id)`, and only then ZREM the id.",
            ],
            why="A timer is removed only after its order has been dealt with, so none is lost. "
            "The price is that `cancel` may be called twice, which the next stage must bear.",
            scenarios=[
                due_orders_are_cancelled_and_the_rest_wait,
                one_sweep_can_do_a_hundred,
                sweepers,
                a_failed_cancellation_is_tried_again,
                a_slow_sweeper_keeps_its_order_for_the_lease,
            ],
        ),
        Exercise(
            "sale.cancel",
            "Stage 5: cancel an order",
            checkout.cancel,
            hints=[
                "`release` decides, as `confirm` did. It is True on a repeat too, so it cannot "
                "tell you whether the coupon has already gone back.",
                "The order's field in `SPENT` can. Reading it, crediting the wallet and emptying "
                "the field must be one step.",
                "In a script: HGET the code. If it is neither `false` nor `''`, HINCRBY the "
                "wallet. In every case, HSET the order's field to `''`.",
            ],
            why="`release` settles the race with payment. The script credits the coupon and "
            "records that it did in one step, so it can be run any number of times. The empty "
            "field also stops a delayed `spend_coupon`.",
            scenarios=[
                goods_and_coupon_go_back_once,
                a_returned_coupon_can_be_spent_again,
                an_order_may_have_no_coupon_or_no_goods,
                cancellers,
                a_busy_wallet_still_gets_its_coupon,
            ],
        ),
    ],
    questions=[
        Question(
            "sale.receipts",
            "Each step has a 2% chance of a kill and a 2% chance of a lost reply. The bank calls "
            "until it gets an answer. How many paid orders will end up with no receipt?",
            ["None", "About 1 in 2,500", "About 1 in 25"],
            "About 1 in 25",
            "One fault is enough: the reply to the claim is lost, or the worker dies just after "
            "it. The bank's next call finds the receipt claimed, and sends nothing.",
        ),
        Question(
            "sale.balance",
            "A sweeper removes each timer and then cancels its order, and is sometimes killed in "
            "between. Does available + held + sold still equal the opening stock?",
            ["Yes", "No, it is less", "No, it is more"],
            "Yes",
            "The forgotten goods count as held, for ever. The sum is right and the shop is "
            "wrong, which is why an audit needs more than one rule.",
        ),
    ],
)
