from tools.diagrams.canvas import Canvas


def _bits(c: Canvas, left: float, y: float, bits: str, width: float, tone: str = "redis") -> None:
    c.cells(left, y, bits, [tone if bit == "1" else "plain" for bit in bits], width)


def days_in_bytes() -> Canvas:
    c = Canvas(165)
    c.text(14, 66, "offset", anchor="start", size=13)
    for left, byte, bits in [(66, 0, "00100000"), (270, 1, "00000000"), (510, 10, "00000100")]:
        _bits(c, left, 95, bits, 24)
        for place in range(8):
            c.text(left + 12 + 24 * place, 66, str(8 * byte + place), size=12)
        c.line((left + 1, 120), (left + 191, 120), "plain")
        c.text(left + 96, 138, f"byte {byte}")
    c.text(486, 92, "…")
    for x, day in [(126, "3 January"), (642, "26 March")]:
        c.text(x, 20, day, "redis", bold=True)
        c.arrow((x, 32), (x, 54), tone="redis")
    return c


def whose_midnight() -> Canvas:
    c = Canvas(175)
    c.text(400, 22, "one sign-in", "redis", bold=True)
    for y, city, midnight in [(80, "London", 490), (135, "Tokyo", 290)]:
        c.text(18, y, city, anchor="start")
        c.span(90, midnight - 2, y)
        c.span(midnight + 2, 700, y, tone="warn")
        c.text(100, y, "31 December 2024", anchor="start")
        c.text(690, y, "1 January 2025", anchor="end")
    c.line((400, 36), (400, 160), "redis", dashed=True)
    for y, time in [(80, "20:00"), (135, "05:00")]:
        c.dot(400, y)
        c.text(412, y, time, "redis", "start")
    return c


def and_or() -> Canvas:
    c = Canvas(235)
    c.text(150, 24, "user id", anchor="end", size=13)
    for user in range(8):
        c.text(190 + 40 * user, 24, str(user), size=13)
    for y, name, bits, tone, meaning in [
        (56, "Monday's key", "01101001", "redis", ""),
        (94, "Tuesday's key", "00111000", "redis", ""),
        (156, "`BITOP AND`", "00101000", "good", "came on both days"),
        (198, "`BITOP OR`", "01111001", "good", "came on either day"),
    ]:
        c.text(150, y, name, anchor="end")
        _bits(c, 170, y, bits, 40, tone)
        if meaning:
            c.text(508, y, meaning, anchor="start")
    c.line((170, 125), (490, 125), "plain")
    return c
