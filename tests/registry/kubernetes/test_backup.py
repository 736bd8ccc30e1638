"""A control plane that comes back from a backup, under running heartbeats."""

import time

import pytest

from lab.kubernetes import Kubernetes
from lab.members import CPU, Cluster, beat
from lab.namespace import GROUPS, Namespace
from lab.network import eventually
from nodeagent.errors import UnavailableError
from nodeagent.model.event import Event
from nodeagent.model.node import Member, Removed, Spare
from nodeagent.registry.history import FLAP_REPEATS
from nodeagent.registry.kubernetes.space import Space

pytestmark = pytest.mark.kubernetes

SIZED = {"job_size": 4, "takeover_after": 0.01}


class ObjectCopies:
    """A backup as Velero makes it: the objects are created again, and so get new versions."""

    def __init__(self, namespace):
        self._request, self._path = namespace.api.request, namespace.path

    def snapshot(self):
        return {kind: self._request("GET", self._path(kind))["items"] for kind in GROUPS}

    def restore(self, snapshot):
        for kind, objects in snapshot.items():
            self._request("DELETE", self._path(kind))
            for each in objects:
                unversioned = each["metadata"] | {"resourceVersion": None, "uid": None}
                self._request("POST", self._path(kind), each | {"metadata": unversioned})


@pytest.fixture
def backups(shared_namespace):
    return ObjectCopies(shared_namespace)


def places(cluster):
    membership = cluster.registry.membership()
    assert not membership.bad_records
    return [(it.node, it.task, it.drained) for it in (*membership.members, *membership.spares)]


def check_that_daemons_bring_it_up_to_date(cluster, backups, *, reverse):
    drained, evicted, undrained = (
        cluster.serve(name, **SIZED) for name in ("drained", "evicted", "undrained")
    )
    replaced = cluster.serve("replaced", ttl=2, **SIZED)
    takes_over = cluster.serve("takes-over", **SIZED)
    cluster.registry.drain("undrained", "lifted later", "ops")
    snapshot = backups.snapshot()

    cluster.wait_until_replaceable("replaced", **SIZED)
    assert eventually(lambda: takes_over.beat(CPU).task) == 3
    cluster.registry.drain("undrained", None, "ops")
    for name in "drained", "replaced":
        cluster.registry.drain(name, "new fan", "ops")
    cluster.registry.remove("evicted", "ops")
    late = cluster.serve("late", **SIZED)
    everyone = drained, late, undrained, takes_over, evicted, replaced
    beat(*everyone)
    before = places(cluster)[:4]

    backups.restore(snapshot)
    assert "evicted" in cluster.tasks()
    beat(*everyone[:: -1 if reverse else 1])
    states = beat(*everyone)
    assert [type(state) for state in states] == [Member] * 4 + [Removed, Spare]
    assert places(cluster)[:4] == before
    assert cluster.registry.find("replaced").drained == "new fan"
    assert "evicted by ops" in cluster.registry.find("evicted").why
    restores = [it.count for it in cluster.registry.events("drained") if it.kind == "restored"]
    assert restores == [1]


@pytest.mark.parametrize("reverse", [False, True])
def test_daemons_bring_copied_objects_up_to_date(cluster, backups, reverse):
    check_that_daemons_bring_it_up_to_date(cluster, backups, reverse=reverse)


def test_daemons_bring_a_snapshot_of_etcd_up_to_date(tmp_path, monkeypatch):
    with Kubernetes(folder=tmp_path) as api:
        namespace = Namespace(api)
        monkeypatch.setenv("KUBECONFIG", str(namespace.kubeconfig))
        monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
        with Cluster(namespace.url) as cluster:
            check_that_daemons_bring_it_up_to_date(cluster, api, reverse=False)


def test_what_an_operator_does_after_the_restore_stands(cluster, backups):
    heartbeat = cluster.serve("a")
    snapshot = backups.snapshot()
    cluster.registry.drain("a", "before", "ops")
    heartbeat.beat(CPU)
    backups.restore(snapshot)
    cluster.registry.drain("a", "after", "ops")
    assert heartbeat.beat(CPU).drained == "after"


def test_a_drain_is_put_back_when_the_backups_last_event_has_been_folded(cluster, backups):
    def drain_and_undrain():
        for reason in "new fan", None:
            cluster.registry.drain("a", reason, "ops")

    heartbeat = cluster.serve("a")
    for _ in range(FLAP_REPEATS):
        drain_and_undrain()
    snapshot = backups.snapshot()
    drain_and_undrain()
    cluster.registry.drain("a", "new fan", "ops")
    heartbeat.beat(CPU)
    backups.restore(snapshot)
    assert heartbeat.beat(CPU).drained == "new fan"


def test_an_event_from_a_run_does_not_hide_the_restore(cluster, backups):
    heartbeat = cluster.serve("a")
    snapshot = backups.snapshot()
    cluster.registry.drain("a", "new fan", "ops")
    heartbeat.beat(CPU)
    backups.restore(snapshot)
    cluster.registry.add_event(Event(time.time(), "a", "run_incident", "crashed"))
    assert heartbeat.beat(CPU).drained == "new fan"


def test_drains_from_a_clock_that_is_behind_are_not_taken_for_a_backup(cluster, monkeypatch):
    heartbeat, now = cluster.serve("a"), time.time
    for reason in ["new fan", None] * FLAP_REPEATS:
        cluster.registry.drain("a", reason, "ops")
    heartbeat.beat(CPU)
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now() - 30)
        for reason in "new fan", None, "new fan":
            cluster.registry.drain("a", reason, "ops")
    assert heartbeat.beat(CPU).drained == "new fan"


def test_a_drain_from_a_clock_that_is_ahead_is_put_back_once(cluster, backups, monkeypatch):
    heartbeat, now = cluster.serve("a"), time.time
    snapshot = backups.snapshot()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now() + 3600)
        cluster.registry.drain("a", "new fan", "ops")
    heartbeat.beat(CPU)
    backups.restore(snapshot)
    assert heartbeat.beat(CPU).drained == "new fan"
    assert [it.count for it in cluster.registry.events("a") if it.kind == "restored"] == [1]


def test_a_dead_node_in_the_backup_does_not_displace_its_successor(cluster, backups):
    alone = SIZED | {"job_size": 1}
    cluster.serve("dead", ttl=2, **alone)
    successor = cluster.serve("successor", **alone)
    snapshot = backups.snapshot()
    cluster.wait_until_replaceable("dead", **alone)
    eventually(lambda: successor.beat(CPU).task == 0)

    backups.restore(snapshot)
    assert successor.beat(CPU).task == 0
    assert "replaced" not in [it.kind for it in cluster.registry.events("successor")]


def test_a_node_that_is_cut_off_while_it_gives_up_an_old_task_does_not_keep_it(
    cluster, backups, monkeypatch
):
    def away(*_):
        raise UnavailableError("away")

    alone = SIZED | {"job_size": 1}
    old, new = cluster.serve("old", ttl=2, **alone), cluster.serve("new", **alone)
    snapshot = backups.snapshot()
    cluster.wait_until_replaceable("old", **alone)
    eventually(lambda: new.beat(CPU).task == 0)
    beat(old, new)

    backups.restore(snapshot)
    with monkeypatch.context() as patch:
        patch.setattr(Space, "save", away)
        with pytest.raises(UnavailableError):
            old.beat(CPU)
    assert [type(state) for state in beat(old, new)] == [Spare, Member]


def test_a_spare_takes_no_task_that_is_free_only_in_the_backup(cluster, backups):
    alone = {"job_size": 1}
    cluster.join("gone", **alone)
    first, second = (cluster.serve(name, **alone) for name in ("first", "second"))
    cluster.registry.remove("gone", "ops")
    snapshot = backups.snapshot()
    assert first.beat(CPU).task == 0
    beat(second, second)

    backups.restore(snapshot)
    assert "lost data" in second.beat(CPU).why
    assert first.beat(CPU).task == 0
