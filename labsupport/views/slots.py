"""Where keys land in a Cluster: the part that is hashed, the slot, and the node."""

import re
from collections.abc import Sequence
from html import escape

import ipywidgets
from redis.crc import key_slot

from labsupport.display.card import MONO, TONES, Card, boxed, sentence
from labsupport.display.controls import Panel, button, on_change, row
from labsupport.display.live import show_live

MOST = 12  # keys drawn
GRID = "display:grid;grid-template-columns:minmax(0,2fr) minmax(0,3fr) 10em;gap:0 12px;"


def split_at_tag(key: str) -> tuple[str, str, str]:
    """The text before the hashed part, that part, and the text after it."""
    tagged = re.fullmatch(r"([^{]*\{)([^}]+)(\}.*)", key, re.DOTALL)
    return (tagged[1], tagged[2], tagged[3]) if tagged else ("", key, "")


def slot_map(keys: Sequence[str], nodes: Sequence[range]) -> Card:
    """A line for each key, with a dot at its slot. `nodes` are the slots that each node owns."""
    if not keys:
        return sentence("Type a key on each line.")
    slots = [key_slot(key.encode()) for key in keys]
    owners = [next(n for n, owned in enumerate(nodes, 1) if slot in owned) for slot in slots]
    names = [f"<b>node {n}</b><br>{owned[0]}–{owned[-1]}" for n, owned in enumerate(nodes, 1)]
    lines, html = [], f"<div>The hashed part is underlined.</div>{_track(nodes, names)}<div></div>"
    for key, slot, owner in zip(keys[:MOST], slots, owners, strict=False):
        before, hashed, after = map(escape, split_at_tag(key))
        where = f"slot {slot}, node {owner}"
        lines.append(f"{key}: {where}")
        html += (
            f'<div style="{MONO}overflow-wrap:anywhere">{before}<b><u>{hashed}</u></b>{after}</div>'
            f"{_track(nodes, [''] * len(nodes), slot)}<div>{where}</div>"
        )
    frame = f'<div style="{GRID}max-width:860px;line-height:26px;font-size:13px">{html}</div>'
    more = sentence(f"{len(keys) - MOST} more are counted, but not drawn." if keys[MOST:] else "")
    return Card("\n".join(lines), frame) + more + _outcome(len(set(slots)), len(set(owners)))


def _track(nodes: Sequence[range], labels: Sequence[str], slot: int | None = None) -> str:
    html = "".join(
        f'<div style="flex:{len(owned)} 0 0;text-align:center;line-height:1.5;'
        f'background:rgba(128,128,128,{0.24 if n % 2 else 0.1})">{label}</div>'
        for n, (owned, label) in enumerate(zip(nodes, labels, strict=True))
    )
    if slot is not None:
        html += (
            f'<div style="position:absolute;left:calc({slot / nodes[-1].stop:.2%} - 6px);top:7px;'
            f'width:12px;height:12px;border-radius:50%;background:{TONES["info"]}"></div>'
        )
    return f'<div style="display:flex;position:relative">{html}</div>'


def _outcome(slots: int, nodes: int) -> Card:
    if slots == 1:
        return boxed(
            sentence("A script or transaction may use them together.", "One slot."), "good"
        )
    lead = f"{slots} slots, on {nodes} {'nodes' if nodes > 1 else 'node'}."
    return boxed(sentence("A script or transaction may not use them together.", lead), "bad")


def explore_slots(examples: dict[str, list[str]], nodes: Sequence[range]) -> None:
    """The map, for keys that the learner types or picks from `examples`."""
    first = next(iter(examples.values()))
    typed = ipywidgets.Textarea(
        rows=4, placeholder="One key on each line", layout={"width": "30em"}
    )
    panel = Panel()

    def redraw() -> None:
        panel.draw(slot_map([key for key in typed.value.splitlines() if key], nodes))

    def pick(name: str) -> ipywidgets.Button:
        return button(name, lambda: setattr(typed, "value", "\n".join(examples[name])))

    on_change(typed, redraw)
    typed.value = "\n".join(first)
    show_live(slot_map(first, nodes), ipywidgets.VBox([row(*map(pick, examples)), typed, panel]))
