import random
import secrets
import time
import uuid
from contextlib import suppress
from hashlib import sha256

import redis

from labsupport.recipes import timeline
from labsupport.recipes.sessions import update
from tests.answers import right, wrong


def start(r, token, user, ttl_seconds):
    key = f"shop:session:{token}"
    r.pipeline().hset(key, "user", user).expire(key, ttl_seconds).execute()
    return token


@right("session.start")
def a_random_uuid(r, user, ttl_seconds):
    return start(r, str(uuid.uuid4()), user, ttl_seconds)


@right("session.start")
def sixteen_bytes(r, user, ttl_seconds):
    return start(r, secrets.token_urlsafe(16), user, ttl_seconds)


@wrong("session.start", "use `secrets`", rule="tokens are hard to guess")
def from_random(r, user, ttl_seconds):
    return start(r, random.randbytes(32).hex(), user, ttl_seconds)


@wrong("session.start", "use `secrets`", rule="tokens are hard to guess")
def a_counter(r, user, ttl_seconds):
    return start(r, f"{r.incr('shop:logins'):040}", user, ttl_seconds)


@wrong("session.start", "16 random bytes", rule="tokens are hard to guess")
def too_short(r, user, ttl_seconds):
    return start(r, secrets.token_hex(8), user, ttl_seconds)


@wrong("session.start", "no TTL", rule="every session has a TTL")
def hset_then_expire(r, user, ttl_seconds):
    token = secrets.token_hex(16)
    r.hset(f"shop:session:{token}", "user", user)
    r.expire(f"shop:session:{token}", ttl_seconds)
    return token


@wrong("session.start", "use `secrets`", rule="tokens are hard to guess")
def seeded_with_the_clock(r, user, ttl_seconds):
    return start(r, random.Random(time.time_ns()).randbytes(16).hex(), user, ttl_seconds)


@right("session.start")
def from_system_random(r, user, ttl_seconds):
    return start(r, random.SystemRandom().randbytes(16).hex(), user, ttl_seconds)


@wrong("session.start", "use `secrets`", rule="tokens are hard to guess")
def a_digest_of_the_time(r, user, ttl_seconds):
    return start(r, sha256(f"{user}{time.time()}".encode()).hexdigest(), user, ttl_seconds)


@wrong("session.start", "should expire in 60 s", rule="each login has its own session")
def always_half_an_hour(r, user, ttl_seconds):
    return start(r, secrets.token_hex(16), user, 1800)


@wrong("session.start", "not None", rule="each login has its own session")
def keeps_the_token_to_itself(r, user, ttl_seconds):
    start(r, secrets.token_hex(16), user, ttl_seconds)


@right("session.start")
def in_a_script_with_an_index(r, user, ttl_seconds):
    script = """
    redis.call('HSET', KEYS[1], 'user', ARGV[1])
    redis.call('EXPIRE', KEYS[1], ARGV[2])"""
    token = secrets.token_hex()
    r.sadd(f"shop:session:of:{user}", token)
    r.eval(script, 1, f"shop:session:{token}", user, ttl_seconds)
    return token


def write_if_there(pipe, key, field, value, ttl_seconds):
    if not pipe.exists(key):
        return False
    pipe.multi()
    pipe.hset(key, field, value).expire(key, ttl_seconds)
    return True


@right("session.update")
def watching(r, key, *change):
    return r.transaction(lambda p: write_if_there(p, key, *change), key, value_from_callable=True)


@wrong("session.update", "exists again", rule="an ended session stays ended")
def exists_then_multi(r, key, field, value, ttl_seconds):
    if not r.exists(key):
        return False
    r.pipeline().hset(key, field, value).expire(key, ttl_seconds).execute()
    return True


@wrong("session.update", "exists again", rule="an ended session stays ended")
def write_and_undo(r, key, field, value, ttl_seconds):
    pipe = r.pipeline().exists(key).hset(key, field, value).expire(key, ttl_seconds)
    if not (existed := pipe.execute()[0]):
        r.delete(key)
    return existed


@wrong("session.update", "nobody logged out", rule="nobody is refused")
def a_clash_is_a_logout(r, key, *change):
    with r.pipeline() as pipe:
        pipe.watch(key)
        try:
            return write_if_there(pipe, key, *change) and bool(pipe.execute())
        except redis.WatchError:
            return False


HSET_IF_THERE = """
if redis.call('EXISTS', KEYS[1]) == 0 then return -1 end
return redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])"""


@wrong("session.update", "TTL was not renewed", rule="the field and the TTL change together")
def renews_afterwards(r, key, field, value, ttl_seconds):
    if r.eval(HSET_IF_THERE, 1, key, field, value) < 0:
        return False
    r.expire(key, ttl_seconds)
    return True


@wrong("session.update", "should be True", rule="a live session gets the field and the TTL")
def returns_the_reply_of_hset(r, key, field, value, ttl_seconds):
    pipe = r.pipeline().eval(HSET_IF_THERE, 1, key, field, value).expire(key, ttl_seconds)
    return pipe.execute()[0] == 1


@wrong("session.update", "has no TTL", rule="a live session gets the field and the TTL")
def never_renews(r, key, field, value, ttl_seconds):
    return r.eval(HSET_IF_THERE, 1, key, field, value) >= 0


@wrong("session.update", "was lost", rule="no change is lost")
def saves_a_stale_copy(r, key, field, value, ttl_seconds):
    session = r.hgetall(key) | {field: value}

    def save(pipe):
        if live := write_if_there(pipe, key, field, value, ttl_seconds):
            pipe.hset(key, mapping=session)
        return live

    return r.transaction(save, key, value_from_callable=True)


@wrong("session.update", "exists again", rule="an ended session stays ended")
def tires_and_stops_watching(r, key, *change):
    for _ in range(3):
        if not r.exists(key):
            return False
        if a_clash_is_a_logout(r, key, *change):
            return True
    return exists_then_multi(r, key, *change)


@wrong("session.update", "raised", rule="raises no error")
def pastes_the_value_into_the_script(r, key, field, value, ttl_seconds):
    script = f"""
    if redis.call('EXPIRE', KEYS[1], {ttl_seconds}) == 0 then return 0 end
    redis.call('HSET', KEYS[1], '{field}', '{value}')
    return 1"""
    return r.eval(script, 1, key) == 1


@wrong("session.update", "last half second", rule="a session lives until it expires")
def reads_a_ttl_of_0_as_ended(r, key, *change):
    return r.ttl(key) != 0 and watching(r, key, *change)


@wrong("session.update", "should be '007'", rule="a live session gets the field and the TTL")
def stores_digits_as_a_number(r, key, field, value, ttl_seconds):
    return watching(r, key, field, int(value) if value.isdigit() else value, ttl_seconds)


@wrong("session.update", "nobody logged out", rule="nobody is refused")
def answers_by_reading_the_field_back(r, key, field, value, ttl_seconds):
    r.pipeline().eval(HSET_IF_THERE, 1, key, field, value).expire(key, ttl_seconds).execute()
    return r.hget(key, field) == value


@right("session.update")
def waits_for_a_lock_that_it_does_not_need(r, key, field, value, ttl_seconds):
    while not r.set("shop:lock", 1, nx=True, ex=5):
        time.sleep(0.001)
    pipe = r.pipeline().eval(HSET_IF_THERE, 1, key, field, value).expire(key, ttl_seconds)
    return pipe.delete("shop:lock").execute()[1]


@right("session.update")
def sleeps_between_tries(r, key, *change):
    while True:
        with r.pipeline() as pipe:
            pipe.watch(key)
            try:
                return write_if_there(pipe, key, *change) and bool(pipe.execute())
            except redis.WatchError:
                time.sleep(0.0001)


@right("session.update")
def update_under_a_mutex(r, key, field, value, ttl_seconds):
    while not r.set("m", 1, nx=True, ex=5):
        pass
    try:
        return update(r, key, field, value, ttl_seconds)
    finally:
        r.delete("m")


right("session.update")(update)


@wrong("session.update", "exists again", rule="an ended session stays ended")
def watches_once_above_the_loop(r, key, field, value, ttl_seconds):
    with r.pipeline() as pipe:
        pipe.watch(key)
        while r.exists(key):
            with suppress(redis.WatchError):
                pipe.multi()
                pipe.hset(key, field, value).expire(key, ttl_seconds).execute()
                return True
        return False


@wrong("session.update", "exists again", rule="an ended session stays ended")
def takes_a_lock_that_the_logout_does_not(r, key, *change):
    with r.lock(f"{key}:lock", timeout=5):
        return exists_then_multi(r, key, *change)


@wrong("session.update", "keep writing", rule="a busy session is still updated")
def says_no_after_ten_tries(r, key, *change):
    return any(a_clash_is_a_logout(r, key, *change) for _ in range(10))


@wrong("session.update", "should be False", rule="a missing session is refused")
def always_says_yes(r, key, *change):
    update(r, key, *change)
    return True


@wrong("session.update", "should be True", rule="a live session gets the field and the TTL")
def wants_a_user(r, key, *change):
    return r.hexists(key, "user") and update(r, key, *change)


@wrong("session.update", "Is a `return` missing?", rule="a live session gets the field and the TTL")
def returns_nothing(r, key, *change):
    update(r, key, *change)


@right("session.update")
def writes_and_undoes_inside_a_script(r, key, field, value, ttl_seconds):
    script = """
    local lived = redis.call('EXISTS', KEYS[1])
    redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
    redis.call('EXPIRE', KEYS[1], lived == 1 and ARGV[3] or 0)
    return lived"""
    return bool(r.register_script(script)([key], [field, value, ttl_seconds]))


@right("timeline.publish")
def in_a_transaction(r, key, post_id, keep=100):
    r.pipeline().zadd(key, {post_id: post_id}).zremrangebyrank(key, 0, -keep - 1).execute()


@wrong("timeline.publish", "now finds [3, 2, 1]", rule="the timeline is never too long or short")
def add_then_trim(r, key, post_id, keep=100):
    r.zadd(key, {post_id: post_id})
    r.zremrangebyrank(key, 0, -keep - 1)


@wrong("timeline.publish", "after post 10", rule="the highest ids are kept")
def keeps_one_too_few(r, key, post_id, keep=100):
    in_a_transaction(r, key, post_id, keep - 1)


@wrong("timeline.publish", "after post 25", rule="the highest ids are kept")
def ids_have_no_gaps(r, key, post_id, keep=100):
    r.pipeline().zadd(key, {post_id: post_id}).zremrangebyscore(key, 0, post_id - keep).execute()


@right("timeline.publish")
def takes_a_lock_as_well(r, key, post_id, keep=100):
    while not r.set("shop:lock", 1, nx=True, ex=5):
        time.sleep(0.001)
    in_a_transaction(r, key, post_id, keep)
    r.delete("shop:lock")


right("timeline.publish")(timeline.publish)


@wrong("timeline.publish", "`keep` at 1", rule="a smaller limit applies at once")
def drops_only_one(r, key, post_id, keep=100):
    script = """
    redis.call('ZADD', KEYS[1], ARGV[1], ARGV[1])
    if redis.call('ZCARD', KEYS[1]) > tonumber(ARGV[2]) then redis.call('ZPOPMIN', KEYS[1]) end"""
    r.eval(script, 1, key, post_id, keep)


def add_and_drop(reader, pipe, key, post_id, keep):
    surplus = len({*reader.zrange(key, 0, -1), str(post_id)}) - keep
    pipe.multi()
    pipe.zadd(key, {post_id: post_id})
    if surplus > 0:
        pipe.zpopmin(key, surplus)


@right("timeline.publish")
def counts_while_watching(r, key, post_id, keep=100):
    r.transaction(lambda pipe: add_and_drop(pipe, pipe, key, post_id, keep), key)


@wrong("timeline.publish", "`keep` is 2", rule="the timeline is never too long or short")
def counts_without_watching(r, key, post_id, keep=100):
    r.transaction(lambda pipe: add_and_drop(r, pipe, key, post_id, keep))


@wrong("timeline.publish", "`keep` is 2", rule="the timeline is never too long or short")
def watches_only_its_first_try(r, key, post_id, keep=100):
    with r.pipeline() as pipe:
        pipe.watch(key)
        while True:
            with suppress(redis.WatchError):
                add_and_drop(r, pipe, key, post_id, keep)
                return pipe.execute()


@right("timeline.publish")
def counts_under_a_lock(r, key, post_id, keep=100):
    with r.lock(f"{key}:lock", timeout=5):
        counts_without_watching(r, key, post_id, keep)


@wrong("timeline.publish", "`keep` is 2", rule="the timeline is never too long or short")
def ignores_a_lock_after_three_tries(r, key, post_id, keep=100):
    any(r.set(f"{key}:lock", 1, nx=True, ex=5) for _ in range(3))
    counts_without_watching(r, key, post_id, keep)
    r.delete(f"{key}:lock")


@wrong("timeline.publish", "after post 12", rule="the highest ids are kept")
def drops_a_very_late_post(r, key, post_id, keep=100):
    if not r.zcount(key, post_id + 10, "inf"):
        in_a_transaction(r, key, post_id, keep)


@wrong("timeline.publish", "was dropped", rule="a busy timeline still takes a post")
def gives_up_in_silence(r, key, post_id, keep=100):
    for _ in range(5):
        with r.pipeline() as pipe, suppress(redis.WatchError):
            pipe.watch(key)
            add_and_drop(pipe, pipe, key, post_id, keep)
            return pipe.execute()


def checked(size):
    if size < 1:
        raise ValueError(size)
    return size


@right("timeline.page")
def with_the_older_command(r, key, size, before=None):
    newest = "inf" if before is None else before - 1
    return list(map(int, r.zrevrangebyscore(key, newest, 0, 0, checked(size))))


@wrong("timeline.page", "before=0", rule="only none means the first page")
def takes_zero_for_none(r, key, size, before=None):
    return with_the_older_command(r, key, size, before or None)


@wrong("timeline.page", "before=30", rule="pages go from newest to oldest")
def includes_the_cursor(r, key, size, before=None):
    return list(map(int, r.zrevrangebyscore(key, before or "inf", 0, 0, checked(size))))


@wrong("timeline.page", "new posts arrive", rule="new posts do not shift a page")
def counts_then_reads(r, key, size, before=None):
    first = r.zcount(key, before, "inf") if before else 0
    return list(map(int, r.zrevrange(key, first, first + checked(size) - 1)))


@wrong("timeline.page", "should raise ValueError", rule="a size below one is refused")
def takes_any_size(r, key, size, before=None):
    return list(map(int, r.zrevrangebyscore(key, f"({before or 'inf'}", 0, 0, size)))


@wrong("timeline.page", "new posts arrive", rule="new posts do not shift a page")
def counts_from_the_oldest(r, key, size, before=None):
    end = r.zcount(key, 0, f"({before or 'inf'}")
    posts = r.zrange(key, max(end - checked(size), 0), end - 1) if end else []
    return [int(post) for post in reversed(posts)]


right("timeline.page")(timeline.page)


@right("timeline.page")
def filters_in_python(r, key, size, before=None):
    posts = sorted(map(int, r.zrange(key, 0, -1)), reverse=True)
    return [post for post in posts if before is None or post < before][: checked(size)]


@wrong("timeline.page", "before=30", rule="pages go from newest to oldest")
def expects_no_gaps(r, key, size, before=None):
    posts = filters_in_python(r, key, size, before)
    return [post for post in posts if before is None or post >= before - size]


@wrong("timeline.page", "a size of 0", rule="a size below one is refused")
def refuses_only_a_negative_size(r, key, size, before=None):
    return filters_in_python(r, key, size, before) if size else []


@wrong("timeline.page", "new posts arrive", rule="new posts do not shift a page")
def counts_again_without_watching(r, key, size, before=None):
    with r.pipeline() as pipe:
        pipe.watch(key)
        while True:
            first = 0 if before is None else r.zcount(key, before, "inf")
            with suppress(redis.WatchError):
                pipe.multi()
                pipe.zrevrange(key, first, first + checked(size) - 1)
                return [int(post) for post in pipe.execute()[0]]


@wrong("timeline.page", "has been deleted", rule="a cursor outlives its post")
def looks_up_the_cursor(r, key, size, before=None):
    posts = filters_in_python(r, key, size, before)
    return posts if before is None or r.zscore(key, before) else []


@wrong("timeline.page", "'200'", rule="pages go from newest to oldest")
def returns_strings(r, key, size, before=None):
    return r.zrevrangebyscore(key, "inf" if before is None else before - 1, 0, 0, checked(size))
