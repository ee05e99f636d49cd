"""Open JupyterLab on a learner's copy."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import quote

from jupyter_client.kernelspec import NATIVE_KERNEL_NAME, KernelSpec, KernelSpecManager

from labsupport.backends.binary import COMPLETE, FETCHED
from labsupport.display.card import WIDGET

SETTINGS = Path(__file__).with_name("jupyter")


class AdvisingKernels(KernelSpecManager):
    """They give advice even before the first cell."""

    def get_kernel_spec(self, kernel_name: str) -> KernelSpec:
        spec = super().get_kernel_spec(kernel_name)
        if kernel_name == NATIVE_KERNEL_NAME:
            spec.argv = [*spec.argv, "--ext=labsupport.lab.advice"]
        return spec


def drop_widgets(model: dict[str, Any], **_: Any) -> None:
    """As a notebook is saved. Tomorrow a widget of ours would be an error: its copy stays."""
    for cell in model["content"]["cells"] if model["type"] == "notebook" else []:
        if outputs := cell.get("outputs"):
            outputs[:] = [output for output in outputs if list(output.get("data", ())) != [WIDGET]]


def open_jupyterlab(folder: Path, lesson: str, options: list[str], on_a_hub: bool) -> NoReturn:
    command = [sys.executable, "-m", "jupyterhub.singleuser" if on_a_hub else "jupyterlab"]
    command += [f"--ServerApp.root_dir={folder.resolve()}"]
    command += [f"--ServerApp.kernel_spec_manager_class={__name__}.AdvisingKernels"]
    command += [f"--FileContentsManager.pre_save_hook={__name__}.drop_widgets"]
    url = f"/lab/tree/{quote(lesson)}"
    command += [f"--{app}.default_url={url}" for app in ("LabApp", "ServerApp")]
    # So that `labsupport`, and a fetched `redis-cli`, work as typed in JupyterLab's terminal.
    fetched = [str(FETCHED / "bin")] if (FETCHED / COMPLETE).exists() else []
    path = [sysconfig.get_path("scripts"), *fetched, os.environ.get("PATH", os.defpath)]
    settings = filter(None, [os.environ.get("JUPYTER_CONFIG_PATH"), str(SETTINGS)])
    env = os.environ | {
        "PATH": os.pathsep.join(path),
        "JUPYTER_CONFIG_PATH": os.pathsep.join(settings),
    }
    if sys.platform == "win32":
        sys.exit(subprocess.call(command + options, env=env))
    # Not a login shell, which would set PATH anew.
    shell = {"shell_command": [os.environ.get("SHELL") or "/bin/sh"]}
    command += [f"--ServerApp.terminado_settings={json.dumps(shell)}"]
    # In a container, root is often the only user. Jupyter's token still guards the door.
    command += ["--allow-root"] if os.geteuid() == 0 else []
    os.execve(sys.executable, command + options, env)
