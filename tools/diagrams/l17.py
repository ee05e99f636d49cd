from tools.diagrams.canvas import Canvas


def five_stages() -> Canvas:
    c = Canvas(235)
    click = c.box(55, 118, "A click")
    admitted = c.box(190, 118, "admitted")
    held = c.box(375, 118, "held:\ngoods, coupon\nand a timer", "warn")
    sold = c.box(640, 50, "sold:\nboard, receipt", "good", 130)
    released = c.box(640, 185, "released:\nall goes back", "redis", 130)
    c.arrow(click, admitted, "`admit`")
    c.arrow(admitted, held, "`place`")
    c.arrow(held, sold)
    c.arrow(held, released)
    c.text(490, 55, "the bank calls\n`pay`", size=13)
    c.text(475, 188, "time is up:\n`sweep` calls `cancel`", size=13)
    c.text(640, 118, "one, never both", size=13)
    return c


def one_step_decides() -> Canvas:
    c = Canvas(215)
    for x, name in [(215, "1. Decide"), (400, "2. Count"), (585, "3. Tell")]:
        c.text(x, 26, name, bold=True)
    for y, name in [(75, "First call"), (165, "Next call")]:
        c.text(25, y, name, anchor="start")
    first = c.box(215, 75, "`confirm`\nheld becomes sold", "good", 150)
    c.arrow(first, (335, 75), tone="bad", lost=True)
    c.text(352, 75, "the worker dies", "bad", "start")
    again = c.box(215, 165, "`confirm`\nTrue again", "redis", 150)
    board = c.box(400, 165, "the board\nonce for this id", "good", 140)
    receipt = c.box(585, 165, "the receipt\nonce for this id", "good", 140)
    c.arrow(again, board)
    c.arrow(board, receipt)
    return c


def a_timer_comes_back() -> Canvas:
    c = Canvas(205)
    for y, name in [(65, "Sweeper 1"), (115, "The timer"), (165, "Sweeper 2")]:
        c.text(100, y, name, anchor="end")
    for x, name in [(230, "the deadline"), (450, "30 s later")]:
        c.text(x, 22, name)
        c.line((x, 36), (x, 190), dashed=True)
    c.span(115, 226, 115, "waiting", "redis")
    c.span(234, 446, 115, "leased: hidden from others", "warn")
    c.span(454, 620, 115, "leased again", "warn")
    c.text(632, 115, "removed", "good", "start")
    c.span(234, 320, 65, "claims it")
    c.cross(340, 65)
    c.text(356, 65, "dies", "bad", "start")
    c.span(454, 620, 165, "claims it, and cancels", "good")
    return c
