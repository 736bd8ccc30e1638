"""Locks and probes all that the plan for one volume depends on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from nodeagent.disks.discover.devices import assemblies_of, encryption_of, opened_on
from nodeagent.disks.facts import (
    BlockDevice,
    DiskRecord,
    Findings,
    MountPointState,
    Signature,
    Ssd,
    Survey,
    Volume,
)
from nodeagent.disks.locks import DeviceLocks
from nodeagent.disks.mounts import MountTable, read_mounts
from nodeagent.disks.ownership import Places
from nodeagent.disks.probe.blank_check import read_contents
from nodeagent.disks.probe.examine import array_width, examine, read_signatures
from nodeagent.disks.probe.mount_point import link_state, mount_point_state
from nodeagent.disks.probe.openers import OpenDevices
from nodeagent.disks.report import DISK_ERRORS, reason_for


@dataclass(frozen=True)
class Surveyor:
    records: Mapping[str, DiskRecord]
    places: Places
    table: MountTable
    """As it was when the run began."""
    opened: OpenDevices = field(default_factory=OpenDevices)

    def survey(self, volume: Volume, locks: DeviceLocks, *, thorough: bool) -> Survey:
        """The disks stay locked. Unless `thorough`, one that is linked already is not read."""
        try:
            if volume.use == "block":
                return self._raw(volume, locks, thorough)
            return self._mounted(volume, self.table, locks) or self._unmounted(volume, locks)
        except DISK_ERRORS as error:
            return Survey(volume, failure=reason_for(error))

    def examine_layer(self, layer: BlockDevice, record: DiskRecord, locks: DeviceLocks) -> Findings:
        """Probe an array or an encrypted volume, which may have been opened since the run began."""
        locks.lock(layer)
        return examine(layer, record, read_mounts(), OpenDevices(), locks, noisy=False)

    def _examine(self, ssd: Ssd, table: MountTable, locks: DeviceLocks) -> Findings:
        record, noisy = self.records[ssd.identity], ssd.unwritten_is_noise
        return examine(ssd.block, record, table, self.opened, locks, noisy=noisy)

    def _raw(self, volume: Volume, locks: DeviceLocks, thorough: bool) -> Survey:
        (ssd,) = volume.ssds
        record = self.records[ssd.identity]
        if not record.raw_uuid:  # A disk that is raw already is its user's to lock.
            locks.lock(ssd.block)
        point = link_state(Path(volume.link(record.raw_uuid or "<uuid>")), ssd.block.number)
        # A name by UUID must change when the data goes, so there the contents always matter.
        if record.raw_uuid and point.in_place and not thorough and not volume.by_uuid_folder:
            return Survey(volume, point, {ssd: Findings(record=record)})
        table = self.table if record.raw_uuid else read_mounts()
        return Survey(volume, point, {ssd: self._examine(ssd, table, locks)})

    def _mounted(self, volume: Volume, table: MountTable, locks: DeviceLocks) -> Survey | None:
        if not (mount := table.at(volume.target)):
            return None

        def shows(device: BlockDevice) -> bool:
            return (opened_on(device) or device).number == mount.number

        under = [ssd for ssd in volume.ssds if shows(ssd.block)]
        assemblies = assemblies_of(ssd.block for ssd in volume.ssds) if volume.layer else []
        assembly = next((it for it in assemblies if shows(it.device)), None)
        if assembly:
            under = [ssd for ssd in volume.ssds if ssd.device in assembly.members]
        point = self._point(volume, [mount.number] if under else [], table, locks)
        if not point.in_place:
            return None
        if mapped := opened_on(assembly.device if assembly else under[0].block):
            point = replace(point, encryption=encryption_of(mapped))
        known = self.records[under[0].identity].content_uuid
        if known and not (assembly or mapped or point.needs_by_uuid):
            signatures: tuple[Signature, ...] = (Signature(mount.fs_type, known),)
        else:
            signatures = read_signatures(under[0].block, locks)
        if assembly and not any(signature.is_our_array for signature in signatures):
            return None
        disks = {ssd: Findings(signatures, record=self.records[ssd.identity]) for ssd in under}
        if not known and not assembly:  # Only its stamp can tell whose filesystem it is.
            device = under[0].block
            ends = locks.attempt(lambda: read_contents(device.node, device.size_bytes, whole=False))
            disks = {ssd: replace(it, contents=ends) for ssd, it in disks.items()}
        return Survey(volume, point, disks, assembly)

    def _unmounted(self, volume: Volume, locks: DeviceLocks) -> Survey:
        locks.lock(*(ssd.block for ssd in volume.ssds))
        # Whoever held the lock may have been a killed run's `mount`.
        table = read_mounts()
        if mounted := self._mounted(volume, table, locks):
            return mounted
        disks = {ssd: self._examine(ssd, table, locks) for ssd in volume.ssds}
        members: list[Ssd] = [ssd for ssd in disks if volume.layer and disks[ssd].array_uuid]
        return Survey(
            volume,
            self._point(volume, [], table, locks),
            disks,
            next(iter(assemblies_of(ssd.block for ssd in members)), None),
            array_width(members[0].block, locks) if members else None,
        )

    def _point(
        self, volume: Volume, devices: list[int], table: MountTable, locks: DeviceLocks
    ) -> MountPointState:
        places, settings = self.places, locks.settings
        return locks.attempt(lambda: mount_point_state(volume, devices, table, places, settings))
