"""Lesson 00: start here."""

from redis import Redis

from labsupport.checking import (
    Answer,
    Exercise,
    Lesson,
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

from .stock_rules import MUG, not_oversold

POT = "shop:stock:teapot"


def in_stock(r: Redis, key: str) -> int:
    return int(r.get(key) or 0)


def the_stock_comes_back_as_a_number(r: Redis, in_stock: Answer) -> None:
    for key, count in [(MUG, 3), (POT, 12), (MUG, 0)]:
        r.set(key, count)
        expect(found := in_stock(r, key), count, f"the result for a stock of {count}")
        assert type(found) is int, f"the result should be an int, not a {type(found).__name__}"
        expect(r.get(key), str(count), "the stored value after a look at it")


def an_unknown_product_has_none(r: Redis, in_stock: Answer) -> None:
    expect(in_stock(r, POT), 0, "the result for a missing key")
    assert not r.exists(POT), "the key was missing, and reading it has created it"


def sell(r: Redis, key: str) -> bool:
    return r.decr(key) >= 0


def each_mug_is_sold_once(r: Redis, sell: Answer) -> None:
    r.set(key := f"{MUG}:red", 2)
    for buyer in range(1, 5):
        what = f"the answer to buyer {buyer}, in a shop that began with 2 mugs,"
        expect_yes(sell(r, key), buyer <= 2, what)


def buyers_at_once(sell: Answer) -> Races:
    def race(title: str, buyers: int, mugs: int) -> Race:
        def each_mug_has_one_buyer(run: Run) -> None:
            not_oversold(sold := len(winners(run)), mugs)
            assert sold == min(mugs, buyers), f"a buyer was refused, with {sold} of {mugs} sold"

        def the_rest_stays_in_stock(run: Run) -> None:
            left = max(number(run.r, MUG), 0)
            expect(left, mugs - len(winners(run)), f"after {title}, the stock")

        rules = [each_mug_has_one_buyer, the_rest_stays_in_stock]
        return Race(title, crowd(buyers, sell, MUG), {MUG: mugs}, rules)

    yield race("2 buyers, 1 mug", 2, 1)
    yield race("3 buyers, 2 mugs", 3, 2)
    yield race("2 buyers, 3 mugs", 2, 3)


def a_busy_shop_still_sells(r: Redis, sell: Answer) -> None:
    def buy() -> bool:
        sales.append(sold := yes(sell(r, MUG)))
        return sold

    sales: list[bool] = []
    r.set(MUG, 1000)
    served = under_pressure(buy, buy, gave_up=True)
    assert served, f"a buyer was refused with {number(r, MUG)} mugs in stock"
    expect(number(r, MUG), 1000 - sum(sales), f"after {sum(sales)} sales from 1000, the stock")


def put_back(r: Redis, key: str, quantity: int) -> int:
    return r.incrby(key, quantity)


def the_stock_goes_up(r: Redis, put_back: Answer) -> None:
    r.set(POT, 10)
    expect(put_back(r, POT, 3), 13, "the result of putting 3 back on 10")
    expect(r.get(POT), "13", "the stored stock")


def three_returns(put_back: Answer) -> Races:
    returned = {"Ana": 1, "Bo": 2, "Cy": 4}

    def no_return_is_lost(run: Run) -> None:
        expect(number(run.r, MUG), 12, "after adding 1, 2 and 4 to a stock of 5, the stock")

    def each_is_told_the_stock_that_it_made(run: Run) -> None:
        # Each addition starts from the stock that the one before it left.
        starts = {told - returned[name] for name, told in run.results.items()}
        assert starts | {12} == {5, *run.results.values()} and len(starts) == 3, (
            f"the callers added 1, 2 and 4 to a stock of 5, and got {run.results}: "
            "one of these includes a later caller's addition"
        )

    clients = calls(put_back, **{name: (MUG, quantity) for name, quantity in returned.items()})
    rules = [no_return_is_lost, each_is_told_the_stock_that_it_made]
    yield Race("3 returns at once", clients, {MUG: 5}, rules)


LESSON = Lesson(
    "00_start_here",
    "Start here",
    minutes=20,
    exercises=[
        Exercise(
            "start.in_stock",
            "Read the stock",
            in_stock,
            hints=[
                "`r.get(key)` gives a string, or `None` if the key is missing.",
                "`int` turns the string into a number, and `None or 0` is 0.",
            ],
            why="Redis stores text, so the reply needs `int`. A missing key reads as `None`.",
            scenarios=[the_stock_comes_back_as_a_number, an_unknown_product_has_none],
        ),
        Exercise(
            "start.sell",
            "Sell each mug once",
            sell,
            hints=[
                "Any answer that looks first and writes afterwards has a gap. Use one command.",
                "`r.decr(key)` returns what is left. What does the buyer of the last mug get "
                "back? And the buyer after that?",
                "The sale is good if `r.decr(key)` is 0 or more.",
            ],
            why="DECR reads, subtracts and writes as one command, so no two buyers get the same "
            "number back. Only as many as there were mugs get a number that is not negative.",
            scenarios=[each_mug_is_sold_once, buyers_at_once, a_busy_shop_still_sells],
        ),
        Exercise(
            "start.put_back",
            "Put returns back",
            put_back,
            hints=[
                "GET and then SET would lose one of two returns, as it sold one mug twice.",
                "`r.incrby(key, quantity)` adds, and its reply is the number that you need.",
            ],
            why="INCRBY adds and reports the sum in one command. A separate GET might already "
            "include someone else's return.",
            scenarios=[the_stock_goes_up, three_returns],
        ),
    ],
)
