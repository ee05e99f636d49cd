from tools.diagrams.canvas import Canvas, Talk


def snapshot_and_log() -> Canvas:
    c = Canvas(200)
    for y, name in [(65, "In memory"), (115, "Snapshot only"), (165, "With the AOF")]:
        c.text(130, y, name, anchor="end")
    for x, name, tone in [(430, "snapshot", "redis"), (600, "`kill -9`", "bad")]:
        c.text(x, 22, name, tone)
        c.line((x, 36), (x, 186), tone, dashed=True)
    c.span(145, 426, 65, "100 orders", "redis")
    c.span(434, 596, 65, "50 more", "redis")
    c.span(145, 426, 115, "on disk", "good")
    c.span(434, 596, 115, "lost", "bad", dashed=True)
    c.span(145, 596, 165, "each write goes to a log on disk", "good")
    c.text(615, 115, "100 return", "bad", "start")
    c.text(615, 165, "150 return", "good", "start")
    return c


def failover() -> Canvas:
    t = Talk("Ana", "Redis primary", "Redis replica", "Bo")
    t.send("Ana", "Redis primary", "take the lock")
    t.send("Redis primary", "Ana", "OK", reply=True)
    t.send("Redis primary", "Redis replica", "the copy is lost", "bad", lost=True)
    t.note("Redis primary", "dies", "bad")
    t.note("Redis replica", "Sentinels make it the primary", "warn")
    t.send("Bo", "Redis replica", "take the lock")
    t.send("Redis replica", "Bo", "OK: two holders", "bad", reply=True)
    return t


def slots() -> Canvas:
    c = Canvas(215)
    for node, slots in enumerate(["0 to 5460", "5461 to 10921", "10922 to 16383"]):
        c.box(136 + 224 * node, 165, f"Node {node + 1}\nslots {slots}", "redis", 220, 60)
    for key, x, slot in [("spoon", 156, 3164), ("teapot", 400, 11174), ("mug", 600, 12622)]:
        place = 24 + 672 * slot / 16384
        box = c.box(x, 38, f"`shop:stock:{key}`")
        c.arrow((x, box.y + 21), (place, 128))
        c.dot(place, 135)
        side, anchor = (-18, "end") if key == "teapot" else (14, "start")
        c.text((x + place) / 2 + side, 95, f"slot {slot}", anchor=anchor, size=13)
    return c
