from tools.diagrams.canvas import Canvas, Talk


def queued_write() -> Canvas:
    t = Talk("Request 1", "Redis", "Request 2")
    t.send("Redis", "Request 1", "`EXISTS`: no key", reply=True)
    t.send("Request 1", "Redis", "`MULTI`, `SET`")
    t.note("Redis", "the `SET` is only queued", "warn")
    t.send("Redis", "Request 2", "`EXISTS`: still no key", "bad", reply=True)
    t.note("Request 2", "opens an account", "bad")
    t.height -= 38  # the two happen side by side
    t.note("Request 1", "opens an account")
    t.send("Request 1", "Redis", "`EXEC`: the key appears, too late")
    return t


def lost_ttl() -> Canvas:
    c = Canvas(230)
    c.text(20, 72, "Key first,\nthen its TTL", anchor="start", bold=True)
    c.span(160, 700, 72, "the key has no TTL, and stays for ever", "bad")
    c.text(160, 38, "`INCR`")
    c.cross(215, 38)
    c.text(230, 38, "dies before `EXPIRE`", "bad", "start")
    c.text(600, 38, "a later click is refused", "bad")
    c.text(20, 158, "Both in\none step", anchor="start", bold=True)
    c.span(160, 440, 158, "the key expires after 60 s", "redis")
    c.text(160, 124, "write")
    c.cross(215, 124)
    c.text(230, 124, "dies", "bad", "start")
    c.text(600, 124, "a later click wins", "good")
    c.span(600, 700, 158, "a new key", "redis")
    c.arrow((160, 204), (660, 204))
    c.text(670, 204, "time", anchor="start", size=13)
    return c


def three_states() -> Canvas:
    c = Canvas(215)
    missing = c.box(90, 95, "missing", width=110, dashed=True)
    pending = c.box(360, 95, "pending", "warn", width=110)
    done = c.box(630, 95, "done", "good", width=110)
    c.arrow(missing, pending, "a caller begins")
    c.arrow(pending, done, "the work succeeds")
    c.line((360, 74), (360, 42), "bad")
    c.line((360, 42), (90, 42), "bad")
    c.arrow((90, 42), missing, tone="bad")
    c.text(225, 28, "the work fails, or the lease expires", "bad", size=13)
    for x, text in [
        (90, "marks it pending,\nand does the work"),
        (360, "is told to\nask again later"),
        (630, "gets the\nstored result"),
    ]:
        c.text(x, 146, "A caller who finds this", "plain", size=13)
        c.text(x, 176, text)
    return c
