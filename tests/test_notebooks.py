"""Every notebook: under nbval, with the solutions pasted in, and as a stored file."""

import ast
import re
import subprocess
import sys

import pytest
from IPython.core.inputtransformer2 import TransformerManager
from nbclient import NotebookClient

from labsupport.checking.course import INSTALLED, Course
from labsupport.classroom.cells import answer_cells, notebooks_in, read, solved
from labsupport.lab.magics import gate_of
from tools.diagrams import drawings
from tools.minutes import FURTHER, as_stated, minutes

LESSONS = {lesson.notebook: lesson for lesson in Course().lessons()}
each_notebook = pytest.mark.parametrize("path", notebooks_in(), ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def prose_of(path):
    return "\n".join(cell.source for cell in read(path).cells if cell.cell_type == "markdown")


def python_of(cell):
    source = cell.source.partition("\n")[2] if gate_of(cell.source) else cell.source
    return "" if source.startswith("%%") else TransformerManager().transform_cell(source)


@pytest.mark.slow
@each_notebook
def test_outputs_match_under_nbval(path, backend):
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", path]
    command += ["--nbval", "--nbval-current-env", "--nbval-cell-timeout=60"]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    assert done.returncode == 0, done.stdout[-4000:]


@pytest.mark.slow
@each_notebook
def test_solved_it_passes_every_check_and_then_runs_again(path, backend, tmp_path, progress_folder):
    notebook = solved(read(path), Course())
    notebook.cells += read(path).cells
    NotebookClient(notebook, timeout=60).execute(cwd=tmp_path)

    judged = [e for e in LESSONS[path.stem].exercises if backend != "fake" or not e.needs_a_server]
    assert {file.stem for file in progress_folder.glob("*.passed")} == {e.id for e in judged}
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
def test_its_minutes_follow_the_method(path):
    main, further = minutes(path)
    assert LESSONS[path.stem].minutes == as_stated(main) <= 45
    if further:
        opening = f"{FURTHER}\n\n**About {as_stated(further)} more minutes.**"
        assert any(cell.source.startswith(opening) for cell in read(path).cells)


@each_notebook
def test_its_diagrams_are_described_and_match_their_source(path):
    shown = re.findall(r"!\[(.*?)\]\(diagrams/(.+?)\)", prose_of(path))
    drawn = {name: svg for name, svg in drawings().items() if name[:2] == path.name[:2]}
    stored = {f.name: f.read_text("utf-8") for f in INSTALLED.glob(f"diagrams/{path.name[:2]}*")}
    assert stored == drawn, "Run `python -m tools.diagrams`."
    assert len(drawn) >= 2 and {name for _, name in shown} == set(drawn)
    assert all(len(alt.split()) >= 10 for alt, _ in shown)


@each_notebook
def test_its_prose_uses_words_that_can_be_looked_up(path):
    lesson = LESSONS[path.stem]
    texts = [prose_of(path), *(f"{q.text} {q.why} {q.options}" for q in lesson.questions)]
    texts += [f"{e.title} {e.why} {e.hints}" for e in lesson.exercises]
    prose = re.sub(r"`[^`]*`", "", "\n".join(texts))
    assert not re.findall(r"(?i)\b(?:laps(?:e[sd]?|ing)|mend(?:s|ed|ing)?|obituar\w+)\b", prose)


@each_notebook
def test_no_other_cell_takes_the_name_of_an_answer(path):
    """It would replace the learner's function, for a check that is run again and for grading."""
    notebook = read(path)
    answers = [cell for _, cell in answer_cells(notebook)]
    taken = set()
    for cell in code_cells(notebook):
        for node in [] if cell in answers else ast.parse(python_of(cell)).body:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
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
    source = re.sub(r"%%(real|own)_server[A-Z ]*", "", path.read_text(encoding="utf-8"))
    command = [sys.executable, "-m", "ruff", "check", "--stdin-filename", path]
    done = subprocess.run(command, input=source, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout


@each_notebook
def test_links_between_lessons_lead_somewhere(path):
    assert "https://redis.io/docs/" in (prose := prose_of(path))
    for name in re.findall(r"\]\((\w+\.ipynb)\)", prose):
        assert (INSTALLED / name).exists()
