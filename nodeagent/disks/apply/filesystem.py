"""Brings one device to being a mounted filesystem, or an open encrypted volume for one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from uuid import uuid4

from nodeagent.disks.apply import cryptsetup, mkfs, mount_points, writes
from nodeagent.disks.apply.run import DiskRun
from nodeagent.disks.binds import scratch
from nodeagent.disks.facts import BlockDevice, DiskRecord, Findings, Plan, Seen, Step, Volume
from nodeagent.disks.locks import DeviceLocks

LastStep = Callable[[Volume, str | None, DeviceLocks], None]
"""Gives a mounted filesystem the further name that its layout asks for."""


@dataclass(frozen=True)
class Filesystem:
    volume: Volume
    device: BlockDevice
    identity: str
    disk: Findings
    plan: Plan
    locks: DeviceLocks
    run: DiskRun
    mounted_type: str | None = None

    def carry_out(self, bind_by_uuid: LastStep) -> Plan:
        actions = {
            Step.CLEAR_EXPIRED: self._clear_expired,
            Step.ENCRYPT: self._encrypt,
            Step.UNLOCK: lambda: cryptsetup.unlock(self.device, str(self.uuid), self.locks),
            Step.CLEAR_VOLUME: self._clear_volume,
            Step.FORMAT: self._format,
            Step.FINISH_FORMAT: self._format,
            Step.CHECK: self._check,
            Step.MOUNT: self._mount,
            Step.RESTRICT: lambda: mkfs.restrict(self.fs_type, self.volume.target, self.locks),
            Step.SET_PERMISSIONS: self._set_permissions,
            Step.BIND_BY_UUID: lambda: bind_by_uuid(self.volume, self.uuid, self.locks),
        }
        done = self.run.take(self.plan, actions, self.volume.target)
        if not done.refusals and Step.MOUNT not in done.steps:
            self._end_intent()  # It is an open volume, or was mounted already.
        return done

    @property
    def fs_type(self) -> str:
        kept = None if self._is_new else self.disk.filesystem
        return self.mounted_type or (kept.type if kept else self.run.settings.fs_type)

    @cached_property
    def uuid(self) -> str | None:
        # Keeping the UUID of an unfinished attempt keeps what that left recognisable throughout.
        return self._unfinished or (str(uuid4()) if self._is_new else self.disk.content_uuid)

    @property
    def _is_new(self) -> bool:
        return not {Step.FORMAT, Step.FINISH_FORMAT, Step.ENCRYPT}.isdisjoint(self.plan.steps)

    @property
    def _unfinished(self) -> str | None:
        """The intent's UUID, if the disk shows that work on it began."""
        if Step.CLEAR_EXPIRED in self.plan.steps:
            return None
        intent, stamp = self.disk.record.format_intent, self.disk.contents.stamp
        return intent if intent == (self.disk.content_uuid or (stamp and stamp.uuid)) else None

    def _clear_expired(self) -> None:
        writes.zero_samples(self.device, self.locks)
        old = self.run.ledger[self.identity]
        self.run.ledger.put(
            {self.identity: DiskRecord(old.index, Seen.BLANK, bare_array=old.bare_array)}
        )

    def _format(self) -> None:
        self._begin()
        mkfs.make(self.device.node, str(self.uuid), self.locks)

    def _encrypt(self) -> None:
        self._begin()
        cryptsetup.create(self.device, str(self.uuid), self.locks)

    def _clear_volume(self) -> None:
        """A new volume decrypts the disk to noise, so make it blank."""
        writes.zero_samples(cryptsetup.opened(self.device), self.locks)

    def _begin(self) -> None:
        device, locks, uuid = self.device, self.locks, str(self.uuid)
        self.run.ledger.update(self.identity, format_intent=uuid)
        locks.will_write(device)
        writes.erase_chance_signatures(device, self.disk, locks)
        if self.run.settings.discard and not self._unfinished:
            locks.run(["blkdiscard", device.node])
        writes.stamp(device, uuid, locks, again=bool(self._unfinished))

    def _check(self) -> None:
        self.locks.will_write(self.device)
        mkfs.check(self.device.node, self.fs_type, self.locks)

    def _mount(self) -> None:
        # From here on the filesystem may hold someone's data, so nothing may reformat it.
        if self._is_new or self._unfinished:
            writes.finish_stamp(self.device, str(self.uuid), self.locks)
        self._end_intent()
        mount_points.prepare(self.volume.target)
        source = scratch.for_jobs(self.device.node, self.fs_type, self.locks)
        scratch.mount(source, self.volume.target, new=self._is_new)

    def _end_intent(self) -> None:
        known = {"content_uuid": self.uuid} if self.uuid else {}
        self.run.ledger.update(
            self.identity,
            seen=Seen.DATA,
            fingerprint=None,
            format_intent=None,
            had_filesystem=True,
            **known,
        )

    def _set_permissions(self) -> None:
        target, settings = self.volume.target, self.run.settings
        self.locks.attempt(lambda: mount_points.set_permissions(target, settings))
