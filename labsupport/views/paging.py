"""Readers page through one timeline, while the learner changes it under them."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import ipywidgets
from redis import Redis

from labsupport.display.card import Card, sentence
from labsupport.display.controls import Panel, button, row
from labsupport.display.live import show_live
from labsupport.recipes import timeline
from labsupport.views.card import Tile, tiles

Reader = Callable[[list[int]], list[int]]  # from the posts seen so far to the next page
OPENING = 9  # posts


def _history(seen: list[int], posts: list[int]) -> Iterator[Tile]:
    """What a reader has been shown, with the posts that they skipped in between."""
    for n, post in enumerate(seen):
        for other in posts:
            if n and post < other < seen[n - 1] and other not in seen:
                yield Tile(str(other), "missed", "bad")
        note, tone = ("again", "bad") if post in seen[:n] else ("read", "good")
        yield Tile(str(post), note, tone)


class Paging:
    """Fills the sorted set `key`, which the readers read."""

    def __init__(self, r: Redis, key: str, readers: Mapping[str, Reader]) -> None:
        self.r, self.key, self.readers, self.panel = r, key, readers, Panel()
        self.actions: dict[str, Callable[[], object]] = {
            "Read a page": self._read,
            "Publish a post": self._publish,
            "Delete the newest": partial(r.zpopmax, key),
            "Reset": self._reset,
        }
        buttons = [button(label, partial(self.press, label)) for label in self.actions]
        self.widget = ipywidgets.VBox([row(*buttons), self.panel])
        self.press("Reset")

    def press(self, label: str) -> None:
        self.actions[label]()
        self.panel.draw(self.card())

    def card(self) -> Card:
        posts = timeline.page(self.r, self.key, 100)
        card = tiles("Timeline", [Tile(str(post), f"at {n}") for n, post in enumerate(posts)])
        for name, seen in self.seen.items():
            coming = [Tile(str(post), "next") for post in self.readers[name](seen)]
            card += tiles(name, [*_history(seen, posts), *coming])
        return card

    def _read(self) -> None:
        for name, seen in self.seen.items():
            seen += self.readers[name](seen)

    def _publish(self) -> None:
        self.newest += 1
        timeline.publish(self.r, self.key, self.newest)

    def _reset(self) -> None:
        self.r.delete(self.key)
        self.newest = 0
        self.seen: dict[str, list[int]] = {name: [] for name in self.readers}
        for _ in range(OPENING):
            self._publish()

    def _ipython_display_(self) -> None:
        for label in ("Reset", "Read a page", "Publish a post", "Read a page"):
            self.press(label)
        example = sentence("After a page, a new post and another page:") + self.card()
        self.press("Reset")
        show_live(example, self.widget)
