"""What the five stages of the checkout agree on."""

from collections.abc import Sequence
from typing import NamedTuple

from redis import Redis

TIMERS = "shop:timers"  # sorted set: order ids, scored by the deadline for payment
AVAILABLE = "shop:{stock}:available"  # hash, kept by `Stock`: product -> units
BOARD = "shop:best-sellers"  # sorted set: products, scored by units sold
WALLET = "shop:coupons:wallet"  # hash: coupon code -> uses left
SPENT = "shop:coupons:spent"  # hash: order id -> the code that it spent, or "" once cancelled

CLICKS, WINDOW = 5, 60  # a customer may check out so many times in so many seconds
HOLD = 600  # seconds in which to pay
LEASE = 30  # seconds until a dead sweeper's work goes to another
DAY = 86_400  # the bank repeats itself for less than this


class Order(NamedTuple):
    id: str
    user: str
    cart: Sequence[tuple[str, int]]
    coupon: str = ""


SPEND = """
local wallet, spent = KEYS[1], KEYS[2]
local order, code = ARGV[1], ARGV[2]
if redis.call('HEXISTS', spent, order) == 1 then return end
if tonumber(redis.call('HGET', wallet, code) or 0) < 1 then return end
redis.call('HINCRBY', wallet, code, -1)
redis.call('HSET', spent, order, code)
"""


def spend_coupon(r: Redis, order: Order) -> None:
    """Spend the order's coupon, if it has one with a use left. Safe to repeat."""
    if order.coupon:
        r.eval(SPEND, 2, WALLET, SPENT, order.id, order.coupon)
