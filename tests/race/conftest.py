import pytest


@pytest.fixture
def lab(shared_lab):
    shared_lab.redis.flushdb()
    return shared_lab
