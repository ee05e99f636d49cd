from tools.diagrams.canvas import Canvas


def sliding_timeout() -> Canvas:
    c = Canvas(196)

    def x(minute: int) -> int:
        return 110 + 7 * minute

    for y, minute, event in [(34, 0, "Login"), (72, 20, "A visit"), (110, 42, "A visit")]:
        c.line((x(minute), y), (x(minute), 156), dashed=True)
        c.span(x(minute), x(minute + 30), y, "TTL: 30 minutes", "redis")
        c.text(x(minute) - 10, y, event, anchor="end")
    c.cross(x(72) + 16, 110)
    c.text(x(72) + 30, 110, "expires", "bad", "start")
    c.line((x(72), 124), (x(72), 156), dashed=True)
    c.arrow((x(0), 156), (690, 156))
    for minute in (0, 20, 42, 72):
        c.text(x(minute), 174, f"{minute} min", size=13)
    return c


def positions_and_cursors() -> Canvas:
    c = Canvas(216)
    rows = [
        (40, "Page 1", "654321", "ggg...", "positions 0 to 2", ""),
        (128, "Page 2, by position", "7654321", "...bgg.", "positions 3 to 5: 4 again", "bad"),
        (176, "Page 2, by cursor", "7654321", "....ggg", "the ids below 4", "good"),
    ]
    tones = {"g": "good", "b": "bad", ".": "plain"}
    for y, label, posts, marks, note, tone in rows:
        c.text(160, y, label, anchor="end")
        boxes = c.cells(176, y, list(posts), [tones[mark] for mark in marks], width=44)
        page = [box for box, mark in zip(boxes, marks, strict=True) if mark != "."]
        c.line((page[0].x - 21, y + 21), (page[-1].x + 21, y + 21), "plain")
        c.text(500, y, note, tone, "start")
    c.text(176, 90, "Post 7 arrives, and moves every post along.", "warn", "start")
    return c


def the_index_decides() -> Canvas:
    c = Canvas(200)
    index = c.box(120, 68, "Ana's index\nlaptop, phone", "redis", width=160)
    for y, device, tone, note in [
        (38, "laptop", "good", "listed, so it counts"),
        (98, "phone", "good", "listed, so it counts"),
        (162, "old tablet", "bad", "not listed: logged out"),
    ]:
        session = c.box(410, y, f"session: {device}", tone, width=170, dashed=tone == "bad")
        c.text(512, y, note, tone, "start")
        if tone == "good":
            c.arrow(index, (session.x - 89, y))
    c.text(120, 132, "One `DEL` here\nends them all.")
    return c
