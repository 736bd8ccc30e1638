"""Finds out what is on one device, and who uses it."""

import errno
import os
import re
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from nodeagent.command import ANY_STATUS, CommandError
from nodeagent.disks.discover.devices import (
    holders,
    number_at,
    numbers_above,
    opened_on,
    partitions,
)
from nodeagent.disks.facts import EMPTY, BlockDevice, DiskRecord, Fill, Findings, Signature
from nodeagent.disks.locks import DeviceLocks
from nodeagent.disks.mounts import MountTable
from nodeagent.disks.probe.blank_check import read_contents
from nodeagent.disks.probe.openers import OpenDevices
from nodeagent.disks.probe.past import sign_of_use
from nodeagent.errors import NodeAgentError

BLKID_FOUND_NOTHING = 2
# These have a magic number of three bytes or fewer, or none. libblkid takes one disk of noise in a
# few thousand for an Atari table.
FOUND_BY_CHANCE = {
    *("atari", "ext2", "ext3", "ext4", "ext4dev", "hfs", "hfsplus", "jbd", "minix", "nilfs2"),
    *("jmicron_raid_member", "via_raid_member", "xenix"),
}


class _WipefsReport(Struct):
    signatures: tuple[Signature, ...]


def examine(
    device: BlockDevice,
    record: DiskRecord,
    table: MountTable,
    opened: OpenDevices,
    locks: DeviceLocks,
    *,
    noisy: bool,
) -> Findings:
    """Probe a device. `noisy` says that its unwritten blocks may read as noise."""
    try:
        # Programs go first: one that hangs can be left behind, but a thread would hold up our exit.
        signatures = read_signatures(device, locks)
        contents, uses = locks.attempt(
            lambda: (
                read_contents(device.node, device.size_bytes, whole=noisy or not signatures),
                uses_of(device, table, opened),
            )
        )
        if not signatures and contents.whole not in EMPTY:
            signatures = _second_opinion(device, locks)
        found = Findings(
            signatures,
            contents,
            record,
            _blank_fills(locks.settings.unsigned_data, noisy),
            tuple(partitions(device)),
            tuple(uses),
            read_only=Path(device.sys_path, "ro").read_text().strip() != "0",
        )
        if noisy and contents.whole == Fill.NOISE:
            return replace(_without_chance_signatures(found), doubt=sign_of_use(device))
        if found.encryption and (mapped := opened_on(device)):
            ours = f"held by {Path(mapped.node).name}"
            return replace(found, opened=mapped, uses=tuple(it for it in uses if it != ours))
        if found.filesystem and found.filesystem.uuid == record.format_intent:
            unused = _never_mounted(device, found.filesystem.type, locks)
            return replace(found, never_mounted=unused)
    except (NodeAgentError, OSError, msgspec.DecodeError) as error:
        return Findings(record=record, error=str(error))
    return found


def read_signatures(device: BlockDevice, locks: DeviceLocks) -> tuple[Signature, ...]:
    """Unlike blkid, wipefs lists every signature, even a backup GPT or one with a bad checksum."""
    argv = ["wipefs", "--no-act", "--json", "--output=TYPE,UUID,LABEL,USAGE", device.node]
    report = locks.run(argv, probing=True).stdout
    if not report.strip():
        return ()
    return tuple(dict.fromkeys(msgspec.json.decode(report, type=_WipefsReport).signatures))


def array_uuid_of(device: BlockDevice, locks: DeviceLocks) -> str | None:
    """None unless it is a member of an array that nodeagent made."""
    return Findings(read_signatures(device, locks)).array_uuid


def array_width(member: BlockDevice, locks: DeviceLocks) -> int:
    """How many disks the array that this one belongs to was made of."""
    described = locks.run(["mdadm", "--examine", "--export", member.node], probing=True).stdout
    if width := re.search(r"^MD_DEVICES=(\d+)$", described, re.MULTILINE):
        return int(width[1])
    raise CommandError(f"mdadm did not say how many disks the array on {member.node} has")


def opens_exclusively(device: BlockDevice) -> bool:
    try:
        os.close(os.open(device.node, os.O_RDONLY | os.O_EXCL))
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        return False
    return True


def uses_of(device: BlockDevice, table: MountTable, opened: OpenDevices) -> list[str]:
    uses = [f"mounted at {mount.target}" for mount in table.of(*numbers_above(device))]
    uses += [f"held by {holder}" for holder in holders(device)]
    if uses or opens_exclusively(device):
        return uses or opened.uses(numbers_above(device), readers_too=False)
    if device.number in _swap_numbers():
        return ["active swap"]
    unseen = "claimed by the kernel, perhaps for a mount in another namespace"
    return opened.uses(numbers_above(device), readers_too=True) or [unseen]


def _blank_fills(unsigned_data: str, noisy: bool) -> frozenset[Fill]:
    if unsigned_data == "format":
        return frozenset(Fill)
    return EMPTY | {Fill.NOISE} if noisy else EMPTY


def _without_chance_signatures(found: Findings) -> Findings:
    """Whatever really writes one of these leaves structure around it, and not only noise."""
    real = tuple(it for it in found.signatures if it.type not in FOUND_BY_CHANCE)
    # The kernel may have been taken in as well.
    imagined = not real and any(it.usage == "partition-table" for it in found.signatures)
    return replace(found, signatures=real, partitions=() if imagined else found.partitions)


def _never_mounted(device: BlockDevice, fs_type: str, locks: DeviceLocks) -> bool:
    """Whether nobody can have mounted by hand what a killed run's mkfs left."""
    if fs_type == "ext4":
        summary = locks.run(["dumpe2fs", "-h", device.node], accept=ANY_STATUS, probing=True).stdout
        return bool(re.search(r"^Last mount time: +n/a$", summary, re.MULTILINE))
    argv = ["xfs_db", "-r", "-F", "-c", "sb 0", "-c", "print inprogress", device.node]
    return locks.run(argv, probing=True).stdout.strip() == "inprogress = 1"


def _second_opinion(device: BlockDevice, locks: DeviceLocks) -> tuple[Signature, ...]:
    """A probe that met a read error reports nothing, so nothing is believed only if said twice."""
    argv = ["blkid", "--probe", "--output=value", "--match-tag=TYPE", "--match-tag=PTTYPE"]
    result = locks.run([*argv, device.node], accept=(0, BLKID_FOUND_NOTHING), probing=True)
    if result.returncode == BLKID_FOUND_NOTHING and not result.stdout:
        return ()
    return tuple(map(Signature, result.stdout.split() or ["unnamed"]))


def _swap_numbers() -> set[int | None]:
    swaps = Path("/proc/swaps")
    lines = swaps.read_text().splitlines()[1:] if swaps.exists() else []
    return {number_at(line.split()[0]) for line in lines}
