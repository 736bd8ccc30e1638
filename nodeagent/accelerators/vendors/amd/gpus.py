"""AMD GPUs, as the kernel's compute driver (KFD) describes them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from nodeagent.accelerators import bus
from nodeagent.accelerators.vendor import Context, Found
from nodeagent.accelerators.vendors.amd import ras
from nodeagent.hardware import pci
from nodeagent.hardware.source import Source
from nodeagent.model.accelerator import Accelerator, Interconnect, Partition

PCI_VENDOR = "1002"
DRIVER = "amdgpu"
NODES = "/sys/class/kfd/kfd/topology/nodes"
# A display card counts only if KFD lists it. Cards of these classes have no other use.
COMPUTE_CLASSES = ("0302", "0380", "1200")
XGMI_LINK = 11
VIDEO_MEMORY_HEAPS = (1, 2)
# The targets of the graphics in Ryzen processors.
INTEGRATED = re.compile(r"gfx(902|909|90c|103[3567]|1103|115\d)")
MODELS = {
    "738c": "AMD Instinct MI100",
    "7408": "AMD Instinct MI250X",
    "740c": "AMD Instinct MI250X/MI250",
    "740f": "AMD Instinct MI210",
    "74a0": "AMD Instinct MI300A",
    "74a1": "AMD Instinct MI300X",
    "74a2": "AMD Instinct MI308X",
    "74a5": "AMD Instinct MI325X",
}


class KfdNode(NamedTuple):
    """A whole GPU, or one partition of it."""

    number: int
    runtime_index: int
    properties: Mapping[str, int]

    @property
    def address(self) -> str:
        # Partitions of one GPU differ in the three function bits, which are dropped here.
        domain, location = self.properties.get("domain", 0), self.properties["location_id"]
        return f"{domain:04x}:{location >> 8 & 0xFF:02x}:{location >> 3 & 0x1F:02x}.0"


def find(context: Context) -> list[Found]:
    source, nodes_at = context.source, defaultdict(list)
    for node in _gpu_nodes(source):
        if "location_id" in node.properties:
            nodes_at[node.address].append(node)
    addresses = {node.number: address for address, nodes in nodes_at.items() for node in nodes}
    listed = [
        Found(
            bus.if_given(source, _describe(source, nodes, addresses)),
            {"amd_ras": ras.check(source, address, context.marks(address))},
        )
        for address, nodes in nodes_at.items()
    ]
    return [*listed, *map(Found, _unlisted(context, {pci.slot(address) for address in nodes_at}))]


def _unlisted(context: Context, listed_slots: set[str]) -> Iterator[Accelerator]:
    source = context.source
    # KFD refuses to describe a GPU, even its address, to a cgroup that may not open it.
    hidden = any(source.was_denied(f"{NODES}/{n}/properties") for n in source.numbered(NODES))
    for function in context.functions:
        if function.vendor != PCI_VENDOR or pci.slot(function.address) in listed_slots:
            continue
        gpu = bus.accelerator(source, function, "GPU", "amd", MODELS.get(function.device or ""))
        counts = function.pci_class in COMPUTE_CLASSES or (hidden and gpu.driver == DRIVER)
        if counts and not pci.is_virtual(source, function):
            cause = bus.NO_PERMISSION if hidden else bus.NOT_SEEN
            yield gpu.with_conditions(bus.binding_conditions(gpu.driver, DRIVER) or [cause])


def _properties(source: Source, folder: str) -> dict[str, int]:
    text = source.text(f"{folder}/properties") or ""
    pairs = re.findall(r"^(\w+) (\d{1,20})\s*$", text, re.MULTILINE | re.ASCII)
    return {key: int(value) for key, value in pairs}


def _children(source: Source, folder: str) -> list[dict[str, int]]:
    return [_properties(source, f"{folder}/{number}") for number in source.numbered(folder)]


def _gpu_nodes(source: Source) -> Iterator[KfdNode]:
    """In KFD's order, which ROCm counts in. Both skip a node that this process may not read."""
    index = 0
    for number in source.numbered(NODES):
        properties = _properties(source, f"{NODES}/{number}")
        if properties.get("simd_count", properties.get("gfx_target_version")):
            yield KfdNode(number, index, properties)
            index += 1


def _describe(
    source: Source, nodes: Sequence[KfdNode], addresses: Mapping[int, str]
) -> Accelerator:
    first = nodes[0]
    device_id = first.properties.get("device_id")
    function = pci.Function(
        first.address, PCI_VENDOR, f"{device_id:04x}" if device_id else None, None
    )
    named = source.matching(f"{function.path}/product_name", r"[ -~]+")
    parts = [_partition(source, node) for node in nodes]
    whole = len(parts) == 1
    target = _target(first.properties.get("gfx_target_version"))
    hive = first.properties.get("hive_id")
    return replace(
        bus.accelerator(source, function, "GPU", "amd", named or MODELS.get(function.device or "")),
        uuid=parts[0].uuid,
        driver=DRIVER,
        driver_version=source.matching("/sys/module/amdgpu/version", r"[\w.-]+"),
        memory_bytes=source.number(f"{function.path}/mem_info_vram_total")
        or (parts[0].memory_bytes if whole else None),
        compute_capability=target,
        runtime_index=first.runtime_index if whole else None,
        device_files=tuple(file for part in parts for file in part.device_files),
        partitions=() if whole else tuple(parts),
        links=_links(source, first, addresses),
        fabric=f"{hive:016x}" if hive else None,
        integrated=bool(INTEGRATED.fullmatch(target or "")),
    )


def _partition(source: Source, node: KfdNode) -> Partition:
    unique_id, minor = node.properties.get("unique_id"), node.properties.get("drm_render_minor")
    banks = _children(source, f"{NODES}/{node.number}/mem_banks")
    video = [bank for bank in banks if bank.get("heap_type") in VIDEO_MEMORY_HEAPS]
    return Partition(
        "partition",
        uuid=f"GPU-{unique_id:016x}" if unique_id else None,
        memory_bytes=sum(bank.get("size_in_bytes", 0) for bank in video) or None,
        runtime_index=node.runtime_index,
        device_files=(f"/dev/dri/renderD{minor}",) if minor else (),
    )


def _target(version: int | None) -> str | None:
    """90402 is gfx942, and 90010 is gfx90a."""
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}" if version else None


def _links(source: Source, node: KfdNode, addresses: Mapping[int, str]) -> tuple[Interconnect, ...]:
    links = _children(source, f"{NODES}/{node.number}/io_links")
    ends = [link.get("node_to", -1) for link in links if link.get("type") == XGMI_LINK]
    peers = {addresses[end] for end in ends if end in addresses} - {node.address}
    return tuple(
        Interconnect("XGMI", "accelerator", peer, 1) for peer in sorted(peers, key=pci.order)
    )
