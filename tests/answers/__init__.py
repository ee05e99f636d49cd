"""Answers that learners might write, one module per lesson. All of them are model-labelled."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Answer:
    exercise: str
    function: Callable
    status: str
    rule: str = ""  # that the verdict names
    says: str = ""  # part of the verdict's message

    def __str__(self):
        return f"{self.exercise}-{self.function.__name__}"


_answers = []
_ruled_out = set()


def _filed_as(exercise, status, rule="", says=""):
    def file(function):
        _answers.append(Answer(exercise, function, status, rule, says))
        return function

    return file


def right(exercise):
    return _filed_as(exercise, "passed")


def wrong(exercise, says="", *, rule="", status="failed"):
    return _filed_as(exercise, status, rule, says)


def all_answers():
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return _answers


def rules_out(exercise, *extras):
    """The task itself forbids a needless "lock", or a "counter" in another key."""
    _ruled_out.update((exercise, extra) for extra in extras)


def ruled_out():
    all_answers()
    return _ruled_out
