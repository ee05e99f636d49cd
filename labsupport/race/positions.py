"""Where a client stands is decided by the answers that it has had. So each place is visited once.

A client's code runs only when it is given an answer that is new to it there. To get it there, its
earlier answers are replayed to a new process.
"""

import gc
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import cycle, groupby, islice
from typing import Any, NamedTuple

import redis

from labsupport.race.clients.concurrency import call
from labsupport.race.clients.fingerprint import Fingerprint
from labsupport.race.clients.loops import Stride, Tracker, is_a_while_loop, place_of
from labsupport.race.clients.process import MILLISECOND, SECOND, Answer, Process
from labsupport.race.commands import Request
from labsupport.race.model import Unseen
from labsupport.race.study import REPLAYED, WATCHED, Study

LONGEST_ROUND = 16  # steps in one round of a loop that is recognised as one
FOR_EVER = 1000  # tries in vain, after which a client is taken to wait for ever
LONGEST_DEADLINE = 30 * 86_400 * SECOND
START = Answer("start")


class Wait(NamedTuple):
    milliseconds: int
    is_sleep: bool
    request: int | None  # the one whose timeout it is


class Place(NamedTuple):
    """A thread's instruction and variables, and what it is waiting for."""

    exact: Any
    text: str  # without its latest tokens
    chance: Any


class Stretch(NamedTuple):
    steps: int
    milliseconds: int


@dataclass(eq=False)
class Ending:
    result: Any = None
    error: BaseException | None = None
    waited_long: bool = False
    dead: bool = False


@dataclass(eq=False)
class Outside:
    """The state of everything but Redis, known by the steps that have changed it."""

    before: "Outside | None"
    reached: "Position"
    depth: int


@dataclass(eq=False, slots=True)
class Position:
    client: int
    parent: "Position | None" = None
    answer: Answer = START  # that led here, and the state of the outside when it was given
    outside: Outside | None = None
    depth: int = 0  # 0 before the client's function is called
    steps: int = 0
    overtakings: int = (
        0  # sleeps that ended while another of its threads or tasks had a command out
    )
    requests: tuple[Request, ...] = ()
    wait: Wait | None = None  # the timer that is due first
    sessions: frozenset[int] = frozenset()
    now: int = 0  # milliseconds, by its own clock
    date: int = 0
    ending: Ending | None = None
    done: bool = False  # it has ended, and so has each thread that it started
    shape: Any = None  # its requests, whatever their tokens
    streaks: tuple[int, ...] = ()  # for each length of round, the steps that have repeated
    place: "Place | None" = None
    stride: Stride | None = None
    round: tuple["Position", ...] = ()  # the last round, if it was just like the one before
    tries: int = 0
    looping: bool = False  # the same answers provably bring it back here


class Positions:
    def __init__(self, study: Study) -> None:
        self.study = study
        self.roots = [Position(number) for number in range(len(study.names))]
        self.dead = [Position(p.client, ending=Ending(dead=True), done=True) for p in self.roots]
        self.live: dict[int, Process] = {}
        self._at: dict[int, Position | None] = {}
        self._outside: object = None  # as Python now has it
        self._known: dict[object, tuple[Position, Outside | None]] = {}
        self._finished: dict[object, Position] = {}
        self._stretches: dict[object, Stretch] = {}
        self._endless: set[object] = set()
        self._repeated = 0
        self.opening = study.set_up()
        self.baseline = self._print = self._fingerprint()

    def advance(
        self, position: Position, answer: Answer, outside: Outside | None
    ) -> tuple[Position, Outside | None]:
        if (key := (position, answer, outside)) not in self._known:
            self._known[key] = self._discover(position, answer, outside)
        return self._known[key]

    def repeat(self, position: Position, answer: Answer, outside: Outside | None) -> Stretch | None:
        """How long the client goes on asking in vain. None if that is for ever."""
        # A `while` loop that differs from an endless one only in its tokens is as endless.
        loop = None
        if position.place and is_a_while_loop([p.stride for p in position.round]):
            round = [_likeness(p) for p in position.round]
            loop = position.place.text, *round, answer.number
        if loop and loop in self._endless or self.advance(position, answer, outside)[0] is position:
            self._endless.add(loop)
            return None
        return self._stretches[position, answer]

    def restore(self, outside: Outside | None, position: Position | None = None) -> None:
        """Make Python's variables, and this client, really be as they are in that state."""
        if self._outside is outside and (not position or self._is_at(position)):
            return
        if self.study.shares:
            self._reset()
        changes, step = set(), outside
        while step:
            changes.add(step.reached)
            step = step.before
        path = {earlier for last in [*changes, position] for earlier in _way_to(last)}
        in_order = sorted(
            path,
            key=lambda p: (p.outside.depth if p.outside else 0, p in changes, p.client, p.depth),
        )
        for _, stretch in groupby(in_order, lambda p: p.client):
            self._replay(list(stretch))
        self._outside = outside
        if outside:
            self._print = self._fingerprint()

    def spoil(self) -> None:
        """A rule may have changed Python's variables."""
        self._outside = object()

    def close(self) -> None:
        for client in list(self.live):
            self._kill(client)

    def _is_at(self, position: Position) -> bool:
        return not position.depth or self._at.get(position.client) is position

    def _reset(self) -> None:
        self.close()
        if self.study.set_up() != self.opening:
            self.study.cannot_merge("the set-up stores something else each time")
        self._print = self._fingerprint()
        self.study.notes.carried |= dict.fromkeys(self._print.changed_since(self.baseline))

    def _kill(self, client: int) -> None:
        if process := self.live.pop(client, None):
            process.kill()
            if process.strands:  # It would not end.
                self.study.sandbox.workers.dismiss(process.name)
        self._at.pop(client, None)

    def _start(self, client: int) -> None:
        self._kill(client)
        study, name = self.study, self.study.names[client]
        process = self.live[client] = Process(name, study.host, lambda: None)
        process.ahead = self.opening.now * MILLISECOND

        def returned(result: Any) -> None:
            process.ending = process.ending or (result, None)

        def job() -> None:
            try:
                call(study.race.clients[name], study.client, returned)
            except (redis.ConnectionError, redis.WatchError) as error:
                if not process.lost_a_reply or isinstance(error, tuple(study.race.allow)):
                    raise
                call(study.race.clients[name], study.client, returned)

        study.sandbox.workers.start(name, process.spawn(job))

    def _feed(self, client: int, answers: Iterable[Answer], watched: bool = False) -> None:
        process, given = self.live[client], iter(answers)
        process.serve = lambda: next(given, None)
        process.profiler = self.study.witness if watched else None
        collects = gc.isenabled()
        gc.disable()  # A destructor of something else would be put down to this client.
        try:
            process.run()
        finally:
            if collects:
                gc.enable()
        if self.study.host.unseen:
            raise Unseen(self.study.host.unseen)

    def _replay(self, stretch: list[Position]) -> None:
        client, strayed = stretch[0].client, []
        if stretch[0].answer is START:
            self._start(client)
        process = self.live[client]

        def answers() -> Iterator[Answer]:
            for position in stretch:
                assert position.parent
                yield from self._answers(process, position.parent, position.answer)
                requests, wait = _waiting_for(process)
                if requests != position.requests or bool(wait) != bool(position.wait):
                    strayed.append(position)
                    return

        self._feed(client, answers())
        self._at[client] = stretch[-1]
        self.study.work += REPLAYED * (len(stretch) + 3)
        if strayed:
            why = f"{process.name} does not do the same each time, given the same replies"
            self.study.cannot_merge(why)
            raise Unseen(why)

    def _answers(self, process: Process, position: Position, answer: Answer) -> Iterator[Answer]:
        if answer.kind != "repeat":
            yield from [] if answer is START else [answer]
            return
        looks, began, limit = process.looks, process.now, answer.number * MILLISECOND
        for number, like in enumerate(islice(cycle(position.round), _steps_for_ever(position)), 1):
            yield like.answer
            process.profiler, self._repeated = None, number
            self.study.work += REPLAYED
            passed = process.now - began
            if _shape(process) != like.shape or (limit and passed >= limit):
                return
            if process.looks > looks:  # It may have a deadline, so it gets slower and slower.
                looks, room = process.looks, (limit or LONGEST_DEADLINE) - passed
                process.now += max(min(passed // 5 + MILLISECOND, room), 0)

    def _discover(
        self, parent: Position, answer: Answer, outside: Outside | None
    ) -> tuple[Position, Outside | None]:
        study, client = self.study, parent.client
        self.restore(outside, parent)
        if answer is START:
            self._start(client)
        process = self.live[client]
        study.witness.went_outside = _is_a_pause(parent, answer)
        tracker = (
            Tracker(process.strands[0].frame) if parent.place and answer.kind != "repeat" else None
        )
        process.tracer = tracker and tracker.trace
        self._feed(client, self._answers(process, parent, answer), watched=True)
        process.tracer = None
        study.work += WATCHED
        position = self._at[client] = self._position(process, parent, answer, outside)
        if tracker and process.strands:
            position.stride = tracker.stride(process.strands[0].frame)
        before, self._print = self._print, self._fingerprint()
        if study.witness.went_outside or self._print.parts != before.parts:
            study.shares = True
            self._outside = outside = Outside(
                outside, position, outside.depth + 1 if outside else 1
            )
        elif answer.kind == "repeat" and self._repeated == _steps_for_ever(parent):
            self._at[client] = None
            return parent, outside
        elif not position.done:
            position = self._at[client] = self._in_loop(position, process)
        if study.witness.read_the_real_clock and (position.wait or position.round):
            raise Unseen(
                "your code waits, and reads a clock that the race cannot set, such as "
                "`datetime.now()`. Use `time.time()` or `time.monotonic()`"
            )
        return self._one_of_its_kind(position) if position.done else position, outside

    def _position(
        self, process: Process, parent: Position, answer: Answer, outside: Outside | None
    ) -> Position:
        steps = parent.steps + (answer.kind in ("reply", "lose"))
        position = Position(parent.client, parent, answer, outside, parent.depth + 1, steps)
        overtakes = answer.kind == "wake" and any(not r.blocks for r in parent.requests)
        position.overtakings = parent.overtakings + overtakes
        position.requests, position.wait = _waiting_for(process)
        position.sessions, position.shape = process.sessions(), _shape(process)
        position.now = process.now // MILLISECOND
        position.date = (process.now + process.ahead) // MILLISECOND
        if answer.kind == "repeat":
            self._stretches[parent, answer] = Stretch(self._repeated, position.now - parent.now)
            position.steps += self._repeated
        if process.ending:
            result, error = process.ending
            position.ending = Ending(result, error, process.now >= SECOND or position.steps >= 50)
            position.done = bool(error) or not (process.strands or process.calls)
        elif not (position.requests or position.wait):
            raise Unseen(
                f"{process.name} waits for a Python lock, event or queue, and none of its own "
                "threads will free it. Real clients are separate processes, and share none"
            )
        return position

    def _in_loop(self, position: Position, process: Process) -> Position:
        """Note whether it repeats itself. Returns an earlier position, if it is just the same."""
        assert position.parent
        earlier = list(islice(_way_to(position.parent), LONGEST_ROUND))
        before = position.parent.streaks + (0,) * LONGEST_ROUND
        position.streaks = tuple(
            streak + 1 if _likeness(other) == _likeness(position) else 0
            for other, streak in zip(earlier, before, strict=False)
        )
        is_simple = len(process.strands) == 1 and not (process.has_loop or process.looks)
        if any(position.streaks) and is_simple and (place := place_of(process.strands[0].frame)):
            text = process.without_tokens(repr(place))
            position.place = Place((place, position.requests), text, (process.draws, position.wait))
        for length, streak in enumerate(position.streaks, 1):
            if streak >= length and not position.round:
                position.round = (*reversed(earlier[: length - 1]), position)
                position.tries = streak // length + 1
            if streak >= length and self._is_back(position, earlier[:length]):
                for member in earlier[:length]:
                    member.looping = True
                return earlier[length - 1]
        return position

    def _is_back(self, position: Position, earlier: list[Position]) -> bool:
        """Whether it is just as it was at the last of these, which go back in time."""
        now, then, round = position.place, earlier[-1].place, [position, *earlier[:-1]]
        if not (now and then and now[1:] == then[1:]):
            return False
        # A token that never reached Redis is as good as a new one.
        if now.exact != then.exact and any(p.answer.wrote for p in round):
            return False
        commands = [c for p in round for request in p.requests for c in request.commands]
        is_timeless = not self.study.oracle.depends_on_the_date(commands)
        return is_timeless and is_a_while_loop([p.stride for p in round])

    def _one_of_its_kind(self, position: Position) -> Position:
        """Once a client is done, all that matters is how it ended."""
        ending = position.ending
        assert ending
        error = ending.error and (type(ending.error), str(ending.error), ending.waited_long)
        result = Fingerprint({"": ending.result}, private=True)
        if result.opaque or result.too_large:
            return position
        return self._finished.setdefault((position.client, error, *result.parts), position)

    def _fingerprint(self) -> Fingerprint:
        found = Fingerprint({"the clients": list(self.study.race.clients.values())})
        self.study.work += found.size // 8
        if found.too_large:
            raise Unseen(
                "the clients can reach too much Python data to watch for changes. "
                "Keep large values out of their closures and globals"
            )
        return found


def _way_to(position: Position | None) -> Iterator[Position]:
    """From it back to the client's start."""
    while position and position.parent:
        yield position
        position = position.parent


def _steps_for_ever(position: Position) -> int:
    return FOR_EVER * len(position.round)


def _waiting_for(process: Process) -> tuple[tuple[Request, ...], Wait | None]:
    requests = tuple(waiting.request for waiting in process.calls)
    if not (timer := process.next_timer()):
        return requests, None
    left = max(timer.at - process.now, 0) // MILLISECOND
    request = process.calls.index(timer.call) if timer.call in process.calls else None
    return requests, Wait(left, timer.is_sleep, request)


def _shape(process: Process) -> Any:
    requests, wait = _waiting_for(process)
    return process.without_tokens(repr(requests)), wait and wait[1:], bool(process.ending)


def _likeness(position: Position) -> Any:
    return position.shape, position.answer[:4], position.outside


def _is_a_pause(position: Position, answer: Answer) -> bool:
    request = position.requests[answer.number] if answer.kind == "reply" else None
    return bool(request and request.event and not request.commands)
