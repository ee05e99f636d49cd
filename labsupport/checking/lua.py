"""Name the cause of a beginner's mistake in Lua, from the script and from the error if any."""

import re
from collections.abc import Iterable

COMMENT_OR_STRING = re.compile(r"""--.*|(["'])((?:\\.|(?!\1).)*)\1""")
SYNTAX = r"expected|unexpected symbol|syntax error|compiling|malformed"
COUNTING = (
    "EXISTS|HEXISTS|SISMEMBER|SETNX|HSETNX|DEL|HDEL|SADD|SREM|ZADD|ZREM|EXPIRE|PEXPIRE|GETBIT"
    "|LLEN|ZCARD|SCARD|HLEN"
)
READING = "GET|HGET|GETDEL|LPOP|RPOP|LINDEX|ZSCORE"
CALL = r"redis\.p?call\(\s*'(?:{})'(?:[^()]|\([^()]*\))*\)"
COUNT, TEXT = CALL.format(COUNTING), rf"(?:{CALL.format(READING)}|ARGV\[[^\]]*\])"
TESTED = r"\b(?:if|elseif|while|and|or)\s+(?:not\s+)?{}\s*(?:then|do|and|or)\b"
NOT_A_NUMBER = (
    "ARGV and the replies of GET are strings. Put `tonumber(...)` round one to compare it."
)
# What the error says, what the script holds, and the cause. The first that fits is given.
ERRORS = [
    (SYNTAX, r"!=", "Lua writes “not equal” as `~=`, not `!=`."),
    (SYNTAX, r"\belif\b", "Lua spells `elif` as `elseif`."),
    (
        SYNTAX,
        r"\belse[ \t]+if\b",
        "`else if` opens a second `if`, which needs an `end` too. Write `elseif`.",
    ),
    (SYNTAX, r"[-+*/]=", "Lua has no `+=` or `-=`. Write `n = n + 1`."),
    (SYNTAX, r"&&|\|\||!\s*\w", "Lua writes `and`, `or` and `not` as words."),
    (
        SYNTAX,
        r"(?m)^\s*(if|else|elseif|for|while)\b.*:\s*$",
        "Lua has no colon here: write `if … then … end` and `for … do … end`.",
    ),
    (SYNTAX, r"(?m)^\s*(#|//)|\s//", "A comment in Lua starts with `--`."),
    (SYNTAX, r"(=|return)\s*\[(?!\[)", "A list in Lua is a table: write `{1, 2}`, not `[1, 2]`."),
    (r"'then' expected", r"\bif\b[^\n]*[^=~<>]=[^=]", "Compare with `==`. One `=` assigns."),
    (r"'(then|do)' expected", "", "An `if` needs `then` after its test, and a loop needs `do`."),
    (
        r"'end' expected",
        "",
        "An `end` is missing. Each `if`, `for`, `while` and `function` needs one, and only "
        "`end` or `else` may follow a `return`.",
    ),
    (r"'<eof>' expected", "", "There is an `end` too many, or code after the last `return`."),
    (r"'(True|False)'", "", "Lua writes `true` and `false` in lower case."),
    (r"'(None|null)'", "", "Lua has `nil`, not `None`. A missing key reads as `false`."),
    (r"'len'", "", "Lua has no `len`. Write `#KEYS` for the length of a table."),
    (r"'(int|float|str)'", "", "Lua converts with `tonumber(x)` and `tostring(x)`."),
    (r"'(min|max|abs)'", "", "In Lua these are `math.min`, `math.max` and `math.abs`."),
    (r"'range'", "", "Lua counts with `for i = 1, n do … end`."),
    (
        r"'(keys|argv|ARGS|args|KEY)'",
        "",
        "A script's arguments are `KEYS` and `ARGV`, in capitals.",
    ),
    (
        r"readonly table|(create|set) global",
        "",
        "Declare each variable with `local`: a script may not make a global one.",
    ),
    (
        r"attempt to call",
        r"\bfor\s[\w\s,]+\bin\s+[\w.]+\s+do\b",
        "Loop over a table with `for i, x in ipairs(list) do`, not `for x in list do`.",
    ),
    (
        "",
        r"\b(KEYS|ARGV)\[0\]",
        "Lua counts from 1: the first key is `KEYS[1]`, and the first argument `ARGV[1]`.",
    ),
    (r"compare (number with string|string with number)", "", NOT_A_NUMBER),
    (
        r"(compare|arithmetic).*(boolean|nil)",
        "",
        "A missing key reads as `false`, and a missing argument as `nil`. For a key, write "
        "`tonumber(redis.call('GET', key) or 0)`.",
    ),
    (r"arithmetic on.*string", r"'\s*\+|\+\s*'", "Lua joins strings with `..`, not `+`."),
    (
        r"must be strings or integers",
        r"KEYS|ARGV",
        "An argument of `redis.call` is `nil` or `false`. Does the number of keys in "
        "`r.eval(script, number, ...)` match the script?",
    ),
    (
        r"nonexistent global",
        "",
        "The script uses a name that it has not declared with `local`. Python's variables "
        "reach it only through `KEYS` and `ARGV`.",
    ),
]
KEY_COUNT = re.compile(r"value is not an integer or out of range$|Number of keys can't|'numkeys'")


def cause_of(error: str, script: str) -> str:
    """`script` may be empty, if it is not known."""
    if KEY_COUNT.search(error) and (script or "keys" in error):
        return "Give the number of keys after the script: `r.eval(script, 1, key, argument)`."
    if not re.search(r"script|Lua|<python>", error) and not script:
        return ""
    code = _without_prose(script)
    fits = (why for said, holds, why in ERRORS if re.search(said, error) and re.search(holds, code))
    return next(fits, "")


def silent_mistake(scripts: Iterable[str]) -> str:
    """One that raises no error, and makes a test come out the same way every time."""
    for code in map(_without_prose, scripts):
        counts, texts = _holding(COUNT, code), _holding(TEXT, code)
        if re.search(TESTED.format(counts), code, re.IGNORECASE):
            return "In Lua, 0 is true. Compare a count, such as that of EXISTS, with `== 0`."
        if re.search(rf"{texts}\s*[=~]=\s*-?\d|\b\d+\s*[=~]=\s*{texts}", code, re.IGNORECASE):
            return f"A string never equals a number. {NOT_A_NUMBER}"
        if re.search(rf"{texts}\s*[<>]=?\s*{texts}", code, re.IGNORECASE):
            return f"Strings compare as text, so '10' comes before '9'. {NOT_A_NUMBER}"
        if re.search(rf"{_holding(CALL.format(READING), code)}\s*[=~]=\s*nil", code, re.IGNORECASE):
            return "A missing key reads as `false`, not `nil`. Test it with `if not value then`."
    return ""


def _holding(value: str, code: str) -> str:
    """A pattern for this value, or for a variable that is given it and nothing else."""
    given = re.findall(
        rf"local\s+(\w+)\s*=\s*{value}\s*(?=[;\n]|if\b|local\b|$)", code, re.IGNORECASE
    )
    names = [name for name in given if len(re.findall(rf"\b{name}\s*=(?!=)", code)) == 1]
    return "(?:" + "|".join([value, *(rf"(?<![\w.#]){name}\b(?![.\[])" for name in names)]) + ")"


def _without_prose(script: str) -> str:
    """No comments, and of each string only its letters."""

    def plain(found: re.Match[str]) -> str:
        return "'" + re.sub(r"\W", "", found[2]) + "'" if found[1] else ""

    return COMMENT_OR_STRING.sub(plain, script)
