"""Sandboxes around a real registry, on which `nodeagent run` is started and then put in trouble."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import psutil
from msgspec.structs import replace

from lab.etcd import Etcd, EtcdCluster
from lab.members import CPU, Cluster
from lab.network import HUB_ADDRESS, Network, entered, eventually
from lab.sandbox import assert_no_crash
from nodeagent.jobs.run.report import reports
from nodeagent.registry.checkpoints import list_catalogs

LOCKSTEP = Path(__file__).with_name("lockstep.py")
TIMEOUT = 240
SCRATCH = "/mnt/scratch"
STORE = f"{SCRATCH}/checkpoints-root/default/default"
WITH_SCRATCH = replace(CPU, scratch_dirs=(SCRATCH,))


class Step(NamedTuple):
    """A line that a test's program adds to `steps` in the shared folder."""

    attempt: int
    rank: int
    node: str
    step: int
    time: float


class Fleet(contextlib.ExitStack):
    def __init__(self, folder, *, registry="etcd", settings=""):
        """`registry` is "etcd", "replicated" for three members of it, or "kubernetes"."""
        super().__init__()
        self.folder = Path(folder)
        self.shared = self.folder / "shared"
        self.shared.mkdir(parents=True)
        (self.shared / "steps").touch()
        self.lockstep = sys.executable, "-IS", LOCKSTEP, self.shared
        self.nodes, self.supervisors, self._lines = {}, {}, {}
        self._kind, self._settings = registry, settings
        self._environment = {}

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.network = stack.enter_context(Network(self.folder))
            if self._kind == "kubernetes":
                # These need PyYAML, which the demo and the tutorial do without.
                from lab.kubernetes import Kubernetes
                from lab.namespace import Namespace

                self.api = Kubernetes(self.network.hub, host=HUB_ADDRESS)
                namespace = Namespace(self.api)
                url, self._environment = namespace.url, {"KUBECONFIG": str(namespace.kubeconfig)}
                stack.enter_context(mock.patch.dict(os.environ, self._environment))
            else:
                lone = Etcd(self.folder / "etcd", self.network.hub)
                etcd = EtcdCluster(self.network) if self._kind == "replicated" else lone
                self.etcd = stack.enter_context(etcd)
                url = etcd.url
            self.cluster = stack.enter_context(Cluster(url, cluster="default"))
            self.push(stack.pop_all())
        return self

    def __exit__(self, kind, error, traceback):
        for name in self.supervisors if error else ():
            error.add_note(f"--- {name}\n{self.log(name)[-3000:]}")
        return super().__exit__(kind, error, traceback)

    def add(self, *names, advertisement=WITH_SCRATCH):
        """They join from this process, which is quicker than `up`. With None, they do not join."""
        for name in names:
            node = self.nodes[name] = self.network.add_node(name)
            node.configure(f'[registry]\nurl = "{self.cluster.url}"\n{self._settings}')
            # As Debian installs it, and useless to a peer.
            node.write("/etc/hosts", f"127.0.0.1 localhost\n127.0.1.1 {name}\n")
            node.path(SCRATCH).mkdir()
            if advertisement:
                with self.registry():
                    self.cluster.join(name, advertisement, address=f"{node.address}:2222")
        return self

    @contextlib.contextmanager
    def registry(self):
        with entered(self.network.hub):
            yield self.cluster.registry

    def run(self, *arguments, **options):
        self.start("nodeagent", "run", *arguments, **options)

    def start(self, *argv, on=None, **options):
        """Start a supervisor with this line, by default on every node."""
        for name in on or self.nodes:
            self._lines[name] = argv, options
            self.start_again(name)

    def start_again(self, name):
        argv, options = self._lines[name]
        with (self.folder / f"{name}.log").open("a") as log:
            options = {"stdout": log, "stderr": subprocess.STDOUT} | options
            options["env"] = self._environment | options.get("env", {})
            self.supervisors[name] = self.nodes[name].start(*argv, **options)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def report(self, name="default"):
        with self.registry() as registry:
            return next((r for r in reports(registry, None)[0] if r.name == name), None)

    def committed(self):
        """The name of the newest checkpoint that the registry knows to be committed."""
        with self.registry() as registry:
            return next((it.latest.name for it in list_catalogs(registry, None) if it.latest), None)

    def incidents(self):
        return [(incident.node, incident.cause) for incident in self.report().incidents]

    def steps(self):
        lines = (self.shared / "steps").read_text().split("\n")[:-1]
        kinds = int, int, str, int, float
        return [Step(*(k(word) for k, word in zip(kinds, x.split(), strict=True))) for x in lines]

    def stepped(self, attempt, size, since=0):
        """Wait for a step of this attempt on every rank, and give each rank's first."""

        def firsts():
            assert any(each.poll() is None for each in self.supervisors.values())
            steps = (s for s in self.steps()[::-1] if s.attempt == attempt and s.time > since)
            found = {step.rank: step for step in steps}
            return len(found) == size and [found[rank] for rank in range(size)]

        return eventually(firsts, TIMEOUT)

    def signal(self, name, number=signal.SIGKILL):
        """Signal the node's supervisor and all that it has started, as if the machine had been."""
        with contextlib.suppress(psutil.NoSuchProcess):
            supervisor = psutil.Process(self.supervisors[name].pid)
            for process in supervisor, *supervisor.children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(number)
        if number == signal.SIGKILL:
            self.supervisors[name].wait()

    def drop_packets(self, name, rule):
        """Have the node drop what it sends by this rule of nftables, until the result is called."""
        chain = "chain out { type filter hook output priority 0; " + rule + " drop; }"
        self.nodes[name].run("nft", "table inet trouble { " + chain + "; }")
        return lambda: self.nodes[name].run("nft", "delete table inet trouble")

    def finish(self):
        (self.shared / "finish").touch()

    def exit_codes(self, names=None):
        codes = {name: self.supervisors[name].wait(TIMEOUT) for name in names or self.supervisors}
        for name in codes:
            assert_no_crash(self.log(name).replace("Traceback", ""))
        return codes

    def processes(self, name):
        """What runs on a node, other than its process 1."""
        found = []
        for folder in self.nodes[name].path("/proc").iterdir():
            if folder.name.isdecimal() and folder.name != "1":
                with contextlib.suppress(OSError):
                    found.append((folder / "cmdline").read_text().replace("\0", " ").strip())
        return list(filter(None, found))
