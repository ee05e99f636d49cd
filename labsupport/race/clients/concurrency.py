"""Threads, locks and event loops that the raced code makes. They wait by giving up their turn."""

import _thread
import asyncio
import inspect
import selectors
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from labsupport.race.clients.connection import settler
from labsupport.race.clients.process import Killed, Process, current, outside

_new_lock = _thread.allocate_lock


class Lock:
    """Outside a race, it is an ordinary lock."""

    def __init__(self) -> None:
        self._lock = _new_lock()
        self.release, self.locked = self._lock.release, self._lock.locked

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if current.process and blocking:
            current.process.wait(lambda: not self.locked(), None if timeout < 0 else timeout)
            return self._lock.acquire(False)
        return self._lock.acquire(blocking, timeout)

    __enter__ = acquire

    def __exit__(self, *error: object) -> None:
        self.release()


def start_thread(process: Process, real: Any, thread: threading.Thread) -> None:
    run, ended = thread.run, []

    def job() -> None:
        try:
            run()
        except SystemExit:  # which ends only its own thread
            pass
        finally:
            ended.append(True)

    process.refuse_if_killed()
    if thread.ident:
        raise RuntimeError("threads can only be started once")
    vars(thread).update(run=process.spawn(job), raced_until=ended.__len__)
    thread.daemon = True
    process.host.threads.append(thread)
    with outside():
        real(thread)


def join_thread(process: Process, real: Any, thread: Any, timeout: float | None = None) -> None:
    if not hasattr(thread, "raced_until"):
        raise process.host.cannot_follow("your code waits for a thread that began before the race")
    if process.wait(thread.raced_until, timeout):
        real(thread)


def submit(process: Process, _: Any, pool: Any, work: Any, /, *args: Any, **named: Any) -> Any:
    """Each job gets a thread of this process: the pool's own may be older than the race."""
    room, threads = process.executors.setdefault(pool, (threading.Semaphore(pool._max_workers), []))
    future: Future[Any] = Future()

    def job() -> None:
        with room:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work(*args, **named))
                except Exception as error:
                    future.set_exception(error)

    threads.append(thread := threading.Thread(target=job))
    thread.start()
    return future


def shut_down(
    process: Process, _: Any, pool: ThreadPoolExecutor, wait: bool = True, **__: Any
) -> None:
    for thread in process.executors.pop(pool, (None, []))[1] if wait else ():
        thread.join()


class Loop(asyncio.SelectorEventLoop):
    def __init__(self, process: Process) -> None:
        self.process, self.has_news = process, False
        process.has_loop = True
        with outside():
            super().__init__(_Selector(self))

    def call_soon_threadsafe(self, callback: Any, *args: Any, **context: Any) -> Any:  # type: ignore[override]
        self.has_news = True
        return self.call_soon(callback, *args, **context)

    def get_debug(self) -> bool:
        return False  # or it would object to `call_soon` from another of the process's threads

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """A task has raised, and nobody awaited it."""
        if "exception" in context and not isinstance(context["exception"], Killed):
            self.process.fail(context["exception"])


class _Selector(selectors.SelectSelector):
    def __init__(self, loop: Loop) -> None:
        super().__init__()
        self.loop = loop

    def select(self, timeout: float | None = None) -> list[Any]:
        loop = self.loop
        if len(self.get_map()) > 1:  # the first is the loop's own
            raise loop.process.host.cannot_follow(
                "your code awaits a network connection that is not redis-py's. Put a stand-in there"
            )
        if timeout != 0:
            loop.process.wait(lambda: loop.has_news, timeout)
        loop.has_news = False
        return []


def async_sleep(process: Process, _: Any, delay: float, result: Any = None) -> Awaitable[Any]:
    async def sleep() -> Any:
        future = asyncio.get_running_loop().create_future()
        with process.timer(delay, settler(future), is_sleep=True):
            await future
        return result

    return sleep()


def call(function: Callable[[Any], Any], given: Callable[[bool], Any], then: Any) -> None:
    """Pass what `function` returns to `then`. `given(is_async)` makes its argument."""
    process = current.process
    assert process
    is_async, before = inspect.iscoroutinefunction(function), len(process.connections)
    result = function(given(is_async))
    if inspect.iscoroutine(result) and not is_async and len(process.connections) == before:
        result.close()  # a lambda around an `async def`, which needs the other kind of client
        result = function(given(True))
    if not inspect.iscoroutine(result):
        then(result)
        return

    async def to_the_last_task() -> None:
        then(await result)
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others)
            del others  # so that an error which nobody awaited is reported now

    with asyncio.Runner(loop_factory=lambda: Loop(process)) as runner:
        runner.run(to_the_last_task())
