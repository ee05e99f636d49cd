"""A run as a table: one lane per client, and the keys after each step."""

from collections.abc import Sequence
from typing import Any

from labsupport.display.card import NOTHING, Card, grid, sentence
from labsupport.race.blame import plainly
from labsupport.race.commands import SCRIPTS, TOKEN, verb
from labsupport.race.model import Command, Run, Step
from labsupport.race.snapshot import Key, as_text, first_few

MISSING = "(missing)"
MOST_LANES = 4
MOST_KEY_COLUMNS = 3


def timeline(run: Run) -> Card:
    crowded = len(run.names) > MOST_LANES
    lanes = ["Client", "Step"] if crowded else list(run.names)
    rows = [["start", *[""] * len(lanes)]]
    for number, step in enumerate(run.steps, run.left_out + 1):
        mine = step.who or lanes[0]
        said = told(step, run) if step.who else f"({step.event})"
        cells = [step.who, said] if crowded else [said if lane == mine else "" for lane in lanes]
        rows.append([str(number), *cells])
    # Where steps were left out, what they changed is not put down to the first that is shown.
    before = run.steps[0].keys if run.left_out else run.opening
    titles, states = _key_columns([before, *(step.keys for step in run.steps)])
    if run.left_out and not any(map(any, states[1:])):
        titles, states = [], [[] for _ in rows]
    rows = [row + state for row, state in zip(rows, states, strict=True)][not run.opening :]
    if not rows:
        return NOTHING
    # Random tokens get short names, which are easier to follow and the same in every run.
    tokens: dict[str, str] = {}
    header, *rows = (
        [TOKEN.sub(lambda m: tokens.setdefault(m[0], f"token{len(tokens) + 1}"), c) for c in row]
        for row in [["", *lanes, *titles], *rows]
    )
    note = sentence(f"The last {len(rows)} steps:" if run.left_out else "")
    return note + grid([header, *rows], mono=True)


def told(step: Step, run: Run) -> str:
    """A step as text: its commands, the reply if it has come, and how the call ended."""
    others = {s.caller for s in [*run.steps, *run.upcoming.values()]} - {"", step.caller}
    script = f"{step.caller}'s script" if step.caller and others else "script"
    said = [_command(command, script) for command in step.commands]
    if len(said) > 7:
        said[5:-1] = [f"… {len(said) - 6} more"]
    if step.replies and not said:  # messages
        return "\n".join(
            [*(f"receives {_reply(message[-2:])}" for message in step.replies), step.ending]
        ).strip()
    if step.replies:
        aborted = step.replies[-1] is None and verb(step.commands[-1][0]) == "EXEC"
        reply = "aborted" if aborted else _reply(step.replies[-1])
        said[-1] += " → " + (f"{reply}, but the reply is lost" if step.lost else reply)
    return "\n".join(filter(None, [step.event, *said, step.ending]))


def _command(command: Command, script: str) -> str:
    words = first_few(map(as_text, command), 12)
    if verb(command[0]) in SCRIPTS:
        words[:3] = [script]
    return " ".join(_clip(word, 70) for word in words)


def _reply(reply: Any) -> str:
    if reply is None:
        return "nil"
    if isinstance(reply, Exception):
        return f"error: {_clip(plainly(str(reply)), 70)}"
    if isinstance(reply, dict):
        reply = [part for pair in reply.items() for part in pair]
    if isinstance(reply, list | tuple):
        return "[" + ", ".join(first_few(map(_reply, reply), 6)) + "]"
    if isinstance(reply, str | bytes):
        return "OK" if as_text(reply) == "OK" else f'"{_clip(as_text(reply), 70)}"'
    return str(reply)


def _key_columns(moments: list[Sequence[Key] | None]) -> tuple[list[str], list[list[str]]]:
    """A column for each key, or one column of changes if there are many keys."""
    states = [keys if keys is None else {key.name: _value(key) for key in keys} for keys in moments]
    names = list(dict.fromkeys(name for state in states for name in state or ()))
    if len(names) <= MOST_KEY_COLUMNS:
        rows = [["" if s is None else s.get(n, MISSING) for n in names] for s in states]
        above = [[""] * len(names)] * 2 + rows[1:]  # the opening row is not always shown
        return names, [list(map(_unless_same, *pair)) for pair in zip(rows, above, strict=False)]
    rows = []
    before: dict[str, str] = {}
    for state in states:
        now = before if state is None else state
        changed = [name for name in names if now.get(name) != before.get(name)]
        rows.append(["\n".join(f"{name} = {now.get(name, MISSING)}" for name in changed)])
        before = now
    return ["Keys that changed"], rows


def _unless_same(value: str, above: str) -> str:
    """A long value is written once, so that a change stands out."""
    return "(same)" if value == above and len(value) > 16 else value


def _value(key: Key) -> str:
    return _clip(key.value, 110) + (" (has a TTL)" if key.ttl_ms >= 0 else "")


def _clip(text: str, most: int) -> str:
    text = text if text.isprintable() else repr(text)[1:-1]
    return text if len(text) <= most else text[: most - 1] + "…"
