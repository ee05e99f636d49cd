"""Say what to do when a cell fails for want of the cells above it. An IPython extension."""

import json
import re
from typing import Any

from labsupport.checking.course import INSTALLED
from labsupport.display.card import boxed, sentence, show
from labsupport.errors import LabError

NO_LAB = re.compile(r"name '(lab|r)' is not defined|`%%(redis|real_server|own_server)` not found")
MOVED = (
    "Replace its import of `INHERITED_CONF` with "
    '`INHERITED_CONF = (lab.data / "inherited.conf").read_text()`.'
)
RUN_ABOVE = "Select it, choose Run > Run All Above Selected Cell, and then run it again."


def load_ipython_extension(ipython: Any) -> None:
    ipython.events.register("post_run_cell", advise)


def advise(result: Any) -> None:
    error = result and result.error_in_exec
    if not isinstance(error, Exception) or isinstance(error, LabError):
        return
    if getattr(error, "name", None) == "labsupport.exercises":
        show(boxed(sentence(MOVED, "This cell is from an older release."), "info"))
    elif NO_LAB.search(str(error)):
        lead = "This kernel is new, and this cell needs the ones above it."
        show(boxed(sentence(RUN_ABOVE, lead), "info"))
    elif lessons := _lessons_with(result.info.raw_cell):
        lead = "This cell expects the ones above it to have run, in order."
        last_resort = (
            "If it still fails, one of them was changed or deleted: "
            f"`labsupport reset {lessons[0] if len(lessons) == 1 else 'LESSON'}` in a terminal "
            "gives you a fresh lesson, and keeps this one as a backup."
        )
        show(boxed(sentence(RUN_ABOVE, lead) + sentence(last_resort), "info"))


def _lessons_with(source: str) -> list[str]:
    """The numbers of the lessons that have this very cell. A learner's own cell is in none."""
    return [
        path.name[:2]
        for path in INSTALLED.glob("*.ipynb")
        if source.strip() in ("".join(c["source"]) for c in json.loads(path.read_bytes())["cells"])
    ]
