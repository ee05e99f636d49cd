from tools.diagrams.canvas import Canvas, Talk


def check_then_take() -> Canvas:
    c = Canvas(220)
    c.box(300, 80, tone="redis", width=440, height=125)
    c.text(300, 36, "One script, so one step", "redis", bold=True)
    check = c.box(190, 95, "Loop 1 only reads:\nwhat is short?", width=160)
    take = c.box(420, 95, "Loop 2 writes:\n`DECRBY` each line", width=160)
    c.text(16, 80, "cart", anchor="start")
    c.arrow((16, 95), check)
    c.arrow(check, take, "nothing")
    c.arrow(take, c.box(630, 95, "all is taken:\nreturns `[]`", "good", width=130))
    refused = c.box(190, 188, "nothing is taken: returns the short keys", "warn")
    c.arrow(check, refused)
    c.text(200, 156, "something", anchor="start", size=13)
    return c


def sent_twice() -> Canvas:
    t = Talk("redis-py", "Redis")
    t.send("redis-py", "Redis", "the script: take 3 mugs")
    t.note("Redis", "10 becomes 7", "redis")
    t.send("Redis", "redis-py", "the reply is lost", "bad", reply=True, lost=True)
    t.send("redis-py", "Redis", "the same script, sent again")
    t.note("Redis", "7 becomes 4", "bad")
    return t


def three_counts() -> Canvas:
    c = Canvas(175)
    available = c.box(220, 85, "available", "redis", width=110)
    held = c.box(435, 85, "held", "warn", width=110)
    c.arrow((20, 85), available, "`receive`")
    c.arrow(available, held, "`reserve`", bend=25)
    c.arrow(held, available, "`release`\n(cancelled)", bend=25)
    c.arrow(held, c.box(645, 85, "sold", "good", width=110), "`confirm`\n(paid)")
    return c
