import ast
import json
import time

from redis import WatchError

from tests.answers import right, rules_out, wrong

rules_out("types.cart_total", "lock", "counter")


@right("types.add_to_cart")
def in_one_pipeline(r, key, product, quantity):
    _, cart = r.pipeline().hincrby(key, product, quantity).hgetall(key).execute()
    return sum(int(n) for n in cart.values())


@wrong("types.add_to_cart", "after all the additions", rule="nothing is lost")
def adds_in_python(r, key, product, quantity):
    r.hset(key, product, int(r.hget(key, product) or 0) + quantity)
    return sum(map(int, r.hvals(key)))


@wrong("types.add_to_cart", "after all the additions", rule="nothing is lost")
def sets_a_new_field(r, key, product, quantity):
    (r.hincrby if r.hexists(key, product) else r.hset)(key, product, quantity)
    return sum(map(int, r.hvals(key)))


@wrong("types.add_to_cart", "should be 12", rule="quantities add up")
def counts_one_product(r, key, product, quantity):
    return r.hincrby(key, product, quantity)


@right("types.viewed")
def a_list_in_a_transaction(r, key, product, now):
    pipe = r.pipeline().lrem(key, 0, product).lpush(key, product).ltrim(key, 0, 2)
    return pipe.lrange(key, 0, -1).execute()[-1]


@right("types.viewed")
def negative_scores(r, key, product, now):
    r.zadd(key, {product: -now})
    r.zremrangebyrank(key, 3, -1)
    return r.zrange(key, 0, 2)


@wrong("types.viewed", "the limit is three", rule="each tab shows up to three products")
def trusts_its_own_trim(r, key, product, now):
    negative_scores(r, key, product, now)
    return r.zrange(key, 0, -1)


@wrong(
    "types.viewed",
    "holds 4 products, and the limit is three",
    rule="the key holds three products at most",
)
def trims_only_if_it_was_full(r, key, product, now):
    full = r.zcard(key) >= 3
    r.zadd(key, {product: now})
    if full:
        r.zremrangebyrank(key, 0, -4)
    return r.zrevrange(key, 0, 2)


@wrong("types.viewed", "'mug', 'mug'", rule="no product is doubled or lost")
def a_list(r, key, product, now):
    r.lrem(key, 0, product)
    r.lpush(key, product)
    r.ltrim(key, 0, 2)
    return r.lrange(key, 0, -1)


@wrong(
    "types.viewed",
    "holds 4 products, and the limit is three",
    rule="the key holds three products at most",
)
def never_trims(r, key, product, now):
    r.zadd(key, {product: now})
    return r.zrevrange(key, 0, 2)


@wrong("types.viewed", "should now give the last three", rule="no product is doubled or lost")
def one_json_string(r, key, product, now):
    latest = [product, *(p for p in json.loads(r.get(key) or "[]") if p != product)][:3]
    r.set(key, json.dumps(latest))
    return latest


@wrong("types.viewed", "should now give the last three", rule="no product is doubled or lost")
def counts_then_pops(r, key, product, now):
    r.zadd(key, {product: now})
    if r.zcard(key) > 3:
        r.zpopmin(key)
    return r.zrevrange(key, 0, 2)


@wrong(
    "types.viewed",
    "holds 4 products, and the limit is three",
    rule="the key holds three products at most",
)
def makes_room_first(r, key, product, now):
    r.zrem(key, product)
    r.zremrangebyrank(key, 0, -3)
    r.zadd(key, {product: now})
    return r.zrevrange(key, 0, 2)


@wrong("types.viewed", "after a look", rule="the latest three come newest first")
def rounds_the_time(r, key, product, now):
    r.zadd(key, {product: int(now)})
    r.zremrangebyrank(key, 0, -4)
    return r.zrevrange(key, 0, 2)


@wrong("types.next_order", "BLPOP waits", rule="it does not wait for an order")
def waits_a_little(r, key):
    popped = r.blpop(key, 0.01)
    return popped and json.loads(popped[1])


@right("types.next_order")
def pops_a_batch_of_one(r, key):
    return json.loads((r.lpop(key, 1) or ["null"])[0])


@wrong("types.next_order", "the next order", rule="orders leave oldest first")
def newest_first(r, key):
    return json.loads(r.rpop(key) or "null")


@wrong("types.next_order", "packers got {'id'", rule="each order is packed once")
def reads_then_pops(r, key):
    text = r.lindex(key, 0)
    r.lpop(key)
    return text and json.loads(text)


@wrong("types.next_order", "TypeError", rule="raises no error")
def asks_the_length_first(r, key):
    return json.loads(r.lpop(key)) if r.llen(key) else None


@right("types.cart_total")
def whole_products_in_a_transaction(r, key):
    cart, pipe = r.hgetall(key), r.pipeline()
    for product in cart:
        pipe.hgetall(f"shop:product:{product}")
    found = dict(zip(cart, pipe.execute(), strict=True))
    return sum(int(cart[name]) * int(found[name].get("price", 0)) for name in cart)


@wrong("types.cart_total", "121 round trips", rule="a long cart takes two round trips")
def a_trip_for_each_price(r, key):
    cart = r.hgetall(key)
    return sum(int(n) * int(r.hget(f"shop:product:{p}", "price") or 0) for p, n in cart.items())


@wrong("types.cart_total", "unicorns", rule="it multiplies and adds")
def drops_unknown_prices_before_pairing(r, key):
    cart, pipe = r.hgetall(key), r.pipeline(transaction=False)
    for product in cart:
        pipe.hget(f"shop:product:{product}", "price")
    pairs = zip(cart.values(), filter(None, pipe.execute()), strict=False)
    return sum(int(n) * int(price) for n, price in pairs)


def total_by(r, cart, ask):
    pipe = r.pipeline()
    for product in cart:
        ask(pipe, f"shop:product:{product}")
    return sum(int(n) * int(p or 0) for n, p in zip(cart.values(), pipe.execute(), strict=True))


@wrong("types.cart_total", "created its key", rule="it multiplies and adds")
def reads_by_adding_nothing(r, key):
    return total_by(r, r.hgetall(key), lambda pipe, name: pipe.hincrby(name, "price", 0))


@wrong("types.cart_total", "120 cards", rule="a long cart takes two round trips")
def reads_one_page_of_the_cart(r, key):
    return total_by(r, r.hscan(key)[1], lambda pipe, name: pipe.hget(name, "price"))


def watching_once(r, key, attempt):
    """WATCH stands above the loop, so the second try is unguarded."""
    with r.pipeline() as pipe:
        pipe.watch(key)
        while True:
            try:
                result = attempt(pipe)
                pipe.execute()
                return result
            except WatchError:
                continue


def add_in(pipe, r, key, product, quantity):
    cart = {name: int(n) for name, n in r.hgetall(key).items()}
    pipe.multi()
    pipe.hset(key, product, cart.get(product, 0) + quantity)
    return sum(cart.values()) + quantity


@right("types.add_to_cart")
def adds_watching(r, key, product, quantity):
    return r.transaction(
        lambda pipe: add_in(pipe, pipe, key, product, quantity), key, value_from_callable=True
    )


@wrong("types.add_to_cart", "{'mug': '6'}, but is {'mug': '4'}", rule="nothing is lost")
def adds_watching_once(r, key, product, quantity):
    return watching_once(r, key, lambda pipe: add_in(pipe, r, key, product, quantity))


@wrong("types.add_to_cart", "Is a `return` missing?", rule="quantities add up")
def adds_and_returns_nothing(r, key, product, quantity):
    r.hincrby(key, product, quantity)


@wrong("types.add_to_cart", "after all the additions", rule="nothing is lost")
def tries_a_lock_three_times_and_goes_on(r, key, product, quantity):
    for _ in range(3):
        if r.set(f"{key}:lock", 1, nx=True, ex=30):
            break
        time.sleep(0.01)
    items = adds_in_python(r, key, product, quantity)
    r.delete(f"{key}:lock")
    return items


def look_in(pipe, r, key, product):
    latest = [product, *(p for p in json.loads(r.get(key) or "[]") if p != product)][:3]
    pipe.multi()
    pipe.set(key, json.dumps(latest))
    return latest


@right("types.viewed")
def a_watched_json_string(r, key, product, now):
    return r.transaction(
        lambda pipe: look_in(pipe, pipe, key, product), key, value_from_callable=True
    )


@wrong("types.viewed", "the last three", rule="no product is doubled or lost")
def a_json_string_watched_once(r, key, product, now):
    return watching_once(r, key, lambda pipe: look_in(pipe, r, key, product))


@wrong("types.viewed", "three at most", rule="the latest three come newest first")
def takes_the_end_of_a_range_for_a_slice(r, key, product, now):
    r.zadd(key, {product: now})
    r.zremrangebyrank(key, 0, -5)
    return r.zrange(key, 0, 3, desc=True)


@wrong("types.viewed", "Keep the last three there", rule="the key holds three products at most")
def uses_a_key_of_its_own(r, key, product, now):
    return negative_scores(r, f"{key}:recent", product, now)


@wrong("types.next_order", "2 packers got", rule="each order is packed once")
def pops_watching_once(r, key):
    def pop(pipe):
        text = r.lindex(key, 0)
        pipe.multi()
        pipe.lpop(key)
        return text and json.loads(text)

    return watching_once(r, key, pop)


@right("types.next_order")
def the_remover_wins(r, key):
    while text := r.lindex(key, 0):
        if r.lrem(key, 1, text):
            return json.loads(text)
    return None


@wrong("types.next_order", "but is '{", rule="orders leave oldest first")
def leaves_it_as_text(r, key):
    return r.lpop(key)


@right("types.cart_total")
def in_a_script(r, key):
    script = """
    local cart, total = redis.call('HGETALL', KEYS[1]), 0
    for n = 1, #cart, 2 do
        local price = redis.call('HGET', 'shop:product:' .. cart[n], 'price')
        total = total + cart[n + 1] * (price or 0)
    end
    return total
    """
    return r.register_script(script)(keys=[key])


@wrong("types.cart_total", "should be 4950, but is 3250", rule="it multiplies and adds")
def ignores_the_quantities(r, key):
    return total_by(r, dict.fromkeys(r.hkeys(key), 1), lambda pipe, name: pipe.hget(name, "price"))


@wrong("types.next_order", "ValueError", rule="raises no error")
def reads_json_as_python(r, key):
    return ast.literal_eval(r.lpop(key) or "None")


@wrong("types.add_to_cart", "{'mug': '3', 'tray': '4'}", rule="nothing is lost")
def locks_one_product_and_writes_them_all(r, key, product, quantity):
    with r.lock(f"{key}:{product}:lock", timeout=5):
        cart = {name: int(n) for name, n in r.hgetall(key).items()}
        cart[product] = cart.get(product, 0) + quantity
        r.hset(key, mapping=cart)
    return sum(cart.values())
