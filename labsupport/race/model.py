"""What a race is, and what is recorded about one run of it."""

import difflib
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple

import redis

from labsupport.errors import LabError
from labsupport.race.snapshot import Key

Command = tuple[Any, ...]
Rule = Callable[["Run"], object]
Status = Literal["passed", "failed", "not_attempted", "inconclusive"]


@dataclass
class Race:
    """Clients that call Redis at the same time, and what must hold in every order.

    A rule is a function of a `Run` that asserts. An order has at most one fault of each kind.
    """

    title: str
    clients: Mapping[str, Callable[[Any], Any]]
    setup: Mapping[str, Any] | Callable[[Any], object] = field(default_factory=dict)
    rules: Sequence[Rule] = ()  # tested when every client has returned or died
    always: Sequence[Rule] = ()  # tested after every step
    crashes: bool = False  # a client may die between two commands
    lost_replies: bool = False  # a command may run, its reply be lost, and the call be repeated
    resends: bool = False  # redis-py itself sends that command again, as `Redis(host, port)` does
    lapses: str | Sequence[str] = ()  # a key with a TTL that matches may expire at any moment
    lasting: Sequence[str] = ()  # but for these
    allow: Sequence[type[BaseException]] = ()  # a client may end by raising one of these
    may_give_up: bool = False  # to raise after a long wait, or for a lost lease, counts as dying
    db: int = 0  # of `setup`, `run.r` and the client that each function is given
    tries: int = 10  # of a client that asks in vain, after each of which the others may move
    effort: float = 1  # times the usual amount of work, past which there is no verdict

    def __post_init__(self) -> None:
        if isinstance(self.clients, list | tuple):
            self.clients = {f"Client {n}": client for n, client in enumerate(self.clients, 1)}
        if isinstance(self.lapses, bool) or not self.lapses:
            self.lapses = "*" if self.lapses else ()
        for option, fits, wanted in _LISTS:
            given = getattr(self, option)
            many = isinstance(given, Iterable) and not isinstance(given, str | bytes | type)
            setattr(self, option, items := tuple(given) if many else (given,))
            _require(option, all(map(fits, items)), wanted)
        named = isinstance(self.clients, Mapping) and all(type(n) is str for n in self.clients)
        _require(
            "clients",
            named and self.clients and all(map(_is_function, self.clients.values())),
            'functions by name, such as {"Ana": lambda r: buy(r, key)}, and none may `yield`',
        )
        _require(
            "setup",
            _is_function(self.setup)
            or (isinstance(self.setup, Mapping) and all(map(_is_string, self.setup.values()))),
            "a dict of strings and numbers, or a function such as `lambda r: r.hset(...)`",
        )
        for option in ("crashes", "lost_replies", "resends", "may_give_up"):
            _require(option, getattr(self, option) in (True, False), "True or False")
        _require("resends", self.lost_replies or not self.resends, "used with lost_replies=True")
        _require("title", isinstance(self.title, str), "a string. Give the other options by name")
        _require("db", self.db in range(16), "a database number, from 0 to 15")
        _require("tries", self.tries in range(3, 1000), "a whole number, from 3 to 999")
        _require("effort", type(self.effort) in (int, float) and self.effort > 0, "above 0")
        count = len(self.clients)
        self.title = self.title or f"{count} {'client' if count == 1 else 'clients'}"

    @classmethod
    def of(cls, clients: Any, title: str = "", **options: Any) -> "Race":
        """A race from a user's arguments."""
        known = [option.name for option in fields(cls)][2:]
        for name in options.keys() - known:
            near = difflib.get_close_matches(name, known, n=1) or known
            raise LabError(f"A race has no option `{name}`. Try: {', '.join(near)}.")
        return cls(title, clients, **options)

    def move(self, text: str) -> "Move":
        """Read a move, as `str` writes it."""
        words, _, which = text.rpartition(" #")
        if text in self.clients or not which.isdecimal() or not int(which):
            words, which = text, "1"
        kind, _, who = ("step", "", words) if words in self.clients else words.partition(" ")
        if kind in MOVES and (who in self.clients or kind == "lapse" or words == "wait"):
            return Move(kind, who, int(which) - 1)
        name = next(iter(self.clients))
        raise LabError(
            f"{text!r} is no move. Try '{name}', 'crash {name}', 'lose {name}' or 'lapse'."
        )


def _require(option: str, holds: object, wanted: str) -> None:
    if not holds:
        raise LabError(f"A race's `{option}` must be {wanted}.")


def _is_function(value: object) -> bool:
    lazy = inspect.isgeneratorfunction(value) or inspect.isasyncgenfunction(value)
    return callable(value) and not lazy


def _is_string(value: object) -> bool:
    return isinstance(value, str | bytes | int | float) and not isinstance(value, bool)


_LISTS: list[tuple[str, Callable[[Any], bool], str]] = [
    ("rules", _is_function, "a list of functions of a run, which assert and do not `yield`"),
    ("always", _is_function, "a list of functions of a run, which assert and do not `yield`"),
    ("lapses", lambda pattern: isinstance(pattern, str), 'a pattern of keys, such as "shop:*"'),
    ("lasting", lambda key: isinstance(key, str), "a list of keys"),
    ("allow", lambda k: isinstance(k, type) and issubclass(k, Exception), "exception classes"),
]


class Move(NamedTuple):
    """One thing that happens. As text, it is what `play` takes."""

    kind: str  # one of MOVES
    who: str = ""  # a client, or the key that expires
    which: int = 0  # of several threads or tasks, or of several replies that chance may give

    def __str__(self) -> str:
        words = self.who if self.kind == "step" else f"{self.kind} {self.who}".strip()
        return f"{words} #{self.which + 1}" if self.which else words


MOVES = {
    "step": "the client's next command runs",
    "lose": "it runs, and its reply is lost",
    "crash": "the client dies",
    "start": "its function is called",
    "wake": "its sleep or its timeout ends",
    "repeat": "it goes on asking in vain, until it does something else",
    "outwait": "it goes on asking, until the key that it waits for expires",
    "lapse": "a key expires",
    "wait": "everyone waits, until the next key expires",
}


@dataclass
class Step:
    """One row of a timeline."""

    who: str
    commands: Sequence[Command] = ()
    replies: list[Any] = field(default_factory=list)
    event: str = ""  # in place of commands: a death, an expiry, a call, work outside Redis
    caller: str = ""  # of a script: the function that sent it
    lost: bool = False
    slept: float = 0  # seconds for which the client went to sleep after it
    ending: str = ""  # how the client's call ended, if it ended here
    keys: Sequence[Key] | None = None


@dataclass(frozen=True)
class Problem:
    """Why a run did not pass."""

    status: Status
    rule: str
    message: str
    line: str = ""  # the line of the learner's code, if one is to blame
    error: BaseException | None = None  # that the learner's code raised


class Unseen(BaseException):
    """The code did something that the checker cannot follow. The text says what."""


@dataclass
class Run:
    """One order of a race: what rules look at, and what a timeline shows."""

    r: redis.Redis = field(repr=False)
    names: Sequence[str]
    results: dict[str, Any] = field(default_factory=dict)  # of the clients that have returned
    raised: dict[str, BaseException] = field(default_factory=dict)  # errors that the race allows
    dead: list[str] = field(default_factory=list)
    lapsed: list[str] = field(default_factory=list)  # the keys that expired
    moves: list[Move] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    left_out: int = 0  # steps that came before those
    opening: Sequence[Key] | None = None  # the keys before the first step
    upcoming: dict[str, Step] = field(default_factory=dict)  # each live client's next step
    possible: list[Move] = field(default_factory=list)  # what the race allows next
    problem: Problem | None = None
