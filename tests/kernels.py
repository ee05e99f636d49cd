"""Real kernels, for tests of what happens when one is interrupted, restarted or killed."""

import ast
import os
import tempfile
from contextlib import contextmanager

import psutil
from jupyter_client import KernelManager

from labsupport.classroom.launch import AdvisingKernels

START = "import labsupport; lab = labsupport.start(); r = lab.redis"


class Kernel:
    def __init__(self, manager):
        self.manager, self.client = manager, manager.blocking_client()
        self.client.start_channels()

    def run(self, code, value="None"):
        """Run a cell, and return the value of an expression after it."""
        reply = self.client.execute_interactive(
            code, user_expressions={"it": value}, timeout=180, output_hook=lambda message: None
        )["content"]
        assert reply["status"] == "ok", reply
        return ast.literal_eval(reply["user_expressions"]["it"]["data"]["text/plain"])

    def shown_by(self, code):
        """Run a cell that may fail, and return the text of what it displays."""
        messages = []
        self.client.execute_interactive(
            code, timeout=180, output_hook=messages.append, stop_on_error=False
        )
        shown = [m["content"]["data"] for m in messages if m["msg_type"] == "display_data"]
        return "\n".join(data["text/plain"] for data in shown)

    def descendants(self):
        return psutil.Process(self.manager.provisioner.pid).children(recursive=True)


@contextmanager
def kernel(ready=True, cwd=None):
    with tempfile.TemporaryDirectory() as folder:
        manager = KernelManager(kernel_spec_manager=AdvisingKernels(kernel_dirs=[]))
        if os.name == "posix":
            manager.transport, manager.ip = "ipc", f"{folder}/kernel"
        manager.start_kernel(cwd=cwd)
        started = Kernel(manager)
        try:
            if ready:
                started.client.wait_for_ready(180)
            yield started
        finally:
            started.client.stop_channels()
            manager.shutdown_kernel(now=True)


def gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
