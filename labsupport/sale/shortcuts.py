"""Stages that each lack one safeguard. All of them are wrong, and work when nothing goes amiss."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from redis import Redis

from labsupport.errors import LabError
from labsupport.recipes import dedupe
from labsupport.recipes.stock import Stock
from labsupport.sale.checkout import Checkout, cancel, pay, take_goods_and_coupon
from labsupport.sale.shop import AVAILABLE, BOARD, DAY, HOLD, SPENT, TIMERS, WALLET, Order

Send = Callable[[Order], object]


def admit_everyone(r: Redis, user: str, now: int) -> bool:
    return True


def place_timer_last(r: Redis, order: Order, now: int) -> str:
    state = take_goods_and_coupon(r, order)
    if state == "held":
        r.zadd(TIMERS, {order.id: now + HOLD}, nx=True)
    return state


def pay_after_a_look(r: Redis, order: Order, send_receipt: Send) -> bool:
    if Stock(r).state(order.id) not in ("held", "sold"):
        return False
    pay(r, order, send_receipt)
    return True


def pay_and_count_each_time(r: Redis, order: Order, send_receipt: Send) -> bool:
    if not Stock(r).confirm(order.id):
        return False
    for sku, quantity in order.cart:
        r.zincrby(BOARD, quantity, sku)
    if dedupe.claim(r, f"shop:receipt:{order.id}", DAY):
        send_receipt(order)
    return True


def pay_and_mail_each_time(r: Redis, order: Order, send_receipt: Send) -> bool:
    if sold := pay(r, order, lambda order: None):
        send_receipt(order)
    return sold


def sweep_without_a_lease(r: Redis, now: int, cancel: Callable[[Redis, str], object]) -> None:
    due: Any = r.zrange(TIMERS, 0, now, byscore=True)
    for order_id in due:
        if r.zrem(TIMERS, order_id):
            cancel(r, order_id)


def cancel_step_by_step(r: Redis, order_id: str) -> bool:
    """The writes of `Stock.release`, as commands of their own."""
    order = f"shop:{{stock}}:order:{order_id}"
    state, cart = r.hmget(order, ["state", "cart"])
    if state == "held" and cart:
        for sku, quantity in json.loads(cart):
            r.hincrby(AVAILABLE, sku, int(quantity))
            r.hincrby("shop:{stock}:held", sku, -int(quantity))
        r.hset(order, "state", "released")
    return cancel(r, order_id)


def cancel_and_credit_each_time(r: Redis, order_id: str) -> bool:
    if not Stock(r).release(order_id):
        return False
    if code := r.hget(SPENT, order_id):
        r.hincrby(WALLET, code, 1)
    return True


class Shortcut(NamedTuple):
    stage: str
    function: Callable[..., Any]
    instead: str


SAFEGUARDS = {
    "rate limit": Shortcut("admit", admit_everyone, "lets everyone in"),
    "timer first": Shortcut("place", place_timer_last, "sets the timer after reserving"),
    "one winner": Shortcut("pay", pay_after_a_look, "trusts an earlier look at the order"),
    "count once": Shortcut("pay", pay_and_count_each_time, "uses a plain ZINCRBY"),
    "one receipt": Shortcut("pay", pay_and_mail_each_time, "sends a receipt on every call"),
    "lease": Shortcut("sweep", sweep_without_a_lease, "removes a timer before cancelling"),
    "atomic release": Shortcut("cancel", cancel_step_by_step, "restocks command by command"),
    "coupon once": Shortcut("cancel", cancel_and_credit_each_time, "uses a plain HINCRBY"),
}


def without(*safeguards: str, checkout: Checkout | None = None) -> Checkout:
    """`checkout`, or else the course's, with these safeguards switched off."""
    swaps: dict[str, Any] = {}
    for name in safeguards:
        if name not in SAFEGUARDS:
            raise LabError(f"There is no safeguard {name!r}. They are: {', '.join(SAFEGUARDS)}.")
        stage, function, _ = SAFEGUARDS[name]
        if swaps.setdefault(stage, function) is not function:
            raise LabError(f"Two of these are in the stage {stage}. Switch off one at a time.")
    return (checkout or Checkout())._replace(**swaps)


FIRST_DRAFT = without("rate limit", "timer first", "count once", "lease", "atomic release")
