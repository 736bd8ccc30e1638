"""Carries out the plan for one volume: its array, its encryption, and then its use."""

from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from nodeagent.disks.apply import cryptsetup, mdadm
from nodeagent.disks.apply.array import start_array
from nodeagent.disks.apply.filesystem import Filesystem, LastStep
from nodeagent.disks.apply.raw import link_raw
from nodeagent.disks.apply.run import DiskRun
from nodeagent.disks.facts import BlockDevice, Findings, Plan, Seen, Step, Survey, layer_identity
from nodeagent.disks.locks import DeviceLocks
from nodeagent.disks.plan.disk import mounting_steps, plan_filesystem
from nodeagent.disks.plan.history import with_history
from nodeagent.disks.probe.survey import Surveyor
from nodeagent.disks.report import DISK_ERRORS, reason_for


class Applied(Struct, frozen=True):
    done: Plan
    target: str
    fs_type: str | None = None


@dataclass(frozen=True)
class VolumeBuilder:
    """Builds one volume from its disks up. Each layer is planned for once it is there."""

    survey: Survey
    surveyor: Surveyor
    locks: DeviceLocks
    run: DiskRun
    last: LastStep

    def apply(self, plan: Plan) -> Applied:
        volume = self.survey.volume
        if not plan.members:
            return Applied(plan, volume.link("<uuid>") if volume.use == "block" else volume.target)
        try:
            if volume.use == "block":
                return Applied(*link_raw(self.survey, plan, self.run))
            if plan.striped:
                return self._array(plan)
            (ssd,) = plan.members
            if volume.layer and not plan.refusals:
                self.run.ledger.update(ssd.identity, bare_array=True)
            return self._device(ssd.block, ssd.identity, self.survey.disks[ssd], plan)
        except DISK_ERRORS as error:
            return Applied(replace(plan, steps=(), refusals=(reason_for(error),)), volume.target)

    def _array(self, plan: Plan) -> Applied:
        survey, run = self.survey, self.run
        layer_plan = replace(plan, steps=()) if survey.point.in_place else plan
        started, uuid = start_array(survey, layer_plan, self.locks, run)
        if started.refusals or (run.dry_run and started.steps):
            return self._unseen(started, new=Step.CLEAR_ARRAY in plan.steps)
        run.ledger.update(
            *(ssd.identity for ssd in plan.members),
            seen=Seen.DATA,
            fingerprint=None,
            array_intent=None,
            bare_array=False,
            content_uuid=uuid,
        )
        array = mdadm.running([ssd.block for ssd in plan.members])
        return self._layer(array, uuid, started, run.settings.encrypt)

    def _device(self, device: BlockDevice, identity: str, disk: Findings, plan: Plan) -> Applied:
        volume, point = self.survey.volume, self.survey.point
        use = Filesystem(volume, device, identity, disk, plan, self.locks, self.run, point.fs_type)
        done = use.carry_out(self.last)
        if not plan.encrypted:
            return Applied(done, volume.target, None if done.refusals else use.fs_type)
        if done.refusals or (self.run.dry_run and done.steps):
            return self._unseen(done, new=Step.CLEAR_VOLUME in plan.steps)
        return self._layer(cryptsetup.opened(device), use.uuid, done, "off")

    def _layer(self, device: BlockDevice, uuid: str | None, below: Plan, encrypt: str) -> Applied:
        """Go on with a running array or an open volume, which the steps of `below` led to."""
        identity, point, ledger = layer_identity(uuid), self.survey.point, self.run.ledger
        disk = Findings(record=ledger[identity])
        if not point.in_place:
            disk = with_history(self.surveyor.examine_layer(device, disk.record, self.locks))
            ledger.put({identity: disk.record})
        plan = plan_filesystem(disk, point, adopt=self.run.settings.adopts, encrypt=encrypt)
        above = self._device(device, identity, disk, plan)
        steps = below.steps + above.done.steps
        return replace(above, done=replace(below, steps=steps, refusals=above.done.refusals))

    def _unseen(self, below: Plan, *, new: bool) -> Applied:
        """Stop at a layer that is not there. A dry run assumes that what it holds is sound."""
        steps = below.steps
        if not below.refusals:
            if self.run.settings.encrypt != "off" and not below.encrypted:
                steps += (Step.ENCRYPT, Step.CLEAR_VOLUME) if new else (Step.UNLOCK,)
            steps += (Step.FORMAT if new else Step.CHECK, *mounting_steps(self.survey.point))
        return Applied(replace(below, steps=steps), self.survey.volume.target)
