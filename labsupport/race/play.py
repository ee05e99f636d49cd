"""Play one given order."""

import traceback
from collections.abc import Sequence
from dataclasses import replace

from labsupport.race.blame import their_line
from labsupport.race.model import Move, Problem, Run, Unseen
from labsupport.race.positions import FOR_EVER, Position
from labsupport.race.rules import GAVE_UP, Rules
from labsupport.race.scheduler import Scheduler
from labsupport.race.study import SetUpFailed, Study
from labsupport.race.timeline import Timeline, step_of, waiting

DEADLOCK = Problem("failed", "never waits for ever", "waits for ever")


class Player:
    def __init__(self, study: Study, with_keys: bool) -> None:
        self.study, self.timeline = study, Timeline(study, with_keys)
        self.run = self.timeline.run
        self.scheduler = Scheduler(study, self.timeline.note)
        self.rules = Rules(self.scheduler, self.run)
        self.world, self.positions = self.scheduler.opening, list(self.scheduler.positions.roots)
        self.is_over = False

    def follow(self, moves: Sequence[Move]) -> None:
        if not any(move.kind == "start" for move in moves):
            for client, name in enumerate(self.study.names):
                self._make(client, Move("start", name))
            if any(position.ending for position in self.positions):
                self._judge()
        for number, move in enumerate(moves, 1):
            if not self.is_over and not self._try(move):
                message = f"move {number}, “{move}”, is not possible there. Has the code changed?"
                self._end(Problem("inconclusive", "can be replayed", message))

    def finish(self) -> None:
        """The clients that are left take turns."""
        seen = set()
        while not self.is_over:
            if (state := (self.world, *self.positions)) in seen:
                self.everyone_waits()
            seen.add(state)
            for name in self.study.names:
                if not self.is_over and not self._try(Move("repeat", name)):
                    self._try(Move("step", name))

    def everyone_waits(self) -> None:
        if all(position.ending for position in self.positions):  # but for background threads
            self._judge(is_over=True)
        elif not self._try(Move("wait")):
            self.deadlock()

    def deadlock(self) -> None:
        stuck = {self.study.names[p.client]: p for p in self.positions if not p.ending}
        message = f"{' and '.join(stuck)} {'waits' if len(stuck) == 1 else 'wait'} for ever"
        if any(position.round and not position.looping for position in stuck.values()):
            message += f" (or for more than {FOR_EVER:,} tries)"
        message += ": nobody else can move, and no key will expire. That is a deadlock"
        for name, position in stuck.items():
            for request in position.requests if not position.wait else ():
                if request.blocks:
                    self.run.steps.append(replace(step_of(name, request), ending=DEADLOCK.message))
        process = self.scheduler.positions.live[next(iter(stuck.values())).client]
        line = their_line(traceback.walk_stack(process.strands[0].frame))
        self._end(replace(DEADLOCK, message=message, line=line))

    def look_ahead(self) -> None:
        """Note each client's next step, and the moves that the race allows."""
        run, scheduler, world = self.run, self.scheduler, self.world
        for name, position in zip(run.names, self.positions, strict=True):
            if position.done or not position.depth:
                continue
            if ready := scheduler.ready(world, position):
                run.upcoming[name] = step_of(name, position.requests[ready[0].request])
            elif position.wait:
                run.upcoming[name] = waiting(name, position)
            elif position.requests:
                run.upcoming[name] = step_of(name, position.requests[0])
            run.possible += [Move("step", name)] if scheduler.moves(world, position) else []
            run.possible += scheduler.losses(world, position)[:1]
            if scheduler.may_crash(world) and position.steps and not position.ending:
                run.possible.append(Move("crash", name))
        if "lapse" not in world.faults and scheduler.lapses(world):
            run.possible.append(Move("lapse"))
        if self.is_over:
            run.possible.clear()

    def _try(self, move: Move) -> bool:
        if move.kind in ("lapse", "wait"):
            return self._pass_time(move)
        client = self.study.names.index(move.who)
        # A step is taken to mean whatever the client must do first: be called, or wake up.
        for first in ("start", "wake") if move.kind in ("step", "lose") else ():
            position = self.positions[client]
            is_due = not position.depth if first == "start" else position.wait
            if is_due and not position.done and not self._allows(position, move):
                self._make(client, Move(first, move.who))
                self._judge()
                timed_out = position.wait and not position.wait.is_sleep
                if timed_out or self.is_over or not self._allows(self.positions[client], move):
                    return True
        if not (self._allows(self.positions[client], move) and self._make(client, move)):
            return False
        self._judge()
        return True

    def _allows(self, position: Position, move: Move) -> bool:
        """Here a fault needs no leave from the race."""
        if move.kind in ("step", "lose"):
            ready = [] if position.done else self.scheduler.ready(self.world, position)
            return move.which < len(ready)
        if move.kind == "crash":
            return not position.ending
        return move in self.scheduler.moves(self.world, position)

    def _pass_time(self, move: Move) -> bool:
        if move == Move("lapse"):
            move = next(iter(self.scheduler.lapses(self.world)), move)
        if world := self.scheduler.pass_time(self.world, move):
            self.world = world
            self._judge()
        return bool(world)

    def _make(self, client: int, move: Move) -> bool:
        if after := self.scheduler.make(self.world, self.positions[client], move):
            self.world, self.positions[client] = after
        return bool(after)

    def _judge(self, is_over: bool = False) -> None:
        is_over = is_over or all(position.done for position in self.positions)
        problem = self.rules.judge(self.world, self.positions, is_over)
        if problem or is_over:
            self._end(None if problem is GAVE_UP else problem)

    def _end(self, problem: Problem | None) -> None:
        self.run.problem, self.is_over = problem, True


def play(
    study: Study, moves: Sequence[Move], finish: bool = False, ends_in: Problem | None = None
) -> Run:
    """Make these moves. Afterwards the scratch server holds the keys as they were left.

    With `finish`, the clients that are left then take turns to the end. `ends_in` is what a search
    found there, which may be that everyone waits.
    """
    study.sandbox.printed.clear()
    try:
        player = Player(study, with_keys=True)
    except SetUpFailed as failure:
        return Run(study.client(), study.names, problem=failure.problem)
    run = player.run
    try:
        run.opening = player.timeline.keys(player.world)
        player.follow(moves)
        if finish:
            player.finish()
        elif ends_in is DEADLOCK and not player.is_over:
            player.deadlock()
        elif ends_in and not player.is_over and all(p.ending for p in player.positions):
            player.everyone_waits()
        player.look_ahead()
    except Unseen as unseen:
        run.problem = Problem("inconclusive", "can be followed", str(unseen))
    finally:
        player.scheduler.positions.close()
    server = player.world.server
    study.oracle.load(
        {n: (e.value, e.ttl) for n, e in server.keys.items()}, study.semantics.epoch + server.now
    )
    return player.rules.outcome(run, player.world, player.positions)
