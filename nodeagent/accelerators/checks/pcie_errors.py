"""Uncorrectable errors on an accelerator's PCIe link, which either end of it may count."""

from collections.abc import Iterator

from nodeagent.accelerators.checks.results import Finding, Marks, error_counter
from nodeagent.hardware import pcie
from nodeagent.hardware.source import Source
from nodeagent.model.condition import Condition, Health

KERNEL_MESSAGE = r"PCIe Bus Error: severity=Uncorrect"

RESEAT = "Reboot. If the errors return, have the card reseated or replaced."
FATAL = Condition("pcie_fatal", "a fatal error on its PCIe link", Health.UNHEALTHY, remedy=RESEAT)
EARLIER = Condition(
    "pcie_fatal_earlier",
    "its PCIe link had a fatal error in this boot",
    Health.DEGRADED,
    remedy=RESEAT,
)
NONFATAL = Condition(
    "pcie_nonfatal", "an uncorrectable error on its PCIe link", Health.DEGRADED, remedy=RESEAT
)


def check(source: Source, address: str, marks: Marks) -> Iterator[Finding]:
    for end in pcie.path_to(source, address)[:2]:
        fatal, nonfatal = pcie.errors(source, end, "fatal"), pcie.errors(source, end, "nonfatal")
        yield from error_counter(marks, f"{end} fatal", fatal, risen=FATAL, at_first=EARLIER)
        # Probing the bus at boot often leaves a few unsupported requests on the count.
        yield from error_counter(marks, f"{end} nonfatal", nonfatal, risen=NONFATAL, at_first=None)
