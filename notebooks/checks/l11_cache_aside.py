"""Lesson 11: cache-aside."""

import json
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from unittest.mock import Mock

from redis import Redis

from labsupport.checking import (
    Answer,
    Exercise,
    Lesson,
    Question,
    Race,
    Races,
    Run,
    brief,
    crowd,
    expect,
    expect_ttl,
    never_lacks_a_ttl,
    number,
    round_trips,
    ttl_ms,
)

from .name_rules import expect_no_local_name

USER = "shop:user:7"
VALUES = [{"name": "Zoë", "town": "York"}, "York", "loading:ana", "", 0, False, [], None]
# In races the database is kept in Redis too, so that each query shows in a timeline.
TOWN, LOADS = "database:town", "database:loads"


def _each_error_reaches_the_caller(name: str, call: Callable[[Mock], object]) -> None:
    for error in (OSError, KeyError, TypeError, ValueError):
        with suppress(error):
            call(Mock(side_effect=error))
            raise AssertionError(f"`{name}` raised {error.__name__}, and the caller was not told")


def _each_value_is_loaded_once(r: Redis, read: Answer, *ttls: int) -> None:
    def three_reads(key: str, value: Any) -> None:
        load = Mock(return_value=value)
        for which in ("first", "second", "third"):
            # The flush lets an endless wait end, so that we can say what is wrong.
            with round_trips(lambda: len(trips) == 50 and r.flushdb()) as trips:
                got = read(r, key, load, *ttls)
            assert len(trips) < 50, f"nobody is loading, but a read of {brief(value)} never ends"
            assert got == value and type(got) is type(value), (
                f"`load` gives {brief(value)}, but the {which} read returned {brief(got)}"
            )
        expect(load.call_count, 1, f"the number of loads in three reads of {brief(value)}")

    for user, value in enumerate(VALUES):
        three_reads(key := f"shop:user:{user}", value)
        if value is None and r.type(key) == "string":
            # Whatever stands for None must not be mistaken for a value that looks like it.
            three_reads("shop:user:lookalike", str(r.get(key)).strip('"'))


def _a_hit_leaves_the_ttl(r: Redis, read: Answer, *ttls: int) -> None:
    for value in ("York", None):
        read(r, USER, Mock(return_value=value), *ttls)
        r.expire(USER, 20)
        read(r, USER, Mock(return_value=value), *ttls)
        assert ttl_ms(r, USER) <= 20_000, "20 s were left, and a hit restarted the TTL"
        expect_ttl(r, USER, 20)
        r.delete(USER)
    expect(read(r, USER, lambda: "Hull", *ttls), "Hull", "a read after the key has expired")


def each_reader_gets_the_value(run: Run) -> None:
    for name, result in run.results.items():
        if name != "Cy":  # whose load fails
            expect(result, run.r.get(TOWN), f"the result of {name}'s read")


# cache.remember


def remember(
    r: Redis, key: str, load: Callable[[], Any], ttl_seconds: int, missing_ttl_seconds: int
) -> Any:
    if (text := r.get(key)) is not None:
        return json.loads(text)
    value = load()
    r.set(key, json.dumps(value), ex=missing_ttl_seconds if value is None else ttl_seconds)
    return value


def every_answer_is_remembered(r: Redis, remember: Answer) -> None:
    _each_value_is_loaded_once(r, remember, 300, 30)


def only_none_has_the_missing_ttl(r: Redis, remember: Answer) -> None:
    cases = [(value, 300, 30) for value in VALUES] + [("York", 45, 90), (None, 45, 90)]
    for value, ttl, missing_ttl in cases:
        r.delete(USER)
        remember(r, USER, Mock(return_value=value), ttl, missing_ttl)
        try:
            expect_ttl(r, USER, missing_ttl if value is None else ttl)
        except AssertionError as error:
            raise AssertionError(f"after loading {brief(value)}, {error}") from None


def a_hit_does_not_extend_the_ttl(r: Redis, remember: Answer) -> None:
    _a_hit_leaves_the_ttl(r, remember, 300, 30)


def an_error_is_not_a_missing_row(r: Redis, remember: Answer) -> None:
    _each_error_reaches_the_caller("load", lambda load: remember(r, USER, load, 300, 30))
    expect(remember(r, USER, lambda: "York", 300, 30), "York", "the read after a failed load")


def a_reader_dies(remember: Answer) -> Races:
    def the_ttl_is_never_too_long(run: Run) -> None:
        seconds = 300 if (town := run.r.get(TOWN)) else 30
        is_in_time = ttl_ms(run.r, USER) <= seconds * 1000
        assert is_in_time, f"if the reader dies now, {town!s} stays for more than {seconds} s"

    def read(r: Redis) -> Any:
        return remember(r, USER, lambda: r.get(TOWN), 300, 30)

    rules, always = (
        [each_reader_gets_the_value],
        [never_lacks_a_ttl(USER), the_ttl_is_never_too_long],
    )
    setups: dict[str, Any] = {"a load of York": {TOWN: "York"}, "a load of None": {}}
    setups["a key that is about to expire"] = lambda r: r.set(TOWN, "York") and read(r)
    for title, setup in setups.items():
        yield Race(title, crowd(1, read), setup, rules, always, crashes=True, lapses="*")
    yield Race("2 readers miss together", crowd(2, read), {TOWN: "York"}, rules, crashes=True)


# cache.change


def change(r: Redis, key: str, value: Any, save: Callable[[Any], object]) -> None:
    save(value)
    r.delete(key)


WHOLE_READ = "redis.call('SET', KEYS[1], cjson.encode(redis.call('GET', KEYS[2])), 'NX', 'EX', 300)"


def _expect_agreement(r: Redis, stored: Any, when: str) -> None:
    cached: Any = r.get(USER)
    assert cached in (None, json.dumps(stored)), (
        f"{when}, the database has {json.dumps(stored)} but the cache has {cached}"
    )
    assert ttl_ms(r, USER) != -1, f"{when}, the cached value has no TTL"


def the_value_is_saved_once(r: Redis, change: Answer) -> None:
    for cached in ("York", None, "Hull"):
        r.delete(USER)
        if cached:
            r.set(USER, json.dumps(cached), ex=300)
        saved: list[str] = []
        change(r, USER, "Hull", saved.append)
        expect(saved, ["Hull"], f"with {cached or 'nothing'} cached, what `save` was given")


def a_failed_save_is_not_cached(r: Redis, change: Answer) -> None:
    r.set(USER, '"York"', ex=300)
    _each_error_reaches_the_caller("save", lambda save: change(r, USER, "Hull", save))
    _expect_agreement(r, "York", "after `save` has failed")


def writers(change: Answer) -> Races:
    def writer(town: str) -> Answer:
        return lambda r: change(r, USER, town, lambda value: r.set(TOWN, value))

    def read(r: Redis) -> None:
        r.eval(WHOLE_READ, 2, USER, TOWN)

    def a_read_may_come_at_any_moment(run: Run) -> None:
        _expect_agreement(run.r, "Hull", "after the write and the read")

    def the_cache_agrees_with_the_database(run: Run) -> None:
        _expect_agreement(run.r, run.r.get(TOWN), "when both have finished")

    def caching(town: str) -> Answer:
        return lambda r: r.set(TOWN, "York") and r.set(USER, json.dumps(town), ex=300)

    pair = {"Ana": writer("Hull"), "Reader": read}
    for setup in (caching("York"), caching("Hull"), {TOWN: "York"}):
        yield Race("a write and a read", pair, setup, [a_read_may_come_at_any_moment])
    three = pair | {"Bo": writer("Bath")}
    yield Race("2 writes and a read", three, caching("York"), [the_cache_agrees_with_the_database])


# cache.fetch

STORE = """
if redis.call('GET', KEYS[1]) == ARGV[1] then
    redis.call('SET', KEYS[1], ARGV[2], 'EX', ARGV[3])
end
"""
# A marker comes and goes, which sends a reader with WATCH round its loop again.
FAILED_LOAD = "if redis.call('SET', KEYS[1], '', 'NX') then redis.call('DEL', KEYS[1]) end"


def fetch(r: Redis, key: str, load: Callable[[], Any], ttl_seconds: int) -> Any:
    marker = f"loading:{secrets.token_hex(16)}"
    while True:
        text: Any = r.get(key)
        if text is None and r.set(key, marker, nx=True, ex=10):
            value = load()
            r.eval(STORE, 1, key, marker, json.dumps(value), ttl_seconds)
            return value
        if text is not None and not text.startswith("loading:"):
            return json.loads(text)
        time.sleep(0.02)


def _mid_load(r: Redis, fetch: Answer) -> dict[str, tuple[int, Any]]:
    """Each key's PTTL and DUMP while the answer loads. Its layout is its own, so we have to ask."""
    keys = {}

    def load() -> str:
        keys.update({key: (ttl_ms(r, key), r.dump(key)) for key in r.scan_iter()})
        return "York"

    fetch(r, USER, load, 300)
    return keys


def every_value_is_cached(r: Redis, fetch: Answer) -> None:
    _each_value_is_loaded_once(r, fetch, 300)


def a_marker_is_unique_and_expires_soon(r: Redis, fetch: Answer) -> None:
    def begin_a_load() -> None:
        with suppress(OSError):  # It fails, so that no jitter is drawn and taken for a token.
            fetch(r, USER, Mock(side_effect=OSError), 300)

    for key, (left, _) in _mid_load(r, fetch).items():
        assert left != -1 and left <= 10_000, f"if the loader dies, {key} stays for more than 10 s"
    expect_no_local_name(r, begin_a_load, "the marker")


def a_value_gets_its_ttl_and_a_hit_leaves_that_alone(r: Redis, fetch: Answer) -> None:
    for seconds in (300, 3600):
        fetch(r, USER, lambda: "York", seconds)
        expect_ttl(r, USER, seconds, at_least=seconds / 2)
        r.delete(USER)
    _a_hit_leaves_the_ttl(r, fetch, 300)
    r.delete(USER)
    expect(fetch(r, USER, lambda: "York", 1), "York", "the result with a TTL of 1 s")


def readers(fetch: Answer) -> Races:
    def read(r: Redis) -> Any:
        def load() -> Any:
            with r.pipeline() as pipe:
                pipe.incr(LOADS)
                pipe.get(TOWN)
                return pipe.execute()[1]

        return fetch(r, USER, load, 300)

    def write_and_read(r: Redis) -> Any:
        r.set(TOWN, "Hull")
        r.delete(USER)
        return read(r)

    def time_a_read(r: Redis) -> tuple[Any, float]:
        began = time.monotonic()
        return read(r), time.monotonic() - began

    def a_loader_has_died(r: Redis) -> None:
        keys = _mid_load(r, fetch)
        r.flushdb()
        for key, (_, dump) in keys.items():
            r.restore(key, 9000, dump)
        r.set(TOWN, "York")

    def no_key_lacks_a_ttl(run: Run) -> None:
        for key in set(run.r.keys()) - {TOWN, LOADS}:
            assert run.r.ttl(key) != -1, f"{key!s} has no TTL: if the caller dies now, it stays"

    def there_is_one_load(run: Run) -> None:
        loads = number(run.r, LOADS)
        assert loads == 1, f"the number of loads is {loads}, not 1: another reader loaded too"

    def a_waiter_sleeps_for_as_long_as_it_takes(run: Run) -> None:
        assert not run.raised, f"Bo gave up within 9 s, and raised {brief(run.raised['Bo'])}"
        town, waited = run.results["Bo"]
        expect(town, "York", "the result of Bo's read")
        assert waited, "Bo asks again and again without `time.sleep`, which floods Redis"

    def no_old_value_is_stored(run: Run) -> None:
        ana = run.results["Ana"]
        assert ana in ("York", "Hull"), f"Ana loaded a town, but was given {brief(ana)}"
        assert read(run.r) == "Hull", "the database has Hull, but the cache goes on saying York"

    def a_late_loader_leaves_the_next_one_alone(run: Run) -> None:
        assert fetch(run.r, USER, lambda: "Bath", 300) != "Bath", (
            "Bo's load was not stored. Did Ana delete another reader's marker?"
        )

    york, served, always = {TOWN: "York"}, [each_reader_gets_the_value], [no_key_lacks_a_ttl]
    yield Race("1 reader", crowd(1, read), york, served, always, crashes=True, lapses="*")
    three = crowd(2, read) | {"Cy": lambda r: r.eval(FAILED_LOAD, 1, USER)}
    yield Race("3 readers miss, and Cy's load fails", three, york, [*served, there_is_one_load])
    rules = [a_waiter_sleeps_for_as_long_as_it_takes]
    yield Race(
        "a loader has died", {"Bo": time_a_read}, a_loader_has_died, rules, allow=[Exception]
    )
    pair = {"Ana": read, "Bo": write_and_read}
    rules = [a_late_loader_leaves_the_next_one_alone, no_old_value_is_stored]
    yield Race("Ana reads, while Bo writes and then reads", pair, york, rules)


LESSON = Lesson(
    "11_cache_aside",
    "Cache-aside",
    minutes=35,
    exercises=[
        Exercise(
            "cache.remember",
            "Remember that there is nothing",
            remember,
            hints=[
                "There are two kinds of nothing: Redis has no key, or the database has no row.",
                "`json.dumps(None)` is the text `null`. Decide between hit and miss on what GET "
                "returns, before you decode it.",
                "On a miss, always SET the JSON. Choose `ex` with `value is None`, "
                "so that 0 and `[]` count as real values.",
            ],
            why="GET returns `None` only for a missing key, while a remembered `None` is the text "
            "`null`. One SET writes the value with its TTL, and a hit leaves that TTL alone.",
            scenarios=[
                every_answer_is_remembered,
                only_none_has_the_missing_ttl,
                a_hit_does_not_extend_the_ttl,
                an_error_is_not_a_missing_row,
                a_reader_dies,
            ],
        ),
        Exercise(
            "cache.change",
            "Change a cached value",
            change,
            hints=[
                "If you deal with the cache first, what does a reader put there before you save?",
                "Two writers can reach the database in one order and Redis in the other. "
                "Which command gives the same result in either order?",
                "Call `save(value)`, and then delete the key.",
            ],
            why="After the commit, any new load finds the new value, and DEL removes what was "
            "cached before. Two DELs have the same effect in either order, unlike two SETs.",
            scenarios=[the_value_is_saved_once, a_failed_save_is_not_cached, writers],
        ),
        Exercise(
            "cache.fetch",
            "Load once, and never store an old value",
            fetch,
            hints=[
                "Make a marker first: 'loading:' and a random token. Then loop. The key holds "
                "JSON (return it), another's marker (sleep, and look again) or nothing.",
                "If it holds nothing, try `r.set(key, marker, nx=True, ex=10)`. Only the winner "
                "calls `load`. The others try again.",
                "Store with a script: if GET is still your marker, SET the JSON with EX. "
                "Return what you loaded, whether or not it was stored.",
            ],
            why="The marker is a lock that lives in the value's own key. It keeps other loaders "
            "out, and it expires if its owner dies. A writer's DEL removes it, so the script "
            "refuses the old value.",
            scenarios=[
                every_value_is_cached,
                a_marker_is_unique_and_expires_soon,
                a_value_gets_its_ttl_and_a_hit_leaves_that_alone,
                readers,
            ],
        ),
    ],
    questions=[
        Question(
            "cache.missing",
            "There is no user 404. We ask `get_user` for that user 100 times. How many queries "
            "reach the database?",
            ["0", "1", "100"],
            "100",
            "Nothing was found, so nothing was stored, and each read is a miss like the first.",
        ),
        Question(
            "cache.stale",
            "A reader misses, and selects York. Before it stores that, a writer commits Hull and "
            "deletes the key. What does the cache hold when both have finished?",
            ["Nothing", "York", "Hull"],
            "York",
            "The DEL came first, and found nothing to delete. The reader then stored what it had "
            "read, with a whole TTL ahead of it.",
        ),
    ],
)
