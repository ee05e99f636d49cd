import itertools
import math
import os
import random
import threading
import time
import uuid
from contextlib import suppress
from datetime import datetime
from hashlib import sha256

import redis

from labsupport.lab import running
from labsupport.recipes import lock
from tests.answers import right, rules_out, wrong

rules_out("lock.acquire", "counter")  # "Otherwise change nothing and return None."


# Three faulty shapes, which the answers of lessons 07 and 08 take too.


def after_ten_tries(r, function, *args):
    """Under a lock, or without it if it is slow to come."""
    for _ in range(10):
        if r.set("shop:my-lock", 1, nx=True, ex=5):
            break
        time.sleep(0.05)
    try:
        return function(r, *args)
    finally:
        r.delete("shop:my-lock")


def watching_once(r, attempt, *keys):
    """Like `r.transaction`, but WATCH is above the loop, so the second try is unguarded."""
    with r.pipeline() as pipe:
        pipe.watch(*keys)
        while True:
            with suppress(redis.WatchError):
                result = attempt(pipe)
                pipe.execute()
                return result


def watching_five_times(r, attempt, *keys):
    """Like `r.transaction`, but it tires, and then says no."""
    for _ in range(5):
        with suppress(redis.WatchError), r.pipeline() as pipe:
            pipe.watch(*keys)
            result = attempt(pipe)
            pipe.execute()
            return result
    return False


@right("lock.acquire")
def set_nx_px(r, key, lease_ms):
    token = uuid.uuid4().hex
    return token if r.set(key, token, nx=True, px=lease_ms) else None


@right("lock.acquire")
def numbered_by_a_script(r, key, lease_ms):
    script = """
    if redis.call('EXISTS', KEYS[1]) == 1 then return false end
    local token = tostring(redis.call('INCR', KEYS[2]))
    redis.call('SET', KEYS[1], token, 'PX', ARGV[1])
    return token"""
    return r.register_script(script)([key, f"{key}:count"], [lease_ms])


@right("lock.acquire")
def acquire_watching(r, key, lease_ms):
    def attempt(pipe):
        if not pipe.exists(key):
            pipe.multi()
            pipe.psetex(key, lease_ms, token := uuid.uuid4().hex)
            return token

    return r.transaction(attempt, key, value_from_callable=True)


@wrong("lock.acquire", "no TTL", rule="the key never lacks a TTL")
def setnx_then_expire(r, key, lease_ms):
    if r.setnx(key, token := uuid.uuid4().hex):
        r.pexpire(key, lease_ms)
        return token


@wrong(
    "lock.acquire", "a refused call changed", rule="a loser gets none at once and changes nothing"
)
def setnx_and_expire_in_multi(r, key, lease_ms):
    token = uuid.uuid4().hex
    return token if r.pipeline().setnx(key, token).pexpire(key, lease_ms).execute()[0] else None


@wrong("lock.acquire", "both hold", rule="there is one holder")
def exists_then_set(r, key, lease_ms):
    if not r.exists(key):
        r.set(key, token := uuid.uuid4().hex, px=lease_ms)
        return token


@wrong("lock.acquire", "same token", rule="no two holders can have one token")
def thread_id_as_token(r, key, lease_ms):
    token = str(threading.get_ident())
    return token if r.set(key, token, nx=True, px=lease_ms) else None


@wrong("lock.acquire", "not in 21 s", rule="the winner gets a token and a lease")
def rounds_up_to_seconds(r, key, lease_ms):
    return set_nx_px(r, key, math.ceil(lease_ms / 1000) * 1000)


@wrong("lock.acquire", "should not wait", rule="a loser gets none at once and changes nothing")
def waits(r, key, lease_ms):
    while not (token := set_nx_px(r, key, lease_ms)):
        time.sleep(0.1)
    return token


@wrong("lock.acquire", "not False", rule="a loser gets none at once and changes nothing")
def false_for_a_loser(r, key, lease_ms):
    return set_nx_px(r, key, lease_ms) or False


@wrong("lock.acquire", "and not 60 s", rule="the key never lacks a TTL")
def shortens_the_lease_afterwards(r, key, lease_ms):
    if token := set_nx_px(r, key, lease_ms * 1000):
        r.pexpire(key, lease_ms)
    return token


@wrong("lock.acquire", "lost the lock", rule="the next holder is left alone")
def stores_the_token_afterwards(r, key, lease_ms):
    if r.set(key, "taken", nx=True, px=lease_ms):
        r.set(key, token := uuid.uuid4().hex, px=lease_ms)
        return token


def if_holder(r, key, token, *command):
    with r.pipeline() as pipe:
        pipe.watch(key)
        if pipe.get(key) != token:
            return False
        pipe.multi()
        pipe.execute_command(*command)
        try:
            return bool(pipe.execute()[0])
        except redis.WatchError:
            return False


@right("lock.release")
def release_watching(r, key, token):
    return if_holder(r, key, token, "DEL", key)


@wrong("lock.release", "Bo's lock was deleted", rule="the next holder is left alone")
def get_then_del(r, key, token):
    return r.get(key) == token and r.delete(key) == 1


@wrong("lock.release", "Ana's lock was deleted", rule="only the holder releases")
def plain_del(r, key, token):
    r.delete(key)
    return False


@wrong("lock.release", "lock was deleted", rule="the holder is left alone")
def getdel_and_put_back(r, key, token):
    left, holder = r.pipeline().pttl(key).getdel(key).execute()
    if holder not in (None, token):
        r.set(key, holder, px=left, nx=True)
    return holder == token


@wrong("lock.release", "told True", rule="it says whether it deleted")
def reports_what_it_saw_earlier(r, key, token):
    held = r.get(key) == token
    release_watching(r, key, token)
    return held


@wrong("lock.release", "no TTL", rule="the key never lacks a TTL")
def stops_the_clock_first(r, key, token):
    return if_holder(r, key, token, "PERSIST", key) and r.delete(key) == 1


@right("lock.renew")
def renew_watching(r, key, token, lease_ms):
    return if_holder(r, key, token, "PEXPIRE", key, lease_ms)


@wrong("lock.renew", "Bo's lease was changed", rule="the next holder is left alone")
def get_then_expire(r, key, token, lease_ms):
    return r.get(key) == token and r.pexpire(key, lease_ms)


@wrong("lock.renew", "came back", rule="only an expiry ends the lock")
def get_then_set(r, key, token, lease_ms):
    return r.get(key) == token and r.set(key, token, px=lease_ms)


@wrong("lock.renew", "should expire in 60 s", rule="the new lease runs from now")
def adds_to_the_lease(r, key, token, lease_ms):
    return renew_watching(r, key, token, r.pttl(key) + lease_ms)


@wrong("lock.renew", "should be False", rule="a late renewal says so")
def ignores_the_outcome(r, key, token, lease_ms):
    held = r.get(key) == token
    renew_watching(r, key, token, lease_ms)
    return held


@wrong("lock.renew", "cut short", rule="the new lease runs from now")
def renews_in_whole_seconds(r, key, token, lease_ms):
    return if_holder(r, key, token, "EXPIRE", key, lease_ms // 1000)


@right("lock.fence")
def fence_watching(r, key, fence, value):
    def attempt(pipe):
        if fence < int(pipe.hget(key, "fence") or 0):
            return False
        pipe.multi()
        pipe.hset(key, "fence", fence).hset(key, "value", value)
        return True

    return r.transaction(attempt, key, value_from_callable=True)


@wrong("lock.fence", "fence 7 overwrote", rule="the highest fence stands")
def compare_then_write(r, key, fence, value):
    if accepted := fence >= int(r.hget(key, "fence") or 0):
        r.hset(key, mapping={"fence": fence, "value": value})
    return accepted


@wrong("lock.fence", "fence 9 after fence 9", rule="a write is stored unless its fence is lower")
def refuses_the_same_holder(r, key, fence, value):
    return r.hget(key, "fence") != str(fence) and fence_watching(r, key, fence, value)


@wrong("lock.fence", "fence 10 after fence 9", rule="a write is stored unless its fence is lower")
def compares_text(r, key, fence, value):
    script = """
    if ARGV[1] < (redis.call('HGET', KEYS[1], 'fence') or '0') then return 0 end
    redis.call('HSET', KEYS[1], 'fence', ARGV[1], 'value', ARGV[2])
    return 1"""
    return r.eval(script, 1, key, fence, value)


@wrong("lock.acquire", "20 ms lasts longer", rule="the winner gets a token and a lease")
def has_a_shortest_lease(r, key, lease_ms):
    return set_nx_px(r, key, max(lease_ms, 100))


@wrong("lock.acquire", "same token", rule="no two holders can have one token")
def one_of_a_thousand_tokens(r, key, lease_ms):
    token = str(uuid.uuid4().int % 1000)
    return token if r.set(key, token, nx=True, px=lease_ms) else None


@wrong("lock.acquire", "just before it expired", rule="a lock is held until its lease ends")
def reads_a_ttl_of_0_as_free(r, key, lease_ms):
    script = """
    if redis.call('TTL', KEYS[1]) > 0 then return false end
    redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
    return ARGV[1]"""
    return r.eval(script, 1, key, uuid.uuid4().hex, lease_ms)


@right("lock.release")
def backs_off_while_two_leases_lapse(r, key, token):
    def attempt(pipe):
        held = pipe.get(key) == token
        pipe.multi()
        if held:
            pipe.delete(key)

    return r.transaction(attempt, key, watch_delay=0.01) == [1]


@wrong("lock.release", "just in time", rule="the holder's lock is deleted")
def leaves_a_lease_that_is_nearly_over(r, key, token):
    return r.pttl(key) > 100 and release_watching(r, key, token)


@wrong("lock.release", "still there", rule="the holder's lock is deleted")
def expires_in_a_millisecond(r, key, token):
    return if_holder(r, key, token, "PEXPIRE", key, 1)


@right("lock.acquire")
def acquire_with_a_back_off(r, key, lease_ms):
    def attempt(pipe):
        if not pipe.exists(key):
            pipe.multi()
            pipe.set(key, token := uuid.uuid4().hex).pexpire(key, lease_ms)
            return token

    return r.transaction(attempt, key, value_from_callable=True, watch_delay=0.01)


@wrong("lock.acquire", "with no lease", rule="a lock is held until its lease ends")
def takes_a_lock_that_has_no_ttl(r, key, lease_ms):
    script = """
    if redis.call('PTTL', KEYS[1]) >= 0 then return false end
    redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
    return ARGV[1]"""
    return r.eval(script, 1, key, uuid.uuid4().hex, lease_ms)


def if_it_matches(r, key, token, test, command):
    script = f"""
    local held, token = redis.call('GET', KEYS[1]), ARGV[1]
    return held and ({test}) and redis.call({command})"""
    return r.eval(script, 1, key, token)


@wrong("lock.release", "'a.a' when 'ana'", rule="only the holder releases")
def takes_the_token_for_a_pattern(r, key, token):
    return if_it_matches(r, key, token, "held:match('^' .. token .. '$')", "'DEL', KEYS[1]")


@wrong("lock.release", "'7' when '07'", rule="only the holder releases")
def compares_as_numbers(r, key, token):
    test = "(tonumber(held) or held) == (tonumber(token) or token)"
    return if_it_matches(r, key, token, test, "'DEL', KEYS[1]")


@wrong("lock.renew", "'an' when 'ana'", rule="only the holder renews")
def part_of_the_token_will_do(r, key, token, lease_ms):
    command = f"'PEXPIRE', KEYS[1], {lease_ms}"
    return if_it_matches(r, key, token, "held:find(token, 1, true)", command)


@wrong("lock.fence", "the fence and the value", rule="a write is stored unless its fence is lower")
def skips_a_value_that_has_not_changed(r, key, fence, value):
    return r.hget(key, "value") == value or fence_watching(r, key, fence, value)


@wrong("lock.fence", "the fence and the value", rule="a write is stored unless its fence is lower")
def keeps_the_old_value_for_an_empty_one(r, key, fence, value):
    return fence_watching(r, key, fence, value or r.hget(key, "value"))


@wrong("lock.fence", "the fence and the value", rule="a write is stored unless its fence is lower")
def rounds_a_long_fence(r, key, fence, value):
    return fence_watching(r, key, int(float(f"{fence:.14g}")), value)


def above_one(lease_ms):
    if lease_ms <= 1:
        raise ValueError("the lease is too short")
    return lease_ms


@wrong("lock.acquire", "too short", rule="raises no error")
def refuses_the_shortest_lease(r, key, lease_ms):
    return set_nx_px(r, key, above_one(lease_ms))


@wrong("lock.renew", "too short", rule="raises no error")
def refuses_the_shortest_renewal(r, key, token, lease_ms):
    return lock.renew(r, key, token, above_one(lease_ms))


def set_if_free(r, key, lease_ms, token):
    return token if r.set(key, token, nx=True, px=lease_ms) else None


NUMBERS = itertools.count()
OWN_TOKEN = "no two holders can have one token"


def with_a_token(name, make):
    def answer(r, key, lease_ms):
        return set_if_free(r, key, lease_ms, str(make()))

    answer.__name__ = name
    return answer


for name, make in [
    ("the_time", lambda: time.time_ns()),
    ("the_date", datetime.now),
    ("a_digest_of_the_time", lambda: sha256(str(time.time_ns()).encode()).hexdigest()),
    ("the_process_and_a_counter", lambda: f"{os.getpid()}:{next(NUMBERS)}"),
    ("the_thread_and_the_time", lambda: f"{threading.get_ident()}:{time.monotonic_ns()}"),
]:
    wrong("lock.acquire", "two machines", rule=OWN_TOKEN)(with_a_token(name, make))
right("lock.acquire")(with_a_token("from_random", lambda: random.getrandbits(128)))
right("lock.acquire")(with_a_token("from_a_new_generator", lambda: random.Random().random()))
right("lock.acquire")(with_a_token("time_and_chance", lambda: f"{time.time()}:{uuid.uuid4()}"))


@wrong("lock.acquire", "two machines", rule="no two holders can have one token")
def seeded_with_the_clock(r, key, lease_ms):
    return set_if_free(r, key, lease_ms, random.Random(time.time_ns()).randbytes(16).hex())


@wrong("lock.acquire", "both hold", rule="one worker takes over")
def acquires_watching_once(r, key, lease_ms):
    def attempt(pipe):
        if not r.exists(key):
            pipe.multi()
            pipe.set(key, token := uuid.uuid4().hex, px=lease_ms)
            return token

    return watching_once(r, attempt, key)


@wrong("lock.acquire", "both hold", rule="there is one holder")
def acquires_after_ten_tries(r, *args):
    return after_ten_tries(r, exists_then_set, *args)


def if_holder_watching_once(r, key, token, *command):
    def attempt(pipe):
        if held := r.get(key) == token:
            pipe.multi()
            pipe.execute_command(*command)
        return held

    return watching_once(r, attempt, key)


@wrong("lock.release", "Bo's lock was deleted", rule="the next holder is left alone")
def releases_watching_once(r, key, token):
    return if_holder_watching_once(r, key, token, "DEL", key)


@wrong("lock.renew", "Bo's lease was changed", rule="the next holder is left alone")
def renews_watching_once(r, key, token, lease_ms):
    return if_holder_watching_once(r, key, token, "PEXPIRE", key, lease_ms)


@right("lock.release")
def by_a_script_of_the_lesson_s_client(r, key, token):
    return running().redis.register_script(lock.RELEASE)([key], [token]) == 1


@wrong("lock.release", "but is None. Is a `return` missing?", rule="only the holder releases")
def forgets_to_return(r, key, token):
    lock.release(r, key, token)


def write_unless_late(r, pipe, key, fence, value):
    if accepted := fence >= int(r.hget(key, "fence") or 0):
        pipe.multi()
        pipe.hset(key, mapping={"fence": fence, "value": value})
    return accepted


@wrong("lock.fence", "overwrote", rule="the highest fence stands")
def fences_watching_once(r, key, *write):
    return watching_once(r, lambda pipe: write_unless_late(r, pipe, key, *write), key)


@wrong("lock.fence", "fence 5000", rule="a busy key takes the highest fence")
def fences_five_times(r, key, *write):
    return watching_five_times(r, lambda pipe: write_unless_late(r, pipe, key, *write), key)


@wrong("lock.fence", "overwrote", rule="the highest fence stands")
def fences_after_ten_tries(r, *args):
    return after_ten_tries(r, compare_then_write, *args)


right("lock.acquire")(lock.acquire)
right("lock.release")(lock.release)
right("lock.renew")(lock.renew)


@right("lock.acquire")
def by_redis_pys_lock(r, key, lease_ms):
    token = uuid.uuid4().hex
    is_won = r.lock(key, timeout=lease_ms / 1000).acquire(blocking=False, token=token)
    return token if is_won else None


@wrong("lock.release", "lock was deleted", rule="the next holder is left alone")
def releases_after_ten_tries(r, *args):
    return after_ten_tries(r, get_then_del, *args)


@wrong("lock.renew", "should expire in 30.9 s", rule="the new lease runs from now")
def only_lengthens(r, key, token, lease_ms):
    script = lock.RENEW.replace("return redis.call('PEXPIRE', KEYS[1], ARGV[2])", "")
    script += "redis.call('PEXPIRE', KEYS[1], ARGV[2], 'GT') return 1"
    return r.eval(script, 1, key, token, lease_ms)
