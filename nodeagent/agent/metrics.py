"""What the daemon knows, as Prometheus metrics."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from nodeagent.agent.daemon import Daemon
from nodeagent.agent.describe import Description
from nodeagent.agent.node_state import NodeState
from nodeagent.agent.space import measure_space
from nodeagent.disks.status import Storage
from nodeagent.errors import NodeAgentError
from nodeagent.model.checkpoint import Catalog
from nodeagent.model.condition import HEALTH_STATES, NODE_HEALTH_STATES, Condition, worst
from nodeagent.model.disk import DISK_STATES
from nodeagent.registry.base import Census, Registry
from nodeagent.registry.checkpoints import list_catalogs
from nodeagent.registry.identity import node_name

MetricSample = tuple[*tuple[object, ...], float]
"""The value of each label, and then the metric's."""


class NodeCollector(Collector):
    def __init__(self, daemon: Daemon, registry: Registry) -> None:
        self._daemon = daemon
        self._registry = registry

    def collect(self) -> Iterator[Metric]:
        now = self._daemon.state
        yield from _accelerators(now.description)
        yield from _storage(now.description.observed.storage)
        yield from _health(now.description.advertisement.conditions)
        yield from _membership(now, self._registry.cluster)
        yield from _cluster(self._census())
        yield from _checkpoints(self._catalogs())
        yield from _work(self._daemon)

    def _catalogs(self) -> list[Catalog]:
        """Those of the runs whose rank 0 is or last was here, so that each has one series."""
        with suppress(NodeAgentError):
            here, working = (node_name(self._daemon.settings),), self._daemon.beater.working
            return [
                it
                for it in (list_catalogs(self._registry) if working else ())
                if it.nodes[:1] == here
            ]
        return []

    def _census(self) -> Census | None:
        """Counting costs the registry more than a heartbeat does, so only a scrape asks for it."""
        try:
            return self._registry.census() if self._daemon.beater.working else None
        except NodeAgentError:
            return None


def _gauge(name: str, about: str, labels: Sequence[str], samples: Iterable[MetricSample]) -> Metric:
    family = GaugeMetricFamily(f"nodeagent_{name}", about, labels=labels)
    for *values, number in samples:
        family.add_metric(["" if value is None else str(value) for value in values], number)
    return family


def _number(name: str, about: str, value: float | None) -> Metric:
    """What is unknown has no sample."""
    return _gauge(name, about, (), [] if value is None else [(value,)])


def _accelerators(description: Description) -> Iterator[Metric]:
    found = description.observed.inventory.accelerators
    by_health = Counter((each.type, each.health) for each in found)
    types = dict.fromkeys((each.type for each in found), 0)
    yield _gauge(
        "devices",
        "Accelerators on this node, by health.",
        ("type", "health"),
        ((kind, health, by_health[kind, health]) for kind in types for health in HEALTH_STATES),
    )
    yield _gauge(
        "device_info",
        "Each accelerator, with its health and the code of the worst reason for it.",
        ("type", "pci_address", "uuid", "model", "health", "reason"),
        (
            (it.type, it.pci_address, it.uuid, it.model, it.health, _first_code(it.reasons), 1)
            for it in found
        ),
    )
    offered = types | Counter(device.type for device in description.advertisement.devices)
    yield _gauge("advertised_devices", "Devices that a job finds.", ("type",), offered.items())


def _first_code(conditions: Sequence[Condition]) -> str | None:
    return conditions[0].code if conditions else None


def _storage(storage: Storage) -> Iterator[Metric]:
    yield _gauge(
        "ssd_state",
        "1 for the state that a local SSD is in.",
        ("index", "target", "state"),
        (
            (disk.index, disk.target, state, disk.state == state)
            for disk in storage.disks
            for state in DISK_STATES
        ),
    )
    yield _gauge(
        "ssd_size_bytes",
        "The capacity of a local SSD.",
        ("index", "target"),
        ((disk.index, disk.target, disk.size_bytes) for disk in storage.disks if disk.size_bytes),
    )
    spaces = measure_space(storage)
    for name, about in (
        ("size", "The size of a filesystem on the local SSDs."),
        ("used", "The space in use on it."),
        ("available", "The space on it that a job can still use."),
    ):
        samples = ((space.target, getattr(space, f"{name}_bytes")) for space in spaces)
        yield _gauge(f"ssd_filesystem_{name}_bytes", about, ("target",), samples)


def _health(conditions: Sequence[Condition]) -> Iterator[Metric]:
    yield _gauge(
        "health",
        "1 for the health that this node is in.",
        ("health",),
        ((health, health == worst(conditions)) for health in NODE_HEALTH_STATES),
    )
    starts = {(each.code, each.subject, each.health): each.since or 0 for each in conditions}
    labels = ("code", "subject", "health")
    yield _gauge("condition", "1 for each problem.", labels, ((*it, 1) for it in starts))
    yield _gauge(
        "condition_since_seconds",
        "When it began, in seconds since the epoch.",
        labels,
        ((*key, since) for key, since in starts.items()),
    )


def _membership(now: NodeState, cluster: str) -> Iterator[Metric]:
    member = now.member
    # Prometheus puts a label of its own called job on every sample.
    yield _gauge(
        "member_info",
        "The task that this node holds.",
        ("cluster", "node", "job_name", "task", "address"),
        [(cluster, member.node, member.job, member.task, member.address, 1)] if member else [],
    )
    yield _number("member", "Whether this node holds a task.", member is not None)
    yield _number("ready", "Whether this node holds a task and is fit for work.", now.ready)
    yield _gauge(
        "not_ready_reasons",
        "Why this node is not ready, by code.",
        ("code",),
        Counter(reason.code for reason in now.reasons).items(),
    )
    yield _number(
        "time_to_ready_seconds",
        "From the start of the kernel until this node was first ready.",
        now.seconds_to_ready,
    )


def _cluster(census: Census | None) -> Iterator[Metric]:
    for name, about in (
        ("members", "Nodes that hold a task in this cluster."),
        ("heartbeats", "Members whose heartbeat is current."),
        ("generation", "Changes when a task is taken, given up or moved."),
    ):
        yield _number(f"cluster_{name}", about, getattr(census, name) if census else None)


def _checkpoints(catalogs: Sequence[Catalog]) -> Iterator[Metric]:
    yield _gauge(
        "checkpoint_age_seconds",
        "The age of a run's last committed checkpoint.",
        ("run", "user"),
        ((it.run, it.user, time.time() - it.latest.time) for it in catalogs if it.latest),
    )
    yield _gauge(
        "run_work_lost_seconds",
        "The training that a run's last incident cost.",
        ("run", "user"),
        ((it.run, it.user, it.losses[-1].seconds) for it in catalogs if it.losses),
    )


def _work(daemon: Daemon) -> Iterator[Metric]:
    yield _number("registry_up", "Whether the last heartbeat was answered.", daemon.beater.working)
    yield CounterMetricFamily(
        "nodeagent_registry_errors", "Heartbeats that failed.", daemon.beater.failures
    )
    yield _gauge(
        "part_up",
        "0 if this part of the daemon is hung, or its last run failed.",
        ("part",),
        ((worker.name, worker.working) for worker in daemon.workers),
    )
    runs = CounterMetricFamily("nodeagent_part_runs", "Runs of a part.", labels=["part"])
    errors = CounterMetricFamily("nodeagent_part_errors", "Runs that failed.", labels=["part"])
    for worker in daemon.workers:
        runs.add_metric([worker.name], worker.runs)
        errors.add_metric([worker.name], worker.failures)
    yield from (runs, errors)
