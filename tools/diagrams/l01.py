from tools.diagrams.canvas import Canvas


def two_servers() -> Canvas:
    c = Canvas(160)
    for y, command, port, server, tone in [
        (45, "`redis-cli`", "port 6379", "The system's service\nno password", "warn"),
        (
            115,
            "`redis-cli -p 6390`",
            "port 6390",
            "Your server, from `shop.conf`\nwith a password",
            "redis",
        ),
    ]:
        client = c.box(125, y, command, width=190)
        c.arrow(client, c.box(565, y, server, tone, width=250), port)
    return c


def three_doors() -> Canvas:
    c = Canvas(205)
    before = c.box(55, 55, "A client")
    for x, door, refusal in [
        (200, "`bind`\nCan it reach us?", "connection refused"),
        (372, "`requirepass`\nHas it logged in?", "`NOAUTH`"),
        (544, "`user`\nMay it do this?", "`NOPERM`"),
    ]:
        box = c.box(x, 55, door, "redis", width=136)
        c.arrow(before, box)
        c.arrow(box, c.box(x, 168, refusal, "bad", width=146), "no", "bad")
        before = box
    c.arrow(before, c.box(675, 55, "Keys", "good"))
    return c


def file_and_server() -> Canvas:
    c = Canvas(215)
    file = c.box(150, 145, "The config file", width=170, height=56)
    server = c.box(570, 145, "The running server", "redis", width=170, height=56)
    c.arrow((238, 132), (482, 132), "Redis reads it once, as it starts")
    c.arrow((482, 158), (238, 158))
    c.text(360, 173, "`CONFIG REWRITE`")
    c.arrow(c.box(150, 38, "An editor", width=170), file, "changes the file")
    c.arrow(c.box(570, 38, "`CONFIG SET`", width=170), server, "changes memory")
    c.text(150, 192, "survives a restart", "good", size=13)
    c.text(570, 192, "forgotten at a restart", "bad", size=13)
    return c
