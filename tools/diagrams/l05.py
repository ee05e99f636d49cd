from tools.diagrams.canvas import Canvas


def journey() -> Canvas:
    c = Canvas(220)
    c.box(265, 65, tone="redis", width=500, height=100)
    c.text(30, 32, "Redis", "redis", anchor="start", bold=True)
    key = c.box(90, 75, "a key expires", width=120)
    flags = c.box(260, 75, "the flags", width=120)
    channel = c.box(430, 75, "a channel", width=120)
    listener = c.box(625, 75, "every listener", "good", width=130)
    for start, end in [(key, flags), (flags, channel), (channel, listener)]:
        c.arrow(start, end)
    for place, why in [
        (flags, "lost if its flags\nare off"),
        (channel, "lost if you subscribed\nto another channel"),
        (listener, "lost if the listener\nis away"),
    ]:
        c.arrow(place, (place.x, 148), tone="bad", dashed=True, lost=True)
        c.text(place.x, 184, why, "bad")
    return c


def two_channels() -> Canvas:
    c = Canvas(190)
    command = c.box(100, 105, "`SET shop:stock:mug 5`", width=175)
    c.text(390, 22, "The channel", bold=True)
    c.text(630, 22, "Its message", bold=True)
    for y, channel, message in [
        (66, "named after the key\n`__keyspace@0__:shop:stock:mug`", "the event\n`set`"),
        (144, "named after the event\n`__keyevent@0__:set`", "the key\n`shop:stock:mug`"),
    ]:
        c.arrow((command.x + 91, (command.y * 4 + y) / 5), (256, y))
        c.arrow(c.box(390, y, channel, "redis", width=260), c.box(630, y, message, width=140))
    return c


def timer_key() -> Canvas:
    c = Canvas(220)
    c.line((470, 40), (470, 205), "warn", dashed=True)
    c.text(470, 24, "the `expired` event", "warn")
    c.text(24, 70, "One key", anchor="start", bold=True)
    c.span(120, 462, 70, "the basket, with a TTL", "redis")
    c.text(490, 70, "`GET` finds nothing", "bad", anchor="start")
    c.line((24, 106), (696, 106))
    c.text(24, 160, "Two keys", anchor="start", bold=True)
    c.span(120, 462, 142, "an empty timer, with a TTL", "redis")
    c.span(120, 696, 178, tone="redis")
    c.text(291, 178, "the basket, with no TTL")
    c.text(490, 178, "`GET` finds 2 mugs", "good", anchor="start")
    return c
