"""Run a notebook in a kernel and a folder of its own."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient
from nbformat import NotebookNode, from_dict

from labsupport.display.card import WIDGET
from labsupport.display.live import on_paper

T = TypeVar("T")
U = TypeVar("U")
METADATA = {
    "kernelspec": {"display_name": "Python 3 (ipykernel)", "language": "python", "name": "python3"},
    "language_info": {"name": "python", "pygments_lexer": "ipython3"},
}


def execute(client: NotebookClient) -> None:
    """The kernel is this Python's, and it never sees an external server or anyone's progress."""
    client.kernel_name, client.startup_timeout = "python3", 120
    client.record_timing = client.store_widget_state = False
    manager = client.create_kernel_manager()
    manager.kernel_spec_manager = KernelSpecManager(kernel_dirs=[])
    client.shutdown_kernel = "immediate"
    ours = ("LABSUPPORT_REDIS_URL", "LABSUPPORT_PROGRESS_DIR")
    env = {name: value for name, value in os.environ.items() if name not in ours}
    with tempfile.TemporaryDirectory(prefix="notebook-", ignore_cleanup_errors=True) as folder:
        if os.name == "posix":  # kernels that start together can pick the same TCP port
            manager.transport, manager.ip = "ipc", os.path.join(folder, ".kernel")
        quiet: Any = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
        client.execute(cwd=folder, env=env, cleanup_kc=True, **quiet)


def fill_in_outputs(notebook: NotebookNode) -> None:
    """Run it, and keep of each output only what reads well without a kernel."""
    execute(NotebookClient(notebook, timeout=120, coalesce_streams=True))
    notebook.metadata = from_dict(METADATA)
    for cell in notebook.cells:
        for output in list(cell.get("outputs", [])):
            forms = output.get("data", {"text": True})
            if WIDGET in forms or not any(forms.values()):  # a progress bar leaves an empty one
                cell.outputs.remove(output)
            elif "text/html" in forms:
                forms["text/html"] = on_paper(forms["text/html"])
            if output.output_type == "error":  # the frames hold this machine's paths
                output.traceback = [f"{output.ename}: {output.evalue}"]


def side_by_side(work: Callable[[T], U], items: Sequence[T], jobs: int | None) -> Iterator[U]:
    threads = ThreadPoolExecutor(jobs or os.cpu_count())
    try:
        yield from threads.map(work, items)
    finally:
        threads.shutdown(cancel_futures=True)
