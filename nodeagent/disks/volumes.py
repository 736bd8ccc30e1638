"""Sets all the volumes of a run up side by side: lock and probe all, plan, and only then write."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from nodeagent.disks import layout
from nodeagent.disks.apply.raw import remember_raw
from nodeagent.disks.apply.run import DiskRun
from nodeagent.disks.apply.volume import Applied, VolumeBuilder
from nodeagent.disks.codes import Code
from nodeagent.disks.compat.by_uuid import bind_by_uuid
from nodeagent.disks.discover.devices import numbers_above
from nodeagent.disks.facts import DiskRecord, Plan, Ssd, Survey, Volume
from nodeagent.disks.locks import DeviceLocks
from nodeagent.disks.plan.history import record_while_waiting
from nodeagent.disks.plan.other_services import SERVICES, name_other_service
from nodeagent.disks.plan.reconcile import Reconciled, reconcile, records_by_contents
from nodeagent.disks.plan.volume import plan_volume
from nodeagent.disks.probe.survey import Surveyor
from nodeagent.disks.probe.units import is_installed
from nodeagent.disks.report import DiskResult, outcome_of


def set_up_volumes(
    volumes: Sequence[Volume],
    absent: Mapping[str, DiskRecord],
    surveyor: Surveyor,
    run: DiskRun,
    *,
    partial: bool,
) -> tuple[DiskResult, ...]:
    """Set these volumes up. `partial` says that the machine has others, which are left alone."""

    def carry_out(survey: Survey, plan: Plan, held: DeviceLocks) -> list[DiskResult]:
        with held:
            applied = VolumeBuilder(survey, surveyor, held, run, bind_by_uuid).apply(plan)
            applied = _relink_reserved(survey, applied, surveyor, held, run)
        run.progress(survey.volume.target, None)
        return [_disk_result(ssd, survey.volume, applied) for ssd in survey.volume.ssds]

    settings, ledger = run.settings, run.ledger
    with _surveyed(volumes, surveyor, run) as (probed, locks, pool):
        judged = reconcile(
            probed, absent, missed_boot=ledger.missed_boot, first_run=ledger.is_new, partial=partial
        )
        _remember(judged, absent, run)
        surveys = judged.surveys
        plans = [plan_volume(it, adopt=settings.adopts, encrypt=settings.encrypt) for it in surveys]
        return tuple(disk for disks in pool.map(carry_out, surveys, plans, locks) for disk in disks)


def look_at(
    volumes: Sequence[Volume], absent: Mapping[str, DiskRecord], surveyor: Surveyor, run: DiskRun
) -> None:
    """Add to the histories of disks that must wait for others, and set none up."""
    ledger = run.ledger
    with _surveyed(volumes, surveyor, run) as (probed, _, _):
        judged = reconcile(probed, absent, partial=True)
    ledger.missed_boot = judged.missed_boot
    disks = {ssd.identity: it for survey in judged.surveys for ssd, it in survey.disks.items()}
    ledger.put({key: record_while_waiting(ledger[key], disk) for key, disk in disks.items()})
    ledger.save()


def accept_names(
    volumes: Sequence[Volume], absent: Mapping[str, DiskRecord], surveyor: Surveyor, run: DiskRun
) -> None:
    """Give each misplaced disk the record that fits what it holds."""
    with _surveyed(volumes, surveyor, run) as (surveys, _, _):
        run.ledger.put(records_by_contents(surveys, absent))


@contextlib.contextmanager
def _surveyed(
    volumes: Sequence[Volume], surveyor: Surveyor, run: DiskRun
) -> Iterator[tuple[list[Survey], list[DeviceLocks], ThreadPoolExecutor]]:
    # Names can be mixed up only where something is left to do.
    thorough = not all(_seems_mounted(it, surveyor) for it in volumes if it.use == "filesystem")
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(max(len(volumes), 1)) as pool:
        locks = [stack.enter_context(DeviceLocks(run.settings)) for _ in volumes]
        probed = pool.map(
            lambda it, held: surveyor.survey(it, held, thorough=thorough), volumes, locks
        )
        yield list(probed), locks, pool


def _remember(judged: Reconciled, absent: Mapping[str, DiskRecord], run: DiskRun) -> None:
    """Save what the disks showed, before a format takes that evidence away."""
    ledger = run.ledger
    disks = {ssd: it for s in judged.surveys for ssd, it in s.disks.items() if not it.conflict}
    ledger.missed_boot = judged.missed_boot
    if judged.restarted:
        ledger.note_restart(absent)
    ledger.drop_directories(
        [ssd.identity for ssd, it in disks.items() if not it.record.directories]
    )
    ledger.put(
        {
            ssd.identity: replace(disk.record, directories=ledger[ssd.identity].directories)
            for ssd, disk in disks.items()
        }
    )
    ledger.save()
    for ssd, disk in disks.items():
        if disk.record.raw_uuid:
            remember_raw(ssd, disk.record, run)


def _seems_mounted(volume: Volume, surveyor: Surveyor) -> bool:
    mount = surveyor.table.at(volume.target)
    return bool(mount and (volume.layer or mount.number in numbers_above(volume.ssds[0].block)))


def _relink_reserved(
    survey: Survey, applied: Applied, surveyor: Surveyor, locks: DeviceLocks, run: DiskRun
) -> Applied:
    """A raw disk stays within its user's reach, even when the settings now want it otherwise."""
    steps = applied.done.steps
    for ssd in survey.volume.ssds:
        codes = {reason.code for reason in applied.done.reasons(ssd)}
        if Code.RESERVED_RAW in codes and Code.MISPLACED not in codes:
            raw = surveyor.survey(layout.raw_volume(ssd, survey.volume), locks, thorough=False)
            linked = VolumeBuilder(raw, surveyor, locks, run, bind_by_uuid).apply(plan_volume(raw))
            steps += linked.done.steps
    return replace(applied, done=replace(applied.done, steps=steps))


def _disk_result(ssd: Ssd, volume: Volume, applied: Applied) -> DiskResult:
    steps, reasons = applied.done.steps, applied.done.reasons(ssd)
    if reasons:
        installed = [it.unit for it in SERVICES if it.unit and is_installed(it.unit)]
        reasons = name_other_service(reasons, installed)
    return DiskResult(
        index=ssd.index,
        role=volume.role,
        target=applied.target,
        outcome=outcome_of(steps, reasons),
        reasons=reasons,
        steps=steps,
        path=ssd.path,
        device=ssd.device,
        size_bytes=ssd.size_bytes,
        fs_type=applied.fs_type,
    )
