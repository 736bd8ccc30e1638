"""Hands a disk out raw, through a link. Nothing is written to the disk."""

import os
from pathlib import Path
from uuid import uuid4

import structlog

from nodeagent import state
from nodeagent.disks.apply.run import DiskRun
from nodeagent.disks.discover.devices import number_at
from nodeagent.disks.facts import DiskRecord, Plan, Ssd, Step, Survey

log = structlog.get_logger()


def remember_raw(ssd: Ssd, record: DiskRecord, run: DiskRun) -> None:
    # A serial can go out of sight, as in a container. Azure's number passes to the next disk.
    own = (link for link in ssd.block.links if "/by-index/" not in link)
    names = sorted({*record.links, *own})
    run.ledger.update(
        ssd.identity,
        raw_uuid=record.raw_uuid,
        raw_held_data=record.raw_held_data,
        format_intent=None,
        links=tuple(names),
        content_uuid=None,
        directories=(),
    )


def link_raw(survey: Survey, plan: Plan, run: DiskRun) -> tuple[Plan, str]:
    """Returns what was done, and the link."""
    volume, ((ssd, disk),) = survey.volume, survey.disks.items()
    reserving = Step.RESERVE in plan.steps
    uuid = str(uuid4()) if reserving else disk.record.raw_uuid
    link = Path(volume.link(str(uuid)))
    actions = {
        Step.RESERVE: lambda: remember_raw(ssd, DiskRecord(raw_uuid=uuid), run),
        Step.LINK: lambda: _link(link, ssd),
        Step.UNLINK: link.unlink,
    }
    unnamed = plan.refusals or (run.dry_run and reserving)
    return run.take(plan, actions, volume.target), volume.link("<uuid>") if unnamed else str(link)


def _link(link: Path, ssd: Ssd) -> None:
    if number_at(link) == ssd.block.number:
        return
    if os.path.lexists(link):
        log.warning("replacing a link whose disk is gone", link=str(link), was=str(link.readlink()))
        link.unlink()
    state.make_folder(link.parent)
    link.symlink_to(ssd.path)
