"""Without a server, a cell that needs one shows what a real server answered."""

import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

from labsupport.classroom.cells import notebooks_in, read
from labsupport.lab.magics import RECORDED, gate_of
from tests.kernels import START


def forms(outputs, kind):
    found = [output.get("data") or {"text/plain": output.text} for output in outputs]
    return [form[kind].strip() for form in found if kind in form]


@pytest.mark.slow
def test_each_such_cell_shows_its_stored_outputs_unless_it_is_edited(tmp_path, monkeypatch):
    monkeypatch.setenv("LABSUPPORT_BACKEND", "fake")
    gated = [cell for path in notebooks_in() for cell in read(path).cells if gate_of(cell.source)]
    sources = [cell.source for cell in gated]
    stored = [cell for cell in gated if cell.outputs and sources.count(cell.source) == 1]
    edited = stored[0].source + "\n1"
    notebook = new_notebook(
        cells=list(map(new_code_cell, [START, edited, *(c.source for c in stored)]))
    )

    NotebookClient(notebook, timeout=60).execute(cwd=tmp_path)

    [notice] = forms(notebook.cells[1].outputs, "text/plain")
    assert "no recording" in notice
    assert any("image/png" in str(cell.outputs) for cell in stored)
    for cell, original in zip(notebook.cells[2:], stored, strict=True):
        notice, *recording = cell.outputs
        assert notice.data["text/plain"].startswith(RECORDED)
        for kind in ("text/plain", "text/html", "image/png"):
            assert forms(recording, kind) == forms(original.outputs, kind)
