"""Three WATCH loops after three mugs. As a script, this explores them with frontrun."""

import os
from functools import partial

import redis

from benchmarks.report import seconds

KEY = "shop:stock:mug"


def buy(r: redis.Redis) -> bool:
    with r.pipeline() as pipe:
        while True:
            try:
                pipe.watch(KEY)
                if int(pipe.get(KEY)) < 1:
                    return False
                pipe.multi()
                pipe.decr(KEY)
                pipe.execute()
                return True
            except redis.WatchError:
                continue


if __name__ == "__main__":
    import frontrun

    connect = partial(redis.Redis.from_url, os.environ["BENCH_URL"])
    owner, *buyers = (connect() for _ in range(4))
    workers = [lambda _, r=r: buy(r) for r in buyers]  # with clients of their own it is slower
    results = []

    def explore() -> None:
        reset, holds = lambda: owner.set(KEY, 3), lambda _: int(owner.get(KEY)) == 0
        results.append(frontrun.explore(setup=reset, workers=workers, invariant=holds))
        assert results[-1].property_holds

    print(seconds(explore), results[-1].num_explored)
