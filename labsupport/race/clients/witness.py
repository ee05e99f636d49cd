"""A profiler that notes what the raced code does beyond Redis and the variables that we can see."""

from types import CodeType, FrameType, ModuleType
from typing import Any

from labsupport.race.blame import origin
from labsupport.race.clients.process import Host

# Functions in C that keep nothing of their own. Any other may read or write the world outside.
HARMLESS = frozenset(
    "builtins sys math itertools operator functools collections heapq bisect struct binascii re "
    "sre json pickle zlib codecs unicodedata decimal datetime zoneinfo time hashlib md5 sha1 sha2 "
    "sha256 sha512 blake2 hmac random abc weakref warnings thread asyncio contextvars queue string "
    "typing locale types signal".split()
)
HARMLESS_CALLS = {"getpid", "fspath", "gethostname", "uname", "cpu_count", "sched_getaffinity"}
NEW_PROCESS = {"fork", "fork_exec", "posix_spawn", "posix_spawnp", "system", "CreateProcess"}
REAL_CLOCK = {"now", "utcnow", "today", "time", "time_ns", "monotonic", "perf_counter", "sleep"}
QUIET = ("logging", "asyncio", "selectors", "socket")  # what a loop or a log line costs
IMPORTING = "importlib._bootstrap"  # finding a module is quiet too, but running it is watched


class Witness:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.ran: dict[CodeType, str] = {}  # with its module, or "" if it needs no watching
        self.went_outside = False  # since this was last cleared
        self.read_the_real_clock = False

    def __call__(self, frame: FrameType, event: str, function: Any) -> None:
        module = self.ran.get(frame.f_code)
        if module is None:
            module = frame.f_globals.get("__name__") or "your code"
            quiet = origin(module) == "plumbing" or module.partition(".")[0] in QUIET
            quiet = quiet or module.startswith(IMPORTING)
            module = self.ran[frame.f_code] = "" if quiet else module
        if module and event == "c_call":
            self._note(_module_of(function).lstrip("_"), function.__name__)

    def _note(self, module: str, name: str) -> None:
        if module in ("time", "datetime"):
            self.read_the_real_clock |= name in REAL_CLOCK
        elif module not in HARMLESS and name not in HARMLESS_CALLS:
            if name in NEW_PROCESS:
                raise self.host.cannot_follow("your code starts a process, which a race cannot see")
            self.went_outside = True

    def strangers(self, followed: set[CodeType]) -> list[str]:
        """The packages whose code ran, and whose variables were not watched."""
        modules = {module for code, module in self.ran.items() if module and code not in followed}
        return sorted({m.partition(".")[0] for m in modules if origin(m) != "standard"})


def _module_of(function: Any) -> str:
    owner = function.__self__
    if owner is None or isinstance(owner, ModuleType):
        return function.__module__ or "builtins"
    kinds = [*(owner.__mro__ if isinstance(owner, type) else ()), *type(owner).__mro__]
    return next((k.__module__ for k in kinds if function.__name__ in vars(k)), "builtins")
