"""The server of lesson 20, which is slow and full, and the tools that examine it."""

import subprocess
import time
from contextlib import ExitStack
from typing import Any, NamedTuple

from redis import Redis

from labsupport.backends import Server
from labsupport.backends.private import free_port
from labsupport.errors import LabError
from labsupport.lab import Lab

SETTINGS = """
appendonly yes
slowlog-log-slower-than 500
"""
FILL = """
for _, product in ipairs({'mug', 'teapot', 'spoon'}) do
  redis.call('SET', 'shop:stock:' .. product, 5)
end
for n = 1, 100 do redis.call('SET', 'shop:login:' .. n, 'customer ' .. n, 'EX', 86400) end
local cart = string.rep('mug ', 100)
for n = 1, 20000 do redis.call('SET', 'shop:cart:' .. n, cart) end
"""
ADD_VISITORS = """
local visitors = {}
for n = 1, 5000 do visitors[n] = 'visitor-' .. (ARGV[1] + n) end
redis.call('SADD', 'shop:visitors', unpack(visitors))
"""
MAKE_CERTIFICATE = (
    "openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=redis"
    " -addext subjectAltName=IP:127.0.0.1 -keyout redis.key -out redis.crt"
)


def stock_page(server: Server, request: dict[str, Any], request_log: list[Any]) -> Any:
    request["redis"] = server.client(client_name="stock-page")
    request_log.append(request)
    return request["redis"].get("shop:stock:mug")


class SickShop:
    """A launched `server` after months of neglect, and the programs that are connected to it."""

    def __init__(self, lab: Lab) -> None:
        self._open = ExitStack()
        lab.on_close("sick shop", self._open.close)
        self.server = lab.launch(SETTINGS, "sick")
        with self.server.client() as r:
            r.eval(FILL, 0)
            for so_far in range(0, 200_000, 5000):
                r.eval(ADD_VISITORS, 0, so_far)
            memory: Any = r.info("memory")
            counted = memory["used_memory"] - memory["mem_not_counted_for_evict"]
            self._connect_programs()  # first, as a full Redis 8 refuses SUBSCRIBE
            # Well below what it holds, so that it stays full when its buffers shrink.
            r.config_set("maxmemory", f"{counted // 2**20 - 1}mb")
            r.slowlog_reset()
        with self.server.client(client_name="admin-page") as admin:
            for _ in range(3):
                _get_behind(admin, self._web, "KEYS", "shop:cart:*")

    def _client(self, name: str) -> Redis:
        return self._open.enter_context(self.server.client(client_name=name))

    def _connect_programs(self) -> None:
        self._web = self._client("web")
        self._web.get("shop:stock:mug")
        listener = self._open.enter_context(self._client("refunds").pubsub())
        listener.subscribe("shop:refunds")
        listener.get_message(timeout=10)
        self._client("packer").connection_pool.get_connection().send_command(
            "BRPOP", "shop:jobs", 0
        )
        request_log: list[Any] = []
        for number in range(60):
            stock_page(self.server, request := {"number": number}, request_log)
        for request in request_log:
            self._open.enter_context(request["redis"])

    def serve_customers(self) -> None:
        """Send 300 commands, as 100 page views would."""
        for n in range(1, 101):
            self._web.get(f"shop:login:{n}")
            self._web.get(f"shop:cart:{n}")
            self._web.get("shop:stock:teapot" if n % 10 else "shop:stock:mug")


class Stall(NamedTuple):
    ran: float  # milliseconds, by the server's own count
    waited: float  # milliseconds, until a GET that was sent just behind it had its reply

    def __repr__(self) -> str:
        return f"ran for {self.ran:.2f} ms, and a GET behind it took {self.waited:.2f} ms"


def stall(server: Server, *command: str | int) -> Stall:
    """Send `command`, and at once a GET from another client."""
    with server.client() as culprit, server.client() as customer:
        customer.config_resetstat()
        waited = _get_behind(culprit, customer, *command)
        stats: Any = customer.info("commandstats")
    return Stall(stats[f"cmdstat_{command[0]}".lower()]["usec"] / 1000, waited * 1000)


def _get_behind(culprit: Redis, customer: Redis, *command: str | int) -> float:
    connection = culprit.connection_pool.get_connection()
    began = time.perf_counter()
    connection.send_command(*command)
    customer.get("shop:stock:mug")
    waited = time.perf_counter() - began
    connection.read_response()
    culprit.connection_pool.release(connection)
    return waited


def launch_with_tls(lab: Lab, config: str) -> tuple[str, str] | None:
    """A server with a new certificate. `config` has `{port}` for a free port.

    Returns the part of its URL after `://`, and the certificate's path. On a machine that cannot
    do it, says why and returns None.
    """
    server, port = lab.launch('save ""', "tls"), free_port()
    server.kill()
    try:
        subprocess.run(MAKE_CERTIFICATE.split(), cwd=server.folder, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        print("Not run: this needs the program `openssl`, version 1.1.1 or later.")
        return None
    server.append(config.format(port=port))
    try:
        server.start()
    except LabError:
        if f"tls-port {port}" not in server.log() and "Failed finding TLS" not in server.log():
            raise
        print("Not run: this redis-server was built without TLS.")
        return None
    return f":{server.password}@{server.host}:{port}", str(server.folder / "redis.crt")
