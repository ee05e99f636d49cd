"""Compare what Redis holds after a sale with what the customers and the bank were told."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from redis import Redis

from labsupport.recipes.stock import Level, Stock
from labsupport.sale.plan import Sale
from labsupport.sale.shop import BOARD, CLICKS, WALLET, WINDOW, Order


@dataclass
class Ledger:
    """What the checkout said and did, as seen from outside. Redis holds no part of it."""

    admitted: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))  # by user
    answers: dict[str, str] = field(default_factory=dict)  # by order; "held" is never replaced
    paid: dict[str, Order] = field(default_factory=dict)
    refunded: set[str] = field(default_factory=set)  # cancelled: goods and coupon given back
    receipts: Counter[str] = field(default_factory=Counter)
    turned_away: list[tuple[str, int]] = field(default_factory=list)  # user, and time
    # Each fault excuses one click that was counted in vain, and a receipt that never went out.
    struck_clicks: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    struck_payments: set[str] = field(default_factory=set)
    # Breaches that can only be seen as they happen.
    untrue: list[str] = field(default_factory=list)
    mistimed: list[str] = field(default_factory=list)

    def units_paid_for(self) -> Counter[str]:
        units: Counter[str] = Counter()
        for order in self.paid.values():
            for sku, quantity in order.cart:
                units[sku] += quantity
        return units


class Finding(NamedTuple):
    rule: str
    breaches: list[str]  # none, if the rule held


def audit(r: Redis, sale: Sale, ledger: Ledger) -> list[Finding]:
    """For when the sale is over, and every timer has had its turn."""
    levels, paid_for = Stock(r).levels(), ledger.units_paid_for()
    board: Any = r.zrange(BOARD, 0, -1, withscores=True)
    sold = {sku: level.sold for sku, level in levels.items()}
    breaches = {
        "available + held + sold = opening stock": _unbalanced(levels, sale.stock),
        "nothing is still held": (
            f"{sku}: {level.held} held" for sku, level in levels.items() if level.held
        ),
        "no order is both paid and refunded": (
            f"order {id}" for id in ledger.paid if id in ledger.refunded
        ),
        "what was sold was paid for": _differences(sold, paid_for, "sold"),
        "each coupon is returned once": _wrong_coupons(r.hgetall(WALLET), sale, ledger),
        "the best sellers add up": _differences(dict(board), paid_for, "on the board"),
        "no order gets two receipts": (
            f"order {id}: {count} receipts" for id, count in ledger.receipts.items() if count > 1
        ),
        "nobody beats the rate limit": _too_fast(ledger.admitted),
        "receipts go to paid orders": _wrong_receipts(ledger),
        "every answer is true": [*ledger.untrue, *_turned_away_with_room(ledger)],
        "orders are cancelled on time": ledger.mistimed,
    }
    return [Finding(rule, list(found)) for rule, found in breaches.items()]


def _unbalanced(levels: Mapping[str, Level], opening: Mapping[str, int]) -> Iterator[str]:
    for sku in sorted({*levels, *opening}):
        level, began = levels.get(sku, Level(0, 0, 0)), opening.get(sku, 0)
        if sum(level) != began or min(level) < 0:
            yield f"{sku}: {' + '.join(map(str, level))}, from {began}"


def _differences(found: Mapping[str, float], paid_for: Counter[str], where: str) -> Iterator[str]:
    for sku in sorted({*found, *paid_for}):
        if found.get(sku, 0) != paid_for[sku]:
            yield f"{sku}: {found.get(sku, 0):.0f} {where}, {paid_for[sku]} paid for"


def _wrong_coupons(wallet: Mapping[Any, Any], sale: Sale, ledger: Ledger) -> Iterator[str]:
    for order in sale.orders:
        due = int(order.id not in ledger.paid)
        if order.coupon and (uses := int(wallet.get(order.coupon, 0))) != due:
            yield f"{order.coupon}: {uses} left, not {due}"


def _too_fast(admitted: Mapping[str, list[int]]) -> Iterator[str]:
    for user, times in admitted.items():
        spans = [last - first for first, last in zip(times, times[CLICKS:], strict=False)]
        if spans and min(spans) < WINDOW:
            yield f"user {user}: {CLICKS + 1} clicks in {min(spans)} s"


def _wrong_receipts(ledger: Ledger) -> Iterator[str]:
    for id in ledger.receipts:
        if id not in ledger.paid:
            yield f"order {id}: a receipt, but not paid"
    for id in ledger.paid:
        if id not in ledger.receipts and id not in ledger.struck_payments:
            yield f"order {id}: paid with no fault, but no receipt"


def _turned_away_with_room(ledger: Ledger) -> Iterator[str]:
    for user, now in ledger.turned_away:
        admitted, struck = (
            sum(now - WINDOW < time <= now for time in times.get(user, ()))
            for times in (ledger.admitted, ledger.struck_clicks)
        )
        if admitted + struck < CLICKS:
            yield f"user {user}: turned away after {admitted} clicks"
