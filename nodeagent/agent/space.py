"""How full the local SSDs are. That changes all the time, so it is never advertised."""

from contextlib import suppress

import psutil
from msgspec import Struct

from nodeagent.disks.status import Storage


class DiskSpace(Struct, frozen=True):
    target: str
    size_bytes: int
    used_bytes: int
    available_bytes: int


def measure_space(storage: Storage) -> list[DiskSpace]:
    spaces = []
    for target in storage.scratch_dirs:
        with suppress(OSError):  # The next look at the storage reports a filesystem that failed.
            usage = psutil.disk_usage(target)
            spaces.append(DiskSpace(target, usage.total, usage.used, usage.free))
    return spaces
