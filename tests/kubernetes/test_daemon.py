"""The daemon and `up`, on a machine that is a Node."""

import re
import time

import pytest

from lab.daemon import Served

pytestmark = pytest.mark.kubernetes

READY = "nodeagent.internal/ready"
# The role of release 0.1, which can neither watch nor record events.
RELEASED_ROLE = """
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: released}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: released}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: released}
subjects: [{kind: Group, name: released}]
"""


def environment(node, kubeconfig, **publish):
    variables = {f"NODEAGENT_PUBLISH_{key.upper()}": value for key, value in publish.items()}
    return variables | {
        "KUBECONFIG": str(kubeconfig),
        "NODEAGENT_NODE_NAME": node,
        "NODEAGENT_REGISTRY_CLUSTER": node,
        "NODEAGENT_PUBLISH_TARGETS": "kubernetes",
    }


@pytest.mark.parametrize("may_watch", [True, False])
def test_a_node_that_is_registered_anew_is_published_again(api, machine, node, may_watch):
    kubeconfig = api.kubeconfig()
    if not may_watch:
        api.apply(RELEASED_ROLE)
        certificate, key = map(str, api.client_certificate("/CN=old/O=released"))
        kubeconfig = api.kubeconfig(user={"client-certificate": certificate, "client-key": key})
    daemon = Served(machine, env=environment(node, kubeconfig))

    def is_published():
        return api.node(node)["metadata"]["labels"].get(READY) == "true"

    def is_left_alone():
        before = api.node(node)
        time.sleep(2)
        return api.node(node) == before

    daemon.until(is_published)
    daemon.until(is_left_alone)
    metrics = api.request("GET", "/metrics", parse=bytes.decode)
    assert not may_watch or re.search(r'longrunning.*"nodes".*verb="WATCH".* [1-9]', metrics)
    api.request("DELETE", f"/api/v1/nodes/{node}")
    api.create_node(node)
    daemon.until(is_published)
    daemon.stop()


def test_a_drain_cordons_and_the_brake_lets_go_by_itself(api, machine, new_node):
    names, admin = [new_node(), new_node()], api.kubeconfig("admin")
    pool = {"NODEAGENT_REGISTRY_CLUSTER": names[0]}
    daemons = [
        Served(machine, "--ttl", "3", env=environment(name, admin, cordon="true") | pool)
        for name in names
    ]

    def stages():
        labels = (api.node(name)["metadata"]["labels"] for name in names)
        return [each.get("nodeagent.internal/cordon") for each in labels]

    machine.nodeagent("drain", names[0], env=pool)
    daemons[0].until(lambda: stages() == ["true", None])
    machine.nodeagent("drain", names[1], env=pool)
    daemons[1].until(lambda: stages() == ["true", "braked"])
    machine.nodeagent("undrain", names[0], env=pool)
    daemons[1].until(lambda: stages() == [None, "true"])
    for daemon in daemons:
        daemon.stop()
    assert [api.node(name)["spec"].get("unschedulable") for name in names] == [None, True]


def test_topology_labels_give_the_location_unless_it_is_set(api, machine, node):
    env = environment(node, api.kubeconfig())

    def location():
        return machine.json("nodes", env=env)["nodes"][0]["location"]

    labels = {
        "cloud.google.com/gce-topology-subblock": "Sub_1",
        "cloud.google.com/gce-topology-block": "b7",
        "topology.kubernetes.io/zone": "us-east4-a",
        "example.com/rack": "r2",
    }
    api.patch_node(node, metadata={"labels": labels})
    for variables, expected in (
        ({}, "us-east4-a/b7/sub_1"),
        ({"NODEAGENT_PUBLISH_LOCATION_LABELS": "example.com/rack"}, "r2"),
        ({"NODEAGENT_NODE_LOCATION": "hall-1"}, "hall-1"),
    ):
        machine.nodeagent("up", "--no-disks", env=env | variables)
        assert location() == expected

    daemon = Served(machine, env=env)
    assert location() == "us-east4-a/b7/sub_1"
    api.patch_node(node, metadata={"labels": {"cloud.google.com/gce-topology-host": "h3"}})
    daemon.until(lambda: location() == "us-east4-a/b7/sub_1/h3")
    daemon.stop()


def test_a_node_joins_though_its_location_cannot_be_read(api, machine):
    up = machine.nodeagent("up", "--no-disks", env=environment("absent", api.kubeconfig()))
    assert "the location is unknown: Node absent was not found" in up.stderr
