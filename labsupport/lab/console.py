"""The `%%redis` cell: commands typed as in redis-cli."""

import re
from typing import Any

import redis

from labsupport.display.replies import ESCAPES, Words, name_of, numbered, shown
from labsupport.errors import LabError
from labsupport.race.snapshot import as_text

ENDLESS = {"SUBSCRIBE", "PSUBSCRIBE", "SSUBSCRIBE", "MONITOR", "SYNC", "PSYNC"}
FOR_EVER = re.compile(
    r"B([LR]POP|ZPOPM..|LMOVE|RPOPLPUSH) .* 0|B[LZ]MPOP 0 .*|XREAD(GROUP)? (.* )?BLOCK 0 .*"
)
WORD = re.compile(rb"""([^\s"']*+)(?:"((?:\\.|[^"\\])*)"|'((?:\\'|[^'])*+)')?(?:\s+|$)""")


def converse(pool: redis.ConnectionPool, cell: str) -> None:
    """Run each line on one connection, so that MULTI and WATCH work as they do in redis-cli."""
    lines = [line.strip() for line in cell.split("\n")]
    commands = [(line, _split(line)) for line in lines if line and not line.startswith("#")]
    # A connection of our own, in redis-cli's protocol, which has no maintenance notices.
    options = {k: v for k, v in pool.connection_kwargs.items() if not k.startswith("maint_")}
    connection = pool.connection_class(**options | {"protocol": 2})
    queued: list[Words] | None = None  # inside MULTI, what EXEC will reply to
    try:
        for line, words in commands:
            print(f"> {line}")
            name, reply = name_of(words), _ask(connection, words)
            if queued is not None and reply == b"QUEUED":
                queued.append(words)
                print("QUEUED")
            elif queued and name == "EXEC" and isinstance(reply, list):
                print(numbered(list(map(shown, reply, queued))))
            else:
                print(shown(reply, words))
            if name == "MULTI" and reply == b"OK":
                queued = []
            elif name in ("EXEC", "DISCARD", "RESET"):
                queued = None
        if queued is not None:
            print("(The cell ended before EXEC, so the transaction was discarded.)")
    finally:
        connection.disconnect()


def _ask(connection: Any, words: Words) -> Any:
    try:
        connection.send_command(*words)
        return connection.read_response(disable_decoding=True)
    except (redis.ResponseError, redis.AuthenticationError) as error:
        return error
    except redis.TimeoutError:
        waited = f"{name_of(words)} had no reply in {connection.socket_timeout:g} s"
        raise LabError(f"{waited}. Give a blocking command a shorter timeout.") from None


def _split(line: str) -> Words:
    """By redis-cli's rules, which are not the shell's: "\\n" is a newline."""
    words, rest = [], line.encode()
    while rest:
        if not (found := WORD.match(rest)):
            rule = "A quote must be closed, and a space must follow it"
            raise LabError(f"Cannot read `{line}`. {rule}. Nothing was sent.")
        bare, double, single = found.groups(b"")
        double = re.sub(rb"\\(x[0-9a-fA-F]{2}|.)", _unescaped, double)
        words.append(bare + double + single.replace(b"\\'", b"'"))
        rest = rest[found.end() :]
    if not name_of(words).strip():
        raise LabError(f"`{line}` does not start with a command. Nothing was sent.")
    if name_of(words) in ENDLESS:
        raise LabError(
            f"{name_of(words)} never ends, so it cannot run here. Use r.pubsub() or r.monitor()."
        )
    if FOR_EVER.fullmatch(as_text(b" ".join(words)).upper()):
        raise LabError(f"`{line}` may wait for ever. Give it a timeout of a second or two.")
    if name_of(words) == "HELLO" and words[1:2] == [b"3"]:
        raise LabError("This cell speaks protocol 2 only. Use lab.client(protocol=3).")
    return words


def _unescaped(found: re.Match[bytes]) -> bytes:
    code = found[1]
    return bytes([int(code[1:], 16)]) if code[1:] else ESCAPES.get(code, code)
