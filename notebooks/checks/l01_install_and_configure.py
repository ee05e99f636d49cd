"""Lesson 01: install and configure. Its answers work on text, and connect to nothing."""

from typing import Any
from urllib.parse import quote

from redis import Redis
from redis.connection import parse_url

from labsupport.checking import Exercise, Lesson, Question, expect

# config.url


def make_url(host: str, port: int, db: int, user: str, password: str) -> str:
    login = f"{quote(user, safe='')}:{quote(password, safe='')}"
    return f"redis://{login}@{host}:{port}/{db}"


def _expect_to_read_back(make_url: Any, port: int, db: int, user: str, password: str) -> None:
    host = f"redis{db}.shop.example"
    url = make_url(host, port, db, user, password)
    assert isinstance(url, str), f"it returned {url!r}, not a string"
    assert url.startswith("redis://"), f"{url!r} does not start with redis://"
    try:
        read = {"port": 6379, "db": 0} | parse_url(url)
    except ValueError:
        raise AssertionError(
            f"redis-py cannot read {url!r}, made for user {user!r} with password {password!r}"
        ) from None
    wanted = {"host": host, "port": port, "db": db, "username": user, "password": password}
    for part, value in wanted.items():
        expect(read.get(part), value, f"the {part} that redis-py reads from {url!r}")


def each_part_is_in_its_place(r: Redis, make_url: Any) -> None:
    _expect_to_read_back(make_url, 6380, 2, "reports", "teapot")
    _expect_to_read_back(make_url, 6379, 0, "default", "MugsAnd2Cups")


def any_password_survives(r: Redis, make_url: Any) -> None:
    passwords = ["tea#pot", "tea/pot", "why?", "50%25", "tea pot", "a+b", "t@a:p[o]t", "thé", " a "]
    for password in passwords:
        _expect_to_read_back(make_url, 6380, 1, "reports", password)


def any_user_survives(r: Redis, make_url: Any) -> None:
    for user in ["shop:reports", "ana@shop.example", "eu/ana", "Zoë+50%25 #1?"]:
        _expect_to_read_back(make_url, 6380, 1, user, "teapot")


# config.read


def setting(text: str, name: str) -> str | None:
    value = None
    for line in text.splitlines():
        words = line.split()
        if words and words[0].lower() == name:
            value = " ".join(words[1:])
    return value


def _expect_settings(setting: Any, *cases: tuple[str, str, str | None]) -> None:
    for text, name, value in cases:
        expect(setting(text, name), value, f"{name} in {text!r}")


def it_finds_the_value(r: Redis, setting: Any) -> None:
    _expect_settings(
        setting,
        ("port 6380\ntimeout 300\n", "port", "6380"),
        ("port 6380\n\ntimeout 300", "timeout", "300"),
        ("bind 127.0.0.1 ::1\n", "bind", "127.0.0.1 ::1"),
        ("port 6380\n", "timeout", None),
        ("", "port", None),
    )


def the_last_line_wins(r: Redis, setting: Any) -> None:
    _expect_settings(setting, ("timeout 1\ntimeout 9\ntimeout 5\nport 6380\n", "timeout", "5"))


def only_a_whole_line_is_a_comment(r: Redis, setting: Any) -> None:
    _expect_settings(
        setting,
        ("timeout 5\n# timeout 0\n  #timeout 1\n", "timeout", "5"),
        ("requirepass tea#pot\n", "requirepass", "tea#pot"),
    )


def the_whole_name_must_match(r: Redis, setting: Any) -> None:
    _expect_settings(
        setting,
        ("maxmemory 1gb\nmaxmemory-samples 5\n", "maxmemory", "1gb"),
        ("tls-port 6380\ndbfilename port\n", "port", None),
        ("dir /srv/dir\n", "dir", "/srv/dir"),
    )


def case_and_spacing_are_free(r: Redis, setting: Any) -> None:
    _expect_settings(
        setting,
        ("RequirePass TeaPot\n", "requirepass", "TeaPot"),
        ("  port   6380 \n \n", "port", "6380"),
        ("port\t6380\n", "port", "6380"),
    )


# config.change


def with_setting(text: str, name: str, value: str) -> str:
    kept = [line for line in text.splitlines() if line.lower().split()[:1] != [name]]
    return "\n".join([*kept, f"{name} {value}"]) + "\n"


def _expect_change(with_setting: Any, text: str, name: str, value: str) -> None:
    def others(text: str) -> list[str]:
        kept = "\n".join(line for line in text.splitlines() if setting(line, name) is None)
        return kept.rstrip("\n").splitlines()  # a blank line at the very end does not matter

    new = with_setting(text, name, value)
    assert isinstance(new, str), f"it returned {new!r}, not the new text"
    after = f"after setting {name} to {value} in {text!r}"
    expect(setting(new, name), value, f"the value in force {after}")
    lines = sum(setting(line, name) is not None for line in new.splitlines())
    expect(lines, 1, f"the number of {name} lines {after}")
    expect(others(new), others(text), f"the other lines {after}")
    expect(with_setting(new, name, value), new, "the text after making the same change again")


def an_old_value_is_replaced(r: Redis, with_setting: Any) -> None:
    _expect_change(with_setting, "timeout 0\nport 6380\n", "timeout", "300")
    _expect_change(with_setting, "port 6380\n\nbind 0.0.0.0\n", "bind", "127.0.0.1 ::1")
    _expect_change(with_setting, "requirepass old\n", "requirepass", r"Tea\1Pot")


def a_missing_directive_is_added(r: Redis, with_setting: Any) -> None:
    for text in ["port 6380\n", "port 6380", ""]:
        _expect_change(with_setting, text, "timeout", "300")


def no_second_line_is_left(r: Redis, with_setting: Any) -> None:
    for text in ["timeout 1\nport 6380\ntimeout 0\n", "timeout 300\ntimeout 1\n  TIMEOUT\t0\n"]:
        _expect_change(with_setting, text, "timeout", "300")


def other_lines_are_left_alone(r: Redis, with_setting: Any) -> None:
    for text in [
        "maxmemory 1gb\nmaxmemory-samples 5\n",
        "# maxmemory 2gb\n  RequirePass  TeaPot\n",
        "  port 6380\n#\n\n#\nrequirepass maxmemory\n",
    ]:
        _expect_change(with_setting, text, "maxmemory", "100mb")


def it_overrules_an_included_file(r: Redis, with_setting: Any) -> None:
    for above, include in [
        ("timeout 1", "include defaults.conf"),
        ("timeout 300", "INCLUDE defaults.conf"),
        ("include defaults.conf\ntimeout 1", "include local.conf"),
    ]:
        text = f"{above}\n{include}\nport 6380\n"
        _expect_change(with_setting, text, "timeout", "300")
        below = with_setting(text, "timeout", "300").partition(include)[2]
        assert setting(below, "timeout"), (
            f"your timeout line stands above `{include}`, so that file could overrule it"
        )


LESSON = Lesson(
    "01_install_and_configure",
    "Install and configure",
    minutes=45,
    exercises=[
        Exercise(
            "config.url",
            "Build a URL that survives any password",
            make_url,
            hints=[
                "The shape is `redis://user:password@host:port/db`. Two parts need escaping.",
                "`quote` leaves `/` alone, unless you tell it that nothing is safe.",
                'Put `quote(user, safe="")` and `quote(password, safe="")` in an f-string.',
            ],
            why="Once every special character is escaped, the only `:`, `@` and `/` left are the "
            "ones that divide the URL. redis-py undoes the escapes after it has split the parts.",
            scenarios=[each_part_is_in_its_place, any_password_survives, any_user_survives],
        ),
        Exercise(
            "config.read",
            "Find the value in force",
            setting,
            hints=[
                "Read every line, as Redis does. Do not stop at the first match.",
                "`line.split()` copes with any spacing, and gives `[]` for a blank line.",
                "If the first word, in lower case, equals `name`, remember the other words joined "
                "by spaces. Return what you remembered last.",
            ],
            why="Each match overwrites the one before, so the last wins. Comparing the whole first "
            "word passes over longer names, and over comments, whose first word starts with `#`.",
            scenarios=[
                it_finds_the_value,
                the_last_line_wins,
                only_a_whole_line_is_a_comment,
                the_whole_name_must_match,
                case_and_spacing_are_free,
            ],
        ),
        Exercise(
            "config.change",
            "Change a setting, once and for all",
            with_setting,
            hints=[
                "Which place in the file can nothing overrule?",
                "Editing lines where they stand has many cases. Removing and adding has one.",
                "Keep each line whose first word, in lower case, is not `name`. Add "
                '`f"{name} {value}"` to the end of that list, and join it with newlines.',
            ],
            why="Nothing comes after the last line, so neither a duplicate nor an included file "
            "can overrule it. A second run removes that line and puts it back in the same place.",
            scenarios=[
                an_old_value_is_replaced,
                a_missing_directive_is_added,
                no_second_line_is_left,
                other_lines_are_left_alone,
                it_overrules_an_included_file,
            ],
        ),
    ],
    questions=[
        Question(
            "config.edit",
            "The server started with `maxclients 100`. We change the file to say 200, and save "
            "it. What is the running server's limit?",
            ["100", "200"],
            "100",
            "Redis reads the file once, as it starts. It does not watch it for changes.",
        ),
        Question(
            "config.twice",
            "A file says `maxclients 500` near the top, and `maxclients 100` further down. What "
            "does Redis do?",
            ["It uses 500", "It uses 100", "It refuses to start"],
            "It uses 100",
            "It applies the lines in order, so the later one overwrites the earlier, silently.",
        ),
        Question(
            "config.restart",
            "The file says 100. We send `CONFIG SET maxclients 300`, and later the server is "
            "shut down in good order and started again. What is the limit?",
            ["100", "300"],
            "100",
            "CONFIG SET changes only the running process. The new process reads the file.",
        ),
    ],
)
