"""Runs the quick checks: reads the machine, updates the baselines, and judges."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import get_args

from msgspec.structs import replace

from nodeagent import state
from nodeagent.disks.status import Storage
from nodeagent.errors import NodeAgentError
from nodeagent.hardware.source import LiveSource, Source
from nodeagent.health.checks import (
    baselines,
    disk_errors,
    disk_space,
    host_memory,
    rdma_count,
    rdma_errors,
    rdma_flaps,
    rdma_rate,
    rdma_state,
    results,
)
from nodeagent.health.checks.baselines import Baselines
from nodeagent.health.checks.log_rules import LogMatcher
from nodeagent.health.checks.port_reader import PortReader
from nodeagent.model.condition import Condition, Health
from nodeagent.settings import Settings
from nodeagent.settings.health import CheckName

LOG_RULES = (*disk_errors.LOG_RULES, rdma_errors.ADAPTER_FAILED, host_memory.PAGE_LOST)
RDMA_CHECKS = [name for name in get_args(CheckName) if name.startswith("rdma_")]
# Each read of a port's counter is a command to the adapter's firmware.
SECONDS_BETWEEN_COUNTS = 15


class MachineChecks:
    """Give `kernel_log.subscriber` to that log's reader. Only root's looks are remembered."""

    def __init__(
        self, settings: Settings, root: str = "", clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.kernel_log = LogMatcher(LOG_RULES)
        self._wanted = settings.health
        self._count_every = min(SECONDS_BETWEEN_COUNTS, settings.service.rescan_interval)
        self._root = root
        self._clock = clock
        self._ports = PortReader() if any(map(self._wanted.runs, RDMA_CHECKS)) else None
        self._counted_at = -math.inf
        path = f"{root}{baselines.FILE}"
        self._baselines = state.SharedFile(path, Baselines(), baselines.FORMAT_VERSION)
        self._results = results.file(root)

    def look(self, storage: Storage, *, remember: bool = True) -> tuple[Condition, ...]:
        return (
            *_despite_damage("baselines", self._quick_checks(storage, remember)),
            *_despite_damage("results", self._slow_checks()),
        )

    def forget(self, storage: Storage) -> list[Condition]:
        """Start afresh from the machine as it is, and return the conditions that this ends."""
        before = self.look(storage)
        self._baselines.update(_cleared)
        self._results.update(results.without_boot_failures)
        after = self.look(storage)
        ended = [each for each in before if each not in after]
        if ended and (problem := self._baselines.problem or self._results.problem):
            raise problem
        return ended

    def _quick_checks(self, storage: Storage, remember: bool) -> Iterator[Condition]:
        source = LiveSource(self._root)
        space: list[Condition] = []

        def observe(known: Baselines) -> Baselines:
            # Under the file's lock, or an older reading could replace another process's newer one.
            known = self._read_hardware(known, source)
            known = self.kernel_log.add_matches(known, lambda: _subjects(known, storage, source))
            least = self._wanted.min_free_percent
            space.extend(disk_space.judge(storage, least, known.low_on_space))
            return replace(known, low_on_space=tuple(str(each.subject) for each in space))

        file = self._baselines
        known = file.update(observe)[1] if remember else observe(file.recall())
        yield from self._wanted.apply("disk_space", space)
        for check, found in self._judge(known, self._clock()):
            yield from self._wanted.apply(check, found)

    def _read_hardware(self, known: Baselines, source: Source) -> Baselines:
        now = self._clock()
        counting = now - self._counted_at >= self._count_every
        links = self._ports.read(source, now, afresh=counting) if self._ports else {}
        ports = rdma_state.follow(known.ports, links, source, now)
        for key in ports.keys() & links.keys():
            port = rdma_flaps.follow(known.ports.get(key), ports[key], now)
            ports[key] = rdma_rate.follow(port, links[key].gbps)
        if not counting and ports.keys() <= known.ports.keys():
            return replace(known, ports=ports)
        self._counted_at = now
        for key in ports.keys() & links.keys():
            port = rdma_flaps.count(ports[key], links[key], source, known.counted_at)
            ports[key] = rdma_errors.count(port, links[key], source, known.counted_at, now)
        controllers = host_memory.count(known.memory_controllers, source, now)
        counted_at = now if ports else 0
        return replace(known, ports=ports, memory_controllers=controllers, counted_at=counted_at)

    def _judge(self, known: Baselines, now: float) -> Iterator[tuple[str, Iterable[Condition]]]:
        ports = sorted(known.ports.values(), key=lambda port: port.name)
        for port in ports:
            yield "rdma_state", rdma_state.judge(port, now)
            yield "rdma_rate", rdma_rate.judge(port, ports)
            yield "rdma_flaps", rdma_flaps.judge(port, now)
            yield "rdma_errors", rdma_errors.judge(port, now)
        yield "rdma_count", rdma_count.judge(ports, self._wanted)
        yield "host_memory", host_memory.judge(known.memory_controllers)
        for rule in LOG_RULES:
            yield rule.check, rule.judge(known)

    def _slow_checks(self) -> Iterator[Condition]:
        for _, result in sorted(self._results.recall().results.items()):
            yield from self._wanted.apply(result.check, result.judge(self._clock()))


def _subjects(known: Baselines, storage: Storage, source: Source) -> dict[str, str]:
    ports = {port.pci_address: port.name for port in known.ports.values() if port.pci_address}
    return ports | dict(disk_errors.subjects(storage, source)) | host_memory.SUBJECTS


def _cleared(known: Baselines) -> Baselines:
    last = (sequence for latest in known.reports.values() for sequence in latest.values())
    controllers = known.memory_controllers.items()
    return Baselines(
        memory_controllers={name: replace(each, exceeded_at=None) for name, each in controllers},
        cleared_through=max([known.cleared_through, *last]),
    )


def _despite_damage(subject: str, found: Iterator[Condition]) -> Iterator[Condition]:
    try:
        yield from found
    except (NodeAgentError, OSError) as error:
        remedy = getattr(error, "hint", None) or "Check that this user may read it."
        yield Condition("checks_unknown", str(error), Health.DEGRADED, subject, remedy=remedy)
