from tools.diagrams.canvas import Canvas, Talk


def miss_and_hit() -> Canvas:
    t = Talk("Redis", "Your code", "Database")
    t.send("Redis", "Your code", "`GET`: nothing. A miss", "warn", reply=True)
    t.send("Database", "Your code", "`SELECT`: York", reply=True)
    t.send("Your code", "Redis", "`SET` York, with a TTL")
    t.note("Your code", "the next read")
    t.send("Redis", "Your code", "`GET`: York. A hit", "good", reply=True)
    return t


def stampede() -> Canvas:
    c = Canvas(205)
    c.text(240, 28, "it expires")
    c.text(510, 28, "the first load ends")
    c.text(18, 60, "The key", anchor="start")
    c.span(100, 238, 60, "cached", "redis")
    c.span(242, 508, 60, "missing", "warn", dashed=True)
    c.span(512, 700, 60, "cached again", "redis")
    c.text(18, 110, "Reads", anchor="start")
    for x in range(120, 700, 30):
        is_a_miss = 240 < x < 510
        c.dot(x, 110, "bad" if is_a_miss else "good")
        if is_a_miss:
            c.arrow((x, 120), (x, 156), tone="bad")
    for x in (170, 606):
        c.text(x, 134, "hits", "good")
    c.span(242, 508, 174, "Database: a query for each miss", "bad")
    return c


def marker() -> Canvas:
    t = Talk("Ana reads", "Redis", "Others")
    t.send("Ana reads", "Redis", "`SET` her marker, with `NX`")
    t.note("Ana reads", "loads York")
    t.send("Redis", "Others", "a reader sees the marker, and waits", "warn", reply=True)
    t.send("Others", "Redis", "a writer saves Hull, and sends `DEL`")
    t.note("Redis", "the marker is gone", "redis")
    t.send("Ana reads", "Redis", "store York, if the marker is mine")
    t.note("Redis", "York is not stored", "good")
    return t
