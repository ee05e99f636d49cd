"""Play the customers, the bank and the sweeper against a checkout, on a clock of our own."""

import heapq
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import count
from random import Random
from typing import Any

from redis import Redis

from labsupport.errors import LabError
from labsupport.lab import running
from labsupport.race import pause
from labsupport.recipes import leaderboard
from labsupport.recipes.stock import Level, Stock, add_up
from labsupport.sale.audit import Ledger, audit
from labsupport.sale.checkout import Checkout
from labsupport.sale.faults import Workers
from labsupport.sale.mishaps import Endless, Stages
from labsupport.sale.outcome import Frame, Outcome
from labsupport.sale.plan import CALM, STORM, Sale, Trouble
from labsupport.sale.shop import AVAILABLE, BOARD, HOLD, LEASE, TIMERS, WALLET, WINDOW, Order

ORDERS_A_MINUTE = 48
SWEEP_EVERY = 5  # seconds
FRAMES = 60
LEVELS_READ = 120_000  # each frame reads every product, so a large catalogue gets fewer frames
BOT_ORDERS = 12
MOST_REFUSALS = 30  # of one order, a minute apart
FEATURED = 8  # products in a frame
TROUBLES = ["workers killed", "lost replies", "double clicks", "repeated payments"]
TROUBLES += ["last-moment payments", "clicks turned away"]


def replay(
    r: Redis,
    sale: Sale,
    checkout: Checkout,
    trouble: Trouble = STORM,
    seed: int = 0,
    on_frame: Callable[[list[Frame]], object] | None = None,
) -> Outcome:
    """Empty the shop, run the sale, and audit it. `r` is one of the lab's clients."""
    _require_lab_client(r)
    if not sale.orders:
        raise LabError("This sale has no orders.")
    stages = Stages(checkout)
    with stages.explained(), closing(Workers(r, trouble, Random(seed))) as workers:
        _open_shop(r, sale)
        day = Day(r, sale, stages, workers)
        frames: list[Frame] = []
        if on_frame:  # with nobody watching, the last frame is enough
            wanted = min(FRAMES, 5 + LEVELS_READ // len(sale.stock))
            for moment in range(0, day.closes, day.closes // wanted):
                day.run_until(moment)
                frames.append(day.frame(moment / day.closes))
                on_frame(frames)
        day.finish()
        frames.append(day.frame(1))
    return Outcome(frames, audit(r, sale, day.ledger), day.ledger)


def _require_lab_client(r: Redis) -> None:
    lab = running()
    if not (lab and lab.owns(r)):
        raise LabError(
            "A replay deletes every shop: key and injects faults, so it runs only on a client of "
            "an open lab. Pass labsupport.start().redis."
        )
    if not r.get_encoder().decode_responses:
        raise LabError("A replay needs a client with decode_responses=True, such as lab.redis.")


def _open_shop(r: Redis, sale: Sale) -> None:
    old = list(r.scan_iter("shop:*", count=100_000))
    for start in range(0, len(old), 1000):
        r.delete(*old[start : start + 1000])
    Stock(r).receive("opening", sale.stock.items())
    coupons: Any = {order.coupon: 1 for order in sale.orders if order.coupon}
    if coupons:
        r.hset(WALLET, mapping=coupons)


class Day:
    """Events, in the order of their times. Waiting ten minutes for one costs nothing."""

    def __init__(self, r: Redis, sale: Sale, stages: Stages, workers: Workers) -> None:
        self.r, self.stage, self.workers = r, stages.call, workers
        self.rng, self.trouble, self.faults = workers.rng, workers.trouble, workers.faults
        self.now, self.ledger, self.stock = 0, Ledger(), Stock(r)
        self.events: list[tuple[int, int, Callable[[], object]]] = []
        self.ticket = count()
        self.deadlines: dict[str, int] = {}
        self.told: list[tuple[Order, str]] = []  # what `place` has said during this event
        self.last_struck_sweep = -1  # when a fault last struck the sweeper
        wanted = Counter(sku for order in sale.orders for sku, _ in order.cart if sku in sale.stock)
        self.featured = [sku for sku, _ in wanted.most_common(FEATURED)]
        self.closes = len(sale.orders) * 60 // ORDERS_A_MINUTE + HOLD + 2 * LEASE
        for number, order in enumerate(sale.orders):
            arrives = number * 60 // ORDERS_A_MINUTE
            self.after(arrives, partial(self.customer, order))
            if self.chance(self.trouble.bots):
                self.after(arrives, partial(self.bot, f"bot-{number}", order))
        for moment in range(0, self.closes, SWEEP_EVERY):
            self.after(moment, self.sweeper)

    def after(self, seconds: int, event: Callable[[], object]) -> None:
        heapq.heappush(self.events, (self.now + seconds, next(self.ticket), event))

    def chance(self, chance: float) -> bool:
        return self.rng.random() < chance

    def run_until(self, moment: float) -> None:
        while self.events and self.events[0][0] <= moment:
            self.now, _, event = heapq.heappop(self.events)
            event()
            # Only now: inside a worker's call, our own reads would meet its faults.
            for order, answer in self.told:
                if not self.is_true(answer, order):
                    self.ledger.untrue.append(f"order {order.id}: told {answer!r}")
            self.told.clear()

    def finish(self) -> None:
        """Let the trouble die down, and give the sweeper every chance to clear up."""
        self.run_until(float("inf"))
        self.workers.trouble = CALM
        self.now = max([self.now, *self.deadlines.values()])
        while timers := self.r.zcard(TIMERS):
            self.now += 2 * LEASE
            self.sweeper()
            if self.r.zcard(TIMERS) >= timers:  # it is getting nowhere
                break

    def customer(self, order: Order, refusals: int = 0) -> None:
        twice = self.chance(self.trouble.repeats)
        self.faults["double clicks"] += twice
        answer = self.click(order, partial(self.click, order) if twice else None)
        if answer == "turned away":
            if refusals == MOST_REFUSALS:
                raise Endless(
                    f"admit has turned user {order.user} away for {refusals} minutes. "
                    "It must return True for a click that may go in"
                )
            self.after(WINDOW, partial(self.customer, order, refusals + 1))
        elif answer is None and self.chance(0.5):  # the rest see an error page, and leave
            self.after(3, partial(self.customer, order))
        elif answer == "held" and not self.chance(self.trouble.unpaid):
            if self.chance(self.trouble.last_moment):
                wait = max(self.deadlines[order.id] - self.now, 0)
                self.after(wait, partial(self.bank, order, last_moment=True))
            else:
                self.after(self.rng.randrange(10, HOLD // 2), partial(self.bank, order))

    def bot(self, name: str, copied: Order) -> None:
        """It asks for one product over and over, and never pays."""
        for number in range(BOT_ORDERS):
            order = Order(f"{name}-{number}", name, [(copied.cart[0][0], 1)])
            self.after(number, partial(self.click, order))

    def strikes(self) -> int:
        return self.faults["workers killed"] + self.faults["lost replies"]

    def click(self, order: Order, rival: Callable[[], object] | None = None) -> str | None:
        def request() -> str:
            if not self.stage("admit", f"user {order.user}", self.r, order.user, self.now):
                self.faults["clicks turned away"] += 1
                self.ledger.turned_away.append((order.user, self.now))
                return "turned away"
            self.ledger.admitted[order.user].append(self.now)
            self.deadlines.setdefault(order.id, self.now + HOLD)
            answer: str = self.stage("place", f"order {order.id}", self.r, order, self.now)
            if self.ledger.answers.get(order.id) != "held":
                self.ledger.answers[order.id] = answer
                if answer == "held":
                    last_second = self.deadlines[order.id] - 1 - self.now
                    if last_second >= 0:
                        self.after(last_second, partial(self.expect_held, order))
                    self.after(HOLD + LEASE, partial(self.expect_released, order))
            self.told.append((order, answer))
            return answer

        before = self.strikes()
        answer = self.workers.call(request, rival)
        for _ in range(self.strikes() - before):
            self.ledger.struck_clicks[order.user].append(self.now)
        return answer

    def is_true(self, answer: object, order: Order) -> bool:
        """Whether `place` was right to say so, just now."""
        try:
            cart = add_up(order.cart)
        except ValueError:
            return answer == "invalid"
        if answer == "short":
            left = self.r.hmget(AVAILABLE, list(cart))
            return any(int(n or 0) < wanted for n, wanted in zip(left, cart.values(), strict=True))
        return answer is not None and answer == self.stock.state(order.id)

    def unpaid_and(self, state: str, order: Order) -> bool:
        return order.id not in self.ledger.paid and self.stock.state(order.id) == state

    def expect_held(self, order: Order) -> None:
        if self.unpaid_and("released", order):
            self.ledger.mistimed.append(f"order {order.id}: cancelled before its deadline")

    def expect_released(self, order: Order) -> None:
        excused = self.last_struck_sweep >= self.deadlines[order.id]
        if not excused and self.unpaid_and("held", order):
            self.ledger.mistimed.append(f"order {order.id}: held {LEASE} s after its deadline")

    def bank(self, order: Order, last_moment: bool = False) -> None:
        """It calls until it has an answer, and takes the money if that is yes."""
        self.faults["last-moment payments"] += last_moment
        pay = partial(self.stage, "pay", f"order {order.id}", self.r, order, self.send_receipt)
        before = self.strikes()
        sold = self.workers.call(lambda: bool(pay()), self.sweeper if last_moment else None)
        if self.strikes() > before:
            self.ledger.struck_payments.add(order.id)
        if sold is None:
            self.after(5, partial(self.bank, order))
        elif not sold:
            if self.now < self.deadlines[order.id] or self.stock.state(order.id) != "released":
                self.ledger.untrue.append(f"order {order.id}: its payment was refused")
        elif order.id not in self.ledger.paid:
            self.ledger.paid[order.id] = order
            if self.chance(self.trouble.repeats):
                self.faults["repeated payments"] += 1
                self.after(5, partial(self.bank, order))

    def send_receipt(self, order: Order) -> None:
        pause("sends a receipt")  # a worker can be killed here too
        self.ledger.receipts[order.id] += 1

    def sweeper(self) -> None:
        def cancel(r: Redis, order_id: str) -> Any:
            if cancelled := self.stage("cancel", f"order {order_id}", r, order_id):
                self.ledger.refunded.add(order_id)
            return cancelled

        before = self.strikes()
        self.workers.call(partial(self.stage, "sweep", f"now={self.now}", self.r, self.now, cancel))
        if self.strikes() > before:
            self.last_struck_sweep = self.now

    def frame(self, progress: float) -> Frame:
        ledger, levels = self.ledger, self.stock.levels()
        answers = Counter(ledger.answers.values())
        orders = {
            "reserved": answers["held"],
            "paid": len(ledger.paid),
            "cancelled": sum(ledger.answers.get(id) == "held" for id in ledger.refunded),
            "short": answers["short"],
            "invalid": answers["invalid"],
        }
        return Frame(
            self.now,
            progress,
            orders,
            {kind: self.faults[kind] for kind in TROUBLES},
            Level(*map(sum, zip(*levels.values(), strict=True))),
            {sku: levels[sku] for sku in self.featured},
            leaderboard.top(self.r, BOARD, FEATURED),
        )
