import json
import threading
import time
import uuid
from contextlib import suppress

from labsupport.recipes import dedupe
from tests.answers import right, rules_out, wrong
from tests.answers.l09_distributed_locks import after_ten_tries, watching_five_times, watching_once

rules_out("dedupe.once", "lock")  # "Meanwhile, others raise `RuntimeError` at once."


@right("dedupe.claim")
def set_nx_ex(r, key, ttl):
    return bool(r.set(key, 1, nx=True, ex=ttl))


@right("dedupe.claim")
def counts_in_a_transaction(r, key, ttl):
    return r.pipeline().incr(key).expire(key, ttl, nx=True).execute()[0] == 1


@right("dedupe.claim")
def claims_watching(r, key, ttl):
    def attempt(pipe):
        if pipe.exists(key):
            return False
        pipe.multi()
        pipe.set(key, 1, ex=ttl)
        return True

    return r.transaction(attempt, key, value_from_callable=True)


@right("dedupe.claim")
def caps_the_window(r, key, ttl):
    return r.pipeline().incr(key).expire(key, ttl, lt=True).execute()[0] == 1


@wrong(
    "dedupe.claim",
    "with a shorter TTL was treated as the first",
    rule="later calls do not extend the window",
)
def takes_a_long_ttl_for_a_stale_key(r, key, ttl):
    return r.set(key, 1, nx=r.ttl(key) <= ttl, ex=ttl)


@wrong("dedupe.claim", "2 callers won in 1 window", rule="a window has one winner")
def exists_then_set(r, key, ttl):
    return not r.exists(key) and r.set(key, 1, ex=ttl)


@wrong("dedupe.claim", "no TTL", rule="the key never lacks a TTL")
def setnx_then_expire(r, key, ttl):
    return r.setnx(key, 1) and r.expire(key, ttl)


@wrong("dedupe.claim", "extended", rule="later calls do not extend the window")
def swaps(r, key, ttl):
    return r.set(key, 1, ex=ttl, get=True) is None


@wrong("dedupe.claim", "should expire in 60 s", rule="the first call of each window wins")
def milliseconds(r, key, ttl):
    return r.set(key, 1, nx=True, px=ttl * 100)


@wrong("dedupe.claim", "a refused call opened a new window", rule="each new window has one winner")
def counts_the_refusal_safely(r, key, ttl):
    if r.set(key, 1, nx=True, ex=ttl):
        return True
    counts_in_a_transaction(r, key, ttl)
    return False


@wrong("dedupe.claim", "no TTL", rule="the key never lacks a TTL")
def notes_the_refusal(r, key, ttl):
    if r.set(key, 1, nx=True, ex=ttl):
        return True
    r.incr(key)
    return False


@wrong("dedupe.claim", "changed to", rule="the window is never extended")
def starts_with_a_short_ttl(r, key, ttl):
    return r.set(key, 1, nx=True, ex=1) and r.expire(key, ttl)


@wrong("dedupe.claim", "within 1 s", rule="a window lasts exactly its TTL")
def has_a_minimum_ttl(r, key, ttl):
    return r.set(key, 1, nx=True, ex=max(ttl, 5))


@wrong("dedupe.claim", "450 ms", rule="a window lasts exactly its TTL")
def takes_a_ttl_of_zero_for_free(r, key, ttl):
    script = "return redis.call('TTL', KEYS[1]) <= 0 and redis.call('SETEX', KEYS[1], ARGV[1], 1)"
    return bool(r.eval(script, 1, key, ttl))


@right("dedupe.count")
def opens_the_window_first(r, key, ttl):
    r.pipeline().hsetnx(key, "attempts", 0).expire(key, ttl, nx=True).execute()
    return r.pipeline().hincrby(key, "attempts").expire(key, ttl, nx=True).execute()[0]


@right("dedupe.count")
def counts_and_caps_the_window(r, key, ttl):
    return r.pipeline().hincrby(key, "attempts").expire(key, ttl, lt=True).execute()[0]


@wrong("dedupe.count", "changed to", rule="the window is never extended")
def looks_before_it_sets_the_ttl(r, key, ttl):
    running = bool(r.exists(key))
    return r.pipeline().hincrby(key, "attempts").expire(key, ttl, nx=running).execute()[0]


@wrong("dedupe.count", "not an int", rule="calls are counted from one")
def counts_in_floats(r, key, ttl):
    return r.pipeline().hincrbyfloat(key, "attempts").expire(key, ttl, nx=True).execute()[0]


@right("dedupe.count")
def counts_by_script(r, key, ttl):
    script = """
    local n = redis.call('HINCRBY', KEYS[1], 'attempts', 1)
    if n == 1 then redis.call('EXPIRE', KEYS[1], ARGV[1]) end
    return n"""
    return r.eval(script, 1, key, ttl)


@right("dedupe.count")
def counts_watching(r, key, ttl):
    def attempt(pipe):
        number = int(pipe.hget(key, "attempts") or 0) + 1
        pipe.multi()
        pipe.hset(key, "attempts", number)
        if number == 1:
            pipe.expire(key, ttl)
        return number

    return r.transaction(attempt, key, value_from_callable=True)


@wrong("dedupe.count", "no TTL", rule="the key never lacks a TTL")
def hincrby_then_expire(r, key, ttl):
    number = r.hincrby(key, "attempts")
    r.expire(key, ttl, nx=True)
    return number


@wrong("dedupe.count", "extended", rule="later calls do not extend the window")
def always_expires(r, key, ttl):
    return r.pipeline().hincrby(key, "attempts").expire(key, ttl).execute()[0]


@wrong("dedupe.count", "no TTL", rule="the key never lacks a TTL")
def creates_then_counts(r, key, ttl):
    r.pipeline().hsetnx(key, "attempts", 0).expire(key, ttl, nx=True).execute()
    return r.hincrby(key, "attempts")


@wrong("dedupe.count", "the callers got", rule="each number is given once")
def reads_the_count_back(r, key, ttl):
    r.pipeline().hincrby(key, "attempts").expire(key, ttl, nx=True).execute()
    return int(r.hget(key, "attempts") or 1)


@wrong("dedupe.count", "extended", rule="later calls do not extend the window")
def puts_the_ttl_back(r, key, ttl):
    left = r.ttl(key)
    return r.pipeline().hincrby(key, "attempts").expire(key, left if left > 0 else ttl).execute()[0]


@wrong("dedupe.count", "after the millionth", rule="calls are counted from one")
def stops_at_a_hundred(r, key, ttl):
    return min(counts_by_script(r, key, ttl), 100)


def if_mine_by_script(r, key, mine, *command):
    script = """
    if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call(ARGV[2], KEYS[1], unpack(ARGV, 3)) end
    """
    r.eval(script, 1, key, mine, *command)


def if_mine_watching(r, key, mine, verb, *args):
    def attempt(pipe):
        if pipe.get(key) == mine:
            pipe.multi()
            pipe.execute_command(verb, key, *args)

    r.transaction(attempt, key)


def if_mine_with_a_gap(r, key, mine, verb, *args):
    if r.get(key) == mine:
        r.execute_command(verb, key, *args)


def regardless(r, key, mine, verb, *args):
    r.execute_command(verb, key, *args)


def once_with(release=if_mine_by_script, finish=if_mine_by_script, token=uuid.uuid4):
    def once(r, key, work, lease_seconds, keep_seconds):
        mine = f"pending {token()}"
        if before := r.set(key, mine, nx=True, ex=lease_seconds, get=True):
            if before.startswith("pending"):
                raise RuntimeError("in progress")
            return json.loads(before)
        try:
            result = work()
        except Exception:
            release(r, key, mine, "DEL")
            raise
        finish(r, key, mine, "SET", json.dumps(result), "EX", keep_seconds)
        return result

    return once


@right("dedupe.once")
def the_recipe(*args):
    return dedupe.once(*args)


@right("dedupe.once")
def owns_watching(*args):
    return once_with(if_mine_watching, if_mine_watching)(*args)


@wrong("dedupe.once", "a retry should run it", rule="failed work can be tried again")
def never_releases(*args):
    return once_with(release=lambda *args: None)(*args)


@wrong("dedupe.once", "Bo's key was deleted", rule="a successor keeps its key")
def releases_any_key(*args):
    return once_with(release=regardless)(*args)


@wrong("dedupe.once", "Bo's key was deleted", rule="a successor keeps its key")
def compares_then_deletes(*args):
    return once_with(release=if_mine_with_a_gap)(*args)


@wrong("dedupe.once", "Bo's key was deleted", rule="a successor keeps its key")
def one_token_for_all(*args):
    return once_with(token=str)(*args)


@wrong("dedupe.once", "a later caller gets", rule="a successor keeps its key")
def compares_then_overwrites(*args):
    return once_with(finish=if_mine_with_a_gap)(*args)


@wrong("dedupe.once", "a call during the work extended it", rule="only the owner sets the TTL")
def repeats_renew_the_lease(r, key, work, lease_seconds, keep_seconds):
    r.expire(key, lease_seconds, gt=True)
    return once_with()(r, key, work, lease_seconds, keep_seconds)


@wrong("dedupe.once", "a repeat extended it", rule="only the owner sets the TTL")
def repeats_renew_the_result(r, key, work, lease_seconds, keep_seconds):
    result = once_with()(r, key, work, lease_seconds, keep_seconds)
    r.expire(key, keep_seconds)
    return result


@wrong("dedupe.once", "as if it were her own", rule="each call has a mark of its own")
def one_token_for_each_thread(*args):
    return once_with(token=threading.get_ident)(*args)


@wrong("dedupe.once", "should expire in 30 s", rule="only the owner sets the TTL")
def never_shortens_the_ttl(r, key, work, lease_seconds, keep_seconds):
    return once_with()(r, key, work, lease_seconds, max(lease_seconds, keep_seconds))


@wrong("dedupe.once", "a later caller gets", rule="a successor keeps its key")
def finishes_any_key(*args):
    return once_with(finish=regardless)(*args)


right("dedupe.claim")(dedupe.claim)
right("dedupe.count")(dedupe.count)


@wrong("dedupe.claim", "Is a `return` missing?", rule="the first call of each window wins")
def forgets_to_return(r, key, ttl):
    r.set(key, 1, nx=True, ex=ttl)


@wrong("dedupe.claim", "not in", rule="the first call of each window wins")
def lasts_an_hour_at_most(r, key, ttl):
    return r.set(key, 1, nx=True, ex=min(ttl, 3600))


@wrong("dedupe.claim", "extended", rule="later calls do not extend the window")
def puts_the_ttl_back_by_script(r, key, ttl):
    script = """
    local left = redis.call('TTL', KEYS[1])
    if left ~= 0 then redis.call('SET', KEYS[1], 1, 'EX', left > 0 and left or ARGV[1]) end
    return left == -2"""
    return r.eval(script, 1, key, ttl)


@wrong("dedupe.claim", "2 callers won in 1 window", rule="each new window has one winner")
def claims_watching_once(r, key, ttl):
    def attempt(pipe):
        if is_free := not r.exists(key):
            pipe.multi()
            pipe.set(key, 1, ex=ttl)
        return is_free

    return watching_once(r, attempt, key)


@wrong("dedupe.claim", "2 callers won in 1 window", rule="a window has one winner")
def claims_after_ten_tries(r, key, ttl):
    return after_ten_tries(r, exists_then_set, key, ttl)


def next_number(r, pipe, key, ttl):
    number = int(r.hget(key, "attempts") or 0) + 1
    pipe.multi()
    pipe.hset(key, "attempts", number).expire(key, ttl, nx=True)
    return number


@wrong("dedupe.count", "not [1, 2, 3]", rule="each number is given once")
def counts_watching_once(r, key, ttl):
    return watching_once(r, lambda pipe: next_number(r, pipe, key, ttl), key)


@wrong("dedupe.count", "on a busy key it returned", rule="a busy key is still counted")
def counts_five_times(r, key, ttl):
    return watching_five_times(r, lambda pipe: next_number(r, pipe, key, ttl), key)


@wrong("dedupe.count", "not [1, 2]", rule="each number is given once")
def counts_after_ten_tries(r, key, ttl):
    return after_ten_tries(r, reads_the_count_back, key, ttl)


@wrong("dedupe.count", "within 1 s", rule="a window lasts exactly its TTL")
def counts_for_five_seconds_at_least(r, key, ttl):
    return counts_by_script(r, key, max(ttl, 5))


@wrong("dedupe.count", "extended", rule="later calls do not extend the window")
def puts_whole_seconds_back(r, key, ttl):
    script = """
    local left = redis.call('TTL', KEYS[1])
    local number = redis.call('HINCRBY', KEYS[1], 'attempts', 1)
    if left ~= 0 then redis.call('EXPIRE', KEYS[1], left > 0 and left or ARGV[1]) end
    return number"""
    return r.eval(script, 1, key, ttl)


@wrong("dedupe.once", "should be 0, but is None", rule="repeats get the first result")
def loses_a_false_result(*args):
    return once_with()(*args) or None


@wrong("dedupe.once", "but it waited", rule="a call during the work raises at once")
def waits_for_the_first_call(*args):
    for _ in range(20):
        with suppress(RuntimeError):
            return once_with()(*args)
        time.sleep(0.01)
    raise RuntimeError("in progress")


def once_in_a_hash(r, key, work, lease_seconds, keep_seconds, watch):
    def begin(pipe):
        if not (found := r.hgetall(key)):
            pipe.multi()
            pipe.hset(key, "owner", mine).expire(key, lease_seconds)
        return found

    mine = uuid.uuid4().hex
    end = """
    if redis.call('HGET', KEYS[1], 'owner') ~= ARGV[1] then return end
    redis.call('HSET', KEYS[1], 'result', ARGV[2])
    redis.call('EXPIRE', KEYS[1], ARGV[3])"""
    if found := watch(r, begin, key):
        if "result" not in found:
            raise RuntimeError("in progress")
        return json.loads(found["result"])
    try:
        result = work()
    except Exception:
        r.eval(end, 1, key, mine, "", 0)
        raise
    r.eval(end, 1, key, mine, json.dumps(result), keep_seconds)
    return result


@right("dedupe.once")
def keeps_a_hash(*args):
    return once_in_a_hash(*args, lambda r, *a: r.transaction(*a, value_from_callable=True))


@wrong("dedupe.once", "the work ran twice", rule="the work succeeds once")
def begins_watching_once(*args):
    return once_in_a_hash(*args, watching_once)


@wrong("dedupe.count", "the new window counts 4", rule="a new window starts at one")
def counts_under_a_lock(r, key, ttl):
    """A lock keeps other callers out, but the window can still end between the read and write."""
    with r.lock(f"{key}:lock", timeout=5):
        number = next_number(r, pipe := r.pipeline(), key, ttl)
        pipe.execute()
    return number
