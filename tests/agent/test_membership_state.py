"""The daemon driven in this process, with a real registry and an observer that the test steers."""

import threading
import time

import pytest
from msgspec.structs import replace

from lab.members import Cluster
from nodeagent import state
from nodeagent.agent.daemon import Daemon
from nodeagent.agent.notify import Notifier
from nodeagent.disks.status import Storage
from nodeagent.errors import NodeAgentError
from nodeagent.model.condition import Condition
from nodeagent.model.node import Member, Removed, Spare
from nodeagent.registry.errors import ConflictError

MISSING = Condition("disk_missing", "ssd0 is missing", subject="ssd0")


class Disks:
    name, period, timeout = "storage", 3600, 60

    def __init__(self, *reasons):
        self.find = lambda: reasons

    def listen(self, loop, trigger):
        self.trigger = trigger

    def look(self, known):
        storage = Storage(reasons=self.find())
        return lambda observed: replace(observed, storage=storage)

    def become(self, find):
        self.find = find
        self.trigger()


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.setattr(state, "RUNTIME_DIR", tmp_path / "run")
    with Cluster(f"sqlite://{tmp_path}/registry.db") as made:
        yield made


def start(cluster, name, observer, **node):
    heartbeat = cluster.heartbeat(name, **node)
    heartbeat.interval = 0.05
    daemon = Daemon(cluster.settings(name, **node), [observer], heartbeat, Notifier())
    daemon.start()
    cluster.callback(daemon.stop)
    return daemon


def until(daemon, condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, daemon.state
        daemon.step(0.02)


def test_from_spare_to_member_to_removed(cluster):
    cluster.join("holder", job_size=1)
    daemon = start(cluster, "a", Disks(), job_size=1)
    assert [each.code for each in daemon.state.reasons] == ["not_a_member"]

    until(daemon, lambda: isinstance(daemon.state.registered, Spare))
    assert [each.code for each in daemon.state.reasons] == ["spare"]

    cluster.registry.remove("holder", "ops")
    until(daemon, lambda: isinstance(daemon.state.registered, Member))
    assert (daemon.state.ready, daemon.state.member.task) == (True, 0)

    cluster.registry.remove("a", "ops")
    until(daemon, lambda: isinstance(daemon.state.registered, Removed))
    assert not daemon.state.ready
    assert "evicted by ops" in daemon.state.summary


def test_a_task_that_is_anothers_ends_the_daemon(cluster):
    cluster.join("holder", task=0)
    daemon = start(cluster, "a", Disks(), task=0)
    with pytest.raises(ConflictError, match="held by node holder"):
        until(daemon, lambda: False)


def fail():
    raise NodeAgentError("the mount table is unreadable")


@pytest.mark.parametrize("trouble", ["fails", "hangs"])
def test_a_part_that_cannot_be_observed_is_not_taken_for_fine(cluster, trouble):
    disks, released = Disks(), threading.Event()
    disks.timeout = 0.2 if trouble == "hangs" else 60
    daemon = start(cluster, "a", disks)
    until(daemon, lambda: daemon.state.ready)

    disks.become(fail if trouble == "fails" else lambda: released.wait(60) and ())
    until(daemon, lambda: not cluster.registry.member("a").ready)
    (condition,) = cluster.registry.member("a").conditions
    assert (condition.code, condition.health) == ("not_observed", "degraded")
    assert ("unreadable" if trouble == "fails" else "not responding") in condition.message

    released.set()
    disks.become(tuple)
    until(daemon, lambda: cluster.registry.member("a").fit)


def test_a_fault_keeps_its_start_across_a_restart_and_not_after_it_clears(cluster):
    first = start(cluster, "a", Disks(MISSING))
    until(first, lambda: first.state.member)
    (began,) = (each.since for each in cluster.registry.member("a").conditions)
    first.stop()

    disks = Disks(MISSING)
    second = start(cluster, "a", disks)
    until(second, lambda: second.state.member)
    assert [each.since for each in cluster.registry.member("a").conditions] == [began]

    disks.become(tuple)
    until(second, lambda: second.state.ready)
    disks.become(lambda: (MISSING,))
    until(second, lambda: not second.state.ready)
    assert second.state.member.conditions[0].since > began


@pytest.fixture(autouse=True)
def _runtime_files_elsewhere(monkeypatch, tmp_path):
    monkeypatch.setattr("nodeagent.agent.publishers.ACCEPTED", tmp_path / "accepted")
    monkeypatch.setattr("nodeagent.health.notices.FILE", tmp_path / "notices.json")
