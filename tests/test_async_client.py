"""`lab.async_client`, on each back end."""

import asyncio

import pytest
import redis
import redis.asyncio

import labsupport
from labsupport import LabError
from labsupport.backends import Server, find_binary

MUG = "shop:stock:mug"


def using(client, work):
    async def main():
        async with client:
            return await work(client)

    return asyncio.run(main())


@pytest.fixture
def server(monkeypatch):
    """Stands for someone's own server. The lab is pointed at its database 3."""
    server = Server(find_binary().path)
    url = f"redis://:{server.password}@127.0.0.1:{server.port}/3"
    monkeypatch.setenv("LABSUPPORT_REDIS_URL", url)
    yield server
    server.close()


def test_it_shares_the_lessons_keys_and_takes_options(lab):
    lab.redis.set(MUG, 5)
    assert using(lab.async_client(), lambda r: r.getset(MUG, 4)) == "5"
    assert using(lab.async_client(decode_responses=False), lambda r: r.get(MUG)) == b"4"


def test_a_full_pool_raises_unless_it_is_one_that_waits(lab):
    async def refusals(r):
        replies = await asyncio.gather(*(r.incr(MUG) for _ in range(9)), return_exceptions=True)
        return sum(isinstance(reply, redis.exceptions.MaxConnectionsError) for reply in replies)

    assert using(lab.async_client(max_connections=2), refusals) == 7
    spare = lab.spare()
    pool = redis.asyncio.BlockingConnectionPool(max_connections=2, **spare.async_options)
    assert using(redis.asyncio.Redis.from_pool(pool), refusals) == 0
    assert (lab.redis.get(MUG), spare.client().get(MUG)) == ("2", "9")


def test_other_tasks_run_while_it_waits_for_replies(lab):
    async def lets_others_run(r):
        await r.ping()
        other = asyncio.create_task(asyncio.sleep(0))
        for _ in range(5):
            await r.ping()
        return other.done()

    assert using(lab.async_client(socket_timeout=None), lets_others_run)


def test_its_round_trips_are_counted(lab):
    async def work(r):
        await r.register_script("return 1")()
        await r.pipeline(transaction=False).get(MUG).get(MUG).execute()

    with lab.round_trips() as trips:
        using(lab.async_client(), work)
    assert [[command[0] for command in trip] for trip in trips] == [["EVALSHA"], ["GET", "GET"]]


def race_with_its_own_client(lab):
    own = lab.async_client()

    async def buy(_):
        left = int(await own.get(MUG))
        return left > 0 and await own.set(MUG, left - 1)

    lab.redis.set(MUG, 77)
    rules = [lambda run: sum(run.results.values()) == 1]
    verdict = lab.race({"Ana": buy, "Bo": buy}, setup={MUG: 1}, rules=rules).judge()
    return verdict.run.results, lab.redis.get(MUG)


def test_in_a_race_it_goes_to_the_scratch_server(lab):
    assert race_with_its_own_client(lab) == ({"Ana": True, "Bo": True}, "77")


def test_fakeredis_refuses_what_it_would_answer_wrongly(monkeypatch):
    monkeypatch.setenv("LABSUPPORT_BACKEND", "fake")
    with labsupport.start() as lab, pytest.raises(LabError, match="needs a real server"):
        using(lab.async_client(), lambda r: r.info())


@pytest.mark.real
def test_on_an_external_server_it_keeps_to_the_courses_database(server):
    server.client().set("kept", 1)
    with labsupport.start() as lab:
        using(lab.async_client(), lambda r: r.set(MUG, 5))
        for work in [
            lambda r: r.flushall(),
            lambda r: r.select(0),
            lambda r: r.eval("return redis.call('FLUSHALL')", 0),
            lambda r: r.pipeline().set(MUG, 0).flushall().execute(),
        ]:
            with pytest.raises(LabError, match="is refused"):
                using(lab.async_client(), work)
        with pytest.raises(LabError, match="one database"):
            lab.async_client(db=0)
        assert server.client(db=3).get(MUG) == "5"
        assert server.password not in repr(lab.async_client())
        assert race_with_its_own_client(lab) == ({"Ana": True, "Bo": True}, "77")
    assert server.client().keys() == ["kept"]


@pytest.mark.real
def test_an_open_connection_writes_nothing_once_the_lab_is_closed(server):
    async def work(r):
        async with r.pipeline() as watching:
            await watching.watch(MUG)
            await r.ping()
            lab.close()
            for client in (r, watching):
                with pytest.raises(redis.RedisError):
                    await client.set(MUG, 1)
        with pytest.raises(LabError, match="closed"):
            await r.set(MUG, 1)

    with labsupport.start() as lab:
        using(lab.async_client(), work)
    with pytest.raises(LabError, match="closed"):
        lab.async_client()
    assert server.client(db=3).dbsize() == 0


@pytest.mark.real
def test_a_server_that_is_gone_is_named(server):
    with labsupport.start() as lab:
        server.kill()
        with pytest.raises(LabError, match="Nothing answers for database 3"):
            using(lab.async_client(), lambda r: r.ping())


def test_it_still_works_after_the_first_cell_is_run_again(lab):
    async def work(r):
        await r.set(MUG, 5)
        labsupport.start()
        await asyncio.sleep(0.01)  # as between two cells, so that a closed socket is noticed
        return await r.get(MUG)

    assert using(lab.async_client(), work) is None
