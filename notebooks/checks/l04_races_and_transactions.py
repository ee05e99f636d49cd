"""Lesson 04: races and transactions."""

from typing import Any

from redis import Redis, WatchError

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
    number,
    under_pressure,
    winners,
    yes,
)

from .stock_rules import (
    MUG,
    VAST,
    expect_stock,
    not_oversold,
    sell_in_a_rush,
    stock,
    stock_is_never_negative,
)

POT = "shop:stock:teapot"
DEPOT = "shop:depot:mug"
BID = "shop:bid:teapot"


# stock.move


def move(r: Redis, source: str, target: str, quantity: int) -> None:
    with r.pipeline() as pipe:
        pipe.decrby(source, quantity)
        pipe.incrby(target, quantity)
        pipe.execute()


def the_goods_arrive(r: Redis, move: Answer) -> None:
    for here, there, quantity in [(50, 1, 20), (4, 3, 4), (VAST, VAST, 2)]:
        r.mset({DEPOT: here, MUG: there})
        move(r, DEPOT, MUG, quantity)
        when = f"after moving {quantity} from a stock of {here} to one of {there}"
        expect_stock(r, {DEPOT: here - quantity, MUG: there + quantity}, when)
    r.set(MUG, 21)
    move(r, MUG, POT, 4)
    expect_stock(r, {MUG: 17, POT: 4}, "after moving 4 of 21 to a new key")


def movers(move: Answer) -> Races:
    def the_total_is_always_right(run: Run) -> None:
        total = stock(run, DEPOT) + stock(run)
        assert total == 60, f"there are 60 mugs, but a count at this moment finds {total}"

    def every_move_happens(run: Run) -> None:
        if not run.dead:
            expect(stock(run), 28, "the shelf's stock, after 10 + 20 - 3 + 1,")

    def the_sale_is_not_undone(run: Run) -> None:
        expect(stock(run, DEPOT) + stock(run), 59, "the total, after 1 of 60 mugs was sold,")

    opening, always = {DEPOT: 50, MUG: 10}, [the_total_is_always_right]
    clients = calls(move, Ana=(DEPOT, MUG, 20), Bo=(MUG, DEPOT, 3), Cy=(DEPOT, MUG, 1))
    yield Race("3 moves at once", clients, opening, [every_move_happens], always, crashes=True)
    for end, key in {"source": DEPOT, "target": MUG}.items():
        both = {"Ana": clients["Ana"]} | calls(Redis.decr, Bo=(key,))
        yield Race(f"a move, and a sale from its {end}", both, opening, [the_sale_is_not_undone])


def a_busy_shelf_is_still_filled(r: Redis, move: Answer) -> None:
    r.mset({DEPOT: 50, MUG: 1000})
    if under_pressure(lambda: move(r, DEPOT, MUG, 20), lambda: r.decr(MUG), ...) is not ...:
        expect(number(r, DEPOT), 30, "the depot's stock, after moving 20 of 50 to a busy shelf,")


MOVE_STOCK = Exercise(
    "stock.move",
    "Move stock between two places",
    move,
    hints=[
        "Two separate commands leave a moment in which the goods are nowhere.",
        "Neither write depends on a read, so a transaction is enough.",
        "Queue `decrby` and `incrby` on `r.pipeline()`, then call `execute()`.",
    ],
    why="MULTI and EXEC make the two writes one step. No client can look between them, and a "
    "client that dies before EXEC has changed nothing.",
    scenarios=[the_goods_arrive, movers, a_busy_shelf_is_still_filled],
)


# stock.refill

REFILL = """
if redis.call('EXISTS', KEYS[1]) == 0 then return false end
return redis.call('INCRBY', KEYS[1], ARGV[1])
"""


def refill(r: Redis, key: str, quantity: int) -> Any:
    return r.eval(REFILL, 1, key, quantity)


def it_adds_and_returns_the_new_stock(r: Redis, refill: Answer) -> None:
    for opening, quantity in [(5, 3), (0, 12), (VAST, 1)]:
        r.set(POT, opening)
        asked = f"adding {quantity} to a stock of {opening}"
        expect(refill(r, POT, quantity), opening + quantity, f"the result of {asked}")
        expect_stock(r, {POT: opening + quantity}, f"after {asked}")


def an_unknown_product_is_not_created(r: Redis, refill: Answer) -> None:
    result = refill(r, POT, 3)
    assert not r.exists(POT), "the key was missing, and now it exists"
    expect(result, None, "the result for a missing key")


def deliveries(refill: Answer) -> Races:
    def a_deleted_product_stays_deleted(run: Run) -> None:
        if "Bo" in run.results:
            assert not run.r.exists(MUG), (
                f"Bo deleted the key, and it is back, holding {stock(run)}"
            )

    def every_delivery_counts(run: Run) -> None:
        expect(stock(run), 35, "the stock, after three deliveries of 10 to a stock of 5,")
        expect(sorted(run.results.values()), [15, 25, 35], "the sorted list of their results")

    both = calls(refill, Ana=(MUG, 10)) | calls(Redis.delete, Bo=(MUG,))
    always = [a_deleted_product_stays_deleted]
    yield Race("a delivery and a DEL", both, {MUG: 5}, always=always, crashes=True)
    yield Race("3 deliveries", crowd(3, refill, MUG, 10), {MUG: 5}, [every_delivery_counts])


def a_busy_product_is_still_refilled(r: Redis, refill: Answer) -> None:
    r.set(MUG, 1000)
    sales: list[object] = []
    result = under_pressure(lambda: refill(r, MUG, 10), lambda: sales.append(r.decr(MUG)), ...)
    assert result is not None, "the product exists, but while others bought it the result was None"
    if result is not ...:
        expect(
            number(r, MUG), 1010 - len(sales), f"the stock, after 1000 + 10 - {len(sales)} sold,"
        )


REFILL_STOCK = Exercise(
    "stock.refill",
    "Refill a product that is still on sale",
    refill,
    hints=[
        "INCRBY creates a missing key. So test with EXISTS first, in the same script.",
        "EXISTS replies 0 or 1, and both are true in Lua: compare the reply with `== 0`. "
        "`return false` gives Python `None`.",
        "After the test, `return redis.call('INCRBY', KEYS[1], ARGV[1])`. "
        "From Python: `return r.eval(script, 1, key, quantity)`.",
    ],
    why="The script is one step, so no DEL can come between EXISTS and INCRBY. The reply of "
    "INCRBY is the new stock, so no second read is needed.",
    scenarios=[
        it_adds_and_returns_the_new_stock,
        an_unknown_product_is_not_created,
        deliveries,
        a_busy_product_is_still_refilled,
    ],
)


# stock.take

TAKE = """
local left = tonumber(redis.call('GET', KEYS[1]) or 0)
if left < tonumber(ARGV[1]) then return 0 end
redis.call('DECRBY', KEYS[1], ARGV[1])
return 1
"""


def take(r: Redis, key: str, quantity: int) -> bool:
    return r.eval(TAKE, 1, key, quantity) == 1


def it_takes_only_what_is_there(r: Redis, take: Answer) -> None:
    cases = [(5, 2), (3, 3), (2, 3), (0, 1), (10, 9), (9, 10), (1000, 101), (VAST, 2)]
    for opening, quantity in cases:
        r.set(POT, opening)
        enough, asked = quantity <= opening, f"taking {quantity} of {opening}"
        expect_yes(take(r, POT, quantity), enough, f"the answer to {asked}")
        expect_stock(r, {POT: opening - quantity if enough else opening}, f"after {asked}")


def a_missing_key_stays_missing(r: Redis, take: Answer) -> None:
    expect_yes(take(r, POT, 1), False, "the answer for a missing key")
    assert not r.exists(POT), "the key was missing, and now it exists"


def sale(take: Answer, title: str, opening: int, **wanted: int) -> Race:
    def sold(run: Run) -> int:
        return sum(wanted[name] for name in winners(run))

    def nothing_is_oversold(run: Run) -> None:
        not_oversold(sold(run), opening)

    def the_stock_matches_the_sales(run: Run) -> None:
        # A client that died may have taken all that it asked for, or nothing.
        gone, unpaid = opening - stock(run), [0, *(wanted[name] for name in run.dead)]
        assert gone - sold(run) in unpaid, (
            f"the stock went from {opening} to {stock(run)}, with {sold(run)} sold"
        )

    def a_refusal_is_true(run: Run) -> None:
        for name, result in run.results.items():
            assert yes(result) or stock(run) < wanted[name], (
                f"{name} was refused {wanted[name]}, though {stock(run)} are still in stock"
            )

    clients = calls(take, **{name: (MUG, quantity) for name, quantity in wanted.items()})
    rules = [nothing_is_oversold, the_stock_matches_the_sales, a_refusal_is_true]
    always, faults = [stock_is_never_negative], len(wanted) == 2  # two show all that a fault does
    lapses = "*" if faults else ""
    return Race(title, clients, {MUG: opening}, rules, always, crashes=faults, lapses=lapses)


def buyers(take: Answer) -> Races:
    def no_key_appears(run: Run) -> None:
        assert not run.r.exists(MUG), "the key was missing, and at this moment it exists"

    yield sale(take, "2 buyers, 1 mug", 1, Ana=1, Bo=1)
    yield sale(take, "enough for both", 5, Ana=2, Bo=3)
    yield sale(take, "enough for either", 4, Ana=3, Bo=2)
    yield sale(take, "one order too large", 3, Ana=4, Bo=2)
    yield sale(take, "3 buyers, 2 mugs", 2, Ana=1, Bo=1, Cy=1)
    yield Race("an unknown product", crowd(1, take, MUG, 1), always=[no_key_appears], crashes=True)


def a_busy_product_is_sold_but_not_oversold(r: Redis, take: Answer) -> None:
    sell_in_a_rush(r, lambda: yes(take(r, MUG, 1)))


TAKE_STOCK = Exercise(
    "stock.take",
    "Take any quantity",
    take,
    hints=[
        "The comparison and the subtraction must be one step: a script, or a WATCH loop.",
        "In Lua, `ARGV[1]` is a string, and GET of a missing key gives `false`. "
        "`tonumber(redis.call('GET', KEYS[1]) or 0)` deals with the key.",
        "Return 0 if the stock is below `tonumber(ARGV[1])`. Otherwise call DECRBY and return 1. "
        "From Python: `r.eval(script, 1, key, quantity) == 1`.",
    ],
    why="Redis runs the script as one step, so the stock cannot change between the comparison "
    "and DECRBY. A refusal writes nothing, so a missing key stays missing.",
    scenarios=[
        it_takes_only_what_is_there,
        a_missing_key_stays_missing,
        buyers,
        a_busy_product_is_sold_but_not_oversold,
    ],
)


# auction.bid


def bid(r: Redis, key: str, amount: int) -> bool:
    with r.pipeline() as pipe:
        while True:
            try:
                pipe.watch(key)
                if amount <= int(pipe.get(key) or 0):
                    return False
                pipe.multi()
                pipe.set(key, amount)
                pipe.execute()
                return True
            except WatchError:
                continue


def only_a_higher_bid_is_accepted(r: Redis, bid: Answer) -> None:
    best = 0
    for amount in (1, 9, 10, 10, 2, 100, VAST):
        what = f"the answer to a bid of {amount}, when the best was {best or 'missing'},"
        expect_yes(bid(r, BID, amount), amount > best, what)
        best = max(best, amount)
        expect(r.get(BID), str(best), "the best bid")


def auction(bid: Answer, opening: int, **amounts: int) -> Race:
    def the_answers_are_true(run: Run) -> None:
        accepted, highest = [amounts[name] for name in winners(run)], max(amounts.values())
        assert len(set(accepted)) == len(accepted), f"both bids of {accepted[0]} were accepted"
        assert run.dead or highest in accepted, f"the highest bid, {highest}, was refused"

    def the_highest_bid_stands(run: Run) -> None:
        for name in run.results:
            told = "accepted" if name in winners(run) else "refused"
            assert (best := stock(run, BID)) >= amounts[name], (
                f"{name}'s bid of {amounts[name]} was {told}, but the best bid is now {best}"
            )

    def the_best_bid_never_falls(run: Run) -> None:
        assert (best := stock(run, BID)) >= opening, f"the best bid fell from {opening} to {best}"

    title = "bids of " + ", ".join(map(str, amounts.values()))
    clients = calls(bid, **{name: (BID, amount) for name, amount in amounts.items()})
    setup = {BID: opening} if opening else {}
    rules, always = [the_answers_are_true, the_highest_bid_stands], [the_best_bid_never_falls]
    faults = len(amounts) == 2  # two show all that a fault does
    return Race(title, clients, setup, rules, always, crashes=faults, lapses="*" if faults else "")


def bidders(bid: Answer) -> Races:
    yield auction(bid, 10, Ana=30, Bo=20)
    yield auction(bid, 0, Ana=25, Bo=25)
    yield auction(bid, 10, Ana=5, Bo=40)
    yield auction(bid, 10, Ana=30, Bo=20, Cy=40)


def a_busy_auction_keeps_the_best_bid(r: Redis, bid: Answer) -> None:
    def outbid_by_tens(amount: int) -> None:
        def rival() -> None:
            if rivals[-1] < amount:
                rivals.append(r.incrby(BID, 10))

        rivals: list[Any] = [10]
        r.set(BID, 10)
        accepted = under_pressure(lambda: bid(r, BID, amount), rival, gave_up=True)
        best = number(r, BID)
        assert yes(accepted) or best > amount, f"a bid of {amount} was refused: the best is {best}"
        assert best >= max(rivals), f"a bid of {amount} replaced one of {max(rivals)}"

    for amount in (5005, *range(15, 215, 10)):  # never outbid, and then outbid in each gap in turn
        outbid_by_tens(amount)


KEEP_THE_BID = Exercise(
    "auction.bid",
    "Keep the highest bid",
    bid,
    hints=[
        "The write depends on what you read, so watch the key before you read it.",
        "`WatchError` does not mean that your bid is too low, only that someone else bid. "
        "Watch again, read again, and decide again.",
        "Follow `buy_watching`: in a loop, `watch`, `get`, return False if the bid is not higher, "
        "then `multi`, `set` and `execute`. A missing key reads as `None`.",
    ],
    why="EXEC succeeds only if the best bid is still the one that was compared. If it is not, "
    "the loop watches and compares again, so it refuses only a bid that really is too low.",
    scenarios=[only_a_higher_bid_is_accepted, bidders, a_busy_auction_keeps_the_best_bid],
)


LESSON = Lesson(
    "04_races_and_transactions",
    "Races and transactions",
    minutes=45,
    exercises=[MOVE_STOCK, REFILL_STOCK, TAKE_STOCK, KEEP_THE_BID],
    questions=[
        Question(
            "races.rollback",
            "A transaction holds a SET, an INCR that fails, and another SET. What is stored "
            "afterwards?",
            ["Neither SET", "The first SET only", "Both SETs"],
            "Both SETs",
            "Redis runs every queued command and reports each result. It undoes nothing, and it "
            "does not stop at an error.",
        ),
        Question(
            "races.retry",
            "The stock is 10. We call `decrby(key, 3)` once, and its reply is lost. With "
            "redis-py's default settings, what is the stock?",
            ["10", "7", "4"],
            "4",
            "The client cannot tell a lost reply from a lost command. It sends the command "
            "again, and Redis runs it again.",
        ),
        Question(
            "races.restock",
            "Ten buyers have tried for 5 mugs with DECR. A delivery then adds 3 with INCRBY. "
            "What is the stock?",
            ["3", "0", "-2"],
            "-2",
            "The five who were refused each subtracted one as well, which left -5.",
        ),
    ],
)
