"""Tell for certain that a thread has gone round a loop, and is just where it was.

It is, if it stands at the same instruction with the same variables, and has had the same replies
in both rounds. But a `for` loop keeps its iterator where Python does not show it, and so does a
function in C, such as `any`. So we also watch that neither of those has moved the loop on.
"""

import dis
from collections.abc import Sequence
from functools import cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

from labsupport.race.blame import origin
from labsupport.race.clients.fingerprint import REDIS_STATE, Fingerprint


class Stride(NamedTuple):
    """What one step did to the frames that it began in, counted from the outermost."""

    kept: int  # how many of them are still there
    ran: frozenset[int]
    iterated: frozenset[int]


class Tracker:
    """Follows one step. `trace` is for `sys.settrace`."""

    def __init__(self, frame: FrameType | None) -> None:
        self._frames = _frames_of(frame)
        self._ran: set[int] = set()
        self._iterated: set[int] = set()
        for outer in self._frames:
            outer.f_trace = self._line

    def trace(self, frame: FrameType, event: str, arg: object) -> Any:
        return self._line if frame in self._frames else None  # a generator that is resumed

    def _line(self, frame: FrameType, event: str, arg: object) -> Any:
        if event == "line":
            self._ran.add(depth := self._frames.index(frame))
            if frame.f_lineno in _lines_that_iterate(frame.f_code):
                self._iterated.add(depth)
        return self._line

    def stride(self, frame: FrameType | None) -> Stride:
        for outer in self._frames:
            outer.f_trace = None
        kept = sum(a is b for a, b in zip(self._frames, _frames_of(frame), strict=False))
        return Stride(kept, frozenset(self._ran), frozenset(self._iterated))


def is_a_while_loop(strides: Sequence[Stride | None]) -> bool:
    known = [stride for stride in strides if stride]
    if len(known) < len(strides):
        return False
    innermost = min(stride.kept for stride in known) - 1  # of the frames that lasted all round
    has_iterated = any(depth <= innermost for stride in known for depth in stride.iterated)
    return not has_iterated and any(innermost in stride.ran for stride in known)


def place_of(frame: FrameType | None) -> Any:
    """Where a thread stands, with all of its variables. None if some cannot be seen."""
    variables = {
        f"{depth} {id(outer.f_code)} {outer.f_lasti}": dict(outer.f_locals)
        for depth, outer in enumerate(_frames_of(frame))
    }
    found = Fingerprint(variables, private=True)
    return None if found.opaque or found.too_large else found.parts


def _frames_of(frame: FrameType | None) -> list[FrameType]:
    frames = []
    while frame and (module := frame.f_globals.get("__name__")) != __package__ + ".supervisor":
        is_plumbing = origin(module) == "plumbing" and module not in REDIS_STATE
        if not is_plumbing or frame.f_code.co_name == "transaction":
            frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


@cache
def _lines_that_iterate(code: CodeType) -> set[int | None]:
    steps = dis.get_instructions(code)
    return {step.positions.lineno for step in steps if step.opname == "FOR_ITER" and step.positions}
