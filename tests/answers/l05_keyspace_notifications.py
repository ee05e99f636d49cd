import re
import time
from contextlib import suppress

import fakeredis
import redis

from labsupport.recipes import listener
from tests.answers import right, wrong

SETTING = "notify-keyspace-events"


@right("events.parse")
def by_regex(channel, data):
    kind, db, rest = re.fullmatch(r"__key(space|event)@(\d+)__:(.*)", channel, re.S).groups()
    return [int(db), *((rest, data) if kind == "space" else (data, rest))]


@wrong("events.parse", "shop:stock:mug", rule="both kinds of channel give the same answer")
def splits_at_every_colon(channel, data):
    head, tail = channel.split(":")[:2]
    return (int(head[11:-2]), *((tail, data) if "space" in head else (data, tail)))


@wrong("events.parse", "@10", rule="both kinds of channel give the same answer")
def one_digit(channel, data):
    return (int(channel[11]), *by_regex(channel, data)[1:])


@wrong("events.parse", "shop:__keyspace", rule="a key may hold any characters")
def splits_at_the_last_marker(channel, data):
    tail = channel.split("__:")[-1]
    db = by_regex(channel, data)[0]
    return (db, tail, data) if channel.startswith("__keyspace") else (db, data, tail)


@wrong("events.parse", "lines", rule="a key may hold any characters")
def a_dot_stops_at_a_newline(channel, data):
    return by_regex(re.match(".*", channel)[0], data)


@wrong("events.parse", "tea for two", rule="a key may hold any characters")
def trims_the_key(channel, data):
    return by_regex(channel.strip(), data)


@wrong("events.parse", "shop:__keyspace", rule="a key may hold any characters")
def removes_the_prefix_everywhere(channel, data):
    prefix = channel.partition(":")[0] + ":"
    return by_regex(prefix + channel.replace(prefix, ""), data)


@wrong("events.parse", "Is a `return` missing?", rule="both kinds of channel give the same answer")
def prints_its_result(channel, data):
    print(by_regex(channel, data))


@right("events.parse")
def splits_at_the_first_colon(channel, data):
    head, tail = channel.split(":", 1)
    db = int(head.split("@")[1].rstrip("_"))
    return (db, data, tail) if "keyevent" in head else (db, tail, data)


def subscribed(r, *patterns, **options):
    pubsub = r.pubsub(**options)
    for pattern in patterns:
        pubsub.psubscribe(pattern)
    return pubsub


@right("events.subscribe")
def hides_confirmations(r):
    patterns = "__keyevent@*:expired", "__keyspace@*__:shop:stock:*"
    return subscribed(r, *patterns, ignore_subscribe_messages=True)


@right("events.subscribe")
def waits_for_confirmations(r):
    pubsub = subscribed(r, "__keyevent@*__:expired", "__keyspace@*__:shop:stock:*")
    assert pubsub.get_message(timeout=5) and pubsub.get_message(timeout=5)
    return pubsub


@wrong("events.subscribe", "database 10", rule="it hears stock and expiry and nothing else")
def database_0(r):
    return subscribed(r, "__keyevent@0__:expired", "__keyspace@0__:shop:stock:*")


@wrong("events.subscribe", "did not hear", rule="it hears stock and expiry and nothing else")
def subscribe_takes_no_pattern(r):
    pubsub = r.pubsub()
    pubsub.subscribe("__keyevent@*__:expired", "__keyspace@*__:shop:stock:*")
    return pubsub


@wrong("events.subscribe", "also heard", rule="it hears stock and expiry and nothing else")
def everything(r):
    return subscribed(r, "__key*")


@wrong(
    "events.subscribe", "shop:coupons:expired", rule="it hears stock and expiry and nothing else"
)
def any_channel_that_ends_in_expired(r):
    return subscribed(r, "*:expired", "__keyspace@*__:shop:stock:*")


@wrong("events.subscribe", "returned None", rule="it hears stock and expiry and nothing else")
def returns_what_psubscribe_does(r):
    return r.pubsub().psubscribe("__keyevent@*__:expired", "__keyspace@*__:shop:stock:*")


@wrong("events.subscribe", "evicted", rule="it hears stock and expiry and nothing else")
def a_loose_event(r):
    return subscribed(r, "__keyspace@*__:shop:stock:*", "__keyevent@*__:e*d")


@wrong("events.subscribe", "`shop:stock:`", rule="it hears stock and expiry and nothing else")
def wants_more_than_the_prefix(r):
    return subscribed(r, "__keyspace@*__:shop:stock:?*", "__keyevent@*__:expired")


@right("events.subscribe")
def one_channel_for_each_database(r):
    pubsub = subscribed(r, "__keyspace@*__:shop:stock:*")
    pubsub.subscribe(*(f"__keyevent@{db}__:expired" for db in range(16)))
    return pubsub


def basket_of(key):
    return key.replace("timer:", "", 1) if key.startswith("shop:timer:basket:") else None


@right("events.collect")
def by_watch(r, expired_key):
    def attempt(pipe):
        if not pipe.exists(expired_key):
            pipe.multi()
            pipe.getdel(basket)

    if basket := basket_of(expired_key):
        return next(iter(r.transaction(attempt, expired_key)), None)


@wrong("events.collect", "her new basket was removed", rule="a basket in use is never taken")
def ignores_the_timer(r, expired_key):
    return (basket := basket_of(expired_key)) and r.getdel(basket)


@wrong("events.collect", "Ana came back", rule="a basket in use is never taken")
def looks_and_then_takes(r, expired_key):
    return None if r.exists(expired_key) else ignores_the_timer(r, expired_key)


@wrong("events.collect", "both listeners", rule="one listener gets the basket")
def watches_only_the_timer(r, expired_key):
    def attempt(pipe):
        if not pipe.exists(expired_key):
            contents = pipe.get(basket)
            pipe.multi()
            pipe.delete(basket)
            return contents

    if basket := basket_of(expired_key):
        return r.transaction(attempt, expired_key, value_from_callable=True)


@wrong("events.collect", "shop:timer:login:ana", rule="other keys are left alone")
def any_key_will_do(r, expired_key):
    return by_watch(r, "shop:timer:basket:" + expired_key.split(":", 3)[-1])


@wrong("events.collect", "shop:old:", rule="other keys are left alone")
def finds_the_prefix_anywhere(r, expired_key):
    return by_watch(r, "".join(expired_key.partition("shop:timer:basket:")[1:]))


@wrong("events.collect", "empty string", rule="an abandoned basket is collected once")
def takes_an_empty_basket_for_none(r, expired_key):
    return by_watch(r, expired_key) or None


# The client stands for the lesson's own, which is not the one that the check passes in.
COLLECT = fakeredis.FakeRedis(decode_responses=True).register_script("""
if redis.call('EXISTS', KEYS[1]) == 0 then return redis.call('GETDEL', KEYS[2]) end""")


@right("events.collect")
def registers_its_script_above(r, expired_key):
    return (basket := basket_of(expired_key)) and COLLECT([expired_key, basket])


@wrong("events.collect", "should be '2 mugs'", rule="an abandoned basket is collected once")
def takes_zero_for_false(r, expired_key):
    script = """
    if redis.call('EXISTS', KEYS[1]) then return false end
    return redis.call('GETDEL', KEYS[2])"""
    return r.eval(script, 2, expired_key, basket_of(expired_key))


@wrong("events.collect", "her new basket was removed", rule="a basket in use is never taken")
def watches_once(r, expired_key):
    if not (basket := basket_of(expired_key)):
        return None
    with r.pipeline() as pipe:
        pipe.watch(expired_key, basket)
        while not r.exists(expired_key):
            pipe.multi()
            pipe.getdel(basket)
            with suppress(redis.WatchError):
                return pipe.execute()[0]


@wrong("events.collect", "her new basket was removed", rule="a basket in use is never taken")
def takes_a_lock_that_the_shopper_does_not(r, expired_key):
    for _ in range(3):
        if r.set("shop:lock", 1, nx=True, ex=5):
            break
        time.sleep(0.01)
    contents = looks_and_then_takes(r, expired_key)
    r.delete("shop:lock")
    return contents


@wrong("events.collect", "her new timer was removed", rule="a basket in use is never taken")
def tidies_the_timer_away(r, expired_key):
    if (contents := by_watch(r, expired_key)) is not None:
        r.delete(expired_key)
    return contents


@right("events.flags")
def writes_the_union(r, needed):
    current = set(r.config_get(SETTING)[SETTING].replace("A", "g$lshzxetd"))
    wanted = current | set(needed.replace("A", "g$lshzxetd"))
    if wanted != current:
        unseen = {"n"} if current >= set("g$lshzxetd") else set()
        r.config_set(SETTING, "".join(wanted | unseen))


@wrong("events.flags", "hidden `n`", rule="a hidden flag is kept")
def believes_what_it_reads(r, needed):
    current = r.config_get(SETTING)[SETTING]
    if set(needed.replace("A", "g$lshzxetd")) - set(current.replace("A", "g$lshzxetd")):
        r.config_set(SETTING, current + needed)


@wrong("events.flags", "should be 'Ex'", rule="new flags join the old")
def always_adds_new_keys(r, needed):
    writes_the_union(r, needed + "n")


@wrong("events.flags", "'KlEx'", rule="new flags join the old")
def overwrites(r, needed):
    r.config_set(SETTING, needed)


@wrong("events.flags", "'KlEx'", rule="new flags join the old")
def only_if_empty(r, needed):
    if not r.config_get(SETTING)[SETTING]:
        r.config_set(SETTING, needed)


@wrong("events.flags", "'AKE' already covers", rule="nothing is set when nothing is missing")
def forgets_the_alias(r, needed):
    if set(needed) - set(current := r.config_get(SETTING)[SETTING]):
        r.config_set(SETTING, current + needed)


@wrong("events.flags", "'Em'", rule="new flags join the old")
def takes_the_alias_for_everything(r, needed):
    current = r.config_get(SETTING)[SETTING]
    if set(needed) - set(current + "g$lshzxetdmn" * ("A" in current)):
        r.config_set(SETTING, current + needed)


@wrong("events.flags", "'EA' needed", rule="new flags join the old")
def leaves_letters_out_of_the_alias(r, needed):
    current = r.config_get(SETTING)[SETTING]
    if set(needed.replace("A", "g$lshzxe")) - set(current.replace("A", "g$lshzxe")):
        r.config_set(SETTING, current + needed)


@wrong("events.flags", "does not include `n`", rule="new flags join the old")
def takes_new_keys_for_part_of_the_alias(r, needed):
    if "A" in r.config_get(SETTING)[SETTING]:
        needed = needed.replace("n", "")
    writes_the_union(r, needed)


@right("events.flags")
def the_recipe(r, needed):
    listener.ensure_flags(r, needed)


@wrong("events.flags", "'xE' already covers", rule="nothing is set when nothing is missing")
def compares_the_flags_as_strings(r, needed):
    if needed not in (current := r.config_get(SETTING)[SETTING]):
        r.config_set(SETTING, current + needed + ("n" if "A" in current else ""))
