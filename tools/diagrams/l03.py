from tools.diagrams.canvas import Canvas


def five_structures() -> Canvas:
    c = Canvas(290)
    for y, name, meaning in [
        (35, "String", "one value"),
        (90, "Hash", "a value for each field"),
        (145, "List", "in order of arrival"),
        (200, "Set", "no order, no repeats"),
        (255, "Sorted set", "by score, no repeats"),
    ]:
        c.text(20, y, name, anchor="start", bold=True)
        c.text(515, y, meaning, anchor="start")
    c.cells(115, 35, ['`"5"`'], width=60)
    c.cells(115, 90, ["`name` → Blue mug", "`price` → 850"], width=190)
    c.cells(165, 145, ["order-7", "order-8", "order-9"], width=93)
    c.arrow((161, 145), (118, 145))
    c.arrow((493, 145), (448, 145))
    c.box(305, 200, tone="redis", width=378, height=38)
    for x, y, member in [(190, 195, "cy"), (290, 206, "ana"), (410, 198, "bo")]:
        c.text(x, y, member)
    c.cells(115, 255, ["spoon: 3", "tray: 12", "teapot: 31", "mug: 40"], width=95)
    return c


def round_trips() -> Canvas:
    c = Canvas(270)
    for left, title in [(70, "3 commands, 3 round trips"), (440, "A pipeline: 1 round trip")]:
        c.text(left + 105, 22, title, bold=True)
        for x, name, tone in [(left, "Python", "plain"), (left + 210, "Redis", "redis")]:
            c.line((x, 70), (x, 255))
            c.box(x, 58, name, tone, height=30)
    for y in (100, 153, 206):
        c.arrow((70, y), (280, y + 12), "`HGET`")
        c.arrow((280, y + 18), (70, y + 30), dashed=True)
    c.arrow((440, 100), (650, 112))
    c.text(545, 89, "`HGET HGET HGET`", size=13)
    c.arrow((650, 118), (440, 130), dashed=True)
    c.text(545, 145, "3 replies", size=13)
    return c


def pool() -> Canvas:
    c = Canvas(215)
    c.box(360, 82, width=230, height=130, dashed=True)
    c.text(360, 34, "A pool of 2 connections", bold=True)
    server = c.box(635, 92, "Redis", "redis", width=110, height=84)
    for number, y in [(1, 70), (2, 114)]:
        connection = c.box(360, y, "in use", "warn", width=190, height=32)
        c.arrow(c.box(80, y, f"Thread {number}", height=32), connection, "borrows")
        c.arrow(connection, (server.x - 58, y))
    c.arrow(c.box(80, 182, "Thread 3", height=32), (245, 182), tone="bad", lost=True)
    c.text(262, 182, "none is free: it gets an error, or it waits", "bad", "start")
    return c
