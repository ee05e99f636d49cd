from tools.diagrams.canvas import Canvas, Talk


def watch() -> Canvas:
    t = Talk("Ana", "Redis", "Bo")
    t.send("Ana", "Redis", "`WATCH`, then `GET`: 1 is left")
    t.send("Bo", "Redis", "`DECR`: Bo takes the last mug")
    t.send("Ana", "Redis", "`MULTI`, `DECR`, `EXEC`")
    t.send("Redis", "Ana", "refused: the key has changed", "warn", reply=True)
    t.send("Ana", "Redis", "`WATCH` again, then `GET`: 0 are left")
    t.note("Ana", "sold out", "good")
    return t


def one_step() -> Canvas:
    c = Canvas(200)
    c.text(24, 80, "Two commands", anchor="start", bold=True)
    c.box(220, 80, "`GET`", "redis", width=120)
    gap = c.box(420, 80, "the gap: Python decides", "bad", width=260, dashed=True)
    c.box(620, 80, "`DECR`", "redis", width=120)
    c.arrow((420, 16), gap, "another buyer can get in", "bad")
    c.text(24, 150, "One script", anchor="start", bold=True)
    c.box(310, 150, "`GET`, Lua decides, `DECR`", "redis", width=300)
    c.box(575, 150, "the other buyer runs next", "good", width=210)
    return c


def lost_reply() -> Canvas:
    t = Talk("Your code", "redis-py", "Redis")
    t.send("Your code", "redis-py", "`decrby(key, 3)`, once")
    t.send("redis-py", "Redis", "`DECRBY`: from 10 to 7")
    t.send("Redis", "redis-py", "the reply is lost", "bad", reply=True, lost=True)
    t.send("redis-py", "Redis", "`DECRBY` again: from 7 to 4", "bad")
    t.send("Redis", "redis-py", "4", reply=True)
    t.send("redis-py", "Your code", "4, and no error", reply=True)
    return t
