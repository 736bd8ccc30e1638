"""Finds the disks that the system runs from, also through partitions, md, LVM and dm-crypt."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from nodeagent.disks.discover.devices import number_at, numbers_above
from nodeagent.disks.facts import PRIVATE_FOLDER, BlockDevice
from nodeagent.disks.mounts import MountTable, read_mounts

SYSTEM_MOUNTS = ("/", "/boot", "/boot/efi", "/efi", "/usr", "/var")


def system_disks(devices: Iterable[BlockDevice]) -> set[BlockDevice]:
    numbers = set(_system_numbers(read_mounts()))
    with contextlib.suppress(OSError):  # In a pod, only process 1 has the host's mounts.
        numbers.update(_system_numbers(read_mounts(1)))
    for pool in _btrfs_pools():
        if pool & numbers:
            numbers |= pool
    return {device for device in devices if numbers_above(device) & numbers}


def _system_numbers(table: MountTable) -> Iterator[int]:
    for mount in filter(None, map(table.at, SYSTEM_MOUNTS)):
        if not mount.root.startswith(f"/{PRIVATE_FOLDER}/"):
            # btrfs gives its mounts made-up numbers, so the source counts too.
            yield from filter(None, (mount.number, number_at(mount.source)))


def _btrfs_pools() -> Iterator[set[int]]:
    """The devices of each mounted btrfs, of which the mount table names only one."""
    for pool in Path("/sys/fs/btrfs").glob("*/devices"):
        numbers = (file.read_bytes().split(b":") for file in pool.glob("*/dev"))
        yield {os.makedev(int(major), int(minor)) for major, minor in numbers}
