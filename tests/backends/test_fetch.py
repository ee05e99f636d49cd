"""Fetching a server, from a conda channel that the test builds."""

import hashlib
import io
import json
import os
import shutil
import socket
import sys
import tarfile

import pytest

from labsupport.backends import find_binary
from labsupport.backends.fetch import fetch
from labsupport.backends.private import free_port
from tests.jupyterlab import serving
from tests.test_install import install, run, wheel

pytestmark = [pytest.mark.real, pytest.mark.slow]


@pytest.fixture
def channel(tmp_path, monkeypatch):
    """Its redis-server is a script that runs the one on PATH."""
    index = {"name": "redis-server", "version": "8.0.0", "build": "0", "build_number": 0}
    index |= {"subdir": "noarch", "noarch": "generic", "depends": []}
    paths = {"paths_version": 1, "paths": [{"_path": "bin/redis-server", "path_type": "hardlink"}]}
    files = {"info/index.json": json.dumps(index), "info/paths.json": json.dumps(paths)}
    files["bin/redis-server"] = (
        f'#!/bin/sh\nPATH="{os.environ["PATH"]}" exec "{find_binary().path}" "$@"\n'
    )
    (noarch := tmp_path / "channel/noarch").mkdir(parents=True)
    with tarfile.open(package := noarch / "redis-server-8.0.0-0.tar.bz2", "w:bz2") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text.encode()), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    record = index | {"sha256": hashlib.sha256(package.read_bytes()).hexdigest()}
    (noarch / "repodata.json").write_text(json.dumps({"packages": {package.name: record}}))
    monkeypatch.setenv("LABSUPPORT_CONDA_CHANNEL", noarch.parent.as_uri())
    return package


def test_start_fetches_once_unless_told_not_to_and_a_kernel_never_does(
    channel, tmp_path, monkeypatch
):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    home, scripts = install(wheel, tmp_path)
    command = [shutil.which("labsupport", path=scripts)]
    monkeypatch.setenv("PATH", scripts)

    def started(*options):
        with serving(tmp_path, command, options):
            return (tmp_path / "jupyter.log").read_text()

    def back_end():
        return run(f"{scripts}/python", "-c", "import labsupport; labsupport.start()", cwd=home)

    assert "Lessons will run on fakeredis: there is no redis-server" in started("--no-download")
    assert "Back end: fake" in back_end() and not (home / "redis").exists()
    assert "Redis is ready" in started()
    assert "Back end: private" in back_end() and "private" in run(*command, "doctor", cwd=home)
    assert "Fetching" not in started()


def test_a_damaged_download_leaves_nothing(channel, tmp_path):
    channel.write_bytes(channel.read_bytes()[:-40])
    assert fetch(tmp_path / "redis") and not (tmp_path / "redis").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="nothing is fetched there")
def test_a_channel_that_refuses_or_is_silent_is_named_in_one_line(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for port in (free_port(), silent.getsockname()[1]):
            monkeypatch.setenv("LABSUPPORT_CONDA_CHANNEL", f"http://127.0.0.1:{port}/channel")
            assert "out of reach" in (why := fetch(tmp_path / "redis")) and "\n" not in why
