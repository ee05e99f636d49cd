from tools.diagrams.canvas import Canvas


def window_edge() -> Canvas:
    c = Canvas(165)
    c.span(30, 358, 36, "one window: 10 allowed", "redis")
    c.span(362, 690, 36, "the next window: 10 allowed", "redis")
    for x in [38, *range(244, 350, 13), *range(372, 490, 13)]:
        c.dot(x, 76)
    c.text(30, 100, "Ana's first try", anchor="start", size=13)
    c.line((360, 54), (360, 88), "plain", dashed=True)
    c.line((238, 96), (495, 96), "bad")
    c.box(368, 128, "19 tries in two seconds", "bad")
    return c


def sliding_log() -> Canvas:
    def x(second: int) -> int:
        return 40 + 9 * second

    c = Canvas(135)
    c.span(x(10), x(70), 34, "the last 60 seconds: 2 calls count", "redis")
    c.arrow((x(0) - 10, 90), (x(70) + 30, 90))
    for second, text in [(10, "10 s"), (70, "now, 70 s")]:
        c.line((x(second), 52), (x(second), 100), "redis", dashed=True)
        c.text(x(second), 114, text, "redis", size=13)
    for second, name in [(5, "first"), (30, "second"), (65, "third")]:
        c.dot(x(second), 90, "redis" if second > 10 else "plain")
        c.text(x(second), 70, f"`{name}`")
    c.text(x(4), 34, "dropped")
    return c


def three_limiters() -> Canvas:
    c = Canvas(290)
    for y, name, how in [
        (40, "Fixed window", "forgets all at once"),
        (120, "Sliding log", "forgets call by call"),
        (215, "Token bucket", "refills steadily"),
    ]:
        c.text(18, y - 9, name, anchor="start", bold=True)
        c.text(18, y + 11, how, anchor="start", size=13)
    for start in (170, 346, 522):
        c.span(start, start + 172, 40, "count from 0", "redis")
    c.span(300, 472, 104, "a little earlier", dashed=True)
    c.span(380, 552, 136, "the window now", "redis")
    c.arrow((560, 136), (620, 136), tone="redis")
    for y, text in [(185, "full"), (245, "empty")]:
        c.line((215, y), (694, y), dashed=True)
        c.text(207, y, text, anchor="end", size=13)
    tokens = [(215, 185), (290, 185), (305, 245), (477, 185), (694, 185)]
    for start, end in zip(tokens, tokens[1:], strict=False):
        c.line(start, end, "redis")
    c.text(300, 264, "a burst spends them", size=13)
    c.text(490, 220, "tokens come back", size=13)
    return c
