"""Run notebooks in copies of one process that has done the imports. Those take half of the time."""

import multiprocessing
import os
import signal
import sys
import threading
from contextlib import suppress
from typing import Any

from ipykernel.kernelapp import IPKernelApp
from jupyter_client.provisioning import LocalProvisioner

PROCESSES: Any = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
PRELOADED = ["ipykernel.debugger", "ipywidgets", "labsupport.lab", "labsupport.views.plots"]


def settle_in(folder: str, env: dict[str, str]) -> None:
    """For the new process. It ends if its parent does, however that dies."""
    if sys.platform != "win32":
        os.setsid()  # so that whatever the cells start can be stopped with them
    multiprocessing.set_start_method(None, force=True)  # the cells get the usual one
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    for stream in (0, 1, 2):  # no output is trusted, and a loop can print without end
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    threading.Thread(target=_end_with, args=[multiprocessing.parent_process()], daemon=True).start()


def _end_with(parent: Any) -> None:
    parent.join()
    _kill_group(os.getpid())
    os._exit(1)


def _kill_group(leader: int) -> None:
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)


def stop(process: Any) -> None:
    if process.pid:
        _kill_group(process.pid)
        process.kill()
        process.join()


def _kernel(arguments: list[str], folder: str, env: dict[str, str]) -> None:
    settle_in(folder, env)
    IPKernelApp.launch_instance(arguments)


class Provisioner(LocalProvisioner):
    """Gives Jupyter such a process as a kernel."""

    process: Any

    async def launch_kernel(self, cmd: list[str], **options: Any) -> Any:
        PROCESSES.set_forkserver_preload([__name__, *PRELOADED])
        arguments = cmd[cmd.index("-f") :], options["cwd"], options["env"]
        self.process = PROCESSES.Process(target=_kernel, args=arguments)
        self.process.start()
        return self.connection_info

    async def poll(self) -> int | None:
        return self.process.exitcode if self.process else 0

    async def send_signal(self, signum: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.process.pid, signum)

    async def kill(self, restart: bool = False) -> None:
        stop(self.process)

    async def wait(self) -> int | None:
        status, self.process = await self.poll(), None
        return status
