"""The Kubernetes registry, against one real kube-apiserver and its etcd in a sandbox.

Joins: each node is a thread with its own TLS connection, advertises 8 GPUs, and has only the
registry's Role. The threads are spread over one process for each core, and share those cores with
both servers. The API server counts the requests and the bytes of its replies.
Idle: a real `serve` joins those nodes, with 8 GPUs from the NVML double, metrics and the
Kubernetes publisher. Its TTL is 3 s, so that 30 s hold 30 beats. Memory is its resident set after
those and a scrape, with the private memory of its NVML listener if it has one.
"""

import os
import tempfile
import time
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from benchmarks import Result
from benchmarks.daemon import family, resident
from lab.crowd import COUNTERS, command, crowd
from lab.daemon import METRICS, Served
from lab.kubernetes import Kubernetes
from lab.machines import Machine
from lab.members import settings_for
from lab.namespace import GROUPS, Namespace
from lab.sandbox import MIB, Sandbox
from nodeagent.registry.connect import open_registry

NODES = 200
IDLE_SECONDS = 30
# The server keeps a Lease of its own, by PUT, which the registry never sends.
READS, WRITES = ("GET", "LIST", "WATCH"), ("POST", "PATCH", "DELETE")


class Counted(Namespace):
    def metric(self, name, verbs=READS + WRITES):
        """The API server's counterpart of one of etcd's counters."""
        wanted = "request_total" if name == COUNTERS[0] else "response_sizes_sum"
        lines = self.api.request("GET", "/metrics", parse=bytes.decode).splitlines()
        text = "\n".join(line for line in lines if line.startswith(f"apiserver_{wanted}"))
        samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
        ours = (s for s in samples if s.labels["resource"] in GROUPS and s.labels["verb"] in verbs)
        return sum(sample.value for sample in ours)


def run():
    with tempfile.TemporaryDirectory(prefix="nodeagent-") as name:
        folder = Path(name)
        with Sandbox(folder / "node") as node:
            machine = Machine(folder / "machine")
            machine.add_nvidia_gpus(8)
            machine.install(node)
            api = Kubernetes(node)
            with api.network():
                yield from joins(namespace(api, "small"), 0, NODES // 10)
                large = namespace(api, "large")
                yield from joins(large, 0, NODES)
                yield from reads(large)
                yield from idle(node, large)
                yield from joins(large, NODES + 1, NODES // 10)


def namespace(api, name):
    made = Counted(api, name)
    os.environ["KUBECONFIG"] = str(made.kubeconfig)
    os.environ.pop("KUBERNETES_SERVICE_HOST", None)
    return made


def joins(space, present, count):
    cost = crowd(space, "serve", range(present, present + count))
    with open_registry(settings_for(space.url)) as registry:
        tasks = [member.task for member in registry.membership().members]
    dense = tasks == list(range(present + count))
    yield Result(
        f"{count} nodes at once join {present} others",
        f"{cost.seconds:.1f} s, {cost.requests / count:.1f} requests and "
        f"{cost.sent / count / 1000:.0f} kB a node, {'dense' if dense else 'NOT DENSE'}",
        *(("20 s", dense and cost.seconds <= 20) if count == NODES else ()),
    )


def reads(space):
    for line in (("wait", f"worker={NODES}"), ("nodes",)):
        cost = command(space, *line)
        measured = f"{cost.requests:.0f} requests, {cost.sent / NODES:.0f} bytes a member"
        yield Result(f"`{line[0]}` for {NODES} members", measured)


def idle(node, space):
    space.api.create_node("idle")
    settings = {"KUBECONFIG": str(space.api.kubeconfig("admin"))}
    settings |= {"NODEAGENT_PUBLISH_TARGETS": "kubernetes"}
    flags = f"--registry={space.url}", "--node=idle", "--address=idle.test", "--ttl=3"
    daemon = Served(node, *flags, f"--metrics={METRICS}", env=settings)
    daemon.until(lambda: daemon.metric("cluster_members") == NODES + 1)

    def requests():
        return [space.metric(COUNTERS[0], verbs) for verbs in (READS, WRITES)]

    # A scrape may renew the survey, so the beats are counted just outside the requests.
    first, before = daemon.metric("part_runs_total", part="registry"), requests()
    time.sleep(IDLE_SECONDS)
    read, written = (end - start for end, start in zip(requests(), before, strict=True))
    beats = daemon.metric("part_runs_total", part="registry") - first
    measured = f"{written:.0f} writes and {read:.0f} reads in {beats:.0f} beats"
    yield Result("an idle node", measured, "a write a beat", 0 < written <= beats)
    own = resident(daemon.process)
    total = own + sum(child.memory_full_info().uss for child in family(daemon)[1:]) / MIB
    yield Result("the daemon's memory", f"{total:.1f} MiB", "65 MiB", total <= 65)
