"""What a vendor's code is given, and what it provides."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from nodeagent.accelerators.checks.results import Finding, Mark, Marks
from nodeagent.accelerators.memory import AcceleratorFault, Memory, NodeFault
from nodeagent.accelerators.units import Unit
from nodeagent.hardware import pci
from nodeagent.hardware.source import Source
from nodeagent.model.accelerator import Accelerator
from nodeagent.model.condition import Condition
from nodeagent.settings.accelerators import AcceleratorSettings
from nodeagent.settings.health import CheckName


class Context(NamedTuple):
    source: Source
    functions: Sequence[pci.Function]
    settings: AcceleratorSettings
    memory: Memory

    def marks(self, address: str) -> Marks:
        return self.memory.marks.get(address, {})


class Found(NamedTuple):
    accelerator: Accelerator
    """Its reasons are those that no setting waives: it is lost, say, or has no driver."""
    checks: Mapping[CheckName, Iterable[Finding]] = {}
    """Generators, so that a check which is turned off reads nothing."""
    revise: Callable[[Condition], Condition | None] | None = None
    """What is left of a fault from the log's backlog. None while the driver gives no answers."""


class DeviceMark(NamedTuple):
    pci_address: str
    mark: Mark


class Rescan(NamedTuple):
    """A message that proves nothing, but after which a scan may find something."""

    cause: str
    """Repeats of one cause bring no flood of scans."""


VendorReport = AcceleratorFault | NodeFault | DeviceMark | Rescan
DeviceVariables = dict[str, str]


class Vendor(NamedTuple):
    """In each function, `present` is all of the vendor's units and `chosen` is those offered."""

    name: str
    find: Callable[[Context], list[Found]]
    mask: Callable[[Sequence[Unit], Sequence[Unit]], DeviceVariables]
    """From `chosen` and `present`, the variables that leave exactly the former visible."""
    filters: Callable[[Sequence[Unit], Mapping[str, str]], Iterable[tuple[str, list[Unit]]]] = (
        lambda present, environ: ()
    )
    """Each variable of an environment that hides devices, with the units that it leaves."""
    limit: Callable[[Sequence[Unit]], tuple[str, list[Unit]]] | None = None
    """Why one process cannot use all of some units, and those that it can."""
    objections: Callable[[Sequence[Unit], Sequence[Unit]], Iterable[Condition]] = (
        lambda chosen, present: ()
    )
    """Why no mask can give a job `chosen` out of `present`."""
    kernel_messages: str | None = None
    """A pattern that is found in each message of its driver that matters."""
    read_message: Callable[[Sequence[str], AcceleratorSettings], VendorReport | None] = (
        lambda recent, settings: Rescan("driver")
    )
    """What the last of its recent messages reports."""
