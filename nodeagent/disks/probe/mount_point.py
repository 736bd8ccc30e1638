"""What is at the path where a volume belongs."""

import os
import stat
from collections.abc import Collection
from pathlib import Path

from nodeagent.disks.discover.devices import number_at
from nodeagent.disks.facts import MountPointState, Volume
from nodeagent.disks.mounts import MountTable
from nodeagent.disks.ownership import Places
from nodeagent.settings.disks import DiskSettings

AS_MKFS_LEAVES_IT = (0, 0, 0o755)
MOUNT_FLAGS = {"nosuid", "nodev"}


def mount_point_state(
    volume: Volume,
    devices: Collection[int],
    table: MountTable,
    places: Places,
    settings: DiskSettings,
) -> MountPointState:
    """`devices` are the numbers of those that may rightly be mounted there."""
    target, folder = volume.target, volume.by_uuid_folder
    mount = table.at(target)
    if not mount or not places.owns(mount, devices):
        return MountPointState(obstacle=obstacle_at(target, table), needs_by_uuid=bool(folder))
    if mount.is_covered():
        return MountPointState(obstacle=f"{target} is hidden by a mount on a folder above it")
    bound = folder and any(places.owns(other, devices) for other in table.under(folder))
    return MountPointState(
        in_place=True,
        fs_type=mount.fs_type,
        read_only=mount.read_only,
        needs_restricting=not mount.flags.issuperset(
            settings.safeguards(mount.fs_type) & MOUNT_FLAGS
        ),
        needs_permissions=needs_permissions(target, settings),
        needs_by_uuid=bool(folder and not bound),
    )


def link_state(link: Path, device: int) -> MountPointState:
    if number_at(link) == device:
        return MountPointState(in_place=True)
    if not link.exists():
        return MountPointState()
    found = (
        f"already leads to {link.resolve()}" if link.is_symlink() else "exists and is not a link"
    )
    return MountPointState(obstacle=f"{link} {found}")


def obstacle_at(target: str, table: MountTable) -> str | None:
    """What a mount there would cover."""
    path = Path(target)
    if mount := table.at(target):
        return f"{target} already has {mount.source} mounted on it"
    if not os.path.lexists(path):
        return None
    if path.is_symlink() or not path.is_dir():
        return f"{target} is not a directory"
    if entry := next(path.iterdir(), None):
        return f"{target} already holds files, such as {entry.name}"
    return None


def needs_permissions(target: str, settings: DiskSettings) -> bool:
    """The default is only for a new filesystem. What was set is enforced on any."""
    found = Path(target).stat()
    current = (found.st_uid, found.st_gid, stat.S_IMODE(found.st_mode))
    if settings.enforces_permissions:
        return current != settings.permissions()
    is_new = (entry.name == "lost+found" for entry in Path(target).iterdir())
    return current == AS_MKFS_LEAVES_IT and all(is_new)
