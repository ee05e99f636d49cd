from tools.diagrams.canvas import Canvas


def three_ways() -> Canvas:
    c = Canvas(200)
    for y, name, left, command, outcome, tone in [
        (42, "Pub/sub", [], "at once", "lost, if nobody listens", "bad"),
        (102, "List", ["1003", "1002", ""], "moved", "lost, if the worker dies", "bad"),
        (162, "Stream", ["1003", "1002", "1001"], "copied", "still in Redis", "good"),
    ]:
        c.text(20, y, name, anchor="start", bold=True)
        if left:
            c.cells(100, y, left, ["redis" if job else "plain" for job in left], width=56)
        else:
            c.box(184, y, "stores nothing", width=166, height=30, dashed=True)
        c.arrow((274, y), c.box(440, y, "Worker: 1001", height=30), command)
        c.text(516, y, outcome, tone, "start")
    return c


def consumer_group() -> Canvas:
    c = Canvas(286)
    c.text(20, 143, "The stream", "redis", "start", bold=True)
    entries = c.cells(170, 143, ["1-0", "2-0", "3-0", "4-0", "5-0"], width=100)
    c.text(20, 44, "Group: packers", anchor="start", bold=True)
    for entry, worker in zip(entries, ["Ana", "Bo", "Ana"], strict=False):
        c.arrow(entry, c.box(entry.x, 44, worker, width=70))
    c.text(20, 242, "Group: mailers", anchor="start", bold=True)
    c.arrow(entries[0], c.box(entries[0].x, 242, "Di", width=70))
    for x, start, end, y in [(470, 26, 124, 80), (270, 162, 260, 206)]:
        c.line((x, start), (x, end), "warn", dashed=True)
        c.text(x + 10, y, "bookmark: `>` reads from here", "warn", "start")
    return c


def life_of_an_entry() -> Canvas:
    c = Canvas(176)
    unread, done = c.box(80, 44, "unread", width=90), c.box(640, 44, "done", "good", width=90)
    pending = c.box(350, 44, "pending, with Ana", "warn", width=150)
    claimed = c.box(350, 136, "pending, with Bo", "warn", width=150)
    c.arrow(unread, pending, "`XREADGROUP`")
    c.arrow(pending, done, "`XACK`")
    c.arrow(pending, claimed)
    c.text(338, 90, "idle for too long: `XAUTOCLAIM`", anchor="end", size=13)
    c.arrow((428, 136), (600, 66))
    c.text(540, 112, "`XACK`", size=13)
    return c
