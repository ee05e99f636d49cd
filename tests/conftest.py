import os

import pytest

import labsupport
from labsupport.backends import find_binary
from labsupport.lab import running

BINARY = find_binary()


def pytest_configure(config):
    config.addinivalue_line("markers", "real: needs redis-server 7.0 or later on PATH")
    config.addinivalue_line("markers", "slow: left out of the quick loop, `-m 'not slow'`")
    # Whatever the shell says, the tests use only servers that they start.
    for name in ("LABSUPPORT_BACKEND", "LABSUPPORT_REDIS_URL", "LABSUPPORT_COPY"):
        os.environ.pop(name, None)


def pytest_itemcollected(item):
    if "cluster_nodes" in getattr(item, "fixturenames", ()):  # a Cluster takes seconds to form
        item.add_marker("slow")


def pytest_runtest_setup(item):
    if item.get_closest_marker("real") and not BINARY.path:
        pytest.skip(f"needs a real server, but {BINARY.note}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("LABSUPPORT_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"Nothing may be skipped: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def progress_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LABSUPPORT_PROGRESS_DIR", str(tmp_path / "progress"))
    return tmp_path / "progress"


@pytest.fixture(params=[pytest.param("private", marks=pytest.mark.real), "fake"])
def backend(request, monkeypatch):
    monkeypatch.setenv("LABSUPPORT_BACKEND", request.param)
    return request.param


@pytest.fixture
def lab(backend):
    """A lab on each back end in turn."""
    with labsupport.start() as lab:
        yield lab


@pytest.fixture(scope="module")
def close_the_last_lab():
    yield
    if lab := running():
        lab.close()


@pytest.fixture
def shared_lab(backend, close_the_last_lab):
    """One lab serves check after check, as it does a learner."""
    lab = running()
    return lab if lab and lab.backend == backend else labsupport.start()


@pytest.fixture
def r(lab):
    return lab.redis


@pytest.fixture
def real_lab(monkeypatch):
    if not BINARY.path:
        pytest.skip(f"needs a real server, but {BINARY.note}")
    monkeypatch.setenv("LABSUPPORT_BACKEND", "private")
    with labsupport.start() as lab:
        yield lab
