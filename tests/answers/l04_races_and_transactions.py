import time
from contextlib import suppress
from functools import partial

import redis

from tests.answers import right, wrong


@right("stock.move")
def move_by_script(r, source, target, quantity):
    script = "redis.call('INCRBY', KEYS[2], ARGV[1]); redis.call('DECRBY', KEYS[1], ARGV[1])"
    r.eval(script, 2, source, target, quantity)


@wrong("stock.move", "a count at this moment finds 40", rule="the total is always right")
def two_commands(r, source, target, quantity):
    r.decrby(source, quantity)
    r.incrby(target, quantity)


@wrong("stock.move", "a count at this moment", rule="the total is always right")
def pipeline_without_multi(r, source, target, quantity):
    r.pipeline(transaction=False).decrby(source, quantity).incrby(target, quantity).execute()


@wrong("stock.move", "shelf", rule="every move happens")
def mget_then_mset(r, source, target, quantity):
    a, b = (int(value or 0) for value in r.mget(source, target))
    r.mset({source: a - quantity, target: b + quantity})


@wrong("stock.move", "1 of 60 mugs was sold", rule="the sale is not undone")
def watches_only_the_source(r, source, target, quantity):
    def write_both(pipe):
        here, there = pipe.mget(source, target)
        pipe.multi()
        pipe.mset({source: int(here) - quantity, target: int(there or 0) + quantity})

    r.transaction(write_both, source)


@wrong("stock.move", "moving 4 from a stock of 4", rule="the goods arrive")
def keeps_one_back(r, source, target, quantity):
    if int(r.get(source)) > quantity:
        move_by_script(r, source, target, quantity)


def retrying(times, r, keys, attempt, otherwise=lambda: None):
    """`attempt` reads through the pipeline, queues its writes, and returns its result."""
    for _ in range(times):
        with r.pipeline() as pipe, suppress(redis.WatchError):
            pipe.watch(*keys)
            result = attempt(pipe)
            pipe.execute()
            return result
    return otherwise()


def tries_a_lock_and_goes_on(r, work):
    for _ in range(3):
        if r.set("shop:lock", 1, nx=True):
            break
        time.sleep(0.01)
    result = work()
    r.delete("shop:lock")
    return result


@wrong("stock.move", "should be 30, but is 50", rule="a busy shelf is still filled")
def move_tires_in_silence(r, source, target, quantity):
    def both(pipe):
        pipe.multi()
        pipe.decrby(source, quantity).incrby(target, quantity)

    retrying(5, r, [source, target], both)


@wrong("stock.move", "should be 28", rule="every move happens")
def move_watches_once(r, source, target, quantity):
    with r.pipeline() as pipe:
        pipe.watch(source, target)
        while True:
            here, there = (int(value or 0) for value in r.mget(source, target))
            pipe.multi()
            pipe.mset({source: here - quantity, target: there + quantity})
            with suppress(redis.WatchError):
                return pipe.execute()


@wrong("stock.move", "should be '30', but is '50'", rule="the goods arrive")
def forgets_execute(r, source, target, quantity):
    with r.pipeline() as pipe:
        pipe.decrby(source, quantity).incrby(target, quantity)


def add_if_there(pipe, key, quantity):
    if (left := pipe.get(key)) is None:
        return None
    pipe.multi()
    pipe.set(key, total := int(left) + quantity)
    return total


@right("stock.refill")
def refill_by_watch(r, key, quantity):
    return r.transaction(lambda p: add_if_there(p, key, quantity), key, value_from_callable=True)


@right("stock.refill")
def tests_the_value(r, key, quantity):
    script = """
    if redis.call('GET', KEYS[1]) then return redis.call('INCRBY', KEYS[1], ARGV[1]) end"""
    return r.eval(script, 1, key, quantity)


def refill_unless(test, r, key, quantity, refusal="false"):
    script = f"""
    if {test} then return {refusal} end
    return redis.call('INCRBY', KEYS[1], ARGV[1])"""
    return r.eval(script, 1, key, quantity)


@wrong("stock.refill", "now it exists", rule="an unknown product is not created")
def takes_zero_for_false(*args):
    return refill_unless("not redis.call('EXISTS', KEYS[1])", *args)


@wrong("stock.refill", "should be None, but is 0", rule="an unknown product is not created")
def refuses_with_zero(*args):
    return refill_unless("redis.call('EXISTS', KEYS[1]) ~= 1", *args, refusal="0")


@wrong("stock.refill", "to a stock of 0", rule="it adds and returns the new stock")
def takes_sold_out_for_deleted(*args):
    return refill_unless("tonumber(redis.call('GET', KEYS[1]) or 0) == 0", *args)


@wrong("stock.refill", "Is a `return` missing?", rule="it adds and returns the new stock")
def refill_forgets_to_return(*args):
    tests_the_value(*args)


@wrong("stock.refill", "it is back, holding 10", rule="a deleted product stays deleted")
def exists_then_incrby(r, key, quantity):
    return r.incrby(key, quantity) if r.exists(key) else None


@wrong("stock.refill", "it is back, holding 10", rule="a deleted product stays deleted")
def adds_and_then_removes(r, key, quantity):
    existed, total = r.pipeline().exists(key).incrby(key, quantity).execute()
    if existed:
        return total
    r.delete(key)


@wrong("stock.refill", "should be 35", rule="every delivery counts")
def get_then_set_xx(r, key, quantity):
    total = int(r.get(key) or 0) + quantity
    return total if r.set(key, total, xx=True) else None


@wrong("stock.refill", "should be 35", rule="every delivery counts")
def refill_watches_once(r, key, quantity):
    with r.pipeline() as pipe:
        pipe.watch(key)
        while (left := r.get(key)) is not None:
            pipe.multi()
            pipe.set(key, total := int(left) + quantity, xx=True)
            with suppress(redis.WatchError):
                return total if pipe.execute()[0] else None


@wrong("stock.refill", "after 1000 + 10 -", rule="a busy product is still refilled")
def takes_a_lock_that_buyers_do_not(r, key, quantity):
    with r.lock(f"{key}:lock", timeout=5):
        return get_then_set_xx(r, key, quantity)


@wrong("stock.refill", "the result was None", rule="a busy product is still refilled")
def refill_tires(r, key, quantity):
    return retrying(5, r, [key], lambda pipe: add_if_there(pipe, key, quantity))


def attempt(pipe, key, quantity):
    if int(pipe.get(key) or 0) < quantity:
        return False
    pipe.multi()
    pipe.decrby(key, quantity)
    return True


def attempt_once(r, key, quantity):
    with r.pipeline() as pipe:
        pipe.watch(key)
        return attempt(pipe, key, quantity) and bool(pipe.execute())


@right("stock.take")
def with_transaction(r, key, quantity):
    return r.transaction(lambda pipe: attempt(pipe, key, quantity), key, value_from_callable=True)


@right("stock.take")
def backs_off(r, key, quantity):
    pause = 0.01
    while True:
        try:
            return attempt_once(r, key, quantity)
        except redis.WatchError:
            time.sleep(pause := pause * 2)


@right("stock.take")
def bare_except(r, key, quantity):
    while True:
        try:
            return attempt_once(r, key, quantity)
        except:  # noqa: E722
            continue


@right("stock.take")
def gives_up_loudly(r, key, quantity):
    for _ in range(50):
        try:
            return attempt_once(r, key, quantity)
        except redis.WatchError:
            pass
    raise RuntimeError("too busy")


@right("stock.take")
def script_in_a_pipeline(r, key, quantity):
    script = r.register_script("""
    if tonumber(redis.call('GET', KEYS[1]) or 0) < tonumber(ARGV[1]) then return -1 end
    return redis.call('DECRBY', KEYS[1], ARGV[1])""")
    return script([key], [quantity], client=r.pipeline()).execute()[0] >= 0


@wrong("stock.take", "2 mugs sold, but there was 1", rule="nothing is oversold")
def get_then_set(r, key, quantity):
    left = int(r.get(key) or 0)
    return left >= quantity and r.set(key, left - quantity)


@wrong("stock.take", "fell to -1", rule="stock is never negative")
def subtract_and_undo(r, key, quantity):
    if not r.exists(key):
        return False
    if r.decrby(key, quantity) >= 0:
        return True
    r.incrby(key, quantity)
    return False


@wrong("stock.take", "2 mugs sold", rule="nothing is oversold")
def reads_before_watching(r, key, quantity):
    if int(r.get(key) or 0) < quantity:
        return False
    r.transaction(lambda pipe: (pipe.multi(), pipe.decrby(key, quantity)), key)
    return True


@wrong("stock.take", "was refused", rule="a busy product is sold but not oversold")
def three_tries(r, key, quantity):
    for _ in range(3):
        try:
            return attempt_once(r, key, quantity)
        except redis.WatchError:
            pass
    return False


@wrong("stock.take", "taking 9 of 10", rule="it takes only what is there")
def compares_strings(r, key, quantity):
    script = """
    if (redis.call('GET', KEYS[1]) or '0') < ARGV[1] then return 0 end
    redis.call('DECRBY', KEYS[1], ARGV[1])
    return 1"""
    return r.eval(script, 1, key, quantity) == 1


@wrong("stock.take", rule="the stock matches the sales")
def under_a_lease(r, key, quantity):
    with r.lock(f"{key}:lock", timeout=5):
        return get_then_set(r, key, quantity)


@wrong("stock.take", "deadlock", rule="never waits for ever")
def under_a_lock_that_outlives_its_holder(r, key, quantity):
    while not r.setnx(f"{key}:lock", 1):
        time.sleep(0.01)
    try:
        return get_then_set(r, key, quantity)
    finally:
        r.delete(f"{key}:lock")


@wrong("stock.take", "mugs sold, but there were", rule="a busy product is sold but not oversold")
def tires_and_stops_watching(r, key, quantity):
    for _ in range(5):
        try:
            return attempt_once(r, key, quantity)
        except redis.WatchError:
            pass
    return int(r.get(key)) >= quantity and r.decrby(key, quantity) is not None


def take_by(write, r, key, quantity):
    script = f"""
    local left = (redis.call('GET', KEYS[1]) or 0) - ARGV[1]
    if left < 0 then return 0 end
    {write}
    return 1"""
    return r.eval(script, 1, key, quantity) == 1


@right("stock.take")
def stores_a_lua_number(*args):
    return take_by("redis.call('SET', KEYS[1], left)", *args)


@right("stock.take")
def counts_its_sales_afterwards(r, key, quantity):
    taken = stores_a_lua_number(r, key, quantity)
    r.incrby("shop:sold", quantity * taken)
    return taken


@right("stock.take")
def stores_a_lua_string(*args):
    return take_by("redis.call('SET', KEYS[1], tostring(left))", *args)


@right("stock.take")
def deletes_what_is_sold_out(*args):
    write = "if redis.call('DECRBY', KEYS[1], ARGV[1]) == 0 then redis.call('DEL', KEYS[1]) end"
    return take_by(write, *args)


@wrong("stock.take", "has a TTL", rule="it takes only what is there")
def expires_what_is_sold_out(r, key, quantity):
    taken = with_transaction(r, key, quantity)
    if r.get(key) == "0":
        r.expire(key, 60)
    return taken


@wrong("stock.take", "3 mugs sold, but there were 2", rule="nothing is oversold")
def take_watches_once(r, key, quantity):
    with r.pipeline() as pipe:
        pipe.watch(key)
        while (left := int(r.get(key) or 0)) >= quantity:
            pipe.multi()
            pipe.set(key, left - quantity)
            with suppress(redis.WatchError):
                return pipe.execute()[0]
    return False


@wrong("stock.take", "2 mugs sold, but there was 1", rule="nothing is oversold")
def take_ignores_a_busy_lock(r, *args):
    return tries_a_lock_and_goes_on(r, lambda: get_then_set(r, *args))


@wrong("stock.take", "for a missing key should be False", rule="a missing key stays missing")
def a_missing_key_has_no_limit(r, key, quantity):
    return not r.exists(key) or with_transaction(r, key, quantity)


@wrong("stock.take", "at this moment it exists", rule="no key appears")
def creates_the_key_and_removes_it(r, key, quantity):
    if r.setnx(key, 0):
        return not r.delete(key)
    return stores_a_lua_number(r, key, quantity)


@wrong("stock.take", "but is None. Is a `return` missing?", rule="it takes only what is there")
def take_forgets_to_return(*args):
    stores_a_lua_number(*args)


@right("auction.bid")
def bid_by_script(r, key, amount):
    script = """
    if tonumber(ARGV[1]) <= tonumber(redis.call('GET', KEYS[1]) or 0) then return 0 end
    redis.call('SET', KEYS[1], ARGV[1])
    return 1"""
    return bool(r.register_script(script)([key], [amount]))


@wrong("auction.bid", "30 was accepted, but the best bid is now 20", rule="the highest bid stands")
def compare_then_set(r, key, amount):
    return amount > int(r.get(key) or 0) and r.set(key, amount)


@wrong("auction.bid", "the best bid is now 20", rule="the highest bid stands")
def swap_and_put_back(r, key, amount):
    old = int(r.set(key, amount, get=True) or 0)
    if old >= amount:
        r.set(key, old)
    return amount > old


@wrong("auction.bid", "the highest bid, 30, was refused", rule="the answers are true")
def a_clash_is_a_refusal(r, key, amount):
    with r.pipeline() as pipe:
        pipe.watch(key)
        if amount <= int(pipe.get(key) or 0):
            return False
        pipe.multi()
        pipe.set(key, amount)
        try:
            return pipe.execute()[0]
        except redis.WatchError:
            return False


@wrong("auction.bid", "a bid of 1, when the best was missing", rule="only a higher bid is accepted")
def opens_at_one(r, key, amount):
    return amount > 1 and bid_by_script(r, key, amount)


def outbid(pipe, key, amount):
    if is_higher := amount > int(pipe.get(key) or 0):
        pipe.multi()
        pipe.set(key, amount)
    return is_higher


@right("auction.bid")
def bid_by_transaction(r, key, amount):
    return r.transaction(lambda pipe: outbid(pipe, key, amount), key, value_from_callable=True)


@wrong("auction.bid", "40 was accepted, but the best bid is now 30", rule="the highest bid stands")
def bid_watches_once(r, key, amount):
    with r.pipeline() as pipe:
        pipe.watch(key)
        while amount > int(r.get(key) or 0):
            pipe.multi()
            pipe.set(key, amount)
            with suppress(redis.WatchError):
                return pipe.execute()[0]
    return False


@wrong("auction.bid", "the best bid is now 20", rule="the highest bid stands")
def bid_ignores_a_busy_lock(r, *args):
    return tries_a_lock_and_goes_on(r, lambda: compare_then_set(r, *args))


@wrong("auction.bid", "5005 was refused", rule="a busy auction keeps the best bid")
def bid_tires_and_refuses(r, key, amount):
    return retrying(5, r, [key], lambda pipe: outbid(pipe, key, amount), lambda: False)


@wrong("auction.bid", "replaced one of", rule="a busy auction keeps the best bid")
def bid_tires_and_stops_watching(r, key, amount):
    unguarded = partial(compare_then_set, r, key, amount)
    return retrying(5, r, [key], lambda pipe: outbid(pipe, key, amount), unguarded)
