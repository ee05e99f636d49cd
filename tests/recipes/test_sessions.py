import pytest

from labsupport.recipes.sessions import Sessions, update

PREFIX = "shop:session"


def store(r, **options):
    return Sessions(r, PREFIX, **options)


def a_day_in_the_shop(r):
    sessions = store(r)
    laptop, phone, other = sessions.log_in("{ana}"), sessions.log_in("{ana}"), sessions.log_in("bo")
    assert sessions.update(laptop, "town", "Málaga")
    assert sessions.load(laptop) == {"user": "{ana}", "town": "Málaga"}
    assert sessions.load(phone) == {"user": "{ana}"}

    sessions.log_out(laptop)
    assert not sessions.update(laptop, "town", "Leeds")
    assert sessions.load(laptop) is None and sessions.load(phone)

    sessions.log_out_everywhere("{ana}")
    assert sessions.load(phone) is None and sessions.load(other) == {"user": "bo"}
    sessions.log_out(other)
    assert not list(r.scan_iter("shop:*"))


@pytest.mark.parametrize("decode", [True, False])
def test_log_in_update_and_log_out(lab, decode):
    a_day_in_the_shop(lab.client(decode_responses=decode))


def test_on_a_cluster(cluster):
    a_day_in_the_shop(cluster)


@pytest.mark.parametrize("use", [Sessions.load, lambda s, token: s.update(token, "a", "b")])
def test_use_renews_the_session_and_its_index(r, use):
    token = store(r).log_in("ana")
    keys = r.keys()
    assert len(keys) == 2 and all(1790 < r.ttl(key) <= 1800 for key in keys)
    for key in keys:
        r.expire(key, 60)
    assert use(store(r), token)
    assert all(1790 < r.ttl(key) <= 1800 for key in keys)


@pytest.mark.parametrize("lost", [0, 1], ids=["index", "session"])
def test_losing_either_key_ends_the_session(r, lost):
    token = store(r).log_in("ana")
    r.delete(sorted(r.keys())[lost])
    assert store(r).load(token) is None and not store(r).update(token, "a", "b")


def test_an_active_session_still_ends_and_is_then_dropped_from_the_index(r):
    token = store(r, lifetime_seconds=5000).log_in("ana")
    index, session = sorted(r.keys())
    assert 4990 < r.zscore(index, session) - r.time()[0] <= 5000
    r.zincrby(index, -5000, session)
    assert store(r).load(token) is None
    store(r).log_in("ana")
    assert r.zscore(index, session) is None


def test_redis_holds_no_token_and_a_wrong_one_finds_nothing(r):
    sessions = store(r)
    token = sessions.log_in("ana")
    tag, secret = token.split(".")
    bo = sessions.log_in("bo").split(".")[0]
    keys = sorted(r.keys())
    assert secret not in str(keys)
    for cookie in [None, "", "*", tag, f"{token}\n", f"{tag}.{'A' * 43}", f"{bo}.{secret}"]:
        assert sessions.load(cookie) is None and not sessions.update(cookie, "a", "b")
        sessions.log_out(cookie)
    assert sorted(r.keys()) == keys and sessions.load(token)


@pytest.mark.parametrize("seconds", [0, -1, 1.5, True, "60", 2**63])
def test_a_bad_timeout_is_refused(r, seconds):
    r.hset("shop:one", "user", "ana")
    with pytest.raises(ValueError):
        update(r, "shop:one", "user", "bo", seconds)
    for option in ("idle_seconds", "lifetime_seconds"):
        with pytest.raises(ValueError):
            store(r, **{option: seconds})
    assert r.hgetall("shop:one") == {"user": "ana"}


def test_a_session_has_one_user(r):
    with pytest.raises(ValueError):
        store(r).log_in("")
    token = store(r).log_in("ana")
    for field in ("user", b"user", bytearray(b"user"), memoryview(b"user")):
        with pytest.raises(ValueError, match="its user"):
            store(r).update(token, field, "admin")
    assert store(r).load(token) == {"user": "ana"}


def test_bytes_that_are_not_text_cannot_spoil_a_session(r):
    token = store(r).log_in("ana")
    for field, value in [("photo", b"\xff"), (b"\xff", "photo")]:
        with pytest.raises(ValueError):
            store(r).update(token, field, value)
    assert store(r).update(token, b"visits", 3)
    assert store(r).load(token) == {"user": "ana", "visits": "3"}


@pytest.mark.parametrize("long_first", [True, False])
def test_a_short_session_does_not_cut_a_long_one_short(r, long_first):
    month = 30 * 86_400
    long, short = store(r, idle_seconds=month, lifetime_seconds=month), store(r, idle_seconds=60)
    tokens = {it: it.log_in("ana") for it in ([long, short] if long_first else [short, long])}
    for token in tokens.values():
        assert short.load(token) and short.update(token, "a", "b")
    [brief] = [key for key in r.keys("*") if r.ttl(key) < month - 60]
    r.delete(brief)
    assert long.load(tokens[long]) and not short.load(tokens[short])


@pytest.mark.parametrize(
    "rival", [lambda s, token: s.update(token, "a", "b"), lambda s, token: s.log_in("ana")]
)
def test_no_session_escapes_log_out_everywhere(lab, rival):
    old = {}

    def the_old_session_is_over(run):
        assert "Ana" not in run.results or store(run.r).load(old["token"]) is None

    def a_second_logout_would_find_the_rest(run):
        store(run.r).log_out_everywhere("ana")
        tokens = [token for token in run.results.values() if isinstance(token, str)]
        assert not any(store(run.r).load(token) for token in tokens)

    def every_key_expires(run):
        assert all(run.r.ttl(key) > 0 for key in run.r.scan_iter())

    race = lab.race(
        {
            "Ana": lambda r: store(r).log_out_everywhere("ana"),
            "Phone": lambda r: rival(store(r), old["token"]),
        },
        setup=lambda r: old.update(token=store(r).log_in("ana")),
        rules=[the_old_session_is_over, a_second_logout_would_find_the_rest],
        always=[every_key_expires],
        crashes=True,
        lost_replies=True,
        resends=True,
    )
    assert race.check().status == "passed"
