"""Runs the quick checks: reads the machine, updates the baselines, and judges."""

import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import get_args

from msgspec.structs import replace

from nodeagent import state
from nodeagent.disks.status import Storage
from nodeagent.errors import NodeAgentError
from nodeagent.hardware import pci
from nodeagent.hardware.source import LiveSource, Source
from nodeagent.health.checks import (
    accelerator_count,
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
from nodeagent.health.checks.baselines import Baselines, KnownPort
from nodeagent.health.checks.log_rules import LogMatcher
from nodeagent.health.checks.port_reader import PortReader
from nodeagent.health.lasting import LastingFile, LastingHealth
from nodeagent.model.accelerator import Inventory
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
        self._root = root
        self._clock = clock
        self._counted_at = -math.inf
        self._port_reader = PortReader()
        path = f"{root}{baselines.FILE}"
        self._baselines = state.SharedFile(path, Baselines(), baselines.FORMAT_VERSION)
        self._results = results.file(root)
        self._lasting = LastingFile(settings.node.state_dir, root)
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self._wanted = settings.health
        self._selects = bool(settings.accelerators.select)
        self._count_every = min(SECONDS_BETWEEN_COUNTS, settings.service.rescan_interval)

    def look(self, storage: Storage, inventory: Inventory) -> tuple[Condition, ...]:
        return (
            *_despite_damage("baselines", self._quick_checks(storage)),
            *_despite_damage("results", self._slow_checks(storage)),
            *_despite_damage("earlier boots", self._missing_accelerators(inventory)),
        )

    def forget(
        self, storage: Storage, inventory: Inventory, addresses: Collection[str] = ()
    ) -> list[Condition]:
        """Start afresh from the machine as it is, or only accept the loss of these accelerators.

        Returns the conditions that this ends.
        """

        def cleared(known: LastingHealth) -> LastingHealth:
            kept = tuple(it for it in known.accelerators if it.pci_address not in addresses)
            fresh = LastingHealth(machine=known.machine, machine_type=known.machine_type)
            return replace(known, accelerators=kept) if addresses else fresh

        before = self.look(storage, inventory)
        self._lasting.update(cleared)
        if not addresses:
            self._baselines.update(_cleared)
            self._results.update(results.without_failures)
        problem = self._baselines.problem or self._results.problem or self._lasting.problem
        after = self.look(storage, inventory)
        ended = [each for each in before if each not in after]
        if ended and problem:
            raise problem
        return ended

    def _quick_checks(self, storage: Storage) -> Iterator[Condition]:
        source = LiveSource(self._root)
        space: list[Condition] = []

        def observe(known: Baselines) -> Baselines:
            # Under the file's lock, or an older reading could replace another process's newer one.
            known = self._read_hardware(known, source)
            known = self.kernel_log.add_matches(known, lambda: _subjects(known, storage, source))
            least = self._wanted.min_free_percent
            space.extend(disk_space.judge(storage, least, known.low_on_space))
            return replace(known, low_on_space=tuple(str(each.subject) for each in space))

        before, known = self._baselines.update(observe)
        yield from self._wanted.apply("disk_space", space)
        yield from self._wanted.apply("disk_errors", disk_errors.judge(storage, source))
        for check, found in self._judge(known, self._clock()):
            yield from self._wanted.apply(check, found)
        if (ports := _to_expect(known)) != _to_expect(before):
            self._lasting.update(lambda lasting: replace(lasting, ports=ports))

    def _missing_accelerators(self, inventory: Inventory) -> Iterator[Condition]:
        on_bus = LiveSource(self._root).names(pci.DEVICES)

        def followed(known: LastingHealth) -> LastingHealth:
            return replace(
                known, accelerators=accelerator_count.follow(known.accelerators, inventory, on_bus)
            )

        if followed(known := self._lasting.recall()) != known:
            _, known = self._lasting.update(followed)
        for each in self._wanted.apply(
            "accelerator_count", accelerator_count.judge(known.accelerators, inventory, on_bus)
        ):
            # Where accelerators.select names the ones that matter, the lack of one is reported so.
            yield replace(each, health=Health.DEGRADED) if self._selects else each

    def _read_hardware(self, known: Baselines, source: Source) -> Baselines:
        now = self._clock()
        counting = now - self._counted_at >= self._count_every
        checked = any(map(self._wanted.runs, RDMA_CHECKS))
        links = self._port_reader.read(source, now, afresh=counting) if checked else {}
        ports = rdma_state.follow(known.ports, links, source, now)
        awaited = (
            self._lasting.recall().ports if known.awaited_ports is None else known.awaited_ports
        )
        newly_up = {key: port for key, port in ports.items() if key not in known.ports}
        known = replace(
            known, awaited_ports=rdma_state.still_awaited(awaited, newly_up, links, source)
        )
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
        ports = sorted(((known.awaited_ports or {}) | known.ports).values(), key=lambda it: it.name)
        unneeded = {port.name for port in ports if not rdma_state.is_needed(port, ports)}

        def weighed(found: Iterable[Condition]) -> Iterator[Condition]:
            return (
                replace(it, health=Health.DEGRADED) if it.subject in unneeded else it
                for it in found
            )

        for port in ports:
            yield "rdma_state", weighed(rdma_state.judge(port, now))
            yield "rdma_rate", rdma_rate.judge(port, ports)
            yield "rdma_flaps", weighed(rdma_flaps.judge(port, now))
            yield "rdma_errors", weighed(rdma_errors.judge(port, now))
        yield "rdma_count", rdma_count.judge(ports, self._wanted)
        yield "host_memory", host_memory.judge(known.memory_controllers)
        for rule in LOG_RULES:
            yield rule.check, weighed(rule.judge(known))

    def _slow_checks(self, storage: Storage) -> Iterator[Condition]:
        found, failures = self._results.recall().results, self._lasting.recall().failures
        disks = {disk.name for disk in storage.disks}
        yield from results.judge(found, failures, disks, self._wanted, self._clock())


def _to_expect(known: Baselines) -> dict[str, KnownPort]:
    """The ports that the next boot should have, less all that changes from look to look."""
    return {
        key: KnownPort(
            *(it.name, it.pci_address, it.model, "gone", 0),
            best_gbps=it.best_gbps,
            ethernet=it.ethernet,
            has_interface=it.has_interface,
            for_management=it.for_management,
        )
        for key, it in ((known.awaited_ports or {}) | known.ports).items()
    }


def _subjects(known: Baselines, storage: Storage, source: Source) -> dict[str, str]:
    ports = {port.pci_address: port.name for port in known.ports.values() if port.pci_address}
    return ports | dict(disk_errors.subjects(storage, source)) | host_memory.SUBJECTS


def _cleared(known: Baselines) -> Baselines:
    last = (sequence for latest in known.reports.values() for sequence in latest.values())
    controllers = known.memory_controllers.items()
    return Baselines(
        memory_controllers={name: replace(each, exceeded_at=None) for name, each in controllers},
        cleared_through=max([known.cleared_through, *last]),
        awaited_ports={},
    )


def _despite_damage(subject: str, found: Iterator[Condition]) -> Iterator[Condition]:
    try:
        yield from found
    except (NodeAgentError, OSError) as error:
        remedy = getattr(error, "hint", None) or "Check that this user may read it."
        yield Condition("checks_unknown", str(error), Health.DEGRADED, subject, remedy=remedy)
