"""The moves that a state allows, and the state that each leads to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from labsupport.race.clients.process import Answer
from labsupport.race.commands import keys_of
from labsupport.race.model import Move, Unseen
from labsupport.race.positions import START, Outside, Position, Positions
from labsupport.race.server.oracle import Replies, is_beyond_a_race
from labsupport.race.server.state import Name, State
from labsupport.race.snapshot import as_text
from labsupport.race.study import Study

MOST_OVERTAKINGS = 4  # or a task that polls could do so for ever, while the others stand still
FAULTS = ("crash", "lose", "lapse")


class Ready(NamedTuple):
    """A request that the server can answer now."""

    request: int
    replies: Replies
    after: State


@dataclass(eq=False)
class World:
    """All of a state but where the clients stand. Equal worlds are one object."""

    server: State
    outside: Outside | None
    faults: frozenset[str]  # that have been used
    lapsed: tuple[str, ...]
    ready: dict[Position, list[Ready]] = field(default_factory=dict)
    choices: dict[Position | None, Any] = field(default_factory=dict)


class Event(NamedTuple):
    """A move that has been made, for whoever keeps a timeline."""

    move: Move
    before: World
    after: World
    source: Position | None = None
    target: Position | None = None
    ready: Ready | None = None


class Scheduler:
    def __init__(self, study: Study, tells: Callable[[Event], None] | None = None) -> None:
        self.study, self.race, self.semantics = study, study.race, study.semantics
        self.tells = tells
        # The date is left out of a state if nobody reads it, as it would keep states apart.
        self.keeps_the_date = bool(tells) or study.host.reads_the_date
        self.positions = Positions(study)
        self._worlds: dict[object, World] = {}
        self.opening = self._world(self.positions.opening, None, frozenset(), ())
        study.notes.existed |= self.opening.server.keys.keys()

    # What may happen

    def ready(self, world: World, position: Position) -> list[Ready]:
        if position not in world.ready:
            found, date = [], position.date if self.keeps_the_date else 0
            for index, request in enumerate(position.requests):
                for command in filter(is_beyond_a_race, request.commands):
                    raise Unseen(f"a race cannot follow {as_text(b' '.join(command[:2]))}")
                outcomes = self.semantics.outcomes(world.server, position.client, request, date)
                found += [Ready(index, *outcome) for outcome in outcomes]
            world.ready[position] = found
        return world.ready[position]

    def moves(self, world: World, position: Position) -> list[Move]:
        """A client's own moves, without faults."""
        name = self.study.names[position.client]
        if position.done or not position.depth:
            return [] if position.done else [Move("start", name)]
        moves = [Move("step", name, which) for which in range(len(self.ready(world, position)))]
        if self._may_wake(world.server, position, bool(moves)):
            moves.append(Move("wake", name))
        if position.round and self._in_vain(world.server, position):
            if position.tries >= self.race.tries and not position.looping:
                moves = [Move("repeat", name)]
            if self._awaited(world.server, position):
                moves.append(Move("outwait", name))
        return moves

    def losses(self, world: World, position: Position) -> list[Move]:
        if position.done or not self.race.lost_replies or "lose" in world.faults:
            return []
        asked = (position.requests[ready.request] for ready in self.ready(world, position))
        name = self.study.names[position.client]
        return [Move("lose", name, n) for n, r in enumerate(asked) if r.commands and not r.event]

    def may_crash(self, world: World) -> bool:
        return self.race.crashes and "crash" not in world.faults

    def lapses(self, world: World) -> list[Move]:
        """The key that would expire first comes first."""
        timed = sorted((e.ttl, as_text(name[1])) for name, e in world.server.keys.items() if e.left)
        return [
            Move("lapse", key)
            for key in dict.fromkeys(key for _, key in timed)
            if key not in self.race.lasting and any(fnmatchcase(key, p) for p in self.race.lapses)
        ]

    def _may_wake(self, server: State, position: Position, can_move: bool) -> bool:
        """A client's timeouts and leases do not run out for its own slow threads."""
        if not (wait := position.wait) or not can_move:
            return bool(wait)
        if wait.is_sleep and position.overtakings >= MOST_OVERTAKINGS:
            self.study.notes.held_back_a_sleeper = True
            return False
        return wait.is_sleep and not server.aged(position.client, wait.milliseconds).overdue()

    def _in_vain(self, server: State, position: Position) -> list[State]:
        """The states in one more round of its loop, or none if that would not be like the last."""
        client, states = position.client, []
        state = start = server.aged(client, 1)  # so that a TTL which is read or renewed shows
        for like in position.round:
            assert like.parent
            for index, request in enumerate(like.parent.requests):
                if self.study.oracle.depends_on_the_date(request.commands):
                    return []
                outcomes = self.semantics.outcomes(state, client, request, 0)
                is_answered = like.answer.kind == "reply" and like.answer.number == index
                if [replies for replies, _ in outcomes] != [like.answer.replies][:is_answered]:
                    return []
                state = outcomes[0][1] if outcomes else state
            states.append((state := state.keeping(client, like.sessions)).aged(client, -1))
        return states if state.keys == start.keys and not start.overdue() else []

    def _awaited(self, server: State, position: Position) -> Name | None:
        """A key that will expire as the client goes on asking, and so end its wait."""
        client = position.client
        aging = sorted((e.left[client], n) for n, e in server.keys.items() if e.ages_with(client))
        return next((n for _, n in aging if not self._in_vain(server.without([n]), position)), None)

    # What happens

    def make(self, world: World, position: Position, move: Move) -> tuple[World, Position] | None:
        """A client's move. None if it turns out to be impossible."""
        server, client, ready = world.server, position.client, None
        if move.kind == "crash":
            target = self.positions.dead[client]
            after = self._next(world, server.after_the_end_of(client), world.outside, "crash")
        elif move.kind == "outwait":
            if not (name := self._awaited(server, position)) or not self._is_endless(
                world, position
            ):
                return None
            after = self._aged(world, server.aged(client, server.keys[name].left[client]))
            target = position
        elif move.kind == "repeat":
            after, target = self._repeat(world, position)
        elif move.kind in ("step", "lose"):
            ready = self.ready(world, position)[move.which]
            self._note(server, position, ready)
            kind = "reply" if move.kind == "step" else "lose"
            answer = Answer(kind, ready.request, ready.replies, self._writes(server, ready))
            after, target = self._answer(world, ready.after, position, answer)
        else:
            # Time in an endless loop is spent waiting for a slow client, and ages no key.
            slept = position.wait.milliseconds if position.wait and not position.looping else 0
            aged = self._aged(world, server.aged(client, slept))
            answer = START if move.kind == "start" else Answer("wake")
            after, target = self._answer(aged, aged.server, position, answer)
        if self.tells:
            self.tells(Event(move, world, after, position, target, ready))
        return after, target

    def pass_time(self, world: World, move: Move) -> World | None:
        """A "lapse" or a "wait". None if no such key has a TTL."""
        server = world.server
        timed = {name: entry.ttl for name, entry in server.keys.items() if entry.left}
        named = [name for name in timed if as_text(name[1]) == move.who]
        if not (named if move.kind == "lapse" else timed):
            return None
        if move.kind == "lapse":
            after = self._expired(world, server, named, "lapse")
        else:
            passed = min(timed.values())
            server = server._replace(now=server.now + passed) if self.keeps_the_date else server
            after = self._aged(world, server.aged(0, passed, everyone=True))
        if self.tells:
            self.tells(Event(move, world, after))
        return after

    def _answer(
        self, world: World, server: State, position: Position, answer: Answer
    ) -> tuple[World, Position]:
        if self.keeps_the_date and answer is not START:
            answer = answer._replace(now=server.now)
        target, outside = self.positions.advance(position, answer, world.outside)
        if self.keeps_the_date and server.keys != world.server.keys:
            server = server._replace(now=max(server.now, position.date))
        if target.done:
            server = server.after_the_end_of(position.client)
        else:
            server = server.keeping(position.client, target.sessions)
        return self._next(world, server, outside, "lose" if answer.kind == "lose" else ""), target

    def _repeat(self, world: World, position: Position) -> tuple[World, Position]:
        self.study.notes.skipped_tries = True
        client, server, length = position.client, world.server, len(position.round)
        awaited = self._awaited(server, position)
        answer = Answer("repeat", server.keys[awaited].left[client] if awaited else 0)
        if not (
            stretch := self.positions.repeat(
                position, answer._replace(now=server.now), world.outside
            )
        ):
            return world, position
        server = self._in_vain(server, position)[(stretch.steps - 1) % length]
        aged = self._aged(world, server.aged(client, stretch.milliseconds))
        return self._answer(aged, aged.server, position, answer)

    def _is_endless(self, world: World, position: Position) -> bool:
        if position.tries >= self.race.tries and not position.looping:
            return self._repeat(world, position)[1] is position
        target, _ = self.positions.advance(position, position.round[0].answer, world.outside)
        return target.depth <= position.depth and not target.done

    def _writes(self, server: State, ready: Ready) -> bool:
        has_published = any(session.inbox for session in ready.after.sessions.values())
        return has_published or (ready.after.keys, ready.after.flags) != (server.keys, server.flags)

    def _note(self, server: State, position: Position, ready: Ready) -> None:
        notes, request = self.study.notes, position.requests[ready.request]
        notes.spoke.add(position.client)
        notes.asked_for.update((request.db, key) for key in keys_of(request.commands) or ())
        if self._writes(server, ready):
            notes.written.add(request.db)
            notes.existed |= ready.after.keys.keys()

    def _aged(self, world: World, server: State) -> World:
        return self._expired(world, server, server.overdue())

    def _expired(
        self, world: World, server: State, names: Sequence[Name], fault: str = ""
    ) -> World:
        keys = [as_text(key) for _, key in names]
        return self._next(
            world, self.semantics.expire(server, list(names)), world.outside, fault, keys
        )

    def _next(
        self, world: World, server: State, outside: Any, fault: str, lapsed: Sequence[str] = ()
    ) -> World:
        if fault:
            self.study.notes.faults.add(fault)
        faults = world.faults | {fault} if fault else world.faults
        return self._world(server, outside, faults, tuple(dict.fromkeys([*world.lapsed, *lapsed])))

    def _world(self, *parts: Any) -> World:
        return self._worlds.get(parts) or self._worlds.setdefault(parts, World(*parts))
