"""Clocks that disagree, and an API server that is away."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from lab.members import CPU, Cluster, settings_for
from lab.namespace import VERBS
from lab.network import eventually
from nodeagent.errors import UnavailableError
from nodeagent.registry import fleet
from nodeagent.registry.connect import open_registry
from nodeagent.registry.errors import JobFullError
from nodeagent.registry.kubernetes.api import Listed
from nodeagent.registry.kubernetes.clock import clock_of
from nodeagent.registry.kubernetes.names import Role
from nodeagent.registry.wait import wait_for

ALONE = {"job_size": 1, "takeover_after": 0.01}
DAY = 24 * 3600
FLOW_CONTROL = "/apis/flowcontrol.apiserver.k8s.io/v1"


def stranger(cluster):
    """The cluster for a process that has seen nothing of it yet."""
    clock_of.cache_clear()
    return cluster.enter_context(Cluster(cluster.url, **cluster.options))


def stamp(objects, seconds_from_now):
    when = datetime.now(UTC) + timedelta(seconds=seconds_from_now)
    objects.edit("task.worker.0", spec={"renewTime": f"{when:%Y-%m-%dT%H:%M:%S.%fZ}"})


@pytest.mark.parametrize("skew", [-DAY, DAY])
def test_a_nodes_clock_decides_nothing(cluster, monkeypatch, skew):
    true_time = time.time
    with monkeypatch.context() as skewed:
        skewed.setattr(time, "time", lambda: true_time() + skew)
        cluster.serve("lives")
        cluster.serve("stopped").stop()
        assert stranger(cluster).state("lives") == "up"
    reader = stranger(cluster)
    assert reader.state("lives") == "up"
    assert fleet.evict(reader.registry, [], "ops", down_for=3600, dry_run=True) == {}
    assert eventually(lambda: list(fleet.evict(reader.registry, [], "ops", down_for=1))) == [
        "stopped"
    ]


def test_a_node_that_beats_is_not_removed_however_old_its_stamps_look(cluster, objects):
    def beat_by_a_slow_clock():
        while not done.wait(0.2):
            stamp(objects, -DAY)

    cluster.serve("a", ttl=9, **ALONE)
    stamp(objects, -DAY)
    done = threading.Event()
    with ThreadPoolExecutor() as threads:
        threads.submit(beat_by_a_slow_clock)
        try:
            reader = stranger(cluster)
            assert reader.state("a") == "down"
            eventually(lambda: reader.state("a") == "up")
            assert stranger(cluster).registry.remove("a", "ops", down_for=3600) is None
            with pytest.raises(JobFullError):
                stranger(cluster).join("b", **ALONE)
        finally:
            done.set()
    assert cluster.tasks() == {"a": 0}


def test_a_stamp_from_the_future_keeps_no_dead_node_up(cluster, objects):
    cluster.serve("a", ttl=1)
    stamp(objects, DAY)
    reader = stranger(cluster)
    eventually(lambda: reader.state("a") == "down")


def test_a_restart_with_a_new_token_moves_no_task_and_ends_no_wait(
    cluster, shared_namespace, tmp_path, monkeypatch
):
    api, token = shared_namespace.api, tmp_path / "token"
    token.write_text(shared_namespace.account("before", VERBS))
    monkeypatch.setenv("KUBECONFIG", str(api.kubeconfig(user={"tokenFile": str(token)})))
    member = cluster.serve("a", ttl=8, **ALONE)
    spare = cluster.serve("spare", **ALONE)
    before = cluster.registry.space.listed(Role.TASK)
    began = threading.Event()
    with ThreadPoolExecutor() as threads:
        waiter = threads.submit(wait_for, cluster.registry, {"ps": 1}, 200, lambda _: began.set())
        assert began.wait(60)
        api.request("DELETE", f"/api/v1/namespaces/{shared_namespace.name}/serviceaccounts/before")
        token.write_text(shared_namespace.token)
        member.beat(CPU)
        api.stop()
        try:
            hasty = settings_for(cluster.url, registry=cluster.options | {"timeout": 9})
            with open_registry(hasty) as registry, pytest.raises(UnavailableError, match="reach"):
                registry.membership()
            first_look = threads.submit(lambda: (cluster.state("a"), spare.beat(CPU).task))
        finally:
            api.start()
        assert first_look.result() == ("up", None)
        assert member.beat(CPU).task == 0
        cluster.join("p", job="ps")
        assert [each.node for each in waiter.result().members] == ["p", "a"]

    # The new server knows no version from before it began, and answers 410.
    space, until = cluster.registry.space, time.monotonic() + 120
    space.api.await_change(space.selection(Role.RUN), Listed([], before.version), until)
    assert time.monotonic() < until


def test_a_join_waits_out_a_server_that_sheds_load(cluster, shared_namespace, monkeypatch):
    api = shared_namespace.api
    monkeypatch.setenv("KUBECONFIG", str(api.kubeconfig(shared_namespace.account("shed", VERBS))))
    no_seats = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0}
    level = {"type": "Limited", "limited": no_seats | {"limitResponse": {"type": "Reject"}}}
    account = {"name": "shed", "namespace": shared_namespace.name}
    everything = {key: ["*"] for key in ("verbs", "apiGroups", "resources", "namespaces")}
    rule = {"subjects": [{"kind": "ServiceAccount", "serviceAccount": account}]}
    schema = {
        "matchingPrecedence": 50,
        "priorityLevelConfiguration": {"name": "shed"},
        "rules": [rule | {"resourceRules": [everything]}],
    }
    for kind, spec in (("prioritylevelconfigurations", level), ("flowschemas", schema)):
        api.request("POST", f"{FLOW_CONTROL}/{kind}", {"metadata": {"name": "shed"}, "spec": spec})
    eventually(
        lambda: "conditions" in api.request("GET", f"{FLOW_CONTROL}/flowschemas/shed")["status"]
    )
    with ThreadPoolExecutor(8) as threads:
        members = threads.map(cluster.join, [f"n{number}" for number in range(8)])
        assert sorted(member.task for member in members) == list(range(8))
    rejected = 'apiserver_flowcontrol_rejected_requests_total{flow_schema="shed"'
    assert rejected in api.request("GET", "/metrics", parse=bytes.decode)
