"""Lesson 14: sessions and timelines."""

import math
import random
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any
from unittest.mock import Mock, patch

from redis import Redis

from labsupport.checking import (
    Answer,
    Exercise,
    Lesson,
    Question,
    Race,
    Races,
    Run,
    calls,
    crowd,
    expect,
    expect_refusal,
    expect_ttl,
    expect_yes,
    under_pressure,
    yes,
)
from labsupport.recipes import timeline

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


def each_login_has_its_own_session(r: Redis, log_in: Answer) -> None:
    logins = [("ana", 1800), ("ana", 60), ("bo", 600)]
    tokens = [log_in(r, user, ttl) for user, ttl in logins]
    assert isinstance(tokens[0], str), f"it should return the token as a str, not {tokens[0]!r}"
    expect(len(set(tokens)), 3, "the number of different tokens from 3 logins")
    for token, (user, ttl) in zip(tokens, logins, strict=True):
        key = f"shop:session:{token}"
        expect(r.hget(key, "user"), user, "the field `user` of `shop:session:<token>`")
        assert r.ttl(key) != -1, f"the key itself should have a TTL of {ttl} s, and it has none"
        expect_ttl(r, key, ttl)


def tokens_are_hard_to_guess(r: Redis, log_in: Answer) -> None:
    tokens, now, generator = [], time.time_ns(), random.Random
    for _ in range(12):  # each with what a guesser could know: the keys, the seed and the time
        r.flushdb()
        random.seed(0)
        with (
            patch.multiple(random, seed=Mock(), Random=Mock(return_value=generator(0))),
            patch.multiple(time, time=lambda: now / 1e9, time_ns=lambda: now),
        ):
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
    for key in run.r.scan_iter("shop:session:*", _type="hash"):
        assert run.r.ttl(key) != -1, "the session has no TTL: after a crash now, it stays for ever"


def logins(log_in: Answer) -> Races:
    ana = crowd(1, log_in, "ana", 1800)
    yield Race("1 login", ana, always=[every_session_has_a_ttl], crashes=True)


# session.update

UPDATE = """
if redis.call('EXPIRE', KEYS[1], ARGV[3]) == 0 then return 0 end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
return 1
"""


def update(r: Redis, key: str, field: str, value: str, ttl_seconds: int) -> bool:
    return r.eval(UPDATE, 1, key, field, value, ttl_seconds) == 1


def _logged_in(r: Redis) -> None:
    r.hset(SESSION, mapping={"user": "ana", "theme": "light", "basket": "empty"})
    r.expire(SESSION, 100)


def a_live_session_gets_the_field_and_the_ttl(r: Redis, update: Answer) -> None:
    r.hset(key := "shop:session:guest", "basket", "mug")  # any hash that exists is a session
    fields = {"basket": "mug"}
    changes = [("theme", "dark", 1800), ("theme", "light", 3600), ("theme", "light", 600)]
    changes += [("note", "", 900), ("name", 'Ana "A" O\'Neil', 900), ("pin", "007", 900)]
    for field, value, ttl in changes:
        expect_yes(update(r, key, field, value, ttl), True, f"the answer to setting `{field}`")
        expect(r.hget(key, field), value, f"the field `{field}`")
        expect(r.hgetall(key), fields := fields | {field: value}, "the session")
        expect_ttl(r, key, ttl)


def a_session_lives_until_it_expires(r: Redis, update: Answer) -> None:
    _logged_in(r)
    r.pexpire(SESSION, 400)  # TTL rounds this to 0
    renewed = yes(update(r, SESSION, "theme", "dark", 60))
    assert renewed or not r.exists(SESSION), "a session was refused in its last half second"


def a_missing_session_is_refused(r: Redis, update: Answer) -> None:
    expect_yes(update(r, SESSION, "theme", "dark", 1800), False, "the answer for a missing key")
    assert not r.exists(SESSION), "the session had ended, and now it exists again"


def requests(update: Answer) -> Races:
    changes = {"Ana": ("theme", "dark"), "Bo": ("basket", "mug"), "Cy": ("theme", "blue")}
    ana, bo, cy = (calls(update, **{name: (SESSION, *c, 1800)}) for name, c in changes.items())

    def log_out(r: Redis, after_writes: int = 0) -> None:
        for _ in range(after_writes):
            r.hset(SESSION, "basket", "empty")
        r.delete(SESSION)

    def an_ended_session_stays_ended(run: Run) -> None:
        if "Logout" in run.results or SESSION in run.lapsed:
            assert not run.r.exists(SESSION), "the session had ended, and now it exists again"

    def the_field_and_the_ttl_change_together(run: Run) -> None:
        written, renewed = run.r.hget(SESSION, "theme") == "dark", run.r.ttl(SESSION) > 100
        assert renewed or not written, "the field was set, but the TTL was not renewed"
        assert written or not renewed, "the TTL was renewed, but the field was not set"

    def nobody_is_refused(run: Run) -> None:
        for name, result in run.results.items():
            assert yes(result), f"{name} was refused, though nobody logged out"

    def no_change_is_lost(run: Run) -> None:
        assert run.r.hget(SESSION, "basket") == "mug", "Bo's change to `basket` was lost"
        assert run.r.hget(SESSION, "theme") != "light", "both changes to `theme` were lost"

    race = partial(
        Race, setup=_logged_in, always=[an_ended_session_stays_ended, every_session_has_a_ttl]
    )
    together = [the_field_and_the_ttl_change_together]
    yield race("2 writes and a logout", ana | bo | {"Logout": log_out}, crashes=True)
    yield race("1 write", ana, rules=together, crashes=True, lapses=SESSION)
    yield race("3 writes", ana | bo | cy, rules=[nobody_is_refused, no_change_is_lost])
    yield race("a logout after 6 other writes", ana | {"Logout": partial(log_out, after_writes=6)})


def a_busy_session_is_still_updated(r: Redis, update: Answer) -> None:
    _logged_in(r)
    call = partial(update, r, SESSION, "theme", "dark", 1800)
    if (answer := under_pressure(call, lambda: r.hincrby(SESSION, "views"), ...)) is not ...:
        expect_yes(answer, True, "the answer while other requests keep writing")
        expect(r.hget(SESSION, "theme"), "dark", "the field `theme`")


# timeline.page


def page(r: Redis, key: str, size: int, before: int | None = None) -> list[int]:
    if size < 1:
        raise ValueError("size must be at least 1")
    newest = "+inf" if before is None else f"({before}"
    posts: Any = r.zrange(key, newest, "-inf", byscore=True, desc=True, offset=0, num=size)
    return [int(post) for post in posts]


def _fill(r: Redis, posts: Iterable[int]) -> None:
    for post in posts:
        r.zadd(NEWS, {str(post): post})


def pages_go_from_newest_to_oldest(r: Redis, page: Answer) -> None:
    expect(page(r, NEWS, 3, None), [], "the answer for a missing timeline")
    _fill(r, [2, 8, 9, 10, 30, 31, 200])
    cases = [(3, None, [200, 31, 30]), (3, 30, [10, 9, 8]), (3, 8, [2]), (3, 2, [])]
    for size, before, wanted in [*cases, (1, None, [200]), (50, 10, [9, 8, 2])]:
        expect(page(r, NEWS, size, before), wanted, f"a page of {size} with before={before}")


def a_cursor_outlives_its_post(r: Redis, page: Answer) -> None:
    _fill(r, [1, 2, 3, 5, 6, 7])
    expect(page(r, NEWS, 2, 4), [3, 2], "the page before post 4, which has been deleted,")


def a_size_below_one_is_refused(r: Redis, page: Answer) -> None:
    _fill(r, [1, 2, 3])
    for size, before in [(0, None), (-1, None), (0, 3)]:
        expect_refusal(partial(page, r, NEWS, size, before), f"a size of {size}")


def readers(page: Answer) -> Races:
    def new_posts_do_not_shift_a_page(run: Run) -> None:
        expect(run.results["Ana"], [6, 5, 4], "the page before post 7, while new posts arrive,")

    # The timeline is full, so each new post shifts the positions from both ends.
    posters = calls(timeline.publish, Bo=(NEWS, 10, 9), Cy=(NEWS, 11, 9))
    clients, full = calls(page, Ana=(NEWS, 3, 7)) | posters, partial(_fill, posts=range(1, 10))
    yield Race("a reader and 2 new posts", clients, full, [new_posts_do_not_shift_a_page])


def only_none_means_the_first_page(r: Redis, page: Answer) -> None:
    _fill(r, [1, 2, 3])
    with suppress(ValueError):  # No post has the id 0, so an answer may refuse it.
        expect(page(r, NEWS, 3, 0), [], "a page with before=0")


# timeline.publish


def publish(r: Redis, key: str, post_id: int, keep: int = 100) -> None:
    with r.pipeline() as pipe:
        pipe.zadd(key, {str(post_id): post_id})
        pipe.zremrangebyrank(key, 0, -keep - 1)
        pipe.execute()


def _posts(r: Redis) -> list[int]:
    stored: Any = r.zrange(NEWS, 0, -1, desc=True, withscores=True)
    for member, score in stored:
        assert member == f"{score:.0f}", f"post {member} has the score {score:g}, not its id"
    return [int(member) for member, _ in stored]


def the_highest_ids_are_kept(r: Redis, publish: Answer) -> None:
    sent: set[int] = set()
    for post in [8, 9, 9, 10, 25, 8, 25, 12, 40]:
        publish(r, NEWS, post, 3)
        sent.add(post)
        expect(_posts(r), sorted(sent, reverse=True)[:3], f"the latest 3, after post {post},")


def a_smaller_limit_applies_at_once(r: Redis, publish: Answer) -> None:
    _fill(r, range(1, 6))
    publish(r, NEWS, 6, 1)
    expect(_posts(r), [6], "the timeline, with `keep` at 1,")


def publishers(publish: Answer) -> Races:
    def race(title: str, opening: list[int]) -> Race:
        def the_timeline_is_never_too_long_or_short(run: Run) -> None:
            posts = _posts(run.r)
            assert len(opening) <= len(posts) <= 2, f"`keep` is 2, and a reader now finds {posts}"

        def the_latest_posts_are_there(run: Run) -> None:
            expect(_posts(run.r)[:2], [5, 4], "the top of the timeline")

        clients = calls(publish, Ana=(NEWS, 3, 2), Bo=(NEWS, 4, 2), Cy=(NEWS, 5, 2))
        rules, always = [the_latest_posts_are_there], [the_timeline_is_never_too_long_or_short]
        return Race(title, clients, partial(_fill, posts=opening), rules, always)

    yield race("3 posts for a full timeline", [1, 2])
    yield race("3 posts for 2 free places", [])


def a_busy_timeline_still_takes_a_post(r: Redis, publish: Answer) -> None:
    call = partial(publish, r, NEWS, 5000, 3)
    if under_pressure(call, lambda: r.zincrby(NEWS, 1, "1"), gave_up=...) is not ...:
        assert r.zscore(NEWS, "5000"), "the post was dropped because the timeline was busy"


LESSON = Lesson(
    "14_sessions_and_timelines",
    "Sessions and timelines",
    minutes=40,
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
            scenarios=[each_login_has_its_own_session, tokens_are_hard_to_guess, logins],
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
                a_live_session_gets_the_field_and_the_ttl,
                a_session_lives_until_it_expires,
                a_missing_session_is_refused,
                requests,
                a_busy_session_is_still_updated,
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
                readers,
                only_none_means_the_first_page,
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
            "again is trimmed in the same step. No reader can come between the two.",
            scenarios=[
                the_highest_ids_are_kept,
                a_smaller_limit_applies_at_once,
                publishers,
                a_busy_timeline_still_takes_a_post,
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
