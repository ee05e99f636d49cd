"""What the capstone's cells call: join the learner's stages, watch a sale, try the safeguards."""

import sys

from redis import Redis

from labsupport.display.card import sentence, show
from labsupport.display.live import show_live
from labsupport.lab import Lab
from labsupport.sale.checkout import Checkout
from labsupport.sale.outcome import Outcome
from labsupport.sale.plan import GALE, STORM, Sale, Trouble
from labsupport.sale.replay import replay
from labsupport.sale.shortcuts import SAFEGUARDS, without
from labsupport.views.card import table
from labsupport.views.dashboard import audit_card, dashboard, evidence, live, recording
from labsupport.views.waiting import progress_bar

OUTDATED = ". That is an older version: you have defined it again since, so run its check"
WHOSE = {
    "passed": "yours",
    "not_attempted": "the course's: you have not answered yet",
    "failed": "the course's: yours fails its check",
    "inconclusive": "the course's: the check of yours was inconclusive",
}


def my_checkout(lab: Lab) -> Checkout:
    """The functions that were checked last, where they pass, and the course's for the rest."""
    mine, rows = {}, []
    for stage in Checkout._fields:
        exercise = lab.exercise(f"sale.{stage}")
        answer = exercise.last_answer
        # Judged again, because a script or helper that it uses may have been edited since.
        status = "not_attempted" if answer is None else exercise.judge(answer).status
        newer = vars(sys.modules["__main__"]).get(getattr(answer, "__name__", ""), answer)
        is_outdated = answer is not None and newer is not answer and callable(newer)
        rows.append((stage, WHOSE[status] + (OUTDATED if is_outdated else "")))
        if status == "passed":
            mine[stage] = answer
    lead = sentence(f"Your code runs {len(mine)} of the {len(rows)} stages.")
    show(lead + table(["Stage", "Whose code"], rows))
    return Checkout(**mine)


def watch(
    r: Redis, sale: Sale, checkout: Checkout, trouble: Trouble = STORM, seed: int = 0
) -> Outcome:
    """`replay`, on a live dashboard, with the audit below it."""
    with live() as draw:
        outcome = replay(r, sale, checkout, trouble, seed, on_frame=draw)
    show_live(dashboard(outcome.frames), recording(outcome.frames), uses_the_lab=False)
    show_audit(outcome)
    return outcome


def show_audit(outcome: Outcome) -> None:
    show(audit_card(outcome.findings))


def switch_off_each(r: Redis, sale: Sale, seed: int = 0) -> dict[str, Outcome]:
    """Replay `sale` in a gale without each of the course's safeguards in turn."""
    outcomes, rows = {}, []
    with progress_bar("switching off each safeguard", len(SAFEGUARDS)) as advance:
        for name, (stage, _, instead) in SAFEGUARDS.items():
            outcomes[name] = outcome = replay(r, sale, without(name), GALE, seed)
            broken = [finding for finding in outcome.findings if finding.breaches]
            first = (broken[0].rule, evidence(broken[0])) if broken else ("none, this time", "")
            rows.append((name, f"{stage} {instead}", *first))
            advance(len(rows))
    show(table(["Switched off", "Instead", "First rule to break", "Evidence"], rows))
    return outcomes
