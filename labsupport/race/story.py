"""Run a story: a plain test with one caller, recorded so that it too can be shown as a timeline."""

import asyncio
import inspect
import io
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any

import redis

from labsupport.backends import Server, install_advice
from labsupport.errors import LabError
from labsupport.race.blame import brief, name_of, raised
from labsupport.race.clients.process import SECOND, Killed, current, outside
from labsupport.race.commands import Request, readable
from labsupport.race.model import Command, Problem, Run, Step
from labsupport.race.sandbox import Sandbox
from labsupport.race.server.direct import Direct
from labsupport.race.snapshot import read_keys
from labsupport.race.timeline import EXPIRES, step_of

Story = Callable[[redis.Redis, Any], None]
SHOWN = 14  # steps at the end of a story
YOU = "Your code"


class _Teller(Direct):
    """One caller in a story."""

    note: Callable[[Step], None] | None = None

    def __init__(self, name: str, sandbox: Sandbox) -> None:
        super().__init__(name, sandbox.host, sandbox.wire)
        self.sandbox, self.before = sandbox, self._before
        self.process.server = self

    def _before(self, request: Request) -> list[Any] | None:
        if not self.note:
            return None
        self.note(step := step_of(self.process.name, request))
        return None if request.event else step.replies


def _teller() -> Any:
    assert current.process and current.process.server, "only inside a story"
    return current.process.server


def tell(sandbox: Sandbox, story: Story, answer: Callable[..., Any]) -> Run:
    run = _tell(sandbox, story, answer, skip=None)
    if not run.problem or run.problem.status != "failed":
        del run.steps[8:]
        return run
    again = _tell(sandbox, story, answer, skip=max(0, len(run.steps) - SHOWN))
    run = again if again.problem else run
    run.left_out = max(0, len(run.steps) - SHOWN)
    del run.steps[: run.left_out]
    run.names = list(dict.fromkeys(step.who for step in run.steps))
    return run


def _tell(sandbox: Sandbox, story: Story, answer: Callable[..., Any], skip: int | None) -> Run:
    """Note the keys after each step, but for the first `skip`. None: never, which is faster."""
    sandbox.wire.ask([("FLUSHALL", "ASYNC")])
    sandbox.printed.clear()
    sandbox.host.start_clock(ticking=True)
    run, you = Run(sandbox.client(), [YOU]), _Teller(YOU, sandbox)

    def note_keys() -> None:
        steps = run.steps
        if skip is not None and skip < len(steps) <= skip + SHOWN and steps[-1].keys is None:
            with outside():
                steps[-1].keys = read_keys(sandbox.raw(), most=12)

    def note(step: Step) -> None:
        note_keys()
        run.steps.append(step)

    def awaited(*args: Any, **named: Any) -> Any:
        """A story calls an `async def` answer as it would any other."""
        clients = (sandbox.client(is_async=True) if arg is run.r else arg for arg in args)
        return asyncio.run(answer(*clients, **named))

    call = awaited if inspect.iscoroutinefunction(answer) else answer

    def watched(*args: Any, **named: Any) -> Any:
        if current.process is not you.process or you.note:  # called by a rival, or by itself
            return call(*args, **named)
        shown = ", ".join(_argument(arg) for arg in args)
        note(Step(YOU, event=f"{getattr(answer, '__name__', 'answer')}({shown})"))
        you.note = note
        try:
            result = call(*args, **named)
        except Exception as error:
            run.steps[-1].ending = f"raises {type(error).__name__}"
            raise
        finally:
            you.note = None
            note_keys()
        run.steps[-1].ending = f"returns {_argument(result)}"
        return result

    try:
        with you.running():
            story(run.r, watched)
    except Killed:
        raise
    except BaseException as error:
        run.problem = raised(error, name_of(story))
    if sandbox.host.unseen:
        line = run.problem.line if run.problem else ""
        run.problem = Problem("inconclusive", "can be followed", sandbox.host.unseen, line)
    return run


def _argument(value: Any) -> str:
    if isinstance(value, redis.Redis):
        return "r"
    plain = isinstance(value, str | bytes | int | float | list | tuple | dict | set | None)
    return brief(value) if plain else getattr(value, "__name__", f"<{type(value).__name__}>")


def elapsed() -> float:
    """Seconds since this story began, or none in a race. No key is older."""
    assert current.process, "only inside a check"
    return time.monotonic() - current.process.host.boot / SECOND


def server_time(r: redis.Redis) -> float:
    """Seconds on the clock by which a story's keys expire: the server's, plus the time slept."""
    now: Any = r.time()
    return float(now[0] + now[1] / 1e6 + _teller().process.now / SECOND)


@contextmanager
def own_server(config: str = "") -> Iterator[Server]:
    """A real server, started from this `redis.conf` text. In the block, connections are real."""
    sandbox = _teller().sandbox
    if not sandbox.binary.path:
        why = f"this check starts a real server, but {sandbox.binary.note}. {install_advice()}"
        raise sandbox.host.cannot_follow(why)
    with outside(), ExitStack() as stack:
        try:
            with redirect_stdout(io.StringIO()):  # `overruled` has what it would print
                server = Server(sandbox.binary.path, config)
        except LabError as error:
            raise AssertionError(str(error)) from None
        stack.callback(server.close)
        yield server


def lapse(r: redis.Redis, key: str) -> None:
    """Make `key` expire now, in a step that is shown as time's doing and not as a command."""
    assert current.process, "only inside a check"
    current.process.ask(
        Request(((b"DEL", key.encode()),), connection=-1, event=EXPIRES.format(key))
    )


@contextmanager
def round_trips(meanwhile: Callable[[], object] | None = None) -> Iterator[list[Sequence[Command]]]:
    """Collect a story's round trips. `meanwhile` is another client: it runs in every gap."""
    you = _teller()
    trips: list[Sequence[Command]] = []

    def note(commands: Sequence[Command]) -> None:
        if trips and meanwhile:
            rival = _Teller("Meanwhile", you.sandbox)
            rival.note, rival.time_passes = you.note, False
            rival.process.entropy, rival.process.random = you.process.entropy, you.process.random
            with rival.running():
                meanwhile()
        trips.append(readable(commands))

    before = you.process.on_trip, you.time_passes
    you.process.on_trip, you.time_passes = note, you.time_passes and not meanwhile
    try:
        yield trips
    finally:
        you.process.on_trip, you.time_passes = before
