"""Stock for whole carts: all or nothing, and never oversold.

`reserve` takes a cart from plain counters. `Stock` also remembers each order, so that it can be
confirmed or released later, and so that every call is safe to repeat.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from inspect import isawaitable
from typing import Any, NamedTuple

from redis import Redis, RedisCluster

RESERVE = """
local short = {}
for i, key in ipairs(KEYS) do
  local left = tonumber(redis.call('GET', key) or 0)
  if left < tonumber(ARGV[i]) then table.insert(short, i) end
end
if #short == 0 then
  for i, key in ipairs(KEYS) do redis.call('DECRBY', key, ARGV[i]) end
end
return short
"""


def add_up(items: Iterable[tuple[str, int]]) -> dict[str, int]:
    """One total for each product. A script cannot roll back, so bad lines must stop here."""
    cart: dict[str, int] = {}
    for product, quantity in items:
        if isinstance(quantity, bool) or not isinstance(quantity, int) or quantity < 1:
            raise ValueError(f"the quantity of {product} must be a positive int, not {quantity!r}")
        cart[product] = cart.get(product, 0) + quantity
    if not cart:
        raise ValueError("the cart is empty")
    if len({isinstance(product, str) for product in cart}) > 1:
        raise ValueError("give every product as a str: to Redis, b'mug' and 'mug' are the same")
    return cart


def reserve(r: Redis, items: Iterable[tuple[str, int]]) -> list[str]:
    """Take every (key, quantity) and return [], or take nothing and return the short keys."""
    cart = add_up(items)
    keys = list(cart)
    short = _send_once(r, keys[0], "EVAL", RESERVE, len(keys), *keys, *cart.values())
    return [keys[i - 1] for i in short]  # Lua counts from 1


# A cart travels and is stored as JSON, [[sku, quantity], ...]. Its quantities are strings, so
# that they reach HINCRBY without passing through Lua's floating point.
HOLD = """
local order, available, held = unpack(KEYS)
local state, cart = unpack(redis.call('HMGET', order, 'state', 'cart'))
if cart and cart ~= ARGV[1] then return {'conflict'} end
if state then return {state} end

local lines, short = cjson.decode(ARGV[1]), {'short'}
for _, line in ipairs(lines) do
  local left = tonumber(redis.call('HGET', available, line[1]) or 0)
  if left < tonumber(line[2]) then table.insert(short, line[1]) end
end
if #short > 1 then return short end

for _, line in ipairs(lines) do
  redis.call('HINCRBY', available, line[1], '-' .. line[2])
  redis.call('HINCRBY', held, line[1], line[2])
end
redis.call('HSET', order, 'state', 'held', 'cart', ARGV[1])
return {'held'}
"""

SETTLE = """
local order, held, target = unpack(KEYS)
local outcome, keep_seconds = unpack(ARGV)
local state, cart = unpack(redis.call('HMGET', order, 'state', 'cart'))
if state and state ~= 'held' then return state == outcome and 1 or 0 end
-- An unknown order cannot be sold. It can be released, in case its reservation is on its way.
if not state and outcome == 'sold' then return 0 end

redis.call('HDEL', order, 'state')  -- a full server lets a script go on once it has written
for _, line in ipairs(cjson.decode(cart or '[]')) do
  redis.call('HINCRBY', held, line[1], '-' .. line[2])
  redis.call('HINCRBY', target, line[1], line[2])
end
redis.call('HSET', order, 'state', outcome)
redis.call('EXPIRE', order, keep_seconds)
return 1
"""

RECEIVE = """
local delivery, available = unpack(KEYS)
local cart = redis.call('GET', delivery)
if cart then return cart == ARGV[1] and 1 or 0 end
redis.call('SET', delivery, ARGV[1], 'EX', ARGV[2])
for _, line in ipairs(cjson.decode(ARGV[1])) do
  redis.call('HINCRBY', available, line[1], line[2])
end
return 1
"""

# redis-py reads one string of JSON far faster than a reply of many parts.
LEVELS = """
local columns = {}
for i, key in ipairs(KEYS) do columns[i] = redis.call('HGETALL', key) end
return cjson.encode(columns)
"""

MOST = 10**12  # units in a delivery, or seconds: far below where a script could overflow halfway


@dataclass(frozen=True)
class Reservation:
    """True if the order has its goods."""

    state: str  # "held" or "short". A repeat may also find the order "sold" or "released".
    short: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.state in ("held", "sold")


class Level(NamedTuple):
    available: int
    held: int
    sold: int


class Stock:
    """Units move from available to held, and from there to sold or back to available."""

    def __init__(
        self, r: Redis | RedisCluster, prefix: str = "shop:", keep_seconds: int = 7 * 86_400
    ) -> None:
        """Finished orders and deliveries are remembered for `keep_seconds`."""
        _require_sync(r)
        if type(keep_seconds) is not int or not 0 < keep_seconds <= MOST:
            raise ValueError(f"keep_seconds must be an int from 1 to {MOST}, not {keep_seconds!r}")
        self._r: Any = r
        self._keep, self._text = keep_seconds, partial(r.get_encoder().decode, force=True)
        self._prefix = prefix + "{stock}"  # the braces keep all the keys in one slot of a Cluster
        self._available, self._held, self._sold = (f"{self._prefix}:{f}" for f in Level._fields)
        self._hold, self._settle, self._receive = map(
            self._r.register_script, (HOLD, SETTLE, RECEIVE)
        )

    def receive(self, delivery_id: str, items: Iterable[tuple[str, int]]) -> None:
        """Add every (sku, quantity) to the available stock, once for each `delivery_id`."""
        cart = add_up(items)
        if max(cart.values()) > MOST:
            raise ValueError(f"a delivery can bring at most {MOST} units of a product")
        keys = [self._key("delivery", delivery_id), self._available]
        if not self._receive(keys, [_as_json(cart), self._keep]):
            raise ValueError(f"delivery {delivery_id} has already arrived, with other items")

    def reserve(self, order_id: str, items: Iterable[tuple[str, int]]) -> Reservation:
        """Hold every (sku, quantity), or nothing. A short order leaves no trace."""
        keys = [self._key("order", order_id), self._available, self._held]
        state, *short = map(self._text, self._hold(keys, [_as_json(add_up(items))]))
        if state == "conflict":
            raise ValueError(f"order {order_id} already exists, with another cart")
        return Reservation(state, tuple(short))

    def confirm(self, order_id: str) -> bool:
        """True if the order is sold, by this call or an earlier one."""
        keys = [self._key("order", order_id), self._held, self._sold]
        return bool(self._settle(keys, ["sold", self._keep]))

    def release(self, order_id: str) -> bool:
        """True if the order is released, by this call or an earlier one. False if it was sold."""
        keys = [self._key("order", order_id), self._held, self._available]
        return bool(self._settle(keys, ["released", self._keep]))

    def state(self, order_id: str) -> str | None:
        """One of "held", "sold" and "released", or None for an unknown order."""
        return self._text(self._r.hget(self._key("order", order_id), "state"))

    def levels(self) -> dict[str, Level]:
        """Every product's units, all at one moment."""
        reply = self._r.eval(LEVELS, 3, self._available, self._held, self._sold)
        available, held, sold = (
            dict(zip(flat[::2], map(int, flat[1::2]), strict=True))
            for flat in map(list, json.loads(self._text(reply)))  # an empty hash comes as {}
        )
        return {
            sku: Level(available[sku], held.get(sku, 0), sold.get(sku, 0))
            for sku in sorted(available)
        }

    def _key(self, kind: str, id: str) -> str:
        if not isinstance(id, str) or not id:
            raise ValueError(f"the {kind} id must be a str that is not empty, not {id!r}")
        return f"{self._prefix}:{kind}:{id}"


def _as_json(cart: dict[str, int]) -> str:
    """Sorted, so that equal carts are equal strings."""
    if not all(isinstance(sku, str) for sku in cart):
        raise ValueError("each sku must be a str")
    lines = [(sku, str(quantity)) for sku, quantity in sorted(cart.items())]
    # Unescaped, so that text which cannot be encoded fails in the client, not halfway through Lua.
    return json.dumps(lines, ensure_ascii=False)


def _send_once(r: Redis | RedisCluster, key: str, *command: Any) -> Any:
    """Raises if the reply is lost, where redis-py would send the command again."""
    _require_sync(r)
    if isinstance(r, RedisCluster):  # it does not retry a command that names its node
        return r.execute_command(*command, target_nodes=r.get_node_from_key(key))
    connection = r.connection_pool.get_connection()
    try:
        connection.send_command(*command)
        return connection.read_response()
    finally:
        r.connection_pool.release(connection)


def _require_sync(r: object) -> None:
    if isawaitable(r):
        raise TypeError("this needs a plain redis.Redis: an asyncio client would send nothing")
