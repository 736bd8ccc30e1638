"""What the disks that `mount-ssds` set up in this boot are like now. Needs no root."""

from typing import Literal

from msgspec import Struct


class Reason(Struct, frozen=True):
    code: str
    message: str


class DiskStatus(Struct, frozen=True):
    index: int
    role: str
    target: str
    state: Literal["ready", "refused", "missing", "unmounted", "read-only"]
    size_bytes: int | None


class Storage(Struct, frozen=True):
    disks: tuple[DiskStatus, ...] = ()
    scratch_dirs: tuple[str, ...] = ()
    """The mount points that a job can write to."""
    reasons: tuple[Reason, ...] = ()
    """Why the storage is not as planned."""


def storage_status() -> Storage:
    return Storage()
