from tools.diagrams.canvas import Canvas


def order_life() -> Canvas:
    c = Canvas(190)
    unpaid = c.box(135, 95, "`unpaid`\nmugs and coupon are reserved", "warn", width=230)
    paid = c.box(595, 47, "`paid`\nthe mugs are sold", "good", width=210)
    cancelled = c.box(595, 143, "`cancelled`\nmugs and coupon go back", width=210)
    c.arrow(unpaid, paid)
    c.arrow(unpaid, cancelled)
    c.text(365, 46, "the payment comes first", size=13)
    c.text(365, 144, "the deadline comes first", size=13)
    c.text(595, 95, "one or the other, never both", size=13)
    return c


def job_life() -> Canvas:
    c = Canvas(230)
    c.box(240, 115, tone="redis", width=450, height=200)
    c.text(30, 34, "In the sorted set", "redis", anchor="start", bold=True)
    due = c.box(100, 115, "due\nscore ≤ now", width=130)
    leased = c.box(380, 115, "leased\nscore > now", "warn", width=130)
    c.arrow(due, leased, "claim", bend=24)
    c.arrow(leased, due, "the lease ends", bend=24)
    c.arrow(leased, c.box(655, 70, "done", "good", width=90))
    c.arrow(leased, c.box(655, 160, "dead", "bad", width=90))
    c.text(530, 68, "acknowledge", size=13)
    c.text(530, 170, "too many\nattempts", size=13)
    return c


def finding_what_is_due() -> Canvas:
    c = Canvas(196)
    for y, title, due, seen, label in [
        (40, "Keys with\na TTL", (2, 7, 11, 14), 4, "Redis looks at a few, and finds 1"),
        (130, "A sorted\nset", (0, 1, 2, 3), 0, "one poll finds all 4"),
    ]:
        c.text(24, y, title, anchor="start", bold=True)
        left = 118 + 36 * seen
        texts = ["due" if place in due else "" for place in range(16)]
        c.cells(118, y, texts, ["warn" if text else "plain" for text in texts], width=36)
        c.line((left + 1, y + 27), (left + 143, y + 27), "good")
        for x in (left + 1, left + 143):
            c.line((x, y + 20), (x, y + 27), "good")
        c.text(left, y + 42, label, "good", anchor="start", size=13)
    return c
