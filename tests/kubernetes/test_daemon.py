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
        time.sleep(1.5)
        return api.node(node) == before

    daemon.until(is_published)
    daemon.until(is_left_alone)
    metrics = api.request("GET", "/metrics", parse=bytes.decode)
    assert not may_watch or re.search(r'longrunning.*"nodes".*verb="WATCH".* [1-9]', metrics)
    api.request("DELETE", f"/api/v1/nodes/{node}")
    api.create_node(node)
    daemon.until(is_published)
    daemon.stop()


def test_a_braked_cordon_shows_in_the_fleet_and_is_made_once_there_is_room(api, machine, new_node):
    other, name, admin = new_node(), new_node(), api.kubeconfig("admin")
    taken = {"nodeagent.internal/cluster": name, "nodeagent.internal/cordon": "true"}
    api.patch_node(other, metadata={"labels": taken})
    env = environment(name, admin, cordon="true") | {"NODEAGENT_ACCELERATORS_EXPECT": "1"}
    daemon = Served(machine, "--ttl", "3", env=env)

    def first_line():
        time.sleep(0.5)
        return machine.nodeagent("nodes", env=env).stdout.splitlines()[0]

    daemon.until(lambda: f"Pods can still land on {name}" in first_line())
    api.request("DELETE", f"/api/v1/nodes/{other}")
    daemon.until(lambda: api.node(name)["spec"].get("unschedulable"))
    daemon.until(lambda: "Pods can still land" not in first_line())
    daemon.stop()
    assert api.node(name)["spec"]["unschedulable"]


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
