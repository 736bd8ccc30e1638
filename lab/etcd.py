"""Real etcd servers: on an address of their own in 127.0.0.0/8, or on a sandbox's network."""

import base64
import contextlib
import os
import re
import secrets
import shutil
import ssl
import subprocess
from pathlib import Path

import urllib3

from lab.cache import cached
from lab.network import entered, eventually

CLIENT_PORT = 23790
PEER_PORT = 23800
ROOT_PASSWORD = "root-of-the-test"


def unused_loopback_host():
    return "127." + ".".join(str(1 + secrets.randbelow(254)) for _ in range(3))


class Etcd:
    """One member. `with Etcd(folder, network.hub) as etcd:` serves a Network at `etcd.url`."""

    program = "etcd"

    def __init__(self, folder, sandbox=None, *, host=None, authority=None, mutual=False, flags=()):
        self.folder = Path(folder)
        self.sandbox = sandbox
        self.host = host or (sandbox.address if sandbox else unused_loopback_host())
        bracketed = f"[{self.host}]" if ":" in self.host else self.host
        self.endpoint = f"{bracketed}:{CLIENT_PORT}"
        self.url = f"{'etcds' if authority else 'etcd'}://{self.endpoint}"
        self.peer_url = f"http://{bracketed}:{PEER_PORT}"
        self.name = self.folder.name
        self.members = [self]
        self.process = None
        self._http = f"{'https' if authority else 'http'}://{self.endpoint}"
        self._flags = list(flags)
        self._tls = None
        if authority:
            cert, key = authority.issue(f"server-{self.host}", host=self.host)
            self._flags += [f"--cert-file={cert}", f"--key-file={key}"]
            self._tls = ssl.create_default_context(cafile=authority.cert)
            self._tls.load_cert_chain(cert, key)
        if mutual:
            self._flags += ["--client-cert-auth", f"--trusted-ca-file={authority.cert}"]

    def __enter__(self):
        self.start()
        try:
            self.wait_until_ready()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        members = ",".join(f"{member.name}={member.peer_url}" for member in self.members)
        alone = ["--heartbeat-interval=20", "--election-timeout=200"] * (len(self.members) == 1)
        argv = [
            *("setpriv", "--pdeathsig=KILL", self.program, f"--name={self.name}"),
            *(f"--data-dir={self.folder}/data", f"--initial-cluster={members}"),
            *(f"--listen-client-urls={self._http}", f"--advertise-client-urls={self._http}"),
            f"--listen-peer-urls={self.peer_url}",
            f"--initial-advertise-peer-urls={self.peer_url}",
            *("--bcrypt-cost=4", *alone, *self._flags),
        ]
        with self._network(), (self.folder / "etcd.log").open("ab") as log:
            # With no variables, a proxy setting of this machine cannot reach it.
            path = {"PATH": os.environ["PATH"]}
            self.process = subprocess.Popen(argv, stdout=log, stderr=log, env=path)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def snapshot(self):
        """A copy of its data, for `restore`."""
        self.kill()
        copy = shutil.copytree(self.folder / "data", self.folder / "snapshot")
        self.start()
        self.wait_until_ready()
        return copy

    def restore(self, snapshot=None):
        """Come back with that data, or with none."""
        self.kill()
        shutil.rmtree(self.folder / "data")
        if snapshot:
            shutil.copytree(snapshot, self.folder / "data")
        self.start()
        self.wait_until_ready()

    def wait_until_ready(self):
        def ready():
            assert self.process.poll() is None, (self.folder / "etcd.log").read_text()
            with contextlib.suppress(urllib3.exceptions.HTTPError, AssertionError):
                return self.call("kv/range", key=b"any")

        eventually(ready)

    def call(self, path, **request):
        """Ask the gateway directly, with none of the product's code."""
        body = {name: _encoded(value) for name, value in request.items()}
        return self._request("POST", f"/v3/{path}", json=body).json()

    def metric(self, name):
        """The sum over all its labels."""
        lines = self._request("GET", "/metrics").data.decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if re.match(rf"{name}[ {{]", line))

    def _request(self, method, path, **options):
        manager = urllib3.PoolManager(retries=False, timeout=10, ssl_context=self._tls)
        with self._network(), manager:
            reply = manager.request(method, self._http + path, **options)
        assert reply.status == 200, reply.data
        return reply

    def is_leader(self):
        status = self.call("maintenance/status")
        return status.get("leader") == status["header"]["member_id"]

    def compact(self):
        """Forget all history, and one more revision, so that no watch can resume."""
        self.call("kv/put", key=b"filler")
        revision = self.call("kv/put", key=b"filler")["header"]["revision"]
        self.call("kv/compaction", revision=revision, physical=True)

    def require_login(self, user, password, prefix, may="READWRITE"):
        """Turn logins on, with one user who may use only the keys under a prefix ending in /."""
        permission = {
            "permType": may,
            "key": _encoded(prefix.encode()),
            "range_end": _encoded(prefix[:-1].encode() + b"0"),
        }
        for name, secret in (("root", ROOT_PASSWORD), (user, password)):
            self.call("auth/user/add", name=name, password=secret, options={})
            self.call("auth/role/add", name=name)
            self.call("auth/user/grant", user=name, role=name)
        self.call("auth/role/grant", name=user, perm=permission)
        self.call("auth/enable")

    def _network(self):
        return entered(self.sandbox) if self.sandbox else contextlib.nullcontext()


class NewerEtcd(Etcd):
    """etcd 3.5, from Debian 13. Its package is unpacked, and never installed."""

    @property
    def program(self):
        def unpack(folder):
            extract = "mmdebstrap", "--quiet", "--variant=extract", "--include=etcd-server"
            subprocess.run([*extract, "trixie", folder], check=True)

        return cached("etcd-3.5", [b"trixie"], unpack) / "usr/bin/etcd"


class EtcdCluster:
    """Three members, each on a node of a Network, so that they can be cut off."""

    def __init__(self, network):
        names = ("etcd-a", "etcd-b", "etcd-c")
        self.members = [Etcd(network.folder / name, network.add_node(name)) for name in names]
        self.url = "etcd://" + ",".join(member.endpoint for member in self.members)

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            for member in self.members:
                member.members = self.members
                member.start()
                stack.callback(member.kill)
            for member in self.members:
                member.wait_until_ready()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def leader(self):
        running = [member for member in self.members if member.process.poll() is None]
        return eventually(lambda: next(filter(Etcd.is_leader, running), None))


class Authority:
    """A certificate authority, made with openssl."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True)
        self.cert, self._key = self._request("ca", f"/CN={self.folder.name}")

    def issue(self, name, host=None, subject="/O=nodeagent"):
        """A certificate and its key."""
        extensions = ["basicConstraints=CA:FALSE", "extendedKeyUsage=serverAuth,clientAuth"]
        extensions += [f"subjectAltName=IP:{host}"] if host else []
        options = [part for extension in extensions for part in ("-addext", extension)]
        return self._request(name, subject, "-CA", self.cert, "-CAkey", self._key, *options)

    def _request(self, name, subject, *options):
        cert, key = self.folder / f"{name}.crt", self.folder / f"{name}.key"
        argv = [
            *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-noenc", "-days", "2", "-subj", subject, "-out", cert, "-keyout", key),
            *(options or ("-addext", "keyUsage=keyCertSign")),
        ]
        subprocess.run(argv, check=True, capture_output=True)
        return cert, key


def _encoded(value):
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value
