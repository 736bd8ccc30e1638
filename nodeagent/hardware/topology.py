"""Places accelerators, SSDs and RDMA ports on the PCI tree, and finds which are neighbours."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Literal

from msgspec import Struct

from nodeagent.hardware import pci, rdma
from nodeagent.hardware.locality import Locality, locality
from nodeagent.hardware.source import Source
from nodeagent.model.accelerator import Accelerator, Inventory

# The lowest thing that two devices share.
Via = Literal["PCI switch", "host bridge", "NUMA node", "machine"]


class AttachedSsd(Struct, frozen=True):
    index: int
    device: str
    size_bytes: int | None
    sys_path: str


class PlacedSsd(Struct, frozen=True):
    index: int
    device: str
    size_bytes: int | None
    pci_address: str | None
    numa_node: int | None
    cpus: str | None

    @property
    def name(self) -> str:
        return f"ssd{self.index}"


class NetworkPort(Struct, frozen=True):
    name: str
    """Device and port, as NCCL_IB_HCA takes them: mlx5_0:1."""
    type: str | None
    state: str | None
    physical_state: str | None
    rate: str | None
    pci_address: str | None
    numa_node: int | None
    cpus: str | None


class Nearest(Struct, frozen=True):
    names: tuple[str, ...]
    via: Via


class Neighbours(Struct, frozen=True):
    ssds: Nearest | None
    rdma_ports: Nearest | None


class Topology(Struct, frozen=True):
    accelerators: tuple[Accelerator, ...]
    ssds: tuple[PlacedSsd, ...]
    rdma_ports: tuple[NetworkPort, ...]
    nearest: dict[str, Neighbours]
    """By the PCI address of each accelerator."""


def survey(source: Source, inventory: Inventory, ssds: Sequence[AttachedSsd]) -> Topology:
    ssd_places = {}
    for ssd in ssds:
        at = locality(ssd.sys_path, source)
        placed = PlacedSsd(
            ssd.index, ssd.device, ssd.size_bytes, at.pci_address, at.numa_node, at.cpus
        )
        ssd_places[placed] = at
    port_places = dict(_ports(source))
    nearest = {}
    for accelerator in inventory.accelerators:
        at = locality(f"{pci.DEVICES}/{accelerator.pci_address}", source)
        nearest[accelerator.pci_address] = Neighbours(
            _nearest(at, {ssd.name: place for ssd, place in ssd_places.items()}),
            _nearest(at, {port.name: place for port, place in port_places.items()}),
        )
    return Topology(inventory.accelerators, tuple(ssd_places), tuple(port_places), nearest)


def _ports(source: Source) -> Iterator[tuple[NetworkPort, Locality]]:
    for port in rdma.ports(source):
        at = locality(port.adapter, source)
        gbps = port.gbps(source)
        placed = NetworkPort(
            name=port.name,
            type=port.type,
            state=port.state(source),
            physical_state=port.physical_state(source),
            rate=None if gbps is None else f"{gbps:g} Gb/s",
            pci_address=at.pci_address,
            numa_node=at.numa_node,
            cpus=at.cpus,
        )
        yield placed, at


def _nearest(origin: Locality, others: Mapping[str, Locality]) -> Nearest | None:
    if not others:
        return None
    closeness = {name: _closeness(origin, place) for name, place in others.items()}
    same_node, shared_bridges = best = max(closeness.values())
    via: Via = "NUMA node" if same_node else "machine"
    if shared_bridges:
        via = "PCI switch" if shared_bridges > 1 else "host bridge"
    return Nearest(tuple(name for name, found in closeness.items() if found == best), via)


def _closeness(one: Locality, other: Locality) -> tuple[bool, int]:
    """Whether two devices are on one NUMA node, and how many bridges they share."""
    if None not in (one.numa_node, other.numa_node) and one.numa_node != other.numa_node:
        return False, 0  # A hypervisor may hang every device from one made-up bridge.
    pairs = zip(one.bridges, other.bridges, strict=False)
    same_node = one.numa_node is not None and one.numa_node == other.numa_node
    return same_node, len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
