"""A stream as each of its consumer groups sees it, and buttons that play the workers."""

from collections.abc import Callable
from functools import partial

import ipywidgets
from redis import Redis

from labsupport.demos.consumer_group import Entry, Packers, entries_by_group
from labsupport.display.card import NOTHING, Card, sentence, verbatim
from labsupport.display.controls import Panel, button, row
from labsupport.display.live import show_live
from labsupport.views.card import Tile, tiles

TONES = {"unread": "plain", "pending": "warn", "done": "good"}


def groups_card(r: Redis, stream: str) -> Card:
    """One row for each group, with the state of each entry."""
    rows = (tiles(group, [*map(_tile, entries)]) for group, entries in entries_by_group(r, stream))
    return sum(rows, NOTHING)


def _tile(entry: Entry) -> Tile:
    whose = f" with {entry.owner}, delivery {entry.deliveries}" if entry.owner else ""
    return Tile(entry.id, entry.state + whose, TONES[entry.state])


class Workshop:
    """Two workers of one group, on the key `stream`, which it replaces."""

    def __init__(self, r: Redis, stream: str) -> None:
        self.r, self.stream, self.panel = r, stream, Panel()
        self.packers = packers = Packers(r, stream)
        verbs = {
            "reads": packers.read,
            "acknowledges": packers.acknowledge,
            "claims": packers.claim,
        }
        rows: list[dict[str, Callable[[], str]]] = [
            {f"{name} {verb}": partial(action, name) for verb, action in verbs.items()}
            for name in ("Ana", "Bo")
        ]
        rows.append({"Add an order": packers.add, "Reset": packers.reset})
        self.actions = {label: action for line in rows for label, action in line.items()}
        lines = [row(*(button(text, partial(self.press, text)) for text in line)) for line in rows]
        self.widget = ipywidgets.VBox([*lines, self.panel])
        self.press("Reset")

    def press(self, label: str) -> None:
        self.said = self.actions[label]()
        self.panel.draw(self.card())

    def card(self) -> Card:
        in_hand = self.packers.in_hand.items()
        hands = [f"{name} is working on {id or 'nothing'}." for name, id in in_hand]
        return groups_card(self.r, self.stream) + sentence(" ".join(hands)) + verbatim(self.said)

    def _ipython_display_(self) -> None:
        for label in ("Reset", "Ana reads", "Bo reads", "Bo acknowledges", "Bo claims"):
            self.press(label)
        story = "Ana reads and stalls. Bo reads, acknowledges, and claims her entry:"
        example = sentence(story) + self.card()
        self.press("Reset")
        show_live(example, self.widget)
