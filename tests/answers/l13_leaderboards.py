import math
import time
from contextlib import suppress

from redis import WatchError

from labsupport.recipes import leaderboard
from tests.answers import right, wrong


@right("leaderboard.fastest")
def compares_while_watching(r, key, member, seconds):
    def attempt(pipe):
        if faster := seconds < (pipe.zscore(key, member) or math.inf):
            pipe.multi()
            pipe.zadd(key, {member: seconds})
        return faster

    return r.transaction(attempt, key, value_from_callable=True)


@right("leaderboard.fastest")
def sleeps_between_tries(r, key, member, seconds):
    while True:
        with r.pipeline() as pipe:
            pipe.watch(key)
            if seconds >= (pipe.zscore(key, member) or math.inf):
                return False
            pipe.multi()
            try:
                return bool(pipe.zadd(key, {member: seconds}).execute())
            except WatchError:
                time.sleep(0.0001)


@wrong("leaderboard.fastest", "Cy sent 25 s, but the best is 35", rule="the fastest time stands")
def improves_or_else_adds(r, key, member, seconds):
    entry = {member: seconds}
    return bool(r.zadd(key, entry, xx=True, lt=True, ch=True) or r.zadd(key, entry, nx=True))


@wrong("leaderboard.fastest", "42.25", rule="only a faster time is kept")
def without_ch(r, key, member, seconds):
    return bool(r.zadd(key, {member: seconds}, lt=True))


@wrong("leaderboard.fastest", "8.9999999", rule="only a faster time is kept")
def rounds_the_time(r, key, member, seconds):
    return bool(r.zadd(key, {member: round(seconds, 3)}, lt=True, ch=True))


@wrong("leaderboard.fastest", "a new best twice", rule="the answers are true")
def compares_then_writes(r, key, member, seconds):
    if faster := seconds < (r.zscore(key, member) or math.inf):
        r.zadd(key, {member: seconds})
    return faster


@wrong("leaderboard.fastest", "a new best twice", rule="the answers are true")
def answers_from_an_earlier_read(r, key, member, seconds):
    old = r.zscore(key, member)
    r.zadd(key, {member: seconds}, lt=True)
    return old is None or seconds < old


def write_if_faster(pipe, key, member, seconds):
    if seconds >= (pipe.zscore(key, member) or math.inf):
        return False
    pipe.multi()
    return bool(pipe.zadd(key, {member: seconds}).execute())


@wrong("leaderboard.fastest", "but the best is 40", rule="the fastest time stands")
def watches_once_above_the_loop(r, key, member, seconds):
    with r.pipeline() as pipe:
        pipe.watch(key)
        while seconds < (r.zscore(key, member) or math.inf):
            with suppress(WatchError):
                pipe.multi()
                return bool(pipe.zadd(key, {member: seconds}).execute())
        return False


@wrong("leaderboard.fastest", "others keep writing", rule="a busy board takes a record")
def says_no_after_five_tries(r, key, member, seconds):
    for _ in range(5):
        with r.pipeline() as pipe, suppress(WatchError):
            pipe.watch(key)
            return write_if_faster(pipe, key, member, seconds)
    return False


@right("leaderboard.fastest")
def compares_under_a_lock(r, key, member, seconds):
    with r.lock(f"{key}:lock", timeout=5):
        return compares_then_writes(r, key, member, seconds)


@wrong("leaderboard.fastest", "a new best twice", rule="the answers are true")
def ignores_a_lock_after_three_tries(r, key, member, seconds):
    for _ in range(3):
        if r.set(f"{key}:lock", 1, nx=True, ex=5):
            break
        time.sleep(0.05)
    faster = compares_then_writes(r, key, member, seconds)
    r.delete(f"{key}:lock")
    return faster


@right("leaderboard.fastest")
def reads_and_writes_in_one_transaction(r, key, member, seconds):
    old, _ = r.pipeline().zscore(key, member).zadd(key, {member: seconds}, lt=True).execute()
    return old is None or seconds < old


@wrong("leaderboard.fastest", "Is a `return` missing?", rule="only a faster time is kept")
def returns_nothing(r, key, member, seconds):
    r.zadd(key, {member: seconds}, lt=True, ch=True)


@right("leaderboard.rank")
def two_commands(r, key, member):
    score = r.zscore(key, member)
    return None if score is None else r.zcount(key, f"({score}", "+inf") + 1


@right("leaderboard.rank")
def counts_from_below(r, key, member):
    score = r.zscore(key, member)
    return None if score is None else r.zcard(key) - r.zcount(key, "-inf", score) + 1


@right("leaderboard.rank")
def position_of_the_first_who_ties(r, key, member):
    if (score := r.zscore(key, member)) is not None:
        return r.zrevrank(key, r.zrevrangebyscore(key, score, score, 0, 1)[0]) + 1


def counting_from(name, bound):
    def answer(r, key, member):
        score = r.zscore(key, member)
        return None if score is None else r.zcount(key, bound(score), "+inf") + 1

    answer.__name__ = name
    return answer


for name, says, bound in [
    ("adds_one", "0.5", lambda score: score + 1),
    ("adds_a_little", "", lambda score: score + 1e-9),
    ("next_float", "has inf", lambda score: math.nextafter(score, math.inf)),
    ("six_decimals", "", lambda score: f"({score:f}"),
]:
    wrong("leaderboard.rank", says, rule="any float is a score")(counting_from(name, bound))


@wrong(
    "leaderboard.rank", "should be 2, but is 3", rule="the highest is first and ties share a rank"
)
def counts_itself(r, key, member):
    score = r.zscore(key, member)
    return None if score is None else r.zcount(key, score, "+inf") + 1


@wrong("leaderboard.rank", "Bo, who has 80", rule="the highest is first and ties share a rank")
def position(r, key, member):
    at = r.zrevrank(key, member)
    return None if at is None else at + 1


@wrong("leaderboard.rank", "Python counts 0 as false", rule="any float is a score")
def zero_is_a_stranger(r, key, member):
    return two_commands(r, key, member) if r.zscore(key, member) else None


@wrong(
    "leaderboard.rank", "should be 4, but is 3", rule="the highest is first and ties share a rank"
)
def skips_no_rank(r, key, member):
    scores = dict(r.zrange(key, 0, -1, withscores=True))
    return 1 + len({score for score in scores.values() if score > scores[member]})


@wrong("leaderboard.rank", "user0", rule="a board may be long")
def looks_at_the_top_thousand(r, key, member):
    scores = dict(r.zrange(key, 0, 999, desc=True, withscores=True))
    return 1 + sum(s > scores[member] for s in scores.values()) if member in scores else None


@wrong("leaderboard.rank", "has 90071992547409", rule="any float is a score")
def lua_rounds_the_score(r, key, member):
    script = """
    local score = tonumber(redis.call('ZSCORE', KEYS[1], ARGV[1]))
    return score and redis.call('ZCOUNT', KEYS[1], '(' .. score, '+inf') + 1"""
    return r.eval(script, 1, key, member)


right("leaderboard.rank")(leaderboard.rank)


@wrong("leaderboard.rank", "should be None, but is 5", rule="a stranger has no rank")
def a_stranger_has_no_points(r, key, member):
    higher = r.zcount(key, f"({r.zscore(key, member) or 0}", "+inf")
    return higher + 1 if r.exists(key) else None


@wrong("leaderboard.rank", "Cy, who has 7", rule="the highest is first and ties share a rank")
def only_two_can_tie(r, key, member):
    if (at := r.zrevrank(key, member)) is None:
        return None
    above = r.zrange(key, at - 1, at - 1, desc=True, withscores=True) if at else []
    return at if above and above[0][1] == r.zscore(key, member) else at + 1


def read_rows(r, key, member, reach, lowest=0):
    if (at := r.zrevrank(key, member)) is None:
        return []
    pairs = r.zrange(key, max(at - reach, lowest), at + reach, desc=True, withscores=True)
    return [(r.zcount(key, f"({score}", "+inf") + 1, name, score) for name, score in pairs]


@right("leaderboard.around")
def reads_while_watching(r, key, member, reach):
    return r.transaction(lambda p: read_rows(p, key, member, reach), key, value_from_callable=True)


right("leaderboard.around")(leaderboard.around)


@wrong("leaderboard.around", "were never", rule="the rows are of one moment")
def checks_that_the_position_held(r, key, member, reach):
    while True:
        at, rows = r.zrevrank(key, member), read_rows(r, key, member, reach)
        if r.zrevrank(key, member) == at:
            return rows


@wrong("leaderboard.around", "were never", rule="the rows are of one moment")
def separate_reads(r, key, member, reach):
    return read_rows(r, key, member, reach)


@wrong(
    "leaderboard.around",
    "for Bo, with a reach of 1",
    rule="the rows go as far as the reach and the board",
)
def starts_above_the_top(r, key, member, reach):
    return read_rows(r, key, member, reach, lowest=-reach)


@wrong("leaderboard.around", "(2, 'Ana', 9.0)", rule="a tie may begin above the first row")
def positions_as_ranks(r, key, member, reach):
    rows = read_rows(r, key, member, reach)
    return [(r.zrevrank(key, name) + 1, name, score) for _, name, score in rows]


@right("leaderboard.around")
def reads_the_whole_board_at_once(r, key, member, reach):
    scores = dict(r.zrange(key, 0, -1, desc=True, withscores=True))
    if member not in scores:
        return []
    at, values = list(scores).index(member), list(scores.values())
    rows = [[values.index(score) + 1, name, score] for name, score in scores.items()]
    return rows[max(at - reach, 0) : at + reach + 1]


@wrong("leaderboard.around", "reach of 0", rule="the rows go as far as the reach and the board")
def takes_a_reach_of_0_for_1(r, key, member, reach):
    return leaderboard.around(r, key, member, reach or 1)


@wrong("leaderboard.around", "reach of 1", rule="a tie may begin above the first row")
def looks_for_a_tie_one_row_above(r, key, member, reach):
    pairs = r.zrange(key, 0, -1, desc=True, withscores=True)
    rows = [
        (n if n and pairs[n - 1][1] == score else n + 1, name, score)
        for n, (name, score) in enumerate(pairs)
    ]
    found = [n for n, (name, _) in enumerate(pairs) if name == member]
    return rows[max(found[0] - reach, 0) : found[0] + reach + 1] if found else []


@wrong("leaderboard.around", "should be []", rule="a stranger has no neighbours")
def shows_a_stranger_the_top(r, key, member, reach):
    return leaderboard.around(r, key, member, reach) or leaderboard.top(r, key, reach)


@wrong("leaderboard.around", "0.5", rule="scores keep all their digits")
def returns_lua_numbers(r, key, member, reach):
    script = """
    local at = redis.call('ZREVRANK', KEYS[1], ARGV[1])
    if not at then return {} end
    local first, rows = math.max(at - ARGV[2], 0), {}
    for _, name in ipairs(redis.call('ZREVRANGE', KEYS[1], first, at + ARGV[2])) do
        local score = redis.call('ZSCORE', KEYS[1], name)
        local higher = redis.call('ZCOUNT', KEYS[1], '(' .. score, '+inf')
        rows[#rows + 1] = {higher + 1, name, tonumber(score)}
    end
    return rows"""
    return [(n, name, float(score)) for n, name, score in r.eval(script, 1, key, member, reach)]


@wrong("leaderboard.around", "were never", rule="the rows are of one moment")
def watches_only_its_first_try(r, key, member, reach):
    with r.pipeline() as pipe:
        pipe.watch(key)
        while True:
            rows = read_rows(r, key, member, reach)
            with suppress(WatchError):
                pipe.multi()
                pipe.execute()
                return rows


@wrong("leaderboard.around", "keeps changing", rule="a busy board can still be read")
def shows_nothing_after_five_tries(r, key, member, reach):
    for _ in range(5):
        with r.pipeline() as pipe, suppress(WatchError):
            pipe.watch(key)
            rows = read_rows(pipe, key, member, reach)
            pipe.execute()
            return rows
    return []


@wrong("leaderboard.around", "but is None", rule="a stranger has no neighbours")
def a_missing_board_gives_none(r, key, member, reach):
    if r.exists(key):
        return leaderboard.around(r, key, member, reach)
