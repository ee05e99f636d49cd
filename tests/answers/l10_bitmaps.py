import os
import random
import time
import uuid
from bisect import bisect_left
from contextlib import suppress
from datetime import UTC, date, datetime

import redis

from labsupport.recipes import bitmaps
from tests.answers import right, rules_out, wrong

rules_out("bitmap.days", "counter")  # "Write nothing."
rules_out("bitmap.sign_in", "counter")  # "... and write nothing else."
rules_out("bitmap.streak", "counter")  # "Write nothing."
rules_out("bitmap.regulars", "counter")  # "Leave no key behind without a TTL."


def after_ten_tries(r, function, *args):
    """Under a lock, or without it if it is slow to come."""
    for _ in range(10):
        if r.set("shop:my-lock", 1, nx=True, ex=5):
            break
        time.sleep(0.05)
    try:
        return function(r, *args)
    finally:
        r.delete("shop:my-lock")


def watching_once(r, attempt, *keys):
    """Like `r.transaction`, but WATCH is above the loop, so the second try is unguarded."""
    with r.pipeline() as pipe:
        pipe.watch(*keys)
        while True:
            with suppress(redis.WatchError):
                result = attempt(r, pipe)
                pipe.execute()
                return result


def watching_five_times(r, attempt, *keys):
    """Like `r.transaction`, but it tires, and then says no."""
    for _ in range(5):
        with suppress(redis.WatchError), r.pipeline() as pipe:
            pipe.watch(*keys)
            result = attempt(r, pipe)
            pipe.execute()
            return result
    return False


right("bitmap.days")(bitmaps.days)


@right("bitmap.days")
def bit_by_bit(r, key, first, last):
    return sum(r.getbit(key, offset) for offset in range(first, last + 1))


@right("bitmap.days")
def from_the_bytes(r, key, first, last):
    bitmap = r.execute_command("GET", key, NEVER_DECODE=True) or b""
    return "".join(f"{byte:08b}" for byte in bitmap)[first : last + 1].count("1")


@wrong("bitmap.days", "days 0 to 30", rule="it counts the days from first to last")
def in_bytes(r, key, first, last):
    return r.bitcount(key, first, last)


@wrong("bitmap.days", "days 3 to 84", rule="it counts the days from first to last")
def whole_bytes(r, key, first, last):
    return r.bitcount(key, first // 8, last // 8)


@wrong("bitmap.days", "days 0 to 0", rule="it counts the days from first to last")
def leaves_out_the_last(r, key, first, last):
    return sum(r.getbit(key, offset) for offset in range(first, last))


@wrong("bitmap.days", "days 1008 to 1020", rule="it counts the days from first to last")
def clamps_both_ends(r, key, first, last):
    end = 8 * r.strlen(key) - 1
    return r.bitcount(key, min(first, end), min(last, end), "BIT")


@wrong("bitmap.days", "days 0 to 365", rule="it counts the days from first to last")
def reads_one_word(r, key, first, last):
    return r.bitfield(key).get(f"u{min(63, last - first + 1)}", first).execute()[0].bit_count()


@wrong("bitmap.sign_in", "London", rule="the shop's clock picks the key and the bit")
def counts_days_of_24_hours(r, user, when, zone):
    year = when.astimezone(zone).year
    offset = (when - datetime(year, 1, 1, tzinfo=zone)).days
    return not r.setbit(f"shop:seen:{user}:{year}", offset, 1)


@wrong("bitmap.sign_in", "has a TTL", rule="the shop's clock picks the key and the bit")
def expires_after_a_day(r, user, when, zone):
    local = when.astimezone(zone)
    key, offset = f"shop:seen:{user}:{local.year}", local.timetuple().tm_yday - 1
    return not r.pipeline().setbit(key, offset, 1).expire(key, 86_400).execute()[0]


@right("bitmap.sign_in")
def by_subtracting_dates(r, user, when, zone):
    day = when.astimezone(zone).date()
    offset = (day - date(day.year, 1, 1)).days
    return r.bitfield(f"shop:seen:{user}:{day.year}").set("u1", offset, 1).execute() == [0]


@wrong("bitmap.sign_in", "the list of keys", rule="the shop's clock picks the key and the bit")
def takes_the_year_from_utc(r, user, when, zone):
    offset = when.astimezone(zone).timetuple().tm_yday - 1
    return not r.setbit(f"shop:seen:{user}:{when.year}", offset, 1)


@wrong("bitmap.sign_in", "Tokyo", rule="the shop's clock picks the key and the bit")
def relabels_the_time(r, user, when, zone):
    local = when.replace(tzinfo=zone)
    return not r.setbit(f"shop:seen:{user}:{local.year}", local.timetuple().tm_yday - 1, 1)


@wrong("bitmap.sign_in", "should be [0]", rule="the shop's clock picks the key and the bit")
def counts_from_one(r, user, when, zone):
    local = when.astimezone(zone)
    return not r.setbit(f"shop:seen:{user}:{local.year}", local.timetuple().tm_yday, 1)


@wrong("bitmap.sign_in", "return True", rule="one point is given")
def looks_first(r, user, when, zone):
    local = when.astimezone(zone)
    key, offset = f"shop:seen:{user}:{local.year}", local.timetuple().tm_yday - 1
    before = r.getbit(key, offset)
    r.setbit(key, offset, 1)
    return not before


@right("bitmap.streak")
def by_pipeline(r, key, day):
    pipe = r.pipeline(transaction=False)
    for offset in range(day, -1, -1):
        pipe.getbit(key, offset)
    return [*pipe.execute(), 0].index(0)


@right("bitmap.streak")
def by_halving(r, key, day):
    def has_a_gap(back):
        return r.bitcount(key, day - back, day, "BIT") <= back

    return bisect_left(range(day + 1), True, key=has_a_gap)


@wrong("bitmap.streak", "366 round trips", rule="a whole year takes few round trips")
def a_trip_a_day(r, key, day):
    return next((n for n in range(day + 1) if not r.getbit(key, day - n)), day + 1)


@wrong("bitmap.streak", "on day 2 ", rule="a streak runs back to the last gap")
def stops_short_of_new_years_day(r, key, day):
    return next((n for n in range(day) if not r.getbit(key, day - n)), day)


@wrong("bitmap.streak", "on day 17", rule="a streak runs back to the last gap")
def counts_every_day(r, key, day):
    return r.bitcount(key, 0, day, "BIT")


@right("bitmap.regulars")
def in_python(r, keys):
    bitmaps = [r.execute_command("GET", key, NEVER_DECODE=True) or b"" for key in keys]
    columns = zip(*("".join(f"{byte:08b}" for byte in b) for b in bitmaps), strict=False)
    return sum("0" not in column for column in columns)


@right("bitmap.regulars")
def in_a_key_that_expires(r, keys):
    scratch = f"shop:{uuid.uuid4()}"
    r.pipeline().bitop("AND", scratch, *keys).expire(scratch, 60).execute()
    return r.bitcount(scratch)


def through(r, scratch, keys):
    r.bitop("AND", scratch, *keys)
    count = r.bitcount(scratch)
    r.delete(scratch)
    return count


@wrong("bitmap.regulars", "'s count", rule="each gets their own count")
def a_shared_key(r, keys):
    return through(r, "shop:scratch", keys)


@wrong("bitmap.regulars", "left behind", rule="nothing is changed or left behind")
def a_random_key(r, keys):
    return through(r, f"shop:{uuid.uuid4()}", keys)


@wrong("bitmap.regulars", "should be 4", rule="it counts those who came every day")
def returns_the_length(r, keys):
    return r.pipeline().bitop("AND", "shop:x", *keys).delete("shop:x").execute()[0]


@wrong("bitmap.regulars", "the list of users", rule="the days are unchanged and no key stays")
def overwrites_the_first_day(r, keys):
    return r.pipeline().bitop("AND", keys[0], *keys).bitcount(keys[0]).execute()[1]


@wrong("bitmap.regulars", "a fifth user", rule="it counts those who came every day")
def keeps_an_old_result(r, keys):
    scratch = "+".join(["shop:and", *keys])
    if not r.exists(scratch):
        r.pipeline().bitop("AND", scratch, *keys).expire(scratch, 60).execute()
    return r.bitcount(scratch)


@wrong("bitmap.regulars", "but is 0", rule="each gets their own count")
def a_key_named_after_the_report(r, keys):
    scratch = "+".join(["shop:and", *keys])
    r.pipeline().bitop("AND", scratch, *keys).expire(scratch, 60).execute()
    return r.pipeline().bitcount(scratch).delete(scratch).execute()[0]


@wrong("bitmap.regulars", "'s count", rule="each gets their own count")
def a_key_named_after_the_first_and_last_day(r, keys):
    scratch = f"shop:and:{keys[0]}:{keys[-1]}"
    r.pipeline().bitop("AND", scratch, *keys).expire(scratch, 60).execute()
    return r.bitcount(scratch)


@wrong("bitmap.regulars", "31 days", rule="it counts those who came every day")
def looks_at_one_week(r, keys):
    return in_a_key_that_expires(r, keys[:7])


@wrong("bitmap.days", "the length of the string", rule="counting days writes nothing")
def pads_the_string_first(r, key, first, last):
    r.setbit(key, last, r.getbit(key, last))
    return r.bitcount(key, first, last, "BIT")


@wrong("bitmap.sign_in", "New_York", rule="the shop's clock picks the key and the bit")
def asks_the_zone_about_a_utc_time(r, user, when, zone):
    utc = when.astimezone(UTC).replace(tzinfo=None)
    return by_subtracting_dates(r, user, (utc + zone.utcoffset(utc)).replace(tzinfo=zone), zone)


@wrong("bitmap.streak", "every other day", rule="a whole year takes few round trips")
def a_trip_for_each_gap(r, key, day):
    start = 0
    while r.getbit(key, day) and (gap := r.bitpos(key, 0, start, day, "BIT")) >= 0:
        start = gap + 1
    return day - start + 1 if r.getbit(key, day) else 0


@wrong("bitmap.streak", "after counting", rule="finding a streak writes nothing")
def keeps_the_streak_in_another_key(r, key, day):
    r.set(f"{key}:streak", length := by_pipeline(r, key, day))
    return length


@wrong(
    "bitmap.sign_in", "should be True, but is None", rule="only the first of the day earns a point"
)
def forgets_to_return(r, *args):
    by_subtracting_dates(r, *args)


@wrong(
    "bitmap.sign_in", "should be False, but is True", rule="only the first of the day earns a point"
)
def a_point_for_each_new_latest_day(r, user, when, zone):
    local = when.astimezone(zone)
    later = r.getbit(f"shop:seen:{user}:{local.year}", local.timetuple().tm_yday)
    return by_subtracting_dates(r, user, when, zone) or bool(later)


@wrong("bitmap.sign_in", "return True", rule="one point is given")
def signs_in_after_ten_tries(r, *args):
    return after_ten_tries(r, looks_first, *args)


def sign_in_with(watching, r, user, when, zone):
    local = when.astimezone(zone)
    key, offset = f"shop:seen:{user}:{local.year}", local.timetuple().tm_yday - 1

    def attempt(r, pipe):
        if is_first := not r.getbit(key, offset):
            pipe.multi()
            pipe.setbit(key, offset, 1)
        return is_first

    return watching(r, attempt, key)


@right("bitmap.sign_in")
def signs_in_watching(r, *args):
    def watching(r, attempt, key):
        return r.transaction(lambda pipe: attempt(r, pipe), key, value_from_callable=True)

    return sign_in_with(watching, r, *args)


@wrong("bitmap.sign_in", "return True", rule="one point is given")
def signs_in_watching_once(r, *args):
    return sign_in_with(watching_once, r, *args)


@wrong("bitmap.sign_in", "while others write", rule="a busy key still gives the point")
def signs_in_five_times(r, *args):
    return sign_in_with(watching_five_times, r, *args)


@wrong("bitmap.regulars", "'s count", rule="each gets their own count")
def counts_after_ten_tries(r, keys):
    def count(r):
        r.pipeline().bitop("AND", "shop:scratch", *keys).expire("shop:scratch", 60).execute()
        return r.bitcount("shop:scratch")

    return after_ten_tries(r, count)


@wrong("bitmap.regulars", "'s count", rule="each gets their own count")
def a_key_named_after_the_process_and_the_clock(r, keys):
    scratch = f"shop:and:{os.getpid()}:{time.time()}"
    r.pipeline().bitop("AND", scratch, *keys).expire(scratch, 60).execute()
    return r.bitcount(scratch)


@wrong("bitmap.regulars", "the list of users", rule="the days are unchanged and no key stays")
def deletes_a_single_day_as_scratch(r, keys):
    if len(keys) > 1:
        return in_python(r, keys)
    return r.pipeline().bitcount(keys[0]).delete(keys[0]).execute()[0]


@wrong("bitmap.streak", "for a missing key should be 0", rule="a streak runs back to the last gap")
def none_for_a_missing_key(r, key, day):
    return by_pipeline(r, key, day) if r.exists(key) else None


@wrong("bitmap.regulars", "left behind", rule="the days are unchanged and no key stays")
def creates_the_missing_days(r, keys):
    for key in keys:
        r.setnx(key, "")
    return in_python(r, keys)


@right("bitmap.streak")
def by_script(r, key, day):
    script = """
    local day, length = tonumber(ARGV[1]), 0
    while length <= day and redis.call('GETBIT', KEYS[1], day - length) == 1 do
      length = length + 1
    end
    return length"""
    return r.eval(script, 1, key, day)


@wrong(
    "bitmap.streak",
    "for a missing key should be 0, but is 6",
    rule="a streak runs back to the last gap",
)
def takes_0_for_false_in_lua(r, key, day):
    script = """
    local day, length = tonumber(ARGV[1]), 0
    while length <= day and redis.call('GETBIT', KEYS[1], day - length) do length = length + 1 end
    return length"""
    return r.eval(script, 1, key, day)


@wrong("bitmap.streak", "UnicodeDecodeError", rule="raises no error")
def gets_the_bytes_as_text(r, key, day):
    bits = "".join(f"{ord(letter):08b}" for letter in r.get(key) or "").ljust(day + 1, "0")
    return len(bits[: day + 1].rpartition("0")[2])


@right("bitmap.days")
def days_in_a_pipeline(r, key, first, last):
    pipe = r.pipeline(transaction=False)
    for offset in range(first, last + 1):
        pipe.getbit(key, offset)
    return sum(pipe.execute())


@wrong("bitmap.days", "Is a `return` missing?", rule="it counts the days from first to last")
def counts_and_does_not_return(r, key, first, last):
    r.bitcount(key, first, last, "BIT")


@wrong("bitmap.sign_in", "should be True, but is 0", rule="only the first of the day earns a point")
def returns_the_old_bit(r, user, when, zone):
    local = when.astimezone(zone)
    return r.setbit(f"shop:seen:{user}:{local.year}", int(f"{local:%j}") - 1, 1)


@right("bitmap.sign_in")
def counts_before_and_after(r, user, when, zone):
    local = when.astimezone(zone)
    key, offset = f"shop:seen:{user}:{local.year}", int(f"{local:%j}") - 1
    before, _, after = r.pipeline().bitcount(key).setbit(key, offset, 1).bitcount(key).execute()
    return after > before


@right("bitmap.regulars")
def in_one_script(r, keys):
    return r.eval(bitmaps.COMBINE, len(keys) + 1, "shop:scratch", *keys, "AND", "BITCOUNT")


@right("bitmap.regulars")
def named_by_a_generator_of_its_own(r, keys):
    scratch = f"shop:and:{random.Random().getrandbits(64)}"
    r.pipeline().bitop("AND", scratch, *keys).expire(scratch, 60).execute()
    return r.bitcount(scratch)


@wrong("bitmap.regulars", "'s count", rule="each gets their own count")
def a_pipeline_without_multi(r, keys):
    pipe = r.pipeline(transaction=False)
    return pipe.bitop("AND", "shop:x", *keys).bitcount("shop:x").delete("shop:x").execute()[1]


@wrong("bitmap.regulars", "left behind", rule="nothing is changed or left behind")
def sets_the_ttl_before_bitop_removes_it(r, keys):
    r.set(scratch := f"shop:{uuid.uuid4()}", "", ex=60)
    return through(r, scratch, keys)
