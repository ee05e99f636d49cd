import time
from contextlib import suppress

import redis

from tests.answers import right, wrong

MUG, ORDER = "shop:stock:mug", "shop:order:1"
TELLS = "your rule tells right from wrong"


def sold(run):
    return sum(run.results.values())


@right("testing.rule")
def returns_a_truth_value(run):
    return sorted(run.results.values()) == [False, True, True] and run.r.get(MUG) == "0"


@right("testing.rule")
def three_promises(run):
    left = int(run.r.get(MUG))
    assert left >= 0
    assert sold(run) + left == 2
    assert all(run.results.values()) or left == 0


@wrong("testing.rule", "accepts a wrong ending: 3 of 2", rule=TELLS)
def looks_only_at_the_stock(run):
    assert int(run.r.get(MUG)) >= 0


@wrong("testing.rule", "a stock of -1", rule=TELLS)
def looks_only_at_the_results(run):
    assert sold(run) == 2


@wrong("testing.rule", "accepts a wrong ending", rule=TELLS)
def at_most_two(run):
    assert sold(run) <= 2 and run.r.get(MUG) == "0"


@wrong("testing.rule", "a stock of 2", rule=TELLS)
def not_negative(run):
    assert sold(run) == 2 and int(run.r.get(MUG)) >= 0


@wrong("testing.rule", "accepts a wrong ending", rule=TELLS)
def the_books_balance(run):
    assert sold(run) + (left := int(run.r.get(MUG))) == 2 and left >= 0


@wrong("testing.rule", "rejects a right ending", rule=TELLS)
def compares_a_string_with_a_number(run):
    assert sold(run) == 2 and run.r.get(MUG) == 0


@wrong("testing.rule", "rejects a right ending", rule=TELLS)
def expects_ana_to_win(run):
    assert run.results["Ana"] and returns_a_truth_value(run)


@wrong("testing.rule", "accepts a wrong ending", rule=TELLS)
def neither_asserts_nor_returns(run):
    returns_a_truth_value(run)


def pay_in(pipe, coupon, wallet):
    amount = int(pipe.get(coupon) or 0)
    pipe.multi()
    if amount:
        pipe.delete(coupon).incrby(wallet, amount)
    return amount


@right("testing.redeem")
def redeem_watching(r, coupon, wallet):
    return r.transaction(lambda p: pay_in(p, coupon, wallet), coupon, value_from_callable=True)


@right("testing.redeem")
def redeem_by_get_and_del(r, coupon, wallet):
    script = """
    local amount = tonumber(redis.call('GET', KEYS[1]) or 0)
    redis.call('INCRBY', KEYS[2], amount)
    redis.call('DEL', KEYS[1])
    return amount"""
    return r.register_script(script)([coupon, wallet])


@wrong("testing.redeem", "now hold 0", rule="no money is lost or made")
def as_it_was(r, coupon, wallet):
    r.incrby(wallet, amount := int(r.getdel(coupon) or 0))
    return amount


@wrong("testing.redeem", "now hold 20", rule="no money is lost or made")
def a_transaction_without_watch(r, coupon, wallet):
    amount = int(r.get(coupon) or 0)
    r.pipeline().delete(coupon).incrby(wallet, amount).execute()
    return amount


@wrong("testing.redeem", "now hold 20", rule="no money is lost or made")
def a_lock_that_is_ignored(r, coupon, wallet):
    for _ in range(3):
        if r.set("shop:lock", 1, nx=True, ex=5):
            break
        time.sleep(0.01)
    amount = a_transaction_without_watch(r, coupon, wallet)
    r.delete("shop:lock")
    return amount


@wrong("testing.redeem", "other payments", rule="a busy wallet gets its money")
def reads_and_sets_the_wallet(r, coupon, wallet):
    def attempt(pipe):
        amount, balance = (int(value or 0) for value in pipe.mget(coupon, wallet))
        pipe.multi()
        if amount:
            pipe.delete(coupon).set(wallet, balance + amount)
        return amount

    return r.transaction(attempt, coupon, value_from_callable=True)


@wrong("testing.redeem", "should be 25, but is 10", rule="a coupon is paid in once")
def always_says_ten(r, coupon, wallet):
    return 10 if redeem_watching(r, coupon, wallet) else 0


@wrong("testing.redeem", "`return` missing", rule="a coupon is paid in once")
def redeem_without_return(r, coupon, wallet):
    redeem_watching(r, coupon, wallet)


JUDGES = "your test tells right from wrong"
HELD, PAID = {ORDER: "held", MUG: 3}, {ORDER: "paid", MUG: 3}


def callers(cancel, count):
    return [lambda r: cancel(r, ORDER, MUG)] * count


def consistent(run):
    assert int(run.r.get(MUG)) == (4 if run.r.get(ORDER) == "cancelled" else 3)


def is_cancelled(run):
    return run.r.get(ORDER) == "cancelled"


def stays_paid(run):
    assert run.r.get(ORDER) == "paid"


@right("testing.test")
def a_race_for_each_promise(redis_race, cancel):
    redis_race(callers(cancel, 3), "twice", setup=HELD, rules=[consistent, is_cancelled])
    redis_race(callers(cancel, 1), "a crash", setup=HELD, rules=[consistent], crashes=True)
    assert redis_race(callers(cancel, 1), "paid", setup=PAID, rules=[stays_paid])


@right("testing.test")
def with_always_and_a_set_up_function(redis_race, cancel):
    options = {"setup": lambda r: r.mset(HELD), "moves": ["Client 1", "Client 2"]}
    redis_race(callers(cancel, 2), always=[consistent], rules=[is_cancelled], **options)
    redis_race(callers(cancel, 1), setup=PAID, always=[stays_paid])


@right("testing.test")
def asserts_in_a_client(redis_race, cancel):
    def ana(r):
        assert not cancel(r, ORDER, MUG)

    def a_second_try_finishes_it(run):
        cancel(run.r, ORDER, MUG)
        assert run.r.mget(ORDER, MUG) == ["cancelled", "4"]

    redis_race(callers(cancel, 2), setup=HELD, rules=[a_second_try_finishes_it], crashes=True)
    redis_race({"Ana": ana}, setup=PAID, rules=[lambda run: run.r.exists(ORDER)])


@wrong("testing.test", "changes nothing", rule=JUDGES)
def accepts_doing_nothing(redis_race, cancel):
    redis_race(callers(cancel, 2), setup=HELD, rules=[consistent], crashes=True)
    redis_race(callers(cancel, 1), setup=PAID, rules=[stays_paid])


@wrong("testing.test", "twice when two calls overlap", rule=JUDGES)
def one_caller(redis_race, cancel):
    redis_race(callers(cancel, 1), setup=HELD, always=[consistent], rules=[is_cancelled])
    redis_race(callers(cancel, 1), setup=PAID, rules=[stays_paid])


@wrong("testing.test", "in a crash", rule=JUDGES)
def no_crashes(redis_race, cancel):
    redis_race(callers(cancel, 2), setup=HELD, rules=[consistent, is_cancelled])
    redis_race(callers(cancel, 1), setup=PAID, rules=[stays_paid])


@wrong("testing.test", "cancels a paid order", rule=JUDGES)
def no_paid_order(redis_race, cancel):
    redis_race(callers(cancel, 2), setup=HELD, always=[consistent], rules=[is_cancelled])


@wrong("testing.test", "fails a `cancel` that is right", rule=JUDGES)
def expects_a_dead_caller_to_finish(redis_race, cancel):
    redis_race(callers(cancel, 2), setup=HELD, rules=[consistent, is_cancelled], crashes=True)
    redis_race(callers(cancel, 1), setup=PAID, rules=[stays_paid])


@wrong("testing.test", "never calls", rule="it calls redis race")
def no_race(redis_race, cancel):
    assert callable(cancel)


@wrong("testing.test", "no option `crash`", rule="raises no error")
def a_misspelt_option(redis_race, cancel):
    redis_race(callers(cancel, 2), setup=HELD, rules=[consistent], crash=True)


def give_back(pipe, order, stock):
    is_held = pipe.get(order) == "held"
    pipe.multi()
    if is_held:
        pipe.set(order, "cancelled").incr(stock)
    return is_held


@right("testing.cancel")
def cancel_watching(r, order, stock):
    return r.transaction(lambda p: give_back(p, order, stock), order, value_from_callable=True)


@right("testing.cancel")
def cancel_watching_both_keys(r, order, stock):
    with r.pipeline() as pipe:
        while True:
            with suppress(redis.WatchError):
                pipe.watch(order, stock)
                is_held = give_back(pipe, order, stock)
                pipe.execute()
                return is_held


@wrong("testing.cancel", "should be 1, but is 2", rule="the mug comes back once")
def looks_and_then_writes(r, order, stock):
    is_held = r.get(order) == "held"
    return is_held and bool(r.pipeline().set(order, "cancelled").incr(stock).execute())


@wrong("testing.cancel", "should be 1, but is 2", rule="one call wins")
def a_lock_that_the_payment_does_not_take(r, order, stock):
    with r.lock("shop:lock:order", timeout=5):
        return looks_and_then_writes(r, order, stock)


@wrong("testing.cancel", "that was missing", rule="only a held order is cancelled")
def cancels_whatever_is_not_paid(r, order, stock):
    script = """
    local state = redis.call('GET', KEYS[1])
    if state == 'paid' or state == 'cancelled' then return 0 end
    redis.call('SET', KEYS[1], 'cancelled')
    redis.call('INCR', KEYS[2])
    return 1"""
    return r.eval(script, 2, order, stock) == 1


@wrong("testing.cancel", "1 mug came back", rule="a busy product gets its mug back")
def tires_and_says_no(r, order, stock):
    for _ in range(5):
        with suppress(redis.WatchError), r.pipeline() as pipe:
            pipe.watch(order, stock)
            is_held = give_back(pipe, order, stock)
            pipe.execute()
            return is_held
    return False


@wrong("testing.cancel", "1 mug came back", rule="a busy product gets its mug back")
def watch_once(r, order, stock):
    with r.pipeline() as pipe:
        pipe.watch(order, stock)
        while True:
            with suppress(redis.WatchError):
                state, left = r.mget(order, stock)
                if state != "held":
                    return False
                pipe.multi()
                return bool(pipe.set(order, "cancelled").set(stock, int(left) + 1).execute())
