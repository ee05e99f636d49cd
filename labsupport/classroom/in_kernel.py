"""What `verify` and `grade` run inside a notebook's kernel, after its last cell."""

import json
import sys
from pathlib import Path

from labsupport.checking.source import source_of
from labsupport.checking.verdict import Verdict
from labsupport.display.verdict import verdict_card
from labsupport.lab import running, start
from labsupport.lab.practice import Practice

BEST_FIRST = ["passed", "failed", "inconclusive", "not_attempted"]


def verify(exercise_id: str) -> None:
    """Raise unless the displayed solution passes, and so does any answer in the notebook."""
    practice = _practice(exercise_id)
    if practice.needs_a_server and not (running() or start()).can_launch:
        return
    namespace: dict = {}
    exec(source_of(practice.reference), namespace)
    verdict = practice.judge(namespace[practice.reference.__name__])
    assert verdict.status == "passed", f"The solution is broken.\n{verdict_card(verdict)}"
    verdict = _judge_theirs(practice)
    assert verdict.status in ("passed", "not_attempted"), (
        f"The notebook's answer is broken.\n{verdict_card(verdict)}"
    )


def grade(exercise_id: str, file: str) -> None:
    verdict = _judge_theirs(_practice(exercise_id))
    found = [verdict.status, verdict.rule, verdict.message, verdict_card(verdict).text]
    Path(file).write_text(json.dumps(found))


def _practice(exercise_id: str) -> Practice:
    return (running() or start()).exercise(exercise_id)


def _judge_theirs(practice: Practice) -> Verdict:
    """Judge the function with the starter's name, and the one that was checked, if another."""
    cells, name = vars(sys.modules["__main__"]), practice.reference.__name__
    checked = practice.last_answer
    checked = cells.get(getattr(checked, "__name__", ""), checked)  # its latest definition
    answers = [cells.get(name)] + [checked] * (checked not in (cells.get(name), practice.reference))
    verdicts = [practice.judge(answer) for answer in answers if answer is not None]
    missing = Verdict("not_attempted", f"the notebook does not define `{name}`")
    return min(verdicts, key=lambda verdict: BEST_FIRST.index(verdict.status), default=missing)
