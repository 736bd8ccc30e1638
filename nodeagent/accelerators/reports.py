"""Hands each message of the kernel to the vendor whose driver wrote it."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from nodeagent.accelerators.checks import pcie_errors
from nodeagent.accelerators.memory import AcceleratorFault, NodeFault
from nodeagent.accelerators.vendor import Rescan, VendorReport
from nodeagent.accelerators.vendors import VENDORS
from nodeagent.hardware.kernel_log import KernelMessage
from nodeagent.settings.accelerators import AcceleratorSettings

PATTERNS = {vendor: vendor.kernel_messages for vendor in VENDORS if vendor.kernel_messages}
KERNEL_MESSAGES = "|".join([*PATTERNS.values(), pcie_errors.KERNEL_MESSAGE])
LINES_OF_ONE_REPORT = 3


class Reader:
    def __init__(self, settings: AcceleratorSettings) -> None:
        self._settings = settings
        self._recent = defaultdict[str, deque[str]](lambda: deque(maxlen=LINES_OF_ONE_REPORT))

    def read(self, records: Iterable[KernelMessage]) -> Iterator[tuple[int, VendorReport]]:
        """What the records that hold `KERNEL_MESSAGES` report, each with its sequence number."""
        for sequence, time, message in records:
            if report := self._report(message):
                yield sequence, dated(report, time)

    def _report(self, message: str) -> VendorReport | None:
        for vendor, pattern in PATTERNS.items():
            if re.search(pattern, message):
                self._recent[vendor.name].append(message)
                return vendor.read_message(list(self._recent[vendor.name]), self._settings)
        return Rescan("PCIe")


def dated(report: VendorReport, time: float) -> VendorReport:
    if isinstance(report, AcceleratorFault | NodeFault):
        return replace(report, condition=replace(report.condition, since=time))
    return report
