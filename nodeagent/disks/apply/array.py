"""Brings the disks of a RAID 0 volume to being a running array."""

from uuid import uuid4

import structlog

from nodeagent.disks.apply import mdadm, writes
from nodeagent.disks.apply.run import DiskRun
from nodeagent.disks.codes import Code, RefusalError
from nodeagent.disks.discover.devices import sectors_written
from nodeagent.disks.facts import EMPTY, BlockDevice, Fill, Plan, Step, Survey
from nodeagent.disks.locks import DeviceLocks
from nodeagent.disks.mounts import read_mounts
from nodeagent.disks.probe.blank_check import MIB, fills_from
from nodeagent.disks.probe.examine import read_signatures, uses_of
from nodeagent.disks.probe.openers import OpenDevices

log = structlog.get_logger()


def start_array(survey: Survey, plan: Plan, locks: DeviceLocks, run: DiskRun) -> tuple[Plan, str]:
    """Returns what was done, and the array's UUID."""
    disks = {ssd.block: survey.disks[ssd] for ssd in plan.members}
    members, identities = list(disks), [ssd.identity for ssd in plan.members]
    # Keeping the UUID of an unfinished attempt keeps what that left recognisable throughout.
    uuid = next(filter(None, (disk.array_uuid for disk in disks.values())), str(uuid4()))

    def stop() -> None:
        assert survey.assembly, "the plan stops only an array that is there"
        mdadm.stop(survey.assembly.device, locks)

    def create() -> None:
        if any(
            disk.array_uuid and _is_written(it, mdadm.DATA_OFFSET, plan, locks)
            for it, disk in disks.items()
        ):
            raise RefusalError(Code.ARRAY_INCOMPLETE, "the array has been used, and lacks a member")
        run.ledger.update(*identities, array_intent=uuid, bare_array=False)
        for member, disk in disks.items():
            if disk.contents.whole in (Fill.ZEROS, Fill.DATA):
                # The filesystem of a wiped array may be there, and must not show through.
                writes.zero(member, [(mdadm.DATA_OFFSET, MIB)], locks)
            writes.erase_chance_signatures(member, disk, locks)
        mdadm.create(members, uuid, locks)
        if not run.settings.expect:
            log.warning(
                f"the array was made of the {len(members)} disks that are here, and cannot grow",
                hint="Set disks.expect, so that a late disk is waited for.",
            )

    def clear() -> None:
        """A new array shows whatever lay between the samples of its disks, so make it blank too."""
        array = mdadm.running(members)
        locks.lock(array)
        # What is on an array that an earlier run created may be someone's work since.
        if Step.CREATE_ARRAY in plan.steps or not _is_used(array, plan, locks):
            writes.erase_signatures(array, locks)
            writes.zero_samples(array, locks)

    actions = {
        Step.STOP_ARRAY: stop,
        Step.CREATE_ARRAY: create,
        Step.ASSEMBLE_ARRAY: lambda: mdadm.assemble(members, uuid, locks),
        Step.CLEAR_ARRAY: clear,
    }
    return run.take(plan, actions, survey.volume.target), uuid


def _is_used(array: BlockDevice, plan: Plan, locks: DeviceLocks) -> bool:
    return bool(
        read_signatures(array, locks)
        or sectors_written(array)
        or _is_written(array, 0, plan, locks)
        or locks.attempt(lambda: uses_of(array, read_mounts(), OpenDevices()))
    )


def _is_written(device: BlockDevice, start: int, plan: Plan, locks: DeviceLocks) -> bool:
    """Whether it holds more than blank disks would, whatever disks.unsigned_data says."""
    noisy = all(ssd.unwritten_is_noise for ssd in plan.members)
    blank = EMPTY | {Fill.NOISE} if noisy else EMPTY
    return not locks.attempt(lambda: fills_from(device.node, device.size_bytes, start)) <= blank
