"""Before an attempt: chooses the one checkpoint that all ranks resume from, and has it fetched."""

import time

from msgspec.structs import replace

from nodeagent.jobs.checkpoints import orders, plan
from nodeagent.jobs.checkpoints.lead import Lead, NodeFailedError
from nodeagent.jobs.checkpoints.manifest import CheckpointError
from nodeagent.jobs.checkpoints.plan import Obstacle
from nodeagent.jobs.checkpoints.work_folder import SET_ASIDE
from nodeagent.jobs.task_view import listing
from nodeagent.model.checkpoint import Checkpoint, WorkLost
from nodeagent.model.run import MAX_INCIDENTS, Cause, Fault

SECONDS_BETWEEN_SURVEYS = 1
START_AFRESH = "or pass --fresh to start from nothing"


def restore(lead: Lead, stopped_at: float | None) -> tuple[orders.Start, set[str]]:
    """Let every rank start, or none. Returns that order, and the holders of damaged copies."""
    damaged: set[str] = set()
    try:
        _await_holders(lead)
        start = _choose(lead, damaged)
    except NodeFailedError as error:
        # It counts as that rank's crash, so the run tries again, and then with a standby.
        why = f"could not restore a checkpoint: {error.reason}"
        start = orders.Start(fault=Fault(Cause.CRASHED, why, code="restore"))
        lead.order(start, [error.node])
        return start, damaged
    except CheckpointError as error:
        start = _refusal(f"cannot restore a checkpoint: {error.message}. Fix that, and run again")
    else:
        _note_loss(lead, start.checkpoint, stopped_at)
        lead.update_catalog()
    replies = lead.order(start, lead.team.nodes).values()
    if names := {name for it in replies if isinstance(it, orders.SetAside) for name in it.names}:
        moved = f"moved {listing(sorted(names))} to {lead.site.store.folder / SET_ASIDE}"
        lead.say("info", f"{moved}, where what was never committed stays while there is room")
    return start, damaged


def _await_holders(lead: Lead) -> None:
    """The nodes with the newest checkpoint's only copies may be about to join."""
    deadline = time.monotonic() + lead.settings.wait
    while True:
        present = lead.take_stock()
        newest = next(iter(lead.stock.of_lineage(lead.lineage)), None)
        awaited = newest and lead.stock.missing(newest) and _holders(lead, newest) - {*present}
        if not awaited or time.monotonic() >= deadline:
            return
        lead.ended.wait(SECONDS_BETWEEN_SURVEYS)


def _choose(lead: Lead, damaged: set[str]) -> orders.Start:
    first: tuple[Checkpoint, Obstacle] | None = None
    if trouble := lead.stock.backup_trouble:
        lead.say("warning", f"cannot list checkpoints.backup_dir: {trouble}")
    for checkpoint in lead.stock.of_lineage(lead.lineage):
        if not (obstacle := _fetch(lead, checkpoint, damaged)):
            if first:
                passed = f"checkpoint {first[0].name} cannot be used, as {first[1].reason}"
                lead.say("warning", f"{passed}, so the run goes back to {checkpoint.name}")
            lead.say("info", f"resuming from checkpoint {checkpoint.name}")
            return orders.Start(checkpoint)
        first = first or (checkpoint, obstacle)
    if first:
        newest, obstacle = first
        holders = (
            f" It was on {listing(sorted(nodes))}." if (nodes := _holders(lead, newest)) else ""
        )
        what = f"finds no checkpoint whole. Of the newest, {newest.name}, {obstacle.reason}."
        return _refusal(f"{what}{holders} {obstacle.remedy}, {START_AFRESH}")
    if not lead.fresh and lead.stock.unreadable:
        why = lead.stock.unreadable[max(lead.stock.unreadable)]
        return _refusal(
            f"cannot read the record of a checkpoint: {why}. Restore it, {START_AFRESH}"
        )
    if trouble and not lead.fresh and lead.catalog.run_id != lead.team.run_id:
        return _refusal(
            f"cannot tell whether checkpoints.backup_dir has a checkpoint. Mount it, {START_AFRESH}"
        )
    return orders.Start()


def _fetch(lead: Lead, checkpoint: Checkpoint, damaged: set[str]) -> Obstacle | None:
    size, setting = len(lead.team.nodes), lead.settings.layout
    if obstacle := plan.obstacle(checkpoint, lead.stock.missing(checkpoint), size, setting):
        return obstacle
    order = orders.Fetch(
        checkpoint, lead.stock.holders_of(checkpoint), plan.layout_for(checkpoint, setting)
    )
    copied = [
        it for it in lead.order(order, lead.team.nodes).values() if isinstance(it, orders.Copied)
    ]
    for holder, file in {k: v for reply in copied for k, v in reply.damaged.items()}.items():
        damaged.add(holder)
        lead.say(
            "warning", f"the copy of checkpoint {checkpoint.name} on {holder} is damaged: {file}"
        )
    lost = {rank for reply in copied for rank in reply.lost}
    lead.stock.holders.get(checkpoint.serial, {}).update({rank: [] for rank in lost})
    clash = next((reply.clash for reply in copied if reply.clash), checkpoint.clash)
    return plan.obstacle(replace(checkpoint, clash=clash), lost, size, setting)


def _holders(lead: Lead, checkpoint: Checkpoint) -> set[str]:
    entries = (each for each in lead.catalog.entries if each.checkpoint.serial == checkpoint.serial)
    return {node for entry in entries for node in lead.catalog.holders(entry)}


def _note_loss(lead: Lead, resumed: Checkpoint | None, stopped_at: float | None) -> None:
    catalog, team = lead.catalog, lead.team
    losses = catalog.losses if catalog.run_id == team.run_id else ()
    if stopped_at and catalog.run_id == team.run_id:
        since = max(resumed.time if resumed else 0, catalog.began)
        losses += (WorkLost(team.attempt - 1, round(max(stopped_at - since, 0), 1)),)
    lead.catalog = replace(
        catalog, run_id=team.run_id, began=team.began, losses=losses[-MAX_INCIDENTS:]
    )


def _refusal(message: str) -> orders.Start:
    return orders.Start(fault=Fault(Cause.CHECKPOINT_LOST, message))
