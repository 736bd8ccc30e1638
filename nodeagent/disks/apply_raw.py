"""Hands a disk out raw, through a link. Nothing is written to the disk."""

import os
from pathlib import Path
from uuid import uuid4

import structlog

from nodeagent import state
from nodeagent.disks.devices import number_at
from nodeagent.disks.layout import Volume
from nodeagent.disks.plan import Step, is_empty, plan_raw
from nodeagent.disks.scan import Ssd
from nodeagent.disks.work import Work

log = structlog.get_logger()


def set_up_raw(work: Work, volume: Volume) -> str:
    """Link the volume's disk, and return where."""
    (ssd,), run = volume.ssds, work.run
    known_uuid = run.record(ssd.identity).raw_uuid
    # A disk that is raw already is its user's to lock.
    if not known_uuid:
        work.handle.lock([ssd.block])
    disk = work.examine(ssd.block, ssd.identity)
    new_uuid = str(uuid4())
    link = volume.link(known_uuid or new_uuid)
    linked = number_at(link) == ssd.block.number
    plan = plan_raw(disk, linked=linked, obstacle=None if linked else _obstacle_at(Path(link)))
    if Step.RESERVE in plan.steps:
        link = volume.link(new_uuid)

    def reserve() -> None:
        run.ledger.update(ssd.identity, raw_uuid=new_uuid, raw_held_data=False, format_intent=None)

    if known_uuid and volume.by_uuid_folder and not run.dry_run:
        # Only this layout has names that must change when the data goes.
        seen_with_data = not disk.findings.error and not is_empty(disk.findings)
        held_data = disk.record.raw_held_data or seen_with_data
        run.ledger.update(ssd.identity, raw_uuid=known_uuid, raw_held_data=held_data)
    work.refuse(plan.refusals)
    work.take(plan.steps, {Step.RESERVE: reserve, Step.LINK: lambda: _link(Path(link), ssd)})
    unnamed = plan.refusals or (run.dry_run and Step.RESERVE in plan.steps)
    return volume.link("<uuid>") if unnamed else link


def _obstacle_at(link: Path) -> str | None:
    if link.is_symlink():
        return f"{link} already leads to {link.resolve()}" if link.exists() else None
    return f"{link} exists and is not a link" if link.exists() else None


def _link(link: Path, ssd: Ssd) -> None:
    if number_at(link) == ssd.block.number:
        return
    if os.path.lexists(link):
        log.warning("replacing a link whose disk is gone", link=str(link), was=str(link.readlink()))
        link.unlink()
    state.make_folder(link.parent)
    link.symlink_to(ssd.path)
