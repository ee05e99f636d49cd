"""What `verify` runs inside a notebook's kernel, after its last cell."""

import sys

from labsupport.checking.source import source_of
from labsupport.display.verdict import verdict_card
from labsupport.lab import running, start


def verify(exercise_id: str, is_a_course: bool) -> None:
    """Raise unless the solution passes. A course's starter must not, and an answer must."""
    lab = running() or start()
    practice, namespace = lab.exercise(exercise_id), dict[str, object]()
    if practice.needs_a_server and not lab.can_launch:
        return
    exec(source_of(practice.reference), namespace)
    verdict = practice.judge(namespace[name := practice.reference.__name__])
    assert verdict, f"The solution is broken.\n{verdict_card(verdict)}"
    theirs = vars(sys.modules["__main__"]).get(name, practice.last_answer)
    assert theirs is not None, f"No cell defines `{name}`, which is the name of the solution."
    verdict = practice.judge(theirs)
    if is_a_course:
        assert not verdict, "The starter passes. It holds an answer, or the check cannot fail."
    else:
        is_broken = verdict.status not in ("passed", "not_attempted")
        assert not is_broken, f"The notebook's answer is broken.\n{verdict_card(verdict)}"
