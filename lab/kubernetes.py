"""A real kube-apiserver, with the shipped RBAC in force.

Kubernetes(sandbox)                      # on its loopback, until it shuts down
Kubernetes(network.hub, host=HUB_ADDRESS)
with Kubernetes(folder=tmp_path) as api: # on an address of its own in 127.0.0.0/8
"""

import contextlib
import json
import shutil
import signal
import subprocess
import time

import urllib3
import yaml

from lab.etcd import unused_loopback_host
from lab.network import entered
from lab.sandbox import CHECKOUT, ENVIRONMENT

PROGRAMS = CHECKOUT / ".cache/kubernetes/bin"
RBAC = CHECKOUT / "packaging/examples/kubernetes-rbac.yaml"
SERVICE_ADDRESS = "10.0.0.1"
RBAC_API = "/apis/rbac.authorization.k8s.io/v1"
# Each user's token is its first field.
USERS = """\
admin,admin,1,system:masters
kubelet,system:node:kubelet-node,2,system:nodes
stranger,stranger,3
"""


class Kubernetes:
    """`kubeconfig()` is for nodeagent, the rest for tests."""

    def __init__(self, sandbox=None, *, folder=None, host=None, flags=()):
        self.sandbox = sandbox
        self.folder = (folder or sandbox.folder) / "kubernetes"
        self.folder.mkdir(parents=True)
        self.host = host or ("127.0.0.1" if sandbox else unused_loopback_host())
        self.url = f"https://{self.host}:6443"
        self.certificate, self.key = self.folder / "server.crt", self.folder / "server.key"
        self._flags = flags
        self._processes = []
        (self.folder / "users.csv").write_text(USERS)
        names = f"subjectAltName=IP:{self.host},IP:{SERVICE_ADDRESS}"
        _new_certificate("/CN=api", self.certificate, self.key, "-addext", names)
        self._start_etcd()
        self.start()
        self.apply(RBAC.read_text())
        self.agent_token = self.token("kube-system", "nodeagent")
        # A new role takes a moment to reach the authorizer.
        self.create_node("probe")
        self.retry(lambda: self.request("GET", "/api/v1/nodes/probe", token=self.agent_token))
        self.request("DELETE", "/api/v1/nodes/probe")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()

    def start(self):
        """Start the API server, again after `stop`. What it stored is kept."""
        self.server = self.launch(
            *(PROGRAMS / "kube-apiserver", f"--etcd-servers=http://{self.host}:12379"),
            *(f"--bind-address={self.host}", f"--advertise-address={self.host}"),
            *(f"--tls-cert-file={self.certificate}", f"--tls-private-key-file={self.key}"),
            f"--service-account-key-file={self.key}",
            f"--service-account-signing-key-file={self.key}",
            *(f"--service-account-issuer={self.url}", f"--client-ca-file={self.certificate}"),
            *(f"--token-auth-file={self.folder}/users.csv", "--endpoint-reconciler-type=none"),
            *("--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction"),
            *("--allow-privileged", *self._flags),
        )
        self.retry(lambda: self.request("GET", "/readyz?exclude=shutdown", parse=str))

    def stop(self):
        self.server.kill()
        self.server.wait()

    def snapshot(self):
        """A copy of what it stores, for `restore`. Not in a sandbox."""
        self._etcd.send_signal(signal.SIGSTOP)
        copy = shutil.copytree(self.folder / "etcd", self.folder / "snapshot")
        self._etcd.send_signal(signal.SIGCONT)
        return copy

    def restore(self, snapshot):
        self.__exit__()
        shutil.rmtree(self.folder / "etcd")
        shutil.copytree(snapshot, self.folder / "etcd")
        self._start_etcd()
        self.start()

    def _start_etcd(self):
        clients, peers = f"http://{self.host}:12379", f"http://{self.host}:12380"
        data = "/run/kubernetes-etcd" if self.sandbox else self.folder / "etcd"
        self._etcd = self.launch(
            *("etcd", f"--data-dir={data}", f"--listen-peer-urls={peers}"),
            *(f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}"),
        )

    def launch(self, *argv):
        with (self.folder / "log").open("a") as log:
            output = {"stdout": log, "stderr": subprocess.STDOUT}
            if self.sandbox:
                process = self.sandbox.start(*argv, **output)
            else:
                argv = "setpriv", "--pdeathsig=KILL", *argv
                process = subprocess.Popen(argv, env=ENVIRONMENT, **output)
        self._processes.append(process)
        return process

    def retry(self, attempt):
        deadline = time.monotonic() + 180
        while True:
            try:
                return attempt()
            except (AssertionError, urllib3.exceptions.HTTPError):
                assert time.monotonic() < deadline, (self.folder / "log").read_text()[-4000:]
                time.sleep(0.2)

    def network(self):
        """Inside this, the server can be reached."""
        return entered(self.sandbox) if self.sandbox else contextlib.nullcontext()

    def request(self, method, path, body=None, token="admin", status=None, parse=json.loads):
        """The reply's body. It must have that status, or else be a success."""
        headers = {"Authorization": f"Bearer {token}"}
        if method == "PATCH":
            headers["Content-Type"] = "application/strategic-merge-patch+json"
        with self.network(), urllib3.PoolManager(ca_certs=str(self.certificate)) as http:
            reply = http.request(method, self.url + path, json=body, headers=headers, retries=False)
        assert reply.status in ([status] if status else [200, 201]), reply.data
        return parse(reply.data)

    def apply(self, manifests):
        """Create namespaces, service accounts and RBAC objects."""
        for manifest in filter(None, yaml.safe_load_all(manifests)):
            path = "/api/v1" if manifest["apiVersion"] == "v1" else RBAC_API
            if namespace := manifest["metadata"].get("namespace"):
                path += f"/namespaces/{namespace}"
            self.request("POST", f"{path}/{manifest['kind'].lower()}s", manifest)

    def token(self, namespace, account):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return self.request("POST", path, {"spec": {}})["status"]["token"]

    def client_certificate(self, subject):
        """A certificate and key that the server accepts, for such as /CN=user/O=group."""
        stem = self.folder / f"client-{time.monotonic_ns()}"
        files = stem.with_suffix(".crt"), stem.with_suffix(".key")
        _new_certificate(subject, *files, "-CA", self.certificate, "-CAkey", self.key)
        return files

    def kubeconfig(self, token=None, server=None, user=None):
        """Write a kubeconfig, for the shipped service account unless given a token or a user."""
        cluster = {"server": server or self.url, "certificate-authority": str(self.certificate)}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user or {"token": token or self.agent_token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        path = self.folder / f"kubeconfig-{time.monotonic_ns()}"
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

    def patch_node(self, name, **fields):
        self.request("PATCH", f"/api/v1/nodes/{name}", fields)

    def events(self, name):
        """The type, reason and message of each of our events on a Node, oldest first."""
        query = f"fieldSelector=involvedObject.name={name},source=nodeagent"
        found = self.request("GET", f"/api/v1/events?{query}")["items"]
        found.sort(key=lambda each: int(each["metadata"]["resourceVersion"]))
        return [(each["type"], each["reason"], each["message"]) for each in found]

    def conditions(self, name):
        return {each["type"]: each for each in self.node(name)["status"]["conditions"]}


def _new_certificate(subject, certificate, key, *options):
    new = "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", subject
    argv = *new, "-out", certificate, "-keyout", key, *options
    subprocess.run(argv, check=True, capture_output=True)
