"""Which exercises a learner has passed, and every answer that was checked.

The folder `.progress` beside the notebooks holds an empty file `<exercise id>.passed` for each
pass, and `answers.jsonl`, to which each check adds a line. So kernels that run side by side cannot
overwrite one another, and a line that a full disk has cut short spoils no other.
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from labsupport.checking.course import BACKUPS

FOLDER = ".progress"


class Attempt(NamedTuple):
    exercise: str
    time: str  # in ISO 8601
    status: str
    rule: str
    source: str  # the cell that defined the answer, after whatever it uses from other cells
    shown: str  # the verdict, with its timeline

    @property
    def timestamp(self) -> float:
        return datetime.fromisoformat(self.time).timestamp()


def attempts_in(lines: bytes) -> Iterator[Attempt]:
    for line in lines.splitlines():
        with suppress(ValueError, TypeError, KeyError, OverflowError, RecursionError):
            fields = json.loads(line)
            attempt = Attempt(*(str(fields[name]) for name in Attempt._fields))
            if attempt.timestamp:
                yield attempt


class Progress:
    def __init__(self, folder: Path) -> None:
        self.folder, self.log = folder, folder / "answers.jsonl"

    @classmethod
    def beside(cls, notebooks: Path) -> "Progress":
        return cls(Path(os.environ.get("LABSUPPORT_PROGRESS_DIR") or notebooks / FOLDER).absolute())

    def passes(self) -> list[Path]:
        """Format 1 has kept the passes that were made in a backup beside that backup."""
        folders = self.folder, self.folder.parent / BACKUPS / FOLDER
        return [file for folder in folders for file in folder.glob("*.passed")]

    def passed(self) -> set[str]:
        return {file.stem for file in self.passes()}

    def attempts(self) -> list[Attempt]:
        """The oldest comes first."""
        return list(attempts_in(self.log.read_bytes())) if self.log.is_file() else []

    def record(self, exercise_id: str, status: str, rule: str, source: str, shown: str) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        if status == "passed" and not (mark := self.folder / f"{exercise_id}.passed").exists():
            mark.touch()
        attempt = Attempt(exercise_id, datetime.now(UTC).isoformat(), status, rule, source, shown)
        with self.log.open("ab", buffering=0) as log:
            log.write(b"\n" + json.dumps(attempt._asdict()).encode())
