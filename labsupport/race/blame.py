"""Turn an exception or a broken rule into a sentence, with the learner's line and not our stack."""

import linecache
import re
import reprlib
import site
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import FrameType

from labsupport.race.model import Problem

LIBRARIES = (*site.getsitepackages(), site.getusersitepackages())
NOT_THEIRS = (str(Path(__file__).parents[1]), sysconfig.get_path("stdlib"), *LIBRARIES, "<frozen")
PLUMBING = tuple(f"labsupport.{room}." for room in ("race", "lab", "display", "backends"))
LUA_NOISE = re.compile(
    r"Error running script \(call to \w+\): @user_script:\?: |\sscript: \w{40}.*"
)
LUA_PLACE = re.compile(r'(?:user_script|\[string "<python>"\]):(\d+)[:.] ?')
_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 70
brief = _brief.repr


def plainly(error: str) -> str:
    """The text of an error. One from Lua loses its hash, and reads alike on every back end."""
    return LUA_PLACE.sub(r"line \1 of the script: ", LUA_NOISE.sub("", error))


@cache
def origin(module: str | None) -> str:
    """Whose a module is: "plumbing" (ours or redis-py's), "standard", "library" or "theirs"."""
    package = (module or "").partition(".")[0]
    if package == "redis" or f"{module}.".startswith(PLUMBING):
        return "plumbing"
    if package in sys.stdlib_module_names or package.startswith("namedtuple_"):
        return "standard"
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    is_content = package.startswith("labsupport") or package == "__main__"
    return "library" if file.startswith(LIBRARIES) and not is_content else "theirs"


def name_of(function: object) -> str:
    """A rule's or a story's name, as words. `the_caller_s_ttl` is "the caller's TTL"."""
    words = getattr(function, "__name__", "rule").replace("_", " ").strip("<> ")
    return re.sub(r"\bttl\b", "TTL", re.sub(r" s\b", "'s", words))


def _is_theirs(frame: FrameType) -> bool:
    file, module = frame.f_code.co_filename, frame.f_globals.get("__name__", "")
    if file == "<string>":  # from `exec`, or a method that Python wrote for a class of ours
        return not frame.f_code.co_name.startswith("__") and not module.startswith("namedtuple_")
    if module.startswith("labsupport_checks"):
        return False
    return not file.startswith(NOT_THEIRS) and not file.endswith(".pyx")


def their_line(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The first of these frames that is the learner's, as text."""
    for frame, number in frames:
        if _is_theirs(frame):
            code = frame.f_code
            number = number or code.co_firstlineno  # a jump back to a loop's top may have no line
            source = linecache.getline(code.co_filename, number).strip()
            return f"line {number}, in {code.co_name}" + (f":  {source}" if source else "")
    return ""


def caller() -> str:
    """The function that is calling redis-py in this thread, or the nearest with a public name."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module, name = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        if not module.startswith(("redis.", "labsupport.race.")) and name[0].isalpha():
            return "" if module == "threading" else name
    return ""


def script_in(error: BaseException) -> str:
    """The Lua that was being sent when this was raised, if that can be told."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__") == "redis.commands.core":
            # `eval` has the source as an argument, and a registered script as an attribute.
            script = frame.f_locals.get("script", getattr(frame.f_locals.get("self"), "script", 0))
            if isinstance(script, str):
                return script
    return ""


def _lua_line(error: BaseException) -> str:
    """The line of the script that failed, if the server said which."""
    place, lines = LUA_PLACE.search(str(error)), script_in(error).split("\n")
    if place and 0 < (number := int(place[1])) <= len(lines) and lines[number - 1].strip():
        return f"\nline {number} of the script:  {lines[number - 1].strip()}"
    return ""


def said_by(error: AssertionError) -> str:
    """Without what pytest adds: the expression, if the `assert` has a message, and its parts."""
    return re.split(r"\n(?:assert | \+ )", str(error))[0]


def raised(error: BaseException, rule: str = "") -> Problem:
    """The problem with a client that raised, or with a story about `rule` that did."""
    line = their_line(reversed(list(traceback.walk_tb(error.__traceback__))))
    if isinstance(error, NotImplementedError):
        return Problem("not_attempted", "", "the function still raises NotImplementedError")
    if isinstance(error, AssertionError) and not line:
        return Problem("failed", rule, str(error) or f"this does not hold: {rule}")
    if isinstance(error, SystemExit):
        return Problem("failed", "returns", "your code exits; return a value instead", line)
    said = traceback.format_exception_only(error)[0].strip().removeprefix("redis.exceptions.")
    said = plainly(said).removeprefix("labsupport.errors.")[:300]
    said += ". Is an `await` missing?" if "coroutine" in said else ""
    if rule and not line:
        return Problem("failed", rule, f"the check could not use what your code left it ({said})")
    return Problem(
        "failed", "raises no error", f"your code raised {said}", line + _lua_line(error), error
    )
