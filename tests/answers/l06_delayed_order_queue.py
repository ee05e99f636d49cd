import time
from contextlib import suppress

import redis

from labsupport.recipes import delay_queue
from tests.answers import right, wrong


@right("order.cancel")
def cancel_by_watch(r, order, stock, coupon):
    def attempt(pipe):
        fields = pipe.hgetall(order)
        if fields.get("state") != "unpaid":
            return False
        pipe.multi()
        pipe.hset(order, "state", "cancelled").incrby(stock, fields["quantity"]).incr(coupon)
        return True

    return r.transaction(attempt, order, value_from_callable=True)


@wrong("order.cancel", "were each told True", rule="exactly one caller wins")
def looks_then_refunds(r, order, stock, coupon):
    state, quantity = r.hmget(order, "state", "quantity")
    if state == "unpaid":
        r.pipeline().hset(order, "state", "cancelled").incrby(stock, quantity).incr(
            coupon
        ).execute()
    return state == "unpaid"


@wrong("order.cancel", "is cancelled, but 0 and 0 came back", rule="the refund matches the state")
def wins_the_state_and_refunds_later(r, order, stock, coupon):
    script = """
    if redis.call('HGET', KEYS[1], 'state') ~= 'unpaid' then return false end
    redis.call('HSET', KEYS[1], 'state', 'cancelled')
    return redis.call('HGET', KEYS[1], 'quantity')"""
    if quantity := r.eval(script, 1, order):
        r.pipeline().incrby(stock, quantity).incr(coupon).execute()
    return bool(quantity)


@wrong("order.cancel", "that was cancelled", rule="only an unpaid order is refunded")
def refunds_whatever_is_not_paid(r, order, stock, coupon):
    if r.hget(order, "state") == "cancelled":
        r.hset(order, "state", "unpaid")
    return cancel_by_watch(r, order, stock, coupon)


@wrong("order.cancel", "3 and 1 came back", rule="the refund matches the state")
def writes_back_the_stock_that_it_read(r, order, stock, coupon):
    def attempt(pipe):
        if pipe.hget(order, "state") != "unpaid":
            return False
        total = int(pipe.get(stock)) + int(pipe.hget(order, "quantity"))
        pipe.multi()
        pipe.hset(order, "state", "cancelled").set(stock, total).incr(coupon)
        return True

    return r.transaction(attempt, order, value_from_callable=True)


def cancel_in_one_try(r, order, stock, coupon, watched):
    with r.pipeline() as pipe:
        pipe.watch(*watched)
        state, quantity = pipe.hmget(order, ["state", "quantity"])
        if state != "unpaid":
            return False
        pipe.multi()
        pipe.hset(order, "state", "cancelled").incrby(stock, quantity).incr(coupon)
        try:
            return bool(pipe.execute())
        except redis.WatchError:
            return False


@right("order.cancel")
def a_changed_order_is_no_longer_unpaid(r, order, stock, coupon):
    return cancel_in_one_try(r, order, stock, coupon, [order])


@wrong("order.cancel", "was busy", rule="a busy counter is still refunded")
def gives_up_when_the_stock_changes(r, order, stock, coupon):
    return cancel_in_one_try(r, order, stock, coupon, [order, stock])


@wrong("order.cancel", "shipped", rule="only an unpaid order is refunded")
def lists_the_states_to_refuse(r, order, stock, coupon):
    if r.hget(order, "state") not in (None, "paid", "cancelled"):
        r.hset(order, "state", "unpaid")
    return cancel_by_watch(r, order, stock, coupon)


@wrong("order.cancel", "were each told True", rule="exactly one caller wins")
def cancel_watches_once(r, order, stock, coupon):
    with r.pipeline() as pipe:
        pipe.watch(order, stock)
        while (fields := r.hgetall(order)).get("state") == "unpaid":
            pipe.multi()
            pipe.hset(order, "state", "cancelled").incrby(stock, fields["quantity"]).incr(coupon)
            with suppress(redis.WatchError):
                return bool(pipe.execute())
    return False


@wrong("order.cancel", "count of 1 should be 2, but is 1", rule="only an unpaid order is refunded")
def sets_the_coupon_to_one(r, order, stock, coupon):
    script = """
    local state, quantity = unpack(redis.call('HMGET', KEYS[1], 'state', 'quantity'))
    if state ~= 'unpaid' then return 0 end
    redis.call('HSET', KEYS[1], 'state', 'cancelled')
    redis.call('INCRBY', KEYS[2], quantity)
    redis.call('SET', KEYS[3], 1)
    return 1"""
    return r.eval(script, 3, order, stock, coupon) == 1


@wrong("order.cancel", "created a key", rule="an unknown order changes nothing")
def marks_an_unknown_order_as_cancelled(r, order, stock, coupon):
    return not r.hsetnx(order, "state", "cancelled") and cancel_by_watch(r, order, stock, coupon)


@wrong("order.cancel", "Is a `return` missing?", rule="only an unpaid order is refunded")
def cancel_forgets_to_return(*args):
    cancel_by_watch(*args)


@wrong("order.cancel", "was told True, the state should be 'paid'", rule="exactly one caller wins")
def takes_a_lock_that_payment_does_not(r, *args):
    with r.lock("shop:lock", timeout=5):
        return looks_then_refunds(r, *args)


def due(r, key, now, limit, start="-inf"):
    return r.zrangebyscore(key, start, now, start=0, num=limit)


def lease(pipe, key, now, lease_seconds, limit, start="-inf"):
    jobs = due(pipe, key, now, limit, start)
    pipe.multi()
    if jobs:
        pipe.zadd(key, dict.fromkeys(jobs, now + lease_seconds))
    return jobs


@right("queue.claim")
def claim_by_watch(r, key, *args):
    return r.transaction(lambda pipe: lease(pipe, key, *args), key, value_from_callable=True)


@right("queue.claim")
def one_job_at_a_time(r, key, now, lease_seconds, limit):
    script = r.register_script("""
    local id = redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', ARGV[1], 'LIMIT', 0, 1)[1]
    if id then redis.call('ZADD', KEYS[1], ARGV[1] + ARGV[2], id) end
    return id""")
    jobs = []
    while len(jobs) < limit and (job := script([key], [now, lease_seconds])):
        jobs.append(job)
    return jobs


@wrong("queue.claim", "went to both", rule="no job goes to two workers")
def read_then_rescore(r, key, now, lease_seconds, limit):
    jobs = due(r, key, now, limit)
    for job in jobs:
        r.zadd(key, {job: now + lease_seconds})
    return jobs


@wrong("queue.claim", "has left the set", rule="no job is lost")
def remove_and_put_back(r, key, now, lease_seconds, limit):
    jobs = due(r, key, now, limit)
    return [job for job in jobs if r.zrem(key, job) and r.zadd(key, {job: now + lease_seconds})]


@wrong("queue.claim", "went to both", rule="no job goes to two workers")
def whoever_changes_the_score_wins(r, key, now, lease_seconds, limit):
    jobs = due(r, key, now, limit)
    return [job for job in jobs if r.zadd(key, {job: now + lease_seconds}, gt=True, ch=True)]


@wrong("queue.claim", "no longer in the sorted set", rule="due jobs are leased earliest first")
def pops(r, key, now, lease_seconds, limit):
    return [job for job in due(r, key, now, limit) if r.zrem(key, job)]


@wrong("queue.claim", "past", rule="any time and any size will do")
def starts_at_zero(r, key, *args):
    return r.transaction(lambda pipe: lease(pipe, key, *args, 0), key, value_from_callable=True)


@wrong("queue.claim", "at 100", rule="due jobs are leased earliest first")
def misses_a_job_due_right_now(r, key, now, lease_seconds, limit):
    return claim_by_watch(r, key, now - 0.001, lease_seconds + 0.001, limit)


@wrong("queue.claim", "should be 120, but is 100", rule="any time and any size will do")
def at_most_a_hundred(r, key, now, lease_seconds, limit):
    return claim_by_watch(r, key, now, lease_seconds, min(limit, 100))


def tries(times, r, key, *args):
    for _ in range(times):
        with r.pipeline() as pipe:
            pipe.watch(key)
            jobs = lease(pipe, key, *args)
            try:
                pipe.execute()
                return jobs
            except redis.WatchError:
                continue
    return []


@wrong("queue.claim", "still due", rule="no due job is passed over")
def a_clash_means_no_jobs(r, *args):
    return tries(1, r, *args)


@wrong("queue.claim", "while others wrote", rule="a busy queue still gives out jobs")
def five_tries(r, *args):
    return tries(5, r, *args)


@wrong("queue.claim", "for 30 seconds, so its score should be", rule="each worker keeps its lease")
def claim_under_a_lease(r, key, *args):
    with r.lock(f"{key}:lock", timeout=5):
        return read_then_rescore(r, key, *args)


@wrong("queue.claim", "'007'", rule="any time and any size will do")
def takes_ids_for_numbers(r, *args):
    return [str(int(job)) if job.isdigit() else job for job in claim_by_watch(r, *args)]


@right("queue.claim")
def sleeps_for_a_lock_that_it_does_not_need(r, key, *args):
    script = """
    local ids = redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', ARGV[1], 'LIMIT', 0, ARGV[3])
    for _, id in ipairs(ids) do redis.call('ZADD', KEYS[1], ARGV[1] + ARGV[2], id) end
    redis.call('DEL', KEYS[2])
    return ids"""
    while not r.set(f"{key}:lock", 1, nx=True, ex=5):
        time.sleep(0.01)
    return r.eval(script, 2, key, f"{key}:lock", *args)


@right("queue.claim")
def the_recipe(*args):
    return delay_queue.claim(*args)


@wrong("queue.claim", "went to both", rule="no job goes to two workers")
def claim_watches_once(r, key, now, lease_seconds, limit):
    with r.pipeline() as pipe:
        pipe.watch(key)
        while jobs := due(r, key, now, limit):
            pipe.multi()
            pipe.zadd(key, dict.fromkeys(jobs, now + lease_seconds))
            with suppress(redis.WatchError):
                pipe.execute()
                return jobs
    return []


@wrong("queue.claim", "went to both", rule="no job goes to two workers")
def ignores_a_busy_lock(r, *args):
    for _ in range(3):
        if r.set("shop:lock", 1, nx=True):
            break
        time.sleep(0.01)
    jobs = read_then_rescore(r, *args)
    r.delete("shop:lock")
    return jobs


@right("queue.claim")
def reads_in_python_and_tests_again_in_lua(r, key, now, lease_seconds, limit):
    script = """
    if tonumber(redis.call('ZSCORE', KEYS[1], ARGV[1])) > tonumber(ARGV[2]) then return 0 end
    redis.call('ZADD', KEYS[1], ARGV[3], ARGV[1])
    return 1"""
    jobs = []
    while len(jobs) < limit and (first := due(r, key, now, 1)):
        if r.eval(script, 1, key, first[0], now, now + lease_seconds):
            jobs += first
    return jobs


@wrong("queue.claim", "at 130.5", rule="a job returns when its lease ends")
def remembers_what_it_gave_out(r, key, now, lease_seconds, limit):
    script = """
    local ids = {}
    for _, id in ipairs(redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', ARGV[1])) do
        if #ids < tonumber(ARGV[3]) and redis.call('SADD', KEYS[2], id) == 1 then
            redis.call('ZADD', KEYS[1], ARGV[2], id)
            ids[#ids + 1] = id
        end
    end
    return ids"""
    return r.eval(script, 2, key, f"{key}:claimed", now, now + lease_seconds, limit)


@wrong("queue.claim", "should be 130, but is 39", rule="due jobs are leased earliest first")
def adds_the_lease_to_the_old_score(r, key, now, lease_seconds, limit):
    script = """
    local ids = redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', ARGV[1], 'LIMIT', 0, ARGV[3])
    for _, id in ipairs(ids) do redis.call('ZINCRBY', KEYS[1], ARGV[2], id) end
    return ids"""
    return r.eval(script, 1, key, now, lease_seconds, limit)


@wrong("queue.claim", "Is a `return` missing?", rule="due jobs are leased earliest first")
def claim_forgets_to_return(*args):
    claim_by_watch(*args)


@right("order.place")
def place_by_script(r, order_id, quantity, deadline):
    script = """
    redis.call('ZADD', KEYS[2], ARGV[3], ARGV[1])
    redis.call('HSET', KEYS[1], 'state', 'unpaid', 'quantity', ARGV[2])"""
    r.eval(script, 2, f"shop:order:{order_id}", "shop:deadlines", order_id, quantity, deadline)


@wrong("order.place", "no deadline", rule="both or neither")
def order_first(r, order_id, quantity, deadline):
    r.hset(f"shop:order:{order_id}", mapping={"state": "unpaid", "quantity": quantity})
    r.zadd("shop:deadlines", {order_id: deadline})


@wrong("order.place", "no whole order", rule="both or neither")
def deadline_first(r, order_id, quantity, deadline):
    r.zadd("shop:deadlines", {order_id: deadline})
    r.hset(f"shop:order:{order_id}", mapping={"state": "unpaid", "quantity": quantity})


@wrong("order.place", "every deadline", rule="each order has its deadline")
def the_queue_expires(r, *args):
    place_by_script(r, *args)
    r.expire("shop:deadlines", 900)


@wrong("order.place", "no deadline", rule="both or neither")
def pipeline_without_multi(r, *args):
    order_first(pipe := r.pipeline(transaction=False), *args)
    pipe.execute()


@right("order.place")
def one_field_at_a_time(r, order_id, quantity, deadline):
    pipe = r.pipeline().zadd("shop:deadlines", {order_id: deadline}, nx=True)
    for field, value in [("quantity", quantity), ("state", "unpaid")]:
        pipe.hset(f"shop:order:{order_id}", field, value)
    return pipe.execute()
