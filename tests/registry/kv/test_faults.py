"""Three etcd members and a crowd of newcomers, through one fault after another."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.etcd import EtcdCluster
from lab.members import Cluster
from lab.network import Network, entered, eventually
from nodeagent.errors import UnavailableError
from nodeagent.registry.kv.store import Read

WAVE = 48
TIMEOUT = 120


class Crowd:
    """Remembers every task that any node was told, or that a watcher saw."""

    def __init__(self, cluster, threads):
        self.cluster = cluster
        self.told = {}
        self.seen = set()
        self.latest = 0
        self._threads = threads
        self._arrivals = []

    @contextlib.contextmanager
    def arriving(self):
        """A wave of newcomers: the first few are in, many are mid-way, and the rest follow."""
        placed = len(self.told)
        self._send(WAVE - WAVE // 4)
        while len(self.told) == placed and not self._arrivals[-1].done():
            time.sleep(0.001)
        yield
        self._send(WAVE // 4)

    def _send(self, count):
        numbers = range(len(self._arrivals), len(self._arrivals) + count)
        self._arrivals += [self._threads.submit(self._join, f"n{number}") for number in numbers]

    def settle(self):
        for arrival in self._arrivals:
            arrival.result()
        assert sorted(self.told.values()) == list(range(len(self._arrivals)))
        assert retrying(self.cluster.tasks) == self.told
        eventually(lambda: self.latest == len(self.told))
        assert self.seen == set(self.told.items())

    def watch(self, stop):
        for membership in self.cluster.registry.follow(time.monotonic() + 280):
            assert not membership.bad_records
            self.seen |= {(member.node, member.task) for member in membership.members}
            self.latest = len(membership.members)
            if stop.is_set():
                return

    def _join(self, name):
        self.told[name] = retrying(lambda: self.cluster.join(name).task)


def retrying(work):
    """Try again after exit 75, as systemd would."""
    deadline = time.monotonic() + TIMEOUT
    while time.monotonic() < deadline:
        with contextlib.suppress(UnavailableError):
            return work()
    return work()


def test_no_task_is_held_twice_and_no_index_moves(tmp_path):
    with (
        Network(tmp_path) as network,
        EtcdCluster(network) as etcd,
        entered(network.hub),
        Cluster(etcd.url, timeout=4) as cluster,
        ThreadPoolExecutor(WAVE + 1) as threads,
    ):
        crowd, stop = Crowd(cluster, threads), threading.Event()
        watcher = threads.submit(crowd.watch, stop)

        killed = etcd.leader()
        with crowd.arriving():
            killed.kill()
        crowd.settle()
        killed.start()
        killed.wait_until_ready()

        # Cut off the member that clients try first, and then the leader, wherever that is now.
        for choose in (lambda: etcd.members[0], etcd.leader):
            isolated = choose()
            with crowd.arriving():
                network.cut(isolated.sandbox)
            crowd.settle()
            network.reconnect(isolated.sandbox)
            isolated.wait_until_ready()

        with crowd.arriving():
            for member in etcd.members[1:]:
                member.kill()
        with pytest.raises(
            UnavailableError, match=f"{etcd.members[1].endpoint}: connection refused"
        ):
            cluster.join("n0")
        for member in etcd.members[1:]:
            member.start()
        crowd.settle()

        with crowd.arriving():
            etcd.leader().compact()
        crowd.settle()

        assert {name: cluster.join(name).task for name in crowd.told} == crowd.told
        claims = Read(cluster.registry.space.keys.task("worker"), prefix=True)
        holders = cluster.registry.space.store.transact([claims]).pages[0].entries
        assert sorted(claim.value.decode() for claim in holders) == sorted(crowd.told)

        stop.set()
        cluster.registry.drain("n0", "wakes the watcher", "ops")
        watcher.result()
