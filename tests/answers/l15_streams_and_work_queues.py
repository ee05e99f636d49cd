import time
from contextlib import suppress

import redis

from labsupport.recipes import stream_worker
from tests.answers import right, wrong


def has_group(r, stream, group):
    return r.exists(stream) and any(g["name"] == group for g in r.xinfo_groups(stream))


@right("stream.group")
def looks_after_an_error(r, stream, group):
    try:
        r.xgroup_create(stream, group, "0-0", mkstream=True)
    except redis.ResponseError:
        if not has_group(r, stream, group):
            raise


@wrong("stream.group", "BUSYGROUP", rule="raises no error")
def looks_first(r, stream, group):
    if not has_group(r, stream, group):
        r.xgroup_create(stream, group, "0", mkstream=True)


@wrong("stream.group", "error was hidden", rule="other errors are not hidden")
def hides_every_error(r, stream, group):
    with suppress(redis.ResponseError):
        r.xgroup_create(stream, group, "0", mkstream=True)


@wrong("stream.group", "what the new group reads", rule="each new group starts at the first entry")
def starts_at_the_end(r, stream, group):
    r.xgroup_create(stream, group, mkstream=True)


@wrong("stream.group", "error was hidden", rule="other errors are not hidden")
def lets_only_wrongtype_through(r, stream, group):
    try:
        r.xgroup_create(stream, group, "0", mkstream=True)
    except redis.ResponseError as error:
        if "WRONGTYPE" in str(error):
            raise


@wrong("stream.group", "will never get it", rule="the group gets the order")
def makes_the_stream_by_emptying_it(r, stream, group):
    if not r.exists(stream):
        r.xadd(stream, {"none": ""}, maxlen=0, approximate=False)
    looks_after_an_error(r, stream, group)


right("stream.group")(stream_worker.ensure_group)


@wrong("stream.group", "should be 0, but is 1", rule="a missing stream is made empty")
def makes_the_stream_with_an_entry(r, stream, group):
    if not r.exists(stream):
        r.xadd(stream, {"none": ""})
    stream_worker.ensure_group(r, stream, group)


@wrong("stream.group", "mailers was not made", rule="each new group starts at the first entry")
def any_group_will_do(r, stream, group):
    if not (r.exists(stream) and r.xinfo_groups(stream)):
        stream_worker.ensure_group(r, stream, group)


@wrong("stream.group", "reads next", rule="an existing group is left alone")
def rewinds_the_group(r, stream, group):
    stream_worker.ensure_group(r, stream, group)
    r.xgroup_setid(stream, group, "0")


@right("stream.group")
def looks_first_and_still_catches(r, stream, group):
    if not has_group(r, stream, group):
        stream_worker.ensure_group(r, stream, group)


def new(r, stream, group, name):
    reply = r.xreadgroup(group, name, {stream: ">"}, count=1)
    return reply[0][1] if reply else []


def take(r, stream, group, name, idle_ms):
    return r.xautoclaim(stream, group, name, idle_ms, count=1)[1] or new(r, stream, group, name)


def finish(r, stream, group, entries, handle):
    for id, fields in entries:
        handle(fields)
        r.xack(stream, group, id)
    return bool(entries)


@right("stream.work")
def with_xclaim(r, stream, group, name, idle_ms, handle):
    for stale in r.xpending_range(stream, group, "-", "+", 10, idle=idle_ms):
        if entries := r.xclaim(stream, group, name, idle_ms, [stale["message_id"]]):
            return finish(r, stream, group, entries, handle)
    return finish(r, stream, group, new(r, stream, group, name), handle)


@wrong("stream.work", "jobs handled", rule="each job is handled once")
def claims_whatever_the_idle_time_has_become(r, stream, group, name, idle_ms, handle):
    ids = [p["message_id"] for p in r.xpending_range(stream, group, "-", "+", 1, idle=idle_ms)]
    entries = r.xclaim(stream, group, name, 0, ids) if ids else new(r, stream, group, name)
    return finish(r, stream, group, entries, handle)


@wrong("stream.work", "abandoned", rule="abandoned jobs come first whoever had them")
def never_claims(r, stream, group, name, idle_ms, handle):
    return finish(r, stream, group, new(r, stream, group, name), handle)


@wrong(
    "stream.work", "after `handle` raised", rule="a failed job stays pending in its worker's name"
)
def acknowledges_first(r, stream, group, name, idle_ms, handle):
    for id, fields in take(r, stream, group, name, idle_ms):
        r.xack(stream, group, id)
        handle(fields)
        return True


@wrong("stream.work", "limit of 5 minutes", rule="a job is left alone until it is idle")
def steals(r, stream, group, name, idle_ms, handle):
    return finish(r, stream, group, take(r, stream, group, name, 0), handle)


@wrong("stream.work", "it waited", rule="it does not wait for a job")
def waits_a_little(r, stream, group, name, idle_ms, handle):
    if not (entries := r.xautoclaim(stream, group, name, idle_ms, count=1)[1]):
        reply = r.xreadgroup(group, name, {stream: ">"}, count=1, block=1)
        entries = reply[0][1] if reply else []
    return finish(r, stream, group, entries, handle)


@wrong("stream.work", "1-0 idle for 4", rule="a job is left alone until it is idle")
def retries_its_own_at_once(r, stream, group, name, idle_ms, handle):
    reply = r.xreadgroup(group, name, {stream: "0"}, count=1)
    entries = (reply and reply[0][1]) or take(r, stream, group, name, idle_ms)
    return finish(r, stream, group, entries, handle)


@wrong("stream.work", "{'1-0': 'Bo'", rule="a failed job stays pending in its worker's name")
def claims_in_the_name_of_bo(r, stream, group, name, idle_ms, handle):
    entries = r.xautoclaim(stream, group, "Bo", idle_ms, count=1)[1]
    return finish(r, stream, group, entries or new(r, stream, group, name), handle)


@wrong("stream.work", "jobs handled", rule="each job is handled once")
def tries_only_one_claim(r, stream, group, name, idle_ms, handle):
    ids = [p["message_id"] for p in r.xpending_range(stream, group, "-", "+", 1, idle=idle_ms)]
    entries = ids and r.xclaim(stream, group, name, idle_ms, ids)
    return finish(r, stream, group, entries or new(r, stream, group, name), handle)


@wrong("stream.work", "pending list", rule="each call does one job")
def acknowledges_in_the_notebooks_group(r, stream, group, name, idle_ms, handle):
    return finish(r, stream, "packers", take(r, stream, group, name, idle_ms), handle)


@wrong("stream.work", "limit of 5 minutes", rule="a job is left alone until it is idle")
def claims_at_half_time(r, stream, group, name, idle_ms, handle):
    return finish(r, stream, group, take(r, stream, group, name, idle_ms // 2), handle)


@wrong("stream.work", "After Ed's call", rule="abandoned jobs come first whoever had them")
def claims_only_from_others(r, stream, group, name, idle_ms, handle):
    owners = {p["consumer"] for p in r.xpending_range(stream, group, "-", "+", 10)}
    idle_ms *= 1000 if owners == {name} else 1
    return finish(r, stream, group, take(r, stream, group, name, idle_ms), handle)


@right("stream.work")
def with_the_recipe(r, stream, group, name, idle_ms, handle):
    worker = stream_worker.Worker(r, stream, group, name, lambda job: handle(job.fields), idle_ms)
    return worker.step()


@wrong("stream.work", "has yet to read", rule="each call does one job")
def deletes_what_is_done(r, stream, group, name, idle_ms, handle):
    for id, fields in take(r, stream, group, name, idle_ms):
        handle(fields)
        r.pipeline().xack(stream, group, id).xdel(stream, id).execute()
        return True
    return False


@wrong("stream.work", "Is a `return` missing?", rule="each call does one job")
def returns_nothing(r, stream, group, name, idle_ms, handle):
    finish(r, stream, group, take(r, stream, group, name, idle_ms), handle)


@wrong("stream.work", "`handle` raised", rule="a failed job stays pending in its worker's name")
def acknowledges_in_a_finally(r, stream, group, name, idle_ms, handle):
    for id, fields in take(r, stream, group, name, idle_ms):
        try:
            handle(fields)
        finally:
            r.xack(stream, group, id)
        return True
    return False


@wrong("stream.work", "no longer pending", rule="no job is lost")
def acknowledges_first_and_takes_it_back(r, stream, group, name, idle_ms, handle):
    for id, fields in take(r, stream, group, name, idle_ms):
        r.xack(stream, group, id)
        try:
            handle(fields)
        except OSError:
            r.xclaim(stream, group, name, 0, [id], force=True)
        return True
    return False


@right("stream.credit")
def watches_a_marker(r, key, order_id, points):
    def attempt(pipe):
        if not pipe.exists(marker):
            pipe.multi()
            pipe.set(marker, 1).incrby(key, points)

    r.transaction(attempt, marker := f"shop:credited:{order_id}")


@wrong("stream.credit", "delivered again", rule="each order is credited once")
def records_then_adds(r, key, order_id, points):
    if r.sadd("shop:credited", order_id):
        r.incrby(key, points)


@wrong("stream.credit", "should be 10, but is 20", rule="each order is credited once")
def looks_then_writes_both(r, key, order_id, points):
    if not r.sismember("shop:credited", order_id):
        r.pipeline().sadd("shop:credited", order_id).incrby(key, points).execute()


@wrong("stream.credit", "every TTL had run out", rule="a late repeat adds nothing")
def forgets(r, key, order_id, points):
    script = """
    if redis.call('SET', KEYS[2], 1, 'NX', 'EX', 60) then
        redis.call('INCRBY', KEYS[1], ARGV[1])
    end"""
    r.eval(script, 2, key, f"{key}:{order_id}", points)


@right("stream.credit")
def sleeps_for_a_lock_that_it_does_not_need(r, key, order_id, points):
    script = """
    if redis.call('HSETNX', KEYS[2], ARGV[1], 1) == 1 then
        redis.call('INCRBY', KEYS[1], ARGV[2])
    end
    redis.call('DEL', KEYS[3])"""
    while not r.set(f"{key}:lock", 1, nx=True, ex=30):
        time.sleep(0.01)
    r.eval(script, 3, key, f"{key}:orders", f"{key}:lock", order_id, points)


@wrong("stream.credit", "order 100 ", rule="each order counts once")
def searches_a_string_of_ids(r, key, order_id, points):
    script = """
    if string.find(redis.call('GET', KEYS[2]) or '', ARGV[1], 1, true) then return end
    redis.call('APPEND', KEYS[2], ARGV[1] .. ',')
    redis.call('INCRBY', KEYS[1], ARGV[2])"""
    r.eval(script, 2, key, f"{key}:orders", order_id, points)


@wrong("stream.credit", "an older one", rule="a late repeat adds nothing")
def remembers_the_last_hundred(r, key, order_id, points):
    script = """
    if redis.call('LPOS', KEYS[2], ARGV[1]) then return end
    redis.call('LPUSH', KEYS[2], ARGV[1])
    redis.call('LTRIM', KEYS[2], 0, 99)
    redis.call('INCRBY', KEYS[1], ARGV[2])"""
    r.eval(script, 2, key, f"{key}:orders", order_id, points)


def add_if_new(reader, pipe, key, order_id, points):
    if not reader.sismember(f"{key}:orders", order_id):
        balance = int(reader.get(key) or 0)
        pipe.multi()
        pipe.sadd(f"{key}:orders", order_id).set(key, balance + points)


@right("stream.credit")
def watches_the_balance(r, key, order_id, points):
    r.transaction(lambda pipe: add_if_new(pipe, pipe, key, order_id, points), key)


@wrong("stream.credit", "should be 20", rule="each order is credited once")
def watches_once_above_the_loop(r, key, order_id, points):
    with r.pipeline() as pipe:
        pipe.watch(f"{key}:orders")
        while not r.sismember(f"{key}:orders", order_id):
            with suppress(redis.WatchError):
                pipe.multi()
                pipe.sadd(f"{key}:orders", order_id).incrby(key, points).execute()


@wrong("stream.credit", "key was busy", rule="a busy balance is still credited")
def gives_up_in_silence(r, key, order_id, points):
    for _ in range(5):
        with r.pipeline() as pipe, suppress(redis.WatchError):
            pipe.watch(key)
            add_if_new(pipe, pipe, key, order_id, points)
            return pipe.execute()


@wrong("stream.credit", "should be 10, but is 20", rule="each order is credited once")
def ignores_a_lock_after_three_tries(r, key, order_id, points):
    for _ in range(3):
        if r.set(f"{key}:lock", 1, nx=True, ex=5):
            break
        time.sleep(0.05)
    looks_then_writes_both(r, key, order_id, points)
    r.delete(f"{key}:lock")


@wrong("stream.credit", "should be 10, but is 20", rule="each order is credited once")
def trusts_a_lease(r, key, order_id, points):
    while not r.set(f"{key}:lock", 1, nx=True, ex=5):
        time.sleep(0.05)
    looks_then_writes_both(r, key, order_id, points)
    r.delete(f"{key}:lock")


def pair(id):
    return tuple(map(int, id.split("-")))


def pending_in(r, stream, group):
    return [entry["message_id"] for entry in r.xpending_range(stream, group, "-", "+", 100)]


def delete_finished(r, stream, groups, pending, order=pair):
    for id, _ in r.xrange(stream) if groups else []:
        if id not in pending and all(order(id) <= order(g["last-delivered-id"]) for g in groups):
            r.xdel(stream, id)


@right("stream.trim")
def one_entry_at_a_time(r, stream, order=pair):
    groups = r.xinfo_groups(stream)
    pending = [id for group in groups for id in pending_in(r, stream, group["name"])]
    delete_finished(r, stream, groups, pending, order)


@wrong("stream.trim", "before anyone had finished it", rule="an unfinished job stays")
def pending_before_positions(r, stream):
    pending = [
        id for group in r.xinfo_groups(stream) for id in pending_in(r, stream, group["name"])
    ]
    delete_finished(r, stream, r.xinfo_groups(stream), pending)


@wrong("stream.trim", "still needed", rule="only finished entries go")
def ignores_pending(r, stream):
    delete_finished(r, stream, r.xinfo_groups(stream), [])


@wrong("stream.trim", "still needed", rule="only finished entries go")
def compares_ids_as_text(r, stream):
    one_entry_at_a_time(r, stream, order=str)


@wrong("stream.trim", "130 entries", rule="a long stream is trimmed in full")
def looks_at_the_first_hundred(r, stream):
    groups = r.xinfo_groups(stream)
    pending = [id for group in groups for id in pending_in(r, stream, group["name"])]
    delete_finished(r, stream, groups, pending + [id for id, _ in r.xrange(stream)[100:]])


right("stream.trim")(stream_worker.trim)


@wrong("stream.trim", "before anyone had finished it", rule="an unfinished job stays")
def empties_a_stream_that_looks_finished(r, stream):
    groups, last = r.xinfo_groups(stream), r.xinfo_stream(stream)["last-generated-id"]
    if groups and all(g["last-delivered-id"] == last and not g["pending"] for g in groups):
        r.xtrim(stream, maxlen=0, approximate=False)
    else:
        stream_worker.trim(r, stream)


@wrong("stream.trim", "with no group", rule="only finished entries go")
def empties_a_stream_with_no_groups(r, stream):
    if not r.xinfo_groups(stream):
        r.xtrim(stream, maxlen=0, approximate=False)
    stream_worker.trim(r, stream)


@wrong("stream.trim", "9-9 should be gone", rule="only finished entries go")
def keeps_the_last_one_delivered(r, stream):
    ids = [
        r.xpending(stream, group["name"])["min"] or group["last-delivered-id"]
        for group in r.xinfo_groups(stream)
    ]
    if ids:
        r.xtrim(stream, minid=min(ids, key=pair), approximate=False)
