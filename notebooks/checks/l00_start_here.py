"""Lesson 00: start here."""

from collections.abc import Iterator
from typing import Any

from redis import Redis

from labsupport.checking import Exercise, Lesson, expect, under_pressure, yes
from labsupport.race import Race, Run

from .stock_rules import MUG, not_oversold, stock

POT = "shop:stock:teapot"


def in_stock(r: Redis, key: str) -> int:
    return int(r.get(key) or 0)


def the_stock_comes_back_as_a_number(r: Redis, in_stock: Any) -> None:
    for key, count in [(MUG, 3), (POT, 12), (MUG, 0)]:
        r.set(key, count)
        expect(found := in_stock(r, key), count, f"the result for a stock of {count}")
        assert type(found) is int, f"the result should be an int, not a {type(found).__name__}"
        expect(r.get(key), str(count), "the stored value after a look at it")


def an_unknown_product_has_none(r: Redis, in_stock: Any) -> None:
    expect(in_stock(r, POT), 0, "the result for a missing key")
    assert not r.exists(POT), "the key was missing, and reading it has created it"


def sell(r: Redis, key: str) -> bool:
    return r.decr(key) >= 0


def each_mug_is_sold_once(r: Redis, sell: Any) -> None:
    r.set(key := f"{MUG}:red", 2)
    answers = [yes(sell(r, key)) for _ in range(4)]
    expect(answers, [True, True, False, False], "the list of answers to 4 buyers of 2 mugs")


def two_buyers(sell: Any) -> Iterator[Race]:
    def buyers(opening: int, title: str) -> Race:
        def each_mug_has_one_buyer(run: Run) -> None:
            sold = sum(map(yes, run.results.values()))
            not_oversold(sold, opening)
            assert sold == min(opening, 2), "a buyer was refused with mugs in stock"

        def the_rest_stays_in_stock(run: Run) -> None:
            left, rest = max(stock(run), 0), max(opening - 2, 0)
            assert left == rest, f"the stock should end at {rest}, but is {left}"

        clients = dict.fromkeys(["Ana", "Bo"], lambda r: sell(r, MUG))
        rules = [each_mug_has_one_buyer, the_rest_stays_in_stock]
        return Race(title, clients, {MUG: opening}, rules)

    yield buyers(1, "2 buyers, 1 mug")
    yield buyers(3, "2 buyers, 3 mugs")


def a_busy_shop_still_sells(r: Redis, sell: Any) -> None:
    r.set(MUG, 1000)
    sold = under_pressure(lambda: sell(r, MUG), lambda: r.decr(MUG), gave_up=True)
    assert yes(sold), "a buyer was refused with hundreds of mugs in stock"


def put_back(r: Redis, key: str, quantity: int) -> int:
    return r.incrby(key, quantity)


def the_stock_goes_up(r: Redis, put_back: Any) -> None:
    r.set(POT, 10)
    expect(put_back(r, POT, 3), 13, "the result of putting 3 back on 10")
    expect(r.get(POT), "13", "the stored stock")


def two_returns(put_back: Any) -> Iterator[Race]:
    def no_return_is_lost(run: Run) -> None:
        expect(stock(run), 8, "the stock, after 1 and 2 came back to 5,")

    def each_is_told_the_stock_that_it_made(run: Run) -> None:
        told = (run.results["Ana"], run.results["Bo"])
        assert told in [(6, 8), (8, 7)], f"Ana and Bo got {told}: one saw the other's return too"

    clients = {"Ana": lambda r: put_back(r, MUG, 1), "Bo": lambda r: put_back(r, MUG, 2)}
    rules = [no_return_is_lost, each_is_told_the_stock_that_it_made]
    yield Race("2 returns at once", clients, {MUG: 5}, rules)


LESSON = Lesson(
    "00_start_here",
    "Start here",
    minutes=5,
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
            scenarios=[each_mug_is_sold_once, two_buyers, a_busy_shop_still_sells],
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
            scenarios=[the_stock_goes_up, two_returns],
        ),
    ],
)
