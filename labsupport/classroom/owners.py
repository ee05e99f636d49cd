"""Tell whose a hand-in is, from the names of its file and folders."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from labsupport.classroom.inbox import File

CANVAS = re.compile(
    r"(?P<name>.+?)(?:[_-](?:LATE|late))?_(?P<id>\d{3,})_(?:question_\d+_)?\d{4,}_."
)
MOODLE = re.compile(r"(?P<name>.+?)_(?P<id>\d+)_assignsubmission_")
BLACKBOARD = re.compile(r"(?P<before>.+?_(?P<id>[^_]+))_attempt_\d{4}(?:-\d\d){5}")
RECEIPT = re.compile(r"[^:]+: (?P<name>.+) \((?P<id>[^()]+)\)$")  # Blackboard's, in a text file
EXTENSIONS = r"(?i)(\.(ipynb|txt|json|pdf|docx?|zip|html|py))+$"
WORD = r"(?i)(?<![^\W_])(?:{})(?![^\W_])"
NO_NAME = WORD.format(
    r"(?:submissions?|submitted|hand[ _-]?ins?|downloads?|uploads?|inbox|gradebook|archive|files"
    r"|assignments?|homework|hw|lessons?|lab|exercises?|notebooks?|untitled|solutions?|solved"
    r"|answers?|final|draft|copy(?: of)?|my[ _-]course|redis"
    r"|class|section|group|week)(?:[ _-]?\d\d?)?|v\d"
)


class Owner(NamedTuple):
    name: str = ""
    id: str = ""  # in the system that the hand-ins came from

    @property
    def key(self) -> tuple[str, str]:
        return re.sub(r"[\s_.,-]+", "", self.name.casefold()), self.id.casefold()


class Naming:
    """`lessons` are the names of the course's notebooks, and `answered` those that each file is."""

    def __init__(
        self, files: Sequence[File], lessons: Sequence[str], answered: Sequence[Sequence[str]]
    ) -> None:
        self.files, self.lessons, self.answered = files, lessons, answered
        self.receipts = {
            place: Owner(told["name"], told["id"])
            for place, file in enumerate(files)
            if BLACKBOARD.match(file.parts[-1]) and (told := RECEIPT.match(file.start))
        }

    def owners(self) -> list[Owner]:
        """Of each file. Two spellings of one name become the first. Nobody's is `Owner()`."""
        found = self._below(range(len(self.files)), depth=0, is_alone=True)
        first: dict[tuple[str, str], Owner] = {}
        owners = [first.setdefault(found[place].key, found[place]) for place in sorted(found)]
        namesakes = defaultdict(list)
        for owner in first.values():
            namesakes[owner.key[0]].append(owner)
        return [
            Owner(f"{o.name} ({o.id})", o.id) if o.id and namesakes[o.key[0]][1:] else o
            for o in owners
        ]

    def _below(self, places: Sequence[int], depth: int, is_alone: bool) -> dict[int, Owner]:
        """A folder is one learner's, unless it names nobody or wraps the whole class."""
        entries = defaultdict(list)
        for place in places:
            entries[self.files[place].parts[depth]].append(place)
        with_work = [
            name for name, inside in entries.items() if any(self.answered[p] for p in inside)
        ]
        owners: dict[int, Owner] = {}
        for name, inside in entries.items():
            owner = self._of_a_system(name)
            is_folder = all(self.files[place].parts[depth + 1 :] for place in inside)
            if not owner and is_folder:
                is_the_only = is_alone and with_work == [name]
                within = self._below(inside, depth + 1, is_the_only)
                if (
                    not self._name_in(name, ())
                    or any(owner.id for owner in within.values())
                    or (is_the_only and self._is_a_class(within, name.lower().endswith(".zip")))
                ):
                    owners |= within
                    continue
            for place in inside:
                owners[place] = owner or Owner(
                    self._name_in(name, () if is_folder else self.answered[place])
                )
        return owners

    def _is_a_class(self, owners: dict[int, Owner], is_a_zip: bool) -> bool:
        names = {
            owner.key for place, owner in owners.items() if owner.name and self.answered[place]
        }
        lessons = [lesson for place in owners for lesson in self.answered[place]]
        return len(names) > (0 if is_a_zip or len(set(lessons)) < len(lessons) else 1)

    def _of_a_system(self, name: str) -> Owner | None:
        if found := MOODLE.match(name):
            return Owner(found["name"], found["id"])
        if found := BLACKBOARD.match(name):
            told = (o for o in self.receipts.values() if found["before"].endswith(f"_{o.id}"))
            return max(told, key=lambda o: len(o.id), default=Owner(found["id"], found["id"]))
        found = CANVAS.match(name)
        return found and Owner(found["name"], found["id"])

    def _name_in(self, text: str, answered: Sequence[str]) -> str:
        """ "Ana María - 04_races_and_transactions (1).ipynb" is Ana María's."""
        name = plain = re.sub(r"\(\d+\)|-Copy\d+|-checkpoint", " ", re.sub(EXTENSIONS, "", text))
        for lesson in self.lessons:
            name = re.sub(WORD.format(_title(lesson)), " ", name)
        name = re.sub(NO_NAME, " ", name)
        for number in re.findall(r"(?m)^\d+", "\n".join(answered)):
            mention = WORD.format(f"(?:l|lesson)?0*{int(number)}")
            # Once it has gone with the lesson's title, the same number is the learner's.
            if (found := list(re.finditer(mention, name))) and len(found) == len(
                re.findall(mention, plain)
            ):
                name = name[: found[-1].start()] + " " + name[found[-1].end() :]
        name = " ".join(name.replace("()", " ").split()).strip(" _-.,")
        return name[1:-1] if re.fullmatch(r"\(.*\)", name) else name


def _title(lesson: str) -> str:
    """A pattern for a lesson's name, cut short or without its number."""
    number, *words = map(re.escape, lesson.split("_"))
    if not (number.isdecimal() and words):
        return re.escape(lesson)
    shortened = f"{number}[ _-]{words[0]}" + "".join(f"(?:[ _-]{word})?" for word in words[1:])
    return f"{shortened}|{'[ _-]'.join(words)}"
