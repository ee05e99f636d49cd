"""Two workers of one consumer group, and what each group knows of a stream's entries."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from redis import Redis

SHOWN = 24  # entries
GROUP = "packers"


class Entry(NamedTuple):
    id: str
    state: str  # "unread", "pending" or "done"
    owner: str = ""
    deliveries: int = 0


def entries_by_group(r: Redis, stream: str) -> Iterator[tuple[str, list[Entry]]]:
    groups: Any = r.xinfo_groups(stream)
    entries: Any = r.xrange(stream, count=SHOWN)
    for group in sorted(groups, key=lambda group: group["name"]):
        read: Any = r.xrange(stream, max=group["last-delivered-id"], count=SHOWN)
        states = {id: Entry(id, "unread") for id, _ in entries}
        states |= {id: Entry(id, "done") for id, _ in read}
        pending: Any = r.xpending_range(stream, group["name"], "-", "+", SHOWN)
        for entry in pending:
            id = entry["message_id"]
            states[id] = Entry(id, "pending", entry["consumer"], entry["times_delivered"])
        yield group["name"], list(states.values())


class Packers:
    """Ana and Bo, on the key `stream`. Each action returns what was sent, and the reply."""

    def __init__(self, r: Redis, stream: str) -> None:
        self.r, self.stream = r, stream

    def _send(self, command: str) -> Any:
        self.sent = command
        return self.r.execute_command(*command.split())

    def read(self, name: str) -> str:
        reply = self._send(f"XREADGROUP GROUP {GROUP} {name} COUNT 1 STREAMS {self.stream} >")
        return self._took(name, reply[0][1] if reply else [])

    def claim(self, name: str) -> str:
        reply = self._send(f"XAUTOCLAIM {self.stream} {GROUP} {name} 0 0-0 COUNT 1")
        return self._took(name, reply[1])

    def _took(self, name: str, entries: list[Any]) -> str:
        if entries:
            self.in_hand[name] = entries[0][0]
        return f"{self.sent} → {entries[0][0] if entries else 'nothing'}"

    def acknowledge(self, name: str) -> str:
        id, self.in_hand[name] = self.in_hand[name], ""
        if not id:
            return f"{name} has nothing to acknowledge."
        reply = self._send(f"XACK {self.stream} {GROUP} {id}")
        return f"{self.sent} → {reply}"

    def add(self) -> str:
        if (number := self.r.xlen(self.stream) + 1) > SHOWN:
            return "There is no room to draw more."
        reply = self._send(f"XADD {self.stream} {number}-0 order {1000 + number}")
        return f"{self.sent} → {reply}"

    def reset(self) -> str:
        self.r.delete(self.stream)
        self.r.xgroup_create(self.stream, GROUP, "0", mkstream=True)
        self.in_hand = {"Ana": "", "Bo": ""}
        for _ in range(4):
            self.add()
        return ""
