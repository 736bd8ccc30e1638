"""A scratch filesystem that is short of space or of inodes."""

import os
from collections.abc import Container, Iterator
from contextlib import suppress

from nodeagent.disks.status import Storage
from nodeagent.model.condition import Condition, Health

# XFS refuses writes while it still shows a little room.
FULL_BYTES = 64 * 2**20
FULL_PERCENT = 1
# Or a filesystem that hovers at the limit would come and go in the events.
PERCENT_TO_RECOVER = 1
REMEDY = "Delete what is no longer needed there."


def judge(storage: Storage, least_percent: float, were_low: Container[str]) -> Iterator[Condition]:
    for target in storage.scratch_dirs:
        with suppress(OSError):  # A filesystem that has failed is reported as such.
            margin = PERCENT_TO_RECOVER if least_percent and target in were_low else 0
            yield from _judge(target, os.statvfs(target), least_percent, margin)


def _judge(
    target: str, usage: os.statvfs_result, least_percent: float, margin: float
) -> Iterator[Condition]:
    space = 100 * usage.f_bavail / usage.f_blocks if usage.f_blocks else 100
    inodes = 100 * usage.f_favail / usage.f_files if usage.f_files else 100
    if not inodes or (space < FULL_PERCENT and usage.f_bavail * usage.f_frsize < FULL_BYTES):
        message = "the filesystem is full" if inodes else "the filesystem has no inodes left"
        yield Condition("disk_full", message, Health.UNHEALTHY, target, remedy=REMEDY)
    elif min(space, inodes) < least_percent + margin:
        message = f"the filesystem is almost out of {'space' if space <= inodes else 'inodes'}"
        yield Condition("disk_almost_full", message, Health.DEGRADED, target, remedy=REMEDY)
