"""A database on someone's own server. We are a guest there, and touch `shop:` keys only."""

import os
import re
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from urllib.parse import urlsplit

import redis

from labsupport.backends.base import Backend
from labsupport.backends.binary import OLDEST
from labsupport.backends.versions import Version
from labsupport.errors import LabError

MARK = "labsupport:course"  # says that the course has used this database
OPEN, CLOSED = "open in ", "closed"  # the mark's value. Only while it is open are `shop:` keys ours
FORBIDDEN = re.compile(
    r"(FLUSHALL|FLUSHDB|SHUTDOWN|DEBUG|SAVE|BGSAVE|BGREWRITEAOF|REPLICAOF|SLAVEOF|FAILOVER|MONITOR"
    r"|SELECT|SWAPDB|MOVE|MIGRATE|MODULE|CLUSTER|P?SYNC|RESET|CONFIG (?!GET)\w+"
    r"|ACL (?!WHOAMI|CAT)\w+|CLIENT (KILL|PAUSE|UNPAUSE|UNBLOCK)|SCRIPT (FLUSH|KILL|DEBUG)"
    r"|FUNCTION (LOAD|DELETE|FLUSH|KILL|RESTORE)|SLOWLOG RESET|LATENCY RESET|MEMORY PURGE)\b"
)
IN_LUA = re.compile(r"""call\s*\(\s*['"](flushall|flushdb|swapdb|select|move)['"]""", re.IGNORECASE)


class External(Backend):
    def __init__(self, url: str) -> None:
        self.options = _parse(url)
        self.db = self.options.get("db", 0)
        where = self.options.get("path") or f"{self.options['host']}:{self.options['port']}"
        self.name = f"database {self.db} at {where}"
        self.if_gone = (
            f"Nothing answers for {self.name}. Start that server and run the first cell again, "
            "or correct or unset LABSUPPORT_REDIS_URL."
        )
        self._r = self.client()
        self._presence = self._r.pubsub()
        self._held = False

    def server_version(self) -> Version:
        with self._explained():
            server = self._r.info("server")
        # Valkey says that it is Redis 7.2.4, and gives its own version in another field.
        product = "Valkey" if "valkey_version" in server else "Redis"
        return Version(product, str(server[f"{product.lower()}_version"]))

    def inspect(self) -> Version:
        """Return the server's version if the course may use this database. Changes nothing."""
        with self._explained():
            version, server = self.server_version(), self._r.info("server")
            if not version.is_at_least(OLDEST):
                raise LabError(
                    f"The server of {self.name} is {version}, which is too old: the course "
                    "needs 7.0 or later. Upgrade it, or unset LABSUPPORT_REDIS_URL."
                )
            if server.get("redis_mode", server.get("server_mode")) not in (None, "standalone"):
                raise LabError(
                    f"{self.name} is part of a Cluster or a Sentinel. "
                    "Point LABSUPPORT_REDIS_URL at a single server, or unset it."
                )
            if stranger := self._someone_elses_keys():
                raise LabError(
                    f"{self.name} is not empty: it holds {stranger}, so nothing was changed. "
                    "Unset LABSUPPORT_REDIS_URL, and the lab runs a server of its own. Or name an "
                    "empty server, or an empty database if this server has more than one."
                )
        return version

    def reset(self) -> None:
        self.version = self.inspect()
        with self._explained():
            self._move_in()
            self._clear()

    def close(self) -> None:
        with suppress(redis.RedisError):  # a server that is gone needs no tidying
            # After a server restart the database may be someone else's.
            if self._held and self._r.get(MARK) == _this_kernel():
                self._clear()
                if self._r.dbsize() == 1:
                    self._r.delete(MARK)
                else:  # The learner's other keys stay, and must not bar the next lesson.
                    self._r.set(MARK, CLOSED)
            self._leave()
        self._r.close()

    def refusal(self, words: Sequence[str]) -> str | None:
        head = " ".join(words[:2]).upper()
        found = FORBIDDEN.match(head)
        if head.startswith(("EVAL ", "SCRIPT LOAD")):
            found = IN_LUA.search(" ".join(words[:3]))
        if head.startswith("COPY ") and "DB" in map(str.upper, words[3:]):
            found = re.match("(COPY)", head)
        return found and (
            f"{found[1].upper()} is refused: it reaches beyond the course's keys on an external "
            "server. Try it on a server that is yours to break: lab.spare().client()."
        )

    def _someone_elses_keys(self) -> str:
        if (mark := self._r.get(MARK)) is None:
            size = self._r.dbsize()
            return f"{size} key(s) that are not the course's" if size else ""
        with self.client(decode_responses=False) as raw:
            if str(mark).startswith(OPEN) or not any(raw.scan_iter("shop:*", count=1000)):
                return ""
        return "`shop:` keys that were written after the course last closed it"

    def _move_in(self) -> None:
        # A subscription ends with its process, however that dies. A key could go stale.
        self._leave()
        channel = f"{MARK}:{self.db}"
        self._presence.subscribe(channel)
        self._presence.get_message(timeout=5)
        if self._r.pubsub_numsub(channel)[0][1] > 1:
            self._leave()
            holder = str(self._r.get(MARK) or "another kernel").removeprefix(OPEN)
            raise LabError(
                f"{self.name} is in use by {holder}. Shut that kernel down (Kernel menu), "
                "or name another database or server in LABSUPPORT_REDIS_URL."
            )
        self._r.set(MARK, _this_kernel())
        self._held = True

    def _leave(self) -> None:
        self._held = False
        if self._presence.subscribed:
            with suppress(redis.ConnectionError):
                self._presence.unsubscribe()  # and wait, so that the next kernel can come in
                while self._presence.subscribed and self._presence.get_message(timeout=1):
                    pass
        self._presence.close()

    def _clear(self) -> None:
        with self.client(decode_responses=False) as raw:
            keys = raw.scan_iter("shop:*", count=1000)
            while batch := list(islice(keys, 1000)):
                raw.unlink(*batch)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except redis.AuthenticationError:
            raise LabError(
                f"The server of {self.name} refused the login: the password is wrong or missing. "
                "Set LABSUPPORT_REDIS_URL to redis://:PASSWORD@host:port/db, "
                "with special characters in the password percent-encoded."
            ) from None
        except (redis.ConnectionError, redis.TimeoutError) as error:
            if found := re.search(r"certificate verify failed[^(]*", str(error)):
                raise LabError(
                    f"The TLS certificate of {self.name} was refused ({found[0].strip()}). Use the "
                    "host name that it was issued for, and if its authority is a private one, end "
                    "LABSUPPORT_REDIS_URL with ?ssl_ca_certs=PATH_OF_ITS_CA_FILE."
                ) from None
            raise LabError(f"{self.if_gone} ({error})") from None
        except (redis.RedisError, TypeError) as error:  # TypeError: an unknown ?option=
            if self.db and re.search(r"DB index|SELECT", str(error), re.IGNORECASE):
                raise LabError(
                    f"There is no {self.name}: many hosted services have only database 0. "
                    "End LABSUPPORT_REDIS_URL with /0, or unset it."
                ) from None
            cause = str(error).replace(self.options.get("password") or "***", "***")
            raise LabError(
                f"Cannot use {self.name}: {cause}. Correct LABSUPPORT_REDIS_URL, or unset it."
            ) from None


def _this_kernel() -> str:
    notebook = os.path.basename(os.environ.get("JPY_SESSION_NAME", "")) or "Python"
    return f"{OPEN}{notebook} (process {os.getpid()} on {socket.gethostname()})"


def _parse(url: str) -> dict:
    with suppress(ValueError):
        parts = urlsplit(url)
        options = redis.connection.parse_url(url)
        # redis-py would take a mistyped number for database 0, and a missing host for localhost.
        numbered = re.fullmatch(r"/?\d*/?", parts.path) and "@" not in parts.query + parts.fragment
        if parts.scheme == "unix":
            return options | {"decode_responses": True}
        if parts.hostname and numbered:
            return {"port": 6379} | options | {"decode_responses": True}
    raise LabError(  # The value is not repeated: it may hold a password.
        "LABSUPPORT_REDIS_URL is not a Redis URL. Write it as redis://:PASSWORD@host:6379/0, with "
        "special characters in the password percent-encoded, or unset it."
    )
