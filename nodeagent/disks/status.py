"""Compares the storage that the settings want with what is there now. Needs no root."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from nodeagent.disks import layout, placements
from nodeagent.disks.codes import REMEDIES, Code, StorageCode
from nodeagent.disks.discover.devices import number_at
from nodeagent.disks.ledger import LEDGER_FILE
from nodeagent.disks.mounts import MountTable, read_mounts
from nodeagent.disks.ownership import Places
from nodeagent.disks.placements import UNRECORDED_FILE, Placements
from nodeagent.disks.report import DiskResult
from nodeagent.errors import NodeAgentError
from nodeagent.model.condition import Condition
from nodeagent.model.disk import Disk
from nodeagent.settings import Settings

ALL_DISKS = "disks"
MOUNT_AGAIN = "Run `nodeagent mount-ssds`."
STATE_REMEDIES = {
    "refused": "Run `nodeagent mount-ssds` again. It gives every reason, and its remedy.",
    "unmounted": MOUNT_AGAIN,
    "missing": "Look at the kernel log. If it is gone for good, "
    "run `nodeagent forget-ssds {index}`.",
    "read-only": "Look at the kernel log. `nodeagent unmount-ssds` and then `mount-ssds` "
    "check the filesystem and mount it again.",
}
# A node that has any of these was meant to have its disks set up.
EXPLICIT_SETTINGS = ("expect", "block", "raid0", "spec", "ephemeral", "bind", "match", "key_file")


class Storage(Struct, frozen=True):
    disks: tuple[Disk, ...] = ()
    scratch_dirs: tuple[str, ...] = ()
    """The mount points that a job can write to."""
    reasons: tuple[Condition, ...] = ()
    """Why the storage is not as wanted."""
    devices: Mapping[int, str] = {}
    """The kernel's device, such as /dev/nvme0n1, behind each disk that is present, by index."""


def storage_status(settings: Settings) -> Storage:
    try:
        recorded = placements.load()
    except NodeAgentError as error:
        unknown = Condition(
            StorageCode.UNKNOWN, error.message, subject=ALL_DISKS, remedy=MOUNT_AGAIN
        )
        return Storage(reasons=(unknown,))
    placed, table = recorded or Placements(), read_mounts()
    places = layout.places(settings.disks, [layout.mount_root(settings.disks), *placed.roots])
    states = {disk: placements.state_of(disk, table, places) for disk in placed.disks}
    disks = tuple(Disk(it.index, it.role, it.target, states[it], it.size_bytes) for it in states)
    # An array is only as good as its worst member. A disk that was refused is no member.
    broken = {disk.target for disk in disks if disk.state not in ("ready", "refused")}
    ready = (disk.target for disk in disks if disk.state == "ready" and disk.role != "block")
    scratch_dirs = tuple(target for target in dict.fromkeys(ready) if target not in broken)

    reasons = [*placed.reasons, *(_why(it, now) for it, now in states.items() if now != "ready")]
    if settings.disks.enabled:
        reasons += map(_gone, sorted({*placed.missing} - {disk.index for disk in disks}))
        reasons[:0] = _about_the_run(recorded, settings, table, places)
        if scratch_dirs:
            named = {reason.subject or reason.message.partition(": ")[0] for reason in reasons}
            wanted = {
                *(it.path for it in placed.directories),
                *layout.directories_to_bind(settings.disks),
            }
            lost = _lost_binds(wanted, scratch_dirs, table, places)
            reasons += [reason for reason in lost if reason.subject not in named]
    return Storage(
        disks,
        scratch_dirs,
        tuple(
            replace(
                reason, subject=reason.subject or ALL_DISKS, remedy=reason.remedy or MOUNT_AGAIN
            )
            for reason in reasons
        ),
        {disk.index: os.path.realpath(disk.path) for disk in states if number_at(disk.path)},
    )


def _why(disk: DiskResult, state: str) -> Condition:
    cause = f": {disk.reasons[0].message}" if state == "refused" else ""
    code, message = StorageCode(f"disk_{state.replace('-', '_')}"), f"{disk.name} is {state}{cause}"
    return Condition(
        code, message, subject=disk.name, remedy=STATE_REMEDIES[state].format(index=disk.index)
    )


def _gone(index: int) -> Condition:
    name, remedy = f"ssd{index}", STATE_REMEDIES["missing"].format(index=index)
    return Condition(StorageCode.DISK_MISSING, f"{name} is missing", subject=name, remedy=remedy)


def _about_the_run(
    recorded: Placements | None, settings: Settings, table: MountTable, places: Places
) -> Iterator[Condition]:
    wanted = settings.disks
    ours = (mount for mount in table.mounts if places.owns(mount, [mount.number]))
    ran_before = os.path.exists(Path(settings.node.state_dir, LEDGER_FILE))  # noqa: PTH110
    if os.path.lexists(UNRECORDED_FILE):
        message = f"mount-ssds failed, and could not write to {UNRECORDED_FILE.parent}"
        yield Condition(StorageCode.FAILED, message, remedy=f"Make room there. {MOUNT_AGAIN}")
    elif recorded and recorded.failure:
        yield recorded.failure
    elif recorded:
        if (
            recorded.found is not None
            and recorded.found < (wanted.expect or 0)
            and not recorded.reasons
        ):
            message = f"expected {wanted.expect} local SSDs, but mount-ssds found {recorded.found}"
            yield Condition(Code.TOO_FEW_DISKS, message, remedy=REMEDIES[Code.TOO_FEW_DISKS])
    elif explicit := [f"disks.{name}" for name in EXPLICIT_SETTINGS if getattr(wanted, name)]:
        message = f"mount-ssds has not finished in this boot, though {explicit[0]} is set"
        remedy = "Run `nodeagent mount-ssds`, or enable nodeagent-ssds.service."
        yield Condition(StorageCode.NOT_SET_UP, message, remedy=remedy)
    elif ran_before and any(ours):
        message = "local SSDs are mounted, but mount-ssds has not finished or could not say so"
        yield Condition(StorageCode.UNKNOWN, message, remedy=MOUNT_AGAIN)


def _lost_binds(
    wanted: set[str], scratch_dirs: tuple[str, ...], table: MountTable, places: Places
) -> Iterator[Condition]:
    devices = [mount.number for mount in map(table.at, scratch_dirs) if mount]
    for path in sorted(wanted):
        mount = table.at(path)
        if not mount or not places.owns(mount, devices):
            message = f"{path} is not bound onto the SSDs"
            remedy = f"Stop what uses it. {MOUNT_AGAIN}"
            yield Condition(StorageCode.DIRECTORY_UNBOUND, message, subject=path, remedy=remedy)
