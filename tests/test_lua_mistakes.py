"""A beginner's mistake in Lua is named in the verdict, on both back ends."""

import pytest

READ = "local left = tonumber(redis.call('GET', KEYS[1]) or 0)\n"
TAKE = "\nredis.call('DECRBY', KEYS[1], ARGV[1])\nreturn 1"
TEST = "if left < tonumber(ARGV[1]) then return 0 end"
MISTAKES = {
    READ.removeprefix("local ") + TEST + TAKE: "`local`",
    READ + "if left != 0 then return 1 end": "`~=`",
    READ + "if left < 1 then return 0 elif left > 1 then return 1 end": "`elseif`",
    READ + "if left < 1 then return 0 else if left > 1 then return 1 end": "second `if`",
    READ + "if left < 1 then\nredis.call('PING')" + TAKE: "`end` is missing",
    READ.replace("[1]", "[0]") + TEST + TAKE: "counts from 1",
    "return True": "lower case",
    "if redis.call('GET', KEYS[1]) == None then return 0 end": "`nil`",
    "return len(KEYS)": "`#KEYS`",
    "for key in KEYS do redis.call('GET', key) end": "ipairs",
    READ + "if left < ARGV[1] then return 0 end" + TAKE: "tonumber",
    "if redis.call('EXISTS', KEYS[1]) then" + TAKE + " end return 0": "0 is true",
    READ + "left -= 1": "`-=`",
    READ + "if left < 1:\n return 0": "colon",
}


@pytest.mark.parametrize("script, cause", MISTAKES.items(), ids=list(MISTAKES.values()))
def test_a_mistake_in_the_script(shared_lab, script, cause):
    verdict = shared_lab.exercise("stock.take").judge(
        lambda r, key, n: r.eval(script, 1, key, n) == 1
    )
    assert verdict.status == "failed" and cause in verdict.cause, verdict.message


def test_a_missing_key_count(shared_lab):
    verdict = shared_lab.exercise("stock.take").judge(
        lambda r, key, n: r.eval(READ + TEST + TAKE, key, n)
    )
    assert "number of keys" in verdict.cause


def test_right_lua_is_not_blamed_for_a_wrong_idea(shared_lab):
    script = READ + "-- left != 0\n" + TEST.replace("<", "<=") + TAKE
    verdict = shared_lab.exercise("stock.take").judge(
        lambda r, key, n: r.eval(script, 1, key, n) == 1
    )
    assert (verdict.status, verdict.cause) == ("failed", "")
