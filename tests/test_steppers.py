"""Every path of buttons in every stepper of the course."""

import pytest

from labsupport.classroom.cells import notebooks_in, read
from tests.kernels import kernel

WALK = """
def walk(stepper):
    '''The problems that are the lesson's fault, and whether any order was broken.'''
    from labsupport.race.blame import name_of

    rules = set(map(name_of, [*stepper.race.rules, *stepper.race.always]))
    blamed, broken, paths = set(), False, [[]]
    for moves in paths:
        stepper.go(moves)
        if problem := stepper.run.problem:
            broken = True
            if problem.rule not in rules or "could not use" in problem.message:
                blamed.add(problem.message)
        paths += [[*moves, move] for move, button in stepper.buttons.items() if not button.disabled]
        assert len(paths) < 3000, "no end to the paths"
    return sorted(blamed), broken, not stepper.play.__self__.judge()
"""
WITH_STEPPERS = [p for p in notebooks_in() if ".stepper()" in p.read_text(encoding="utf-8")]


@pytest.mark.slow
@pytest.mark.parametrize("path", WITH_STEPPERS, ids=lambda path: path.stem)
def test_no_path_blames_the_learner_or_breaks_what_the_check_passes(path, real_lab):
    cells = [cell.source for cell in read(path).cells if cell.cell_type == "code"]
    last = max(number for number, source in enumerate(cells) if ".stepper()" in source)
    with kernel() as k:
        k.run(WALK)
        for source in cells[: last + 1]:
            k.run(source)
            if ".stepper()" in source:
                blamed, broken, check_fails = k.run("pass", "walk(_)")
                assert blamed == [] and broken == check_fails, source
