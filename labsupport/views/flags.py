"""Tick notification flags, and see which messages each command then causes."""

from collections.abc import Callable, Mapping, Sequence

import ipywidgets

from labsupport.display.card import Card, sentence
from labsupport.display.controls import Panel, on_change, row
from labsupport.display.live import show_live
from labsupport.views.card import table

Messages = Sequence[tuple[str, str]]  # channel and data
CHANNELS = {"K": "keyspace channels", "E": "keyevent channels"}
CLASSES = {
    "g": "general",
    "$": "strings",
    "l": "lists",
    "s": "sets",
    "h": "hashes",
    "z": "sorted sets",
    "t": "streams",
    "x": "expired",
    "e": "evicted",
    "d": "modules",
    "A": "all, g to d",
    "m": "misses",
    "n": "new keys",
}


def events_card(flags: str, heard: Mapping[str, Messages]) -> Card:
    def column(messages: Messages, kind: str) -> str:
        lines = [f"{channel} → {data}" for channel, data in messages if channel.startswith(kind)]
        return "\n".join(lines) or "-"

    total = sum(map(len, heard.values()))
    rows = [[c, column(m, "__keyspace"), column(m, "__keyevent")] for c, m in heard.items()]
    lead = f'`notify-keyspace-events "{flags}"`'
    header = ["Command", "Keyspace channel → message", "Keyevent channel → message"]
    return sentence(f"gives {total} {'message' if total == 1 else 'messages'}.", lead) + table(
        header, rows, True
    )


def explore_flags(attempt: Callable[[str], Mapping[str, Messages]], flags: str) -> None:
    """`attempt` runs some commands under the given flags, and says what each one published."""
    panel = Panel()
    boxes = {
        flag: ipywidgets.Checkbox(
            flag in flags,
            description=f"{flag}: {meaning}",
            indent=False,
            layout={"width": "200px" if flag in CHANNELS else "130px"},
        )
        for flag, meaning in (CHANNELS | CLASSES).items()
    }

    def redraw() -> Card:
        ticked = "".join(flag for flag, box in boxes.items() if box.value)
        panel.draw(card := events_card(ticked, attempt(ticked)))
        return card

    for box in boxes.values():
        on_change(box, redraw)
    rows = [row(*(boxes[flag] for flag in group)) for group in (CHANNELS, CLASSES)]
    note = sentence("In JupyterLab, a tick box for each flag runs the commands again.")
    show_live(redraw() + note, ipywidgets.VBox([*rows, panel]))
