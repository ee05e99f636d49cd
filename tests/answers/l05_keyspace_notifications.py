import re

from tests.answers import right, wrong

SETTING = "notify-keyspace-events"


@right("events.parse")
def by_regex(channel, data):
    kind, db, rest = re.fullmatch(r"__key(space|event)@(\d+)__:(.*)", channel, re.S).groups()
    return [int(db), *((rest, data) if kind == "space" else (data, rest))]


@wrong("events.parse", "shop:stock:mug")
def splits_at_every_colon(channel, data):
    head, tail = channel.split(":")[:2]
    return (int(head[11:-2]), *((tail, data) if "space" in head else (data, tail)))


@wrong("events.parse", "@10")
def one_digit(channel, data):
    return (int(channel[11]), *by_regex(channel, data)[1:])


@wrong("events.parse", "shop:__keyspace")
def splits_at_the_last_marker(channel, data):
    tail = channel.split("__:")[-1]
    db = by_regex(channel, data)[0]
    return (db, tail, data) if channel.startswith("__keyspace") else (db, data, tail)


@wrong("events.parse", "lines")
def a_dot_stops_at_a_newline(channel, data):
    return by_regex(re.match(".*", channel)[0], data)


@wrong("events.parse", "tea for two")
def trims_the_key(channel, data):
    return by_regex(channel.strip(), data)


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


@wrong("events.subscribe", "database 10")
def database_0(r):
    return subscribed(r, "__keyevent@0__:expired", "__keyspace@0__:shop:stock:*")


@wrong("events.subscribe", "did not hear")
def subscribe_takes_no_pattern(r):
    pubsub = r.pubsub()
    pubsub.subscribe("__keyevent@*__:expired", "__keyspace@*__:shop:stock:*")
    return pubsub


@wrong("events.subscribe", "also heard")
def everything(r):
    return subscribed(r, "__key*")


@wrong("events.subscribe", "shop:coupons:expired")
def any_channel_that_ends_in_expired(r):
    return subscribed(r, "*:expired", "__keyspace@*__:shop:stock:*")


@wrong("events.subscribe", "returned None")
def returns_what_psubscribe_does(r):
    return r.pubsub().psubscribe("__keyevent@*__:expired", "__keyspace@*__:shop:stock:*")


@right("events.flags")
def writes_the_union(r, needed):
    current = set(r.config_get(SETTING)[SETTING].replace("A", "g$lshzxetd"))
    wanted = current | set(needed.replace("A", "g$lshzxetd"))
    if wanted != current:
        unseen = {"n"} if current >= set("g$lshzxetd") else set()
        r.config_set(SETTING, "".join(wanted | unseen))


@wrong("events.flags", "hidden `n`")
def believes_what_it_reads(r, needed):
    current = r.config_get(SETTING)[SETTING]
    if set(needed.replace("A", "g$lshzxetd")) - set(current.replace("A", "g$lshzxetd")):
        r.config_set(SETTING, current + needed)


@wrong("events.flags", "should be 'Ex'")
def always_adds_new_keys(r, needed):
    writes_the_union(r, needed + "n")


@wrong("events.flags", "'KlEx'")
def overwrites(r, needed):
    r.config_set(SETTING, needed)


@wrong("events.flags", "'KlEx'")
def only_if_empty(r, needed):
    if not r.config_get(SETTING)[SETTING]:
        r.config_set(SETTING, needed)


@wrong("events.flags", "'AKE' already covers")
def forgets_the_alias(r, needed):
    if set(needed) - set(current := r.config_get(SETTING)[SETTING]):
        r.config_set(SETTING, current + needed)


@wrong("events.flags", "'Em'")
def takes_the_alias_for_everything(r, needed):
    current = r.config_get(SETTING)[SETTING]
    if set(needed) - set(current + "g$lshzxetdmn" * ("A" in current)):
        r.config_set(SETTING, current + needed)


@wrong("events.flags", "'EA' needed")
def leaves_letters_out_of_the_alias(r, needed):
    current = r.config_get(SETTING)[SETTING]
    if set(needed.replace("A", "g$lshzxe")) - set(current.replace("A", "g$lshzxe")):
        r.config_set(SETTING, current + needed)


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


@wrong("events.collect", "timer exists again")
def ignores_the_timer(r, expired_key):
    return (basket := basket_of(expired_key)) and r.getdel(basket)


@wrong("events.collect", "Ana came back")
def looks_and_then_takes(r, expired_key):
    return None if r.exists(expired_key) else ignores_the_timer(r, expired_key)


@wrong("events.collect", "both listeners")
def watches_only_the_timer(r, expired_key):
    def attempt(pipe):
        if not pipe.exists(expired_key):
            contents = pipe.get(basket)
            pipe.multi()
            pipe.delete(basket)
            return contents

    if basket := basket_of(expired_key):
        return r.transaction(attempt, expired_key, value_from_callable=True)


@wrong("events.collect", "shop:timer:login:ana")
def any_key_will_do(r, expired_key):
    return by_watch(r, "shop:timer:basket:" + expired_key.split(":", 3)[-1])


@wrong("events.collect", "shop:old:")
def finds_the_prefix_anywhere(r, expired_key):
    return by_watch(r, "".join(expired_key.partition("shop:timer:basket:")[1:]))


@wrong("events.collect", "empty string")
def takes_an_empty_basket_for_none(r, expired_key):
    return by_watch(r, expired_key) or None


@wrong("events.parse", "shop:__keyspace")
def removes_the_prefix_everywhere(channel, data):
    prefix = channel.partition(":")[0] + ":"
    return by_regex(prefix + channel.replace(prefix, ""), data)


@wrong("events.subscribe", "evicted")
def a_loose_event(r):
    return subscribed(r, "__keyspace@*__:shop:stock:*", "__keyevent@*__:e*d")


@wrong("events.subscribe", "`shop:stock:`")
def wants_more_than_the_prefix(r):
    return subscribed(r, "__keyspace@*__:shop:stock:?*", "__keyevent@*__:expired")


@wrong("events.flags", "does not include `n`")
def takes_new_keys_for_part_of_the_alias(r, needed):
    if "A" in r.config_get(SETTING)[SETTING]:
        needed = needed.replace("n", "")
    writes_the_union(r, needed)
