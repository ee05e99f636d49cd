from tools.diagrams.canvas import Canvas


def positions_and_ranks() -> Canvas:
    c = Canvas(196)
    rows = [
        (36, "The board, from the top", ["Ana: 90", "Cy: 80", "Bo: 80", "Di: 70"], ["redis"] * 4),
        (78, "Position, from `ZREVRANK`", ["0", "1", "2", "3"], ["plain", "bad", "bad", "plain"]),
        (120, "Scores that are higher", ["0", "1", "1", "3"], ["plain"] * 4),
        (162, "Rank", ["1", "2", "2", "4"], ["plain", "good", "good", "plain"]),
    ]
    for y, label, texts, tones in rows:
        c.text(200, y, label, anchor="end")
        c.cells(216, y, texts, tones, width=92)
    c.text(598, 78, "splits the tie", "bad", "start")
    c.text(598, 162, "shares it", "good", "start")
    return c


def digits_of_a_score() -> Canvas:
    c = Canvas(216)

    def score(y: int, title: str, points: str, time: str, clock: str, lost: int) -> None:
        digits = points + time
        left = 130
        tones = ["redis"] * len(points) + ["plain"] * (len(time) - lost) + ["bad"] * lost
        boxes = c.cells(left, y, list(digits), tones, width=26)
        c.text(20, y, title, anchor="start")
        c.text(left + 13 * len(points), y - 30, "points", "redis")
        c.text(left + 26 * len(points) + 13 * len(time), y - 30, clock)
        verdict, tone = ("rounded", "bad") if lost else ("exact", "good")
        c.text(boxes[-1].x + 26, y, verdict, tone, "start")

    score(64, "17 digits", "80", "998267118399999", "time, counted from 1970", lost=2)
    score(168, "15 digits", "00080", "9999994999", "time, from the start of the quiz", lost=0)
    return c


def a_key_for_each_week() -> Canvas:
    c = Canvas(200)
    union = c.box(360, 100, "`ZUNIONSTORE`")
    for y, text in [
        (52, "last week's key\nmug: 5, teapot: 2"),
        (148, "this week's key\nmug: 3, kettle: 4"),
    ]:
        c.arrow(c.box(115, y, text, "redis", width=170), union)
    total = "a third key: the sum\nmug: 8, kettle: 4,\nteapot: 2"
    c.arrow(union, c.box(605, 100, total, "good", width=170))
    return c
