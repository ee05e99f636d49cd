import json
from collections import Counter
from functools import partial
from itertools import groupby

import redis

from labsupport.recipes.stock import add_up, reserve
from tests.answers import right, rules_out, wrong
from tests.answers.l09_distributed_locks import after_ten_tries, watching_five_times, watching_once

rules_out("stock.reserve", "counter")  # A bad cart "raises `ValueError` and writes nothing".


@right("stock.up_to")
def up_to_watching(r, key, wanted):
    def attempt(pipe):
        if taken := min(int(pipe.get(key) or 0), wanted):
            pipe.multi()
            pipe.decrby(key, taken)
        return taken

    return r.transaction(attempt, key, value_from_callable=True)


@wrong("stock.up_to", "6 mugs sold, but there were 4", rule="the books balance")
def reads_then_subtracts(r, key, wanted):
    if taken := min(int(r.get(key) or 0), wanted):
        r.decrby(key, taken)
    return taken


@wrong("stock.up_to", "now it exists", rule="it takes what it can")
def subtracts_zero(r, key, wanted):
    script = """
    local taken = math.min(redis.call('GET', KEYS[1]) or 0, ARGV[1])
    redis.call('DECRBY', KEYS[1], taken)
    return taken"""
    return r.eval(script, 1, key, wanted)


CART = """
local short = {}
for i, key in ipairs(KEYS) do
  if tonumber(redis.call('GET', key) or 0) < tonumber(ARGV[i]) then short[#short + 1] = key end
end
if #short > 0 then return short end
for i, key in ipairs(KEYS) do redis.call('DECRBY', key, ARGV[i]) end
return {}"""


def by_script(r, lines):
    keys, quantities = zip(*lines, strict=True)
    return r.eval(CART, len(keys), *keys, *quantities)


def short_of(r, cart):
    return [k for k, left in zip(cart, r.mget(list(cart)), strict=True) if int(left or 0) < cart[k]]


def queue(pipe, cart):
    pipe.multi()
    for key, quantity in cart.items():
        pipe.decrby(key, quantity)


def watching(r, cart, watched, short_of=short_of):
    def attempt(pipe):
        return short_of(pipe, cart) or queue(pipe, cart) or []

    return r.transaction(attempt, *watched, value_from_callable=True)


@right("stock.reserve")
def returns_keys_from_lua(r, items):
    return by_script(r, add_up(items).items())[::-1]


@right("stock.reserve")
def watches_every_key(r, items):
    return watching(r, cart := add_up(items), cart)


@right("stock.reserve")
def watches_and_reads_one_by_one(r, items):
    def one_by_one(pipe, cart):
        return [key for key in cart if int(pipe.get(key) or 0) < cart[key]]

    return watching(r, cart := add_up(items), cart, one_by_one)


@right("stock.reserve")
def takes_true_as_one(r, items):
    return reserve(r, [(key, 1 if quantity is True else quantity) for key, quantity in items])


@wrong("stock.reserve", "DataError", rule="raises no error")
def sends_true_to_redis(r, items):
    cart = add_up((key, 1 if quantity is True else quantity) for key, quantity in items)
    return by_script(r, items if len(cart) == len(items) else cart.items())


@wrong("stock.reserve", "Decimal", rule="a bad cart raises and writes nothing")
def refuses_only_the_usual_types(r, items):
    if any(n is None or isinstance(n, bool | float | str) for _, n in items):
        raise ValueError
    return reserve(r, [(key, int(quantity)) for key, quantity in items])


@wrong("stock.reserve", "should be listed as short", rule="a thousand lines are one cart")
def names_a_hundred_shortages(r, items):
    return reserve(r, items)[:100]


@wrong("stock.reserve", "has 10, and the cart wants 12", rule="lines of one key add up")
def lines_stay_apart(r, items):
    add_up(items)
    return by_script(r, items)


@wrong("stock.reserve", "should raise ValueError", rule="a bad cart raises and writes nothing")
def adds_before_validating(r, items):
    if not all(type(quantity) is int for _, quantity in items):
        raise ValueError
    totals = Counter()
    for key, quantity in items:
        totals[key] += quantity
    return reserve(r, totals.items())


@wrong(
    "stock.reserve",
    "should be listed as short",
    rule="a short cart takes nothing and names every shortage",
)
def names_the_first_shortage(r, items):
    return reserve(r, items)[:1]


@wrong("stock.reserve", "2 times", rule="lines of one key add up")
def names_each_short_line(r, items):
    short = reserve(r, items)
    return [key for key, _ in items if key in short]


@wrong("stock.reserve", "an empty cart", rule="a bad cart raises and writes nothing")
def accepts_an_empty_cart(r, items):
    return items and reserve(r, items)


@wrong("stock.reserve", "fell to -1", rule="carts are taken whole or not at all")
def watches_the_first_key(r, items):
    return watching(r, cart := add_up(items), list(cart)[:1])


@wrong("stock.reserve", "another buyer took the last", rule="the end of a long cart is guarded too")
def watches_only_so_many_keys(r, items):
    return watching(r, cart := add_up(items), list(cart)[:999])


@wrong("stock.reserve", "part of a cart", rule="carts are taken whole or not at all")
def one_line_at_a_time(r, items):
    cart = add_up(items)
    return short_of(r, cart) or [key for line in cart.items() for key in by_script(r, [line])]


@wrong("stock.reserve", "but the stock went from", rule="the answers are true")
def looks_up_the_shortages_afterwards(r, items):
    return reserve(r, items) and short_of(r, add_up(items))


@wrong("stock.reserve", "in parts", rule="the end of a long cart is guarded too")
def in_batches(r, items):
    lines = list(add_up(items).items())
    if len(lines) <= 500:
        return by_script(r, lines)
    return short_of(r, dict(lines)) or by_script(r, lines[:500]) or by_script(r, lines[500:])


@wrong("stock.reserve", "in parts", rule="the end of a long cart is guarded too")
def watches_it_all_and_writes_half(r, items):
    cart = add_up(items)
    lines = list(cart.items())
    short = watching(r, dict(lines[:500]), cart, lambda pipe, _: short_of(pipe, cart))
    return short or (by_script(r, lines[500:]) if lines[500:] else [])


@wrong("stock.reserve", "was refused with", rule="a busy product is reserved but not oversold")
def tires_of_trying(r, items, then=lambda r, cart: list(cart)):
    cart = add_up(items)
    for _ in range(5):
        with r.pipeline() as pipe:
            pipe.watch(*cart)
            if short := short_of(pipe, cart):
                return short
            queue(pipe, cart)
            try:
                pipe.execute()
                return []
            except redis.WatchError:
                pass
    return then(r, cart)


def unguarded(r, cart):
    if not (short := short_of(r, cart)):
        queue(pipe := r.pipeline(), cart)
        pipe.execute()
    return short


@wrong(
    "stock.reserve", "mugs sold, but there were", rule="a busy product is reserved but not oversold"
)
def tires_and_stops_watching(r, items):
    return tires_of_trying(r, items, then=unguarded)


@right("stock.reserve")
def deletes_what_is_sold_out(r, items):
    cart = add_up(items)
    take = "redis.call('DECRBY', key, ARGV[i])"
    script = CART.replace(take, f"if {take} == 0 then redis.call('DEL', key) end")
    return r.eval(script, len(cart), *cart, *cart.values())


@right("stock.reserve_once")
def watches_the_order_too(r, order_key, cart):
    def attempt(pipe):
        done, *levels = pipe.mget(order_key, *cart)
        if done or any(int(left or 0) < n for left, n in zip(levels, cart.values(), strict=True)):
            return bool(done)
        queue(pipe, cart)
        pipe.set(order_key, 1, ex=86_400)
        return True

    return r.transaction(attempt, order_key, *cart, value_from_callable=True)


@wrong("stock.reserve_once", "under an hour", rule="a repeat is told yes and takes nothing")
def forgets_within_seconds(r, order_key, cart):
    held = watches_the_order_too(r, order_key, cart)
    r.expire(order_key, 5)
    return held


@wrong("stock.reserve_once", "after call 2", rule="a repeat is told yes and takes nothing")
def forgets_the_order(r, order_key, cart):
    return not reserve(r, cart.items())


@wrong("stock.reserve_once", "sent again", rule="each order takes stock once")
def claims_first(r, order_key, cart):
    if r.set(order_key, 1, nx=True) and reserve(r, cart.items()):
        r.delete(order_key)
        return False
    return True


@wrong("stock.reserve_once", "sent again", rule="each order takes stock once")
def remembers_afterwards(r, order_key, cart):
    return bool(r.exists(order_key) or (not reserve(r, cart.items()) and r.set(order_key, 1)))


@wrong("stock.reserve_once", "under an hour", rule="a refused order can try again")
def keeps_the_ttl_of_a_refusal(r, order_key, cart):
    if r.get(order_key) == "held":
        return True
    if reserve(r, cart.items()):
        return not r.set(order_key, "short", ex=60)
    return r.set(order_key, "held", keepttl=True)


@right("stock.reserve")
def sends_the_cart_as_json(r, items):
    script = """
    local cart, short = cjson.decode(ARGV[1]), {}
    for key, quantity in pairs(cart) do
      if tonumber(redis.call('GET', key) or 0) < quantity then table.insert(short, key) end
    end
    if #short == 0 then
      for key, quantity in pairs(cart) do redis.call('DECRBY', key, quantity) end
    end
    return short
    """
    cart = add_up(items)
    return r.eval(script, len(cart), *cart, json.dumps(cart))


right("stock.reserve")(reserve)


def take_some(r, pipe, key, wanted):
    if taken := min(int(r.get(key) or 0), wanted):
        pipe.multi()
        pipe.decrby(key, taken)
    return taken


@wrong("stock.up_to", "9 mugs sold, but there were 7", rule="the books balance")
def up_to_watching_once(r, key, wanted):
    return watching_once(r, lambda pipe: take_some(r, pipe, key, wanted), key)


@wrong("stock.up_to", "was refused with", rule="a busy product is sold but not oversold")
def up_to_five_times(r, key, wanted):
    return watching_five_times(r, lambda pipe: take_some(r, pipe, key, wanted), key) or 0


@wrong("stock.up_to", "fell to -2", rule="stock is never negative")
def up_to_after_ten_tries(r, *args):
    return after_ten_tries(r, reads_then_subtracts, *args)


@wrong("stock.up_to", "Is a `return` missing?", rule="it takes what it can")
def forgets_to_return(r, key, wanted):
    up_to_watching(r, key, wanted)


@wrong("stock.up_to", "fell to", rule="stock is never negative")
def gives_back_the_excess(r, key, wanted):
    if not r.exists(key):
        return 0
    excess = max(0, -r.decrby(key, wanted))
    r.incrby(key, excess)
    return wanted - excess


@wrong("stock.reserve", "fell to -1", rule="carts are taken whole or not at all")
def reserves_watching_once(r, items):
    cart = add_up(items)
    return watching_once(r, lambda pipe: short_of(r, cart) or queue(pipe, cart) or [], *cart)


@wrong("stock.reserve", "fell to -1", rule="carts are taken whole or not at all")
def reserves_after_ten_tries(r, items):
    return after_ten_tries(r, unguarded, add_up(items))


def by_a_variant(r, items, old, new):
    cart = add_up(items)
    return r.eval(CART.replace(old, new), len(cart), *cart, *cart.values())


@wrong("stock.reserve", "should not be listed", rule="a cart is taken whole")
def splits_the_keys_at_commas(r, items):
    text = ",".join(add_up(items))
    return reserve(r, zip(text.split(","), add_up(items).values(), strict=False))


@wrong("stock.reserve", "should be listed as short", rule="a missing key is short")
def takes_a_missing_key_for_plenty(r, items):
    return by_a_variant(r, items, " or 0", " or math.huge")


@wrong("stock.reserve", "should not be listed", rule="a cart is taken whole")
def keeps_the_last_unit(r, items):
    return by_a_variant(r, items, " < ", " <= ")


@wrong("stock.reserve", "nil", rule="raises no error")
def has_no_default_for_a_missing_key(r, items):
    return by_a_variant(r, items, " or 0", "")


def hold_unless_done(r, pipe, order_key, cart):
    if r.exists(order_key):
        return True
    if is_enough := not short_of(r, cart):
        queue(pipe, cart)
        pipe.set(order_key, 1)
    return is_enough


@wrong("stock.reserve_once", "the stock should be", rule="each order takes stock once")
def holds_watching_once(r, order_key, cart):
    return watching_once(r, lambda p: hold_unless_done(r, p, order_key, cart), order_key, *cart)


@wrong("stock.reserve_once", "was refused with", rule="a busy product is held but not oversold")
def holds_five_times(r, order_key, cart):
    attempt = partial(hold_unless_done, r, order_key=order_key, cart=cart)
    return watching_five_times(r, attempt, order_key, *cart)


@wrong("stock.reserve_once", "the stock should be", rule="each order takes stock once")
def holds_after_ten_tries(r, order_key, cart):
    def unwatched(r):
        is_held = hold_unless_done(r, pipe := r.pipeline(), order_key, cart)
        pipe.execute()
        return is_held

    return after_ten_tries(r, unwatched)


@wrong("stock.reserve", "out of range", rule="raises no error")
def takes_first_and_gives_back(r, items):
    """DECRBY refuses a vast quantity, which should only be short."""
    script = """
    local short, known = {}, {}
    for i, key in ipairs(KEYS) do
      if redis.call('EXISTS', key) == 1 then known[key] = ARGV[i] end
      if not known[key] or redis.call('DECRBY', key, ARGV[i]) < 0 then table.insert(short, key) end
    end
    if #short > 0 then
      for key, quantity in pairs(known) do redis.call('INCRBY', key, quantity) end
    end
    return short"""
    cart = add_up(items)
    return r.eval(script, len(cart), *cart, *cart.values())


@wrong("stock.reserve", "has 10, and the cart wants 11", rule="lines of one key add up")
def adds_up_only_neighbours(r, items):
    add_up(items)
    groups = groupby(items, lambda line: line[0])
    return list(set(by_script(r, [(key, sum(n for _, n in lines)) for key, lines in groups])))


@wrong("stock.reserve_once", "under an hour", rule="a repeat is told yes and takes nothing")
def forgets_soon_after_a_repeat(r, order_key, cart):
    return r.expire(order_key, 600) or watches_the_order_too(r, order_key, cart)


@wrong("stock.reserve_once", "after a delivery", rule="a refused order can try again")
def remembers_a_refusal_too(r, order_key, cart):
    script = """
    local before, n = redis.call('GET', KEYS[#KEYS]), 1
    if before then return tonumber(before) end
    for i, quantity in ipairs(ARGV) do
      if tonumber(redis.call('GET', KEYS[i]) or 0) < tonumber(quantity) then n = 0 end
    end
    for i = 1, #ARGV * n do redis.call('DECRBY', KEYS[i], ARGV[i]) end
    redis.call('SET', KEYS[#KEYS], n)
    return n"""
    return r.eval(script, len(cart) + 1, *cart, order_key, *cart.values())


@wrong("stock.reserve_once", "both yes and no", rule="each order takes stock once")
def looks_at_the_shelf_first(r, order_key, cart):
    if r.exists(order_key):
        return True
    return not short_of(r, cart) and watches_the_order_too(r, order_key, cart)


@wrong("stock.reserve", "Is a `return` missing?", rule="a cart is taken whole")
def returns_nothing_on_success(r, items):
    if short := reserve(r, items):
        return short
