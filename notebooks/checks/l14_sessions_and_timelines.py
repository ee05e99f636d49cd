"""Lesson 14: sessions and timelines."""

import math
import random
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from unittest.mock import Mock, patch

from redis import Redis

from labsupport.checking import (
    Exercise,
    Lesson,
    Question,
    expect,
    expect_refusal,
    expect_ttl,
    under_pressure,
    yes,
)
from labsupport.race import Race, Run, round_trips
from labsupport.recipes.sessions import update
from labsupport.recipes.timeline import page, publish

SESSION = "shop:session:ana"
NEWS = "shop:news"


# session.start


def log_in(r: Redis, user: str, ttl_seconds: int) -> str:
    token = secrets.token_urlsafe(32)
    with r.pipeline() as pipe:
        pipe.hset(f"shop:session:{token}", "user", user)
        pipe.expire(f"shop:session:{token}", ttl_seconds)
        pipe.execute()
    return token


def the_token_leads_to_the_session(r: Redis, log_in: Any) -> None:
    logins = [("ana", 1800), ("ana", 60), ("bo", 600)]
    tokens = [log_in(r, user, ttl) for user, ttl in logins]
    for token in tokens:
        assert isinstance(token, str), f"the token should be a str, not {type(token).__name__}"
    assert len(set(tokens)) == 3, "two logins got the same token, so they share a session"
    for token, (user, ttl) in zip(tokens, logins, strict=True):
        key = f"shop:session:{token}"
        expect(r.hget(key, "user"), user, "the field `user` of `shop:session:<token>`")
        expect_ttl(r, key, ttl)


@contextmanager
def _as_a_guesser_would(r: Redis, now: int) -> Iterator[None]:
    """Give a login what a guesser could reproduce: an empty Redis, a known seed and the time."""
    r.flushdb()
    state, generator = random.getstate(), random.Random(0)
    random.seed(0)
    try:
        with (
            patch.multiple(random, seed=Mock(), Random=Mock(return_value=generator)),
            patch.multiple(time, time=lambda: now / 1e9, time_ns=lambda: now),
        ):
            yield
    finally:
        random.setstate(state)


def tokens_are_hard_to_guess(r: Redis, log_in: Any) -> None:
    tokens, now = [], time.time_ns()
    for _ in range(12):
        with _as_a_guesser_would(r, now):
            tokens.append(log_in(r, "ana", 60))
    assert len(set(tokens)) == len(tokens), (
        "a token came again when Redis was emptied, and `random` and the clock were set back. "
        "Counters, `random` and the time can be worked out, so use `secrets`"
    )
    # A generous estimate: it catches counters, clocks and short tokens, and proves nothing more.
    varying = [set(column) for column in zip(*tokens, strict=False) if len(set(column)) > 1]
    bits = len(varying) * math.log2(len(set().union(*varying)) or 1)
    assert bits > 110, f"only {len(varying)} characters vary between tokens: use 16 random bytes"


def every_session_has_a_ttl(run: Run) -> None:
    lasting = [key for key in run.r.scan_iter("shop:session:*") if run.r.ttl(key) == -1]
    assert not lasting, "the session has no TTL, and a crash now would leave it for ever"


def logins(log_in: Any) -> Iterator[Race]:
    clients = {"Ana": lambda r: log_in(r, "ana", 1800)}
    yield Race("1 login", clients, always=[every_session_has_a_ttl], crashes=True)


# session.update


def _logged_in(r: Redis) -> None:
    r.hset(SESSION, "user", "ana")
    r.expire(SESSION, 100)


def a_live_session_is_updated(r: Redis, update: Any) -> None:
    _logged_in(r)
    fields = {"user": "ana"}
    changes = [("theme", "dark", 1800), ("theme", "light", 3600), ("theme", "light", 600)]
    changes += [("note", "", 900), ("name", 'Ana "A" O\'Neil', 900), ("pin", "007", 900)]
    for field, value, ttl in changes:
        answer = update(r, SESSION, field, value, ttl)
        expect(yes(answer), True, f"the answer to setting `{field}` in a live session")
        expect(r.hgetall(SESSION), fields := fields | {field: value}, "the session")
        expect_ttl(r, SESSION, ttl)


def any_hash_that_exists_is_a_session(r: Redis, update: Any) -> None:
    r.hset(key := "shop:session:guest", "basket", "mug")
    expect(yes(update(r, key, "theme", "dark", 60)), True, "the answer for a key that exists")
    expect(r.hgetall(key), {"basket": "mug", "theme": "dark"}, "the session")
    expect_ttl(r, key, 60)


def a_session_lives_until_it_expires(r: Redis, update: Any) -> None:
    _logged_in(r)
    r.pexpire(SESSION, 400)  # TTL rounds this to 0
    renewed = yes(update(r, SESSION, "theme", "dark", 60))
    assert renewed or not r.exists(SESSION), "a session was refused in its last half second"


def an_ended_session_stays_absent(r: Redis, update: Any) -> None:
    expect(yes(update(r, SESSION, "theme", "dark", 1800)), False, "the answer for a missing key")
    assert not r.exists(SESSION), "the session had ended, and now it exists again"


def requests(update: Any) -> Iterator[Race]:
    def ana(r: Redis) -> Any:
        return update(r, SESSION, "theme", "dark", 1800)

    def bo(r: Redis) -> Any:
        return update(r, SESSION, "basket", "mug", 1800)

    def an_ended_session_stays_ended(run: Run) -> None:
        if "Logout" in run.results or SESSION in run.lapsed:
            assert not run.r.exists(SESSION), "the session had ended, and now it exists again"

    def no_session_appears(run: Run) -> None:
        assert not run.r.exists(SESSION), "the missing session exists, if only for a moment"

    def the_field_and_the_ttl_change_together(run: Run) -> None:
        if run.r.exists(SESSION):
            written, renewed = run.r.hexists(SESSION, "theme"), run.r.ttl(SESSION) > 100
            assert renewed or not written, "the field was set, but the TTL was not renewed"
            assert written or not renewed, "the TTL was renewed, but the field was not set"

    def nobody_is_refused(run: Run) -> None:
        for name, result in run.results.items():
            assert yes(result), f"{name} was refused, though nobody logged out"

    def both_changes_are_kept(run: Run) -> None:
        nobody_is_refused(run)
        for name, field, value in [("Ana", "theme", "dark"), ("Bo", "basket", "mug")]:
            if name in run.results:
                assert run.r.hget(SESSION, field) == value, f"{name}'s change to `{field}` was lost"

    def with_both_fields(r: Redis) -> None:
        """So that saving an old copy of the whole hash undoes the other's change."""
        r.hset(SESSION, mapping={"theme": "light", "basket": "empty"})
        r.expire(SESSION, 100)

    always = [an_ended_session_stays_ended, every_session_has_a_ttl]
    # A dead client's lock must lapse. If the session could too, WATCH would have too many orders.
    race = partial(
        Race, setup=_logged_in, always=always, crashes=True, lapses="*", lasting=[SESSION]
    )
    yield race("a write and a logout", {"Ana": ana, "Logout": lambda r: r.delete(SESSION)})
    yield race("1 write", {"Ana": ana}, rules=[the_field_and_the_ttl_change_together], lasting=[])
    yield Race(
        "2 writes", {"Ana": ana, "Bo": bo}, with_both_fields, [both_changes_are_kept], always
    )
    # Crashes multiply the orders of an answer that reads field by field, so this has one field.
    rivals = {
        "Ana": lambda r: update(r, SESSION, "user", "Ana", 1800),
        "Bo": lambda r: update(r, SESSION, "user", "ANA", 1800),
    }
    yield race("2 writes to one field, and one may die", rivals, rules=[nobody_is_refused])
    yield Race("no session", {"Ana": ana}, always=[no_session_appears])


def a_busy_session_is_still_updated(r: Redis, update: Any) -> None:
    _logged_in(r)
    call = partial(update, r, SESSION, "theme", "dark", 1800)
    answer = under_pressure(call, lambda: r.hincrby(SESSION, "views"), gave_up=...)
    if answer is not ...:
        assert yes(answer), "a write was refused because the session was busy, not ended"
        expect(r.hget(SESSION, "theme"), "dark", "the field `theme`")


def a_busy_session_can_still_be_ended(r: Redis, update: Any) -> None:
    """A logout in each gap in turn catches a loop that tires, and then writes unguarded."""

    def rival() -> None:
        if moves:
            moves.pop(0)()

    for writes in range(20):
        moves = [partial(r.hincrby, SESSION, "views")] * writes + [partial(r.delete, SESSION)]
        _logged_in(r)
        under_pressure(partial(update, r, SESSION, "theme", "dark", 1800), rival, gave_up=None)
        if moves:  # the call ended before the logout came
            return
        assert not r.exists(SESSION), "a busy session had ended, and now it exists again"


# timeline.publish


def _fill(r: Redis, posts: Iterable[int]) -> None:
    r.zadd(NEWS, {str(post): post for post in posts})


def _posts(r: Redis) -> list[int]:
    stored: Any = r.zrange(NEWS, 0, -1, desc=True, withscores=True)
    for member, score in stored:
        assert member == f"{score:.0f}", f"post {member} has the score {score:g}, not its id"
    return [int(member) for member, _ in stored]


def the_highest_ids_are_kept(r: Redis, publish: Any) -> None:
    sent: set[int] = set()
    for post in [8, 9, 9, 10, 25, 8, 25, 12, 40]:
        publish(r, NEWS, post, 3)
        sent.add(post)
        expect(_posts(r), sorted(sent, reverse=True)[:3], f"the timeline after post {post}")


def a_smaller_limit_applies_at_once(r: Redis, publish: Any) -> None:
    _fill(r, range(1, 6))
    publish(r, NEWS, 6, 1)
    expect(_posts(r), [6], "the timeline, with `keep` at 1,")


def publishers(publish: Any) -> Iterator[Race]:
    def the_timeline_is_never_too_long_or_short(run: Run) -> None:
        expect(run.r.zcard(NEWS), 2, "the number of posts that a reader finds at this moment")

    def the_latest_posts_are_there(run: Run) -> None:
        expect(_posts(run.r), [4, 3], "the timeline")

    clients = {"Ana": lambda r: publish(r, NEWS, 3, 2), "Bo": lambda r: publish(r, NEWS, 4, 2)}
    yield Race(
        "2 posts for a full timeline",
        clients,
        partial(_fill, posts=[1, 2]),
        rules=[the_latest_posts_are_there],
        always=[the_timeline_is_never_too_long_or_short],
    )
    one_post = partial(_fill, posts=[1])
    yield Race("2 posts for the last free place", clients, one_post, [the_latest_posts_are_there])


def a_busy_timeline_still_takes_a_post(r: Redis, publish: Any) -> None:
    call = partial(publish, r, NEWS, 5000, 3)
    if under_pressure(call, lambda: r.zincrby(NEWS, 1, "1"), gave_up=...) is not ...:
        assert r.zscore(NEWS, "5000"), "the post was dropped because the timeline was busy"


# timeline.page


def pages_go_from_newest_to_oldest(r: Redis, page: Any) -> None:
    expect(page(r, NEWS, 3, None), [], "the first page of a missing timeline")
    _fill(r, [2, 8, 9, 10, 30, 31, 200])
    cases = [(3, None, [200, 31, 30]), (3, 30, [10, 9, 8]), (3, 8, [2]), (3, 2, [])]
    for size, before, wanted in [*cases, (1, None, [200]), (50, 10, [9, 8, 2])]:
        expect(page(r, NEWS, size, before), wanted, f"a page of {size} with before={before}")


def a_cursor_outlives_its_post(r: Redis, page: Any) -> None:
    _fill(r, [1, 2, 3, 5, 6, 7])
    expect(page(r, NEWS, 2, 4), [3, 2], "the page before post 4, which has been deleted,")


def a_size_below_one_is_refused(r: Redis, page: Any) -> None:
    _fill(r, [1, 2, 3])
    for size, before in [(0, None), (-1, None), (0, 3)]:
        expect_refusal(partial(page, r, NEWS, size, before), f"a size of {size}")


def new_posts_do_not_shift_a_page(r: Redis, page: Any) -> None:
    """The timeline is full, so each new post shifts the positions from both ends."""
    _fill(r, range(1, 10))
    arrivals = iter([10, 11, 12])
    with round_trips(lambda: publish(r, NEWS, next(arrivals, 12), keep=9)):
        found = page(r, NEWS, 3, 7)
    expect(found, [6, 5, 4], "the page before post 7, while new posts arrive,")


def only_none_means_the_first_page(r: Redis, page: Any) -> None:
    _fill(r, [1, 2, 3])
    with suppress(ValueError):  # No post has the id 0, so an answer may refuse it.
        expect(page(r, NEWS, 3, 0), [], "a page with before=0")


LESSON = Lesson(
    "14_sessions_and_timelines",
    "Sessions and timelines",
    minutes=45,
    exercises=[
        Exercise(
            "session.start",
            "Log in",
            log_in,
            hints=[
                "`secrets.token_urlsafe(32)` makes the token. Then there are two writes.",
                "A crash between HSET and EXPIRE would leave a login that never ends.",
                "Queue `hset` and `expire` on `r.pipeline()`, call `execute()`, and return the "
                "token without the key's prefix.",
            ],
            why="The token comes from the operating system's source of randomness, and the "
            "transaction gives the hash its TTL in the step that creates it.",
            scenarios=[the_token_leads_to_the_session, tokens_are_hard_to_guess, logins],
        ),
        Exercise(
            "session.update",
            "Write to a session only while it lives",
            update,
            hints=[
                "The logout must not fit between the test and the write. Make them one step.",
                "A script can return 0 if the key is missing, and otherwise run HSET and EXPIRE. "
                "HSET's own reply is no answer: it is 0 when the field was there already.",
                "EXPIRE replies 0 for a missing key, so it can be the test. From Python: "
                "`r.eval(script, 1, key, field, value, ttl_seconds) == 1`.",
            ],
            why="EXPIRE tests and renews at once, and never creates a key. The script is one "
            "step, so a logout comes either before it, and is seen, or after it, and wins.",
            scenarios=[
                a_live_session_is_updated,
                any_hash_that_exists_is_a_session,
                a_session_lives_until_it_expires,
                an_ended_session_stays_absent,
                requests,
                a_busy_session_is_still_updated,
                a_busy_session_can_still_be_ended,
            ],
        ),
        Exercise(
            "timeline.publish",
            "Keep the latest posts",
            publish,
            hints=[
                "Add, then trim, in one step. Neither needs a read, so a transaction will do.",
                "ZREMRANGEBYRANK counts from the lowest score. -1 is the newest post, and -3 is "
                "the oldest of the newest three.",
                "Queue `zadd(key, {post_id: post_id})` and `zremrangebyrank(key, 0, -keep - 1)`.",
            ],
            why="A member is stored once, so a repeat changes nothing, and an old post that comes "
            "again is trimmed in the same step. A transaction would do as well as this script.",
            scenarios=[
                the_highest_ids_are_kept,
                a_smaller_limit_applies_at_once,
                publishers,
                a_busy_timeline_still_takes_a_post,
            ],
        ),
        Exercise(
            "timeline.page",
            "Read a page",
            page,
            hints=[
                "Ask by score: the cursor's position can change, and its post can be gone.",
                'The range runs from `f"({before}"`, or from `"+inf"` on the first page, down to '
                '`"-inf"`. The members come back as strings.',
                "Check `size`, then call `r.zrange(key, newest, '-inf', byscore=True, desc=True, "
                "offset=0, num=size)`, and turn each member into an `int`.",
            ],
            why="One command asks for the scores below a number. New posts have higher scores, "
            "so they cannot move the page, and the number need not belong to any post.",
            scenarios=[
                pages_go_from_newest_to_oldest,
                a_cursor_outlives_its_post,
                a_size_below_one_is_refused,
                new_posts_do_not_shift_a_page,
                only_none_means_the_first_page,
            ],
        ),
    ],
    questions=[
        Question(
            "session.revived",
            "A request reads Ana's session. Her logout deletes it. The request then saves it with "
            "HSET. What does Redis hold?",
            ["Nothing", "A login for 30 minutes", "A login for ever"],
            "A login for ever",
            "HSET creates a hash that is missing. The TTL went with the old key, and a new key "
            "has none.",
        ),
        Question(
            "timeline.shifted",
            "The first page was posts 6, 5 and 4. Post 7 is then published. What is on the "
            "second page?",
            ["3, 2, 1", "4, 3, 2", "7, 3, 2"],
            "4, 3, 2",
            "The second page means positions 3 to 5, and post 7 has pushed every post along by "
            "one.",
        ),
        Question(
            "timeline.zero",
            "The list holds 7 posts. How many does `numbered_page` return for a size of 0?",
            ["0", "1", "7"],
            "7",
            "It sends LRANGE from 0 to -1, and -1 means the last item.",
        ),
    ],
)
