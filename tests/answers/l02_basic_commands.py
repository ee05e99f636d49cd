import time

from redis import WatchError

from tests.answers import right, rules_out, wrong

rules_out("basics.levels", "lock", "counter")


@right("basics.levels")
def by_pipeline(r, products):
    pipe = r.pipeline(transaction=False)
    for product in products:
        pipe.get(f"shop:stock:{product}")
    return dict(zip(products, (int(value or 0) for value in pipe.execute()), strict=True))


@wrong("basics.levels", "6 times", rule="it asks once")
def a_get_each(r, products):
    return {product: int(r.get(f"shop:stock:{product}") or 0) for product in products}


@wrong("basics.levels", "unknown product", rule="each product gets its stock")
def drops_the_missing(r, products):
    values = r.mget([f"shop:stock:{product}" for product in products])
    return {p: int(value) for p, value in zip(products, values, strict=True) if value}


@wrong("basics.levels", "'12'", rule="each product gets its stock")
def leaves_strings(r, products):
    return dict(zip(products, r.mget([f"shop:stock:{p}" for p in products]), strict=True))


@wrong("basics.levels", "'jug:red': -2", rule="each product gets its stock")
def only_digits(r, products):
    found = zip(products, r.mget([f"shop:stock:{p}" for p in products]), strict=True)
    return {p: int(value) if value and value.isdigit() else 0 for p, value in found}


@right("basics.redeem")
def the_deleter_wins(r, key):
    value = r.get(key)
    return int(value) if r.delete(key) else 0


@wrong("basics.redeem", "both got 500", rule="one customer gets the discount")
def get_then_delete(r, key):
    value = r.get(key)
    r.delete(key)
    return int(value or 0)


@wrong("basics.redeem", "still there", rule="a coupon works once")
def swaps_in_zero(r, key):
    return int(r.set(key, 0, get=True) or 0)


@wrong("basics.redeem", "worth 0", rule="a coupon works once")
def takes_zero_for_missing(r, key):
    discount = int(r.get(key) or 0)
    return discount if discount and r.delete(key) else 0


@wrong("basics.redeem", "'float'", rule="a coupon works once")
def gives_a_float(r, key):
    return float(r.getdel(key) or 0)


@right("basics.hand_over")
def by_transaction(r, key, customer):
    return r.pipeline().get(key).set(key, customer, xx=True, keepttl=True).execute()[0]


@wrong("basics.hand_over", "no TTL", rule="the holder changes and the deadline does not")
def loses_the_ttl(r, key, customer):
    return r.set(key, customer, xx=True, get=True)


@wrong("basics.hand_over", "now there is one", rule="an expired hold stays gone")
def without_xx(r, key, customer):
    return r.set(key, customer, keepttl=True, get=True)


@wrong("basics.hand_over", "brought back", rule="an expired hold is not brought back")
def looks_first(r, key, customer):
    return r.set(key, customer, keepttl=True, get=True) if r.exists(key) else None


@wrong("basics.hand_over", "both told", rule="each is told whom they replaced")
def reads_the_holder_apart(r, key, customer):
    holder = r.get(key)
    return holder if r.set(key, customer, xx=True, keepttl=True) else None


@wrong("basics.hand_over", "a new deadline", rule="the holder changes and the deadline does not")
def copies_the_ttl(r, key, customer):
    left = r.ttl(key)
    return r.set(key, customer, xx=True, get=True, ex=left if left > 0 else None)


@right("basics.forget")
def page_by_page(r, user):
    cursor, deleted = None, 0
    while cursor != 0:
        cursor, keys = r.scan(cursor or 0, match=f"shop:user:{user}:*")
        deleted += r.delete(*keys) if keys else 0
    return deleted


@right("basics.forget")
def collects_first(r, user):
    keys = set(r.scan_iter(f"shop:user:{user}:*"))
    return r.unlink(*keys) if keys else 0


@right("basics.forget")
def deletes_as_it_goes(r, user):
    return sum(r.delete(key) for key in r.scan_iter(f"shop:user:{user}:*"))


@wrong("basics.forget", "deleted shop:user:42:name", rule="only that user's keys go")
def without_the_colon(r, user):
    return sum(r.delete(key) for key in r.scan_iter(f"shop:user:{user}*"))


@wrong("basics.forget", "KEYS makes", rule="a large shop is searched in small steps")
def by_keys(r, user):
    return sum(r.delete(key) for key in r.keys(f"shop:user:{user}:*"))


@wrong("basics.forget", "cursor 0", rule="a large shop is searched in small steps")
def one_page(r, user):
    return sum(r.delete(key) for key in r.scan(0, f"shop:user:{user}:*", 1000)[1])


@wrong("basics.forget", "COUNT of", rule="a large shop is searched in small steps")
def one_huge_page(r, user):
    return sum(r.delete(key) for key in r.scan(0, f"shop:user:{user}:*", 10**6)[1])


@wrong("basics.forget", "user 4's keys", rule="only that user's keys go")
def deletes_a_pattern(r, user):
    return r.delete(f"shop:user:{user}:*")


@wrong("basics.forget", "cursor 0", rule="a large shop is searched in small steps")
def stops_at_an_empty_page(r, user):
    cursor, deleted = None, 0
    while cursor != 0:
        cursor, keys = r.scan(cursor or 0, f"shop:user:{user}:*", 1000)
        if not keys:
            break
        deleted += r.delete(*keys)
    return deleted


@wrong("basics.forget", "should be 1, but is 2", rule="a key that expires first is not counted")
def counts_what_it_found(r, user):
    return len([r.delete(key) for key in r.scan_iter(f"shop:user:{user}:*", 1000)])


@wrong("basics.forget", "deleted shop:copy", rule="only that user's keys go")
def matches_in_mid_name(r, user):
    return sum(r.delete(key) for key in r.scan_iter(f"*shop:user:{user}:*"))


@wrong("basics.forget", "WRONGTYPE", rule="raises no error")
def expects_only_strings(r, user):
    return sum(r.getdel(key) is not None for key in r.scan_iter(f"shop:user:{user}:*"))


@wrong("basics.levels", "jug:red", rule="each product gets its stock")
def cuts_the_name_from_the_key(r, products):
    return {name.split(":")[-1]: left for name, left in by_pipeline(r, products).items()}


@wrong("basics.hand_over", "Bo's hold to Bo", rule="the holder changes and the deadline does not")
def says_none_if_nothing_changed(r, key, customer):
    holder = by_transaction(r, key, customer)
    return None if holder == customer else holder


@wrong("basics.forget", "user 4's keys", rule="only that user's keys go")
def wants_a_character_after_the_prefix(r, user):
    return sum(r.delete(key) for key in r.scan_iter(f"shop:user:{user}:?*"))


@wrong("basics.forget", "the whole shop", rule="a large shop is searched in small steps")
def keys_inside_a_script(r, user):
    find = r.register_script("return redis.call('KEYS', ARGV[1])")
    return sum(r.delete(key) for key in find(args=[f"shop:user:{user}:*"]))


@right("basics.forget")
def a_script_for_each_page(r, user):
    scan = r.register_script("return redis.call('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', 1000)")
    cursor, found = None, set()
    while cursor != "0":
        cursor, keys = scan(args=[cursor or 0, f"shop:user:{user}:*"])
        found.update(keys)
    return sum(r.delete(key) for key in found)


@right("basics.levels")
def by_script(r, products):
    script = "local found = {} for n, k in ipairs(KEYS) do found[n] = redis.call('GET', k) end "
    values = r.eval(script + "return found", len(products), *(f"shop:stock:{p}" for p in products))
    return {product: int(value or 0) for product, value in zip(products, values, strict=True)}


@wrong("basics.levels", "Is a `return` missing?", rule="each product gets its stock")
def builds_the_dict_and_returns_nothing(r, products):
    by_pipeline(r, products)


@right("basics.redeem")
def reads_and_deletes_in_a_transaction(r, key):
    return int(r.pipeline().get(key).delete(key).execute()[0] or 0)


@wrong("basics.redeem", "a coupon that is gone", rule="a coupon works once")
def gives_none_for_a_missing_coupon(r, key):
    if (value := r.getdel(key)) is not None:
        return int(value)


@wrong("basics.redeem", "both got 500", rule="one customer gets the discount")
def tries_a_lock_three_times_and_goes_on(r, key):
    for _ in range(3):
        if r.set(f"{key}:lock", 1, nx=True, ex=30):
            break
        time.sleep(0.01)
    discount = get_then_delete(r, key)
    r.delete(f"{key}:lock")
    return discount


@right("basics.hand_over")
def by_watching(r, key, customer):
    def swap(pipe):
        holder = pipe.get(key)
        pipe.multi()
        if holder is not None:
            pipe.set(key, customer, keepttl=True)
        return holder

    return r.transaction(swap, key, value_from_callable=True)


@wrong("basics.hand_over", "both told", rule="each is told whom they replaced")
def watches_once_above_the_loop(r, key, customer):
    with r.pipeline() as pipe:
        pipe.watch(key)
        while True:
            try:
                holder = r.get(key)
                pipe.multi()
                pipe.set(key, customer, xx=True, keepttl=True).execute()
                return holder
            except WatchError:
                continue


@wrong("basics.hand_over", "('bo', -1)", rule="a hold with no deadline gets none")
def copies_the_deadline_in_a_script(r, key, customer):
    script = """
    local deadline = redis.call('PEXPIRETIME', KEYS[1])
    local holder = redis.call('SET', KEYS[1], ARGV[1], 'XX', 'GET')
    redis.call('PEXPIREAT', KEYS[1], string.format('%.0f', deadline))
    return holder
    """
    return r.eval(script, 1, key, customer)


@wrong("basics.hand_over", "should be None, but is ''", rule="an expired hold stays gone")
def gives_an_empty_name(r, key, customer):
    return by_transaction(r, key, customer) or ""


@wrong("basics.hand_over", "has no TTL", rule="the key never lacks a TTL")
def puts_the_deadline_back_afterwards(r, key, customer):
    deadline = r.pexpiretime(key)
    holder = r.set(key, customer, xx=True, get=True)
    if deadline > 0:
        r.pexpireat(key, deadline)
    return holder


@right("basics.forget")
def deletes_in_a_pipeline(r, user):
    pipe = r.pipeline(transaction=False)
    for key in r.scan_iter(f"shop:user:{user}:*", 500):
        pipe.delete(key)
    return sum(pipe.execute())


@wrong("basics.forget", "Is a `return` missing?", rule="only that user's keys go")
def deletes_and_returns_nothing(r, user):
    collects_first(r, user)


@wrong("basics.forget", "wrong number of arguments", rule="raises no error")
def deletes_an_empty_list(r, user):
    return r.delete(*r.scan_iter(f"shop:user:{user}:*", 1000))
