from tools.diagrams.canvas import Canvas


def keys_and_scan() -> Canvas:
    c = Canvas(215)
    c.text(250, 22, "a customer sends `GET`")
    c.line((250, 36), (250, 200), dashed=True)
    c.text(100, 70, "With `KEYS`", anchor="end")
    c.span(115, 560, 70, "`KEYS` looks at every key", "bad")
    c.span(564, 614, 70, "`GET`", "good")
    c.arrow((250, 98), (562, 98), tone="bad")
    c.text(405, 113, "waits, and is not in the slow log", "bad", size=13)
    c.text(100, 160, "With `SCAN`", anchor="end")
    for start in (115, 195, 329, 409, 489, 569):
        c.span(start, start + 76, 160, "`SCAN`", "redis")
    c.span(275, 325, 160, "`GET`", "good")
    c.arrow((250, 188), (275, 188), tone="good")
    c.text(285, 188, "waits for one page", "good", "start", size=13)
    return c


def which_file() -> Canvas:
    c = Canvas(190)
    start = c.box(85, 95, "Redis starts", "redis")
    dump = c.box(370, 45, "reads `dump.rdb`", "redis", 160)
    log = c.box(370, 145, "reads only the AOF", "redis", 160)
    c.arrow(start, (287, 45))
    c.arrow(start, (287, 145))
    c.text(190, 40, "`appendonly no`", size=13)
    c.text(190, 150, "`appendonly yes`", size=13)
    c.arrow(dump, c.box(620, 45, "every key is back", "good", 160))
    c.arrow(log, c.box(620, 145, "starts empty", "bad", 160), "finds none")
    return c


def del_and_unlink() -> Canvas:
    c = Canvas(190)
    c.text(20, 40, "`DEL`", anchor="start", bold=True)
    c.text(20, 105, "`UNLINK`", anchor="start", bold=True)
    for y, name in [(40, "main thread"), (105, "main thread"), (150, "another thread")]:
        c.text(200, y, name, anchor="end", size=13)
    for y in (40, 105):
        c.span(215, 335, y, "drops the name", "redis")
    c.span(339, 570, 40, "frees 200,000 members", "bad")
    c.span(574, 700, 40, "serves others", "good")
    c.span(339, 700, 105, "serves others", "good")
    c.span(339, 570, 150, "frees 200,000 members", "redis")
    c.line((20, 72), (700, 72))
    return c
