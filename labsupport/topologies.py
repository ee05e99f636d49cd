"""Several real servers that work together: a replica, Sentinels, a Cluster.

Each is launched by the lab, so it is on loopback, shares the lab's password and stops with it.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import combinations
from typing import Any

from redis import Redis
from redis.cluster import RedisCluster
from redis.crc import REDIS_CLUSTER_HASH_SLOTS as SLOTS

from labsupport.backends import Server
from labsupport.lab import Lab
from labsupport.views.waiting import wait_until

NODE = 'cluster-enabled yes\nsave ""'
NODE_SLOTS = [range(SLOTS * i // 3, SLOTS * (i + 1) // 3) for i in range(3)]
# Milliseconds. Sentinel's own pace would add many seconds to a lesson, and a machine that stalled
# would halt it ("tilt") for thirty. Pings must not be much quicker: Sentinel passes over a replica
# whose INFO is five pings old, and during a failover it asks for INFO only once a second.
BRISK = "ping-period 500 info-period 100 publish-period 100 ask-period 100 tilt-period 1000"


def ask(server: Server, *command: str | int) -> Any:
    """Send one command on a connection of its own."""
    with server.client() as client:
        return client.execute_command(*command)


def launch_replica(lab: Lab, primary: Server) -> Server:
    """A second server that follows `primary`, and has finished copying it."""
    ask(primary, "CONFIG SET", "repl-diskless-sync-delay", 0)  # do not wait for other replicas
    replica = lab.launch(f"replicaof {primary.host} {primary.port}", "replica")
    with replica.client() as client:
        wait_until(lambda: client.info("replication")["master_link_status"] == "up")
    return replica


def cut_link(primary: Server, replica: Server) -> None:
    """Close the replica's connection to its primary, and keep it from making another."""
    ask(replica, "CONFIG SET", "masterauth", "not the password")
    ask(primary, "CLIENT", "KILL", "TYPE", "replica")


def launch_sentinels(lab: Lab, primary: Server, config: str) -> list[Server]:
    """Three Sentinels that have found each other and the replica.

    `config` monitors a primary called `shop`, with `{host}` and `{port}` for its address.
    """
    config = config.format(host=primary.host, port=primary.port)
    config += f"\nsentinel auth-pass shop {primary.password}"
    sentinels = [lab.launch(config, f"sentinel {number}", sentinel=True) for number in (1, 2, 3)]
    for sentinel in sentinels:
        ask(sentinel, "SENTINEL", "DEBUG", *BRISK.split())
    _wait_for_all(sentinels, _can_fail_over, "The Sentinels are meeting")
    return sentinels


def _can_fail_over(sentinel: Redis) -> bool:
    peers = sentinel.execute_command("SENTINEL SENTINELS", "shop")
    replicas = sentinel.execute_command("SENTINEL SLAVES", "shop")
    linked = [replica for replica in replicas if replica["master-link-status"] == "ok"]
    return len(peers) == 2 and bool(linked) and not any(s["is_disconnected"] for s in peers)


def launch_cluster(lab: Lab, config: str = NODE) -> list[Server]:
    """Three primaries with a third of the slots each, as `redis-cli --cluster create` makes."""
    nodes = start_cluster(lab, config)
    wait_for_cluster(nodes)
    return nodes


def start_cluster(lab: Lab, config: str = NODE) -> list[Server]:
    """`launch_cluster` without its wait: a new node serves no keys for its first two seconds."""
    nodes = [lab.launch(config, f"node {number}") for number in (1, 2, 3)]
    for epoch, (node, slots) in enumerate(zip(nodes, NODE_SLOTS, strict=True), 1):
        ask(node, "CLUSTER", "ADDSLOTSRANGE", slots[0], slots[-1])
        ask(node, "CLUSTER", "SET-CONFIG-EPOCH", epoch)
    for one, other in combinations(nodes, 2):  # gossip would do it too, but slowly
        bus_port = ask(other, "CONFIG GET", "cluster-port")["cluster-port"]
        ask(one, "CLUSTER", "MEET", other.host, other.port, bus_port)
    return nodes


def wait_for_cluster(nodes: Sequence[Server]) -> None:
    _wait_for_all(nodes, _has_every_slot, "The nodes are meeting")


def _has_every_slot(node: Redis) -> bool:
    return bool(node.execute_command("CLUSTER INFO")["cluster_state"] == "ok")


def cluster_client(nodes: Sequence[Server], **options: Any) -> RedisCluster:
    """A client that knows one node, and learns of the others from it."""
    return RedisCluster(**nodes[0].options | options)


def _wait_for_all(servers: Sequence[Server], ready: Callable[[Redis], bool], showing: str) -> None:
    with ExitStack() as stack:
        clients = [stack.enter_context(server.client()) for server in servers]
        wait_until(lambda: all(map(ready, clients)), showing=showing)
