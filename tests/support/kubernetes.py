"""A real kube-apiserver on a sandbox's loopback, with the shipped RBAC in force."""

import json
import subprocess
import time

import urllib3
import yaml

from tests.support.network import entered
from tests.support.sandbox import CHECKOUT

API_SERVER = CHECKOUT / ".cache/kubernetes/bin/kube-apiserver"
RBAC = CHECKOUT / "packaging/examples/kubernetes-rbac.yaml"
URL = "https://127.0.0.1:6443"
ETCD, ETCD_PEER = "http://127.0.0.1:12379", "http://127.0.0.1:12380"
RBAC_API = "/apis/rbac.authorization.k8s.io/v1"
SERVICE_ACCOUNTS = "/api/v1/namespaces/kube-system/serviceaccounts"
COLLECTIONS = {
    "ServiceAccount": SERVICE_ACCOUNTS,
    "ClusterRole": f"{RBAC_API}/clusterroles",
    "ClusterRoleBinding": f"{RBAC_API}/clusterrolebindings",
}
# Each user's token is its first field.
USERS = """\
admin,admin,1,system:masters
kubelet,system:node:kubelet-node,2,system:nodes
stranger,stranger,3
"""


class Kubernetes:
    """Runs until the sandbox shuts down. `kubeconfig()` is for nodeagent, the rest for tests."""

    def __init__(self, sandbox):
        self.sandbox = sandbox
        self._folder = sandbox.folder / "kubernetes"
        self._folder.mkdir()
        self._certificate = self._folder / "server.crt"
        self._start()
        self._retry(lambda: self.request("GET", "/readyz?exclude=shutdown", parse=str))
        for manifest in yaml.safe_load_all(RBAC.read_text()):
            self.request("POST", COLLECTIONS[manifest["kind"]], manifest)
        issued = self.request("POST", f"{SERVICE_ACCOUNTS}/nodeagent/token", {"spec": {}})
        self.agent_token = issued["status"]["token"]
        # A new role takes a moment to reach the authorizer.
        self.create_node("probe")
        self._retry(lambda: self.request("GET", "/api/v1/nodes/probe", token=self.agent_token))

    def _start(self):
        key, users = self._folder / "server.key", self._folder / "users.csv"
        users.write_text(USERS)
        self.sandbox.run(
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=api"),
            *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", self._certificate),
        )
        etcd = [
            *("etcd", "--data-dir=/run/kubernetes-etcd", f"--listen-peer-urls={ETCD_PEER}"),
            *(f"--listen-client-urls={ETCD}", f"--advertise-client-urls={ETCD}"),
        ]
        api_server = [
            *(API_SERVER, f"--etcd-servers={ETCD}", "--endpoint-reconciler-type=none"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
            *(f"--tls-cert-file={self._certificate}", f"--tls-private-key-file={key}"),
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
            *(f"--service-account-issuer={URL}", f"--token-auth-file={users}"),
            *("--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction"),
        ]
        with (self._folder / "log").open("w") as log:
            for argv in (etcd, api_server):
                self.sandbox.start(*argv, stdout=log, stderr=subprocess.STDOUT)

    def _retry(self, attempt):
        deadline = time.monotonic() + 180
        while True:
            try:
                return attempt()
            except (AssertionError, urllib3.exceptions.HTTPError):
                assert time.monotonic() < deadline, (self._folder / "log").read_text()[-4000:]
                time.sleep(0.2)

    def request(self, method, path, body=None, token="admin", status=None, parse=json.loads):
        """The reply's body. It must have that status, or else be a success."""
        headers = {"Authorization": f"Bearer {token}"}
        if method == "PATCH":
            headers["Content-Type"] = "application/strategic-merge-patch+json"
        with entered(self.sandbox), urllib3.PoolManager(ca_certs=str(self._certificate)) as http:
            reply = http.request(method, URL + path, json=body, headers=headers, retries=False)
        assert reply.status in ([status] if status else [200, 201]), reply.data
        return parse(reply.data)

    def kubeconfig(self, token=None, server=URL):
        """Write a kubeconfig, for the shipped service account unless given another token."""
        cluster = {"server": server, "certificate-authority": str(self._certificate)}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token or self.agent_token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        path = self._folder / "kubeconfig"
        path.write_text(yaml.safe_dump(config))
        return path

    def create_node(self, name):
        """A Node as a kubelet would have registered it."""
        node = {
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
            "status": {
                "capacity": {"cpu": "8", "nvidia.com/gpu": "8"},
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        }
        self.request("POST", "/api/v1/nodes", node)

    def node(self, name):
        return self.request("GET", f"/api/v1/nodes/{name}")

    def conditions(self, name):
        return {each["type"]: each for each in self.node(name)["status"]["conditions"]}
