"""Lesson 04: races and transactions."""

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
    expect,
    expect_yes,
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
    def no_mug_is_in_neither_place_or_both(run: Run) -> None:
        total = stock(run, DEPOT) + stock(run)
        assert total == 60, f"there are 60 mugs, but a count at this moment finds {total}"

    def every_move_happens(run: Run) -> None:
        if not run.dead:
            expect(stock(run), 28, "the shelf's stock")

    def the_sale_is_not_undone(run: Run) -> None:
        expect(stock(run, DEPOT) + stock(run), 59, "the total, after 1 of 60 mugs was sold,")

    opening, always = {DEPOT: 50, MUG: 10}, [no_mug_is_in_neither_place_or_both]
    clients = calls(move, Ana=(DEPOT, MUG, 20), Bo=(MUG, DEPOT, 3), Cy=(DEPOT, MUG, 1))
    yield Race("3 moves at once", clients, opening, [every_move_happens], always, crashes=True)
    for end, key in {"source": DEPOT, "target": MUG}.items():
        both = {"Ana": clients["Ana"]} | calls(Redis.decr, Bo=(key,))
        yield Race(f"a move, and a sale from its {end}", both, opening, [the_sale_is_not_undone])


def a_busy_shelf_is_still_filled(r: Redis, move: Answer) -> None:
    r.mset({DEPOT: 50, MUG: 1000})
    if under_pressure(lambda: move(r, DEPOT, MUG, 20), lambda: r.decr(MUG), ...) is not ...:
        expect(r.get(DEPOT), "30", "the depot's stock, after moving 20 of 50,")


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


def bidders(bid: Answer) -> Races:
    def auction(opening: int, **amounts: int) -> Race:
        def the_highest_bid_stands(run: Run) -> None:
            for name in run.results:
                told = "accepted" if name in winners(run) else "refused"
                assert (best := stock(run, BID)) >= amounts[name], (
                    f"{name}'s bid of {amounts[name]} was {told}, but the best bid is now {best}"
                )

        def the_answers_are_true(run: Run) -> None:
            accepted = [amounts[name] for name in winners(run)]
            assert len(set(accepted)) == len(accepted), f"both bids of {accepted[0]} were accepted"
            assert run.dead or max(amounts.values()) in accepted, "the highest bid was refused"

        def the_best_bid_never_falls(run: Run) -> None:
            assert stock(run, BID) >= opening, "the best bid went down for a moment"

        return Race(
            "bids of " + ", ".join(map(str, amounts.values())),
            calls(bid, **{name: (BID, amount) for name, amount in amounts.items()}),
            {BID: opening} if opening else {},
            [the_highest_bid_stands, the_answers_are_true],
            [the_best_bid_never_falls],
            crashes=len(amounts) == 2,  # which show all that a fault can do
            lapses="*" if len(amounts) == 2 else "",
        )

    yield auction(10, Ana=30, Bo=20)
    yield auction(0, Ana=25, Bo=25)
    yield auction(10, Ana=5, Bo=40)
    yield auction(10, Ana=30, Bo=20, Cy=40)


def a_busy_auction_takes_the_best_bid(r: Redis, bid: Answer) -> None:
    accepted = under_pressure(lambda: bid(r, BID, 5000), lambda: r.incr(BID), gave_up=True)
    assert yes(accepted), "a bid of 5000 was refused, though all the others were far lower"


# stock.take

TAKE = """
local left = tonumber(redis.call('GET', KEYS[1]) or 0)
local wanted = tonumber(ARGV[1])
if left < wanted then return 0 end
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


def buyers(take: Answer) -> Races:
    def sale(title: str, opening: int | None, **wanted: int) -> Race:
        there = opening or 0

        def sold(run: Run) -> int:
            return sum(wanted[name] for name in winners(run))

        def nothing_is_oversold(run: Run) -> None:
            not_oversold(sold(run), there)

        def the_books_balance(run: Run) -> None:
            # A client that died may have taken all that it asked for, or nothing.
            gone, unpaid = there - stock(run), [0, *(wanted[name] for name in run.dead)]
            assert gone - sold(run) in unpaid, (
                f"the stock went from {there} to {stock(run)}, with {sold(run)} sold"
            )

        def a_refusal_is_true(run: Run) -> None:
            for name, result in run.results.items():
                assert yes(result) or stock(run) < wanted[name], (
                    f"{name} was refused, though there was enough all along"
                )

        def no_key_appears(run: Run) -> None:
            assert opening is not None or not run.r.exists(MUG), "the missing key now exists"

        return Race(
            title,
            calls(take, **{name: (MUG, quantity) for name, quantity in wanted.items()}),
            {} if opening is None else {MUG: opening},
            rules=[nothing_is_oversold, the_books_balance, a_refusal_is_true],
            always=[stock_is_never_negative, no_key_appears],
            crashes=len(wanted) < 3,
            lapses="*" if len(wanted) < 3 else "",
        )

    yield sale("2 buyers, 1 mug", 1, Ana=1, Bo=1)
    yield sale("enough for both", 5, Ana=2, Bo=3)
    yield sale("enough for either", 4, Ana=3, Bo=2)
    yield sale("one order too large", 3, Ana=4, Bo=2)
    yield sale("an unknown product", None, Ana=1)
    yield sale("3 buyers, 2 mugs", 2, Ana=1, Bo=1, Cy=1)


def a_busy_product_is_sold_but_not_oversold(r: Redis, take: Answer) -> None:
    sell_in_a_rush(r, lambda: yes(take(r, MUG, 1)))


LESSON = Lesson(
    "04_races_and_transactions",
    "Races and transactions",
    minutes=45,
    exercises=[
        Exercise(
            "stock.move",
            "Move stock between two places",
            move,
            hints=[
                "Two separate commands leave a moment in which the goods are nowhere.",
                "Neither write depends on a read, so a transaction is enough, without WATCH.",
                "Queue `decrby` and `incrby` on `r.pipeline()`, then call `execute()`.",
            ],
            why="MULTI and EXEC make the two writes one step. No client can look between them, "
            "and a client that dies before EXEC has changed nothing.",
            scenarios=[the_goods_arrive, movers, a_busy_shelf_is_still_filled],
        ),
        Exercise(
            "auction.bid",
            "Keep the highest bid",
            bid,
            hints=[
                "The write depends on what you read, so watch the key before you read it.",
                "`WatchError` does not mean that your bid is too low, only that someone else bid. "
                "Read again, and decide again.",
                "Follow `buy_watching`: in a loop, `watch`, `get`, return False if the bid is not "
                "higher, then `multi`, `set` and `execute`. A missing key reads as `None`.",
            ],
            why="EXEC succeeds only if the best bid is still the one that was compared. If it is "
            "not, the loop compares again, so the only refusal is of a bid that really is too low.",
            scenarios=[only_a_higher_bid_is_accepted, bidders, a_busy_auction_takes_the_best_bid],
        ),
        Exercise(
            "stock.take",
            "Take any quantity",
            take,
            hints=[
                "The comparison and the subtraction must be one step: a script, or a WATCH loop.",
                "In Lua, `ARGV[1]` is a string, and GET of a missing key gives `false`. "
                "`tonumber(redis.call('GET', KEYS[1]) or 0)` deals with the key.",
                "Return 0 if the stock is below `tonumber(ARGV[1])`. Otherwise call DECRBY and "
                "return 1. From Python: `r.eval(script, 1, key, quantity) == 1`.",
            ],
            why="Redis runs the script as one step, so the stock cannot change between the "
            "comparison and DECRBY. A refusal writes nothing, so a missing key stays missing.",
            scenarios=[
                it_takes_only_what_is_there,
                a_missing_key_stays_missing,
                buyers,
                a_busy_product_is_sold_but_not_oversold,
            ],
        ),
    ],
    questions=[
        Question(
            "races.restock",
            "Ten buyers have tried for 5 mugs with DECR. A delivery then adds 3 with INCRBY. "
            "What is the stock?",
            ["3", "0", "-2"],
            "-2",
            "The five who were refused each subtracted one as well, which left -5.",
        ),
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
    ],
)
