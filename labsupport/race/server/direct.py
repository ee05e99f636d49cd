"""Serve one process straight from a server, in real time. Stories and the capstone run so."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from labsupport.race.clients.process import MILLISECOND, SECOND, Answer, Host, Process
from labsupport.race.commands import SUBSCRIBING, Request, verb
from labsupport.race.server.wire import Wire, drain

AGE = """
for _, key in ipairs(redis.call('KEYS', '*')) do
  local left = redis.call('PTTL', key)
  if left >= 0 then redis.call('PEXPIRE', key, left - ARGV[1]) end
end
"""
MOST_STEPS = 20_000
MOST_SECONDS = 600  # of sleep, which takes no real time


class Direct:
    def __init__(self, name: str, host: Host, wire: Wire) -> None:
        self.process, self.wire = Process(name, host, self._serve), wire
        # Hears of a step before it runs. It returns a list to collect the replies, or None.
        self.before: Callable[[Request], list[Any] | None] = lambda request: None
        self.loses_reply: Callable[[], bool] = bool
        self.time_passes = True  # whether a sleep ages the keys, and moves the clock
        self.steps = 0
        self._held: dict[int, tuple[Any, str]] = {}  # connections with a WATCH or the like

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            with self.process.in_this_thread():
                yield
        finally:
            for number in list(self._held):
                self._reset(number)

    def _serve(self) -> Answer | None:
        process = self.process
        self.steps += 1
        timer = process.next_timer()
        is_long = timer and self.time_passes and timer.at > MOST_SECONDS * SECOND
        if self.steps > MOST_STEPS or is_long:
            raise process.host.cannot_follow(
                f"your code was still going after {MOST_STEPS:,} commands or "
                f"{MOST_SECONDS // 60} minutes of sleep. Look for an endless loop or wait"
            )
        for number in self._held.keys() - process.sessions() if self._held else ():
            self._reset(number)
        for index, call in enumerate(process.calls):
            request = call.request
            kept = self.before(request) if request.commands or request.event else None
            replies = self._run(request)
            if kept is not None:
                kept += replies
            if not request.blocks or any(replies):
                lost = request.commands and self.loses_reply()
                return Answer("lose" if lost else "reply", index, replies)
        if not timer:
            return None
        if not self.time_passes:
            timer.at = process.now
        elif milliseconds := (timer.at - process.now) // MILLISECOND:
            self.wire.ask([(b"EVAL", AGE, 0, milliseconds)])
        return Answer("wake")

    def _run(self, request: Request) -> list[Any]:
        commands, number = request.commands, request.connection
        if not (commands or request.blocks):
            return []
        if request.fresh and number in self._held:
            self._reset(number)
        held = self._held.pop(number, None)
        connection, mode = held or (self.wire.take(request.db, request.protocol), "")
        name = verb(commands[-1][0]) if commands else ""
        if name in SUBSCRIBING or mode in SUBSCRIBING:
            replies, mode = drain(connection, commands), "SUBSCRIBE"
        elif request.blocks:  # Nobody else can move. Inside MULTI, it times out at once.
            _, queued, result = self.wire.exchange(connection, [("MULTI",), *commands, ("EXEC",)])
            replies, mode = result if isinstance(result, list) else [queued], ""
        else:
            replies = self.wire.exchange(connection, commands)
            mode = {"WATCH": name, "MULTI": name, "EXEC": "", "DISCARD": ""}.get(name, mode)
        if mode:
            self._held[number] = connection, mode
        else:
            self.wire.give_back(connection)
        return replies

    def _reset(self, number: int) -> None:
        connection, mode = self._held.pop(number)
        if mode == "WATCH":
            self.wire.exchange(connection, [("UNWATCH",)])
        else:
            connection.disconnect()
        self.wire.give_back(connection)
