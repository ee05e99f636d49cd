"""What must hold of a product's stock, in whichever lesson it is sold."""

from collections.abc import Callable, Mapping
from typing import Any

from redis import Redis

from labsupport.checking import Run, expect, number, under_pressure

MUG = "shop:stock:mug"
VAST = 10**12 + 7  # more than any shop has, and still exact however Lua writes it
BUY_ONE = """
if tonumber(redis.call('GET', KEYS[1]) or 0) < 1 then return 0 end
redis.call('DECR', KEYS[1])
return 1
"""


def stock(run: Run, key: str = MUG) -> int:
    return number(run.r, key)


def stock_is_never_negative(run: Run) -> None:
    assert (left := stock(run)) >= 0, f"the stock fell to {left}, and other clients can see that"


def not_oversold(sold: int, opening: int) -> None:
    were = "was" if opening == 1 else "were"
    assert sold <= opening, f"{sold} mugs sold, but there {were} {opening}"


def expect_stock(r: Redis, wanted: Mapping[str, int], when: str) -> None:
    values: Any = r.mget(list(wanted))
    for (key, units), value in zip(wanted.items(), values, strict=True):
        expect(value or "0", str(units), f"{when}, {key}")  # a missing key has no stock
    for key in list(wanted)[:3]:
        assert r.ttl(key) < 0, f"{when}, {key} has a TTL, so the product will vanish"


def sell_in_a_rush(r: Redis, buy_one: Callable[[], bool]) -> None:
    """A rival buys in every gap. A retry loop that tires must not refuse, or write unguarded."""

    def rush(opening: int) -> None:
        def rival() -> None:
            others.append(r.eval(BUY_ONE, 1, MUG))

        others: list[Any] = []
        r.set(MUG, opening)
        served = under_pressure(buy_one, rival, gave_up=None)
        left = opening - sum(others) - bool(served)
        not_oversold(opening - left, opening)
        assert served is not False or not left, f"a buyer was refused with {left} mugs in stock"
        expect_stock(r, {MUG: left}, f"after a rush for {opening} mugs")

    for opening in (1000, *range(1, 21)):  # plenty, and then selling out in each gap in turn
        rush(opening)
