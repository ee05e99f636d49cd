import time

import redis

from tests.answers import right, wrong


@right("stock.move")
def move_by_script(r, source, target, quantity):
    script = "redis.call('INCRBY', KEYS[2], ARGV[1]); redis.call('DECRBY', KEYS[1], ARGV[1])"
    r.eval(script, 2, source, target, quantity)


@wrong("stock.move", "a count at this moment finds 40")
def two_commands(r, source, target, quantity):
    r.decrby(source, quantity)
    r.incrby(target, quantity)


@wrong("stock.move", "a count at this moment")
def pipeline_without_multi(r, source, target, quantity):
    r.pipeline(transaction=False).decrby(source, quantity).incrby(target, quantity).execute()


@wrong("stock.move", "shelf")
def mget_then_mset(r, source, target, quantity):
    a, b = (int(value or 0) for value in r.mget(source, target))
    r.mset({source: a - quantity, target: b + quantity})


@right("auction.bid")
def bid_by_script(r, key, amount):
    script = """
    if tonumber(ARGV[1]) <= tonumber(redis.call('GET', KEYS[1]) or 0) then return 0 end
    redis.call('SET', KEYS[1], ARGV[1])
    return 1"""
    return bool(r.register_script(script)([key], [amount]))


@wrong("auction.bid")
def compare_then_set(r, key, amount):
    return amount > int(r.get(key) or 0) and r.set(key, amount)


@wrong("auction.bid")
def swap_and_put_back(r, key, amount):
    old = int(r.set(key, amount, get=True) or 0)
    if old >= amount:
        r.set(key, old)
    return amount > old


@wrong("auction.bid", "refused")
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


@wrong("stock.take", "2 mugs sold, but there was 1")
def get_then_set(r, key, quantity):
    left = int(r.get(key) or 0)
    return left >= quantity and r.set(key, left - quantity)


@wrong("stock.take", "fell to -1")
def subtract_and_undo(r, key, quantity):
    if not r.exists(key):
        return False
    if r.decrby(key, quantity) >= 0:
        return True
    r.incrby(key, quantity)
    return False


@wrong("stock.take", "2 mugs sold")
def reads_before_watching(r, key, quantity):
    if int(r.get(key) or 0) < quantity:
        return False
    r.transaction(lambda pipe: (pipe.multi(), pipe.decrby(key, quantity)), key)
    return True


@wrong("stock.take", "was refused")
def three_tries(r, key, quantity):
    for _ in range(3):
        try:
            return attempt_once(r, key, quantity)
        except redis.WatchError:
            pass
    return False


@wrong("stock.take", "taking 9 of 10")
def compares_strings(r, key, quantity):
    script = """
    if (redis.call('GET', KEYS[1]) or '0') < ARGV[1] then return 0 end
    redis.call('DECRBY', KEYS[1], ARGV[1])
    return 1"""
    return r.eval(script, 1, key, quantity) == 1


@wrong("stock.take")
def under_a_lease(r, key, quantity):
    with r.lock(f"{key}:lock", timeout=5):
        return get_then_set(r, key, quantity)


@wrong("stock.take", "deadlock")
def under_a_lock_that_outlives_its_holder(r, key, quantity):
    while not r.setnx(f"{key}:lock", 1):
        time.sleep(0.01)
    try:
        return get_then_set(r, key, quantity)
    finally:
        r.delete(f"{key}:lock")


@wrong("stock.take", "mugs sold, but there were")
def tires_and_stops_watching(r, key, quantity):
    for _ in range(5):
        try:
            return attempt_once(r, key, quantity)
        except redis.WatchError:
            pass
    return int(r.get(key)) >= quantity and r.decrby(key, quantity) is not None


@wrong("stock.move", "1 of 60 mugs was sold")
def watches_only_the_source(r, source, target, quantity):
    def write_both(pipe):
        here, there = pipe.mget(source, target)
        pipe.multi()
        pipe.mset({source: int(here) - quantity, target: int(there or 0) + quantity})

    r.transaction(write_both, source)


@wrong("stock.move", "moving 4 from a stock of 4")
def keeps_one_back(r, source, target, quantity):
    if int(r.get(source)) > quantity:
        move_by_script(r, source, target, quantity)


@wrong("auction.bid", "a bid of 1, when the best was missing")
def opens_at_one(r, key, amount):
    return amount > 1 and bid_by_script(r, key, amount)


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


@wrong("stock.take", "has a TTL")
def expires_what_is_sold_out(r, key, quantity):
    taken = with_transaction(r, key, quantity)
    if r.get(key) == "0":
        r.expire(key, 60)
    return taken
