"""What a replay is given: the orders, the opening stock, and how much will go wrong."""

import csv
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from labsupport.checking.course import DATA
from labsupport.errors import LabError
from labsupport.orders import read_lines, read_orders
from labsupport.recipes.stock import MOST
from labsupport.sale.shop import Order


@dataclass(frozen=True)
class Sale:
    orders: Sequence[Order]
    stock: Mapping[str, int]

    def first(self, count: int) -> "Sale":
        return replace(self, orders=self.orders[:count])


def shop_sale() -> Sale:
    """The shop's own orders, customers, coupons and stock."""
    with (DATA / "products.csv").open(encoding="utf-8", newline="") as file:
        stock = {row["sku"]: int(row["stock"]) for row in csv.DictReader(file)}
    lines = {line["order_id"]: line for line in read_lines(DATA / "orders.csv")}
    carts = read_orders(DATA / "orders.csv").items()
    orders = [Order(id, lines[id]["user_id"], cart, lines[id]["coupon"]) for id, cart in carts]
    return Sale(orders, stock)


def sale_from(path: str | os.PathLike[str], units: int = 50, encoding: str = "utf-8") -> Sale:
    """Any orders file, with `units` of each product in it, and one customer for each order."""
    if type(units) is not int or not 0 < units <= MOST:
        raise LabError(f"units must be an int from 1 to {MOST:,}, not {units!r}.")
    orders = [Order(id, id, cart) for id, cart in read_orders(path, encoding).items()]
    return Sale(orders, {sku: units for order in orders for sku, _ in order.cart})


@dataclass(frozen=True)
class Trouble:
    """Each is a chance. With none, orders come in file order and are all paid in good time."""

    unpaid: float = 0  # that a customer never pays
    last_moment: float = 0  # that a payment comes just as its timer is swept
    repeats: float = 0  # that a customer clicks twice, or that the bank calls twice
    bots: float = 0  # that a bot turns up with an order
    kills: float = 0  # that a worker is killed, before each command
    lost_replies: float = 0  # that a command runs and its reply is lost

    def __post_init__(self) -> None:
        for name, chance in vars(self).items():
            # Calls are repeated until one gets through, so one must be able to.
            most = 0.25 if name in ("kills", "lost_replies") else 1
            if not (isinstance(chance, int | float) and 0 <= chance <= most):
                raise LabError(f"{name} is a chance, from 0 to {most}, not {chance!r}.")


CALM = Trouble()
STORM = Trouble(
    unpaid=0.25, last_moment=0.1, repeats=0.1, bots=0.005, kills=0.02, lost_replies=0.02
)
GALE = Trouble(unpaid=0.5, last_moment=0.5, repeats=0.2, bots=0.02, kills=0.1, lost_replies=0.1)
