"""Make commands that speak of the date follow the race's clock, and not the server's.

A TTL needs no help: the oracle sets each one afresh, just before the command.
"""

import re

from labsupport.race.commands import verb
from labsupport.race.model import Command, Unseen

DATED = {"TIME", "EXPIREAT", "PEXPIREAT", "EXPIRETIME", "PEXPIRETIME", "XADD"}
DATED_LUA = re.compile(rb"""["'](TIME|P?EXPIRE(AT|TIME)|[EP]XAT|XADD)["']""", re.IGNORECASE)
# It shadows `redis` in a script. It takes one line, so that the script's lines keep their numbers.
PRELUDE = b"""
local redis = (function(real, now)
  local time = real.call('TIME')
  local skew = time[1] * 1000 + math.floor(time[2] / 1000) - now
  local function text(number) return string.format('%.0f', number) end
  local function shift(words, place, unit)
    if tonumber(words[place]) then words[place] = text(words[place] * unit + skew) end
  end
  local function pcall(...)
    local words = {...}
    local name = string.upper(words[1])
    if name == 'TIME' then return {text(math.floor(now / 1000)), text(now % 1000 * 1000)} end
    if name == 'EXPIREAT' or name == 'PEXPIREAT' then
      shift(words, 3, name == 'EXPIREAT' and 1000 or 1)
      words[1] = 'PEXPIREAT'
    elseif name == 'EXPIRETIME' or name == 'PEXPIRETIME' then
      local at = real.pcall('PEXPIRETIME', unpack(words, 2))
      if type(at) ~= 'number' or at < 0 then return at end
      return math.floor((at - skew) / (name == 'EXPIRETIME' and 1000 or 1))
    elseif name == 'SET' or name == 'GETEX' then
      for place = name == 'SET' and 4 or 3, #words - 1 do
        local option = string.upper(words[place])
        if option == 'EXAT' or option == 'PXAT' then
          shift(words, place + 1, option == 'EXAT' and 1000 or 1)
          words[place] = 'PXAT'
        end
      end
    elseif name == 'XADD' then
      for place = 3, #words do
        if words[place] == '*' then
          words[place] = text(now) .. '-*'
          local id = real.pcall(unpack(words))
          if type(id) ~= 'table' then return id end
          local last = real.pcall('XREVRANGE', words[2], '+', '-', 'COUNT', 1)[1]
          words[place] = last and string.match(last[1], '%d+') .. '-*' or '*'
          break
        end
      end
    end
    return real.pcall(unpack(words))
  end
  local function call(...)
    local reply = pcall(...)
    if type(reply) == 'table' and reply.err then error(reply.err, 2) end
    return reply
  end
  return setmetatable({call = call, pcall = pcall}, {__index = real})
end)(redis, NOW);
""".replace(b"\n", b" ")


def is_dated(command: Command, source: bytes) -> bool:
    if verb(command[0]) in ("SET", "GETEX"):
        return any(word.upper() in (b"EXAT", b"PXAT") for word in command[2:-1])
    return verb(command[0]) in DATED or bool(DATED_LUA.search(source))


def at_time(now: int, command: Command, source: bytes) -> Command:
    """A command that does what this one would if the date were `now`, in milliseconds."""
    if not is_dated(command, source):
        return command
    if verb(command[0]).startswith("FCALL"):
        raise Unseen("a Redis Function of yours reads the date, which a race cannot set for it")
    prelude = PRELUDE.replace(b"NOW", b"%d" % now)
    if not source:
        return b"EVAL", prelude + b"return redis.pcall(unpack(ARGV))", b"0", *command
    flags = source[: source.find(b"\n") + 1] if source.startswith(b"#!") else b""
    return b"EVAL", flags + prelude + source.removeprefix(flags), *command[2:]
