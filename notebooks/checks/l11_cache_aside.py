"""Lesson 11: cache-aside."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from unittest.mock import Mock

from redis import Redis

from labsupport.checking import Exercise, Lesson, Question, expect, expect_ttl
from labsupport.race import Race, Run, pause, round_trips
from labsupport.race.blame import brief
from labsupport.recipes.cache import fetch
from labsupport.recipes.lock import release

USER = "shop:user:7"
VALUES = [{"name": "Zoë", "town": "York"}, "York", "loading:ana", "", 0, False, [], None]
Dump = list[tuple[str, Any, Any]]  # each key, with its PTTL and its DUMP


def _each_error_reaches_the_caller(name: str, call: Callable[[Mock], object]) -> None:
    for error in (OSError, KeyError, TypeError, ValueError):
        with suppress(error):
            call(Mock(side_effect=error))
            raise AssertionError(f"`{name}` raised {error.__name__}, and the caller was not told")


def each_value_is_loaded_once(r: Redis, read: Callable[[str, Any], Any]) -> None:
    def three_reads(key: str, value: Any) -> None:
        load = Mock(return_value=value)
        for which in ("first", "second", "third"):
            # The flush lets an endless wait end, so that we can say what is wrong.
            with round_trips(lambda: len(trips) == 50 and r.flushdb()) as trips:
                got = read(key, load)
            assert len(trips) < 50, f"nobody is loading, but a read of {brief(value)} never ends"
            assert got == value and type(got) is type(value), (
                f"`load` gives {brief(value)}, but the {which} read returned {brief(got)}"
            )
        expect(load.call_count, 1, f"the number of loads in three reads of {brief(value)}")

    for number, value in enumerate(VALUES):
        three_reads(key := f"shop:user:{number}", value)
        if value is None and r.type(key) == "string":
            # Whatever stands for None must not be mistaken for a value that looks like it.
            three_reads("shop:user:lookalike", str(r.get(key)).strip('"'))


def _a_hit_leaves_the_ttl(r: Redis, read: Callable[[], object]) -> None:
    r.expire(USER, 20)
    read()
    left: Any = r.pttl(USER)
    assert left <= 20_000, "we let time pass until 20 s were left, and a hit restarted the TTL"
    expect_ttl(r, USER, 20)


def nothing_stays_for_ever(run: Run) -> None:
    for key in run.r.scan_iter():
        assert run.r.pttl(key) != -1, f"{key} has no TTL: if the caller dies now, it stays for ever"


# cache.remember


def remember(
    r: Redis, key: str, load: Callable[[], Any], ttl_seconds: int, missing_ttl_seconds: int
) -> Any:
    if (text := r.get(key)) is not None:
        return json.loads(text)
    value = load()
    r.set(key, json.dumps(value), ex=missing_ttl_seconds if value is None else ttl_seconds)
    return value


def every_answer_is_remembered(r: Redis, remember: Any) -> None:
    each_value_is_loaded_once(r, lambda key, load: remember(r, key, load, 300, 30))


def only_none_has_the_missing_ttl(r: Redis, remember: Any) -> None:
    cases = [(value, 300, 30) for value in VALUES] + [("York", 45, 90), (None, 45, 90)]
    for value, ttl, missing_ttl in cases:
        r.delete(USER)
        remember(r, USER, Mock(return_value=value), ttl, missing_ttl)
        try:
            expect_ttl(r, USER, missing_ttl if value is None else ttl)
        except AssertionError as error:
            raise AssertionError(f"after loading {brief(value)}, {error}") from None


def a_hit_does_not_extend_the_ttl(r: Redis, remember: Any) -> None:
    for value in ("York", None):
        read = partial(remember, r, USER, Mock(return_value=value), 300, 30)
        read()
        _a_hit_leaves_the_ttl(r, read)
        r.delete(USER)
    expect(remember(r, USER, lambda: "Hull", 300, 30), "Hull", "a read after the key has expired")


def an_error_is_not_a_missing_row(r: Redis, remember: Any) -> None:
    _each_error_reaches_the_caller("load", lambda load: remember(r, USER, load, 300, 30))
    expect(remember(r, USER, lambda: "York", 300, 30), "York", "the read after a failed load")


def a_reader_dies(remember: Any) -> Iterator[Race]:
    def race(title: str, value: Any, seconds: int, cached: bool = False) -> Race:
        def read(r: Redis) -> Any:
            return remember(r, USER, lambda: value, 300, 30)

        def the_value_is_returned(run: Run) -> None:
            expect(run.results.get("Ana", value), value, "Ana's result")

        def the_ttl_is_never_too_long(run: Run) -> None:
            left: Any = run.r.ttl(USER)
            assert left <= seconds, f"if Ana dies now, {value} stays for more than {seconds} s"

        rules, always = [the_value_is_returned], [nothing_stays_for_ever, the_ttl_is_never_too_long]
        setup = read if cached else lambda r: None
        return Race(title, {"Ana": read}, setup, rules, always, crashes=True, lapses="*")

    yield race("a load of York", "York", 300)
    yield race("a load of None", None, 30)
    yield race("a key that is about to expire", "York", 300, cached=True)


# cache.change


def change(r: Redis, key: str, value: Any, save: Callable[[Any], object]) -> None:
    save(value)
    r.delete(key)


def _agrees(r: Redis, stored: str, when: str) -> None:
    cached: Any = r.get(USER)
    assert cached in (None, json.dumps(stored)), (
        f"{when}, the database has {json.dumps(stored)} but the cache has {cached}"
    )
    assert r.pttl(USER) != -1, f"{when}, the cached value has no TTL"


def a_read_may_come_at_any_moment(r: Redis, change: Any) -> None:
    saved: list[str] = []

    def read() -> None:
        remember(r, USER, lambda: saved[-1], 300, 30)

    def save(value: str) -> None:
        read()
        saved.append(value)

    for cached in ("York", None, "Hull"):
        saved[:] = ["York"]
        r.delete(USER)
        if cached:
            r.set(USER, json.dumps(cached), ex=300)
        change(r, USER, "Hull", save)
        expect(saved[1:], ["Hull"], f"with {cached or 'nothing'} cached, what `save` was given")
        _agrees(r, "Hull", "after a read that came just before the commit")


def a_failed_save_is_not_cached(r: Redis, change: Any) -> None:
    r.set(USER, '"York"', ex=300)
    _each_error_reaches_the_caller("save", lambda save: change(r, USER, "Hull", save))
    _agrees(r, "York", "after `save` has failed")


def writers(change: Any) -> Iterator[Race]:
    saved: list[str] = []

    def setup(r: Redis) -> None:
        saved[:] = ["York"]
        r.set(USER, '"York"', ex=300)

    def save(value: str) -> None:
        pause(f"saves {value}")
        saved.append(value)

    def the_cache_agrees_with_the_database(run: Run) -> None:
        _agrees(run.r, saved[-1], "when both have finished")

    clients = {
        "Ana": lambda r: change(r, USER, "Hull", save),
        "Bo": lambda r: change(r, USER, "Bath", save),
    }
    yield Race("2 writers", clients, setup, [the_cache_agrees_with_the_database])


# cache.fetch


def every_value_is_cached(r: Redis, fetch: Any) -> None:
    each_value_is_loaded_once(r, lambda key, load: fetch(r, key, load, 300))


def _dump(r: Redis) -> Dump:
    return [(key, r.pttl(key), r.dump(key)) for key in r.scan_iter()]


def _restore(r: Redis, dump: Dump, ttl_ms: int | None = None) -> None:
    r.flushdb()
    for key, left, value in dump:
        r.restore(key, ttl_ms or left, value)


@contextmanager
def _another_load_ends(r: Redis, loaded: Dump, after_trips: int) -> Iterator[None]:
    def meanwhile() -> None:
        if len(trips) == after_trips:
            _restore(r, loaded)

    with round_trips(meanwhile) as trips:
        yield


def _mid_load(r: Redis, fetch: Any, look: Callable[[Redis], Any] = _dump) -> Any:
    """What `look` sees while the answer is loading. Its layout is its own, so we have to ask."""
    seen = []

    def load() -> str:
        seen.append(look(r))
        return "York"

    fetch(r, USER, load, 300)
    return seen[0]


def a_slow_load_is_waited_for(r: Redis, fetch: Any) -> None:
    loading, loaded = _mid_load(r, fetch), _dump(r)
    _restore(r, loading, 10_000)  # the longest lease, so that it outlasts a busy machine
    load = Mock(return_value="York")
    with _another_load_ends(r, loaded, after_trips=120):
        result = fetch(r, USER, load, 300)
    assert not load.called, "another reader was still loading, but this one loaded too"
    expect(result, "York", "the result of waiting for a slow load")


def a_late_loader_leaves_the_next_one_alone(r: Redis, fetch: Any) -> None:
    def overtaken_load() -> str:
        _restore(r, loading, 10_000)
        return "York"

    loading, loaded = _mid_load(r, fetch), _dump(r)
    r.delete(USER)
    with _another_load_ends(r, loaded, after_trips=40):  # the answer may choose to wait for it
        fetch(r, USER, overtaken_load, 300)
    assert r.exists(USER), "it deleted another reader's marker, so a third would load as well"


def the_lease_is_short_and_the_ttl_is_long(r: Redis, fetch: Any) -> None:
    for key, left, _ in _mid_load(r, fetch):
        assert left != -1 and left <= 10_000, f"if the loader dies, {key} stays for more than 10 s"
    expect_ttl(r, USER, 300, at_least=150)
    _a_hit_leaves_the_ttl(r, lambda: fetch(r, USER, lambda: "York", 300))
    r.delete(USER)
    fetch(r, USER, lambda: "York", 3600)
    expect_ttl(r, USER, 3600, at_least=1800)
    r.delete(USER)
    expect(fetch(r, USER, lambda: "York", 1), "York", "the result with a TTL of 1 s")


def readers(fetch: Any) -> Iterator[Race]:
    loads: list[str] = []

    def load() -> str:
        pause("reads the database")
        loads.append("York")
        return "York"

    def read(r: Redis) -> Any:
        return fetch(r, USER, load, 300)

    def a_loader_has_died(r: Redis) -> None:
        _restore(r, _mid_load(r, fetch))

    def a_waiter_naps(run: Run) -> None:
        asked = Counter(repr((step.commands, step.replies)) for step in run.steps)
        assert max(asked.values()) < 4 or any(step.slept for step in run.steps), (
            "Bo asks again and again without `time.sleep`, which floods Redis"
        )

    def each_reader_gets_the_value(run: Run) -> None:
        for name, result in run.results.items():
            expect(result, "York", f"{name}'s result")

    def there_is_one_load(run: Run) -> None:
        expect(len(loads), 1, "the number of loads")

    served, always = [each_reader_gets_the_value], [nothing_stays_for_ever]
    yield Race("1 reader", {"Ana": read}, {}, served, always, lapses="*")
    rules = [*served, a_waiter_naps]
    yield Race("a loader has died", {"Bo": read}, a_loader_has_died, rules, lapses="*")
    both, rules = {"Ana": read, "Bo": read}, [*served, there_is_one_load]
    yield Race("2 readers miss together", both, lambda r: loads.clear(), rules)


def a_writer(fetch: Any) -> Iterator[Race]:
    state: dict[str, Any] = {}

    def setup(r: Redis) -> None:
        marker = _mid_load(r, fetch, lambda r: r.type(USER) == "string" and r.get(USER))
        r.delete(USER)
        state.update(town="York", loaded=False, marker=marker)

    def load() -> str:
        pause("reads the database")
        state["loaded"] = True
        return state["town"]

    def write(r: Redis) -> None:
        pause("saves Hull")
        state["town"] = "Hull"
        if state["loaded"] and state["marker"]:
            # The first step of a second load, which then fails. A whole one makes too many orders.
            pipe = r.pipeline()
            pipe.delete(USER)
            pipe.set(USER, state["marker"], ex=10)
            pipe.execute()
            release(r, USER, state["marker"])
        else:
            r.delete(USER)

    def no_old_value_is_stored(run: Run) -> None:
        result = run.results["Ana"]
        assert result in ("York", "Hull"), f"Ana loaded a town, but was given {brief(result)}"
        assert fetch(run.r, USER, lambda: "Hull", 300) == "Hull", (
            "the database has Hull, but the cache goes on saying York"
        )

    clients = {"Ana": lambda r: fetch(r, USER, load, 300), "Bo": write}
    yield Race("Bo writes, and begins a load of his own", clients, setup, [no_old_value_is_stored])


LESSON = Lesson(
    "11_cache_aside",
    "Cache-aside",
    minutes=45,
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
            scenarios=[a_read_may_come_at_any_moment, a_failed_save_is_not_cached, writers],
        ),
        Exercise(
            "cache.fetch",
            "Load once, and never store an old value",
            fetch,
            hints=[
                "Make a marker first: 'loading:' and a random token. Then loop. The key holds "
                "JSON (return it), another's marker (nap and look again) or nothing.",
                "If it holds nothing, try `r.set(key, marker, nx=True, ex=10)`. Only the winner "
                "calls `load`. A loser goes round again.",
                "Store with a script like lesson 09's release: if GET is still your marker, SET "
                "the JSON with EX. Return what you loaded, whether or not it was stored.",
            ],
            why="The marker is a lock that lives in the value's own key. It keeps other loaders "
            "out, it lapses if its owner dies, and a writer's DEL takes it away, so that the "
            "script refuses the old value. Jitter, the shorter TTL for `None`, the wait limit and "
            "the clean-up are extras.",
            scenarios=[
                every_value_is_cached,
                the_lease_is_short_and_the_ttl_is_long,
                readers,
                a_writer,
                a_slow_load_is_waited_for,
                a_late_loader_leaves_the_next_one_alone,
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
