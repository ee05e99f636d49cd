"""Where notebooks are run, and how many at once."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from labsupport.checking.course import Course
from labsupport.classroom.workbook import THE_COURSES, companions

T = TypeVar("T")
U = TypeVar("U")
FILES_A_JOB = 40


@contextmanager
def workplace(course: Course) -> Iterator[tuple[str, dict[str, str]]]:
    """A scratch folder with the course's files, and an environment in which to run its notebooks.

    That has no external server, and nobody's progress.
    """
    ours = ("LABSUPPORT_REDIS_URL", "LABSUPPORT_PROGRESS_DIR")
    env = {name: value for name, value in os.environ.items() if name not in ours}
    with tempfile.TemporaryDirectory(prefix="notebook-", ignore_cleanup_errors=True) as folder:
        for name in companions(course.folder):
            if name.parts[0] not in THE_COURSES:
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(course.folder / name, Path(folder, name))
        yield (
            folder,
            env
            | {
                "LABSUPPORT_COURSE": str(course.folder),
                "LABSUPPORT_PROGRESS_DIR": f"{folder}/.progress",
            },
        )


def jobs_possible(wanted: int) -> int:
    """As many as the limit on open files has room for. On macOS it is 256."""
    if sys.platform == "win32":
        return wanted
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return wanted if limit < 0 else max(1, min(wanted, (limit - FILES_A_JOB) // FILES_A_JOB))


def side_by_side(work: Callable[[T], U], items: Sequence[T], jobs: int | None) -> Iterator[U]:
    threads = ThreadPoolExecutor(jobs_possible(jobs or os.cpu_count() or 1))
    try:
        yield from threads.map(work, items)
    finally:
        threads.shutdown(cancel_futures=True)
