"""Do a check in threads of its own, so that the kernel can be got back from any code."""

import ctypes
import os
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from contextvars import copy_context
from queue import SimpleQueue
from typing import Any, TypeVar

from labsupport.race.blame import their_line
from labsupport.race.clients.process import Host, Killed, current

T = TypeVar("T")
STUCK_SECONDS = 4.0  # between two commands, which normally takes microseconds
TICK = 0.1


class Stuck(Exception):
    """The work was stopped by force, at this line. Its server must not be used again."""


class Workers:
    """A thread for each client, kept from one order to the next, as a real worker's would be."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self._jobs: dict[str, SimpleQueue[Callable[[], None] | None]] = {}

    def start(self, name: str, job: Callable[[], None]) -> None:
        if self.host.stopped:
            raise Killed
        if name not in self._jobs:
            self._jobs[name] = SimpleQueue()
            _spawn(self.host, self._serve, self._jobs[name])
        context = copy_context()
        self._jobs[name].put(lambda: context.run(job))

    def dismiss(self, name: str | None = None) -> None:
        for one in [name] if name else list(self._jobs):
            self._jobs.pop(one).put(None)

    @staticmethod
    def _serve(jobs: "SimpleQueue[Any]") -> None:
        while job := jobs.get():
            job()


def _spawn(host: Host, work: Callable[..., None], *args: Any) -> threading.Thread:
    def run() -> None:
        with suppress(Killed):
            context.run(work, *args)

    context = copy_context()
    host.threads.append(thread := threading.Thread(target=run, name="check", daemon=True))
    thread.start()
    return thread


def supervise(workers: Workers, work: Callable[[], T], tick: Callable[[], None]) -> T:
    """Raises `Stuck` if nothing happens for long. Other programs' load does not count."""
    outcome: Future[T] = Future()
    host = workers.host

    def direct() -> None:
        _stay_on_this_core()
        host.moving = threading.get_ident()
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    director = _spawn(host, direct)
    try:
        pulse, quiet, cpu_before = -1, 0.0, 0.0
        while not wait([outcome], TICK).done:
            if pulse != host.pulse:
                pulse, quiet, cpu_before = host.pulse, 0.0, time.process_time()
            quiet, cpu = quiet + TICK, time.process_time() - cpu_before
            is_spinning, is_blocked = cpu > STUCK_SECONDS * 0.9, cpu < quiet / 50
            if quiet > STUCK_SECONDS and (is_spinning or is_blocked or quiet > 15 * STUCK_SECONDS):
                frame = sys._current_frames().get(host.moving)
                raise Stuck(their_line(traceback.walk_stack(frame)) if frame else "")
            tick()
        director.join()
    except BaseException:  # Stuck, or "Interrupt kernel"
        workers.dismiss()
        _stop_by_force(host)
        raise
    workers.dismiss()
    return outcome.result()


def _stay_on_this_core() -> None:
    """For this thread and those that it starts. They take turns, and a turn passes faster so."""
    if sys.platform == "linux":
        with suppress(OSError, ValueError):
            os.sched_setaffinity(0, [ctypes.CDLL(None).sched_getcpu()])


def _stop_by_force(host: Host) -> None:
    """Raise in each thread that is still going. One that is blocked gets it when it wakes."""
    host.stop()
    for error in (Killed, Killed, _Parked):
        deadline = time.monotonic() + 0.2
        for thread in list(host.threads):
            thread.join(max(deadline - time.monotonic(), 0))
            if thread.is_alive():
                _raise_in(thread, error)
        before = time.process_time()
        time.sleep(0.1)
        if time.process_time() - before < 0.002 or not any(t.is_alive() for t in host.threads):
            return


def _raise_in(thread: threading.Thread, error: type[BaseException]) -> None:
    """Python 3.11 flags the whole interpreter until some thread takes such an error, and meanwhile
    a debugger or profiler hangs at its next call. As `thread` may never wake, we take one too.
    """
    set_error = ctypes.pythonapi.PyThreadState_SetAsyncExc
    theirs, ours = ctypes.c_ulong(thread.ident or 0), ctypes.c_ulong(threading.get_ident())
    with suppress(Killed):
        set_error(theirs, ctypes.py_object(error))
        set_error(ours, ctypes.py_object(Killed))
        while True:  # until it arrives
            pass


class _Parked(BaseException):
    """For a loop that swallows every exception: making this one puts the thread to sleep."""

    def __init__(self) -> None:
        current.process = None
        threading.Event().wait()


class _Stream:
    def __init__(self, real: Any, kept: deque[str]) -> None:
        self._real, self._kept = real, kept

    def write(self, text: str) -> None:
        if current.process:
            self._kept.append(text[:200])
        else:
            self._real.write(text)

    def flush(self) -> None:
        if not current.process:
            self._real.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


@contextmanager
def keeping_output(kept: deque[str]) -> Iterator[None]:
    """Code that runs hundreds of times must not flood the notebook."""
    out: Any = _Stream(sys.stdout, kept)
    errors: Any = _Stream(sys.stderr, kept)
    with redirect_stdout(out), redirect_stderr(errors):
        yield
