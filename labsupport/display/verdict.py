"""A verdict, a hint or a solution as the learner sees it."""

import textwrap

from labsupport.checking.verdict import Verdict
from labsupport.display.card import NOTHING, Card, boxed, sentence, verbatim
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


def hint_card(hint: str, number: int, total: int) -> Card:
    more = "Run this again for the next." if number < total else "`.solution()` shows an answer."
    return boxed(sentence(hint, f"Hint {number} of {total}.") + sentence(more), "info")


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
    html = highlight(
        source,
        PythonLexer(),
        HtmlFormatter(prestyles="margin:6px 0;line-height:1.4;font-size:13px"),
    )
    return Card(source, html)


def _stop(text: str) -> str:
    return text if text.endswith((".", "?")) else f"{text}."
