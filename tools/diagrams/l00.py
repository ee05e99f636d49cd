from tools.diagrams.canvas import Canvas, Talk


def one_server() -> Canvas:
    c = Canvas(170)
    server = c.box(560, 85, tone="redis", width=260, height=130)
    c.text(560, 40, "Redis", "redis", bold=True)
    for y, text in [(78, '`shop:stock:mug`  →  `"1"`'), (120, '`shop:stock:pot`  →  `"12"`')]:
        c.box(560, y, text, width=230, height=32)
    for y, who, command in [
        (50, "This notebook", "`SET shop:stock:mug 1`"),
        (120, "A web server", "`GET shop:stock:mug`"),
    ]:
        c.arrow(c.box(100, y, who, width=130), (server.x - 133, y), command)
    return c


def the_gap() -> Canvas:
    t = Talk("Ana", "Redis", "Bo")
    t.send("Redis", "Ana", "`GET`: 1 is left", reply=True)
    t.send("Redis", "Bo", "`GET`: 1 is left, as Ana has not written", "bad", reply=True)
    t.send("Ana", "Redis", "`SET` 0, and Ana has the mug")
    t.send("Bo", "Redis", "`SET` 0, and Bo has it too", "bad")
    t.note("Redis", "2 sold, but there was 1", "bad")
    return t
