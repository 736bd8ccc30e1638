"""I/O errors and shut-down filesystems on our own SSDs. A network disk's are not our concern."""

import re
from collections.abc import Iterator
from pathlib import PurePath

from msgspec.structs import replace

from nodeagent.disks.status import Storage
from nodeagent.hardware.source import Source
from nodeagent.health.checks.log_rules import LogRule
from nodeagent.model.condition import Condition, Health

# Another disk had the name until now.
ATTACHED = (r"sd \S+ \[(\w+)\] Attached SCSI disk", r"nvme (nvme\d+): pci function")
# A disk that lacks a command to discard or to zero fails it too, and the kernel copes.
NOT_OPTIONAL = r"(?!.*(?:DISCARD|WRITE_ZEROES|WRITE_SAME))"
FAILURES = "I/O|critical medium|critical target|timeout|protection|device offline"

DAMAGED = Condition(
    "filesystem_damaged",
    "ext4 has found damage in the filesystem",
    Health.UNHEALTHY,
    remedy="Look at the kernel log. `nodeagent unmount-ssds` and then `mount-ssds` "
    "check the filesystem and mount it again.",
)

LOG_RULES = (
    LogRule(
        "disk_errors",
        (
            rf"(?:\w+: )?(?:{FAILURES}) error, dev (\w+), sector {NOT_OPTIONAL}",
            r"Buffer I/O error on dev(?:ice)? (\w+),",
            r"md/raid0\S* Disk failure on (\w+) detected",
            r"nvme (nvme\d+): (?:Disabling device after reset|Removing after probe) failure",
        ),
        Condition(
            "disk_io_error",
            "the kernel reports that a read or write has failed",
            Health.UNHEALTHY,
            remedy="Look at the kernel log, and have the disk replaced. "
            "If the cause was a passing one, run `nodeagent clear-faults`.",
        ),
        ATTACHED,
    ),
    LogRule(
        "disk_errors",
        (r"nvme (nvme\d+): (?:I/O .* timeout, reset controller|controller is down; will reset)",),
        Condition(
            "disk_reset",
            "its controller stopped answering, and was reset",
            Health.DEGRADED,
            remedy="Have the disk replaced if it recurs. `nodeagent clear-faults` clears this.",
        ),
        ATTACHED,
    ),
    LogRule(
        "disk_errors",
        (r"XFS \(([\w-]+)\): .*(?:Shutting down filesystem|has been shut down due to log error)",),
        Condition(
            "filesystem_shut_down",
            "XFS has shut down after an error",
            Health.UNHEALTHY,
            remedy="Look at the kernel log. `nodeagent unmount-ssds` and then `mount-ssds` "
            "check the filesystem and mount it again.",
        ),
        (r"XFS \(([\w-]+)\): Ending (?:clean mount|recovery)", *ATTACHED),
    ),
    LogRule(
        "disk_errors",
        (r"EXT4-fs error \(device ([\w-]+)\)",),
        DAMAGED,
        (r"EXT4-fs \(([\w-]+)\): mounted filesystem", *ATTACHED),
    ),
)


def subjects(storage: Storage, source: Source) -> Iterator[tuple[str, str]]:
    """Each name that the kernel may use for one of our disks, with ours for it."""
    for disk in storage.disks:
        if not (name := PurePath(storage.devices.get(disk.index, "")).name):
            continue
        yield name, disk.name
        if nvme := re.fullmatch(r"nvme(\d+)(n\d+)", name):
            yield f"nvme{nvme[1]}", disk.name
            yield f"nvme{nvme[1]}c{nvme[1]}{nvme[2]}", disk.name  # Its path, under multipath.
        if disk.role != "block":  # What is built on a raw disk may span other disks too.
            for array in source.names(f"/sys/block/{name}/holders"):
                yield array, disk.target
                yield from ((it, disk.target) for it in source.names(f"/sys/block/{array}/holders"))


def judge(storage: Storage, source: Source) -> Iterator[Condition]:
    """ext4 counts its errors in the superblock, until a check. Any user can read that."""
    for name, subject in subjects(storage, source):
        if source.number(f"/sys/fs/ext4/{name}/errors_count"):
            yield replace(DAMAGED, subject=subject)
