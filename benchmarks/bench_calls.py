"""Each call of each recipe, beside its floor and beside a library that does the same job.

A small call's floor is as many plain GETs as it makes round trips. A large call's data has to
travel, so its floor is its own commands, sent bare and with their replies ignored.
"""

import itertools
import random
import warnings
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

import bitmapist
import flask
from aws_lambda_powertools.utilities.idempotency import idempotent_function
from aws_lambda_powertools.utilities.idempotency.persistence.cache import CachePersistenceLayer
from dogpile.cache import make_region
from flask_session.redis import RedisSession, RedisSessionInterface
from leaderboard.competition_ranking_leaderboard import CompetitionRankingLeaderboard
from redis import Redis
from redis.client import NEVER_DECODE

import labsupport
from benchmarks.report import ratio_in_turns, report, seconds
from labsupport.recipes import bitmaps, cache, dedupe, leaderboard, lock, rate_limit, timeline
from labsupport.recipes.delay_queue import DelayQueue
from labsupport.recipes.sessions import Sessions
from labsupport.recipes.stock import Stock, reserve

ROUND_SECONDS, ROUNDS = 0.005, 41
ROW = {"id": 7, "name": "Ana", "town": "York"}
ROWS = [ROW | {"id": n} for n in range(1000)]
fresh = (f"shop:{n}" for n in itertools.count()).__next__


class Call(NamedTuple):
    name: str
    ours: Callable[[], object]
    peer: Callable[[], object] | None = None
    large: bool = False


def cache_calls(r: Redis) -> Iterator[Call]:
    """dogpile.cache"""
    options = {"connection_pool": r.connection_pool, "redis_expiration_time": 600}
    options |= {"distributed_lock": True, "thread_local_lock": False}
    region = make_region().configure("dogpile.cache.redis", arguments=options)
    for size, value in [("a row", ROW), ("1,000 rows", ROWS)]:
        load, large = (lambda value=value: value), value is ROWS
        ours, theirs = partial(cache.fetch, r), region.get_or_create
        yield Call(
            f"hit, {size}", partial(ours, fresh(), load, 600), partial(theirs, fresh(), load), large
        )
    yield Call(
        "miss",
        lambda: cache.fetch(r, fresh(), ROW.copy, 600),
        lambda: region.get_or_create(fresh(), ROW.copy),
    )
    yield Call("invalidate", lambda: cache.invalidate(r, "shop:a"), lambda: region.delete("shop:a"))


def sessions_calls(r: Redis) -> Iterator[Call]:
    """Flask-Session"""
    # Only its storage is timed, and no request. It saves on each visit, to slide the timeout.
    store, theirs = Sessions(r), RedisSessionInterface(flask.Flask("shop"), r)
    save = partial(theirs._upsert_session, timedelta(minutes=30))

    def visit(key: str, **changes: str) -> None:
        save(RedisSession(theirs._retrieve_session_data(key) | changes), key)

    yield Call("log_in", lambda: store.log_in(fresh()), lambda: save(RedisSession(ROW), fresh()))
    for count in (3, 300):
        token, key, large = store.log_in(fresh()), fresh(), count > 3
        fields = {f"field {n}": "some value" for n in range(count)}
        for field, value in fields.items():
            store.update(token, field, value)
        save(RedisSession(fields), key)
        yield Call(f"load, {count} fields", partial(store.load, token), partial(visit, key), large)
        ours = partial(store.update, token, "theme", "dark")
        yield Call(f"update, {count} fields", ours, partial(visit, key, theme="dark"))
    yield Call("log_out", lambda: store.log_out(token))


def dedupe_calls(r: Redis) -> Iterator[Call]:
    """Powertools"""
    store = CachePersistenceLayer(client=r)

    @idempotent_function(data_keyword_argument="request", persistence_store=store)
    def theirs(request: str, result: Any) -> Any:
        return result

    def ours(request: str, result: Any) -> Any:
        return dedupe.once(r, request, lambda: result, 30, 600)

    yield Call("claim", lambda: dedupe.claim(r, fresh(), 600))
    yield Call("count", lambda: dedupe.count(r, "shop:count", 600))
    yield Call("once", lambda: ours(fresh(), ROW), lambda: theirs(request=fresh(), result=ROW))
    for size, result in [("a row", ROW), ("1,000 rows", ROWS)]:
        both = (partial(it, request=fresh(), result=result) for it in (ours, theirs))
        yield Call(f"once again, {size}", *both, large=result is ROWS)


def bitmaps_calls(r: Redis) -> Iterator[Call]:
    """bitmapist"""
    bitmapist.SYSTEMS["default"] = r
    log, chance = bitmaps.SignIns(r, "shop:seen"), random.Random(0)
    noon = datetime(2024, 3, 1, 12, tzinfo=UTC)
    yield Call(
        "record", lambda: log.record(7, noon), lambda: bitmapist.mark_event("seen", 7, now=noon)
    )
    yield Call("count", lambda: log.count(7, date(2024, 1, 1), date(2024, 12, 31)))
    yield Call("streak", lambda: log.streak(7, noon.date()))
    for month, users in [(4, 100), (5, 1_000_000)]:
        week = [date(2024, month, day) for day in range(1, 8)]
        theirs = [bitmapist.DayEvents.from_date("seen", day) for day in week]
        for day, events in zip(week, theirs, strict=True):
            bitmap = chance.randbytes(users // 8)  # half of the users come each day
            r.mset({log.day_key(day): bitmap, events.redis_key: bitmap})
        both = partial(bitmapist.BitOpAnd, *theirs)
        assert list(both()) == log.users_on_all(week)
        size, large = f"{users:,} users", users > 100
        ours, peer = partial(log.count_on_all, week), lambda both=both: both().get_count()
        yield Call(f"count_on_all, {size}", ours, peer, large)
        ours, peer = partial(log.users_on_all, week), lambda both=both: [*iter(both())]
        yield Call(f"users_on_all, {size}", ours, peer, large)


def leaderboard_calls(r: Redis) -> Iterator[Call]:
    """leaderboard"""
    key = "shop:board"
    r.zadd(key, {f"player {n}": n // 3 for n in range(100_000)})
    theirs, me = CompetitionRankingLeaderboard(key, connection=r), "player 500"
    assert theirs.rank_for(me) == leaderboard.rank(r, key, me)
    yield Call("rank", lambda: leaderboard.rank(r, key, me), lambda: theirs.rank_for(me))
    for count in (3, 1000):
        ours, peer = partial(leaderboard.top, r, key, count), partial(theirs.top, count)
        yield Call(f"top {count:,}", ours, peer, large=count > 3)
    yield Call(
        "around, 3 rows",
        lambda: leaderboard.around(r, key, me, 1),
        lambda: theirs.around_me(me, page_size=3),
    )
    yield Call("record_best", lambda: leaderboard.record_best(r, key, me, 1))
    yield Call("add_once", lambda: leaderboard.add_once(r, "shop:sold", fresh(), {"mug": 1}))


def other_calls(r: Redis) -> Iterator[Call]:
    posts = itertools.count(1001)
    r.zadd("shop:news", {post: post for post in range(1, 1001)})
    yield Call("timeline.publish", lambda: timeline.publish(r, "shop:news", next(posts), 1000))
    for size in (3, 1000):
        page = partial(timeline.page, r, "shop:news", size)
        yield Call(f"timeline.page of {size:,}", page, large=size > 3)

    shop, cart = Stock(r), [(fresh(), 1) for _ in range(1000)]
    r.mset({key: 10**9 for key, _ in cart})
    shop.receive("opening", [(key, 10**9) for key, _ in cart])
    yield Call("reserve, 1 line", lambda: reserve(r, cart[:1]))
    yield Call("reserve, 1,000 lines", lambda: reserve(r, cart), large=True)
    yield Call("Stock.reserve", lambda: shop.reserve(fresh(), cart[:1]))
    yield Call("Stock.levels, 1,000 products", shop.levels, large=True)

    queue = DelayQueue(r, "shop:jobs")
    yield Call("DelayQueue.schedule", lambda: queue.schedule(fresh(), 900))
    for algorithm in rate_limit.ALGORITHMS:
        limiter = rate_limit.Limiter(r, "shop:limit", 10**6, 60_000, algorithm)
        yield Call(f"Limiter.hit, {algorithm}", partial(limiter.hit, "ana"))

    def take_a_turn() -> None:
        with lock.hold(r, "shop:lock"):
            pass

    yield Call(
        "acquire and release", lambda: lock.release(r, "shop:l", lock.acquire(r, "shop:l", 99))
    )
    yield Call("hold", take_a_turn)


def floor_of(lab: labsupport.Lab, r: Redis, call: Call) -> Callable[[], None]:
    with lab.round_trips() as trips:
        call.ours()
    commands = [command if call.large else ("GET", "shop:floor") for [command] in trips]

    def send() -> None:
        for command in commands:
            r.execute_command(*command, **{NEVER_DECODE: True} if call.large else {})

    return send


def timer(call: Callable[[], object]) -> Callable[[], float]:
    times = max(1, round(ROUND_SECONDS / min(seconds(call) for _ in range(3))))
    return lambda: seconds(lambda: [call() for _ in range(times)]) / times


def main() -> None:
    warnings.filterwarnings("ignore", module="aws_lambda_powertools")  # that this is no Lambda
    groups = [cache_calls, sessions_calls, dedupe_calls, bitmaps_calls, leaderboard_calls]
    with labsupport.start() as lab:
        r = lab.client(decode_responses=False)  # as the peers would have it
        for calls in [*groups, other_calls]:
            print(f"-- {calls.__name__.removesuffix('_calls')}")
            for call in calls(r):
                ours = timer(call.ours)
                ratio, took = ratio_in_turns(ours, timer(floor_of(lab, r, call)), ROUNDS)
                report(
                    f"{call.name}: time over its floor", ratio, f"{took * 1e6:,.0f} µs", at_most=1.3
                )
                if call.peer:
                    ratio, took = ratio_in_turns(timer(call.peer), ours, ROUNDS)
                    report(
                        f"  times faster than {calls.__doc__}", ratio, f"its {took * 1e6:,.0f} µs"
                    )
