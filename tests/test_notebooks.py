"""Every notebook: under nbval, with the solutions pasted in, and as a stored file."""

import ast
import re
import subprocess
import sys

import pytest
from IPython.core.inputtransformer2 import TransformerManager
from nbclient import NotebookClient

from labsupport.checking.course import INSTALLED, Course
from labsupport.classroom.cells import answer_cells, course_notebooks, read, solved
from labsupport.lab.magics import gate_of

LESSONS = {lesson.notebook: lesson for lesson in Course().lessons()}
each_notebook = pytest.mark.parametrize("path", course_notebooks(), ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def python_of(cell):
    source = cell.source.partition("\n")[2] if gate_of(cell.source) else cell.source
    return "" if source.startswith("%%") else TransformerManager().transform_cell(source)


@each_notebook
def test_outputs_match_under_nbval(path, backend):
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", path]
    command += ["--nbval", "--nbval-current-env", "--nbval-cell-timeout=60"]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    assert done.returncode == 0, done.stdout[-4000:]


@each_notebook
def test_solved_it_passes_every_check_and_then_runs_again(path, backend, tmp_path, progress_folder):
    notebook = solved(read(path))
    notebook.cells += read(path).cells
    NotebookClient(notebook, timeout=60).execute(cwd=tmp_path)

    passed = {file.stem for file in progress_folder.iterdir()}
    assert passed == {exercise.id for exercise in LESSONS[path.stem].exercises}
    outputs = [output for cell in code_cells(notebook) for output in cell.outputs]
    assert not [output.text for output in outputs if output.get("name") == "stderr"]


@each_notebook
def test_it_agrees_with_its_module(path):
    notebook, lesson = read(path), LESSONS[path.stem]
    code = "\n".join(cell.source for cell in code_cells(notebook))
    assert [id for id, _ in answer_cells(notebook)] == [e.id for e in lesson.exercises]
    assert re.findall(r'lab\.predict\("(.+?)"\)', code) == [q.id for q in lesson.questions]
    assert len(lesson.exercises) >= 3
    assert notebook.cells[0].source.startswith(
        f"# {path.stem[:2]} · {lesson.title}\n\n**About {lesson.minutes} minutes.**"
    )


@each_notebook
def test_no_other_cell_takes_the_name_of_an_answer(path):
    """It would replace the learner's function, for a check that is run again and for grading."""
    notebook = read(path)
    answers = [cell for _, cell in answer_cells(notebook)]
    taken = set()
    for cell in code_cells(notebook):
        for node in [] if cell in answers else ast.parse(python_of(cell)).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                taken.add(node.name)
                continue
            for part in ast.walk(node):
                if isinstance(part, ast.alias):
                    taken.add(part.asname or part.name)
                elif isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                    taken.add(part.id)
    assert not taken & {exercise.reference.__name__ for exercise in LESSONS[path.stem].exercises}


@each_notebook
def test_it_is_stored_executed_and_holds_nothing_of_one_machine(path):
    notebook = read(path)
    assert all(cell.execution_count for cell in code_cells(notebook))
    assert "widget-view" not in path.read_text(encoding="utf-8")
    texts = [
        output.get("text") or output.get("data", {}).get("text/plain") or str(output)
        for cell in code_cells(notebook)
        for output in cell.outputs
    ]
    private = r"/tmp/|/home/|/Users/|site-packages|127\.0\.0\.1:(?!6379\b)\d+|[0-9a-f]{48}"
    assert not re.findall(private, "\n".join(texts))


@each_notebook
def test_cells_that_need_a_real_server_pass_ruff_too(path):
    """Ruff passes over a cell that starts with a magic that it does not know."""
    source = re.sub(r"%%(real|own)_server", "", path.read_text(encoding="utf-8"))
    command = [sys.executable, "-m", "ruff", "check", "--stdin-filename", path]
    done = subprocess.run(command, input=source, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout


@each_notebook
def test_links_between_lessons_lead_somewhere(path):
    prose = "\n".join(cell.source for cell in read(path).cells if cell.cell_type == "markdown")
    assert "https://redis.io/docs/" in prose
    for name in re.findall(r"\]\((\w+\.ipynb)\)", prose):
        assert (INSTALLED / name).exists()
