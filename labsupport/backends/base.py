"""What every back end offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import redis
import redis.asyncio

from labsupport.backends.versions import Version


class Backend(ABC):
    options: dict[str, Any]  # for redis.ConnectionPool
    version: Version
    if_gone = ""  # what to tell the learner when the server does not answer

    def client(self, **options: Any) -> redis.Redis:
        """A plain client. Made from a pool, it never resends a command whose reply was lost."""
        return redis.Redis.from_pool(redis.ConnectionPool(**self.options | options))

    @property
    def async_options(self) -> dict[str, Any]:
        """For `redis.asyncio.ConnectionPool`."""
        plain = self.options.get("connection_class", redis.Connection)
        return self.options | {"connection_class": getattr(redis.asyncio, plain.__name__)}

    def refusal(self, words: Sequence[str]) -> str | None:
        """Why a lesson's client must not send this command, if it must not."""
        return None

    @abstractmethod
    def reset(self) -> None:
        """Go back to an empty shop. Existing clients keep working."""

    @abstractmethod
    def close(self) -> None:
        """Leave nothing behind. Safe to repeat."""
