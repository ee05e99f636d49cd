import time

from redis import WatchError

from tests.answers import right, wrong


@right("start.in_stock")
def tests_for_none(r, key):
    value = r.get(key)
    return 0 if value is None else int(value)


@wrong("start.in_stock", "should be 3, but is '3'", rule="the stock comes back as a number")
def returns_text(r, key):
    return r.get(key) or 0


@wrong("start.in_stock", "TypeError", rule="raises no error")
def trips_on_a_missing_key(r, key):
    return int(r.get(key))


@right("start.sell")
def looks_and_then_trusts_decr(r, key):
    return int(r.get(key)) > 0 and r.decrby(key, 1) > -1


@right("start.sell")
def undoes_a_refusal(r, key):
    if r.decr(key) >= 0:
        return True
    r.incr(key)
    return False


@wrong("start.sell", "2 mugs sold, but there was 1", rule="each mug has one buyer")
def get_then_set(r, key):
    left = int(r.get(key))
    if left > 0:
        r.set(key, left - 1)
    return left > 0


@wrong("start.sell", "answer to buyer 2", rule="each mug is sold once")
def keeps_the_last_mug(r, key):
    return r.decr(key) > 0


@wrong("start.sell", "refused", rule="each mug has one buyer")
def reads_again_after_decr(r, key):
    r.decr(key)
    return int(r.get(key)) >= 0


@right("start.put_back")
def in_a_transaction(r, key, quantity):
    return int(r.pipeline().incr(key, quantity).get(key).execute()[1])


@wrong("start.put_back", "should be 12", rule="no return is lost")
def adds_in_python(r, key, quantity):
    total = int(r.get(key)) + quantity
    r.set(key, total)
    return total


@wrong("start.put_back", "a later caller's addition", rule="each is told the stock that it made")
def reads_the_sum_afterwards(r, key, quantity):
    r.incrby(key, quantity)
    return int(r.get(key))


@wrong("start.in_stock", "has created it", rule="an unknown product has none")
def adds_nothing(r, key):
    return r.incrby(key, 0)


@wrong("start.in_stock", "not a float", rule="the stock comes back as a number")
def returns_a_float(r, key):
    return float(r.get(key) or 0)


@right("start.sell")
def under_a_lock(r, key):
    with r.lock(f"{key}:lock", timeout=60):
        return get_then_set(r, key)


@wrong("start.sell", "Is a `return` missing?", rule="each mug is sold once")
def forgets_to_return(r, key):
    r.decr(key)


@wrong("start.sell", "2 mugs sold, but there was 1", rule="each mug has one buyer")
def tries_a_lock_ten_times_and_goes_on(r, key):
    for _ in range(10):
        if r.set("shop:lock", 1, nx=True, ex=30):
            break
        time.sleep(0.05)
    sold = get_then_set(r, key)
    r.delete("shop:lock")
    return sold


def sell_watching(r, key, tries):
    """None if every try was refused."""
    for _ in range(tries):
        with r.pipeline() as pipe:
            try:
                pipe.watch(key)
                left = int(pipe.get(key))
                pipe.multi()
                pipe.set(key, max(left - 1, 0))
                pipe.execute()
                return left > 0
            except WatchError:
                continue
    return None


@right("start.sell")
def watches_and_raises_when_tired(r, key):
    if (sold := sell_watching(r, key, 50)) is None:
        raise TimeoutError("the shop is too busy")
    return sold


@wrong("start.sell", "a buyer was refused with", rule="a busy shop still sells")
def says_no_when_tired(r, key):
    return bool(sell_watching(r, key, 5))


@wrong("start.sell", "sales from 1000", rule="a busy shop still sells")
def writes_unguarded_when_tired(r, key):
    sold = sell_watching(r, key, 5)
    return get_then_set(r, key) if sold is None else sold


@wrong("start.sell", "3 mugs sold, but there were 2", rule="each mug has one buyer")
def watches_once_above_the_loop(r, key):
    with r.pipeline() as pipe:
        pipe.watch(key)
        while (left := int(r.get(key))) > 0:
            try:
                pipe.multi()
                pipe.set(key, left - 1)
                return bool(pipe.execute())
            except WatchError:
                continue
    return False


@right("start.sell")
def in_a_script(r, key):
    script = "return tonumber(redis.call('GET', KEYS[1])) > 0 and redis.call('DECR', KEYS[1])"
    return r.eval(script, 1, key) is not None


@wrong("start.put_back", "Is a `return` missing?", rule="the stock goes up")
def adds_and_returns_nothing(r, key, quantity):
    r.incrby(key, quantity)


@wrong("start.put_back", "should be 13, but is 11", rule="the stock goes up")
def always_adds_one(r, key, quantity):
    return r.incr(key)


@wrong("start.put_back", "should be 13, but is 3", rule="the stock goes up")
def always_adds_to_the_mugs(r, key, quantity):
    return r.incrby("shop:stock:mug", quantity)


@wrong("start.put_back", "should be 12", rule="no return is lost")
def adds_watching_once_above_the_loop(r, key, quantity):
    with r.pipeline() as pipe:
        pipe.watch(key)
        while True:
            try:
                total = int(r.get(key)) + quantity
                pipe.multi()
                pipe.set(key, total).execute()
                return total
            except WatchError:
                continue


@wrong("start.sell", "answer to buyer 1", rule="each mug is sold once")
def ignores_the_key(r, key):
    return r.decr("shop:stock:mug") >= 0
