"""Carry a learner's work from their notebook into today's version of the lesson.

A learner's notebook records a digest of each cell as it was given, by the cell's id. So an edit of
theirs can be told from one of ours.
"""

import json
import re
from collections import defaultdict
from copy import deepcopy
from functools import cache
from pathlib import Path

from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell

from labsupport.checking.course import ANSWER_TAG
from labsupport.classroom.cells import answer_cells, digest, names_in

Given = dict[str, list[str]]
CONFLICT = "**Your version of the cell above**, from before the lesson changed:"


def stamp(lesson: NotebookNode) -> NotebookNode:
    """Make a lesson record what it gives."""
    seen = set()
    for cell in lesson.cells:  # an old editor saves no ids
        while cell.setdefault("id", digest(cell.source)) in seen:
            cell.id = digest(cell.id)
        seen.add(cell.id)
    lesson.nbformat_minor = max(lesson.nbformat_minor, 5)
    lesson.metadata.labsupport = {"given": {c.id: [digest(c.source)] for c in lesson.cells}}
    return lesson


@cache
def format_1() -> dict[str, Given]:
    """Its copies record nothing, so this has every version of every cell that they were given."""
    return json.loads(Path(__file__).with_name("given_in_format_1.json").read_bytes())


def given_to(mine: NotebookNode, name: str) -> Given:
    return mine.metadata.get("labsupport", {}).get("given") or format_1().get(name, {})


class Merge:
    """`today` has been stamped. `name` is its file's, without .ipynb."""

    def __init__(self, mine: NotebookNode, today: NotebookNode, name: str) -> None:
        self.mine, self.today, self.given = mine, today, given_to(mine, name)
        self.new = {cell.id: cell for cell in today.cells}
        self.answers = {cell.id: id for id, cell in answer_cells(today)}
        self.origins = self._origins()

    @property
    def is_outdated(self) -> bool:
        ours = [(cell.id, [digest(cell.source)]) for cell in self.today.cells]
        same = [c.source for c in self.mine.cells] == [c.source for c in self.today.cells]
        return dict(ours) != self.given and not same

    @property
    def is_touched(self) -> bool:
        """Whether the learner has run, edited, added or deleted a cell."""
        deleted = (self.given.keys() & self.new.keys()) - set(self.origins.values())
        return bool(deleted) or any(
            cell.get("execution_count") or self._is_theirs(place)
            for place, cell in enumerate(self.mine.cells)
        )

    def everything(self) -> NotebookNode:
        """Today's lesson with their answers and edits. A cell of theirs follows what it did."""
        cells, anchor = deepcopy(self.new), ""
        after: dict[str, list[NotebookNode]] = defaultdict(list)
        for place, cell in enumerate(deepcopy(self.mine.cells)):
            if (origin := self.origins.get(place, "")) not in cells:
                if self._is_theirs(place):
                    after[anchor].append(_as_own(cell))
                continue
            anchor, new = origin, cells[origin]
            is_edited = self._is_theirs(place)
            is_corrected = self.given.get(origin) != [digest(new.source)]
            if is_edited and is_corrected and origin not in self.answers:
                after[anchor].append(_set_aside(cell))
            elif is_edited or cell.source == new.source:
                tags = dict.fromkeys(new.metadata.get("tags", []) + cell.metadata.get("tags", []))
                cell.metadata.update({"tags": list(tags)} if tags else {})
                cells[origin] = NotebookNode(cell, id=origin)
        merged = deepcopy(self.today)
        merged.metadata = NotebookNode({**self.mine.metadata, **merged.metadata})
        merged.metadata.update({k: v for k, v in self.mine.metadata.items() if k == "kernelspec"})
        merged.cells = after[""] + [c for id, cell in cells.items() for c in [cell, *after[id]]]
        return merged

    def answers_alone(self) -> NotebookNode:
        """Today's lesson with their answers, and those of their own cells that the answers use."""
        lessons = {name for cell in self.today.cells for name in names_in(cell.source)[0]}
        kept = {place for place, origin in self.origins.items() if origin in self.answers}
        while True:
            used = {name for place in kept for name in names_in(self.mine.cells[place].source)[1]}
            wanted = used - lessons | {n for id in self.answers for n in _defined(self.new[id])}
            more = {
                place
                for place, cell in enumerate(self.mine.cells)
                if cell.cell_type == "code"
                and place not in self.origins
                and names_in(cell.source)[0] & wanted
            }
            if more <= kept:
                break
            kept |= more
        mine = deepcopy(self.mine)
        for place, cell in enumerate(mine.cells):
            if place not in kept:
                mine.cells[place] = self.new.get(self.origins.get(place, ""), new_markdown_cell(""))
            elif cell.cell_type == "code":
                cell.outputs, cell.execution_count = [], None
        mine.metadata.labsupport = {"given": self.given}
        return Merge(mine, self.today, "").everything()

    def _is_theirs(self, place: int) -> bool:
        source, origin = self.mine.cells[place].source, self.origins.get(place, "")
        return bool(source.strip()) and digest(source) not in self._versions(origin)

    def _versions(self, id: str) -> list[str]:
        return self.given.get(id, []) + ([digest(self.new[id].source)] if id in self.new else [])

    def _origins(self) -> dict[int, str]:
        """The id of the lesson's cell that each of theirs came from, by its place."""
        ids = dict.fromkeys([*self.new, *self.given])
        by_tag = {ANSWER_TAG + exercise: id for id, exercise in self.answers.items()}
        by_name = {name: id for id in self.answers for name in _defined(self.new[id])}
        by_digest = defaultdict(list)
        for id in ids:
            for version in self._versions(id):
                by_digest[version].append(id)
        # The surest sign comes first. A cell that is cut and pasted may get a new id.
        signs = [
            lambda cell: [cell.get("id")] if cell.get("id") in ids else [],
            lambda cell: [by_tag[tag] for tag in cell.metadata.get("tags", []) if tag in by_tag],
            lambda cell: by_digest[digest(cell.source)],
            lambda cell: [by_name[name] for name in _defined(cell) if name in by_name],
        ]
        origins: dict[int, str] = {}
        for sign in signs:
            for place, cell in enumerate(self.mine.cells):
                free = [id for id in sign(cell) if id not in origins.values()]
                if free and place not in origins:
                    origins[place] = free[0]
        return origins


def _defined(cell: NotebookNode) -> list[str]:
    return re.findall(r"(?m)^(?:async )?def (\w+)", cell.source) if cell.cell_type == "code" else []


def _as_own(cell: NotebookNode) -> NotebookNode:
    if tags := cell.metadata.get("tags"):
        cell.metadata.tags = [tag for tag in tags if not tag.startswith(ANSWER_TAG)]
    cell.id = new_markdown_cell().id
    return cell


def _set_aside(cell: NotebookNode) -> NotebookNode:
    """As text, so that it does not undo the correction when it is run."""
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", cell.source)))
    body = f"{fence}python\n{cell.source}\n{fence}" if cell.cell_type == "code" else cell.source
    aside = new_markdown_cell(f"{CONFLICT}\n\n{body}")
    aside.update({"attachments": cell.attachments} if "attachments" in cell else {})
    return aside
