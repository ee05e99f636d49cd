"""Grade one hand-in, in a process and a folder of its own."""

import re
from dataclasses import dataclass
from functools import partial

from labsupport.checking.course import ANSWER_TAG, CHECKED, Course
from labsupport.classroom import rerun
from labsupport.classroom.cells import digest, names_in
from labsupport.classroom.forking import PROCESSES, stop
from labsupport.classroom.handins import HandIn
from labsupport.classroom.merge import format_1
from labsupport.classroom.owners import Owner
from labsupport.classroom.workplace import workplace

MOST_RESTARTS = 10
PROCESSES.set_forkserver_preload([rerun.__name__])


@dataclass(frozen=True)
class Row:
    owner: Owner
    file: str
    lesson: str = ""
    exercise: str = ""
    status: str = "problem"  # or a verdict's
    rule: str = ""
    message: str = ""
    timeline: str = ""

    @property
    def learner(self) -> str:
        return self.owner.name


class Grader:
    def __init__(self, course: Course, timeout: int) -> None:
        self.course, self.timeout = course, timeout
        self.names = {
            e.id: e.reference.__name__ for lesson in course.lessons() for e in lesson.exercises
        }
        self.given = {
            digest(cell["source"]) for cells in course.notebooks.values() for cell in cells
        }
        self.given |= {
            d for cells in format_1().values() for versions in cells.values() for d in versions
        }

    def grade(self, handin: HandIn) -> list[Row]:
        row = partial(Row, handin.owner, handin.file)
        notes = [row(message=handin.problem)] if handin.problem else []
        if not handin.notebook:
            return notes
        cells = {
            f"cell {number} (`{cell.source.strip().splitlines()[0][:50]}`)": cell
            for number, cell in enumerate(handin.notebook.cells, 1)
            if cell.cell_type == "code" and cell.source.strip()
        }
        sources = {label: cell.source for label, cell in cells.items()}
        names = {id: self.names[id] for id in handin.exercises}
        needed, stoppers = self._needed(sources, set(names.values())), dict[str, str]()
        verdicts, errors = self._run(needed, names, stoppers)
        if any("SyntaxError" not in error for error in errors.values()) and needed != sources:
            # Their cell may have counted on the keys of one that was left out.
            verdicts, errors = self._run(sources, names, stoppers)
        rows = []
        for id, lesson in handin.exercises.items():
            lost = ["inconclusive", "", "the check did not finish: see this file's problems", ""]
            status, rule, message, shown = verdicts.get(id, lost)
            for label, cell in cells.items():
                is_its = ANSWER_TAG + id in cell.metadata.get("tags", []) or re.search(
                    rf"def {names[id]}\b", cell.source
                )
                if status == "not_attempted" and is_its and (why := (errors | stoppers).get(label)):
                    status, rule, message = "failed", "its cell runs", f"its cell {why}"
                    shown = message
            if rule == rerun.NOT_THEIRS:
                notes.append(row(message=f"{id}: {message}"))
            rows.append(row(lesson, id, status, rule, message, shown))
        problems = errors | stoppers
        labels = sorted(problems, key=lambda label: [*sources, label].index(label))
        return rows + notes + [row(message=f"{label} {problems[label]}") for label in labels]

    def _needed(self, cells: dict[str, str], answers: set[str]) -> dict[str, str]:
        """The learner's own cells and the checks, and the lesson's cells whose names those use."""
        names = {label: names_in(source) for label, source in cells.items()}
        kept = {
            label
            for label, source in cells.items()
            if digest(source) not in self.given or CHECKED.search(source)
        }
        while True:
            used = answers.union(*(names[label][1] for label in kept))
            if (more := {label for label in cells if names[label][0] & used}) <= kept:
                return {label: source for label, source in cells.items() if label in kept}
            kept |= more

    def _run(
        self, cells: dict[str, str], names: dict[str, str], stoppers: dict[str, str]
    ) -> tuple[dict[str, list[str]], dict[str, str]]:
        """The verdicts, and each cell's error. What stops the process is left out of the next."""
        verdicts: dict[str, list[str]] = {}
        errors: dict[str, str] = {}
        while len(stoppers) < MOST_RESTARTS:
            cells = {label: source for label, source in cells.items() if label not in stoppers}
            names = {id: name for id, name in names.items() if f"the check of {id}" not in stoppers}
            label, errors = "the kernel", {}
            with workplace(self.course) as (folder, env):
                ours, theirs = PROCESSES.Pipe(duplex=False)
                process = PROCESSES.Process(
                    target=rerun.rerun, args=(cells, names, folder, env, theirs)
                )
                try:
                    with theirs:
                        process.start()
                    while ours.poll(self.timeout if label != "the kernel" else 120):
                        match ours.recv():
                            case "done", _:
                                return verdicts, errors
                            case "running", label:
                                pass
                            case "raised", error:
                                errors[label] = f"raised {error}"
                            case id, verdict:
                                verdicts[id] = verdict
                    stoppers[label] = (
                        f"hung: it was still running after {self.timeout} s, and was left out"
                    )
                except EOFError:
                    stoppers[label] = "killed the kernel, and was left out"
                finally:
                    ours.close()
                    stop(process)
            if label == "the kernel":
                return verdicts, errors
        return verdicts, errors | {"the notebook": f"was given up after {MOST_RESTARTS} restarts"}
