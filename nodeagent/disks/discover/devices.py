"""The machine's whole disks and the links that name them, from sysfs and /dev alone."""

import contextlib
import os
import stat
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import pyudev

from nodeagent.disks.facts import LUKS_LABELS, Assembly, BlockDevice

BY_ID = Path("/dev/disk/by-id")
LINK_FOLDERS = (
    BY_ID,
    Path("/dev/disk/azure/local/by-index"),
    Path("/dev/disk/azure/local/by-serial"),
)
SYSFS_SECTOR = 512
# These are built on other disks, or on memory.
VIRTUAL_PREFIXES = ("dm-", "md", "ram", "zram")


@cache
def _udev() -> pyudev.Context:
    """The one udev context, as making one runs ldconfig. It remembers nothing of any device."""
    return pyudev.Context()


def whole_disks(*, nameless_loops: bool = False) -> list[BlockDevice]:
    links = _links_by_number()
    disks = []
    for device in _udev().list_devices(subsystem="block", DEVTYPE="disk"):
        if device.device_number and not device.sys_name.startswith(VIRTUAL_PREFIXES):
            disk = _describe(device, tuple(links[device.device_number]))
            if nameless_loops or disk.links or disk.model or not device.sys_name.startswith("loop"):
                disks.append(disk)
    return disks


def drives_are_starting() -> bool:
    """Whether the kernel has found an NVMe drive whose disks are yet to appear."""
    controllers = _udev().list_devices(subsystem="nvme")
    return any(
        it.attributes.get("state") in (b"new", b"connecting", b"resetting") for it in controllers
    )


def device_named(kernel_name: str) -> BlockDevice:
    return _describe(pyudev.Devices.from_name(_udev(), "block", kernel_name), ())


def device_at(path: str) -> BlockDevice | None:
    if (number := number_at(path)) is not None:
        with contextlib.suppress(pyudev.DeviceNotFoundError):
            found = pyudev.Devices.from_device_number(_udev(), "block", number)
            return _describe(found, ())
    return None


def partitions(device: BlockDevice) -> list[str]:
    disk = Path(device.sys_path)
    # The kernel names a partition after its disk, which spares a look at every attribute.
    named = (name for name in _entries(disk) if name.startswith(disk.name))
    return [name for name in named if (disk / name / "partition").exists()]


def holders(device: BlockDevice) -> list[str]:
    """The kernel names of what is built on this disk, such as md127 or dm-0."""
    return _entries(Path(device.sys_path, "holders"))


def numbers_above(device: BlockDevice) -> set[int]:
    """The device numbers of this disk, its partitions, and all that is built on them."""
    numbers = {device.number}
    for name in (*partitions(device), *holders(device)):
        with contextlib.suppress(pyudev.DeviceNotFoundError):  # It has just been removed.
            numbers |= numbers_above(device_named(name))
    return numbers


def assemblies_of(devices: Iterable[BlockDevice]) -> list[Assembly]:
    """The md devices that hold these disks. A leftover of an older array gets one of its own."""
    names = {name for device in devices for name in holders(device) if name.startswith("md")}
    assemblies = []
    for array in map(device_named, sorted(names)):
        members = _entries(Path(array.sys_path, "slaves"))
        assemblies.append(Assembly(array, frozenset(f"/dev/{name}" for name in members)))
    return assemblies


def opened_on(device: BlockDevice) -> BlockDevice | None:
    """The open encrypted volume of ours on this disk or array, if there is one."""
    mapped = (device_named(name) for name in holders(device) if name.startswith("dm-"))
    return next(filter(encryption_of, mapped), None)


def mapping_name(device: BlockDevice) -> str:
    return os.fsdecode(Path(device.sys_path, "dm/name").read_bytes()).strip()


def encryption_of(mapped: BlockDevice) -> str | None:
    """The value of disks.encrypt under which we opened this device, if we did."""
    label = mapping_name(mapped).rpartition("_")[0]
    return next((mode for mode, ours in LUKS_LABELS.items() if ours == label), None)


def sectors_written(device: BlockDevice) -> int:
    """What the kernel has counted since the device appeared."""
    return int(Path(device.sys_path, "stat").read_bytes().split()[6])


def number_at(path: str | Path) -> int | None:
    """The number of the block device that a path leads to, if it leads to one."""
    try:
        found = Path(path).stat()
    except OSError:
        return None
    return found.st_rdev if stat.S_ISBLK(found.st_mode) else None


def _entries(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))  # noqa: PTH208
    except FileNotFoundError:  # The disk was unplugged.
        return []


def _links_by_number() -> defaultdict[int | None, list[str]]:
    # udev's own list is missing in a container, so the folders are read instead.
    links: defaultdict[int | None, list[str]] = defaultdict(list)
    for folder in LINK_FOLDERS:
        for link in sorted(folder.glob("*")):
            links[number_at(link)].append(str(link))
    return links


def _describe(device: pyudev.Device, links: tuple[str, ...]) -> BlockDevice:
    def attribute(name: str) -> str:
        return str((device.attributes.get(name) or b"").decode(errors="replace").strip())

    serial = attribute("device/serial") or attribute("serial")
    serial = serial or device.properties.get("ID_SERIAL_SHORT")
    namespace = int(attribute("nsid") or 0) or None
    if serial and namespace not in (None, 1):
        serial += f"_{namespace}"
    return BlockDevice(
        node=device.device_node,
        number=device.device_number,
        sys_path=device.sys_path,
        size_bytes=int(attribute("size") or 0) * SYSFS_SECTOR,
        links=links,
        model=attribute("device/model") or device.properties.get("ID_MODEL"),
        serial=serial,
        namespace=namespace,
    )
