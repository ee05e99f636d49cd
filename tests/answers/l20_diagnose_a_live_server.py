from collections import Counter
from contextlib import suppress
from itertools import islice

import redis

from tests.answers import right, wrong

ONLY = "only matching keys with no TTL get one"
PAGES = "it goes through all the keys a page at a time"
KEPT = "a TTL set meanwhile is kept"


@right("diagnose.add_ttl")
def a_pipeline_for_each_page(r, pattern, seconds):
    cursor, changed = None, 0
    while cursor != 0:
        cursor, page = r.scan(cursor or 0, pattern, 500)
        with r.pipeline(transaction=False) as pipe:
            for key in page:
                pipe.expire(key, seconds, nx=True)
            changed += sum(pipe.execute())
    return changed


@right("diagnose.add_ttl")
def a_script_for_each_key(r, pattern, seconds):
    script = r.register_script("""
    if redis.call('TTL', KEYS[1]) ~= -1 then return 0 end
    return redis.call('EXPIRE', KEYS[1], ARGV[1])""")
    return sum(script([key], [seconds]) for key in r.scan_iter(pattern))


def expire_if_none(reader, pipe, key, seconds):
    if reader.ttl(key) == -1:
        pipe.multi()
        pipe.expire(key, seconds)


@right("diagnose.add_ttl")
def watches_each_key(r, pattern, seconds):
    def change(key):
        return sum(r.transaction(lambda pipe: expire_if_none(pipe, pipe, key, seconds), key))

    return sum(map(change, r.scan_iter(pattern, count=1000)))


@wrong("diagnose.add_ttl", "gave the cart 600 s", rule=KEPT)
def watches_once_above_the_loop(r, pattern, seconds):
    def change(key):
        with r.pipeline() as pipe:
            pipe.watch(key)
            while True:
                with suppress(redis.WatchError):
                    expire_if_none(r, pipe, key, seconds)
                    return sum(pipe.execute())

    return sum(map(change, r.scan_iter(pattern, count=1000)))


@wrong("diagnose.add_ttl", "gave the cart 600 s", rule=KEPT)
def looks_and_then_sets(r, pattern, seconds):
    keys = r.scan_iter(pattern, count=1000)
    return sum(r.expire(key, seconds) for key in keys if r.ttl(key) == -1)


@wrong("diagnose.add_ttl", "shop:cart:short should expire in 60 s", rule=ONLY)
def replaces_every_ttl(r, pattern, seconds):
    return sum(r.expire(key, seconds) for key in r.scan_iter(pattern, count=1000))


@wrong("diagnose.add_ttl", "shop:cart:long should expire", rule=ONLY)
def shortens_long_ttls_too(r, pattern, seconds):
    return sum(r.expire(key, seconds, lt=True) for key in r.scan_iter(pattern, count=1000))


@wrong("diagnose.add_ttl", "should be 2, but is 4", rule=ONLY)
def counts_every_match(r, pattern, seconds):
    return len([r.expire(key, seconds, nx=True) for key in r.scan_iter(pattern, count=1000)])


@wrong("diagnose.add_ttl", "`return` missing", rule=ONLY)
def returns_nothing(r, pattern, seconds):
    a_pipeline_for_each_page(r, pattern, seconds)


@wrong("diagnose.add_ttl", "all 2,400 keys", rule=PAGES)
def uses_keys(r, pattern, seconds):
    return sum(r.expire(key, seconds, nx=True) for key in r.keys(pattern))


@wrong("diagnose.add_ttl", "all 2,400 keys", rule=PAGES)
def scans_in_one_huge_page(r, pattern, seconds):
    return sum(r.expire(key, seconds, nx=True) for key in r.scan_iter(pattern, count=10**6))


@wrong("diagnose.add_ttl", "all 2,400 keys", rule=PAGES)
def hides_keys_in_a_script(r, pattern, seconds):
    script = """
    local changed = 0
    for _, key in ipairs(redis.call('KEYS', ARGV[1])) do
      changed = changed + redis.call('EXPIRE', key, ARGV[2], 'NX')
    end
    return changed"""
    return r.eval(script, 0, pattern, seconds)


@wrong("diagnose.add_ttl", "should be 40", rule=PAGES)
def reads_one_page(r, pattern, seconds):
    return sum(r.expire(key, seconds, nx=True) for key in r.scan(0, pattern, 20)[1])


BY_NAME = "idle connections are counted by name"
LONG = "idle for at least that long counts"
WAITING = "only those who wait for something are left out"


def idle(clients, seconds):
    return [client for client in clients if int(client["idle"]) >= seconds]


def not_waiting(clients):
    return [client for client in clients if not set(client["flags"]) & {"P", "b"}]


def names(clients):
    return Counter(client["name"] for client in clients)


@right("diagnose.suspects")
def with_a_counter(clients, seconds):
    return names(not_waiting(idle(clients, seconds)))


@wrong("diagnose.suspects", "idle=9 and seconds=60", rule=LONG)
def compares_strings(clients, seconds):
    return names(c for c in not_waiting(clients) if c["idle"] >= str(seconds))


@wrong("diagnose.suspects", "idle=60 and seconds=60", rule=LONG)
def wants_longer(clients, seconds):
    return with_a_counter(clients, seconds + 1)


@wrong("diagnose.suspects", "flags='P'", rule=WAITING)
def suspects_the_listener(clients, seconds):
    return names(idle(clients, seconds))


@wrong("diagnose.suspects", "flags='be'", rule=WAITING)
def expects_one_flag(clients, seconds):
    return names(c for c in idle(clients, seconds) if c["flags"] not in ("P", "b"))


@wrong("diagnose.suspects", "flags='x'", rule=WAITING)
def counts_only_plain_ones(clients, seconds):
    return names(c for c in idle(clients, seconds) if c["flags"] == "N")


@wrong("diagnose.suspects", "3 idle connections", rule=BY_NAME)
def skips_the_nameless(clients, seconds):
    return with_a_counter([client for client in clients if client["name"]], seconds)


@wrong("diagnose.suspects", "`return` missing", rule=BY_NAME)
def counts_and_returns_nothing(clients, seconds):
    with_a_counter(clients, seconds)


EVERY = "every member is saved and removed"
SMALL = "no step handles more than 2000 members"
LOST = "no member is lost"


def in_batches(members, size=500):
    members = iter(members)
    while batch := list(islice(members, size)):
        yield batch


@right("diagnose.archive")
def scans_saves_and_removes(r, key, save):
    for batch in in_batches(r.sscan_iter(key, count=500)):
        save(batch)
        r.srem(key, *batch)


@right("diagnose.archive")
def sets_it_aside_and_can_resume(r, key, save):
    aside = f"{key}:archiving"
    while r.exists(aside) or (r.exists(key) and r.rename(key, aside)):
        for batch in in_batches(r.sscan_iter(aside, count=1000)):
            save(batch)
        r.unlink(aside)


def save_all(r, key, save):
    for batch in in_batches(r.sscan_iter(key, count=1000)):
        save(batch)


@right("diagnose.archive")
def unlinks_if_nobody_came(r, key, save):
    def attempt(pipe):
        save_all(r, key, save)
        pipe.multi()
        pipe.unlink(key)

    r.transaction(attempt, key)


@wrong("diagnose.archive", "neither saved nor in the set", rule=LOST)
def archive_watching_once(r, key, save):
    with r.pipeline() as pipe:
        pipe.watch(key)
        while True:
            with suppress(redis.WatchError):
                save_all(r, key, save)
                pipe.multi()
                return pipe.unlink(key).execute()


@wrong("diagnose.archive", "neither saved nor in the set", rule=LOST)
def scans_and_then_unlinks(r, key, save):
    save_all(r, key, save)
    r.unlink(key)


@wrong("diagnose.archive", "ana is neither", rule=LOST)
def pops_and_puts_back_on_an_error(r, key, save):
    while batch := r.spop(key, 1000):
        try:
            save(batch)
        except OSError:
            r.sadd(key, *batch)
            raise


@wrong("diagnose.archive", "ana is neither", rule=LOST)
def sets_it_aside_and_cannot_resume(r, key, save):
    if r.exists(key):
        r.rename(key, f"{key}:archiving")
        scans_saves_and_removes(r, f"{key}:archiving", save)


@wrong("diagnose.archive", "save raised", rule="a batch that failed to save is not lost")
def removes_in_finally(r, key, save):
    while batch := r.srandmember(key, 1000):
        try:
            save(batch)
        finally:
            r.srem(key, *batch)


@wrong("diagnose.archive", "one SMEMBERS", rule=SMALL)
def reads_it_whole(r, key, save):
    for batch in in_batches(r.smembers(key)):
        save(batch)
        r.srem(key, *batch)


@wrong("diagnose.archive", "one DEL", rule=SMALL)
def ends_with_del(r, key, save):
    aside = f"{key}:archiving"
    while r.exists(aside) or (r.exists(key) and r.rename(key, aside)):
        save_all(r, aside, save)
        r.delete(aside)


@wrong("diagnose.archive", "4,500 members at once", rule=SMALL)
def scans_into_one_batch(r, key, save):
    if members := list(r.sscan_iter(key, count=1000)):
        save(members)
        r.srem(key, *members)


@wrong("diagnose.archive", "should be 4500, but is 1000", rule=EVERY)
def does_one_batch(r, key, save):
    if batch := r.srandmember(key, 1000):
        save(batch)
        r.srem(key, *batch)


@wrong("diagnose.archive", "left in Redis", rule=EVERY)
def saves_and_removes_nothing(r, key, save):
    save_all(r, key, save)
