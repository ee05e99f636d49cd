"""Every exercise, against its starter, its solution and the answers in tests/answers."""

import inspect
import time
from collections import Counter
from dataclasses import replace

import pytest

from labsupport.checking.course import Course
from labsupport.classroom.cells import answer_cells, notebooks_in, read
from labsupport.lab.practice import Practice
from labsupport.recipes import lock
from tests.answers import all_answers, ruled_out

IDS = [exercise.id for lesson in Course().lessons() for exercise in lesson.exercises]
STARTERS = {id: cell.source for path in notebooks_in() for id, cell in answer_cells(read(path))}


@pytest.fixture
def lab(shared_lab):
    return shared_lab


def can_judge(lab, id):
    return lab.can_launch or not lab.exercise(id).needs_a_server


def defined_by(source, exercise):
    namespace = {}
    exec(source, namespace)
    return namespace[exercise.reference.__name__]


@pytest.mark.slow
@pytest.mark.parametrize("id", IDS)
def test_the_starter_is_not_attempted_and_the_displayed_solution_passes(lab, id, capsys):
    exercise = lab.exercise(id)
    capsys.readouterr()
    exercise.solution()
    displayed = capsys.readouterr().out

    assert exercise.check(defined_by(STARTERS[id], exercise)).status == "not_attempted"
    for answer in [defined_by(displayed, exercise), exercise.reference, exercise.reference]:
        verdict = exercise.check(answer)
        assert verdict.status == ("passed" if can_judge(lab, id) else "inconclusive"), verdict


@pytest.mark.slow
@pytest.mark.parametrize("answer", all_answers(), ids=str)
def test_an_answer_gets_its_verdict(lab, answer):
    verdict = lab.exercise(answer.exercise).check(answer.function)
    if not can_judge(lab, answer.exercise) and verdict.status == "inconclusive":
        assert "starts a real server" in verdict.message
        return
    assert verdict.status == answer.status, verdict
    assert answer.says in verdict.message
    assert verdict.rule == answer.rule


@pytest.mark.slow
@pytest.mark.parametrize("id", IDS)
def test_each_scenario_catches_a_wrong_answer_that_no_other_does(real_lab, id):
    exercise, lab = Course().exercise(id), real_lab

    def passes(answer, *scenarios):
        practice = Practice(replace(exercise, scenarios=scenarios), lab._scratch, None)
        return bool(practice.judge(answer.function))

    idle = list(exercise.scenarios)
    for answer in (a for a in all_answers() if a.exercise == id and a.status == "failed"):
        catchers = (scenario for scenario in exercise.scenarios if not passes(answer, scenario))
        if (first := next(catchers)) in idle and not next(catchers, None):
            idle.remove(first)
    assert [scenario.__name__ for scenario in idle] == []


@pytest.mark.parametrize("id", IDS)
def test_each_exercise_has_another_right_answer_and_two_wrong_ones(id):
    kinds = Counter(answer.status for answer in all_answers() if answer.exercise == id)
    assert kinds["passed"] >= 1 and kinds["failed"] >= 2


def takes_a_plain_client(id):
    exercise = Course().exercise(id)
    first = next(iter(inspect.signature(exercise.reference).parameters), "")
    is_async = inspect.iscoroutinefunction(exercise.reference)
    return first == "r" and not is_async and not exercise.needs_a_server


def under_redis_pys_lock(function, **options):
    def locked(r, *args, **named):
        with r.lock("shop:my-lock", timeout=5, **options):
            return function(r, *args, **named)

    return locked


def under_a_lock_with_a_time_limit(function):
    return under_redis_pys_lock(function, blocking_timeout=10)


def under_a_spin_lock(function):
    def locked(r, *args, **named):
        while not (token := lock.acquire(r, "shop:my-lock", 5000)):
            time.sleep(0.01)
        try:
            return function(r, *args, **named)
        finally:
            lock.release(r, "shop:my-lock", token)

    return locked


def counting_its_calls(function):
    def counted(r, *args, **named):
        r.incr("shop:stats:calls")
        return function(r, *args, **named)

    return counted


@pytest.mark.slow
@pytest.mark.parametrize(
    "extra",
    [under_redis_pys_lock, under_a_lock_with_a_time_limit, under_a_spin_lock, counting_its_calls],
)
@pytest.mark.parametrize("id", [id for id in IDS if takes_a_plain_client(id)])
def test_a_needless_extra_passes_unless_the_task_rules_it_out(lab, id, extra):
    exercise = lab.exercise(id)
    verdict = exercise.judge(extra(exercise.reference))
    kind = "counter" if extra is counting_its_calls else "lock"
    assert verdict.status == ("failed" if (id, kind) in ruled_out() else "passed"), verdict


def test_ids_are_unique():
    ids = IDS + [question.id for lesson in Course().lessons() for question in lesson.questions]
    assert len(ids) == len(set(ids))
