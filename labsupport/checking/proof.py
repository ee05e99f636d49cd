"""What a search that found nothing has proved, within which bounds, or why it proves nothing."""

from collections.abc import Callable, Iterator, Sequence

from labsupport.race.explore import Finding
from labsupport.race.positions import FOR_EVER
from labsupport.race.scheduler import MOST_OVERTAKINGS
from labsupport.race.snapshot import as_text

FAULTS = {
    "crash": "a crash between any two commands",
    "lose": "a lost reply at any step",
    "lapse": "an expiry at any moment",
}


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def all_of(number: int, noun: str) -> str:
    return {1: f"the only {noun}", 2: f"both {noun}s"}.get(number, f"all {number:,} {noun}s")


def including(findings: Sequence[Finding]) -> str:
    """Only the faults that were really tried."""
    tried = {fault for finding in findings for fault in finding.study.notes.faults}
    names = listed([words for fault, words in FAULTS.items() if fault in tried])
    return names and f", including {names}"


def bounds(findings: Sequence[Finding]) -> str:
    return " ".join(dict.fromkeys(bound for finding in findings for bound in _bounds(finding)))


def _bounds(finding: Finding) -> Iterator[str]:
    study, notes = finding.study, finding.study.notes
    if notes.faults:
        yield "An order had at most one fault of each kind."
    if notes.skipped_tries:
        yield (
            f"A client that kept asking in vain was interrupted in its first {study.race.tries} "
            f"tries, and then left to give up. {FOR_EVER:,} tries count as for ever."
        )
    if notes.held_back_a_sleeper:
        yield f"A client's sleeps overtook its own commands at most {MOST_OVERTAKINGS} times."
    if notes.gave_up:
        yield "A client that raised after a long wait, or for a lost lease, was not blamed for it."
    if study.shares:
        yield "Python code ran in one step with the command before it."
    if notes.drew_lots:
        yield "Each client drew one sequence of numbers from `random`."
    if finding.unwatched:
        names = listed([f"`{name}`" for name in finding.unwatched])
        yield f"It is assumed that clients tell each other nothing through {names}."


def carried_over(finding: Finding) -> str:
    names = listed([f"`{name}`" for name in finding.carried])
    return names and (
        f"Python state in {names} carried over from one order to the next. "
        "Reset it in `setup`, which runs before each order."
    )


def emptiness(finding: Finding, is_in_the_lesson: Callable[[bytes], object]) -> str:
    """Why a race in which no rule broke still proves nothing, if that is so."""
    study, race, notes = finding.study, finding.study.race, finding.study.notes
    if not (race.rules or race.always):
        return "this race has no `rules`, so nothing could break. Say what must hold"
    if finding.drifts:
        return f"the same order ends differently when it is run again. {carried_over(finding)}"
    silent = [name for number, name in enumerate(study.names) if number not in notes.spoke]
    if silent and not (study.shares and notes.written):
        return f"{listed(silent)} sent no command through redis-py, so there was no race"
    missing = sorted(key for _, key in notes.asked_for - notes.existed)
    advice = "A race starts from an empty server, not from the lesson's keys. Fill it in `setup`"
    if not notes.written and (missing or not notes.existed):
        absent = f", and `{as_text(missing[0])}` never existed" if missing else ""
        return f"no order wrote anything{absent}. {advice}"
    if not race.setup and (key := next(filter(is_in_the_lesson, missing), None)):
        return f"the clients asked for `{as_text(key)}`, which never existed. {advice}"
    if race.lapses and not notes.could_lapse:
        return (
            f"no key with a TTL ever matched `lapses` ({', '.join(race.lapses)}), so none expired"
        )
    if notes.judged and notes.written and notes.judged.isdisjoint(notes.written):
        db = min(notes.written)
        return (
            f"the clients wrote only to database {db}, and no rule read it. Give the race db={db}"
        )
    return ""
