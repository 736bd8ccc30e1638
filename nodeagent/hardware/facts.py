"""Gathers the versions, counts and rates that machines of one kind should share.

They go into the node's record, where each change costs a write. So nothing here is a serial
number, or varies with load as the width of an idle PCIe link does.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache

import psutil

from nodeagent.hardware import pci, pcie, rdma
from nodeagent.hardware.source import Source
from nodeagent.model.accelerator import Accelerator, Inventory

MACHINE = "machine"
"""The product's name and its CPU cores. With MAIN_ACCELERATOR, it gives the kind of a node."""
MAIN_ACCELERATOR = "accelerator"
ACCELERATOR_COUNT = "accelerator.count"
MIXED = " x "
LONGEST_TEXT = 100

Reading = tuple[str, object]
"""A fact's name, and its value on one device, or None if that is unknown."""


def gather(source: Source, inventory: Inventory) -> dict[str, str]:
    """Return each fact by name. Devices that disagree are counted, as in "7 x 400, 1 x 200"."""
    readings = (
        *_of_host(source),
        *_of_accelerators(source, inventory.accelerators),
        *_of_adapters(source),
        *_of_ssds(source),
    )
    values = defaultdict(list)
    for name, value in readings:
        if value is not None:
            values[name[:LONGEST_TEXT]].append(str(value)[:LONGEST_TEXT])
    return {name: _summary(values[name]) for name in sorted(values)}


def _summary(values: Iterable[str]) -> str:
    counts = Counter(sorted(values)).most_common()
    if len(counts) == 1:
        return counts[0][0]
    return ", ".join(f"{count}{MIXED}{value}" for value, count in counts)


def machine_type(source: Source) -> str:
    return f"{source.text('/sys/class/dmi/id/product_name') or 'unnamed'}, {_cores()} cores"


def _of_host(source: Source) -> Iterator[Reading]:
    yield MACHINE, machine_type(source)
    yield "kernel", source.text("/proc/sys/kernel/osrelease")


@cache
def _cores() -> int | None:
    """Count the cores, since some clouds give all their machine types one product name."""
    return psutil.cpu_count(logical=False)


def _of_accelerators(source: Source, found: Iterable[Accelerator]) -> Iterator[Reading]:
    accelerators = [each for each in found if not each.integrated]
    yield ACCELERATOR_COUNT, len(accelerators)
    if models := sorted(each.model or each.type for each in accelerators):
        yield MAIN_ACCELERATOR, max(models, key=models.count)
    for each in accelerators:
        lanes = pcie.width(source, each.pci_address).possible
        yield "accelerator.model", each.model
        yield "accelerator.driver", each.driver_version
        yield "accelerator.vbios", _vbios(source, each)
        yield "accelerator.pcie_lanes", lanes
        if each.usable:  # One that has failed may not report its links.
            yield "accelerator.links", sum(link.count for link in each.links)


def _vbios(source: Source, accelerator: Accelerator) -> str | None:
    address = accelerator.pci_address
    information = source.text(f"/proc/driver/nvidia/gpus/{address}/information") or ""
    # The driver prints question marks for a GPU that it has not yet opened.
    nvidia = re.search(r"^Video BIOS:\s*([\w.]+)$", information, re.MULTILINE)
    return nvidia[1].upper() if nvidia else source.text(f"{pci.DEVICES}/{address}/vbios_version")


def _of_adapters(source: Source) -> Iterator[Reading]:
    ports = list(rdma.ports(source))
    yield "port.count", len(ports)
    # A port that is down reports a rate that it never ran at.
    active = [port for port in ports if port.state(source) == "ACTIVE"]
    yield "port.active", len(active)
    for gbps in filter(None, (port.gbps(source) for port in active)):
        yield "port.rate", f"{gbps:g} Gb/s"
    for device in dict.fromkeys(port.device for port in ports):
        folder = f"{rdma.DEVICES}/{device}"
        yield _firmware("adapter", source, f"{folder}/board_id", f"{folder}/fw_ver")


def _of_ssds(source: Source) -> Iterator[Reading]:
    for name in source.names("/sys/class/nvme"):
        folder = f"/sys/class/nvme/{name}"
        if source.text(f"{folder}/transport") in ("pcie", None):
            yield _firmware("ssd", source, f"{folder}/model", f"{folder}/firmware_rev")
    for name in source.names("/sys/block", "sd"):
        folder = f"/sys/block/{name}"
        if source.number(f"{folder}/removable") != 1:
            yield _firmware("ssd", source, f"{folder}/device/model", f"{folder}/device/rev")


def _firmware(part: str, source: Source, model_file: str, version_file: str) -> Reading:
    """Read a version, under a name for each model: a vendor fits whichever is in stock."""
    model = source.text(model_file)
    return f"{part}.firmware{f' ({model})' if model else ''}", source.text(version_file)
