"""Run a hand-in's cells in this process, and judge its answers. `grade` starts one for each."""

import inspect
import os
import sys
from multiprocessing.connection import Connection
from typing import Any

import ipywidgets  # noqa: F401  (loaded once, for all the processes that are forked)
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from labsupport.checking.verdict import Verdict
from labsupport.classroom.borrowing import borrows
from labsupport.classroom.forking import settle_in
from labsupport.display.verdict import verdict_card
from labsupport.lab import running, start
from labsupport.lab.practice import Practice

BEST_FIRST = ["passed", "failed", "inconclusive", "not_attempted"]
NOT_THEIRS = "is the learner's own work"


class _Shell(InteractiveShell):
    def ask_exit(self) -> None:
        os._exit(0)

    def enable_gui(self, gui: Any = None) -> None:
        """There is no screen."""

    def showtraceback(self, *args: Any, **named: Any) -> None:
        """Nobody would read it."""


def rerun(
    cells: dict[str, str],
    names: dict[str, str],
    folder: str,
    env: dict[str, str],
    parent: Connection,
) -> None:
    """`names` has the function of each exercise. `parent` is told each step before it is taken."""
    settle_in(folder, env)
    sys.path.insert(0, "")
    shell = _Shell.instance(config=Config(HistoryManager={"enabled": False}), ipython_dir=folder)
    defined: dict[str, list[Any]] = {id: [] for id in names}
    for label, source in cells.items():
        parent.send(("running", label))
        result = shell.run_cell(source, store_history=True)
        error = result.error_before_exec or result.error_in_exec
        if error and not isinstance(error, NotImplementedError):
            parent.send(("raised", f"{type(error).__name__}: {str(error)[:200]}"))
        for id, name in names.items():  # a later cell may give the name to something else
            if callable(function := shell.user_ns.get(name)):
                defined[id].append(function)
    for id in names:
        parent.send(("running", f"the check of {id}"))
        verdict = _judge((running() or start()).exercise(id), defined[id], shell.user_ns)
        parent.send(
            (id, [verdict.status, verdict.rule, verdict.message, verdict_card(verdict).text])
        )
    if lab := running():
        lab.close()
    parent.send(("done", ""))


def _judge(practice: Practice, defined: list[Any], cells: dict[str, Any]) -> Verdict:
    """The better of their last function with the starter's name, and the last that they checked."""
    checked = []
    for answer, _ in practice.checked:
        latest = cells.get(getattr(answer, "__name__", ""))
        checked += [answer, latest] if callable(latest) else [answer] if callable(answer) else []

    def solves(ours: Any) -> bool:
        return inspect.isfunction(ours) and (
            ours is practice.reference or bool(practice.judge(ours))
        )

    answers, is_borrowed = [], False
    for versions in (defined, checked):
        unique = {id(answer): answer for answer in versions}
        borrowed = {key for key, answer in unique.items() if borrows(answer, solves)}
        answers += [answer for answer in versions if id(answer) not in borrowed][-1:]
        is_borrowed |= bool(borrowed)
    passed = {id(answer): verdict for answer, verdict in practice.checked if verdict}
    unique = {id(answer): answer for answer in answers}
    verdicts = [passed.get(key) or practice.judge(answer) for key, answer in unique.items()]
    name = practice.reference.__name__
    missing = Verdict("not_attempted", f"the notebook does not define `{name}`")
    best = min(verdicts, key=lambda verdict: BEST_FIRST.index(verdict.status), default=missing)
    if is_borrowed and best.status == "not_attempted":
        message = f"the course's own `{name}` is used, which earns nothing"
        return Verdict(best.status, message, rule=NOT_THEIRS)
    return best
