"""`mount-ssds`: finds the disks, locks and probes them all, plans, and only then writes."""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from uuid import uuid4

from msgspec import Struct
from msgspec.structs import replace

from nodeagent.disks import layout, placements, preflight
from nodeagent.disks.apply import mount_points
from nodeagent.disks.apply.run import DiskRun, OnStep
from nodeagent.disks.binds.bind import Binder
from nodeagent.disks.binds.plan import NO_STORAGE, Directory, Keep, out_of_reach
from nodeagent.disks.compat.script_map import script_uuids
from nodeagent.disks.discover.devices import number_at
from nodeagent.disks.discover.platforms import PassedOver
from nodeagent.disks.discover.scan import DiskScan, scan_disks
from nodeagent.disks.facts import DiskRecord, Ssd, Volume
from nodeagent.disks.ledger import Ledger, indices_in
from nodeagent.disks.mounts import read_mounts
from nodeagent.disks.ownership import Places
from nodeagent.disks.probe.mount_point import obstacle_at
from nodeagent.disks.probe.past import is_first_cloud_boot, sign_of_earlier_boot
from nodeagent.disks.probe.survey import Surveyor
from nodeagent.disks.report import (
    Outcome,
    PathResult,
    Report,
)
from nodeagent.disks.volumes import accept_names, look_at, set_up_volumes
from nodeagent.model.condition import Condition
from nodeagent.settings import Settings
from nodeagent.settings.disks import DiskSettings


class Request(Struct, frozen=True, kw_only=True):
    """What one call asks for, beyond the settings."""

    dry_run: bool = False
    late: str | None = None
    """The kernel's name for a disk that has just appeared. Act only if that is a local SSD."""
    accept_names: bool = False
    """Take the present names of misplaced disks as right."""
    keep: Mapping[str, Keep] = {}
    """Which contents each of these directories is to have."""


def mount_ssds(
    settings: Settings, request: Request | None = None, progress: OnStep = lambda *_: None
) -> Report:
    """Set the local SSDs up. What goes wrong with one disk or directory is in the report."""
    request = request or Request()
    dry_run = request.dry_run
    if not settings.disks.enabled or (request.late and not _is_newcomer(request.late, settings)):
        return Report(dry_run=dry_run)
    recording = not dry_run and os.geteuid() == 0
    with placements.noting_failure() if recording else contextlib.nullcontext():
        scan = preflight.wait_for_disks(settings)
        shortfall = preflight.shortfall(scan, settings.disks)
        volumes = layout.lay_out(scan.ssds, settings.disks)
        if shortfall and recording:
            _note_noise(scan, volumes, settings)
        if shortfall or not volumes:
            return _set_up_none(scan, shortfall, settings, request)
        preflight.check_ready(settings, volumes)
        with _ledger(settings, durable=not dry_run) as ledger:
            if indices_in(ledger.records) != scan.remembered:  # Another run got here first.
                scan = scan_disks(settings)
            return _set_up_all(scan, request, DiskRun(settings.disks, ledger, dry_run, progress))


def _is_newcomer(kernel_name: str, settings: Settings) -> bool:
    released = placements.load_or_empty().released
    ssds = (ssd for ssd in scan_disks(settings).ssds if ssd.index not in released)
    return any(Path(ssd.device).name == Path(kernel_name).name for ssd in ssds)


def _leave_alone(
    scan: DiskScan,
    shortfall: Condition | None,
    settings: Settings,
    request: Request,
    ledger: Ledger,
) -> Report:
    """With no disk set up, a bound directory shows its original, which may be out of date."""
    listed = layout.directories_to_bind(settings.disks)
    refusals = dict.fromkeys(listed if scan.missing else (), NO_STORAGE)
    for path, holders in ledger.directories().items():
        if request.keep.get(path) == Keep.ORIGINAL:
            ledger.move_directory(path, ())
        elif not read_mounts().at(path):
            refusals[path] = out_of_reach(Directory(path, path in listed, holders, {}))
    stranded = tuple(PathResult(path, Outcome.REFUSED, (why,)) for path, why in refusals.items())
    return Report((), stranded, scan.missing, shortfall, request.dry_run)


def _set_up_none(
    scan: DiskScan, shortfall: Condition | None, settings: Settings, request: Request
) -> Report:
    state_dir, disks = settings.node.state_dir, settings.disks
    if request.dry_run or os.geteuid() != 0:
        return _leave_alone(scan, shortfall, settings, request, Ledger(state_dir))
    unlinked = any(it.reason.code == PassedOver.NO_LINK for it in scan.ignored)
    began_without = not (scan.ssds or scan.excluded or unlinked) and is_first_cloud_boot()
    with _ledger(settings, durable=bool(scan.remembered) or began_without) as ledger:
        report = _leave_alone(scan, shortfall, settings, request, ledger)
        if scan.remembered:
            _secure_mount_points(report, disks, ledger)
        elif began_without:
            ledger.note_no_disks()
    placements.record(report, len(scan.ssds), disks)
    return report


def _ledger(settings: Settings, *, durable: bool) -> contextlib.AbstractContextManager[Ledger]:
    if durable:
        return Ledger.locked(settings.node.state_dir, settings.disks.command_timeout)
    return contextlib.nullcontext(Ledger(settings.node.state_dir))


def _note_noise(scan: DiskScan, volumes: Sequence[Volume], settings: Settings) -> None:
    """Look at disks that must wait for others, so that a later boot can tell if they were used."""
    if not any(ssd.unwritten_is_noise for ssd in scan.ssds):
        return
    with _ledger(settings, durable=True) as ledger:
        if _missed_boot(ledger):
            return  # All noise is in doubt already, until a run that sees every disk.
        run = DiskRun(settings.disks, ledger, False, lambda *_: None)
        _begin({}, run)  # A late disk may still take its place in the order.
        look_at(volumes, _absent(scan, ledger), _surveyor(scan, run), run)


def _missed_boot(ledger: Ledger) -> str | None:
    unrecorded = ledger.is_new and not ledger.began_without_disks
    return sign_of_earlier_boot() if unrecorded else ledger.missed_boot


def _begin(indices: Mapping[str, int], run: DiskRun) -> None:
    ledger = run.ledger
    ledger.missed_boot = _missed_boot(ledger)
    ledger.begin_run(indices, layout.mount_root(run.settings))
    ledger.save()


def _surveyor(scan: DiskScan, run: DiskRun) -> Surveyor:
    places = layout.places(run.settings, [layout.mount_root(run.settings)])
    raw = _raw_by_evidence(scan.ssds, run.ledger, places, script_uuids(scan.ssds))
    return Surveyor(run.ledger.records | raw, places, read_mounts())


def _set_up_all(scan: DiskScan, request: Request, run: DiskRun) -> Report:
    settings, ledger = run.settings, run.ledger
    _begin({ssd.identity: ssd.index for ssd in scan.ssds}, run)
    released = {*placements.load_or_empty().released} if request.late else set()
    volumes = layout.lay_out(scan.ssds, settings)
    chosen = [it for it in volumes if released.isdisjoint(ssd.index for ssd in it.ssds)]
    if request.accept_names:
        accept_names(chosen, _absent(scan, ledger), _surveyor(scan, run), run)
    disks = set_up_volumes(
        chosen, _absent(scan, ledger), _surveyor(scan, run), run, partial=chosen != volumes
    )
    missing = sorted(indices_in(_absent(scan, ledger)).values())
    expected = (*missing, *(ssd.index for ssd in scan.ssds))
    first_index = min((it for it in expected if it >= settings.block), default=settings.block)
    binder = Binder(settings, ledger, run.dry_run, run.progress, first_index)
    directories = binder.bind_all(
        layout.directories_to_bind(settings), request.keep, disks, scan.ssds
    )
    report = Report(disks, directories, tuple(missing), dry_run=run.dry_run)
    if not run.dry_run:
        _secure_mount_points(report, settings, ledger)
        placements.record(report, len(scan.ssds), settings)
    return report


def _absent(scan: DiskScan, ledger: Ledger) -> dict[str, DiskRecord]:
    """The records of the disks that are expected, and not here."""
    here = {ssd.identity for ssd in (*scan.ssds, *scan.excluded)}
    return {key: ledger[key] for key in indices_in(ledger.records) if key not in here}


def _raw_by_evidence(
    ssds: Sequence[Ssd], ledger: Ledger, places: Places, script_raw: dict[str, str]
) -> dict[str, DiskRecord]:
    """A link of ours, or the script's map, shows that a disk is raw even if no record does."""
    links = {number_at(link): link.name for link in places.links()}
    taken = {record.raw_uuid for record in ledger.records.values()}
    records = {}
    for ssd in ssds:
        record, uuid = ledger[ssd.identity], script_raw.get(ssd.identity)
        # The map has kernel names, which may since have passed to a disk that we know better.
        if record.wiped or record.had_filesystem or uuid in taken:
            uuid = None
        # Likewise a link that leads through a name which has moved.
        if (link := links.get(ssd.block.number)) and not record.content_uuid:
            uuid = named[0] if (named := re.search("[0-9a-f-]{36}$", link)) else str(uuid4())
        records[ssd.identity] = replace(record, raw_uuid=record.raw_uuid or uuid)
    return records


def _secure_mount_points(report: Report, settings: DiskSettings, ledger: Ledger) -> None:
    """Seal each mount point that has no disk, and drop those that no disk will come back to."""
    table, root = read_mounts(), layout.mount_root(settings)
    current = layout.places(settings, [root])
    troubled = {Path(disk.target) for disk in report.disks if disk.reasons and disk.role != "block"}
    # Removing a folder would also detach a refused disk's mount on it in another namespace.
    all_accounted_for = report.disks and not troubled
    ever_used = layout.places(settings, [root, *ledger.mount_roots])
    for path in {*troubled, *ever_used.existing_mount_points()}:
        with contextlib.suppress(OSError):
            if obstacle_at(str(path), table):
                continue
            obsolete = path.name.startswith("local-ssd-") or not current.is_mount_point(path)
            if obsolete and all_accounted_for:
                mount_points.remove_if_empty(path)
            else:
                mount_points.seal(str(path))
