"""Every exercise, against its starter, its solution and the answers in tests/answers."""

import time
from collections import Counter

import pytest

import labsupport
from labsupport.checking.course import Course
from labsupport.classroom.cells import answer_cells, course_notebooks, read
from labsupport.lab import running
from labsupport.recipes import lock
from tests.answers import all_answers

IDS = [exercise.id for lesson in Course().lessons() for exercise in lesson.exercises]
STARTERS = {id: cell.source for path in course_notebooks() for id, cell in answer_cells(read(path))}


@pytest.fixture(scope="module", autouse=True)
def close_the_last_lab():
    yield
    if lab := running():
        lab.close()


@pytest.fixture
def lab(backend):
    """One lab serves answer after answer, as it does a learner."""
    lab = running()
    return lab if lab and lab.backend == backend else labsupport.start()


def defined_by(source, exercise):
    namespace = {}
    exec(source, namespace)
    return namespace[exercise.reference.__name__]


@pytest.mark.parametrize("id", IDS)
def test_the_starter_is_not_attempted_and_the_displayed_solution_passes(lab, id, capsys):
    exercise = lab.exercise(id)
    capsys.readouterr()
    exercise.solution()
    displayed = capsys.readouterr().out

    assert exercise.check(defined_by(STARTERS[id], exercise)).status == "not_attempted"
    for answer in [defined_by(displayed, exercise), exercise.reference, exercise.reference]:
        assert (verdict := exercise.check(answer)).status == "passed", verdict


@pytest.mark.parametrize("answer", all_answers(), ids=str)
def test_an_answer_gets_its_verdict(lab, answer):
    verdict = lab.exercise(answer.exercise).check(answer.function)
    assert verdict.status == answer.status, verdict
    assert answer.says in verdict.message


@pytest.mark.parametrize("id", IDS)
def test_each_exercise_has_another_right_answer_and_two_wrong_ones(id):
    kinds = Counter(answer.status for answer in all_answers() if answer.exercise == id)
    assert kinds["passed"] >= 1 and kinds["failed"] >= 2


@pytest.mark.parametrize(
    "id", ["dedupe.count", "limit.fixed", "limit.sliding", "limit.bucket", "sale.admit"]
)
def test_a_needless_lock_passes_where_the_answer_is_its_own_rival(lab, id):
    exercise = lab.exercise(id)

    def locked(r, *args):
        while not (token := lock.acquire(r, "shop:my-lock", 5000)):
            time.sleep(0.01)
        try:
            return exercise.reference(r, *args)
        finally:
            lock.release(r, "shop:my-lock", token)

    assert (verdict := exercise.check(locked)).status == "passed", verdict


def test_ids_are_unique():
    ids = IDS + [question.id for lesson in Course().lessons() for question in lesson.questions]
    assert len(ids) == len(set(ids))
