import re
from urllib.parse import quote, quote_plus, urlencode

from tests.answers import right, wrong


@right("config.url")
def login_in_the_query(host, port, db, user, password):
    return f"redis://{host}:{port}?" + urlencode({"db": db, "username": user, "password": password})


@wrong("config.url", "cannot read", rule="any password survives")
def nothing_escaped(host, port, db, user, password):
    return f"redis://{user}:{password}@{host}:{port}/{db}"


@wrong("config.url", "tea/pot", rule="any password survives")
def slash_left_alone(host, port, db, user, password):
    return f"redis://{quote(user)}:{quote(password)}@{host}:{port}/{db}"


@wrong("config.url", "tea+pot", rule="any password survives")
def space_as_plus(host, port, db, user, password):
    return f"redis://{quote_plus(user)}:{quote_plus(password)}@{host}:{port}/{db}"


@wrong("config.url", "the username", rule="any user survives")
def only_the_password_escaped(host, port, db, user, password):
    return f"redis://{user}:{quote(password, safe='')}@{host}:{port}/{db}"


@wrong("config.url", "the db", rule="each part is in its place")
def no_database(host, port, db, user, password):
    return f"redis://{quote(user, safe='')}:{quote(password, safe='')}@{host}:{port}"


@wrong("config.url", "' a '", rule="any password survives")
def trims_the_password(host, port, db, user, password):
    return login_in_the_query(host, port, db, user, password.strip())


@right("config.read")
def read_by_pattern(text, name):
    found = re.findall(rf"(?im)^[ \t]*{re.escape(name)}[ \t]+(.*?)[ \t]*$", text)
    return found[-1] if found else None


def directives(text):
    return [words for line in text.splitlines() if (words := line.split())]


@wrong("config.read", "should be '5', but is '1'", rule="the last line wins")
def first_match(text, name):
    return next((" ".join(w[1:]) for w in directives(text) if w[0].lower() == name), None)


@wrong("config.read", "maxmemory-samples", rule="the whole name must match")
def name_as_a_prefix(text, name):
    found = [" ".join(w[1:]) for w in directives(text) if w[0].lower().startswith(name)]
    return found[-1] if found else None


@wrong("config.read", "tea#pot", rule="only a whole line is a comment")
def hash_starts_a_comment_anywhere(text, name):
    return read_by_pattern(re.sub("#.*", "", text), name)


@wrong("config.read", "TeaPot", rule="case and spacing are free")
def lowers_the_value_too(text, name):
    return read_by_pattern(text.lower(), name)


@wrong("config.read", "::1", rule="it finds the value")
def one_word_only(text, name):
    return {w[0].lower(): w[1] for w in directives(text)}.get(name)


@right("config.change")
def change_by_pattern(text, name, value):
    rest = re.sub(rf"(?im)^[ \t]*{re.escape(name)}[ \t].*\n?", "", text).rstrip("\n")
    return f"{rest}\n{name} {value}"


@wrong("config.change", "list of timeouts", rule="exactly one line sets it")
def appends(text, name, value):
    return f"{text}\n{name} {value}\n"


@wrong("config.change", "value in force", rule="a missing directive is added")
def only_replaces(text, name, value):
    return re.sub(rf"(?im)^\s*{name}\s.*", lambda _: f"{name} {value}", text)


@wrong("config.change", "other lines", rule="other lines are left alone")
def drops_longer_names(text, name, value):
    kept = [line for line in text.splitlines() if not line.strip().lower().startswith(name)]
    return "\n".join([*kept, f"{name} {value}"])


@wrong("config.change", "could overrule it", rule="it overrules an included file")
def puts_it_first(text, name, value):
    kept = [line for line in text.splitlines() if line.lower().split()[:1] != [name]]
    return "\n".join([f"{name} {value}", *kept]) + "\n"


@wrong("config.change", "same change again", rule="a second change changes nothing")
def grows_a_blank_line_each_time(text, name, value):
    kept = [line for line in text.splitlines() if line.lower().split()[:1] != [name]]
    return "\n".join([*kept, "", f"{name} {value}"])


@wrong("config.change", "other lines", rule="other lines are left alone")
def drops_blank_lines(text, name, value):
    return change_by_pattern(re.sub("\n+", "\n", text), name, value)


@wrong("config.change", "other lines", rule="other lines are left alone")
def drops_repeated_lines(text, name, value):
    return change_by_pattern("\n".join(dict.fromkeys(text.splitlines())), name, value)


@wrong("config.change", "include local.conf", rule="it overrules an included file")
def puts_it_below_the_first_include(text, name, value):
    kept = [line for line in text.splitlines() if line.lower().split()[:1] != [name]]
    at = next((n for n, line in enumerate(kept, 1) if line.lower().startswith("include")), 0)
    return "\n".join([*kept[:at], f"{name} {value}", *kept[at:]]) + "\n"


@wrong("config.read", "/srv/dir", rule="the whole name must match")
def cuts_the_name_out_of_the_value(text, name):
    value = read_by_pattern(text, name)
    return value and value.replace(name, "")


@wrong("config.change", "requirepass", rule="an old value is replaced")
def lowers_the_new_line(text, name, value):
    return change_by_pattern(text, name, value.lower())


@wrong("config.change", "group reference", rule="raises no error")
def takes_the_value_for_a_template(text, name, value):
    return re.sub("NEW$", value, change_by_pattern(text, name, "NEW"))


@wrong("config.url", "Is a `return` missing?", rule="each part is in its place")
def prints_the_url(host, port, db, user, password):
    print(login_in_the_query(host, port, db, user, password))


@wrong("config.url", "should be 6380", rule="each part is in its place")
def no_port(host, port, db, user, password):
    return f"redis://{quote(user, safe='')}:{quote(password, safe='')}@{host}/{db}"


@right("config.read")
def read_backwards(text, name):
    for line in reversed(text.splitlines()):
        first, *rest = line.strip().split(None, 1) or [""]
        if first.lower() == name:
            return rest[0]


@wrong("config.change", "value in force", rule="a missing directive is added")
def trusts_the_last_newline(text, name, value):
    return re.sub(rf"(?im)^[ \t]*{name}[ \t].*\n?", "", text) + f"{name} {value}\n"


@wrong("config.change", "list of timeouts", rule="exactly one line sets it")
def removes_only_the_first(text, name, value):
    rest = re.sub(rf"(?im)^[ \t]*{name}[ \t].*\n?", "", text, count=1).rstrip("\n")
    return f"{rest}\n{name} {value}"


@right("config.protect")
def a_file_for_a_service(password):
    return f"""
    # The shop's server
    bind 127.0.0.1 -::1
    protected-mode yes
    port 6379
    daemonize yes
    pidfile no-such-folder/redis.pid
    logfile no-such-folder/redis.log
    dir ./
    requirepass '{password}'
    MAXCLIENTS 50
    """


@right("config.protect")
def the_password_of_the_default_user(password):
    return f'bind localhost\nmaxclients 50\nuser default on ">{password}" ~* &* +@all'


@wrong("config.protect", "wrong number of arguments", rule="only the password opens it")
def no_quotes(password):
    return f"bind 127.0.0.1\nrequirepass {password}\nmaxclients 50"


@wrong("config.protect", "'Teapot-7-Spoons' cannot write", rule="only the password opens it")
def no_f_before_the_string(password):
    return 'bind 127.0.0.1\nrequirepass "{password}"\nmaxclients 50'


@wrong("config.protect", "Does `requirepass` set it?", rule="only the password opens it")
def trusts_protected_mode(password):
    return "bind 127.0.0.1\nprotected-mode yes\nmaxclients 50"


@wrong("config.protect", "no password was let in", rule="only the password opens it")
def a_user_line_undoes_the_password(password):
    return f"bind 127.0.0.1\n{no_bind(password)}\nuser default on nopass ~* +get"


@wrong("config.protect", "Is a `return` missing?", rule="it listens on this machine only")
def prints_the_config(password):
    print(the_password_of_the_default_user(password))


@wrong("config.protect", "should be '50', but is '100'", rule="it accepts 50 connections")
def a_later_limit_wins(password):
    return f'maxclients 50\nbind 127.0.0.1\nrequirepass "{password}"\nmaxclients 100'


@wrong("config.protect", "no `bind` line", rule="it listens on this machine only")
def no_bind(password):
    return f'requirepass "{password}"\nmaxclients 50'


@wrong("config.protect", "listens on 0.0.0.0", rule="it listens on this machine only")
def binds_every_network(password):
    return f"bind 0.0.0.0\n{no_bind(password)}"


@right("config.user")
def spelt_out(password):
    return f"user till reset on >{password} -@all +GET +DECR +DECRBY +ping ~shop:stock:*\n"


@right("config.user")
def by_selectors(password):
    return f"user till on >{password} (%R~shop:stock:* +get) (~shop:stock:* +decrby)"


def till_with(password, rules):
    return f"user till on >{password} {rules}"


@wrong("config.user", "It needs `on`", rule="only its password logs the till in")
def never_switched_on(password):
    return f"user till >{password} ~shop:stock:* +get +decrby"


@wrong("config.user", "a wrong password", rule="only its password logs the till in")
def any_password(password):
    return "user till on nopass ~shop:stock:* +get +decrby"


@wrong("config.user", "SETUSER till on", rule="only its password logs the till in")
def the_command_and_not_the_directive(password):
    return f"ACL SETUSER till on >{password} ~shop:stock:* +get +decrby"


@wrong("config.user", "`DECRBY shop:stock:jug 1`, which `r.decr` sends", rule="the till can sell")
def allows_decr(password):
    return till_with(password, "~shop:stock:* +get +decr")


@wrong("config.user", "GET shop:stock:mug", rule="the till can sell")
def no_star(password):
    return till_with(password, "~shop:stock: +get +decrby")


@wrong("config.user", "shop:stockroom:code", rule="the till keeps to the stock keys")
def no_colon(password):
    return till_with(password, "~shop:stock* +get +decrby")


@wrong("config.user", "FLUSHALL", rule="the till can do nothing else")
def reads_and_writes(password):
    return till_with(password, "~shop:stock:* +@read +@write")


@wrong("config.user", "KEYS *", rule="the till can do nothing else")
def reads_anything(password):
    return till_with(password, "~shop:stock:* +@read +decrby")


@wrong("config.user", "SET shop:stock:mug 0", rule="the till can do nothing else")
def every_string_command(password):
    return till_with(password, "~shop:stock:* +@string")
