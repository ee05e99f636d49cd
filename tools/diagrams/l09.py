from tools.diagrams.canvas import Canvas


def _lanes(*names: str) -> Canvas:
    """Time lines at y = 55, 110, 165 and so on."""
    c = Canvas(55 * len(names) + 65)
    for number, name in enumerate(names, 1):
        c.text(16, 55 * number, name, anchor="start", bold=True)
        c.line((100, 55 * number), (704, 55 * number))
    c.arrow((100, c.height - 22), (660, c.height - 22))
    c.text(670, c.height - 22, "time", anchor="start", size=13)
    return c


def late_release() -> Canvas:
    c = _lanes("Ana", "The lock", "Bo", "Cy")
    c.span(110, 450, 55, "works for longer than her lease")
    c.span(110, 270, 110, "Ana's", "redis")
    c.text(270, 84, "expires", "warn", size=13)
    c.span(300, 450, 110, "Bo's", "redis")
    c.arrow((450, 70), (450, 95), "her `DEL` removes his lock", "bad")
    c.span(300, 640, 165, "works, and believes that he has the lock")
    c.span(490, 690, 110, "Cy's", "redis")
    c.span(490, 690, 220, "works at the same time", "bad")
    return c


def lease_pause_fence() -> Canvas:
    c = _lanes("The lock", "Ana", "The shelf", "Bo")
    c.span(110, 320, 55, "Ana's lease, fence 1", "redis")
    c.text(320, 28, "expires", "warn", size=13)
    c.span(350, 704, 55, "Bo's lease, fence 2", "redis")
    c.span(110, 200, 110, "works")
    c.span(204, 470, 110, "paused", "warn", dashed=True)
    c.span(474, 570, 110, "wakes")
    c.span(140, 378, 165, "highest fence seen: 1")
    c.span(382, 704, 165, "highest fence seen: 2")
    c.span(350, 704, 220, "works")
    c.arrow((150, 125), (150, 150), "read with 1")
    c.arrow((390, 205), (390, 180), "read with 2", "good")
    c.arrow((600, 205), (600, 180), "write with 2", "good")
    c.arrow((520, 125), (520, 140), tone="bad", lost=True)
    c.text(536, 138, "write with 1: refused", "bad", "start", 13)
    return c


def renewal() -> Canvas:
    c = _lanes("Holder", "The lock")
    c.span(110, 470, 55, "works, while a thread renews")
    c.cross(486, 55)
    c.text(486, 32, "dies", "bad", size=13)
    c.span(110, 438, 110, "each renewal starts the TTL again", "redis")
    c.span(442, 640, 110, "one lease, at most", "warn")
    for x in range(176, 441, 66):
        c.arrow((x, 70), (x, 95), tone="redis")
    c.text(640, 84, "expires", "warn", size=13)
    return c
