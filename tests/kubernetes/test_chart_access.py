"""What the chart's identities can do on a real API server, after an upgrade from the last chart."""

import base64
import json

import pytest

from lab import release
from lab.kubernetes import PROGRAMS
from lab.sandbox import CHECKOUT

CHART = "packaging/helm/nodeagent"
OURS = "namespaces/fleet"
DAEMON_SET = f"/apis/apps/v1/{OURS}/daemonsets/nodeagent"
CONFIG_MAPS, SECRET = f"/api/v1/{OURS}/configmaps", f"/api/v1/{OURS}/secrets/nodeagent"
NODES = ("chart-c", "chart-a", "chart-b")
VALUES = {
    "slowChecks": {"scripts": {"burn-in": "#!/bin/sh\n"}},
    "jobs": {
        "writers": [{"namespace": "fleet", "name": "writer"}],
        "readers": [{"namespace": "fleet", "name": "reader"}],
    },
}
LABEL = {"metadata": {"labels": {"changed": "yes"}}}


class Installed:
    """The last release's chart, with three nodes that joined under it, upgraded to this one."""

    def __init__(self, api, machine):
        self.api, self.machine = api, machine
        self._install(release.checkout(release.LAST) / CHART)
        for name in ("writer", "reader"):
            api.request("POST", f"/api/v1/{OURS}/serviceaccounts", {"metadata": {"name": name}})
        self.tokens = {name: api.token("fleet", name) for name in ("writer", "reader")}
        self.tokens |= {name: self._pod_token(name) for name in NODES}
        settings = api.request("GET", f"{CONFIG_MAPS}/nodeagent")["data"]["nodeagent.toml"]
        machine.write("/run/chart.toml", settings)
        api.retry(lambda: api.request("GET", CONFIG_MAPS, token=self.tokens["reader"]))
        self.tasks = {name: self.join(name, release.command(release.LAST)) for name in NODES}

        self._install(CHECKOUT / CHART)
        settings = api.request("GET", SECRET)["data"]["nodeagent.toml"]
        machine.write("/run/chart.toml", base64.b64decode(settings).decode())
        # A policy takes a moment to come into force.
        for path, who in ((f"/api/v1/nodes/{NODES[0]}", NODES[1]), (CONFIG_MAPS, "writer")):
            method = "POST" if path == CONFIG_MAPS else "PATCH"
            api.retry(lambda it=(who, method, f"{path}?dryRun=All"): self.refuses(*it))

    def _install(self, chart):
        self.machine.write("/run/values.json", json.dumps(VALUES))
        options = "--namespace=fleet", "--create-namespace", "--values=/run/values.json"
        argv = PROGRAMS / "helm", "upgrade", "--install", "nodeagent", chart, *options
        self.machine.run(*argv, env={"KUBECONFIG": str(self.api.kubeconfig("admin"))})

    def _pod_token(self, node):
        """The token that a kubelet would give the chart's pod on this Node."""
        self.api.create_node(node)
        containers = [{"name": "nodeagent", "image": "none"}]
        spec = {"nodeName": node, "serviceAccountName": "nodeagent", "containers": containers}
        self.api.request("POST", f"/api/v1/{OURS}/pods", {"metadata": {"name": node}, "spec": spec})
        bound = {"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": node}}}
        path = f"/api/v1/{OURS}/serviceaccounts/nodeagent/token"
        return self.api.request("POST", path, bound)["status"]["token"]

    def run(self, who, *argv):
        env = {"KUBECONFIG": str(self.api.kubeconfig(self.tokens[who]))}
        return json.loads(
            self.machine.run(*argv, "--config=/run/chart.toml", "--json", env=env).stdout
        )

    def join(self, node, program="nodeagent"):
        return self.run(node, program, "up", f"--node={node}", f"--address={node}.test")["task"]

    def refuses(self, who, method, path, body=None):
        body = body or (LABEL if method == "PATCH" else {"metadata": {"name": "nodeagent"}})
        body = None if method in ("GET", "DELETE") else body
        self.api.request(method, path, body, token=self.tokens[who], status=403)


@pytest.fixture(scope="module")
def chart(api, machine):
    return Installed(api, machine)


def test_the_upgrade_keeps_every_task_index_and_the_registry_still_works(chart):
    assert chart.tasks == {"chart-c": 0, "chart-a": 1, "chart-b": 2}
    assert chart.join("chart-b") == 2
    chart.run("writer", "nodeagent", "drain", "chart-a")
    listed = chart.run("reader", "nodeagent", "nodes")["nodes"]
    assert {node["node"]: node["task"] for node in listed} == chart.tasks

    chart.run("chart-a", "nodeagent", "publish", "kubernetes", "--node=chart-a")
    assert chart.api.node("chart-a")["spec"]["unschedulable"]


@pytest.mark.parametrize("who", [NODES[0], "writer", "reader"])
def test_no_identity_can_change_the_settings_the_checks_or_the_daemon_set(api, chart, who):
    volumes = api.request("GET", DAEMON_SET)["spec"]["template"]["spec"]["volumes"]
    assert {kind for each in volumes for kind in each} == {"name", "secret", "emptyDir", "hostPath"}
    assert set(api.request("GET", SECRET)["data"]) == {"nodeagent.toml", "check.burn-in"}
    role = f"/apis/rbac.authorization.k8s.io/v1/{OURS}/roles/fleet-nodeagent-registry"
    policy = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/fleet-nodeagent"
    pod = f"/api/v1/{OURS}/pods/{NODES[1]}"
    for path in (SECRET, DAEMON_SET, pod, role, f"{policy}-registry", f"{policy}-own-node"):
        api.request("GET", path)
        for method in ("PATCH", "DELETE"):
            chart.refuses(who, method, path)
        chart.refuses(who, "POST", path.rpartition("/")[0])

    # A pod that is still the last release's would read this ConfigMap at its next restart.
    api.request("GET", f"{CONFIG_MAPS}/nodeagent", status=404)
    chart.refuses(who, "POST", CONFIG_MAPS)
    api.request("POST", CONFIG_MAPS, {"metadata": {"name": f"trusted-by-{who}"}})
    for method in ("PATCH", "DELETE"):
        chart.refuses(who, method, f"{CONFIG_MAPS}/trusted-by-{who}")


def test_a_nodes_token_changes_only_its_own_node(api, chart):
    own, other = NODES[0], NODES[2]
    chart.tokens["no pod's"] = api.token("fleet", "nodeagent")
    for part in ("", "/status"):
        api.request("PATCH", f"/api/v1/nodes/{own}{part}", LABEL, token=chart.tokens[own])
        for who in (own, "no pod's", "writer", "reader"):
            chart.refuses(who, "PATCH", f"/api/v1/nodes/{other}{part}")
    assert "changed" in api.node(own)["metadata"]["labels"]
    assert "changed" not in api.node(other)["metadata"]["labels"]
