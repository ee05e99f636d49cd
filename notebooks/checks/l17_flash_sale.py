"""Lesson 17: the flash sale. The references are the stages of `labsupport.sale.checkout`."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from typing import Any
from unittest.mock import Mock

import redis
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
    expect_yes,
    finishes,
    under_pressure,
    yes,
)
from labsupport.recipes.rate_limit import Decision
from labsupport.recipes.stock import Stock
from labsupport.sale import checkout, shop
from labsupport.sale.shop import BOARD, CLICKS, DAY, HOLD, LEASE, SPENT, TIMERS, WALLET, Order

NOON = 1_732_881_600
COUPON = "SAVE-1"
ORDER = Order("1", "ana", [("mug", 3), ("teapot", 1)], COUPON)
SECOND = Order("2", "ana", [("mug", 2), ("teapot", 1), ("mug", 1)], COUPON)  # the same, untidily
Rule = Callable[[Run], None]
race = partial(Race, may_give_up=True)


def open_shop(r: Redis) -> None:
    Stock(r).receive("opening", [("mug", 10), ("teapot", 5)])
    r.hset(WALLET, COUPON, 1)


def one_order_waits(r: Redis) -> None:
    open_shop(r)
    checkout.place(r, ORDER, NOON)


def expect_shelf(r: Redis, mugs: tuple[int, int, int], uses: int, when: str) -> None:
    level = tuple(Stock(r).levels()["mug"])
    expect(level, mugs, f"the mug count (available, held, sold), {when},")
    left = int(r.hget(WALLET, COUPON) or 0)
    expect(left, uses, f"the number of uses left on the coupon, {when},")


def expect_timer(r: Redis, when: str) -> None:
    timer = r.zscore(TIMERS, ORDER.id)
    assert timer is not None, f"the order has no timer {when}, and only sweep may remove one"
    assert timer == NOON + HOLD, (
        f"{when}, the deadline is {timer - NOON:g} s after the first click, and should be {HOLD} s"
    )


def hours_pass(r: Redis) -> None:
    for key in [key for key in r.scan_iter() if 0 <= r.ttl(key) < DAY - 60]:
        r.delete(key)


def is_tidy(*args: Any) -> Callable[[Redis, Answer], None]:
    def keys_start_with_shop_and_shared_keys_never_expire(r: Redis, stage: Answer) -> None:
        one_order_waits(r)
        r.zadd(TIMERS, {"due": NOON})
        stage(r, *args)
        for key in r.scan_iter():
            assert key.startswith("shop:"), f"the key {key!r} does not start with shop:"
        for key in (TIMERS, BOARD, WALLET, SPENT):
            assert not 0 <= r.ttl(key) < DAY - 60, f"{key} has a TTL, and all orders share that key"

    return keys_start_with_shop_and_shared_keys_never_expire


def leaves_the_timer(*args: Any) -> Callable[[Redis, Answer], None]:
    def the_timer_is_left_alone(r: Redis, stage: Answer) -> None:
        for state, settle in [
            ("held", Stock.state),
            ("sold", Stock.confirm),
            ("released", Stock.release),
        ]:
            r.flushdb()
            one_order_waits(r)
            settle(Stock(r), ORDER.id)
            stage(r, *args)
            expect_timer(r, f"after a call that found it {state}")

    return the_timer_is_left_alone


def with_faults(call: Answer, setup: Any, done: Rule, *at_once: Rule) -> Race:
    """One call that may die or lose a reply. Nobody repeats a call that gave an answer."""

    @wraps(done)
    def in_the_end(run: Run) -> None:
        if run.dead:
            hours_pass(run.r)
        done(Run(run.r, run.names, run.results or {"Ana": call(run.r)}))

    title = "one call, which is made again if it dies"
    rules: list[Rule] = [*at_once, in_the_end]
    return race(title, {"Ana": call}, setup, rules, crashes=True, lost_replies=True)


# sale.admit


def admitted(result: Any) -> Any:
    return result.allowed if isinstance(result, Decision) else result


def a_click_is_stored_under_shop_for_a_minute(r: Redis, admit: Answer) -> None:
    admit(r, "ana", NOON)
    assert (keys := r.keys()), "nothing was stored, so another worker would know of no clicks"
    assert len(r.keys("shop:*")) == len(keys), "it made a key that does not start with shop:"
    longest = max(r.pttl(key) for key in keys)
    assert not 0 <= longest <= 50_000, f"a click is forgotten after {longest} ms, not after 60 s"


def each_customer_gets_five_clicks_in_any_minute(r: Redis, admit: Answer) -> None:
    clicks = [(0, True), *[(58, True)] * 4, (58, False), (59, False), (60, True), (61, False)]
    clicks += [(117, False), *[(118, True)] * 4, (118, False), (120, True)]
    start = NOON + DAY // 2 - 60  # a minute to midnight, when every fixed window turns over
    for user in ("ana", "bo"):
        for number, (second, wanted) in enumerate(clicks, 1):
            answer = admitted(admit(r, user, start + second))
            expect_yes(answer, wanted, f"the answer to {user}'s click {number}, after {second} s,")


def clickers(admit: Answer) -> Races:
    def two_clicks_are_left(r: Redis) -> None:
        for _ in range(CLICKS - 2):
            admit(r, "ana", NOON)

    def the_limit_is_exact(run: Run) -> None:
        expect(sum(yes(admitted(a)) for a in run.results.values()), 2, "the number admitted")

    def no_key_stays_for_ever(run: Run) -> None:
        for key in run.r.scan_iter():
            assert run.r.ttl(key) != -1, f"{key} has no TTL, so it will stay for ever"

    yield race(
        "a first click", crowd(1, admit, "ana", NOON), {}, [no_key_stays_for_ever], crashes=True
    )
    tabs = calls(admit, **{f"Tab {n}": ("ana", NOON + 1) for n in (1, 2, 3)})
    yield race("3 clicks, with room for 2", tabs, two_clicks_are_left, [the_limit_is_exact])


def a_refusal_is_true(r: Redis, admit: Answer) -> None:
    def with_a_rival(user: str, every: int) -> Any:
        turns = iter(([True] + [False] * (every - 1)) * (CLICKS - 1))
        click = partial(admit, r, user, NOON)
        return under_pressure(click, lambda: next(turns, False) and click(), gave_up=True)

    for every in (1, 2, 3, 4):  # so that one of these spoils each try of a retry loop
        answer = admitted(with_a_rival(f"user {every}", every))
        assert answer, "a click was refused, though there were only 4 others"


# sale.place


def an_order_holds_stock_and_coupon_until_its_deadline(r: Redis, place: Answer) -> None:
    open_shop(r)
    r.hset(WALLET, COUPON, 2)
    for when, second in (("after one click", 0), ("after a second click", 30)):
        expect(place(r, ORDER, NOON + second), "held", f"the answer, {when},")
        expect_shelf(r, (7, 3, 0), 1, when)
        expect_timer(r, when)
    expect(place(r, Order("2", "ana", [("mug", 7)]), NOON), "held", "the answer for the last 7")


def a_refused_order_takes_nothing(r: Redis, place: Answer) -> None:
    open_shop(r)
    short = [[("mug", 6), ("mug", 6)], [("mug", 1), ("egg-cup", 1)]]
    for number, cart in enumerate([*short, [("mug", 3), ("mug", -1)], [("mug", 0)], []]):
        state = "short" if cart in short else "invalid"
        expect(
            place(r, Order(str(number), "ana", cart, COUPON), NOON), state, f"the answer for {cart}"
        )
        expect_shelf(r, (10, 0, 0), 1, f"after an order that is {state}")


def a_late_click_is_told_how_the_order_ended(r: Redis, place: Answer) -> None:
    open_shop(r)
    place(r, ORDER, NOON)
    checkout.cancel(r, ORDER.id)
    expect(place(r, ORDER, NOON + HOLD), "released", "the answer for a cancelled order")
    expect_shelf(r, (10, 0, 0), 1, "after a click on a cancelled order")
    place(r, SECOND, NOON)
    Stock(r).confirm(SECOND.id)
    expect(place(r, SECOND, NOON + 5), "sold", "the answer for a paid order")
    expect_shelf(r, (7, 0, 3), 0, "after a click on a paid order")


def placers(place: Answer) -> Races:
    def whatever_is_held_has_a_timer(run: Run) -> None:
        if run.r.zscore(TIMERS, ORDER.id) is None:
            taken = Stock(run.r).state(ORDER.id) == "held" or run.r.hget(SPENT, ORDER.id)
            assert not taken, "goods or a coupon are taken with no timer to give them back"

    def the_order_ends_up_held_once(run: Run) -> None:
        for name, answer in run.results.items():
            expect(answer, "held", f"the answer to {name}")
        expect_shelf(run.r, (7, 3, 0), 0, "at the end")

    def deliver_and_click(r: Redis) -> Any:
        Stock(r).receive("late", [("mug", 10), ("teapot", 1)])
        return place(r, ORDER, NOON)

    clicks = calls(place, **{f"Click {n}": (ORDER, NOON) for n in (1, 2)})
    timed, held = whatever_is_held_has_a_timer, the_order_ends_up_held_once
    yield with_faults(clicks["Click 1"], open_shop, held, timed)
    yield race("a double click", clicks, open_shop, [timed, held])
    three = clicks | calls(place, Bo=(Order("2", "bo", [("teapot", 1)]), NOON))
    yield race("a double click, and another order", three, open_shop, [timed, held])
    clicks = clicks | {"Click 2": deliver_and_click}
    yield race("a double click, as a delivery arrives", clicks, rules=[timed])


# sale.pay

OUTBOX = "shop:outbox"  # The mail service keeps it in Redis, so that receipts show in a timeline.


def bank(pay: Answer, order: Order = ORDER) -> Answer:
    def send_receipt(r: Redis, sent: Order) -> None:
        assert sent == order, "send_receipt takes the whole order, not a part of it"
        r.rpush(OUTBOX, f"receipt for {order.id}")

    return lambda r: pay(r, order, lambda sent: send_receipt(r, sent))


def expect_sales(r: Redis, orders: int, when: str) -> None:
    board = {"mug": 3 * orders, "teapot": orders} if orders else {}
    scores: Any = r.zrange(BOARD, 0, -1, withscores=True)
    expect({sku: int(units) for sku, units in scores if units}, board, f"the board, {when},")
    expect(Stock(r).levels()["mug"].sold, 3 * orders, f"the number of mugs sold, {when},")
    assert (sent := r.llen(OUTBOX)) <= orders, f"{sent} receipts went out, for {orders} paid"


def two_orders_wait(r: Redis) -> None:
    one_order_waits(r)
    checkout.place(r, SECOND, NOON)


def each_order_is_counted_once_and_gets_one_receipt(r: Redis, pay: Answer) -> None:
    two_orders_wait(r)
    payments = [(ORDER, 1, "a payment"), (ORDER, 1, "its repeat"), (SECOND, 2, "a second sale")]
    for order, orders, what in payments:
        expect_yes(bank(pay, order)(r), True, f"the answer to {what}")
        expect_sales(r, orders, f"after {what}")
        expect(r.llen(OUTBOX), orders, f"the number of receipts, after {what},")
        hours_pass(r)


def only_a_held_order_can_be_paid(r: Redis, pay: Answer) -> None:
    one_order_waits(r)
    Stock(r).release(ORDER.id)
    expect_yes(bank(pay)(r), False, "the answer for a cancelled order")
    expect_yes(bank(pay, SECOND)(r), False, "the answer for an unknown order")
    expect_sales(r, 0, "after two refusals")


def payers(pay: Answer) -> Races:
    def each_sale_is_counted_once_with_at_most_one_receipt(run: Run) -> None:
        assert all(run.results.values()), "a payment was refused, though the order was waiting"
        expect_sales(run.r, 2 if "Order 2" in run.names else 1, "at the end")

    def with_no_fault_every_receipt_is_sent(run: Run) -> None:
        expect(run.r.llen(OUTBOX), 2, "the number of receipts")

    def it_is_paid_or_cancelled_but_not_both(run: Run) -> None:
        paid, cancelled = yes(run.results["Bank"]), run.results["Sweeper"]
        assert not (paid and cancelled), "the order was both paid and cancelled"
        assert paid or cancelled, "the order was sold, but the bank was told no"
        expect_sales(run.r, int(paid), "at the end")

    once = each_sale_is_counted_once_with_at_most_one_receipt
    yield with_faults(bank(pay), one_order_waits, once)
    rivals = {"Bank": bank(pay), "Sweeper": lambda r: checkout.cancel(r, ORDER.id)}
    yield race(
        "a payment at the deadline", rivals, one_order_waits, [it_is_paid_or_cancelled_but_not_both]
    )
    other = bank(pay, ORDER._replace(id=SECOND.id))
    rivals = {"Order 1": bank(pay), "Its repeat": bank(pay), "Order 2": other}
    yield race(
        "3 calls from the bank",
        rivals,
        two_orders_wait,
        [once, with_no_fault_every_receipt_is_sent],
    )


# sale.sweep

CANCELLED = "shop:given-to-cancel"


def note_order(r: Redis, order_id: str) -> bool:
    """Stands in for `cancel`."""
    r.rpush(CANCELLED, order_id)
    return order_id != "paid"


def cancelled(r: Redis) -> list[Any]:
    return sorted(r.lrange(CANCELLED, 0, -1))


def due_orders_are_cancelled_and_the_rest_wait(r: Redis, sweep: Answer) -> None:
    sweep(r, NOON, note_order)
    later = {"next": NOON + 1, "soon": NOON + LEASE}
    r.zadd(TIMERS, {"old": NOON - DAY, "paid": NOON - 1, "due": NOON, **later})
    sweep(r, NOON, note_order)
    expect(cancelled(r), ["due", "old", "paid"], "the orders given to cancel")
    assert r.zmscore(TIMERS, [*later]) == [*later.values()], (
        "a timer not yet due was moved or removed"
    )
    left = r.zrange(TIMERS, 0, -1)
    assert {*left} != {*later, "paid"}, "a timer was left behind because cancel returned False"
    expect(left, [*later], "the list of timers left")


def one_sweep_can_do_a_hundred(r: Redis, sweep: Answer) -> None:
    r.zadd(TIMERS, {str(number): NOON for number in range(100)})
    sweep(r, NOON, lambda r, order_id: True)
    expect(r.zcard(TIMERS), 0, "the number of timers left, of 100 that were due,")


def a_failed_cancellation_is_tried_again(r: Redis, sweep: Answer) -> None:
    for error in (TimeoutError, redis.ConnectionError, redis.TimeoutError, KeyError, ValueError):
        r.flushdb()
        r.zadd(TIMERS, {"1": NOON})
        with suppress(error):
            sweep(r, NOON, Mock(side_effect=error))
        sweep(r, NOON + LEASE, note_order)
        assert cancelled(r), (
            f"cancel raised {error.__name__}, and was not called again {LEASE} s later"
        )


def a_slow_sweeper_keeps_its_order_for_the_lease(r: Redis, sweep: Answer) -> None:
    r.zadd(TIMERS, {"1": NOON})
    sweep(r, NOON, lambda *_: finishes(lambda: sweep(r, NOON + LEASE - 1, note_order)))
    assert not cancelled(r), f"a second sweeper took the same order after only {LEASE - 1} s"


def sweepers(sweep: Answer) -> Races:
    def due(*order_ids: str) -> Answer:
        return lambda r: r.zadd(TIMERS, dict.fromkeys(order_ids, NOON))

    def no_order_is_lost(run: Run) -> None:
        hours_pass(run.r)
        sweep(run.r, NOON + LEASE, note_order)
        for order_id in ("1", "2"):
            assert order_id in cancelled(run.r), (
                f"order {order_id} was not cancelled, even {LEASE} s later"
            )
        expect(run.r.zcard(TIMERS), 0, "the number of timers left")

    def each_order_goes_to_one_sweeper(run: Run) -> None:
        expect(cancelled(run.r), ["1"], "the orders given to cancel")

    alone = crowd(1, sweep, NOON, note_order)
    yield race("one sweeper", alone, due("1", "2"), [no_order_is_lost], crashes=True)
    rivals = crowd(2, sweep, NOON, note_order)
    rivals["New order"] = lambda r: r.zadd(TIMERS, {"2": NOON + HOLD})
    yield race("2 sweepers and a new order", rivals, due("1"), [each_order_goes_to_one_sweeper])


# sale.cancel


def goods_and_coupon_go_back_once(r: Redis, cancel: Answer) -> None:
    one_order_waits(r)
    r.hincrby(WALLET, COUPON, 4)
    for when in ("after cancelling", "after cancelling twice"):
        expect_yes(cancel(r, ORDER.id), True, f"the answer, {when},")
        expect_shelf(r, (10, 0, 0), 5, when)
    checkout.place(r, SECOND, NOON)
    hours_pass(r)
    cancel(r, ORDER.id)
    expect_shelf(r, (7, 3, 0), 4, "when order 2 has the coupon and order 1 is cancelled again")
    cancel(r, SECOND.id)
    expect_shelf(r, (10, 0, 0), 5, "when order 2 is cancelled too")


def an_order_may_have_no_coupon_or_no_goods(r: Redis, cancel: Answer) -> None:
    open_shop(r)
    checkout.place(r, Order("2", "bo", [("mug", 1)]), NOON)
    for order_id, what in (("2", "an order with no coupon"), ("9", "an unknown order")):
        for _ in range(2):
            expect_yes(cancel(r, order_id), True, f"the answer for {what}")
        expect(r.hgetall(WALLET), {COUPON: "1"}, f"the wallet, after cancelling {what},")
        expect_shelf(r, (10, 0, 0), 1, f"after cancelling {what}")


def another_order_spends(r: Redis) -> None:
    with r.pipeline() as pipe:
        pipe.hincrby(WALLET, "SAVE-2", -1)
        pipe.hset(SPENT, "2", "SAVE-2")
        pipe.execute()


def cancellers(cancel: Answer) -> Races:
    def it_all_goes_back_once(run: Run) -> None:
        expect_yes(run.results["Ana"], True, "the answer for an unpaid order")
        expect_shelf(run.r, (10, 0, 0), 1, "at the end")

    def the_coupon_and_its_field_follow_the_goods(run: Run) -> None:
        paid = run.results["Bank"]
        when = f"for an order that was {'paid' if paid else 'cancelled'}"
        expect_yes(run.results["Ana"], not paid, f"the answer {when}")
        expect_shelf(run.r, (7, 0, 3) if paid else (10, 0, 0), 0 if paid else 1, when)
        expect(run.r.hget(SPENT, ORDER.id), COUPON if paid else "", f"the field in SPENT {when}")

    def goods_are_held(r: Redis) -> None:
        open_shop(r)
        Stock(r).reserve(ORDER.id, ORDER.cart)

    ana, once = crowd(1, cancel, ORDER.id), it_all_goes_back_once
    yield with_faults(ana["Ana"], one_order_waits, once)
    rivals = ana | {"Bank": lambda r: Stock(r).confirm(ORDER.id)}
    yield race(
        "a payment at the deadline",
        rivals,
        one_order_waits,
        [the_coupon_and_its_field_follow_the_goods],
    )
    rivals = ana | {"Slow click": lambda r: shop.spend_coupon(r, ORDER)}
    yield race("a coupon spent at the deadline", rivals, goods_are_held, [once])
    rivals = crowd(2, cancel, ORDER.id) | {"New order": another_order_spends}
    yield race("2 sweepers and a new order", rivals, one_order_waits, [once])


def a_busy_wallet_still_gets_its_coupon(r: Redis, cancel: Answer) -> None:
    one_order_waits(r)
    if under_pressure(lambda: cancel(r, ORDER.id), lambda: another_order_spends(r), ...) is not ...:
        expect_shelf(r, (10, 0, 0), 1, "after cancelling while other orders came in")


LESSON = Lesson(
    "17_flash_sale",
    "The flash sale",
    minutes=45,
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
                a_click_is_stored_under_shop_for_a_minute,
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
                is_tidy(SECOND, NOON),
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
                leaves_the_timer(ORDER, lambda order: None),
                is_tidy(ORDER, lambda order: None),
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
            "The price is that `cancel` may be called twice, so it must be safe to repeat.",
            scenarios=[
                due_orders_are_cancelled_and_the_rest_wait,
                one_sweep_can_do_a_hundred,
                is_tidy(NOON, note_order),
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
                an_order_may_have_no_coupon_or_no_goods,
                leaves_the_timer(ORDER.id),
                is_tidy(ORDER.id),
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
