"""A small shop, with one fault in each function. The arguments are the names of keys."""

from typing import Any

db: Any = None  # the shop's own client, which the program sets when it starts


def buy(stock: str) -> bool:
    left = int(db.get(stock))
    if left > 0:
        db.set(stock, left - 1)
    return left > 0


def redeem(coupon: str, wallet: str) -> int:
    amount = int(db.getdel(coupon) or 0)
    if amount:
        db.incrby(wallet, amount)
    return amount


def cancel(order: str, stock: str) -> bool:
    if db.get(order) != "held":
        return False
    db.pipeline().set(order, "cancelled").incr(stock).execute()
    return True
