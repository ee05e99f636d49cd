"""Tell whether Python's own state has changed."""

import gc
import logging
import operator
import random
import re
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from functools import cache, partial
from types import CodeType, FunctionType, GeneratorType, ModuleType
from typing import Any

import redis
import redis.asyncio

from labsupport.race.blame import origin
from labsupport.race.clients.concurrency import Lock

MOST_OBJECTS = 20_000
ATOMS = {type(None), bool, int, float, complex, str, bytes, range, type(...)}
ADDRESS = re.compile(r"0x[0-9a-fA-F]+")
# Of redis-py's objects, only these keep something that can change what a client does next.
REDIS_STATE = {"redis.lock", "redis.asyncio.lock", "redis.exceptions"}


class Fingerprint:
    """All that can be reached from some values, by the name of the variable that leads to it.

    A function leads to its closure, its defaults and, unless it is a library's, the globals that it
    names. `private` includes what belongs to one thread or one call.
    """

    def __init__(self, roots: Mapping[str, Any], private: bool = False) -> None:
        self.parts: list[tuple[str, tuple[Any, ...]]] = []
        self.codes: set[CodeType] = set()  # whose globals were followed
        self.opaque = False  # whether something may hold more than was seen
        self._private = private
        self._seen: dict[int, tuple[int, Any]] = {}
        self._variables = deque(roots.items())
        while self._variables and not self.too_large:
            name, value = self._variables.popleft()
            self.parts.append((name, tuple(self._tokens(value))))

    @property
    def size(self) -> int:
        return len(self._seen)

    @property
    def too_large(self) -> bool:
        return len(self._seen) > MOST_OBJECTS

    def changed_since(self, earlier: "Fingerprint") -> list[str]:
        if self.parts == earlier.parts:
            return []
        return list(dict.fromkeys(part[0] for part in self.parts if part not in earlier.parts))

    def _tokens(self, root: Any) -> list[Any]:
        tokens: list[Any] = []
        stack, seen = [root], self._seen
        while stack and len(seen) <= MOST_OBJECTS:
            value = stack.pop()
            kind = type(value)
            tokens.append(kind)
            if kind in ATOMS:
                tokens.append(value)
            elif id(value) in seen:
                tokens.append(seen[id(value)][0])
            else:
                seen[id(value)] = len(seen), value
                inside = self._inside(value, kind)
                tokens.append(len(inside))
                stack += inside
        return tokens

    def _inside(self, value: Any, kind: Any) -> list[Any]:
        if kind in (list, tuple):
            return list(value)
        if kind is dict:
            return [*value, *value.values()]
        if kind is FunctionType:
            self._follow(value)
            return [value.__qualname__, value.__defaults__, value.__kwdefaults__, value.__dict__]
        if issubclass(kind, type):
            is_theirs = origin(value.__module__) == "theirs"
            members = [item for item in vars(value).items() if not item[0].startswith("_abc")]
            return [dict(members), *value.__bases__] if is_theirs else [value.__qualname__]
        if issubclass(kind, ModuleType | CodeType | logging.Logger) or _is_plumbing(value, kind):
            return [vars(value).get("command_stack")] if self._is_pipeline(kind) else []
        if issubclass(kind, threading.local) and not self._private:
            return []
        if kind is random.Random:
            return [hash(value.getstate()[1])]
        if _is_plain(kind):  # Whether Python has made its `__dict__` yet is no part of its state.
            return [kind, vars(value)]
        inside = gc.get_referents(value)
        if issubclass(kind, dict):
            inside += [*dict.keys(value)]
        elif kind is GeneratorType:
            inside.append(value.gi_frame and value.gi_frame.f_lasti)
        elif issubclass(kind, Iterator) and kind.__module__ in ("builtins", "itertools"):
            self.opaque = True
            inside += [operator.length_hint(value), ADDRESS.sub("", repr(value))]
        elif all(part is kind for part in inside):  # its contents are C's
            inside.append(ADDRESS.sub("", repr(value)))
        return inside

    def _is_pipeline(self, kind: type) -> bool:
        return self._private and issubclass(kind, redis.client.Pipeline)

    def _follow(self, function: FunctionType) -> None:
        code, namespace = function.__code__, function.__globals__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._variables.append((name, gc.get_referents(cell)))  # it may be empty
        if origin(namespace.get("__name__")) == "theirs":
            self.follow_globals(code, namespace)

    def follow_globals(self, code: CodeType, namespace: Mapping[str, Any]) -> None:
        codes, names = _names_in(code)
        self.codes |= codes
        spaces = [namespace]
        for space in spaces:
            for name in names:
                value: Any = space.get(name)
                if not issubclass(type(value), ModuleType):
                    self._variables += [(name, value)] if value is not None else []
                elif origin(value.__name__) == "theirs" and all(
                    vars(value) is not s for s in spaces
                ):
                    spaces.append(vars(value))


def _is_plumbing(value: Any, kind: type) -> bool:
    if kind is partial:  # one of our stand-ins
        return getattr(value.func, "__module__", "").startswith("labsupport.race.")
    return _is_ours_or_redis_pys(kind)


@cache
def _is_ours_or_redis_pys(kind: type) -> bool:
    if issubclass(kind, redis.Redis | redis.asyncio.Redis | redis.ConnectionPool):
        return True
    return (
        origin(kind.__module__) == "plumbing"
        and kind.__module__ not in REDIS_STATE
        and kind is not Lock
    )


@cache
def _is_plain(kind: type) -> bool:
    """Whether all of an instance is in its `__dict__`."""
    heap_type = 1 << 9
    bases = kind.__mro__[:-1]
    in_python = all(base.__flags__ & heap_type and "__module__" in vars(base) for base in bases)
    has_slots = any(vars(base).get("__slots__") for base in bases)
    return in_python and not has_slots and any("__weakref__" in vars(base) for base in bases)


@cache
def _names_in(code: CodeType) -> tuple[set[CodeType], tuple[str, ...]]:
    codes, names = {code}, code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            codes, names = codes | _names_in(inner)[0], names + _names_in(inner)[1]
    return codes, tuple(dict.fromkeys(names))
