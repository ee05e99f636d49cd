"""Changes to fakeredis, without which a check would hang, or fail a right answer."""

import importlib
from functools import cache
from typing import Any

SCRIPTING = "fakeredis.commands_mixins.scripting_mixin"


@cache
def mend_fakeredis() -> None:
    _mend_lua()
    _mend_deadlines()
    _mend_cjson()
    _mend_expire()


def _mend_lua() -> None:
    scripting: Any = importlib.import_module(SCRIPTING)
    create, pcall = scripting.create_lua_runtime, scripting.ScriptingCommandsMixin._lua_redis_pcall

    def create_stoppable(module: Any) -> Any:
        # An endless loop can be interrupted only in Python, so Lua calls Python now and then.
        lua, seal = create(module)
        lua.execute("local f = ...; debug.sethook(function() f() end, '', 1e5)", lambda: None)
        return lua, seal

    def pcall_with_text(*args: Any) -> Any:
        # Lua sees a Python str as an opaque object, where Redis gives a string.
        reply = pcall(*args)
        if scripting.LUA_MODULE.lua_type(reply) == "table" and isinstance(reply[b"err"], str):
            reply[b"err"] = reply[b"err"].encode()
        return reply

    scripting.create_lua_runtime = create_stoppable
    scripting.ScriptingCommandsMixin._lua_redis_pcall = pcall_with_text


def _mend_expire() -> None:
    """A deadline of now must delete at once, not at the next tick, which can take 16 ms."""
    module = importlib.import_module("fakeredis.commands_mixins.generic_mixin")
    generic: Any = module.GenericCommandsMixin
    expireat = generic._expireat

    def at_once(self: Any, key: Any, deadline: float, *args: Any, **named: Any) -> int:
        if (is_set := expireat(self, key, deadline, *args, **named)) and deadline <= self._db.time:
            key.value = None
        return int(is_set)

    generic._expireat = at_once


def _mend_cjson() -> None:
    """Every number in Redis's Lua is a float, so none is too large to decode."""
    scripting: Any = importlib.import_module(SCRIPTING)
    convert = scripting._cjson_python_to_lua
    scripting._cjson_python_to_lua = lambda it: float(it) if type(it) is int else convert(it)


def _mend_deadlines() -> None:
    """Its SETEX and GETEX round a deadline down to a whole second."""
    module = importlib.import_module("fakeredis.commands_mixins.string_mixin")
    strings: Any = module.StringCommandsMixin
    setex, getex = strings.setex, strings.getex

    def exact_setex(self: Any, key: Any, seconds: int, value: bytes) -> Any:
        reply = setex(self, key, seconds, value)
        key.expireat = self._db.time + seconds
        return reply

    def exact_getex(self: Any, key: Any, *options: bytes) -> Any:
        reply = getex(self, key, *options)
        if len(options) == 2:  # EX, PX, EXAT or PXAT, and a number
            unit, number = options[0].upper(), int(options[1])
            since = 0 if unit.endswith(b"AT") else self._db.time
            key.expireat = since + (number / 1000 if unit.startswith(b"P") else number)
        return reply

    strings.setex, strings.getex = exact_setex, exact_getex
