"""A script that owns one server process and its folder, and outlives neither its kernel.

It takes orders from a pipe. However the kernel ends, even by `kill -9`, the pipe closes, and the
watchdog kills the server and removes the folder. It imports little so that it starts quickly.
"""

import os
import signal
import sys


def serve(folder: str, command: list[str]) -> None:
    pid = 0
    try:
        for line in sys.stdin:
            number, order = line.split()
            if pid and os.waitpid(pid, os.WNOHANG)[0]:
                pid = 0
            if order == "start" and not pid:
                pid = spawn(folder, command)
            elif order in ("SIGKILL", "SIGTERM") and pid:
                os.kill(pid, getattr(signal, order))
            print(number, pid, flush=True)
    finally:
        if pid:
            # The whole group: a server that is saving has a child of its own.
            try:  # noqa: SIM105
                os.killpg(pid, signal.SIGKILL)
            except (PermissionError, ProcessLookupError):  # macOS's word for a group that has ended
                pass
            os.waitpid(pid, 0)
        for parent, _, files in os.walk(folder, topdown=False):
            for name in files:
                os.unlink(os.path.join(parent, name))
            os.rmdir(parent)


def spawn(folder: str, command: list[str]) -> int:
    log = os.path.join(folder, "server.log")
    files = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_OPEN, 1, log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600),
        (os.POSIX_SPAWN_DUP2, 1, 2),
    ]
    # Redis 8 exits if the locale has not been generated. And strings must sort alike everywhere.
    env = {**os.environ, "LC_ALL": "C"}
    return os.posix_spawn(command[0], command, env, file_actions=files, setpgroup=0)


if __name__ == "__main__":
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda *_: sys.exit())
    os.chdir(sys.argv[1])
    serve(sys.argv[1], sys.argv[2:])
