"""Makes the lines of Slurm's gres.conf for this machine's accelerators."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from nodeagent.accelerators.offer import offer
from nodeagent.accelerators.units import Unit
from nodeagent.errors import NodeAgentError
from nodeagent.model.accelerator import Accelerator, Inventory
from nodeagent.model.device import Device
from nodeagent.settings.accelerators import AcceleratorSettings

HEADER = "# Written by nodeagent, which replaces this file when the accelerators change.\n"
# Without a flag Slurm sets every vendor's mask, and ROCm then applies two, one after the other.
MASK_FLAGS = {"nvidia": "nvidia_gpu_env", "amd": "amd_gpu_env", "intel": "intel_gpu_env"}
NOT_FOR_JOBS = {"excluded", "mig_without_instances", "reserved"}


class Socket(NamedTuple):
    cpus: frozenset[int]
    """The kernel's numbers."""
    cores: range
    """Slurm's numbers, which count through one socket after another."""


def unusable(inventory: Inventory, settings: AcceleratorSettings) -> list[Accelerator]:
    """Return the accelerators that Slurm would hand out, and that a job could not use."""
    listed = {device.pci_address for device in _installed(inventory, settings)}
    return [it for it in inventory.accelerators if it.pci_address in listed and not it.usable]


def read_sockets() -> list[Socket]:
    packages = defaultdict(set)
    for siblings in Path("/sys/devices/system/cpu").glob("cpu*/topology/thread_siblings_list"):
        package = siblings.with_name("physical_package_id").read_text()
        packages[package].add(_parse_cpu_list(siblings.read_text()))
    sockets: list[Socket] = []
    for cores in sorted(packages.values(), key=lambda cores: min(map(min, cores))):
        first = sockets[-1].cores.stop if sockets else 0
        sockets.append(Socket(frozenset().union(*cores), range(first, first + len(cores))))
    return sockets


def gres_conf(
    inventory: Inventory, settings: AcceleratorSettings, sockets: Sequence[Socket]
) -> str:
    devices = _installed(inventory, settings)
    counts = Counter(":".join(filter(None, (_name(each), _type(each)))) for each in devices)
    lines = []
    if counts:
        gres = ",".join(f"{kind}:{count}" for kind, count in counts.items())
        lines.append(f"# This node's line in slurm.conf needs Gres={gres}")
    for device, unit in devices.items():
        peers = [other for other in devices if other.type == device.type]
        fields = _fields(device, unit, peers, sockets)
        lines.append(" ".join(f"{key}={value}" for key, value in fields if value))
    return HEADER + "".join(f"{line}\n" for line in lines)


def check_replaceable(path: Path) -> None:
    if path.exists() and (text := path.read_bytes()) and not text.startswith(HEADER.encode()):
        raise NodeAgentError(
            f"{path} was not written by nodeagent, so it is left as it is",
            hint="Set publish.slurm_file to another file, and Include that one from gres.conf.",
        )


def _installed(inventory: Inventory, settings: AcceleratorSettings) -> dict[Device, Unit]:
    """Return the devices to list, failed or not.

    Slurm masks a device by its place in the file, so leaving one out would shift the others.
    It also sets each job's mask itself, so ours play no part.
    """
    apart = replace(inventory, accelerators=tuple(map(_as_installed, inventory.accelerators)))
    by_files: dict[tuple[str, ...], tuple[Device, Unit]] = {}
    offered = offer(apart, settings, environ={})
    for device, unit in zip(offered.devices, offered.units, strict=True):
        if not unit.device_files:
            raise NodeAgentError(
                f"Slurm needs the device file of {device.pci_address}, and its driver names none",
                hint="`nodeagent doctor` checks the driver.",
            )
        by_files.setdefault(unit.device_files, (device, unit))
    return dict(by_files.values())


def _as_installed(accelerator: Accelerator) -> Accelerator:
    """Return it without its faults, and with each MIG instance as a device for a job."""
    parts = (replace(part, kind="partition") for part in accelerator.partitions)
    accelerator = replace(accelerator, partitions=tuple(parts))
    if accelerator.device_files and not any(it.code in NOT_FOR_JOBS for it in accelerator.reasons):
        return replace(accelerator, health="healthy", reasons=())
    return accelerator


def _fields(
    device: Device, unit: Unit, peers: Sequence[Device], sockets: Sequence[Socket]
) -> Iterator[tuple[str, str | None]]:
    one_file = len(unit.device_files) == 1
    yield "Name", _name(device)
    yield "Type", _type(device)
    yield "File" if one_file else "MultipleFiles", ",".join(unit.device_files)
    yield "Cores", _cores(unit.accelerator, sockets)
    if one_file and any(peer.links for peer in peers):
        counts = {link.ordinal: link.count for link in device.links} | {device.ordinal: -1}
        yield "Links", ",".join(str(counts.get(peer.ordinal, 0)) for peer in peers)
    if device.type == "GPU":
        yield "Flags", MASK_FLAGS.get(unit.accelerator.vendor)


def _name(device: Device) -> str:
    return device.type.lower()


def _type(device: Device) -> str:
    """The model, spelt as Slurm's own detection would, less what would end the field."""
    return re.sub(r"[^a-z0-9.+-]+", "_", (device.model or "").lower()).strip("_")


def _cores(device: Accelerator, sockets: Sequence[Socket]) -> str | None:
    """Return the cores of the nearest sockets, whole, or None if any socket will do."""
    near = _parse_cpu_list(device.cpus or "")
    chosen = [socket.cores for socket in sockets if socket.cpus & near]
    if len(chosen) == len(sockets):
        return None
    return ",".join(f"{cores[0]}-{cores[-1]}" for cores in chosen)


def _parse_cpu_list(text: str) -> frozenset[int]:
    spans = re.findall(r"(\d+)(?:-(\d+))?", text)
    return frozenset(n for low, high in spans for n in range(int(low), int(high or low) + 1))
