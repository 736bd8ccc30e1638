"""Sandboxes around a real etcd, on which `nodeagent run` is started and then put in trouble."""

import contextlib
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import psutil

from lab.etcd import Etcd, EtcdCluster
from lab.members import CPU, Cluster
from lab.network import Network, entered, eventually
from lab.sandbox import assert_no_crash
from nodeagent.jobs.run.report import reports

LOCKSTEP = Path(__file__).with_name("lockstep.py")
TIMEOUT = 240


class Step(NamedTuple):
    """A line that a test's program adds to `steps` in the shared folder."""

    attempt: int
    rank: int
    node: str
    step: int
    time: float


class Fleet(contextlib.ExitStack):
    def __init__(self, folder, *, replicated=False, settings=""):
        super().__init__()
        self.folder = Path(folder)
        self.shared = self.folder / "shared"
        self.shared.mkdir(parents=True)
        (self.shared / "steps").touch()
        self.lockstep = sys.executable, "-IS", LOCKSTEP, self.shared
        self.nodes, self.supervisors, self._lines = {}, {}, {}
        self._replicated, self._settings = replicated, settings

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.network = stack.enter_context(Network(self.folder))
            lone = Etcd(self.folder / "etcd", self.network.hub)
            self.etcd = stack.enter_context(EtcdCluster(self.network) if self._replicated else lone)
            self.cluster = stack.enter_context(Cluster(self.etcd.url, cluster="default"))
            self.push(stack.pop_all())
        return self

    def __exit__(self, kind, error, traceback):
        for name in self.supervisors if error else ():
            error.add_note(f"--- {name}\n{self.log(name)[-3000:]}")
        return super().__exit__(kind, error, traceback)

    def add(self, *names, advertisement=CPU):
        """They join from this process, which is quicker than `up`. With None, they do not join."""
        for name in names:
            node = self.nodes[name] = self.network.add_node(name)
            node.configure(f'[registry]\nurl = "{self.etcd.url}"\n{self._settings}')
            # As Debian installs it, and useless to a peer.
            node.write("/etc/hosts", f"127.0.0.1 localhost\n127.0.1.1 {name}\n")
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
            self.supervisors[name] = self.nodes[name].start(*argv, **options)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def report(self, name="default"):
        with self.registry() as registry:
            return next((r for r in reports(registry, None)[0] if r.name == name), None)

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
