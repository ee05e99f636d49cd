"""The real servers of lesson 16, and the map that it draws of them."""

import json
import os
import signal
from pathlib import Path

import pytest
import redis
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell
from redis.crc import key_slot

from labsupport import topologies, wait_until
from labsupport.checking.course import INSTALLED
from labsupport.classroom.cells import read
from labsupport.views.slots import slot_map, split_at_tag
from notebooks.checks.l16_beyond_one_server import MIXED, get_many, take_once

ODD_KEYS = ["plain", "a{b}c", "a{b}{c}", "a{}{c}", "a{{b}}", "a}b{c", "a}{b}", "{é}", "a{b"]
CENSUS = """
import json, os
from labsupport.backends.private import _servers
live = [server for server in _servers if server.pid]
pids = [pid for server in live for pid in (server.pid, server._watchdog.pid)]
print(json.dumps([os.getpid(), pids, [str(server.folder) for server in live]]))
"""


def is_running(pid):
    try:
        os.kill(pid, 0)
        # In a container, nothing may be there to reap an orphan.
        return (
            not Path("/proc/self").exists() or ") Z " not in Path(f"/proc/{pid}/stat").read_text()
        )
    except (ProcessLookupError, FileNotFoundError):
        return False


@pytest.mark.slow
@pytest.mark.real
def test_nothing_that_the_lesson_launches_outlives_a_killed_kernel(tmp_path):
    notebook = read(INSTALLED / "16_beyond_one_server.ipynb")
    notebook.cells.append(new_code_cell(CENSUS))
    client = NotebookClient(notebook, timeout=60)
    with client.setup_kernel(cwd=tmp_path):
        for index, cell in enumerate(notebook.cells):
            client.execute_cell(cell, index)
        kernel, pids, folders = json.loads(notebook.cells[-1].outputs[0].text)
        assert len(folders) >= 8, "the lesson's server, a replica, 3 Sentinels and 3 nodes"
        assert all(map(is_running, pids))

        os.kill(kernel, signal.SIGKILL)

        wait_until(lambda: not any(map(is_running, pids)))
        assert not any(map(os.path.exists, folders))


def test_a_replica_has_the_data_and_refuses_writes(real_lab):
    primary = real_lab.launch("", "primary")
    topologies.ask(primary, "SET", "shop:stock:mug", 5)
    replica = topologies.launch_replica(real_lab, primary)

    assert topologies.ask(replica, "GET", "shop:stock:mug") == "5"
    with pytest.raises(redis.ReadOnlyError):
        topologies.ask(replica, "SET", "shop:stock:mug", 4)


@pytest.mark.slow
def test_the_map_and_the_solutions_agree_with_a_real_cluster(real_lab):
    nodes = topologies.launch_cluster(real_lab)
    with topologies.cluster_client(nodes) as cluster:
        for key in ODD_KEYS:
            cluster.set(key, 1)
            slot = cluster.cluster_keyslot(key)
            owner = next(n for n, s in enumerate(nodes, 1) if key in topologies.ask(s, "KEYS", "*"))
            assert f"slot {slot}, node {owner}" in slot_map([key], topologies.NODE_SLOTS).text

        cluster.mset_nonatomic(dict.fromkeys(MIXED, 5))
        for key in MIXED * 2:
            assert take_once(cluster, key, "A1", 2)
        assert get_many(cluster, MIXED) == ["3"] * len(MIXED)


@pytest.mark.parametrize("key", ODD_KEYS)
def test_the_map_underlines_what_is_hashed(key):
    before, hashed, after = split_at_tag(key)
    assert before + hashed + after == key
    assert key_slot(hashed.encode()) == key_slot(key.encode())


def test_the_map_escapes_keys_and_counts_those_that_it_does_not_draw():
    card = slot_map(["<script>{a}"] * 12 + ["b"], topologies.NODE_SLOTS)
    assert "<script>" not in card.html
    assert "1 more" in card.text and "2 slots" in card.text
