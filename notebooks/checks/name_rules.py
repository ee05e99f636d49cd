"""A rule for names that must be unique: a marker, or an entry in a log.

A race finds a name that two callers make alike. But its callers share one Python, so it cannot
find a name that is made from a Python counter or from `datetime`, which two machines may share.
"""

from collections.abc import Callable
from random import Random
from unittest.mock import Mock, patch

from redis import Redis

from labsupport.checking import draws_at_random, round_trips


def _draws(call: Callable[[], object]) -> bool:
    """As `draws_at_random`, but a `Random` that was made before the call counts too."""
    spies = {name: Mock(wraps=getattr(Random(), name)) for name in ("random", "getrandbits")}
    with patch.multiple(Random, **spies):
        return draws_at_random(call) or any(spy.called for spy in spies.values())


def expect_no_local_name(r: Redis, call: Callable[[], object], what: str) -> None:
    """On an empty server, what `call` stores may vary only by chance, or by Redis's own doing."""

    def attempt() -> tuple[object, object]:
        def look() -> None:
            stored.append({key: r.dump(key) for key in r.scan_iter()})

        stored: list[object] = []
        r.flushdb()
        with round_trips(look) as sent:
            call()
        look()
        return sent, stored

    if not _draws(attempt):
        (sent, stored), (sent_again, stored_again) = attempt(), attempt()
        assert sent == sent_again or stored == stored_again, (
            f"{what} comes from the clock, the process or a counter in Python, so two machines "
            "can make the same one. Use `secrets.token_hex`"
        )
