import json
import os
import time
import uuid
from contextlib import suppress
from itertools import count, repeat

import redis

from labsupport.recipes import cache
from tests.answers import right, rules_out, wrong
from tests.answers.l10_bitmaps import after_ten_tries, watching_once

rules_out("cache.fetch", "counter")  # "No key is ever without a TTL."


@right("cache.remember")
def in_a_hash(r, key, load, ttl, missing_ttl):
    if fields := r.hgetall(key):
        return json.loads(fields["json"])
    value = load()
    seconds = missing_ttl if value is None else ttl
    r.pipeline().hset(key, "json", json.dumps(value)).expire(key, seconds).execute()
    return value


@wrong("cache.remember", "three reads of None", rule="every answer is remembered")
def decodes_before_deciding(r, key, load, ttl, missing_ttl):
    if (value := json.loads(r.get(key) or "null")) is None:
        value = load()
        r.set(key, json.dumps(value), ex=missing_ttl if value is None else ttl)
    return value


@wrong("cache.remember", "should expire in 300 s", rule="only none has the missing TTL")
def empty_counts_as_missing(r, key, load, ttl, missing_ttl):
    if text := r.get(key):
        return json.loads(text)
    r.set(key, json.dumps(value := load()), ex=ttl if value else missing_ttl)
    return value


@wrong("cache.remember", "no TTL", rule="the key never lacks a TTL")
def set_then_expire(r, key, load, ttl, missing_ttl):
    if text := r.get(key):
        return json.loads(text)
    r.set(key, json.dumps(value := load()))
    r.expire(key, missing_ttl if value is None else ttl)
    return value


@wrong("cache.remember", "restarted the TTL", rule="a hit does not extend the TTL")
def renews_on_a_hit(r, key, load, ttl, missing_ttl):
    value = json.loads(text) if (text := r.get(key)) else load()
    r.set(key, json.dumps(value), ex=missing_ttl if value is None else ttl)
    return value


@wrong("cache.remember", rule="raises no error")
def exists_then_get(r, key, load, ttl, missing_ttl):
    if r.exists(key):
        return json.loads(r.get(key))
    r.set(key, json.dumps(value := load()), ex=missing_ttl if value is None else ttl)
    return value


@wrong("cache.remember", "TypeError", rule="raises no error")
def reads_back_what_it_stored(r, key, load, ttl, missing_ttl):
    if text := r.get(key):
        return json.loads(text)
    r.set(key, json.dumps(value := load()), ex=missing_ttl if value is None else ttl)
    return json.loads(r.get(key))


@wrong("cache.remember", "more than 30 s", rule="the TTL is never too long")
def shortens_the_ttl_afterwards(r, key, load, ttl, missing_ttl):
    if (value := in_a_hash(r, key, load, ttl, max(ttl, missing_ttl))) is None:
        r.expire(key, missing_ttl, lt=True)
    return value


@wrong("cache.remember", "not told", rule="an error is not a missing row")
def takes_an_error_for_a_missing_row(r, key, load, ttl, missing_ttl):
    try:
        return in_a_hash(r, key, load, ttl, missing_ttl)
    except Exception:
        return None


@wrong(
    "cache.remember", "KeyError, and the caller was not told", rule="an error is not a missing row"
)
def takes_a_key_error_for_a_missing_row(r, key, load, ttl, missing_ttl):
    try:
        return in_a_hash(r, key, load, ttl, missing_ttl)
    except KeyError:
        return None


@wrong("cache.remember", "should expire in 90 s", rule="only none has the missing TTL")
def takes_the_shorter_ttl_for_none(r, key, load, ttl, missing_ttl):
    return in_a_hash(r, key, load, ttl, min(ttl, missing_ttl))


@wrong("cache.remember", "`load` gives 'missing'", rule="every answer is remembered")
def a_word_stands_for_none(r, key, load, ttl, missing_ttl):
    if text := r.get(key):
        return None if text == '"missing"' else json.loads(text)
    value = load()
    stored, seconds = ("missing", missing_ttl) if value is None else (value, ttl)
    r.set(key, json.dumps(stored), ex=seconds)
    return value


@right("cache.change")
def deletes_twice(r, key, value, save):
    r.unlink(key)
    try:
        save(value)
    finally:
        r.unlink(key)


@wrong("cache.change", 'the cache has "York"', rule="a read may come at any moment")
def deletes_first(r, key, value, save):
    r.delete(key)
    save(value)


@wrong("cache.change", "when both have finished", rule="the cache agrees with the database")
def writes_through(r, key, value, save):
    save(value)
    r.set(key, json.dumps(value), ex=300)


@wrong("cache.change", "has failed", rule="a failed save is not cached")
def caches_first(r, key, value, save):
    r.set(key, json.dumps(value), ex=300)
    save(value)


@wrong("cache.change", 'the cache has "York"', rule="a read may come at any moment")
def deletes_only_what_was_cached(r, key, value, save):
    cached = r.exists(key)
    save(value)
    if cached:
        r.delete(key)


@wrong("cache.change", "with Hull cached", rule="the value is saved once")
def trusts_the_cache(r, key, value, save):
    if r.get(key) != json.dumps(value):
        deletes_twice(r, key, value, save)


def store_if_ours(r, key, marker, text, ttl):
    with r.pipeline() as pipe:
        pipe.watch(key)
        if pipe.get(key) == marker:
            pipe.multi()
            pipe.set(key, text, ex=ttl)
            try:
                pipe.execute()
            except redis.WatchError:
                return


def with_marker(r, key, load, ttl, marker, store=store_if_ours, lease=5, naps=None):
    for nap in naps or repeat(0.02):
        text = r.get(key)
        if text is None and r.set(key, mine := marker(), nx=True, ex=lease):
            store(r, key, mine, json.dumps(value := load()), ttl)
            return value
        if text and not text.startswith("loading"):
            return json.loads(text)
        if nap:
            time.sleep(nap)
    return load()


def unique():
    return f"loading {uuid.uuid4()}"


@right("cache.fetch")
def stores_with_watch(r, key, load, ttl):
    return with_marker(r, key, load, ttl, unique)


@right("cache.fetch")
def claims_before_it_looks(r, key, load, ttl):
    while text := r.set(key, marker := unique(), nx=True, ex=10, get=True):
        if not text.startswith("loading"):
            return json.loads(text)
        time.sleep(0.02)
    store_if_ours(r, key, marker, json.dumps(value := load()), ttl)
    return value


@right("cache.fetch")
def stores_with_a_transaction(r, key, load, ttl):
    def store(r, key, marker, text, ttl):
        def attempt(pipe):
            if pipe.get(key) == marker:
                pipe.multi()
                pipe.set(key, text, ex=ttl)

        r.transaction(attempt, key)

    return with_marker(r, key, load, ttl, unique, store)


@wrong("cache.fetch", "loaded too", rule="there is one load")
def tires_of_waiting(r, key, load, ttl):
    return with_marker(r, key, load, ttl, unique, naps=[0.02] * 20)


@wrong("cache.fetch", "never ends", rule="every value is cached")
def takes_a_value_for_a_marker(r, key, load, ttl):
    while "loading" in (r.get(key) or ""):
        time.sleep(0.02)
    return stores_with_watch(r, key, load, ttl)


@wrong("cache.fetch", "floods Redis", rule="a waiter sleeps for as long as it takes")
def never_naps(r, key, load, ttl):
    return with_marker(r, key, load, ttl, unique, naps=repeat(0))


@wrong("cache.fetch", "number of loads", rule="there is one load")
def plain_cache_aside(r, key, load, ttl):
    return in_a_hash(r, key, load, ttl, ttl)


@wrong("cache.fetch", "York", rule="no old value is stored")
def under_a_separate_lock(r, key, load, ttl):
    with r.lock(f"{key}:lock", timeout=5, raise_on_release_error=False):
        return in_a_hash(r, key, load, ttl, ttl)


@wrong("cache.fetch", "York", rule="no old value is stored")
def one_marker_for_all(r, key, load, ttl):
    return with_marker(r, key, load, ttl, lambda: "loading")


@wrong("cache.fetch", "York", rule="no old value is stored")
def looks_and_then_stores(r, key, load, ttl):
    def store(r, key, marker, text, ttl):
        if r.get(key) == marker:
            r.set(key, text, ex=ttl)

    return with_marker(r, key, load, ttl, unique, store)


@wrong("cache.fetch", "more than 10 s", rule="a marker is unique and expires soon")
def marker_lasts_the_whole_ttl(r, key, load, ttl):
    return with_marker(r, key, load, ttl, unique, lease=ttl)


@wrong("cache.fetch", "another reader's marker", rule="a late loader leaves the next one alone")
def deletes_whatever_took_its_place(r, key, load, ttl):
    def store(r, key, marker, text, ttl):
        store_if_ours(r, key, marker, text, ttl)
        if r.get(key) != text:
            r.delete(key)

    return with_marker(r, key, load, ttl, unique, store)


@wrong(
    "cache.fetch",
    "should expire in 3600 s",
    rule="a value gets its TTL and a hit leaves that alone",
)
def always_five_minutes(r, key, load, ttl):
    return stores_with_watch(r, key, load, 300)


@right("cache.fetch")
def starts_again_when_overtaken(r, key, load, ttl):
    script = """
    return redis.call('GET', KEYS[1]) == ARGV[1]
        and redis.call('SET', KEYS[1], ARGV[2], 'EX', ARGV[3])"""
    while True:
        text = r.set(key, marker := unique(), nx=True, ex=10, get=True)
        if text is None:
            if r.eval(script, 1, key, marker, json.dumps(value := load()), ttl):
                return value
        elif text.startswith("loading"):
            time.sleep(0.02)
        else:
            return json.loads(text)


@wrong("cache.fetch", "too short", rule="raises no error")
def refuses_the_shortest_ttl(r, key, load, ttl_seconds):
    if ttl_seconds <= 1:
        raise ValueError("the TTL is too short")
    return cache.fetch(r, key, load, ttl_seconds)


@right("cache.remember")
def counts_its_hits(r, key, *args):
    r.hincrby("shop:stats", "hits" if r.exists(key) else "misses")
    return in_a_hash(r, key, *args)


@wrong("cache.change", "has failed", rule="a failed save is not cached")
def puts_back_an_old_value_for_ever(r, key, value, save):
    old = r.getdel(key)
    try:
        deletes_twice(r, key, value, save)
    except Exception:
        r.set(key, old)
        raise


@wrong("cache.change", "what `save` was given", rule="the value is saved once")
def saves_twice(r, key, value, save):
    save(value)
    deletes_twice(r, key, value, save)


@wrong("cache.change", "when both have finished", rule="the cache agrees with the database")
def writes_through_after_ten_tries(r, *args):
    after_ten_tries(r, writes_through, *args)


NUMBERS = count()


@wrong("cache.fetch", "two machines", rule="a marker is unique and expires soon")
def a_marker_from_the_process(r, key, load, ttl):
    return with_marker(r, key, load, ttl, lambda: f"loading {os.getpid()} {next(NUMBERS)}")


@wrong("cache.fetch", "two machines", rule="a marker is unique and expires soon")
def a_marker_from_the_clock(r, key, load, ttl):
    return with_marker(r, key, load, ttl, lambda: f"loading {time.time_ns()}")


@wrong("cache.fetch", "restarted the TTL", rule="a value gets its TTL and a hit leaves that alone")
def a_hit_renews_the_ttl(r, key, load, ttl):
    if not (r.get(key) or "loading").startswith("loading"):
        r.expire(key, ttl)
    return claims_before_it_looks(r, key, load, ttl)


@wrong("cache.fetch", "gave up within 9 s", rule="a waiter sleeps for as long as it takes")
def waits_for_two_seconds(r, key, load, ttl):
    return cache.fetch(r, key, load, ttl, wait_ms=2000)


@wrong("cache.fetch", "loaded too", rule="there is one load")
def loads_after_ten_tries(r, *args):
    return after_ten_tries(r, plain_cache_aside, *args)


right("cache.fetch")(cache.fetch)


@wrong("cache.remember", "the first read returned None", rule="every answer is remembered")
def returns_only_a_hit(r, key, load, ttl, missing_ttl):
    if text := r.get(key):
        return json.loads(text)
    r.set(key, json.dumps(value := load()), ex=missing_ttl if value is None else ttl)


@right("cache.remember")
def an_empty_string_stands_for_none(r, key, load, ttl, missing_ttl):
    if (text := r.get(key)) is not None:
        return json.loads(text) if text else None
    if (value := load()) is None:
        r.set(key, "", ex=missing_ttl, nx=True)
    else:
        r.set(key, json.dumps(value), ex=ttl, nx=True)
    return value


@right("cache.remember")
def loads_while_watching(r, key, load, ttl, missing_ttl):
    def attempt(pipe):
        if text := pipe.get(key):
            return json.loads(text)
        value = load()
        pipe.multi()
        pipe.set(key, json.dumps(value), ex=missing_ttl if value is None else ttl)
        return value

    return r.transaction(attempt, key, value_from_callable=True)


@right("cache.change")
def expires_it_at_once(r, key, value, save):
    save(value)
    r.expire(key, 0)


@wrong("cache.change", "when both have finished", rule="the cache agrees with the database")
def updates_only_what_is_cached(r, key, value, save):
    save(value)
    r.set(key, json.dumps(value), xx=True, keepttl=True)


@wrong("cache.change", 'the cache has "York"', rule="a read may come at any moment")
def writes_through_while_watching(r, key, value, save):
    with r.pipeline() as pipe:
        pipe.watch(key)
        save(value)
        pipe.multi()
        with suppress(redis.WatchError):
            pipe.set(key, json.dumps(value), ex=300).execute()


@wrong("cache.fetch", "goes on saying York", rule="no old value is stored")
def stores_if_the_key_exists(r, key, load, ttl):
    return with_marker(
        r, key, load, ttl, unique, lambda r, key, _, text, ttl: r.set(key, text, xx=True, ex=ttl)
    )


@wrong("cache.fetch", "has no TTL", rule="no key lacks a TTL")
def a_marker_and_then_its_lease(r, key, load, ttl):
    while not r.set(key, marker := unique(), nx=True):
        if (text := r.get(key)) and not text.startswith("loading"):
            return json.loads(text)
        time.sleep(0.02)
    r.expire(key, 10)
    store_if_ours(r, key, marker, json.dumps(value := load()), ttl)
    return value


@wrong("cache.fetch", "loaded too", rule="there is one load")
def claims_watching_once(r, key, load, ttl):
    def claim(r, pipe):
        if (text := r.get(key)) is None:
            pipe.multi()
            pipe.set(key, marker, ex=10)
        return text

    marker = unique()
    text = watching_once(r, claim, key)
    while text and text.startswith("loading"):
        time.sleep(0.02)
        text = r.set(key, marker, nx=True, ex=10, get=True)
    if text:
        return json.loads(text)
    store_if_ours(r, key, marker, json.dumps(value := load()), ttl)
    return value
