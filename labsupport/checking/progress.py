"""Which exercises a learner has passed.

Format 1: the folder `.progress` beside the notebooks holds an empty file `<exercise id>.passed`
for each. Kernels that run side by side cannot overwrite one another, and nothing can be half saved.
"""

import os
from pathlib import Path


class Progress:
    def __init__(self, beside: Path) -> None:
        chosen = os.environ.get("LABSUPPORT_PROGRESS_DIR")
        self.folder = Path(chosen or Path(beside, ".progress")).absolute()

    def passed(self) -> set[str]:
        return {file.stem for file in self.folder.glob("*.passed")}

    def record(self, exercise_id: str) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / f"{exercise_id}.passed").touch()
