"""What a scan finds. The fields of an `Accelerator` are the JSON of `nodeagent scan`."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from nodeagent.model.condition import Condition, Health, severity, worst


class Partition(Struct, frozen=True):
    """A part of an accelerator that frameworks take for a device of its own."""

    kind: Literal["mig", "partition", "core"]
    uuid: str | None = None
    model: str | None = None
    memory_bytes: int | None = None
    runtime_index: int | None = None
    device_files: tuple[str, ...] = ()
    gpu_instance: int | None = None
    compute_instance: int | None = None


class Interconnect(Struct, frozen=True):
    """The working links of one type from an accelerator to one place."""

    type: Literal["NVLink", "XGMI"]
    to: Literal["accelerator", "switch", "cpu"]
    pci_address: str | None
    """The peer, if it is an accelerator."""
    count: int


class Accelerator(Struct, frozen=True, kw_only=True):
    type: str
    vendor: str
    model: str | None = None
    pci_address: str
    uuid: str | None = None
    numa_node: int | None = None
    health: Health = Health.HEALTHY
    reasons: tuple[Condition, ...] = ()
    pci_id: str | None = None
    cpus: str | None = None
    """The nearest logical CPUs, as a list such as 0-23,48-71."""
    driver: str | None = None
    driver_version: str | None = None
    memory_bytes: int | None = None
    compute_capability: str | None = None
    runtime_index: int | None = None
    """The number that the vendor's mask variable knows it by."""
    device_files: tuple[str, ...] = ()
    partitions: tuple[Partition, ...] = ()
    links: tuple[Interconnect, ...] = ()
    fabric: str | None = None
    """Shared by the accelerators of one NVLink domain or XGMI hive."""
    integrated: bool = False
    """The graphics of a CPU, which are offered only on a machine with no other GPU."""

    @property
    def usable(self) -> bool:
        return self.health not in (Health.UNAVAILABLE, Health.UNHEALTHY)

    def with_conditions(self, conditions: Iterable[Condition]) -> "Accelerator":
        """Add reasons, one for each code. The worst comes first, and decides the health."""
        by_code = {condition.code: condition for condition in (*self.reasons, *conditions)}
        reasons = sorted(by_code.values(), key=severity, reverse=True)
        return replace(self, reasons=tuple(reasons), health=worst(reasons))


class Inventory(Struct, frozen=True):
    accelerators: tuple[Accelerator, ...] = ()
    """In PCI order."""
    conditions: tuple[Condition, ...] = ()
    """Of what serves them all, such as an NVSwitch. Each has its subject."""
