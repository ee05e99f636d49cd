"""fakeredis, in this process, for machines that have no Redis server."""

import asyncio
import re
from collections.abc import Sequence
from typing import Any

from labsupport.backends.base import Backend
from labsupport.backends.binary import install_advice
from labsupport.backends.mends import mend_fakeredis
from labsupport.backends.versions import Version

# fakeredis lacks these, or answers them in a way that Redis would not.
UNLIKE_REDIS = re.compile(
    r"(INFO|MEMORY|OBJECT|SLOWLOG|LATENCY|MONITOR|DEBUG|PFCOUNT|SAVE|BGSAVE|BGREWRITEAOF|LASTSAVE"
    r"|REPLICAOF|SLAVEOF|ROLE|WAIT|CLUSTER|SHUTDOWN|AUTH|ACL|DUMP|CLIENT (LIST|INFO)"
    r"|CONFIG(?! [GS]ET NOTIFY-KEYSPACE-EVENTS))( |$)"
)


class Fake(Backend):
    version = Version("fakeredis", "7.0")

    def __init__(self) -> None:
        import fakeredis  # slow to import, and not needed beside a real server

        mend_fakeredis()
        self._server = fakeredis.FakeServer(version=(7, 0))
        self.options = {
            "connection_class": fakeredis.FakeRedisConnection,
            "server": self._server,
            "decode_responses": True,
        }

    @property
    def async_options(self) -> dict[str, Any]:
        from fakeredis.aioredis import FakeAsyncRedisConnection

        class YieldingConnection(FakeAsyncRedisConnection):
            async def send_packed_command(self, *args: Any, **kwargs: Any) -> None:
                await super().send_packed_command(*args, **kwargs)
                await asyncio.sleep(0)  # Other tasks run while a real reply is on its way.

        return self.options | {"connection_class": YieldingConnection}

    def refusal(self, words: Sequence[str]) -> str | None:
        if found := UNLIKE_REDIS.match(" ".join(words[:3]).upper()):
            why = f"{found[1]} needs a real server: fakeredis would not answer as Redis does"
        else:
            why = self.version.cannot_run(words)
        return f"{why}. {install_advice()}" if why else None

    def reset(self) -> None:
        with self.client() as r:
            r.flushall()
            r.script_flush()
            r.function_flush()

    def close(self) -> None:
        self._server.connected = False
