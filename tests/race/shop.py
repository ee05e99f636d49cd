"""Clients and rules that several tests race."""

import redis

SEAT, LOCK = "shop:seat", "shop:lock"


def sell(r):
    left = int(r.get(SEAT) or 0)
    if left > 0:
        r.set(SEAT, left - 1)
    return left > 0


def sell_watching(r):
    with r.pipeline() as pipe:
        while True:
            try:
                pipe.watch(SEAT)
                if (left := int(pipe.get(SEAT))) < 1:
                    return False
                pipe.multi()
                pipe.set(SEAT, left - 1)
                pipe.execute()
                return True
            except redis.WatchError:
                continue


def sell_locking(r):
    with r.lock(LOCK, timeout=5):
        return sell(r)


def not_oversold(run):
    assert sum(run.results.values()) <= 1, "oversold"


def crowd(client, size=2):
    return dict.fromkeys(["Ana", "Bo", "Cy", "Di", "Ed"][:size], client)


def last_seat(lab, client, size=2, **options):
    """The verdict on a race for one seat."""
    options = {"setup": {SEAT: 1}, "rules": [not_oversold]} | options
    return lab.race(crowd(client, size), **options).judge()


def outcomes(lab, clients, look=lambda run: tuple(run.results.values()), **options):
    """All that `look` sees at the ends of the orders."""
    seen = set()
    verdict = lab.race(clients, rules=[lambda run: seen.add(look(run))], **options).judge()
    assert verdict.status == "passed", verdict
    return seen
