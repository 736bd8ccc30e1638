"""What etcd has to send, as etcd counts it, and what a wait watches to keep that small."""

import time

import pytest

from lab.members import EIGHT_GPUS, SHORT, Cluster
from nodeagent.registry.wait import wait_for

SENT = "etcd_network_client_grpc_sent_bytes_total"


@pytest.fixture
def sent(etcd):
    def measure(work):
        before = etcd.metric(SENT)
        work()
        return etcd.metric(SENT) - before

    return measure


def test_a_member_adds_little_to_a_wait_and_nothing_to_a_spares_beat(etcd, sent):
    def costs(size):
        with Cluster(etcd.url) as cluster:
            wanted = {"job_size": size, "takeover_after": 600}
            for number in range(size):
                last = cluster.heartbeat(f"node{number:03}", **wanted)
                last.beat(EIGHT_GPUS)
            wait = sent(lambda: wait_for(cluster.registry, {"worker": size}, 0, node="node000"))
            last.stop()
            spare = cluster.serve("spare", **wanted)
            spare.beat(EIGHT_GPUS)
            return wait, sent(lambda: spare.beat(EIGHT_GPUS))

    (small_wait, small_beat), (large_wait, large_beat) = costs(10), costs(50)
    assert 0 < (large_wait - small_wait) / 40 < 200
    assert large_beat < small_beat * 1.05


def test_a_wait_watches_a_free_task_first_and_then_the_last_unready_member(cluster, monkeypatch):
    """A node may stay unready for long, and the last free task is filled when the joins end."""
    watched, space = [], cluster.registry.space
    monkeypatch.setattr(space.store, "await_change", lambda key, *_: watched.append(key))
    for name, task in ("a", 0), ("c", 2):
        cluster.join(name, SHORT, task=task)
    rosters = cluster.registry.roster({"worker": 3}, time.monotonic() + 60)
    next(rosters)
    for name, task in ("b", 1), ("c", 2), ("a", 0):
        cluster.join(name, task=task)
        next(rosters)
    keys = space.keys
    assert watched == [keys.task("worker", 1), keys.record("c"), keys.record("a")]
