from copy import deepcopy

import nbformat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from labsupport.classroom.cells import answer_cells
from labsupport.classroom.merge import CONFLICT, Merge, stamp

STARTER, MINE = "def f(r):\n    raise NotImplementedError", "def f(r):\n    return LIMIT"


def lesson(*sources):
    """A cell's id is its first letter, so `b = 2` is a correction of `b = 1`."""
    cells = [new_code_cell(source, id=source[0]) for source in sources]
    for cell in cells:
        cell.metadata.update({"tags": ["answer:x"]} if cell.id == "d" else {})
    return stamp(new_notebook(cells=cells))


@pytest.fixture
def mine():
    return lesson("a = 1", "b = 1", STARTER, "gone = 1", "z = 1")


TODAY = lesson("z = 1", "a = 1", "new = 1", "b = 2", STARTER)


def merged(mine, how=Merge.everything):
    nbformat.validate(notebook := how(Merge(mine, TODAY, "lesson")))
    assert len(list(answer_cells(notebook))) == 1
    return [cell.source for cell in notebook.cells]


def test_an_untouched_lesson_becomes_todays(mine):
    merge = Merge(mine, TODAY, "lesson")
    assert merge.is_outdated and not merge.is_touched
    assert merged(mine) == [cell.source for cell in TODAY.cells]
    assert not Merge(merge.everything(), TODAY, "lesson").is_outdated


def test_edits_stay_and_one_of_a_corrected_cell_is_set_aside_below_it(mine):
    for cell in mine.cells[0], mine.cells[1], mine.cells[3]:
        cell.source += "0"
    aside = f"{CONFLICT}\n\n```python\nb = 10\n```"
    assert merged(mine) == ["z = 1", "a = 10", "new = 1", "b = 2", aside, STARTER, "gone = 10"]


def test_an_output_stays_while_its_cell_does(mine):
    for cell in mine.cells[:2]:
        cell.outputs, cell.execution_count = [new_output("stream", text=cell.id)], 1
    merge = Merge(mine, TODAY, "lesson")
    assert merge.is_touched and [c.id for c in merge.everything().cells if c.outputs] == ["a"]


def test_a_deleted_cell_comes_back(mine):
    del mine.cells[2], mine.cells[0]
    assert Merge(mine, TODAY, "lesson").is_touched
    assert merged(mine) == [cell.source for cell in TODAY.cells]


@pytest.mark.parametrize("loses", [["metadata"], ["id"], ["id", "metadata"]])
def test_an_answer_is_found_without_its_tag_or_its_id(mine, loses):
    mine.cells[2].update({key: new_code_cell()[key] for key in loses}, source=MINE)
    assert merged(mine)[-2:] == ["b = 2", MINE]


@pytest.mark.parametrize("how", [Merge.everything, Merge.answers_alone])
def test_both_of_a_duplicated_answer_stay_in_their_order(mine, how):
    mine.cells[2].source = MINE + " - 1"
    mine.cells.insert(3, new_code_cell(MINE, metadata=deepcopy(mine.cells[2].metadata)))
    assert merged(mine, how)[-2:] == [MINE + " - 1", MINE]


def test_a_reset_keeps_the_answers_and_the_own_cells_that_they_use(mine):
    mine.cells[0].source, mine.cells[2].source = "a = spoilt", MINE
    mine.cells[2:2] = map(new_code_cell, ["TEN = 10", "print(a)", "LIMIT = TEN * b", "b = 0"])
    fresh = ["z = 1", "a = 1", "new = 1", "b = 2", "TEN = 10", "LIMIT = TEN * b", MINE]
    assert merged(mine, Merge.answers_alone) == fresh


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(
        st.tuples(
            st.sampled_from("edit add note copy delete move untag".split()), st.integers(0, 9)
        )
    )
)
def test_whatever_was_done_no_text_of_theirs_is_lost(moves):
    cells = (mine := lesson("a = 1", "b = 1", STARTER, "gone = 1", "z = 1")).cells
    for number, (move, place) in enumerate(moves):
        cell = cells[place % len(cells)]
        if move == "edit":
            cell.source += f"\n# mine {number}."
        elif move in ("add", "note"):
            kind = new_code_cell if move == "add" else new_markdown_cell
            cells.insert(place, kind(f"# mine {number}."))
        elif move == "copy":
            cells.insert(place, nbformat.from_dict({**deepcopy(cell), "id": f"copy{number}"}))
        elif move == "untag":
            cell.metadata = {}
        elif cells[1:]:
            cells.remove(cell)
            cells += [cell] if move == "move" else []
    text = "\n".join(merged(mine))
    assert all(cell.source in text for cell in cells if "mine" in cell.source)
    assert "b = 2" in text and "new = 1" in text
