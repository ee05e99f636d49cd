"""Run a notebook in a kernel and a folder of its own."""

import os
import subprocess
from typing import Any

from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient
from nbformat import NotebookNode, from_dict

from labsupport.checking.course import Course
from labsupport.classroom.workplace import workplace
from labsupport.display.card import WIDGET
from labsupport.display.live import on_paper

METADATA = {
    "kernelspec": {"display_name": "Python 3 (ipykernel)", "language": "python", "name": "python3"},
    "language_info": {"name": "python", "pygments_lexer": "ipython3"},
}


def fill_in_outputs(notebook: NotebookNode, course: Course) -> None:
    """Run it in a kernel of this Python, and keep only what reads well without one."""
    client = NotebookClient(notebook, timeout=120, coalesce_streams=True, kernel_name="python3")
    client.startup_timeout, client.shutdown_kernel = 120, "immediate"
    client.record_timing = client.store_widget_state = False
    manager = client.create_kernel_manager()
    manager.kernel_spec_manager = KernelSpecManager(kernel_dirs=[])
    with workplace(course) as (folder, env):
        if os.name == "posix":  # kernels that start together can pick the same TCP port
            manager.transport, manager.ip = "ipc", os.path.join(folder, ".kernel")
        quiet: Any = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
        client.execute(cwd=folder, env=env, cleanup_kc=True, **quiet)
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
