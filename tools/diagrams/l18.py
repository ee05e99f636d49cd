from tools.diagrams.canvas import Canvas, Talk


def one_thread() -> Canvas:
    c = Canvas(270)
    c.text(20, 24, "With a blocking call", anchor="start", bold=True)
    c.text(20, 154, "With await", anchor="start", bold=True)
    for y, who in [(58, "Ana"), (94, "Bo"), (188, "Ana"), (224, "Bo")]:
        c.text(20, y, who, anchor="start")
    c.span(70, 500, 58, "`BLPOP` keeps the thread for a second", "bad")
    c.span(504, 600, 58, "gets None", "bad")
    c.span(70, 600, 94, "cannot start", "warn", dashed=True)
    c.span(604, 700, 94, "`RPUSH`", "redis")
    c.span(70, 166, 188, "`BLPOP`", "redis")
    c.span(170, 330, 188, "waits at `await`", "warn", dashed=True)
    c.span(334, 450, 188, 'gets "paid"', "good")
    c.span(170, 266, 224, "`RPUSH`", "redis")
    c.arrow((560, 248), (700, 248), "time")
    return c


def every_await() -> Canvas:
    t = Talk("Ana's task", "Redis", "Bo's task")
    t.send("Ana's task", "Redis", "`await GET`: the loop turns to Bo")
    t.send("Bo's task", "Redis", "`await GET`: the loop is free again")
    t.send("Redis", "Ana's task", "1 is left", reply=True)
    t.send("Redis", "Bo's task", "1 is left", "bad", reply=True)
    t.send("Ana's task", "Redis", "`await SET` 0")
    t.send("Bo's task", "Redis", "`await SET` 0", "bad")
    t.note("Redis", "2 sold, on one thread", "bad")
    return t


def cancelled() -> Canvas:
    c = Canvas(260)
    for top, title in [(24, "`except Exception`"), (148, "`finally`")]:
        c.text(20, top, title, anchor="start", bold=True)
        c.text(20, top + 36, "Task", anchor="start")
        c.text(20, top + 72, "Lock", anchor="start")
        c.span(70, 290, top + 36, "`await card_check()`")
        c.cross(304, top + 36)
        c.text(304, top + 10, "cancelled", "bad", size=13)
    c.span(320, 500, 60, "the block is skipped", "bad", dashed=True)
    c.span(70, 700, 96, "still held, until the lease ends", "bad")
    c.span(320, 440, 184, "releases it", "good")
    c.span(70, 440, 220, "held", "redis")
    c.span(444, 700, 220, "free for the next buyer", "good", dashed=True)
    return c
