"""The key browser: what is in the shop now, and how long each key has left."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import ipywidgets
import redis

from labsupport.display.card import Card, grid, sentence
from labsupport.display.controls import Panel, on_change, row
from labsupport.display.live import show_live
from labsupport.race.snapshot import Key

MOST = 50  # keys
WIDEST = 60  # characters of a name or a value
INTERVAL = 0.5  # seconds between two looks


def keys_card(keys: Sequence[Key]) -> Card:
    if not keys:
        return sentence("No key matches.")
    rows = [(_legible(k.name), k.kind, _legible(k.value), _ttl(k.ttl_ms)) for k in keys[:MOST]]
    more = f"Only {MOST} keys are shown. Narrow the pattern." if keys[MOST:] else ""
    return sentence(more) + grid([["Key", "Type", "Value", "TTL"], *rows], mono=True)


def _legible(text: str) -> str:
    """One line of it, with invisible characters, such as a bitmap's, spelt out."""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    return text if len(text) <= WIDEST else text[:WIDEST] + "…"


def _ttl(ms: int) -> str:
    return f"{math.ceil(ms / 1000)} s" if ms >= 0 else "none"


class KeyBrowser:
    def __init__(self, read: Callable[[str, int], Sequence[Key]], pattern: str) -> None:
        self.read, self.panel = read, Panel()
        self.panel.layout.max_height, self.panel.layout.overflow = "24em", "auto"
        self.pattern = ipywidgets.Text(pattern, description="Pattern")
        self.live = ipywidgets.Checkbox(True, description="Live", indent=False)
        self.values: list[tuple[str, str]] | None = None
        self.timer: asyncio.TimerHandle | None = None
        on_change(self.pattern, self.draw)
        on_change(self.live, self.tick)
        self.controls = row(self.pattern, self.live)
        show_live(self.draw(), ipywidgets.VBox([self.controls, self.panel]))
        self.look_again(INTERVAL)

    def draw(self) -> Card:
        keys: Sequence[Key] = []
        try:
            card = keys_card(keys := self.read(self.pattern.value or "*", MOST + 1))
        except redis.RedisError as error:
            card = sentence(str(error))
        # A TTL that counts down is no reason to change the saved notebook.
        before, self.values = self.values, [(key.name, key.value) for key in keys]
        self.panel.draw(card, kept=self.panel.card if self.values == before else card)
        return card

    def tick(self) -> None:
        if self.timer:
            self.timer.cancel()
        if self.live.value:
            began = time.monotonic()
            self.draw()
            # Cells wait while we look, so a large or distant database is looked at less often.
            self.look_again(max(INTERVAL, 5 * (time.monotonic() - began)))

    def look_again(self, seconds: float) -> None:
        # The kernel's event loop runs this between cells, so no thread draws.
        with suppress(RuntimeError):  # a plain script has no loop
            self.timer = asyncio.get_running_loop().call_later(seconds, self.tick)

    def close(self) -> None:
        """For good: nothing would stop a browser that was switched on again."""
        self.live.value = False
        self.live.disabled = self.pattern.disabled = True
        self.controls.children += (ipywidgets.Label("Stopped. Run this cell again to go live."),)
