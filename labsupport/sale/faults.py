"""Workers that get killed and lose replies, at the level of single commands."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from random import Random
from typing import TypeVar

import redis

from labsupport.race.clients import hooks
from labsupport.race.clients.process import Host, Killed
from labsupport.race.commands import Request
from labsupport.race.server.direct import Direct
from labsupport.race.server.wire import Wire
from labsupport.sale.plan import Trouble

T = TypeVar("T")


class Workers:
    """They run in the caller's thread, so one seed always gives one history."""

    def __init__(self, r: redis.Redis, trouble: Trouble, rng: Random) -> None:
        self.trouble, self.rng = trouble, rng
        self.faults: Counter[str] = Counter()
        pool = r.connection_pool
        self._wire = Wire({"connection_class": pool.connection_class, **pool.connection_kwargs})
        self._host = Host(self._wire.at_once, ticking=True)
        self._calls = 0
        self._closing = ExitStack()
        self._closing.enter_context(hooks.installed())
        self._closing.callback(self._wire.close)

    def call(self, job: Callable[[], T], rival: Callable[[], object] | None = None) -> T | None:
        """The job's result, or None if a fault cut it short.

        `rival` runs just before the job's first or second command, or else after the job.
        """
        rivals = {self.rng.randrange(2): rival} if rival else {}  # by commands sent before it
        sent, dead, result = 0, False, None

        def before(request: Request) -> None:
            nonlocal sent, dead
            if not dead and sent in rivals:
                rivals.pop(sent)()
            sent += 1
            # Once dead, always dead: not even a `finally` block may send anything.
            dead = dead or self.rng.random() < self.trouble.kills
            if dead:
                raise Killed

        def loses_reply() -> bool:
            is_lost = self.rng.random() < self.trouble.lost_replies
            self.faults["lost replies"] += is_lost
            return is_lost

        self._calls += 1
        worker = Direct(f"Worker {self._calls}", self._host, self._wire)
        worker.before, worker.loses_reply, worker.time_passes = before, loses_reply, False
        try:
            with worker.running():
                result = job()
        except Killed:
            pass
        except (redis.ConnectionError, redis.WatchError):
            if not worker.process.lost_a_reply:
                raise
        self.faults["workers killed"] += dead
        for waiting in rivals.values():
            waiting()
        return None if dead else result

    def close(self) -> None:
        self._closing.close()
