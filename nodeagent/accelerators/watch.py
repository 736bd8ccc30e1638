"""Scans that remember, and the drivers' reports that call for one, behind one descriptor."""

import os
import select
import time
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Self

import structlog
from msgspec.structs import replace

from nodeagent.accelerators import faults, history, scan
from nodeagent.accelerators.memory import AcceleratorFault, Memory, MemoryFile, NodeFault
from nodeagent.accelerators.reports import KERNEL_MESSAGES, Reader, dated
from nodeagent.accelerators.vendor import Context, DeviceMark, Rescan, VendorReport
from nodeagent.accelerators.vendors import VENDORS, nvidia
from nodeagent.accelerators.vendors.nvidia.nvml.background import BackgroundProbe
from nodeagent.accelerators.vendors.nvidia.nvml.events import EventListener
from nodeagent.errors import NodeAgentError
from nodeagent.hardware import pci
from nodeagent.hardware.kernel_log import KERNEL_LOG, KernelLog, Subscriber
from nodeagent.hardware.source import LiveSource
from nodeagent.model.accelerator import Inventory
from nodeagent.model.condition import Health
from nodeagent.settings import Settings

log = structlog.get_logger()

SECONDS_BETWEEN_RESCANS = 10


class FaultWatch:
    """Call `read` when `fileno` is readable, and `follow` after each `scan`, from one thread.

    `scan` may run on another. Entering takes in what the kernel logged while nobody watched.
    """

    def __init__(self, settings: Settings, root: str = "", also: Subscriber | None = None) -> None:
        self._settings = settings
        self._root = root
        self._also = also
        self._memory = MemoryFile(root)
        self._reader = Reader(settings.accelerators)
        self._poller = select.epoll()
        self._kernel: KernelLog | None = None
        self._kernel_problem: OSError | None = None
        self._overruns = 0
        self._listener = EventListener(self._poller, settings.accelerators)
        self._probe = BackgroundProbe(self._poller)
        self._last_rescan: dict[Rescan, float] = {}
        self._reported_failures: dict[str, str] = {}
        in_background = nvidia.VENDOR._replace(find=partial(nvidia.find, ask=self._probe.ask))
        self._vendors = [in_background if each is nvidia.VENDOR else each for each in VENDORS]

    def __enter__(self) -> Self:
        after = self._memory.recall().kernel_sequence
        try:
            kernel = KernelLog(KERNEL_MESSAGES, Path(f"{self._root}{KERNEL_LOG}"), self._also)
        except OSError as error:
            self._kernel_problem = error
            return self
        try:
            self._poller.register(kernel, select.EPOLLIN)
            backlog = kernel.backlog()
        except OSError as error:  # A container may have put /dev/null in its place.
            self._kernel_problem = error
            kernel.close()
            return self
        self._kernel = kernel
        self._take(
            [
                (
                    sequence,
                    replace(it, from_backlog=True) if isinstance(it, AcceleratorFault) else it,
                )
                for sequence, it in self._reader.read(backlog)
                if sequence > after or isinstance(it, DeviceMark)
            ]
        )
        self._last_rescan.clear()
        return self

    def configure(self, settings: Settings) -> None:
        """Go by other settings from now on. Call it from the thread that calls `read`."""
        if settings.accelerators != self._settings.accelerators:
            self._listener.stop()
            self._listener = EventListener(self._poller, settings.accelerators)
            self._reader = Reader(settings.accelerators)
        self._settings = settings

    def __exit__(self, *_: object) -> None:
        self._listener.stop()
        if self._kernel:
            self._kernel.close()
        self._poller.close()

    def fileno(self) -> int:
        return self._poller.fileno()

    def read(self) -> bool:
        """Remember the faults that were reported, and say whether a scan is due."""
        reports = [(-1, dated(report, time.time())) for report in self._listener.read()]
        if kernel := self._kernel:
            reports += self._reader.read(kernel.news())
            if kernel.overruns > self._overruns:
                reports.append((-1, Rescan("messages were lost")))
                self._overruns = kernel.overruns
        return self._take(reports) | self._probe.read()

    def scan(self) -> Inventory:
        """Scan, and remember what is lost, repaired or counted."""
        source = LiveSource(self._root)
        functions = pci.census(source)
        context = Context(source, functions, self._settings.accelerators, self._memory.recall())
        found = scan.examine(context, self._settings, self._vendors)

        def learnt(memory: Memory) -> Memory:
            if found and not memory.started:
                memory = replace(memory, started=time.time())
            return faults.learn(memory, found, {each.address for each in functions})

        _, memory = self._memory.update(learnt)
        self._report_failure("remember accelerator faults", self._memory.problem)
        inventory = scan.inventory(found, memory, source, self._settings)
        # Without the file, each process would count this boot as a new one.
        if memory.started and not self._memory.problem:
            self._count(inventory, memory.started)
        return inventory

    def follow(self, inventory: Inventory) -> None:
        """Listen to the GPUs that work."""
        gpus = [each for each in inventory.accelerators if each.driver == "nvidia"]
        if gpus and (problem := self._kernel_problem):
            log.warning(f"cannot follow {KERNEL_LOG} for Xid errors: {problem.strerror}")
            self._kernel_problem = None
        self._listener.listen_to(
            [gpu for gpu in gpus if gpu.health in (Health.HEALTHY, Health.DEGRADED)]
        )

    def _take(self, reports: Sequence[tuple[int, VendorReport]]) -> bool:
        # Not `any`, which would leave the later causes unrecorded.
        due = sum(self._is_due(it) for _, it in reports if isinstance(it, Rescan)) > 0
        new = [
            (number, it) for number, it in reports if isinstance(it, AcceleratorFault | NodeFault)
        ]
        marks = [it for _, it in reports if isinstance(it, DeviceMark)]
        if not new and not marks:
            return due

        def extended(memory: Memory) -> Memory:
            last = max([memory.kernel_sequence, *(number for number, _ in new)])
            return replace(memory.adding(it for _, it in new).marking(marks), kernel_sequence=last)

        try:
            before, after = self._memory.update(extended)
        except NodeAgentError as error:
            self._report_failure("remember accelerator faults", error)
            return True
        if replace(before, kernel_sequence=after.kernel_sequence) == after:
            return due
        self._probe.hurry()
        return True

    def _is_due(self, rescan: Rescan) -> bool:
        last = self._last_rescan.get(rescan)
        if due := last is None or time.monotonic() - last > SECONDS_BETWEEN_RESCANS:
            self._last_rescan[rescan] = time.monotonic()
        return due or rescan is nvidia.CHANGED

    def _count(self, inventory: Inventory, boot: float) -> None:
        problem: Exception | None = None
        try:
            with self._memory.locked():
                extend = partial(history.extended, devices=inventory.accelerators, boot=boot)
                history.update(history.file(self._settings, self._root), extend)
        except (NodeAgentError, OSError) as error:
            problem = error
        self._report_failure("count faults across reboots", problem)

    def _report_failure(self, work: str, problem: Exception | None) -> None:
        """Once for each problem. Only root is expected to manage."""
        if problem and self._reported_failures.get(work) != str(problem) and os.geteuid() == 0:
            log.error(f"cannot {work}: {problem}")
        self._reported_failures[work] = str(problem)


def scan_and_remember(
    settings: Settings, root: str = "", also: Subscriber | None = None
) -> Inventory:
    """The daemon's verdict, without a daemon. Only root can read the kernel log and remember."""
    with FaultWatch(settings, root, also) as watch:
        return watch.scan()


def forget(
    settings: Settings,
    addresses: Collection[str],
    *,
    with_history: bool = False,
    root: str = "",
    also: Subscriber | None = None,
) -> list[AcceleratorFault | NodeFault]:
    """Drop the faults of these parts, or of all if none is named, and return them."""
    # What nobody has noticed yet would come back as a new fault.
    scan_and_remember(settings, root, also)
    before, after = (file := MemoryFile(root)).update(lambda memory: memory.forgetting(addresses))
    had: list[AcceleratorFault | NodeFault] = [*before.faults, *before.node_faults]
    if file.problem and (had or os.geteuid() == 0):
        raise file.problem
    if with_history:
        with file.locked():
            history.update(
                history.file(settings, root),
                lambda all_: tuple(
                    it for it in all_ if addresses and it.pci_address not in addresses
                ),
            )
    return [each for each in had if each not in (*after.faults, *after.node_faults)]
