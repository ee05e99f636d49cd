"""A verdict, a hint or a solution as the learner sees it."""

import textwrap
from collections.abc import Sequence
from datetime import datetime

from labsupport.checking.progress import Attempt
from labsupport.checking.verdict import Verdict
from labsupport.display.card import NOTHING, PRE, Card, boxed, sentence, verbatim
from labsupport.display.timeline import timeline
from labsupport.race.model import Race, Run

LEADS = {
    "passed": ("Passed", "good"),
    "failed": ("Not yet", "bad"),
    "not_attempted": ("Not attempted", "plain"),
    "inconclusive": ("No verdict", "warn"),
}


def verdict_card(verdict: Verdict, failed: str = "Not yet", footer: str = "") -> Card:
    lead, tone = LEADS[verdict.status]
    lead = failed if verdict.status == "failed" else lead
    if verdict.status == "failed":
        card = sentence(verdict.detail, f"{lead}: {_stop(verdict.message)}")
    else:
        card = sentence(f"{_stop(verdict.message)} {verdict.detail}".strip(), f"{lead}:")
    card += sentence(verdict.cause, "In your Lua:" if verdict.cause else "")
    card += verbatim(verdict.line) + (timeline(verdict.run) if verdict.run else NOTHING)
    if verdict.printed.strip():
        card += sentence("Your code printed:") + verbatim(verdict.printed.strip())
    return boxed(card + sentence(footer), tone)


def run_card(run: Run, race: Race) -> Card:
    """A timeline, and how it ended if it has."""
    if problem := run.problem:
        lead, tone = ("Broken", "bad") if problem.status == "failed" else LEADS[problem.status]
        ending = sentence("", f"{lead}: {_stop(problem.message)}") + verbatim(problem.line)
        return boxed(timeline(run) + ending, tone)
    is_judged = not run.upcoming and (race.rules or race.always)
    ending = sentence("No rule broke in this order.") if is_judged else NOTHING
    card = timeline(run) + ending
    return boxed(card, "plain") if card.text else NOTHING


def hint_card(hints: Sequence[str], total: int) -> Card:
    """The hints so far, as running the cell again replaces its output."""
    more = (
        "Run this again for the next." if len(hints) < total else "`.solution()` shows an answer."
    )
    cards = (sentence(hint, f"Hint {n} of {total}.") for n, hint in enumerate(hints, 1))
    return boxed(sum(cards, NOTHING) + sentence(more), "info")


def answers_card(attempts: Sequence[Attempt]) -> Card:
    card = NOTHING if attempts else sentence("You have not checked an answer to this exercise yet.")
    for attempt in reversed({attempt.source: attempt for attempt in attempts}.values()):
        when = datetime.fromtimestamp(attempt.timestamp).strftime("%d %B %Y, %H:%M")
        lead, tone = LEADS.get(attempt.status, LEADS["inconclusive"])
        card += boxed(sentence(when, f"{lead}.") + code_card(attempt.source), tone)
    return card


def solution_card(source: str, why: str) -> Card:
    # As text, the reason is a comment, so that all of it can be pasted.
    comment = textwrap.fill(why, 88, initial_indent="# ", subsequent_indent="# ")
    html = (code_card(source) + sentence(why, "Why it is right.")).html
    return boxed(Card(f"{source}\n\n\n{comment}", html), "info")


def code_card(source: str) -> Card:
    from pygments import highlight
    from pygments.formatters import HtmlFormatter
    from pygments.lexers import PythonLexer

    # JupyterLab colours these classes to suit its theme.
    html = highlight(source, PythonLexer(), HtmlFormatter(prestyles=f"{PRE}font-size:13px"))
    return Card(source, html)


def _stop(text: str) -> str:
    return text if text.endswith((".", "?")) else f"{text}."
