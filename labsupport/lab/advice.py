"""Say why a cell failed, where the error does not. An IPython extension."""

import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

import redis

from labsupport.checking import lua
from labsupport.checking.course import Course
from labsupport.display.card import boxed, sentence, shell, show
from labsupport.errors import LabError
from labsupport.race.blame import script_in

NO_LAB = re.compile(r"name '(lab|r)' is not defined|`%%(redis|real_server|own_server)` not found")
RUN_ABOVE = "Select it, choose Run > Run All Above Selected Cell, and then run it again."
STRING = re.compile(r'''"""(.*?)"""|\'\'\'(.*?)\'\'\'|"([^"\n]*)"''', re.DOTALL)


def command(*words: str) -> str:
    """As it must be typed in a terminal that has this process's PATH."""
    program = (
        "labsupport"
        if shutil.which("labsupport")
        else f"{shlex.quote(sys.executable)} -m labsupport"
    )
    return f"`{program} {shlex.join(words)}`"


def load_ipython_extension(ipython: Any) -> None:
    ipython.events.register("post_run_cell", advise)


def advise(result: Any) -> None:
    if not result or isinstance(result.error_in_exec, LabError | KeyboardInterrupt):
        return
    source, error = result.info.raw_cell, result.error_in_exec
    lead, *more = _about_an_error(error, source) if error else _about_its_scripts(source)
    if lead:
        show(boxed(sum(map(sentence, more[1:]), sentence(more[0], lead)), "info"))


def _about_its_scripts(source: str) -> list[str]:
    scripts = ["".join(parts) for parts in STRING.findall(source)] if "redis." in source else []
    mistake = lua.silent_mistake(script for script in scripts if "redis." in script)
    return ["In your Lua:", mistake] if mistake and not _lessons_with(source) else [""]


def _about_an_error(error: BaseException, source: str) -> list[str]:
    name = getattr(error, "name", None)
    if name == "labsupport.exercises":
        by_hand = '`INHERITED_CONF = (lab.data / "inherited.conf").read_text()`'
        way = f"Run {command('update')} in a terminal, or replace the import with {by_hand}."
        return ["This cell is from an older release.", way]
    if "stock.reserve(resending(" in source and isinstance(error, redis.ConnectionError):
        way = f"`stock.reserve` no longer takes stock twice. Run {command('update')} in a terminal."
        return ["This cell is from an older release.", way]
    if NO_LAB.search(str(error)):
        return ["This kernel is new, and this cell needs the ones above it.", RUN_ABOVE]
    if cause := lua.cause_of(str(error), script_in(error)):
        return ["In your Lua:", cause]
    if isinstance(error, NameError) and f".check({name})" in source:
        way = f"Run the cell with `def {name}`. If that shows a SyntaxError, fix its line."
        return [f"`{name}` has not been defined.", way]
    if lessons := _lessons_with(source):
        reset = command("reset", lessons[0] if len(lessons) == 1 else "LESSON")
        last_resort = (
            f"If it still fails, one of them was changed or deleted: {reset} in a terminal "
            "gives you a fresh lesson with your answers in it, and keeps this one as a backup."
        )
        return [
            "This cell expects the ones above it to have run, in order.",
            RUN_ABOVE,
            last_resort,
        ]
    return [""]


def _lessons_with(source: str) -> list[str]:
    """The lessons that have this very cell. A learner's own cell is in none."""
    course = Course(Course.of_kernel(Path(shell().starting_dir)).source)
    return [
        path.stem[:2] if path.stem[:2].isdigit() else path.stem
        for path, cells in course.notebooks.items()
        if source.strip() in (cell["source"].strip() for cell in cells)
    ]
