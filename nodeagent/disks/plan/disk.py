"""Decides what to do with one disk, or with the running array, from what was found on it."""

from msgspec.structs import replace

from nodeagent.disks.codes import Code
from nodeagent.disks.facts import (
    MEMBER_SIGNATURE,
    REUSABLE,
    Fill,
    Findings,
    MountPointState,
    Plan,
    Signature,
    Step,
)
from nodeagent.model.condition import Condition

LOST_SUPERBLOCK = (
    "Copy the disk elsewhere, then repair it from a backup superblock, with `e2fsck -b` or "
    "xfs_repair. Use `nodeagent wipe-ssds` on it only if nobody needs the data."
)


def plan_filesystem(
    disk: Findings, point: MountPointState, *, adopt: bool = False, encrypt: str = "off"
) -> Plan:
    """Plan the way to a mounted filesystem or, with encryption, to the open volume for one."""
    if point.in_place:
        refusals = _why_other_encryption(point.encryption or "off", encrypt)
        refusals = refusals or (_why_foreign(disk) if disk.filesystem and not adopt else ())
        return Plan(refusals=refusals) if refusals else _plan_mounted(point)
    refusals = why_unusable(disk) + why_reserved(disk) + why_covered(point)
    steps: tuple[Step, ...]
    first = Step.FORMAT if encrypt == "off" else Step.ENCRYPT
    if disk.encryption == "ephemeral" and not disk.opened:
        steps = (Step.CLEAR_EXPIRED, first)  # Its key ended with the boot that made it.
    elif disk.encryption:
        refusals += _why_other_encryption(disk.encryption, encrypt)
        steps = _unlocking_steps(disk)
    elif not disk.filesystem:
        refusals += why_not_blank(disk)
        steps = (first,)
    elif disk.filesystem.uuid == disk.record.format_intent and disk.never_mounted:
        refusals += _why_other_encryption("off", encrypt)
        steps = (Step.FINISH_FORMAT,)
    else:
        refusals += _why_other_encryption("off", encrypt)
        refusals = refusals or (() if adopt else _why_foreign(disk))
        steps = (Step.CHECK,)
    if refusals:
        return Plan(refusals=refusals)
    if encrypt == "off":
        return Plan((*steps, *mounting_steps(point)))
    return Plan(steps + (Step.CLEAR_VOLUME,) * (Step.ENCRYPT in steps), encrypted=True)


def plan_raw(disk: Findings, point: MountPointState) -> Plan:
    if disk.conflict:
        return Plan((Step.UNLINK,) if point.in_place else (), (disk.conflict,))
    refusals = why_covered(point)
    if not disk.record.raw_uuid:
        refusals += why_unusable(disk) + why_not_blank(disk)
        return Plan(refusals=refusals) if refusals else Plan((Step.RESERVE, Step.LINK))
    refusals += _why_erasing(disk)
    if refusals or point.in_place:
        return Plan(refusals=refusals)
    # A new name tells the provisioner that the old volume's data is gone.
    wiped = disk.record.raw_held_data and disk.is_empty
    return Plan((Step.RESERVE, Step.LINK) if wiped else (Step.LINK,))


def mounting_steps(point: MountPointState) -> tuple[Step, ...]:
    return Step.MOUNT, Step.SET_PERMISSIONS, *((Step.BIND_BY_UUID,) if point.needs_by_uuid else ())


def is_blank(disk: Findings) -> bool:
    """Whether it holds nobody's data. It may still be reserved."""
    contents, record, stamp = disk.contents, disk.record, disk.contents.stamp
    if disk.signatures or disk.error or record.used:
        return False
    if Fill.DATA in disk.blank_fills:
        return True
    intended = stamp and stamp.uuid == record.format_intent
    if stamp and stamp.stage == "started" and intended:
        return True  # All that it holds is what a mkfs of ours left before it was killed.
    # A stamp that mkfs got past is the trace of a filesystem.
    if stamp and stamp.stage != "stamped" and not intended:
        return False
    return contents.whole in disk.blank_fills


def why_unusable(disk: Findings) -> tuple[Condition, ...]:
    """What rules out any use of a disk, whatever it holds."""
    reasons = [disk.conflict] if disk.conflict else [*_why_erasing(disk)]
    reasons += [Condition(Code.IN_USE, f"it is {use}") for use in disk.uses]
    if disk.error:
        reasons.append(Condition(Code.UNREADABLE, f"it could not be read: {disk.error}"))
    if disk.read_only:
        reasons.append(Condition(Code.READ_ONLY, "it is read-only"))
    if disk.partitions:
        names = ", ".join(disk.partitions)
        reasons.append(Condition(Code.PARTITIONED, f"it has partitions: {names}"))
    return tuple(reasons)


def why_not_blank(disk: Findings) -> tuple[Condition, ...]:
    if disk.signatures:
        return tuple(_explain(it, alone=len(disk.signatures) == 1) for it in disk.signatures)
    record = disk.record
    # Each of these is a reason of its own, and says all.
    if disk.error or record.raw_uuid or record.erasing or is_blank(disk):
        return ()
    if is_blank(replace(disk, record=replace(record, used=False))):
        message = "it looks blank, but an earlier run found it in use"
        return () if disk.uses else (Condition(Code.USED_BEFORE, message),)
    if disk.doubt:
        message = f"it reads as noise, which may be ciphertext, as {disk.doubt}"
        return (Condition(Code.UNSIGNED_DATA, message),)
    stamp = disk.contents.stamp
    if expected := disk.record.content_uuid or (stamp and stamp.uuid):
        message = f"expected {expected} on it, but found data with no signature"
        return (Condition(Code.UNSIGNED_DATA, message, remedy=LOST_SUPERBLOCK),)
    message = "it holds data of no known kind (see disks.unsigned_data)"
    return (Condition(Code.UNSIGNED_DATA, message),)


def why_reserved(disk: Findings) -> tuple[Condition, ...]:
    message = "it was handed out as a raw disk, so it is never formatted or mounted"
    return (Condition(Code.RESERVED_RAW, message),) if disk.record.raw_uuid else ()


def why_covered(point: MountPointState) -> tuple[Condition, ...]:
    return (Condition(Code.TARGET_OCCUPIED, point.obstacle),) if point.obstacle else ()


def _plan_mounted(point: MountPointState) -> Plan:
    if point.read_only:
        return Plan(refusals=(Condition(Code.READ_ONLY, "its filesystem has turned read-only"),))
    needed = {
        Step.RESTRICT: point.needs_restricting,
        Step.SET_PERMISSIONS: point.needs_permissions,
        Step.BIND_BY_UUID: point.needs_by_uuid,
    }
    return Plan(tuple(step for step in needed if needed[step]))


def _unlocking_steps(disk: Findings) -> tuple[Step, ...]:
    # Clearing a new volume erases the stamp under it, so a stale intent alone clears nothing.
    stamp = disk.contents.stamp
    unfinished = bool(stamp and stamp.uuid == disk.record.format_intent == disk.content_uuid)
    return (Step.UNLOCK,) * (not disk.opened) + (Step.CLEAR_VOLUME,) * unfinished


def _why_foreign(disk: Findings) -> tuple[Condition, ...]:
    record, found = disk.record, disk.signatures[0]
    # Release 0.1.0 noted that it had mounted a disk's filesystem, but not which.
    unnamed = record.had_filesystem and not record.content_uuid
    if disk.shows_our_work or unnamed or found.uuid in (record.content_uuid, record.format_intent):
        return ()
    message = f"it holds an {found.type} filesystem that nodeagent did not make ({found.uuid})"
    return (Condition(Code.FOREIGN_FILESYSTEM, message),)


def _why_other_encryption(found: str, wanted: str) -> tuple[Condition, ...]:
    message = f'it was set up with disks.encrypt = "{found}", which is now "{wanted}"'
    return () if found == wanted else (Condition(Code.ENCRYPTION_DIFFERS, message),)


def _why_erasing(disk: Findings) -> tuple[Condition, ...]:
    message = "its erase was interrupted, so some of its data may still be there"
    return (Condition(Code.ERASE_UNFINISHED, message),) if disk.record.erasing else ()


def _explain(signature: Signature, *, alone: bool) -> Condition:
    if signature.is_our_array:
        return Condition(Code.HAS_FILESYSTEM, "it is a member of the array that disks.raid0 made")
    if signature.encryption:
        return Condition(Code.HAS_FILESYSTEM, "it holds an encrypted filesystem of its own")
    if signature.type == MEMBER_SIGNATURE:
        name = signature.label or signature.uuid
        return Condition(Code.FOREIGN_ARRAY, f"it is a member of someone else's RAID array, {name}")
    if signature.usage == "partition-table":
        return Condition(Code.PARTITIONED, f"it has a {signature.type} partition table")
    if signature.type in REUSABLE and alone:
        return Condition(Code.HAS_FILESYSTEM, f"it holds an {signature.type} filesystem of its own")
    company = "" if alone else " among others"
    return Condition(Code.FOREIGN_SIGNATURE, f"it holds a signature of {signature.type}{company}")
