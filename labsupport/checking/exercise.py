"""What a lesson's module declares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Exercise:
    """The task itself is worded in the notebook.

    Each scenario is one of two kinds of function, tried in order until one fails:

    - a story, `def a_missing_key_stays_missing(r, answer)`, calls the answer and asserts.
      Its name is the rule that it tests.
    - a generator, `def races(answer)`, yields a `Race` for each way of calling it at once.
    """

    id: str
    title: str
    reference: Callable[..., Any]  # its name is the name that the notebook's starter has
    hints: Sequence[str]  # from a nudge to nearly the answer
    why: str  # why the reference is right
    scenarios: Sequence[Callable[..., Any]]
    needs_a_server: bool = False  # a scenario uses `own_server`, so fakeredis gives no verdict


@dataclass(frozen=True)
class Question:
    """A prediction. It lives here so that the notebook's cell does not give the answer away."""

    id: str
    text: str
    options: Sequence[str]
    right: str
    why: str

    def __post_init__(self) -> None:
        if self.right not in self.options:
            raise ValueError(f"{self.id}: {self.right!r} is not one of the options")


@dataclass(frozen=True)
class Lesson:
    notebook: str  # its file name, without .ipynb
    title: str
    minutes: int
    exercises: Sequence[Exercise]
    questions: Sequence[Question] = ()
