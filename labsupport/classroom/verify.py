"""Run a folder of notebooks through nbval."""

import os
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from labsupport import backends
from labsupport.checking.course import SOURCE
from labsupport.classroom.cells import notebooks_in, read
from labsupport.classroom.workplace import jobs_possible


def verify(
    folder: Path, source: Path | None, junit: Path | None, jobs: int | None, timeout: int
) -> int:
    """Returns pytest's exit status. `source` is the course whose checks apply."""
    # A learner's copy and an export hold answers. A course holds starters.
    has_checks = (folder / "checks").is_dir() and not (folder / SOURCE).exists()
    is_a_course = folder == source or (has_checks and folder.name != "solved")
    notebooks = [path.resolve() for path in notebooks_in(folder)]
    for path in notebooks:
        read(path)  # a damaged file gets a sentence here, in place of pytest's stack
    backend, _ = backends.choose()
    # A lesson spends much of its time waiting, so more than one can share a core.
    jobs = jobs_possible(min(jobs or (os.cpu_count() or 1) + 1, len(notebooks)))
    if backend == "external":
        _tidy_database()  # or refuse it, before any notebook runs
        jobs = 1  # one database serves one kernel at a time
    print(f"Verifying {len(notebooks)} notebooks on the {backend} back end.", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        # Empty settings, so that those of a project around the folder do not apply.
        (settings := Path(scratch, "pytest.ini")).touch()
        command = [sys.executable, "-m", "pytest", "-q", "-c", str(settings), "--noconftest"]
        command += ["--disable-plugin-autoload", "-p", "no:cacheprovider"]
        command += ["-p", "labsupport.classroom.nbval_plugin", "-p", "nbval", "-p", "xdist"]
        command += ["--nbval", "--nbval-current-env", f"--nbval-cell-timeout={timeout}"]
        command += ["--solutions", f"--rootdir={notebooks[0].parent}"]
        command += ["--starters"] if is_a_course else []
        command += [f"--junitxml={junit.resolve()}"] if junit else []
        # The last lessons are the longest, so they go first.
        command += [f"-n{jobs}", "--dist=loadscope", "--no-loadscope-reorder"] if jobs > 1 else []
        command += [path.name for path in notebooks[:: -1 if jobs > 1 else 1]]
        env = os.environ | {
            "LABSUPPORT_PROGRESS_DIR": scratch,
            "LABSUPPORT_COURSE": str(source or folder),
        }
        if sys.platform == "linux":  # Elsewhere, system libraries may not survive a fork.
            env["JUPYTER_DEFAULT_PROVISIONER_NAME"] = "labsupport-forking"
        status = subprocess.call(command, env=env, cwd=notebooks[0].parent)
    if backend == "external":
        _tidy_database()  # nbval kills its kernels, so the last one could not
    return status


def _tidy_database() -> None:
    with closing(backends.External(backends.url())) as database:
        database.reset()
