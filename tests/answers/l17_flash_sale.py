from collections import Counter
from contextlib import suppress

import redis

from labsupport.recipes import dedupe, delay_queue, leaderboard, rate_limit
from labsupport.recipes.stock import Stock, add_up
from labsupport.sale import checkout, shortcuts
from labsupport.sale.shop import BOARD, DAY, HOLD, LEASE, SPENT, TIMERS, WALLET, spend_coupon
from tests.answers import right, rules_out, wrong

rules_out("sale.admit", "counter")  # "Leave no key without a TTL."

wrong("sale.admit", "click 6", rule="each customer gets five clicks in any minute")(
    shortcuts.admit_everyone
)
wrong("sale.place", "no timer", rule="whatever is held has a timer")(shortcuts.place_timer_last)
wrong("sale.pay", "both paid and cancelled", rule="it is paid or cancelled but not both")(
    shortcuts.pay_after_a_look
)
wrong(
    "sale.pay",
    "the board, after its repeat",
    rule="each order is counted once and gets one receipt",
)(shortcuts.pay_and_count_each_time)
wrong("sale.pay", "2 receipts", rule="each order is counted once and gets one receipt")(
    shortcuts.pay_and_mail_each_time
)
wrong("sale.sweep", "was not cancelled", rule="no order is lost")(shortcuts.sweep_without_a_lease)
wrong("sale.cancel", "the mug count", rule="it all goes back once")(shortcuts.cancel_step_by_step)
wrong("sale.cancel", "cancelling twice", rule="goods and coupon go back once")(
    shortcuts.cancel_and_credit_each_time
)


@right("sale.admit")
def admit_by_limiter(r, user, now):
    return rate_limit.Limiter(r, "shop:limit", 5, 60_000).hit(user, now * 1000)


@right("sale.admit")
def admit_by_watching_a_list(r, user, now):
    key = f"shop:seen:{user}"

    def decide(pipe):
        if sum(int(then) > now - 60 for then in pipe.lrange(key, 0, 4)) == 5:
            return False
        pipe.multi()
        pipe.lpush(key, now).ltrim(key, 0, 4).expire(key, 120)
        return True

    return r.transaction(decide, key, value_from_callable=True)


@wrong("sale.admit", "click 9", rule="each customer gets five clicks in any minute")
def fixed_window(r, user, now):
    return rate_limit.Limiter(r, "shop:limit", 5, 60_000, "fixed").hit(user, now * 1000)


@wrong("sale.admit", "bo's", rule="each customer gets five clicks in any minute")
def one_limit_for_all(r, user, now):
    return rate_limit.allow(r, "shop:clicks", now * 1000, 5, 60_000)


@wrong("sale.admit", "click 9", rule="each customer gets five clicks in any minute")
def a_log_for_each_day(r, user, now):
    return checkout.admit(r, f"{user}:{now // DAY}", now)


@wrong("sale.admit", "should be 2, but is 3", rule="the limit is exact")
def counts_and_then_records(r, user, now):
    key = f"shop:seen:{user}"
    if allowed := sum(int(then) > now - 60 for then in r.lrange(key, 0, 4)) < 5:
        r.pipeline().lpush(key, now).expire(key, 60).execute()
    return allowed


@wrong("sale.admit", "not after 60 s", rule="a click is stored under shop for a minute")
def seconds_for_milliseconds(r, user, now):
    return rate_limit.allow(r, f"shop:clicks:{user}", now, 5, 60)


def record_a_click(reader, pipe, key, now):
    if sum(int(then) > now - 60 for then in reader.lrange(key, 0, 4)) == 5:
        return False
    pipe.multi()
    pipe.lpush(key, now).expire(key, 60).execute()
    return True


@wrong("sale.admit", "should be 2, but is 3", rule="the limit is exact")
def admit_watching_once(r, user, now):
    with r.pipeline() as pipe:
        pipe.watch(key := f"shop:seen:{user}")
        while True:
            with suppress(redis.WatchError):
                return record_a_click(r, pipe, key, now)


@wrong("sale.admit", "only 4 others", rule="a refusal is true")
def refuses_after_three_tries(r, user, now):
    for _ in range(3):
        with suppress(redis.WatchError), r.pipeline() as pipe:
            pipe.watch(key := f"shop:seen:{user}")
            return record_a_click(pipe, pipe, key, now)
    return False


@wrong("sale.admit", "`return` missing", rule="each customer gets five clicks in any minute")
def counts_and_returns_nothing(r, user, now):
    checkout.admit(r, user, now)


@right("sale.place")
def place_validating_first(r, order, now):
    if not order.cart or min(quantity for _, quantity in order.cart) < 1:
        return "invalid"
    r.zadd(TIMERS, {order.id: now + HOLD}, lt=True)
    if reservation := Stock(r).reserve(order.id, order.cart):
        spend_coupon(r, order)
    return reservation.state


@wrong(
    "sale.place",
    "the deadline is 630 s after",
    rule="an order holds stock and coupon until its deadline",
)
def each_click_moves_the_deadline(r, order, now):
    r.zadd(TIMERS, {order.id: now + HOLD})
    return checkout.place(r, order, now)


@wrong("sale.place", "no timer", rule="whatever is held has a timer")
def tidies_away_a_short_orders_timer(r, order, now):
    if (state := checkout.place(r, order, now)) == "short":
        r.zrem(TIMERS, order.id)
    return state


@wrong("sale.place", "should be 'held'", rule="the order ends up held once")
def calls_any_error_invalid(r, order, now):
    try:
        return checkout.place(r, order, now)
    except Exception:
        return "invalid"


@wrong("sale.place", "coupon", rule="a refused order takes nothing")
def spends_the_coupon_regardless(r, order, now):
    state = checkout.place(r, order, now)
    spend_coupon(r, order)
    return state


@wrong("sale.place", "should be 'released'", rule="a late click is told how the order ended")
def calls_a_finished_order_held(r, order, now):
    state = checkout.place(r, order, now)
    return state if state in ("short", "invalid") else "held"


@wrong("sale.place", "uses left on the coupon", rule="the order ends up held once")
def a_known_order_returns_early(r, order, now):
    return Stock(r).state(order.id) or checkout.place(r, order, now)


@right("sale.place")
def place_looking_for_its_timer(r, order, now):
    def set_timer(pipe):
        if pipe.zscore(TIMERS, order.id) is None:
            pipe.multi()
            pipe.zadd(TIMERS, {order.id: now + HOLD})

    r.transaction(set_timer, TIMERS)
    return checkout.take_goods_and_coupon(r, order)


@wrong("sale.place", "but is 'short'", rule="the order ends up held once")
def says_short_after_two_tries(r, order, now):
    for _ in range(2):
        with r.pipeline() as pipe, suppress(redis.WatchError):
            pipe.watch(TIMERS)
            if pipe.zscore(TIMERS, order.id) is None:
                pipe.multi()
                pipe.zadd(TIMERS, {order.id: now + HOLD}).execute()
            break
    else:
        return "short"
    return checkout.take_goods_and_coupon(r, order)


@right("sale.pay")
def pay_and_mail_before_counting(r, order, send_receipt):
    if not Stock(r).confirm(order.id):
        return False
    if r.sadd("shop:thanked", order.id):
        send_receipt(order)
    units = Counter()
    for sku, quantity in order.cart:
        units[sku] += quantity
    leaderboard.add_once(r, BOARD, order.id, units)
    return True


@wrong("sale.pay", "the board", rule="each sale is counted once with at most one receipt")
def one_claim_guards_everything(r, order, send_receipt):
    if sold := Stock(r).confirm(order.id):
        if not dedupe.claim(r, f"shop:paid:{order.id}", DAY):
            return True
        leaderboard.add_once(r, BOARD, order.id, add_up(order.cart))
        send_receipt(order)
    return sold


@wrong("sale.pay", "the board", rule="each order is counted once and gets one receipt")
def forgets_a_repeated_line(r, order, send_receipt):
    def mail(_):
        send_receipt(order)

    return checkout.pay(r, order._replace(cart=dict(order.cart).items()), mail)


@wrong("sale.pay", "2 receipts", rule="each sale is counted once with at most one receipt")
def mails_through_an_idempotency_key(r, order, send_receipt):
    if sold := checkout.pay(r, order, lambda _: None):
        with suppress(dedupe.InProgress):
            dedupe.once(r, f"shop:mail:{order.id}", lambda: send_receipt(order), LEASE, DAY)
    return sold


@wrong("sale.pay", "no timer", rule="the timer is left alone")
def drops_the_timer_first(r, order, send_receipt):
    r.zrem(TIMERS, order.id)
    return checkout.pay(r, order, send_receipt)


@wrong("sale.pay", "the deadline is 87000 s after", rule="the timer is left alone")
def puts_the_timer_off(r, order, send_receipt):
    if sold := checkout.pay(r, order, send_receipt):
        r.zincrby(TIMERS, DAY, order.id)
    return sold


@wrong("sale.pay", "the board", rule="each sale is counted once with at most one receipt")
def says_sold_after_a_lost_reply(r, order, send_receipt):
    with suppress(redis.ConnectionError):
        return checkout.pay(r, order, send_receipt)
    return Stock(r).confirm(order.id)


def count_a_sale(reader, pipe, order):
    if not reader.sismember("shop:counted", order.id):
        pipe.multi()
        for sku, quantity in order.cart:
            pipe.zincrby(BOARD, quantity, sku)
        pipe.sadd("shop:counted", order.id)


def mail_once(r, order, send_receipt):
    if r.set(f"shop:mailed:{order.id}", 1, nx=True, ex=DAY):
        send_receipt(order)
    return True


@right("sale.pay")
def pay_by_watching(r, order, send_receipt):
    if not Stock(r).confirm(order.id):
        return False
    r.transaction(lambda pipe: count_a_sale(pipe, pipe, order), "shop:counted")
    return mail_once(r, order, send_receipt)


@wrong("sale.pay", "the board", rule="each sale is counted once with at most one receipt")
def pay_watching_once(r, order, send_receipt):
    if not Stock(r).confirm(order.id):
        return False
    with r.pipeline() as pipe:
        pipe.watch("shop:counted")
        while True:
            with suppress(redis.WatchError):
                count_a_sale(r, pipe, order)
                pipe.execute()
                return mail_once(r, order, send_receipt)


@wrong("sale.pay", "2 receipts", rule="each order is counted once and gets one receipt")
def remembers_a_receipt_for_an_hour(r, order, send_receipt):
    sold = checkout.pay(r, order, lambda _: None)
    if sold and dedupe.claim(r, f"shop:mailed:{order.id}", 3600):
        send_receipt(order)
    return sold


@wrong("sale.pay", "an unknown order", rule="only a held order can be paid")
def refuses_only_a_cancelled_order(r, order, send_receipt):
    return checkout.pay(r, order, send_receipt) or Stock(r).state(order.id) != "released"


@wrong(
    "sale.pay",
    "does not start with shop:",
    rule="keys start with shop and shared keys never expire",
)
def claims_outside_the_shop(r, order, send_receipt):
    sold = checkout.pay(r, order, lambda _: None)
    if sold and dedupe.claim(r, f"receipt:{order.id}", DAY):
        send_receipt(order)
    return sold


@wrong("sale.pay", "the number of receipts", rule="each order is counted once and gets one receipt")
def sends_no_receipt(r, order, send_receipt):
    return checkout.pay(r, order, lambda _: None)


@wrong("sale.pay", "`return` missing", rule="each order is counted once and gets one receipt")
def pays_and_returns_nothing(r, order, send_receipt):
    checkout.pay(r, order, send_receipt)


@right("sale.sweep")
def sweep_one_at_a_time(r, now, cancel):
    while due := delay_queue.claim(r, TIMERS, now, LEASE, 1):
        cancel(r, due[0])
        r.zrem(TIMERS, due[0])


@right("sale.sweep")
def sweep_and_remove_together(r, now, cancel):
    due = delay_queue.claim(r, TIMERS, now, LEASE, 500)
    for order_id in due:
        cancel(r, order_id)
    if due:
        r.zrem(TIMERS, *due)


@wrong("sale.sweep", "given to cancel", rule="each order goes to one sweeper")
def reads_without_claiming(r, now, cancel):
    for order_id in r.zrangebyscore(TIMERS, "-inf", now):
        cancel(r, order_id)
        r.zrem(TIMERS, order_id)


@wrong("sale.sweep", "cancel returned False", rule="due orders are cancelled and the rest wait")
def keeps_the_timers_of_paid_orders(r, now, cancel):
    for order_id in delay_queue.claim(r, TIMERS, now, LEASE, 100):
        if cancel(r, order_id):
            r.zrem(TIMERS, order_id)


@wrong("sale.sweep", "not called again", rule="a failed cancellation is tried again")
def removes_in_finally(r, now, cancel):
    for order_id in delay_queue.claim(r, TIMERS, now, LEASE, 100):
        try:
            cancel(r, order_id)
        finally:
            r.zrem(TIMERS, order_id)


@wrong("sale.sweep", "not yet due", rule="due orders are cancelled and the rest wait")
def removes_by_the_leases_score(r, now, cancel):
    for order_id in delay_queue.claim(r, TIMERS, now, LEASE, 100):
        cancel(r, order_id)
    r.zremrangebyscore(TIMERS, now + LEASE, now + LEASE)


def sweep_with(r, now, cancel, lease=LEASE, limit=100):
    for order_id in delay_queue.claim(r, TIMERS, now, lease, limit):
        cancel(r, order_id)
        r.zrem(TIMERS, order_id)


@wrong("sale.sweep", "of 100", rule="one sweep can do a hundred")
def sweeps_only_ten(r, now, cancel):
    sweep_with(r, now, cancel, limit=10)


@wrong("sale.sweep", "after only 29 s", rule="a slow sweeper keeps its order for the lease")
def takes_a_short_lease(r, now, cancel):
    sweep_with(r, now, cancel, lease=5)


def lease_what_is_due(reader, pipe, now):
    due = reader.zrangebyscore(TIMERS, "-inf", now)
    pipe.multi()
    for order_id in due:
        pipe.zadd(TIMERS, {order_id: now + LEASE})
    return due


def finish(r, due, cancel):
    for order_id in due:
        cancel(r, order_id)
        r.zrem(TIMERS, order_id)


@right("sale.sweep")
def sweep_by_watching(r, now, cancel):
    due = r.transaction(lambda p: lease_what_is_due(p, p, now), TIMERS, value_from_callable=True)
    finish(r, due, cancel)


@wrong("sale.sweep", "['1', '1']", rule="each order goes to one sweeper")
def sweep_watching_once(r, now, cancel):
    with r.pipeline() as pipe:
        pipe.watch(TIMERS)
        while True:
            with suppress(redis.WatchError):
                due = lease_what_is_due(r, pipe, now)
                pipe.execute()
                break
    finish(r, due, cancel)


@wrong(
    "sale.sweep",
    "does not start with shop:",
    rule="keys start with shop and shared keys never expire",
)
def logs_outside_the_shop(r, now, cancel):
    sweep_with(r, now, cancel)
    r.set("last-sweep", now)


def credit(pipe, order_id):
    code = pipe.hget(SPENT, order_id)
    pipe.multi()
    if code:
        pipe.hincrby(WALLET, code, 1)
    pipe.hset(SPENT, order_id, "")


@right("sale.cancel")
def cancel_by_watching(r, order_id):
    if released := Stock(r).release(order_id):
        r.transaction(lambda pipe: credit(pipe, order_id), SPENT)
    return released


@wrong("sale.cancel", "other orders came in", rule="a busy wallet still gets its coupon")
def gives_up_on_a_busy_wallet(r, order_id):
    if released := Stock(r).release(order_id):
        for _ in range(3):
            with suppress(redis.WatchError), r.pipeline() as pipe:
                pipe.watch(SPENT)
                credit(pipe, order_id)
                pipe.execute()
                break
    return released


@wrong("sale.cancel", "coupon", rule="it all goes back once")
def claims_and_then_credits(r, order_id):
    if released := Stock(r).release(order_id):
        code = r.hget(SPENT, order_id)
        if dedupe.claim(r, f"shop:returned:{order_id}", DAY) and code:
            r.hincrby(WALLET, code, 1)
    return released


@wrong("sale.cancel", "should be ''", rule="the coupon and its field follow the goods")
def deletes_the_field(r, order_id):
    script = """
    local code = redis.call('HGET', KEYS[2], ARGV[1])
    if code then redis.call('HINCRBY', KEYS[1], code, 1) end
    redis.call('HDEL', KEYS[2], ARGV[1])"""
    if released := Stock(r).release(order_id):
        r.eval(script, 2, WALLET, SPENT, order_id)
    return released


@wrong("sale.cancel", "coupon", rule="it all goes back once")
def skips_an_order_that_is_already_released(r, order_id):
    return Stock(r).state(order_id) == "released" or checkout.cancel(r, order_id)


@wrong("sale.cancel", "coupon", rule="it all goes back once")
def says_cancelled_after_a_lost_reply(r, order_id):
    with suppress(redis.ConnectionError):
        return checkout.cancel(r, order_id)
    return True


@wrong("sale.cancel", "that was paid", rule="the coupon and its field follow the goods")
def empties_a_paid_orders_field(r, order_id):
    released = checkout.cancel(r, order_id)
    r.hset(SPENT, order_id, "")
    return released


@wrong("sale.place", "has a TTL", rule="keys start with shop and shared keys never expire")
def the_timers_expire_with_the_hold(r, order, now):
    state = checkout.place(r, order, now)
    r.expire(TIMERS, HOLD)
    return state


@wrong("sale.sweep", "raised ConnectionError", rule="a failed cancellation is tried again")
def shrugs_at_a_broken_connection(r, now, cancel):
    def quietly(r, order_id):
        with suppress(redis.ConnectionError):
            cancel(r, order_id)

    sweep_with(r, now, quietly)


@wrong("sale.cancel", "should be 1, but is 2", rule="it all goes back once")
def cancel_watching_once(r, order_id):
    if not Stock(r).release(order_id):
        return False
    with r.pipeline() as pipe:
        pipe.watch(SPENT)
        while True:
            with suppress(redis.WatchError):
                code = r.hget(SPENT, order_id)
                pipe.multi()
                if code:
                    pipe.hincrby(WALLET, code, 1)
                pipe.hset(SPENT, order_id, "").execute()
                return True


@wrong("sale.cancel", "uses left on the coupon", rule="it all goes back once")
def goes_on_without_the_lock(r, order_id):
    if not Stock(r).release(order_id):
        return False
    for _ in range(3):
        if r.set("shop:wallet-lock", 1, nx=True, ex=5):
            break
    code, pipe = r.hget(SPENT, order_id), r.pipeline()
    if code:
        pipe.hincrby(WALLET, code, 1)
    pipe.hset(SPENT, order_id, "").delete("shop:wallet-lock").execute()
    return True


@wrong("sale.cancel", "the wallet", rule="an order may have no coupon or no goods")
def credits_a_code_of_nothing(r, order_id):
    script = """
    local code = redis.call('HGET', KEYS[2], ARGV[1])
    if code then redis.call('HINCRBY', KEYS[1], code, 1) end
    redis.call('HSET', KEYS[2], ARGV[1], '')"""
    if released := Stock(r).release(order_id):
        r.eval(script, 2, WALLET, SPENT, order_id)
    return released


@wrong("sale.cancel", "should be 5, but is 1", rule="goods and coupon go back once")
def sets_the_uses_to_one(r, order_id):
    script = checkout.GIVE_BACK.replace("HINCRBY", "HSET")
    if released := Stock(r).release(order_id):
        r.eval(script, 2, WALLET, SPENT, order_id)
    return released


@wrong("sale.cancel", "no timer", rule="the timer is left alone")
def removes_the_timer_too(r, order_id):
    released = checkout.cancel(r, order_id)
    r.zrem(TIMERS, order_id)
    return released


@wrong(
    "sale.cancel",
    "does not start with shop:",
    rule="keys start with shop and shared keys never expire",
)
def notes_it_outside_the_shop(r, order_id):
    if released := checkout.cancel(r, order_id):
        r.sadd("cancelled", order_id)
    return released
