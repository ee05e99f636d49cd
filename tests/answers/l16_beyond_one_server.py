from contextlib import suppress
from itertools import groupby

import redis
from redis.crc import key_slot

from tests.answers import right, rules_out, wrong

rules_out("eviction.at_risk", "lock", "counter")  # "Change nothing."


@right("eviction.at_risk")
def at_risk_by_pipeline(r, policy):
    keys = list(r.scan_iter("shop:*"))
    if not policy.startswith("volatile"):
        return set(keys) if policy.startswith("allkeys") else set()
    with r.pipeline(transaction=False) as pipe:
        for key in keys:
            pipe.ttl(key)
        return {key for key, ttl in zip(keys, pipe.execute(), strict=True) if ttl >= 0}


def among(r, keys, policy):
    return {k for k in keys if "allkeys" in policy or ("volatile" in policy and r.ttl(k) >= 0)}


@wrong("eviction.at_risk", "its TTL is 0", rule="a key in its last moments is at risk")
def a_ttl_of_zero_is_none(r, policy):
    return {key for key in among(r, r.scan_iter("shop:*"), policy) if r.ttl(key) != 0}


@wrong("eviction.at_risk", "1200", rule="no key is overlooked")
def one_page_of_scan(r, policy):
    return among(r, r.scan(0, "shop:*", count=1000)[1], policy)


@wrong("eviction.at_risk", "volatile-lru", rule="each policy has its victims")
def keys_of_other_programs(r, policy):
    return among(r, r.scan_iter(), policy)


@wrong("eviction.at_risk", "volatile-lru", rule="each policy has its victims")
def minus_one_is_true(r, policy):
    return {key for key in r.scan_iter("shop:*") if policy != "noeviction" and r.ttl(key)}


@wrong("eviction.at_risk", "volatile-lfu", rule="each policy has its victims")
def knows_only_lru(r, policy):
    return among(r, r.scan_iter("shop:*"), policy) if policy.endswith("lru") else set()


@wrong("eviction.at_risk", "shopping:list", rule="each policy has its victims")
def no_colon_in_the_pattern(r, policy):
    return among(r, r.scan_iter("shop*"), policy)


@wrong("eviction.at_risk", "changed a key", rule="it changes nothing")
def asks_with_persist(r, policy):
    keys = set(r.scan_iter("shop:*")) if policy != "noeviction" else set()
    return {key for key in keys if "allkeys" in policy or r.persist(key)}


@wrong("eviction.at_risk", "changed a key", rule="it changes nothing")
def saves_its_report(r, policy):
    keys = among(r, r.scan_iter("shop:*"), policy)
    r.set("report:at-risk", len(keys))
    return keys


@wrong("eviction.at_risk", "returned None", rule="each policy has its victims")
def nothing_for_noeviction(r, policy):
    if policy != "noeviction":
        return among(r, r.scan_iter("shop:*"), policy)


def slot(key):
    return key_slot(key.encode())


def read_in_groups(r, keys, group_of, transaction=False):
    groups = [list(group) for _, group in groupby(sorted(set(keys), key=group_of), group_of)]
    with r.pipeline(transaction=transaction) as pipe:
        for group in groups:
            pipe.mget(group)
        found = dict(zip(sum(groups, []), sum(pipe.execute(), []), strict=True))
    return [found[key] for key in keys]


@right("cluster.get_many")
def mgets_in_one_pipeline(r, keys):
    return read_in_groups(r, keys, slot)


@wrong("cluster.get_many", "one transaction", rule="one command reads each slot")
def mgets_in_one_transaction(r, keys):
    return read_in_groups(r, keys, slot, transaction=True)


@wrong("cluster.get_many", "CROSSSLOT", rule="one command reads each slot")
def grouped_by_node(r, keys):
    return read_in_groups(r, keys, lambda key: slot(key) * 3 // 16384)


@wrong("cluster.get_many", "CROSSSLOT", rule="one command reads each slot")
def one_mget(r, keys):
    return r.mget(keys) if keys else []


@wrong("cluster.get_many", "number of commands", rule="one command reads each slot")
def a_get_for_each(r, keys):
    return [r.get(key) for key in keys]


@wrong("cluster.get_many", "the answer for", rule="values come in the order asked")
def in_the_order_of_the_slots(r, keys):
    return read_in_groups(r, sorted(keys, key=slot), slot)


@wrong("cluster.get_many", "number of commands", rule="one command reads each slot")
def grouped_by_tag(r, keys):
    return read_in_groups(r, keys, lambda key: key.partition("{")[2].partition("}")[0] or key)


@wrong("cluster.get_many", "the answer for", rule="values come in the order asked")
def empty_means_missing(r, keys):
    return [value or None for value in read_in_groups(r, keys, slot)]


@wrong("cluster.get_many", "CROSSSLOT", rule="one command reads each slot")
def hashes_only_ascii(r, keys):
    return read_in_groups(r, keys, lambda key: key_slot(key.encode("ascii", "ignore")))


@wrong("cluster.get_many", "`return` missing", rule="values come in the order asked")
def reads_and_returns_nothing(r, keys):
    read_in_groups(r, keys, slot)


@right("cluster.get_many")
def fills_in_places_slot_by_slot(r, keys):
    values = [None] * len(keys)
    for wanted in set(map(slot, keys)):
        places = [place for place, key in enumerate(keys) if slot(key) == wanted]
        read = "return redis.call('MGET', unpack(KEYS))"
        found = r.eval(read, len(places), *(keys[place] for place in places))
        for place, value in zip(places, found, strict=True):
            values[place] = value
    return values


def tagged(key):
    return key if "{" in key else f"{{{key}}}"


def take_watching(r, key, note, order_id, quantity, ttl=86400, renew=True):
    def attempt(pipe):
        known, left = pipe.sismember(note, order_id), int(pipe.get(key) or 0)
        pipe.multi()
        if not known and left >= quantity:
            pipe.decrby(key, quantity).sadd(note, order_id)
            if ttl:
                pipe.expire(note, ttl, nx=not renew)
        return bool(known) or left >= quantity

    return r.transaction(attempt, key, note, value_from_callable=True)


@right("cluster.take_once")
def a_watched_set_of_orders(r, key, order_id, quantity):
    return take_watching(r, key, f"{tagged(key)}:orders", order_id, quantity)


@wrong("cluster.take_once", "CROSSSLOT: shop:stock:mug", rule="the note is in the stock's slot")
def no_tag(r, key, order_id, quantity):
    return take_watching(r, key, f"{key}:orders", order_id, quantity)


@wrong("cluster.take_once", "CROSSSLOT: shop:{north}", rule="the note is in the stock's slot")
def braces_around_a_tag(r, key, order_id, quantity):
    return take_watching(r, key, f"shop:orders:{{{key}}}", order_id, quantity)


@wrong(
    "cluster.take_once",
    "took nothing from shop:{north}:stock:mugs",
    rule="each order and key has its own note",
)
def one_note_for_the_whole_tag(r, key, order_id, quantity):
    tag = tagged(key).partition("{")[2].partition("}")[0]
    return take_watching(r, key, f"shop:orders:{{{tag}}}", order_id, quantity)


@wrong("cluster.take_once", "no TTL", rule="a note expires a day after its order")
def remembers_for_ever(r, key, order_id, quantity):
    return take_watching(r, key, f"{tagged(key)}:orders", order_id, quantity, ttl=None)


@wrong("cluster.take_once", "mugs taken", rule="each order takes one mug")
def notes_the_order_afterwards(r, key, order_id, quantity):
    note = f"{tagged(key)}:{order_id}"
    if r.exists(note):
        return True
    if int(r.get(key) or 0) < quantity:
        return False
    r.decrby(key, quantity)
    return r.set(note, 1, ex=86400)


@wrong("cluster.take_once", "no TTL", rule="every note expires")
def sets_the_ttl_afterwards(r, key, order_id, quantity):
    note = f"{tagged(key)}:orders"
    repeat = r.sismember(note, order_id)
    taken = take_watching(r, key, note, order_id, quantity, ttl=None)
    if not repeat:
        r.expire(note, 86400)
    return taken


@wrong("cluster.take_once", "took stock twice", rule="a note expires a day after its order")
def all_notes_expire_with_the_first(r, key, order_id, quantity):
    return take_watching(r, key, f"{tagged(key)}:orders", order_id, quantity, renew=False)


@wrong("cluster.take_once", "order A1, for 1", rule="an order takes stock once")
def another_quantity_is_another_order(r, key, order_id, quantity):
    return take_watching(r, key, f"{tagged(key)}:orders", f"{order_id}:{quantity}", quantity)


@wrong("cluster.take_once", "though it was new", rule="each order and key has its own note")
def nothing_between_key_and_order(r, key, order_id, quantity):
    return take_watching(r, key, tagged(key) + order_id, "taken", quantity)


@wrong("cluster.take_once", "after a refusal", rule="a refusal leaves no trace")
def remembers_a_refusal(r, key, order_id, quantity):
    if not (taken := a_watched_set_of_orders(r, key, order_id, quantity)):
        r.set(f"{tagged(key)}:refused:{order_id}", 1, ex=86400)
    return taken


@wrong("cluster.take_once", "restarted", rule="a note expires a day after its order")
def a_repeat_renews_the_note(r, key, order_id, quantity):
    taken = a_watched_set_of_orders(r, key, order_id, quantity)
    r.expire(f"{tagged(key)}:orders", 86400)
    return taken


def try_to_take(reader, pipe, key, note, quantity):
    left, known = reader.mget(key, note)
    if known or int(left or 0) < quantity:
        return bool(known)
    pipe.multi()
    pipe.decrby(key, quantity).set(note, 1, ex=86400).execute()
    return True


def take_with_tries(r, key, order_id, quantity, tries):
    note = f"{tagged(key)}:{order_id}"
    for _ in range(tries):
        with suppress(redis.WatchError), r.pipeline() as pipe:
            pipe.watch(key, note)
            return try_to_take(pipe, pipe, key, note, quantity)
    return False


@right("cluster.take_once")
def counts_its_sales_elsewhere(r, key, order_id, quantity):
    if taken := take_with_tries(r, key, order_id, quantity, 10**6):
        r.incr("shop:stats:sales")
    return taken


@wrong("cluster.take_once", "hundreds of mugs", rule="a busy product is still sold")
def says_no_after_five_tries(r, key, order_id, quantity):
    return take_with_tries(r, key, order_id, quantity, 5)


@wrong("cluster.take_once", "mugs taken: 3", rule="each order takes one mug")
def watches_once_above_the_loop(r, key, order_id, quantity):
    note = f"{tagged(key)}:{order_id}"
    with r.pipeline() as pipe:
        pipe.watch(key, note)
        while True:
            with suppress(redis.WatchError):
                return try_to_take(r, pipe, key, note, quantity)


@wrong("cluster.take_once", "fell to -1", rule="stock is never negative")
def goes_on_without_the_lock(r, key, order_id, quantity):
    lock = f"{tagged(key)}:lock"
    for _ in range(3):
        if r.set(lock, 1, nx=True, ex=5):
            break
    try:
        return try_to_take(r, r.pipeline(), key, f"{tagged(key)}:order:{order_id}", quantity)
    finally:
        r.delete(lock)


@wrong("cluster.take_once", "CROSSSLOT", rule="the note is in the stock's slot")
def names_its_note_inside_the_script(r, key, order_id, quantity):
    script = """
    local note = KEYS[1] .. ':' .. ARGV[1]
    if redis.call('EXISTS', note) == 1 then return 1 end
    if tonumber(redis.call('GET', KEYS[1]) or 0) < tonumber(ARGV[2]) then return 0 end
    redis.call('DECRBY', KEYS[1], ARGV[2])
    redis.call('SET', note, 1, 'EX', 86400)
    return 1"""
    return r.eval(script, 1, key, order_id, quantity)


@wrong("cluster.take_once", "`return` missing", rule="an order takes stock once")
def takes_and_returns_nothing(r, key, order_id, quantity):
    a_watched_set_of_orders(r, key, order_id, quantity)
