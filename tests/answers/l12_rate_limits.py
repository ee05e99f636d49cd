import itertools
import json
import os
import random
import secrets
import time

import redis

from labsupport.recipes import rate_limit
from tests.answers import right, rules_out, wrong
from tests.answers.l10_bitmaps import after_ten_tries, watching_five_times, watching_once

rules_out("limit.sliding", "counter")  # "Keep all your state in `key`."
rules_out("limit.bucket", "counter")  # likewise


@right("limit.fixed")
def fixed_by_script(r, key, limit, window_ms):
    script = """
    if redis.call('SET', KEYS[1], 1, 'NX', 'PX', ARGV[2]) then return 0 end
    if redis.call('INCR', KEYS[1]) <= tonumber(ARGV[1]) then return 0 end
    return math.max(1, redis.call('PTTL', KEYS[1]))"""
    return r.eval(script, 1, key, limit, window_ms)


@right("limit.fixed")
def reads_the_wait_afterwards(r, key, limit, window_ms):
    calls, _ = r.pipeline().incr(key).pexpire(key, window_ms, nx=True).execute()
    return 0 if calls <= limit else max(1, r.pttl(key))


@right("limit.fixed")
def fixed_while_watching(r, key, limit, window_ms):
    def attempt(pipe):
        if int(pipe.get(key) or 0) >= limit:
            return max(1, pipe.pttl(key))
        pipe.multi()
        pipe.incr(key).pexpire(key, window_ms, nx=True)
        return 0

    return r.transaction(attempt, key, value_from_callable=True)


@wrong("limit.fixed", "returned -2", rule="the result is 0 or the time left")
def trusts_a_later_ttl(r, key, limit, window_ms):
    calls, _ = r.pipeline().incr(key).pexpire(key, window_ms, nx=True).execute()
    return 0 if calls <= limit else r.pttl(key)


@wrong("limit.fixed", "last millisecond", rule="a refusal never reads as allowed")
def may_wait_for_0_ms(r, key, limit, window_ms):
    calls, _, left = r.pipeline().incr(key).pexpire(key, window_ms, nx=True).pttl(key).execute()
    return 0 if calls <= limit else left


@wrong("limit.fixed", "no TTL", rule="the key never lacks a TTL")
def creates_then_counts(r, key, limit, window_ms):
    r.set(key, 0, nx=True, px=window_ms)
    return 0 if r.incr(key) <= limit else max(1, r.pttl(key))


@wrong("limit.fixed", "restarted the TTL", rule="the first call starts the window")
def every_call_extends_the_window(r, key, limit, window_ms):
    calls, _, left = r.pipeline().incr(key).pexpire(key, window_ms).pttl(key).execute()
    return 0 if calls <= limit else left


@wrong("limit.fixed", "the wait was 60000", rule="the wait is what is left of the window")
def always_a_whole_window(r, key, limit, window_ms):
    calls, _ = r.pipeline().incr(key).pexpire(key, window_ms, nx=True).execute()
    return 0 if calls <= limit else window_ms


@wrong("limit.fixed", "50 ms were left", rule="the wait is what is left of the window")
def waits_a_second_at_least(r, key, limit, window_ms):
    wait = fixed_by_script(r, key, limit, window_ms)
    return wait and max(wait, 1000)


@wrong("limit.fixed", "20000 ms were left", rule="the result is 0 or the time left")
def a_whole_window_if_it_has_just_ended(r, key, limit, window_ms):
    if not fixed_by_script(r, key, limit, window_ms):
        return 0
    left = r.pttl(key)
    return window_ms if left < 0 else max(left, 1)


LOG = """
local now, limit, window = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - window)
local used = redis.call('ZCARD', KEYS[1])
if used >= limit then return 0 end
redis.call('ZADD', KEYS[1], now, ARGV[4])
redis.call('PEXPIRE', KEYS[1], window)
return 1
"""
BUCKET = """
local now, limit, window = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local state = redis.call('HMGET', KEYS[1], 'tokens', 'at')
local tokens, at = tonumber(state[1]) or limit, tonumber(state[2]) or now
tokens = math.min(limit, tokens + (now - at) * (limit / window))
if tokens < 1 then return 0 end
redis.call('HSET', KEYS[1], 'tokens', tokens - 1, 'at', now)
redis.call('PEXPIRE', KEYS[1], window)
return 1
"""


def edited(name, script, old="", new=""):
    assert old in script

    def answer(r, key, now_ms, limit, window_ms):
        args = [now_ms, limit, window_ms, secrets.token_hex(8)]
        return r.register_script(script.replace(old, new))([key], args) == 1

    answer.__name__ = name
    return answer


TTL = "'PEXPIRE', KEYS[1], window"
TRIM = "redis.call('ZREMRANGEBYRANK', KEYS[1], 0, -101)"
WHOLE_SECONDS = "'EXPIRE', KEYS[1], math.floor(window / 1000)"
ONE_WINDOW = "a call counts for exactly one window"
AN_HOUR = "'PEXPIRE', KEYS[1], 3600000"
SHORTEN = "redis.call('PEXPIRE', KEYS[1], math.floor(window / 2)) return 0"
DROP_LATER = "redis.call('ZREMRANGEBYSCORE', KEYS[1], now + 1, '+inf') local used"
COUNTER = "redis.call('INCR', 'ids') .. redis.call('PEXPIRE', 'ids', window)"
right("limit.sliding")(edited("plain_log", LOG))
right("limit.sliding")(edited("named_by_time_and_count", LOG, "ARGV[4]", "now .. ':' .. used"))
right("limit.sliding")(edited("generous_ttl", LOG, TTL, f"{TTL} * 2"))
for rule, mistakes in {
    "calls in one millisecond each count": [
        ("named_by_time", "at 0 ms was allowed", "ARGV[4]", "now"),
    ],
    "no more than the limit is allowed": [
        ("one_too_many", "was allowed", "used >= limit", "used > limit"),
        ("full_only_when_equal", "a limit of 2", "used >= limit", "used == limit"),
        ("remembers_a_hundred", "a limit of 110", "return 1", f"{TRIM} return 1"),
        ("an_empty_log_has_room", "a limit of 0", "used >= limit", "used > 0 and used >= limit"),
    ],
    ONE_WINDOW: [
        ("named_by_count", "was allowed", "ARGV[4]", "used"),
        ("keeps_the_edge", "60000 ms was refused", "now - window", "now - window - 1"),
        ("drops_too_soon", "59999 ms was allowed", "now - window", "now - window + 1"),
        ("always_a_minute", "per 60900 ms", "now - window", "now - 60000"),
    ],
    "the key has a TTL that outlives its calls": [
        ("no_ttl", "no TTL", f"redis.call({TTL})", ""),
        ("ttl_is_not_renewed", "must be remembered", TTL, f"{TTL}, 'NX'"),
        ("ttl_rounded_down", "must be remembered", TTL, WHOLE_SECONDS),
        ("ttl_of_an_hour", "must be remembered", TTL, AN_HOUR),
        ("refusal_shortens_the_ttl", "must be remembered", "return 0", SHORTEN),
    ],
    "a call that arrives out of order counts": [
        ("forgets_later_calls", "2001 ms was allowed", "local used", DROP_LATER),
    ],
    "all the state is in the key": [("ids_in_another_key", "left behind", "ARGV[4]", COUNTER)],
}.items():
    for name, says, old, new in mistakes:
        wrong("limit.sliding", says, rule=rule)(edited(name, LOG, old, new))


@right("limit.sliding")
def log_in_a_list(r, key, now_ms, limit, window_ms):
    script = """
    if ARGV[2] == '0' then return false end
    local oldest = redis.call('LINDEX', KEYS[1], ARGV[2] - 1)
    if oldest and tonumber(oldest) > ARGV[1] - ARGV[3] then return false end
    redis.call('LPUSH', KEYS[1], ARGV[1])
    redis.call('LTRIM', KEYS[1], 0, ARGV[2] - 1)
    return redis.call('PEXPIRE', KEYS[1], ARGV[3])"""
    return bool(r.eval(script, 1, key, now_ms, limit, window_ms))


@right("limit.sliding")
def rejects_a_limit_of_0(r, key, now_ms, limit, window_ms):
    if limit < 1:
        raise ValueError("the limit must be positive")
    return log_in_a_list(r, key, now_ms, limit, window_ms)


def in_json(pipe, key, now_ms, limit, window_ms):
    times = [at for at in json.loads(pipe.get(key) or "[]") if at > now_ms - window_ms]
    if len(times) >= limit:
        return False
    pipe.multi()
    pipe.set(key, json.dumps([*times, now_ms]), px=window_ms)
    return True


@right("limit.sliding")
def log_in_a_string(r, key, *policy):
    return r.transaction(lambda pipe: in_json(pipe, key, *policy), key, value_from_callable=True)


@right("limit.sliding")
def prunes_while_watching(r, key, now_ms, limit, window_ms):
    def attempt(pipe):
        pipe.zremrangebyscore(key, "-inf", now_ms - window_ms)
        if pipe.zcard(key) >= limit:
            return False
        pipe.multi()
        pipe.zadd(key, {secrets.token_hex(8): now_ms}).pexpire(key, window_ms)
        return True

    return r.transaction(attempt, key, value_from_callable=True)


@wrong("limit.sliding", "room to spare", rule="a busy key still has room")
def five_tries(r, key, *policy):
    for _ in range(5):
        with r.pipeline() as pipe:
            try:
                pipe.watch(key)
                return in_json(pipe, key, *policy) and bool(pipe.execute())
            except redis.WatchError:
                pass
    return False


@wrong("limit.sliding", "2 calls were allowed", rule="the limit is kept")
def counts_then_adds(r, key, now_ms, limit, window_ms):
    if r.zcount(key, f"({now_ms - window_ms}", now_ms) >= limit:
        return False
    r.pipeline().zadd(key, {secrets.token_hex(8): now_ms}).pexpire(key, window_ms).execute()
    return True


@wrong("limit.sliding", "2 calls were allowed", rule="the limit is kept")
def under_a_lease(r, key, *policy):
    lock = r.lock(f"{key}:lock", timeout=5)
    lock.acquire()
    allowed = counts_then_adds(r, key, *policy)
    r.delete(lock.name)
    return allowed


def add_and_count(r, key, now_ms, window_ms, name):
    pipe = r.pipeline().zremrangebyscore(key, "-inf", now_ms - window_ms)
    return pipe.zadd(key, {name: now_ms}).pexpire(key, window_ms).zcard(key).execute()[-1]


@wrong("limit.sliding", "61000 ms was refused", rule="refused calls do not count")
def refusals_count(r, key, now_ms, limit, window_ms):
    return add_and_count(r, key, now_ms, window_ms, secrets.token_hex(8)) <= limit


@wrong("limit.sliding", "blocks a later one", rule="a refused call leaves nothing in the way")
def adds_and_takes_back(r, key, now_ms, limit, window_ms):
    if add_and_count(r, key, now_ms, window_ms, name := secrets.token_hex(8)) <= limit:
        return True
    r.zrem(key, name)
    return False


@wrong("limit.sliding", "no TTL", rule="the key never lacks a TTL")
def ttl_after_the_script(r, key, now_ms, limit, window_ms):
    allowed = edited("", LOG, f"redis.call({TTL})", "")(r, key, now_ms, limit, window_ms)
    r.pexpire(key, window_ms)
    return allowed


@wrong("limit.sliding", "2 calls were allowed", rule="the limit is kept")
def clears_a_stale_log_first(r, key, now_ms, limit, window_ms):
    newest = r.zrange(key, -1, -1, withscores=True)
    if newest and newest[0][1] <= now_ms - window_ms:
        r.delete(key)
    return edited("", LOG)(r, key, now_ms, limit, window_ms)


@wrong("limit.sliding", "3 calls were allowed", rule="the limit is kept")
def named_by_an_earlier_count(r, key, now_ms, limit, window_ms):
    return r.eval(LOG, 1, key, now_ms, limit, window_ms, f"{now_ms}:{r.zcard(key)}") == 1


wrong("limit.sliding", "was allowed", rule=ONE_WINDOW)(edited("a_bucket_is_no_log", BUCKET))

UNTIL_FULL = "'PEXPIRE', KEYS[1], math.ceil((limit - tokens + 1) * window / limit)"
right("limit.bucket")(edited("float_tokens", BUCKET))
right("limit.bucket")(edited("expires_when_full", BUCKET, TTL, UNTIL_FULL))
RESTAMP = "redis.call('HSET', KEYS[1], 'at', now) return 0"
BY_THE_SECOND = "math.floor((now - at) / 1000) * 1000"
ROUNDED_PACE = "/ math.floor(window / limit)"
STEADY = "a whole token comes at a steady pace"
for rule, mistakes in {
    "a missing key is a full bucket": [
        ("starts_empty", "was refused", "or limit", "or 0"),
        ("starts_with_ten", "a limit of 12", "or limit", "or 10"),
    ],
    STEADY: [("spends_a_part", "was allowed", "tokens < 1", "tokens <= 0")],
    "a full bucket gains nothing": [
        ("overflows", "610000 ms was allowed", "math.min(limit,", "math.min(1e9,"),
    ],
    "parts of a token are counted exactly": [
        ("whole_tokens", "42000 ms was refused", "tokens - 1", "math.floor(tokens - 1)"),
        ("a_refusal_moves_the_time", "22000 ms was refused", "return 0", RESTAMP),
        ("whole_seconds", "60901 ms was refused", "(now - at)", BY_THE_SECOND),
        ("rounded_pace", "60899 ms was allowed", "* (limit / window)", ROUNDED_PACE),
    ],
    "the key has a TTL that lasts until the bucket is full": [
        ("ttl_of_an_hour", "will not be full", TTL, AN_HOUR),
        ("ttl_is_not_renewed", "will not be full", TTL, f"{TTL}, 'NX'"),
    ],
}.items():
    for name, says, old, new in mistakes:
        wrong("limit.bucket", says, rule=rule)(edited(name, BUCKET, old, new))
wrong("limit.bucket", "was refused", rule=STEADY)(edited("a_log_is_no_bucket", LOG))


def next_full(stored, now_ms, limit, window_ms):
    """One number is enough: the time at which the bucket will be full."""
    full_at = max(float(stored or 0), now_ms) + window_ms / limit
    return full_at if full_at - now_ms <= window_ms + 0.01 else None


@right("limit.bucket")
def keeps_one_time(r, key, now_ms, limit, window_ms):
    def attempt(pipe):
        if full_at := next_full(pipe.get(key), now_ms, limit, window_ms):
            pipe.multi()
            pipe.set(key, full_at, px=window_ms)
        return bool(full_at)

    return r.transaction(attempt, key, value_from_callable=True)


@wrong("limit.bucket", "2 calls were allowed", rule="the limit is kept")
def reads_then_writes(r, key, now_ms, limit, window_ms):
    full_at = next_full(r.get(key), now_ms, limit, window_ms)
    return bool(full_at and r.set(key, full_at, px=window_ms))


@wrong("limit.sliding", "blocks a later one", rule="a refused call leaves nothing in the way")
def a_dead_callers_lock_stays_for_ever(r, *args):
    if not any(r.set("shop:my-lock", 1, nx=True) for _ in range(250)):
        return False
    try:
        return rate_limit.allow(r, *args)
    finally:
        r.delete("shop:my-lock")


@wrong("limit.fixed", "with a limit of 11", rule="each window allows the limit")
def compares_the_count_as_text(r, key, limit, window_ms):
    calls, _, left = r.pipeline().incr(key).pexpire(key, window_ms, nx=True).pttl(key).execute()
    return 0 if str(calls) <= str(limit) else max(left, 1)


@wrong("limit.fixed", "should expire in 60.9 s", rule="the first call starts the window")
def a_window_of_whole_seconds(r, key, limit, window_ms):
    return fixed_by_script(r, key, limit, -(-window_ms // 1000) * 1000)


def count_if_room(r, pipe, key, limit, window_ms):
    if int(r.get(key) or 0) >= limit:
        return max(1, r.pttl(key))
    pipe.multi()
    pipe.incr(key).pexpire(key, window_ms, nx=True)
    return 0


@wrong("limit.fixed", "3 calls were allowed", rule="the limit is kept")
def fixed_watching_once(r, key, *policy):
    return watching_once(r, lambda r, pipe: count_if_room(r, pipe, key, *policy), key)


@wrong("limit.fixed", "room to spare", rule="a busy window still has room")
def fixed_five_times(r, key, *policy):
    wait = watching_five_times(r, lambda r, pipe: count_if_room(r, pipe, key, *policy), key)
    return 1 if wait is False else wait


@wrong("limit.fixed", "2 calls were allowed", rule="the limit is kept")
def fixed_after_ten_tries(r, key, *policy):
    def look_then_count(r):
        wait = count_if_room(r, pipe := r.pipeline(), key, *policy)
        pipe.execute()
        return wait

    return after_ten_tries(r, look_then_count)


@wrong("limit.sliding", "at 0 ms was allowed", rule="calls in one millisecond each count")
def log_and_count(r, key, now_ms, limit, window_ms):
    with r.pipeline() as pipe:
        pipe.zremrangebyscore(key, "-inf", now_ms - window_ms)
        pipe.zadd(key, {now_ms: now_ms})
        pipe.zcard(key)
        pipe.pexpire(key, window_ms)
        return pipe.execute()[2] <= limit


NUMBERS = itertools.count()


@wrong("limit.sliding", "two machines", rule="calls in one millisecond each count")
def named_by_the_process(r, key, *policy):
    return r.eval(LOG, 1, key, *policy, f"{os.getpid()}:{next(NUMBERS)}") == 1


@wrong("limit.sliding", "two machines", rule="calls in one millisecond each count")
def named_by_a_finer_clock(r, key, *policy):
    return r.eval(LOG, 1, key, *policy, time.time_ns()) == 1


@wrong("limit.sliding", "should be True, but is None", rule="no more than the limit is allowed")
def forgets_to_return(r, *args):
    rate_limit.allow(r, *args)


@wrong("limit.sliding", "3 calls were allowed", rule="the limit is kept")
def logs_watching_once(r, key, now_ms, limit, window_ms):
    def attempt(r, pipe):
        if has_room := r.zcount(key, f"({now_ms - window_ms}", now_ms) < limit:
            pipe.multi()
            pipe.zadd(key, {secrets.token_hex(8): now_ms}).pexpire(key, window_ms)
        return has_room

    return watching_once(r, attempt, key)


@wrong("limit.sliding", "2 calls were allowed", rule="the limit is kept")
def logs_after_ten_tries(r, *args):
    return after_ten_tries(r, counts_then_adds, *args)


@wrong("limit.sliding", "62000 ms was refused", rule="refused calls do not count")
def a_seventh_refusal_is_punished(r, key, now_ms, limit, window_ms):
    script = """
    local log = cjson.decode(redis.call('GET', KEYS[1]) or '{"refused": 0, "times": []}')
    local used = 0
    for _, at in ipairs(log.times) do
      if tonumber(at) > ARGV[1] - ARGV[3] then used = used + 1 end
    end
    local allowed = used < tonumber(ARGV[2])
    log.refused = allowed and 0 or log.refused + 1
    if allowed or log.refused == 7 then table.insert(log.times, ARGV[1]) end
    redis.call('SET', KEYS[1], cjson.encode(log), 'PX', ARGV[3])
    return allowed"""
    return bool(r.eval(script, 1, key, now_ms, limit, window_ms))


def spend_if_any(r, pipe, key, now_ms, limit, window_ms):
    if full_at := next_full(r.get(key), now_ms, limit, window_ms):
        pipe.multi()
        pipe.set(key, full_at, px=window_ms)
    return bool(full_at)


@wrong("limit.bucket", "3 calls were allowed", rule="the limit is kept")
def spends_watching_once(r, key, *policy):
    return watching_once(r, lambda r, pipe: spend_if_any(r, pipe, key, *policy), key)


@wrong("limit.bucket", "room to spare", rule="a busy key still has room")
def spends_five_times(r, key, *policy):
    return watching_five_times(r, lambda r, pipe: spend_if_any(r, pipe, key, *policy), key)


@wrong("limit.bucket", "2 calls were allowed", rule="the limit is kept")
def spends_after_ten_tries(r, *args):
    return after_ten_tries(r, reads_then_writes, *args)


@wrong("limit.bucket", "left behind", rule="all the state is in the key")
def keeps_the_time_in_another_key(r, key, now_ms, limit, window_ms):
    r.set(f"{key}:seen", now_ms, px=window_ms)
    return rate_limit.spend(r, key, now_ms, limit, window_ms)


@wrong("limit.bucket", "was allowed", rule="a whole token comes at a steady pace")
def loses_digits_of_a_real_time(r, key, now_ms, limit, window_ms):
    return rate_limit.spend(r, key, int(float(f"{now_ms:.10g}")), limit, window_ms)


@wrong("limit.sliding", "left behind", rule="all the state is in the key")
def counts_refusals_in_another_key(r, key, *policy):
    if not (allowed := rate_limit.allow(r, key, *policy)):
        r.incr(f"{key}:refused")
    return allowed


right("limit.sliding")(rate_limit.allow)
right("limit.bucket")(rate_limit.spend)


@right("limit.fixed")
def counts_down_in_one_transaction(r, key, limit, window_ms):
    pipe = r.pipeline().set(key, limit, nx=True, px=window_ms)
    _, places, left = pipe.decr(key).pttl(key).execute()
    return 0 if places >= 0 else max(left, 1)


@wrong("limit.fixed", "no TTL", rule="the key never lacks a TTL")
def count_and_expire(r, key, limit, window_ms):
    if (tries := r.incr(key)) == 1:
        r.pexpire(key, window_ms)
    return 0 if tries <= limit else max(1, r.pttl(key))


@wrong("limit.fixed", "it returned None", rule="each window allows the limit")
def returns_only_a_wait(r, key, limit, window_ms):
    if wait := fixed_by_script(r, key, limit, window_ms):
        return wait


@wrong("limit.sliding", "62399 ms was allowed", rule="a call counts for exactly one window")
def a_counter_for_each_window(r, key, now_ms, limit, window_ms):
    pipe = r.pipeline().hincrby(key, now_ms // window_ms).pexpire(key, window_ms)
    return pipe.execute()[0] <= limit


@right("limit.bucket")
def tokens_in_json(r, key, now_ms, limit, window_ms):
    def attempt(pipe):
        tokens, at = json.loads(pipe.get(key) or f"[{limit}, {now_ms}]")
        tokens = min(limit, tokens + (now_ms - at) * limit / window_ms)
        allowed = tokens >= 1
        pipe.multi()
        pipe.set(key, json.dumps([tokens - allowed, now_ms]), px=window_ms)
        return allowed

    return r.transaction(attempt, key, value_from_callable=True)


GENERATOR = random.Random()


@right("limit.sliding")
def named_by_a_generator_of_its_own(r, key, *policy):
    return r.eval(LOG, 1, key, *policy, GENERATOR.getrandbits(64)) == 1
