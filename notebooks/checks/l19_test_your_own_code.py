"""Lesson 19: test your own code."""

from collections.abc import Callable, Generator
from dataclasses import replace
from functools import partial
from typing import Any

from redis import Redis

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
)

MUG = "shop:stock:mug"
COUPON, WALLET, BO_S_WALLET = "shop:coupon:spring", "shop:wallet:ana", "shop:wallet:bo"
ORDER = "shop:order:7"


def _objection(rule: Answer, run: Run) -> str:
    """What a learner's rule has against this ending, if anything."""
    try:
        result = rule(run)
    except AssertionError as error:
        return str(error) or "an `assert` failed"
    return "" if result is None or result else f"the rule returned {result}"


# testing.rule


def sale_is_right(run: Run) -> None:
    sold, left = sum(run.results.values()), int(run.r.get("shop:stock:mug") or 0)
    assert sold == 2, f"{sold} buyers were told yes, but there were 2 mugs"
    assert left == 0, f"the stock ended at {left}, and not at 0"


def _sells_right(r: Redis) -> bool:
    if r.decr(MUG) >= 0:
        return True
    r.incr(MUG)
    return False


def _oversells(r: Redis) -> bool:
    return (left := number(r, MUG)) > 0 and bool(r.set(MUG, left - 1))


def _goes_below_zero(r: Redis) -> bool:
    return r.decr(MUG) >= 0


def _refuses_the_last_mug(r: Redis) -> bool:
    return r.incr("shop:buyers") == 1 and _sells_right(r)


def _takes_a_mug_and_says_no(r: Redis) -> bool:
    return _sells_right(r) and number(r, MUG) > 0


def _never_lowers_the_stock(r: Redis) -> bool:
    return r.incr("shop:buyers") <= 2


def right_and_faulty_sales(sale_is_right: Answer) -> Races:
    def your_rule_tells_right_from_wrong(run: Run) -> None:
        sold, left = len(winners(run)), number(run.r, MUG)
        ending = f"{sold} of 2 mugs sold, and a stock of {left}"
        objection = _objection(sale_is_right, run)
        if (sold, left) == (2, 0):
            assert not objection, f"your rule rejects a right ending ({ending}): {objection}"
        else:
            assert objection, f"your rule accepts a wrong ending: {ending}"

    for buy in (
        _sells_right,
        _oversells,
        _goes_below_zero,
        _refuses_the_last_mug,
        _takes_a_mug_and_says_no,
        _never_lowers_the_stock,
    ):
        title = f"a `buy` that{buy.__name__.replace('_', ' ')}"
        yield Race(title, crowd(3, buy), {MUG: 2}, [your_rule_tells_right_from_wrong])


# testing.redeem

REDEEM = """
local amount = redis.call('GETDEL', KEYS[1])
if not amount then return 0 end
redis.call('INCRBY', KEYS[2], amount)
return tonumber(amount)
"""


def redeem(r: Redis, coupon: str, wallet: str) -> int:
    return r.eval(REDEEM, 2, coupon, wallet)


def a_coupon_is_paid_in_once(r: Redis, redeem: Answer) -> None:
    expect(redeem(r, COUPON, WALLET), 0, "the result for a missing coupon")
    for amount, total in [(10, 10), (25, 35)]:
        r.set(COUPON, amount)
        expect(redeem(r, COUPON, WALLET), amount, f"the result for a coupon of {amount}")
        assert not r.exists(COUPON), "the coupon is used, but its key is still there"
        expect(redeem(r, COUPON, WALLET), 0, "the result for a coupon that is used")
        expect(number(r, WALLET), total, "the money in the wallet")


def redeemers(redeem: Answer) -> Races:
    def no_money_is_lost_or_made(run: Run) -> None:
        total = sum(number(run.r, key) for key in (COUPON, WALLET, BO_S_WALLET))
        assert total == 10, f"the coupon was worth 10, but it and the wallets now hold {total}"

    def the_results_are_true(run: Run) -> None:
        if not run.dead:
            expect(sum(run.results.values()), 10, "the sum of the results, for a coupon of 10,")

    rules = [no_money_is_lost_or_made, the_results_are_true]
    clients = calls(redeem, Ana=(COUPON, WALLET), Bo=(COUPON, BO_S_WALLET))
    yield Race("2 customers, 1 coupon", clients, {COUPON: 10}, rules, crashes=True)
    clients |= calls(redeem, Cy=(COUPON, WALLET))
    yield Race("3 calls, 1 coupon", clients, {COUPON: 10}, rules)


def a_busy_wallet_gets_its_money(r: Redis, redeem: Answer) -> None:
    def top_up() -> None:
        top_ups.append(r.incr(WALLET))

    top_ups: list[Any] = []
    r.set(COUPON, 1000)
    if under_pressure(lambda: redeem(r, COUPON, WALLET), top_up, ...) is not ...:
        what = f"the wallet, after a coupon of 1000 and {len(top_ups)} other payments of 1,"
        expect(number(r, WALLET), 1000 + len(top_ups), what)


# testing.test


def test_cancel(redis_race: Callable, cancel: Callable) -> None:
    order, mug = "shop:order:7", "shop:stock:mug"
    clients = dict.fromkeys(["Ana", "Bo"], lambda r: cancel(r, order, mug))

    def the_mug_comes_back_once(run: Run) -> None:
        ending = run.r.mget(order, mug)
        is_right = ending == ["cancelled", "1"] or (run.dead and ending == ["held", "0"])
        assert is_right, f"the order and the stock, which was 0, ended as {ending}"

    def nothing_changes(run: Run) -> None:
        assert run.r.mget(order, mug) == ["paid", "0"], "the paid order or the stock changed"

    held, paid = {order: "held", mug: 0}, {order: "paid", mug: 0}
    redis_race(clients, setup=held, rules=[the_mug_comes_back_once], crashes=True)
    redis_race(clients, setup=paid, rules=[nothing_changes])


def _watches(r: Any, order: str, stock: str, states: tuple[str, ...] = ("held",)) -> bool:
    def attempt(pipe: Any) -> bool:
        if is_open := pipe.get(order) in states:
            pipe.multi()
            pipe.set(order, "cancelled").incr(stock)
        return is_open

    return bool(r.transaction(attempt, order, value_from_callable=True))


def _only_looks(r: Redis, order: str, stock: str) -> bool:
    return r.get(order) == "held"


def _looks_and_then_writes(r: Any, order: str, stock: str) -> bool:
    is_held = r.get(order) == "held"
    return is_held and bool(r.pipeline().set(order, "cancelled").incr(stock).execute())


def _writes_in_two_steps(r: Redis, order: str, stock: str) -> bool:
    return _leaves_held(r, order, "cancelled") and r.incr(stock) is not None


def _leaves_held(r: Redis, order: str, state: str) -> bool:
    script = "return redis.call('GET', KEYS[1]) == 'held' and redis.call('SET', KEYS[1], ARGV[1])"
    return bool(r.eval(script, 1, order, state))


FAULTS: dict[str, Answer] = {
    "changes nothing": _only_looks,
    "gives the mug back twice when two calls overlap": _looks_and_then_writes,
    "loses the mug in a crash": _writes_in_two_steps,
    "cancels a paid order": partial(_watches, states=("held", "paid")),
}


def _races_of(test: Answer, cancel: Answer) -> list[Race]:
    """The races that a test asks for."""

    def redis_race(clients: Any, title: str = "", moves: Any = (), **options: Any) -> bool:
        races.append(Race.of(clients, title, **options))
        return True

    races: list[Race] = []
    test(redis_race, cancel)
    return races


def _reporting(race: Race, report: Callable[[str], None]) -> Race:
    """The same race, but each objection of its rules goes to `report`."""

    def heard(rule: Answer) -> Answer:
        def your_test_tells_right_from_wrong(run: Run) -> None:
            if objection := _objection(rule, run):
                report(objection)

        return your_test_tells_right_from_wrong

    return replace(race, rules=[*map(heard, race.rules)], always=[*map(heard, race.always)])


def _fail(message: str, objection: str) -> None:
    raise AssertionError(f"{message}: {objection}")


def _finds(test: Answer, fault: Answer) -> Generator[Race, None, bool]:
    """Whether `test` fails `fault`, by a rule or by an `assert` in a client."""

    def no_client_asserts(run: Run) -> None:
        assert not any(isinstance(error, AssertionError) for error in run.raised.values())

    objections: set[str] = set()
    for race in _races_of(test, fault):
        race = replace(race, rules=[no_client_asserts, *race.rules], allow=[Exception])
        yield _reporting(race, objections.add)
    return bool(objections)


def right_and_faulty_code(test: Answer) -> Races:
    def it_calls_redis_race(run: Run) -> None:
        assert run.results["Your test"], "your test never calls `redis_race`"

    alone = {"Your test": lambda r: len(_races_of(test, cancel))}
    yield Race("your test alone", alone, rules=[it_calls_redis_race])
    for race in [*_races_of(test, cancel), *_races_of(test, _watches)]:
        yield _reporting(race, partial(_fail, "your test fails a `cancel` that is right"))
    for what, fault in FAULTS.items():
        if not (yield from _finds(test, fault)):
            for race in _races_of(test_cancel, fault):  # to show an order that it missed
                yield _reporting(race, partial(_fail, f"your test passes a `cancel` that {what}"))


# testing.cancel

CANCEL = """
if redis.call('GET', KEYS[1]) ~= 'held' then return 0 end
redis.call('SET', KEYS[1], 'cancelled')
redis.call('INCR', KEYS[2])
return 1
"""


def cancel(r: Redis, order: str, stock: str) -> bool:
    return r.eval(CANCEL, 2, order, stock) == 1


def only_a_held_order_is_cancelled(r: Redis, cancel: Answer) -> None:
    for state in (None, "held", "paid", "cancelled"):
        r.mset({MUG: 5} | ({ORDER: state} if state else {}))
        is_held, which = state == "held", f"an order that was {state or 'missing'}"
        expect_yes(cancel(r, ORDER, MUG), is_held, f"the answer for {which}")
        expect(r.get(ORDER), "cancelled" if is_held else state, f"the state of {which}")
        expect(number(r, MUG), 6 if is_held else 5, f"the stock, which was 5, after {which},")


def cancellers(cancel: Answer) -> Races:
    def the_mug_comes_back_once(run: Run) -> None:
        state = str(run.r.get(ORDER))
        what = f"the stock, which was 0, now that the order is {state},"
        expect(number(run.r, MUG), 1 if state == "cancelled" else 0, what)

    def one_call_wins(run: Run) -> None:
        if not run.dead:
            expect(len(winners(run)), 1, "the number of calls that returned True")

    def race(title: str, clients: dict[str, Answer], crashes: bool) -> Race:
        rules = [the_mug_comes_back_once, one_call_wins]
        return Race(title, clients, {ORDER: "held", MUG: 0}, rules, crashes=crashes)

    payment = calls(_leaves_held, Bo=(ORDER, "paid"))
    yield race("2 calls, 1 order", crowd(2, cancel, ORDER, MUG), crashes=True)
    yield race("Ana cancels as Bo pays", crowd(1, cancel, ORDER, MUG) | payment, crashes=True)
    yield race("3 calls, 1 order", crowd(3, cancel, ORDER, MUG), crashes=False)


def a_busy_product_gets_its_mug_back(r: Redis, cancel: Answer) -> None:
    def sell() -> None:
        sales.append(r.decr(MUG))

    sales: list[Any] = []
    r.mset({ORDER: "held", MUG: 1000})
    if under_pressure(lambda: cancel(r, ORDER, MUG), sell, ...) is not ...:
        what = f"the stock, after 1 mug came back and {len(sales)} of 1000 were sold,"
        expect(number(r, MUG), 1001 - len(sales), what)


LESSON = Lesson(
    "19_test_your_own_code",
    "Test your own code",
    minutes=35,
    exercises=[
        Exercise(
            "testing.rule",
            "Write a rule that can fail",
            sale_is_right,
            hints=[
                "Say what a right ending is. Do not list the wrong ones.",
                "There are two things to look at: what the buyers were told, in `run.results`, "
                "and the stock, in `run.r`. Either can be wrong while the other is right.",
                "Assert that `sum(run.results.values())` is exactly 2, and that the stock is "
                "exactly 0. GET gives a string.",
            ],
            why="It compares what the buyers were told with what Redis holds, and it allows only "
            "the one right ending. `<=` and `>=` would each accept a shop that sells nothing.",
            scenarios=[right_and_faulty_sales],
        ),
        Exercise(
            "testing.redeem",
            "Find the fault in redeem, and fix it",
            redeem,
            hints=[
                "Add `crashes=True` to the race above. Where is the money after GETDEL?",
                "Swapping the two commands pays the coupon twice instead. They must be one step, "
                "and the second depends on the reply to the first.",
                "In a script, GETDEL of a missing key gives `false`: return 0 then. Otherwise call "
                "INCRBY on `KEYS[2]`, and return `tonumber(amount)`.",
            ],
            why="The script is one step. The money is in the coupon before it and in the wallet "
            "after it, and there is no moment at which only a Python variable has it.",
            scenarios=[a_coupon_is_paid_in_once, redeemers, a_busy_wallet_gets_its_money],
        ),
        Exercise(
            "testing.test",
            "Write the test for cancel",
            test_cancel,
            hints=[
                "A fault shows only in a race that gives it a chance. Each promise needs "
                "something: a second client, `crashes=True`, or another `setup`.",
                "Call `redis_race` twice: once for a held order, with two clients and crashes, "
                "and once for a paid order.",
                "From a held order and a stock of 0, the ending must be `cancelled` and 1. "
                "Allow `held` and 0 as well, but only if `run.dead` is not empty.",
            ],
            why="Two clients find the double refund, and crashes find the lost mug. Allowing "
            "`held` only after a crash rejects code that does nothing. The second race covers "
            "the paid order, which no order of the first one reaches.",
            scenarios=[right_and_faulty_code],
        ),
        Exercise(
            "testing.cancel",
            "Fix cancel",
            cancel,
            hints=[
                "The two writes are already one step. The read that allows them is not part of it.",
                "Put the read and both writes in one script, or WATCH the order before the read.",
                "Return 0 if GET of `KEYS[1]` is `~= 'held'`. Otherwise SET it, INCR `KEYS[2]`, "
                "and return 1.",
            ],
            why="The test of the state and both writes are one step. Whoever comes second, to "
            "cancel or to pay, finds that the order is no longer held.",
            scenarios=[
                only_a_held_order_is_cancelled,
                cancellers,
                a_busy_product_gets_its_mug_back,
            ],
        ),
    ],
    questions=[
        Question(
            "testing.threads",
            "`buy` has lesson 04's race. We run this test 10 times on fakeredis. How often does "
            "it pass?",
            ["Never, or almost never", "About half of the time", "Always, or almost always"],
            "Always, or almost always",
            "fakeredis answers at once, so a thread has no reply to wait for. It nearly always "
            "finishes its purchase before the next one starts.",
        ),
        Question(
            "testing.weak_rule",
            "The checker tries every order of the same faulty `buy`, with only this rule. "
            "What does it say?",
            ["Passed", "Broken", "No verdict"],
            "Passed",
            "`buy` writes only after it has read 1 or more, so it never stores a negative "
            "number. It oversells without breaking this rule.",
        ),
    ],
)
