"""One run of one client: its threads, its own clock, and the requests that it waits on.

Only one of its threads moves at a time, and it moves only when it is given an answer. So the same
answers, in the same order, bring a new process to the same place.
"""

import _thread
import math
import re
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from random import Random
from types import FrameType
from typing import Any, NamedTuple
from weakref import WeakSet

from labsupport.race.commands import Request
from labsupport.race.model import Command, Unseen

SECOND = 10**9  # a process counts in nanoseconds
MILLISECOND = 10**6


class Killed(BaseException):
    """Unwinds a client whose run is over."""


class Answer(NamedTuple):
    kind: str  # "reply", "lose", "wake", "start" or "repeat"
    number: int = 0  # of the request. For a "repeat", of milliseconds at most, or 0
    replies: Any = None  # one for each command
    wrote: bool = False
    now: int = 0  # the latest time, in milliseconds, of which the server knows


@dataclass(eq=False)
class Call:
    request: Request
    answered: Callable[[Answer], object]


@dataclass(eq=False)
class Timer:
    at: int
    is_sleep: bool  # and not a timeout
    fire: Callable[[], object]
    call: Call | None = None  # the blocking request that it ends


@dataclass(eq=False)
class Host:
    """What the processes of one check share."""

    at_once: Callable[[Command, int], Any]  # run a command that no other client can notice
    cannot_run: Callable[[Command], str] = lambda command: ""  # why this server cannot
    seed: str = field(default_factory=lambda: str(Random().getrandbits(128)))
    epoch: int = field(default_factory=time.time_ns)
    boot: int = field(default_factory=time.monotonic_ns)
    ticking: bool = False  # whether real time passes too, as it does on the server in a story
    own_pools: set[Any] = field(default_factory=set)  # of the clients that we hand out
    addresses: set[str] = field(default_factory=set)  # that the others name
    threads: list[threading.Thread] = field(default_factory=list)
    moving: int = 0  # the thread that moved last
    gates: "WeakSet[Strand]" = field(default_factory=WeakSet)
    stopped: bool = False
    pulse: int = 0  # rises whenever anything happens
    unseen: str = ""
    reads_the_date: bool = False
    draws_lots: bool = False

    def cannot_follow(self, what: str) -> Unseen:
        """The error to raise. It is noted too, as the raced code may swallow it."""
        self.unseen = self.unseen or what
        return Unseen(what)

    def start_clock(self, ticking: bool) -> None:
        self.epoch, self.boot, self.ticking = time.time_ns(), time.monotonic_ns(), ticking
        self.epoch -= 0 if ticking else self.epoch % SECOND
        self.reads_the_date = self.draws_lots = False

    def stop(self) -> None:
        """Let every thread go at once, to unwind as best it can."""
        self.stopped = True
        for strand in list(self.gates):
            strand.open()


class Strand:
    """A thread of a process. It waits at its gate until it is ready and its turn has come."""

    def __init__(self, host: Host) -> None:
        host.gates.add(self)
        self.gate = _thread.allocate_lock()
        self.gate.acquire()
        self.ready: Callable[[], object] = lambda: True
        self.frame: FrameType | None = None

    def open(self) -> None:
        with suppress(RuntimeError):  # `Host.stop` has opened it
            self.gate.release()


class _Current(threading.local):
    process: "Process | None" = None
    strand: Strand
    frozen_at: int | None = None  # what fakeredis takes for the time


current = _Current()


class Process:
    def __init__(self, name: str, host: Host, serve: Callable[[], Answer | None]) -> None:
        """`serve` is asked for an answer whenever none of the threads can move."""
        self.name, self.host, self.serve = name, host, serve
        self.calls: list[Call] = []
        self.timers: list[Timer] = []
        self.strands: list[Strand] = []
        self.connections: list[Any] = []
        self.executors: dict[object, Any] = {}
        self.now = self.ahead = 0  # its own clock, and how far the date is ahead of that
        self.looks = self.draws = 0  # at the clock, and of random numbers that are no tokens
        self.tokens: deque[str] = deque(maxlen=8)  # how the latest random values begin, as text
        self.has_loop = self.lost_a_reply = False
        self.ending: tuple[Any, BaseException | None] | None = None  # a result, or an error
        self.on_trip: Callable[[list[Command]], None] | None = None
        self.server: Any = None  # of a story
        self.profiler: Any = None  # for `sys.setprofile`, while the raced code moves
        self.tracer: Any = None  # likewise, for `sys.settrace`
        self._idle = Strand(host)  # whoever waits for this process to stop moving
        self._looks_before = 0
        self._kills: int | None = None  # how often it was told that its run is over

    @cached_property
    def entropy(self) -> Random:
        return Random(f"{self.host.seed} {self.name}")

    @cached_property
    def random(self) -> Random:
        return Random(self.name)

    def clock(self) -> int:
        self.looks += 1
        if self.looks - self._looks_before > 1000:  # it waits by watching the clock
            self.now += MILLISECOND
        return self.now

    def without_tokens(self, text: str) -> str:
        for start in self.tokens:
            if start in text:
                text = re.sub(re.escape(start) + r"[\w+/=-]*", "", text)
        return text

    def sessions(self) -> frozenset[int]:
        """The connections of which the server must still remember something."""
        waiting = (call.request.connection for call in self.calls if not call.request.fresh)
        return frozenset([*waiting, *(c.number for c in self.connections if c.mode)])

    def next_timer(self) -> Timer | None:
        return min(self.timers, key=lambda timer: timer.at, default=None)

    def fail(self, error: BaseException) -> None:
        if (
            not isinstance(error, Killed)
            and self._kills is None
            and not (self.ending and self.ending[1])
        ):
            self.ending = None, error

    # What its threads call

    @contextmanager
    def timer(
        self, seconds: float | None, fire: Callable[[], object], is_sleep: bool = False
    ) -> Iterator[Timer | None]:
        if seconds is None or seconds == math.inf:
            yield None
            return
        timer = Timer(self.now + math.ceil(max(seconds, 0) * SECOND), is_sleep, fire)
        self.timers.append(timer)
        try:
            yield timer
        finally:
            with suppress(ValueError):  # it has fired
                self.timers.remove(timer)

    @contextmanager
    def asking(
        self, request: Request, seconds: float | None, answered: Callable[[Answer | None], object]
    ) -> Iterator[None]:
        """`answered` gets None after `seconds`. Unless it blocks, what is sent cannot be undone."""
        self.refuse_if_killed()
        self.calls.append(call := Call(request, answered))
        if not request.blocks:
            yield
            return
        try:
            with self.timer(seconds, lambda: answered(None)) as timer:
                if timer:
                    timer.call = call
                yield
        finally:
            with suppress(ValueError):  # it was answered
                self.calls.remove(call)

    def ask(self, request: Request, seconds: float | None = None) -> Any:
        answers: list[Answer | None] = []
        with self.asking(request, seconds, answers.append):
            self._switch(answers.__len__)
        return answers[0]

    def wait(
        self, ready: Callable[[], object], seconds: float | None, is_sleep: bool = False
    ) -> bool:
        if not ready():
            fired: list[bool] = []
            with self.timer(seconds, lambda: fired.append(True), is_sleep):
                self._switch(lambda: fired or ready())
        return bool(ready())

    def refuse_if_killed(self) -> None:
        if self.host.stopped:
            raise Killed
        if self._kills is None:
            return
        self._kills += 1
        if self._kills > 5000:  # nothing will end this thread
            self._idle.open()
            Strand(self.host).gate.acquire()
        if self._kills > 20:  # A bare `except:` in a loop swallows Killed, so raise it there too.
            frame: FrameType | None = sys._getframe()
            while frame:
                ours = frame.f_globals.get("__name__", "").startswith(("labsupport.race", "redis"))
                frame.f_trace, frame = None if ours else _raise_in_handler, frame.f_back
            sys.settrace(lambda *_: None)
        raise Killed

    # What runs it

    def spawn(self, job: Callable[[], object]) -> Callable[[], None]:
        """Add a thread. Returns what a real thread must call in order to be it."""
        self.strands.append(strand := Strand(self.host))

        def live() -> None:
            current.process, current.strand = self, strand
            try:
                self._await_turn(strand)
                job()
            except BaseException as error:
                self.fail(error)
            finally:
                sys.setprofile(None)
                sys.settrace(None)
                current.process = None
                self.strands.remove(strand)
                self._pass_turn_on()

        return live

    def run(self) -> None:
        """Let it move until `serve` has no more answers. Called from outside it."""
        if strand := self._next():
            strand.open()
            self._idle.gate.acquire()
        self.refuse_if_killed()

    def kill(self) -> None:
        """Unwind its threads, one at a time. Only now do their `finally` blocks run."""
        self._kills, self.profiler, self.tracer = 0, None, None
        for strand in list(self.strands):
            if strand is not self._idle and not self.host.stopped:
                strand.open()
                self._idle.gate.acquire()

    @contextmanager
    def in_this_thread(self) -> Iterator[None]:
        """Make the block its first thread."""
        before = vars(current).copy()
        self.strands.append(self._idle)
        current.process, current.strand = self, self._idle
        try:
            yield
        finally:
            self.kill()
            vars(current).clear()
            vars(current).update(before)

    def _switch(self, ready: Callable[[], object]) -> None:
        self.refuse_if_killed()
        if self.profiler:
            sys.setprofile(None)
        if self.tracer:
            sys.settrace(None)
        me = current.strand
        me.ready, me.frame = ready, sys._getframe(1)
        strand = self._next() or self._idle
        if strand is not me:
            strand.open()
        self._await_turn(me, at_gate=strand is not me)
        if not ready():
            raise self.host.cannot_follow("your code waits for something that can never come")

    def _await_turn(self, me: Strand, at_gate: bool = True) -> None:
        if at_gate:
            me.gate.acquire()
        me.frame, self.host.moving = None, _thread.get_ident()
        self.refuse_if_killed()
        if self.profiler:
            sys.setprofile(self.profiler)
        if self.tracer:
            sys.settrace(self.tracer)

    def _pass_turn_on(self) -> None:
        strand = None
        try:
            strand = self._next() if self._kills is None and not self.host.stopped else None
        except BaseException as error:
            self.fail(error)
        (strand or self._idle).open()

    def _next(self) -> Strand | None:
        while True:
            self.host.pulse += 1
            self._looks_before = self.looks
            for strand in self.strands:
                if strand.ready():
                    return strand
            with outside():
                answer = self.serve()
                if answer is None:
                    return None
                self._apply(answer)

    def _apply(self, answer: Answer) -> None:
        self.ahead = max(self.ahead, answer.now * MILLISECOND - self.now)
        if answer.kind == "wake":
            timer = self.next_timer()
            assert timer
            self.timers.remove(timer)
            self.now = max(self.now, timer.at)
            timer.fire()
        else:
            self.lost_a_reply |= answer.kind == "lose"
            self.calls.pop(answer.number).answered(answer)


class outside:
    """In this block the thread is nobody's, so its connections and clocks are real."""

    def __enter__(self) -> None:
        self.process, current.process = current.process, None
        self.profiler = self.process and self.process.profiler and sys.getprofile()
        if self.profiler:
            sys.setprofile(None)

    def __exit__(self, *error: object) -> None:
        current.process = self.process
        if self.profiler:
            sys.setprofile(self.profiler)


@contextmanager
def frozen_clock() -> Iterator[None]:
    """For fakeredis, which is too slow to finish a transaction in one millisecond."""
    current.frozen_at = time.time_ns() // MILLISECOND * MILLISECOND + MILLISECOND // 4
    try:
        yield
    finally:
        current.frozen_at = None


def _raise_in_handler(frame: FrameType, event: str, arg: object) -> Any:
    if event == "line":
        raise Killed
    return _raise_in_handler


def pause(what: str) -> None:
    """Make the work that follows, such as a database query, a step of its own in a race."""
    if current.process:
        current.process.ask(Request(event=str(what) or "works"))
