"""Lesson 01: install and configure."""

from typing import Any
from urllib.parse import quote

from redis import Redis
from redis.connection import parse_url
from redis.exceptions import AuthenticationError, NoPermissionError, ResponseError

from labsupport.backends import Server
from labsupport.checking import Answer, Exercise, Lesson, Question, brief, expect, own_server


def _text(result: Any) -> str:
    advice = ". Is a `return` missing?" if result is None else ""
    assert isinstance(result, str), f"it returned {brief(result)}, not a string{advice}"
    return result


def _refusal(server: Server, command: str, **login: str | None) -> str:
    """Why the server does not let this login run this command, or "" if it does."""
    with server.client(**login) as client:
        try:
            client.execute_command(*command.split())
        except AuthenticationError:
            return "login"
        except NoPermissionError:
            return "permission"
        except ResponseError:  # it was let through, and then failed
            pass
    return ""


# config.protect


def shop_config(password: str) -> str:
    lines = ["bind 127.0.0.1", f'requirepass "{password}"', "maxclients 50"]
    return "\n".join(lines)


def it_listens_on_this_machine_only(r: Redis, shop_config: Answer) -> None:
    # The check's server never follows a `bind` line, so this one is read, and not tried.
    addresses = setting(_text(shop_config("teapot")), "bind")
    assert addresses, "there is no `bind` line, so Redis would listen on every network"
    for address in addresses.split():
        assert address.strip("-\"'") in ("127.0.0.1", "::1", "localhost"), (
            f"`bind {addresses}` listens on {address}. Only this machine can reach 127.0.0.1"
        )


def only_the_password_opens_it(r: Redis, shop_config: Answer) -> None:
    for password in ["Teapot-7-Spoons", "three blue mugs"]:
        with own_server(_text(shop_config(password))) as server:
            assert _refusal(server, "GET shop:stock:mug", password=None), (
                "a client with no password was let in"
            )
            assert not _refusal(server, "SET shop:stock:mug 5", password=password), (
                f"a client with the password {password!r} cannot write. Does `requirepass` set it?"
            )


def it_accepts_50_connections(r: Redis, shop_config: Answer) -> None:
    with (
        own_server(_text(shop_config("teapot"))) as server,
        server.client(password="teapot") as admin,
    ):
        expect(admin.config_get("maxclients")["maxclients"], "50", "the server's `maxclients`")


# config.user


def till_user(password: str) -> str:
    return f"user till on >{password} ~shop:stock:* +get +decrby"


def _expect_refusals(till_user: Answer, *commands: str) -> None:
    with own_server(_text(till_user("teapot"))) as server:
        for command in commands:
            refused = _refusal(server, command, username="till", password="teapot")
            assert refused, f"the till is allowed to run `{command}`"


def only_its_password_logs_the_till_in(r: Redis, till_user: Answer) -> None:
    with own_server(_text(till_user("Blue-Mug-9"))) as server:
        assert _refusal(server, "PING", username="till", password="Blue-Mug-9") != "login", (
            "`till` cannot log in with 'Blue-Mug-9'. It needs `on`, and `>` before the password"
        )
        assert _refusal(server, "PING", username="till", password="a-guess") == "login", (
            "`till` can log in with a wrong password"
        )


def the_till_can_sell(r: Redis, till_user: Answer) -> None:
    with own_server(_text(till_user("teapot"))) as server:
        for call, command in [("get", "GET shop:stock:mug"), ("decr", "DECRBY shop:stock:jug 1")]:
            refused = _refusal(server, command, username="till", password="teapot")
            assert not refused, f"the till may not run `{command}`, which `r.{call}` sends"


def the_till_keeps_to_the_stock_keys(r: Redis, till_user: Answer) -> None:
    commands = ["GET shop:customer:ana", "DECRBY shop:price:mug 1", "GET shop:stockroom:code"]
    _expect_refusals(till_user, *commands)


def the_till_can_do_nothing_else(r: Redis, till_user: Answer) -> None:
    on_the_server = ["FLUSHALL", "FLUSHDB", "KEYS *", "SCAN 0", "CONFIG GET *", "ACL LIST"]
    on_a_key = ["SET {} 0", "DEL {}", "GETDEL {}", "EXPIRE {} 1", "INCRBY {} 1", "HSET {} a 1"]
    _expect_refusals(till_user, *on_the_server, *(c.format("shop:stock:mug") for c in on_a_key))


# config.url


def make_url(host: str, port: int, db: int, user: str, password: str) -> str:
    login = f"{quote(user, safe='')}:{quote(password, safe='')}"
    return f"redis://{login}@{host}:{port}/{db}"


def _expect_to_read_back(make_url: Answer, port: int, db: int, user: str, password: str) -> None:
    host = f"redis{db}.shop.example"
    url = _text(make_url(host, port, db, user, password))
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


def each_part_is_in_its_place(r: Redis, make_url: Answer) -> None:
    _expect_to_read_back(make_url, 6380, 2, "reports", "teapot")
    _expect_to_read_back(make_url, 6379, 0, "default", "MugsAnd2Cups")


def any_password_survives(r: Redis, make_url: Answer) -> None:
    passwords = ["tea#pot", "tea/pot", "why?", "50%25", "tea pot", "a+b", "t@a:p[o]t", "thé", " a "]
    for password in passwords:
        _expect_to_read_back(make_url, 6379, 0, "reports", password)


def any_user_survives(r: Redis, make_url: Answer) -> None:
    for user in ["shop:reports", "ana@shop.example", "eu/ana", "Zoë+50%25 #1?"]:
        _expect_to_read_back(make_url, 6379, 0, user, "teapot")


# config.read


def setting(text: str, name: str) -> str | None:
    value = None
    for line in text.splitlines():
        words = line.split()
        if words and words[0].lower() == name:
            value = " ".join(words[1:])
    return value


def _expect_settings(setting: Answer, *cases: tuple[str, str, str | None]) -> None:
    for text, name, value in cases:
        expect(setting(text, name), value, f"the result for {name} in {text!r}")


def it_finds_the_value(r: Redis, setting: Answer) -> None:
    _expect_settings(
        setting,
        ("port 6380\ntimeout 300\n", "port", "6380"),
        ("port 6380\n\ntimeout 300", "timeout", "300"),
        ("bind 127.0.0.1 ::1\n", "bind", "127.0.0.1 ::1"),
        ("port 6380\n", "timeout", None),
        ("", "port", None),
    )


def the_last_line_wins(r: Redis, setting: Answer) -> None:
    _expect_settings(setting, ("timeout 1\ntimeout 9\ntimeout 5\nport 6380\n", "timeout", "5"))


def only_a_whole_line_is_a_comment(r: Redis, setting: Answer) -> None:
    _expect_settings(
        setting,
        ("timeout 5\n# timeout 0\n  #timeout 1\n", "timeout", "5"),
        ("requirepass tea#pot\n", "requirepass", "tea#pot"),
    )


def the_whole_name_must_match(r: Redis, setting: Answer) -> None:
    _expect_settings(
        setting,
        ("maxmemory 1gb\nmaxmemory-samples 5\n", "maxmemory", "1gb"),
        ("tls-port 6380\ndbfilename port\n", "port", None),
        ("dir /srv/dir\n", "dir", "/srv/dir"),
    )


def case_and_spacing_are_free(r: Redis, setting: Answer) -> None:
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


def _expect_in_force(with_setting: Answer, text: str, name: str, value: str) -> None:
    new = _text(with_setting(text, name, value))
    expect(setting(new, name), value, f"the value in force after setting {name} in {text!r}")


def an_old_value_is_replaced(r: Redis, with_setting: Answer) -> None:
    _expect_in_force(with_setting, "timeout 0\nport 6380\n", "timeout", "300")
    _expect_in_force(with_setting, "port 6380\n\nbind 0.0.0.0\n", "bind", "127.0.0.1 ::1")
    _expect_in_force(with_setting, "requirepass old\n", "requirepass", r"Tea\1Pot")


def a_missing_directive_is_added(r: Redis, with_setting: Answer) -> None:
    for text in ["port 6380\n", "port 6380", ""]:
        _expect_in_force(with_setting, text, "timeout", "300")


def exactly_one_line_sets_it(r: Redis, with_setting: Answer) -> None:
    for text in ["timeout 1\nport 6380\ntimeout 0\n", "timeout 300\ntimeout 1\n  TIMEOUT\t0\n"]:
        lines = with_setting(text, "timeout", "300").splitlines()
        values = [value for line in lines if (value := setting(line, "timeout"))]
        expect(values, ["300"], f"the list of timeouts after setting it to 300 in {text!r}")


def other_lines_are_left_alone(r: Redis, with_setting: Answer) -> None:
    def others(text: str) -> list[str]:
        kept = "\n".join(line for line in text.splitlines() if not setting(line, "maxmemory"))
        return kept.rstrip("\n").splitlines()  # a blank line at the very end does not matter

    for text in [
        "maxmemory 1gb\nmaxmemory-samples 5\n",
        "# maxmemory 2gb\n  RequirePass  TeaPot\n",
        "  port 6380\n#\n\n#\nrequirepass maxmemory\n",
    ]:
        new = with_setting(text, "maxmemory", "100mb")
        expect(others(new), others(text), f"the other lines after setting maxmemory in {text!r}")


def a_second_change_changes_nothing(r: Redis, with_setting: Answer) -> None:
    for text in ["timeout 0\nport 6380\n", ""]:
        once = with_setting(text, "timeout", "300")
        expect(with_setting(once, "timeout", "300"), once, "the text after the same change again")


def it_overrules_an_included_file(r: Redis, with_setting: Answer) -> None:
    for above, include in [
        ("timeout 1", "include defaults.conf"),
        ("timeout 300", "INCLUDE defaults.conf"),
        ("include defaults.conf\ntimeout 1", "include local.conf"),
    ]:
        text = f"{above}\n{include}\nport 6380\n"
        below = with_setting(text, "timeout", "300").partition(include)[2]
        assert setting(below, "timeout") == "300", (
            f"your timeout line stands above `{include}`, so that file could overrule it"
        )


LESSON = Lesson(
    "01_install_and_configure",
    "Install and configure",
    minutes=45,
    exercises=[
        Exercise(
            "config.protect",
            "Write the shop's config",
            shop_config,
            hints=[
                "It takes three directives, each on a line of its own. All are in this lesson.",
                "Redis splits a line at its spaces, unless they are inside double quotes.",
                'The lines are `bind 127.0.0.1`, `requirepass "{password}"` in an f-string, and '
                "`maxclients 50`.",
            ],
            why="`bind` keeps other machines away, and `requirepass` stops other programs on this "
            "one. The quotes make a password with spaces one value.",
            scenarios=[
                it_listens_on_this_machine_only,
                only_the_password_opens_it,
                it_accepts_50_connections,
            ],
            needs_a_server=True,
        ),
        Exercise(
            "config.user",
            "Give the till a user",
            till_user,
            hints=[
                "Start from the line of the `loader` user. Change the name and the commands.",
                "A group such as `+@write` allows too much. Name each command, as in `+get`.",
                "redis-py sends `r.decr` as DECRBY, so the line ends with `+get +decrby`.",
            ],
            why="A new user may do nothing, so the till has only the two commands that we name. "
            "Both take a key, so the pattern limits both.",
            scenarios=[
                only_its_password_logs_the_till_in,
                the_till_can_sell,
                the_till_keeps_to_the_stock_keys,
                the_till_can_do_nothing_else,
            ],
            needs_a_server=True,
        ),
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
                exactly_one_line_sets_it,
                other_lines_are_left_alone,
                a_second_change_changes_nothing,
                it_overrules_an_included_file,
            ],
        ),
    ],
    questions=[
        Question(
            "config.flush",
            "A user has `~shop:stock:* +@write`. It sends FLUSHALL, the command that deletes all "
            "keys. What is deleted?",
            ["Nothing", "Only the stock", "Every key"],
            "Every key",
            "The pattern is compared with the keys that a command names, and FLUSHALL names none.",
        ),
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
            "shut down normally and started again. What is the limit?",
            ["100", "300"],
            "100",
            "CONFIG SET changes only the running process. The new process reads the file.",
        ),
    ],
)
