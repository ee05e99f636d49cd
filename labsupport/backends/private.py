"""A real server of our own: on loopback, behind a random password, in a private folder."""

import os
import re
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from contextlib import suppress
from pathlib import Path

from labsupport.backends.base import Backend
from labsupport.errors import LabError

HOST = "127.0.0.1"
PATIENCE = 30  # seconds for a server to start or stop, on a machine that a whole class shares
# These are set on the command line, which has the last word, as are the port and the folder.
OURS = {
    "bind": HOST,
    "daemonize": "no",
    "logfile": "",
    "pidfile": "",
    "unixsocket": "",
    "cluster-config-file": "nodes.conf",
}
WHY_OURS = (
    "the lab's servers listen on 127.0.0.1 alone, on a free port, keep their files in a folder of "
    "their own, and stop with the kernel."
)
LOG_NOISE = re.compile(
    r"(?m)^\d+:\w .{24} (?:[.*-] .*\n|# (?:WARNING|oO0|Redis version|Conf).*\n|# )"
)
_servers: "weakref.WeakSet[Server]" = weakref.WeakSet()


def free_port() -> int:
    """A port that the system will not hand to anyone else for a minute.

    A closed connection leaves it in TIME_WAIT. Redis can still bind it, by asking for it by number.
    """
    with socket.create_server((HOST, 0)) as listener:
        with socket.create_connection(listener.getsockname()):
            listener.accept()[0].close()
        return int(listener.getsockname()[1])


class Server(Backend):
    """One server process, started from `config`, that can be killed and started again."""

    if_gone = "The lesson's Redis server has stopped. Run the first cell again to get a new one."

    def __init__(
        self, binary: str, config: str = 'save ""', password: str = "", sentinel: bool = False
    ) -> None:
        self.host, self.port = HOST, free_port()
        self.password = self._secret = password or secrets.token_hex(24)
        self.overruled: list[str] = []  # the lines of its config file that it does not follow
        self.options = {
            "host": HOST,
            "port": self.port,
            "password": self.password,
            "decode_responses": True,
        }
        self.folder = Path(tempfile.mkdtemp(prefix="labsupport-"))
        self.config = self.folder / "redis.conf"
        self._first_config = f"include secret.conf\n{config.strip()}\n"
        self._orders, self._talking = 0, threading.Lock()
        self._ours = OURS | {"port": str(self.port), "dir": os.path.realpath(self.folder)}
        command = [os.path.abspath(binary), str(self.config)]
        command += [word for name, value in self._ours.items() for word in (f"--{name}", value)]
        command += ["--sentinel"] if sentinel else ["--cluster-port", str(free_port())]
        watchdog = Path(__file__).with_name("watchdog.py")
        self._watchdog = subprocess.Popen(
            [sys.executable, "-I", "-S", watchdog, self.folder, *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,  # out of reach of "Interrupt kernel"
        )
        _servers.add(self)
        try:
            self.reset()
        except BaseException:
            self.close()
            raise

    def __repr__(self) -> str:
        return f"<Redis server, {'running' if self.pid else 'stopped'}>"

    @property
    def pid(self) -> int:
        """The server's process id, or 0 if it is not running."""
        return self._tell("poll")

    def log(self) -> str:
        return (self.folder / "server.log").read_text(errors="replace")

    def append(self, lines: str) -> None:
        """Add lines to the end of the config file. The server reads them when it next starts."""
        with self.config.open("a", encoding="utf-8") as file:
            file.write(f"{lines.strip()}\n")

    def start(self) -> None:
        self._read_config()
        self._tell("start")
        deadline = time.monotonic() + PATIENCE
        while not self._answers():
            if not self.pid or time.monotonic() > deadline:
                log = LOG_NOISE.sub("", self.log().replace(self._secret, "***"))
                last_words = "\n".join(log.strip().splitlines()[-5:])
                raise LabError(f"The server did not start. Fix what its log names:\n{last_words}")
            time.sleep(0.002)

    def stop(self) -> None:
        """Shut down in good order, as a service manager would ask."""
        self._end("SIGTERM")

    def kill(self) -> None:
        """`kill -9`: the server gets no chance to save."""
        self._end("SIGKILL")

    def restart(self) -> None:
        self.stop()
        self.start()

    def reset(self) -> None:
        self.kill()
        (self.folder / "dump.rdb").unlink(missing_ok=True)
        secret = f"requirepass {self._secret}\nmasterauth {self._secret}\n"
        (self.folder / "secret.conf").write_text(secret)
        self.config.write_text(self._first_config, encoding="utf-8")
        self.start()

    def close(self) -> None:
        self._hang_up()
        self._watchdog.wait()

    def _read_config(self) -> None:
        """Take the password from it, and say which of its lines the lab does not follow."""
        self.password, overruled = self._secret, []
        for line in self.config.read_text(encoding="utf-8").splitlines():
            name, *values = _words(line) or [""]
            if (name := name.lower()) == "requirepass" and values:
                self.password = values[0]
            elif name == "user" and values[:1] == ["default"]:
                self.password = next(
                    (word[1:] for word in values if word[:1] == ">"), self.password
                )
            elif name in self._ours and not {*values} <= {self._ours[name], "-::1", ".", "./"}:
                overruled.append(line.strip())
        self.options["password"] = self.password or None
        for line in [line for line in overruled if line not in self.overruled]:
            print(f"`{line}` is not followed: {WHY_OURS}")
        self.overruled = overruled

    def _hang_up(self) -> None:
        for pipe in (self._watchdog.stdin, self._watchdog.stdout):
            assert pipe
            pipe.close()

    def _answers(self) -> bool:
        with suppress(OSError), socket.create_connection((HOST, self.port), timeout=1) as probe:
            password = self.password.encode()
            probe.sendall(b"*2\r\n$4\r\nAUTH\r\n$%d\r\n%b\r\nPING\r\n" % (len(password), password))
            with probe.makefile("rb") as replies:
                replies.readline()
                return replies.readline()[:8] not in (b"", b"-LOADING")
        return False

    def _end(self, signal: str) -> None:
        deadline = time.monotonic() + PATIENCE
        self._tell(signal)
        while self._tell("poll" if time.monotonic() < deadline else "SIGKILL"):
            time.sleep(0.002)

    def _tell(self, order: str) -> int:
        assert self._watchdog.stdin and self._watchdog.stdout
        with self._talking, suppress(OSError, ValueError):
            self._orders += 1
            self._watchdog.stdin.write(f"{self._orders} {order}\n".encode())
            for line in self._watchdog.stdout:
                number, pid = map(int, line.split())
                if number == self._orders:  # an interrupt may have left an older reply unread
                    return pid
        if order == "start":
            raise LabError("This server is closed. Run the cell that launched it again.")
        return 0


def _words(line: str) -> list[str]:
    """As Redis splits a line: a backslash is special only between double quotes."""
    words = re.findall(r""""((?:\\.|[^"])*)"|'([^']*)'|(\S+)""", line)
    return [re.sub(r"\\(.)", r"\1", quoted) + plain + bare for quoted, plain, bare in words]


def _forget_in_child() -> None:
    # A forked child that kept a pipe open would keep its server alive after the kernel.
    for server in _servers:
        server._hang_up()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)
