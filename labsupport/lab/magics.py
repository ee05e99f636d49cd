"""The course's cell magics."""

from collections.abc import Callable
from typing import Any

import redis

from labsupport.backends import Binary
from labsupport.backends.binary import how_to_install
from labsupport.backends.versions import NEWER, Version
from labsupport.checking.course import Course
from labsupport.display.card import boxed, sentence, shell, show
from labsupport.errors import LabError
from labsupport.lab.console import converse

GATES = ("real_server", "own_server")
RECORDED = "A recording."


def gate_of(source: str) -> str:
    """The magic that keeps this cell from some servers, if it starts with one."""
    return next((gate for gate in GATES if source.lstrip().startswith(f"%%{gate}")), "")


def lacking(source: str, lesson_server: Version, binary: Binary) -> str:
    """What a cell needs in order to run, if that is missing.

    `%%real_server` needs `lab.redis` to be real, and `%%own_server` needs `lab.launch`. A newer
    command may follow either, as in `%%real_server SET IFEQ`.
    """
    if not (gate := gate_of(source)):
        return ""
    version = lesson_server if gate == "real_server" else binary.version
    if feature := " ".join(source.lstrip().splitlines()[0].upper().split()[1:]):
        if feature not in NEWER:
            raise LabError(f"%%{gate} knows no command {feature}. Try: {', '.join(NEWER)}.")
        return version.lacks(feature)
    return (
        f"This cell needs a real server: {how_to_install()}"
        if version.product == "fakeredis"
        else ""
    )


def register(r: redis.Redis, lacks: Callable[[str], str], course: Course) -> None:
    """Give this kernel the magics."""
    ipython, held_back = shell(), list[str]()

    def console(line: str, cell: str) -> None:
        """Run Redis commands, one on each line, as in redis-cli."""
        converse(r.connection_pool, f"{line}\n{cell}")

    def replay(line: str, cell: str) -> None:
        """Show what a real server answered to this cell."""
        source = held_back[-1]
        _show_recording(_recording(course, source), lacks(source))

    def open_gate(lines: list[str]) -> list[str]:
        # Without its first line the cell is an ordinary one, and so are its errors and its output.
        if not gate_of(source := "".join(lines)):
            return lines
        held_back[:] = [source]
        return lines if lacks(source) else ["\n", *lines[1:]]

    transforms = ipython.input_transformer_manager.cleanup_transforms
    transforms[:] = [t for t in transforms if getattr(t, "__name__", "") != "open_gate"]
    transforms.append(open_gate)
    ipython.register_magic_function(console, "cell", "redis")
    for gate in GATES:
        ipython.register_magic_function(replay, "cell", gate)


def _recording(course: Course, source: str) -> list[Any] | None:
    """The stored outputs of this very cell, in the course that the learner's copy was made from."""
    homes = Course(course.source), Course(), course
    notebooks = [cells for home in homes for cells in home.notebooks.values()]
    same = [
        cell for cells in notebooks for cell in cells if cell["source"].strip() == source.strip()
    ]
    running = getattr(shell(), "parent_header", {}).get("metadata", {}).get("cellId")
    same.sort(key=lambda cell: cell.get("id") != running)
    return next((cell["outputs"] for cell in same if cell.get("execution_count")), None)


def _show_recording(outputs: list[Any] | None, why: str) -> None:
    from IPython.display import display

    if outputs is None:
        note = f"{why}. It differs from today's lesson, so there is no recording of it."
        show(boxed(sentence(note, "Not run."), "plain"))
        return
    told = "Below is what a real server answered." if outputs else "It printed nothing there."
    show(boxed(sentence(f"{why}. {told}", RECORDED if outputs else "Not run."), "warn"))
    for output in outputs:
        forms = output.get("data") or {"text/plain": output.get("text") or output["traceback"]}
        display({kind: "".join(form).rstrip("\n") for kind, form in forms.items()}, raw=True)
