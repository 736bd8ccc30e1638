"""What a scan finds. The fields of an `Accelerator` are the JSON of `nodeagent scan`."""

from collections.abc import Iterable
from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

# From best to worst.
Health = Literal["healthy", "unknown", "degraded", "unavailable", "unhealthy"]
HEALTH_STATES: tuple[Health, ...] = get_args(Health)


class Finding(Struct, frozen=True):
    """Why an accelerator is not plainly healthy. Programs may rely on the code."""

    health: Health
    code: str
    message: str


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
    health: Health = "healthy"
    reasons: tuple[Finding, ...] = ()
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

    @property
    def usable(self) -> bool:
        return self.health not in ("unavailable", "unhealthy")

    def with_findings(self, findings: Iterable[Finding]) -> "Accelerator":
        """Add reasons, one for each code. The worst of all decides the health."""
        by_code = {finding.code: finding for finding in (*self.reasons, *findings)}
        reasons = sorted(by_code.values(), key=lambda found: -HEALTH_STATES.index(found.health))
        return replace(
            self, reasons=tuple(reasons), health=reasons[0].health if reasons else "healthy"
        )


class Inventory(Struct, frozen=True):
    accelerators: tuple[Accelerator, ...] = ()
    """In PCI order."""
