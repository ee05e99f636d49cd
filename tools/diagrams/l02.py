from tools.diagrams.canvas import Canvas


def time_to_live() -> Canvas:
    c = Canvas(215)
    c.line((560, 35), (560, 195), dashed=True)
    c.text(560, 22, "100 seconds later", size=13)
    c.text(200, 22, "`SET … EX 100`", size=13)
    c.line((200, 35), (200, 195), dashed=True)
    for y, then in [(62, "nothing more"), (115, "then `SET`"), (168, "then `SET … KEEPTTL`")]:
        c.text(20, y, then, anchor="start")
    c.span(200, 560, 62, "ana", "redis")
    c.span(200, 358, 115, "ana", "redis")
    c.span(362, 700, 115, "bo, with no TTL: it stays for ever", "bad")
    c.span(200, 358, 168, "ana", "redis")
    c.span(362, 560, 168, "bo", "good")
    for y in (62, 168):
        c.text(572, y, "the key expires", anchor="start", size=13)
    return c


def scan_pages() -> Canvas:
    c = Canvas(200)
    c.text(20, 42, "`KEYS`", anchor="start")
    c.span(90, 700, 42, "looks at every key, while all other clients wait", "bad")
    c.text(20, 112, "`SCAN`", anchor="start")
    pages = [
        ("no keys", "cursor 48"),
        ("1 key", "cursor 20"),
        ("no keys", "cursor 6"),
        ("no keys", "cursor 0: done"),
    ]
    for n, (found, cursor) in enumerate(pages):
        left = 90 + 170 * n
        c.span(left, left + 100, 112, "a few keys", "redis")
        c.text(left + 50, 155, f"finds {found}\n{cursor}", size=13)
        if n < 3:
            c.span(left + 104, left + 166, 112, "others", "good")
    return c
