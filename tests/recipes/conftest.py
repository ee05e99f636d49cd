import pytest

import labsupport
from labsupport.backends import find_binary
from labsupport.topologies import cluster_client, launch_cluster


@pytest.fixture(scope="session")
def cluster_nodes():
    binary = find_binary()
    if not binary.path:
        pytest.skip(f"needs a real Cluster, but {binary.note}")
    # Not labsupport.start(): that lab is shared, and other tests close it.
    with labsupport.Lab("private", binary) as lab:
        yield launch_cluster(lab)


@pytest.fixture
def cluster(cluster_nodes):
    """A `RedisCluster` on three real nodes, with no keys and no cached scripts."""
    with cluster_client(cluster_nodes) as client:
        client.flushall()
        client.script_flush()
        yield client


async def _coroutine(*args):
    pass


def _generator(*args):
    yield


async def _async_generator(*args):
    yield


class _AsyncCallable:
    async def __call__(self, *args):
        pass


@pytest.fixture(
    params=[_coroutine, lambda *_: _coroutine(), _AsyncCallable(), _generator, _async_generator],
    ids=["async def", "lambda", "object", "generator", "async generator"],
)
def never_runs(request):
    """A function that returns before any of its work is done."""
    return request.param
