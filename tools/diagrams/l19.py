from tools.diagrams.canvas import Canvas


def no_gap() -> Canvas:
    c = Canvas(260)
    c.text(20, 24, "On fakeredis", anchor="start", bold=True)
    c.text(20, 148, "With a real server", anchor="start", bold=True)
    for y, who in [(58, "Ana"), (94, "Bo"), (182, "Ana"), (218, "Bo")]:
        c.text(20, y, who, anchor="start")
    for left, y, stock in [(70, 58, 5), (250, 94, 4)]:
        c.span(left, left + 86, y, "`GET`", "redis")
        c.span(left + 90, left + 176, y, f"`SET` {stock - 1}", "good")
    for left, y, tone in [(70, 182, "good"), (160, 218, "bad")]:
        c.span(left, left + 86, y, "`GET`", "redis")
        c.span(left + 90, left + 266, y, "waits for the reply", "warn", dashed=True)
        c.span(left + 270, left + 356, y, "`SET` 4", tone)
    c.text(550, 76, "Ana read 5,\nand Bo read 4", "good", anchor="start")
    c.text(550, 200, "Both read 5", "bad", anchor="start")
    return c


def redirected() -> Canvas:
    c = Canvas(200)
    module = c.box(100, 60, "`shop.buy`, with\nits own client", width=150)
    scheduler = c.box(370, 60, "The scheduler:\none step at a time", width=160)
    scratch = c.box(615, 60, "A scratch server,\nfilled by `setup`", "redis", width=160)
    named = c.box(615, 150, "The server that\nthe client names", "redis", width=160)
    c.arrow(module, scheduler, "in a race")
    c.arrow(scheduler, scratch)
    c.line((100, 90), (100, 150), "plain", dashed=True)
    c.arrow((100, 150), named, "only outside a race", dashed=True)
    return c
