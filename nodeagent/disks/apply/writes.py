"""The few writes to a disk that no program makes for us: stamps, and zeros."""

import os
from collections.abc import Iterable
from pathlib import Path

from nodeagent.disks.facts import BlockDevice, Fill, Findings
from nodeagent.disks.locks import DeviceLocks
from nodeagent.disks.probe.blank_check import (
    BLOCK,
    EDGE,
    FINISHED_STAMP,
    INTENT_STAMP,
    Sample,
    middle_samples,
    stamp_block,
)


def stamp(device: BlockDevice, uuid: str, locks: DeviceLocks, *, again: bool) -> None:
    """On a second try the leftovers of the first are there, so mkfs must count as started."""
    block = stamp_block(INTENT_STAMP, uuid)
    put(device, [(device.size_bytes - EDGE, block), (0, bytes(BLOCK) if again else block)], locks)


def finish_stamp(device: BlockDevice, uuid: str, locks: DeviceLocks) -> None:
    """After this, not even an intent that comes back from a backup can lead to a format."""
    offset = device.size_bytes - EDGE

    def is_still_there() -> bool:
        with Path(device.node).open("rb", buffering=0) as disk:
            os.posix_fadvise(disk.fileno(), offset, EDGE, os.POSIX_FADV_DONTNEED)
            os.posix_fadvise(disk.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
            return os.pread(disk.fileno(), BLOCK, offset) == stamp_block(INTENT_STAMP, uuid)

    # While the block holds our stamp, the filesystem keeps nothing in it.
    if locks.attempt(is_still_there):
        put(device, [(offset, stamp_block(FINISHED_STAMP, uuid))], locks)


def erase_signatures(device: BlockDevice, locks: DeviceLocks) -> None:
    locks.will_write(device)
    locks.run(["wipefs", "--all", device.node])


def erase_chance_signatures(device: BlockDevice, disk: Findings, locks: DeviceLocks) -> None:
    """Bytes of noise that pass for a signature would later be found beside the real one."""
    if disk.contents.whole == Fill.NOISE:
        erase_signatures(device, locks)


def zero_samples(device: BlockDevice, locks: DeviceLocks) -> None:
    """Make a disk blank by itself, with no help from saved state."""
    size = device.size_bytes
    edge = min(size, EDGE)
    zero(device, [*middle_samples(size), (size - edge, edge), (0, edge)], locks)


def zero(device: BlockDevice, places: Iterable[Sample], locks: DeviceLocks) -> None:
    put(device, ((offset, bytes(length)) for offset, length in places), locks)


def put(device: BlockDevice, blocks: Iterable[tuple[int, bytes]], locks: DeviceLocks) -> None:
    def write() -> None:
        with Path(device.node).open("r+b") as disk:
            for offset, block in blocks:
                disk.seek(offset)
                disk.write(block)
            disk.flush()
            os.fdatasync(disk.fileno())

    locks.will_write(device)
    locks.attempt(write)
