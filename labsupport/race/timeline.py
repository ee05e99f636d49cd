"""Turn the moves of one order into the rows of a timeline."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from labsupport.race.blame import brief
from labsupport.race.commands import Request, readable
from labsupport.race.model import Run, Step
from labsupport.race.positions import Position
from labsupport.race.scheduler import Event, World
from labsupport.race.snapshot import Key, as_text, duration, read_keys
from labsupport.race.study import Study

EXPIRES = "time passes: {} expires"


def step_of(who: str, request: Request, replies: Sequence[Any] = ()) -> Step:
    if request.event:
        return Step(who, event=request.event)
    event = "" if request.commands else "waits for a message"
    return Step(who, readable(request.commands), [*map(_text, replies)], event, request.caller)


def _text(reply: Any) -> Any:
    if isinstance(reply, dict):
        return {_text(key): _text(value) for key, value in reply.items()}
    if isinstance(reply, list | tuple):
        return [*map(_text, reply)]
    return as_text(reply) if isinstance(reply, bytes) else reply


def waiting(who: str, position: Position) -> Step:
    """What a client does until its next timer is due."""
    assert (wait := position.wait)
    time = duration(wait.milliseconds)
    if wait.request is None:
        return Step(who, event=f"{'sleeps' if wait.is_sleep else 'times out after'} {time}")
    return replace(step_of(who, position.requests[wait.request]), ending=f"times out after {time}")


class Timeline:
    def __init__(self, study: Study, with_keys: bool = False) -> None:
        self.study, self.with_keys = study, with_keys
        self.run = Run(study.client(), study.names)
        self._keys: dict[object, list[Key]] = {}

    def note(self, event: Event) -> None:
        move, source, target, run = event.move, event.source, event.target, self.run
        if move.kind != "start" or self.study.shares:
            run.moves.append(move)
        gone = event.before.server.keys.keys() - event.after.server.keys.keys()
        expired = [] if event.ready else sorted(as_text(key) for _, key in gone)
        if source and target:
            step = self._step(event, source, target)
            if has_ended := target.ending and not (source.ending or target.ending.dead):
                step.ending = "\n".join(filter(None, [step.ending, _ending(target)]))
            # A call or a sleep needs a row only if something comes of it.
            sleeps = move.kind == "wake" and source.wait and source.wait.is_sleep
            matters = expired or has_ended or event.before.outside is not event.after.outside
            if matters or not (sleeps or move.kind == "start"):
                self._add(step, event.before if expired else event.after)
            if target.wait and target.wait.is_sleep:
                step.slept = target.wait.milliseconds / 1000
        for key in expired:
            self._add(Step("", event=EXPIRES.format(key)), event.after)

    def keys(self, world: World) -> list[Key]:
        keys = world.server.keys
        if keys not in self._keys:
            # They go in without their TTLs, which would run out while we look.
            self.study.oracle.load({n: (e.value, -1) for n, e in keys.items()}, 0)
            self._keys[keys] = []
            for db in sorted({db for db, _ in keys}):
                ttls = {as_text(key): e.ttl for (n, key), e in keys.items() if n == db}
                where = "" if db == self.study.race.db else f" (database {db})"
                for key in read_keys(self.study.sandbox.raw(db), most=12):
                    self._keys[keys].append(
                        replace(key, name=key.name + where, ttl_ms=ttls[key.name])
                    )
        return self._keys[keys]

    def _add(self, step: Step, world: World) -> None:
        step.keys = self.keys(world) if self.with_keys else None
        self.run.steps.append(step)

    def _step(self, event: Event, source: Position, target: Position) -> Step:
        kind, who = event.move.kind, event.move.who
        if ready := event.ready:
            step = step_of(who, source.requests[ready.request], ready.replies)
            return replace(step, lost=kind == "lose")
        if kind == "wake":
            return waiting(who, source)
        has_begun = source.steps or (source.depth and self.study.shares)
        events = {"crash": "dies" if has_begun else "never calls", "start": "calls"}
        return Step(who, event=events.get(kind, "goes on trying, in vain"))


def _ending(position: Position) -> str:
    assert (ending := position.ending)
    return (
        f"raises {type(ending.error).__name__}"
        if ending.error
        else f"returns {brief(ending.result)}"
    )
