"""What the daemon logs when what it knows changes."""

from collections.abc import Sequence

import structlog

from nodeagent.agent.node_state import NodeState
from nodeagent.model.accelerator import Inventory
from nodeagent.model.condition import Condition, Health
from nodeagent.model.disk import Disk
from nodeagent.model.node import Member, Removed, Spare

log = structlog.get_logger()

REJOIN = "`nodeagent up` on this machine, or a restart of the service, joins again."


def log_changes(before: NodeState | None, now: NodeState) -> None:
    """At the start, with nothing before, only what is amiss is news."""
    was, found = before.description if before else None, now.description
    _log_accelerators(was.observed.inventory if was else None, found.observed.inventory)
    _log_disks(was.advertisement.disks if was else None, found.advertisement.disks)
    _log_conditions(was.advertisement.conditions if was else (), found.advertisement.conditions)
    if before:
        _log_lost_task(before, now)
    if member := now.member:
        _log_member(before.member if before else None, member)


def _log_accelerators(before: Inventory | None, now: Inventory) -> None:
    known = {each.pci_address: each for each in before.accelerators} if before else {}
    for each in now.accelerators:
        was = known.pop(each.pci_address, None)
        fields = {"type": each.type, "pci_address": each.pci_address, "uuid": each.uuid}
        if each.reasons and (not was or was.health != each.health):
            report = {Health.UNHEALTHY: log.error, Health.UNKNOWN: log.info}.get(
                each.health, log.warning
            )
            cause = {"code": each.reasons[0].code, "reason": each.reasons[0].message}
            event = "accelerator not healthy" if each.usable else "accelerator withdrawn"
            report(event, **fields, health=each.health, **cause)
        elif before and (not was or was.health != each.health):
            log.info("accelerator healthy", **fields)
    for each in known.values():
        log.warning("accelerator removed", type=each.type, pci_address=each.pci_address)


def _log_disks(before: Sequence[Disk] | None, now: Sequence[Disk]) -> None:
    for disk in now:
        if disk in (before or ()):
            continue
        if disk.state != "ready":
            log.error("SSD not usable", index=disk.index, target=disk.target, state=disk.state)
        elif before is not None:
            log.info("SSD ready", index=disk.index, target=disk.target)


def _log_conditions(before: Sequence[Condition], now: Sequence[Condition]) -> None:
    known = {(each.code, each.subject): each for each in before}
    for each in now:
        was = known.pop((each.code, each.subject), None)
        if not was or was.health != each.health:
            report = log.error if each.health == Health.UNHEALTHY else log.warning
            fields = {"code": each.code, "subject": each.subject, "reason": each.message}
            report(f"node {each.health}", **fields, hint=each.remedy)
    for code, subject in known:
        log.info("condition cleared", code=code, subject=subject)


def _log_lost_task(before: NodeState, now: NodeState) -> None:
    if isinstance(now.registered, Spare | Removed) and before.member:
        hint = REJOIN if isinstance(now.registered, Removed) else None
        log.error("lost the task", reason=now.registered.why, hint=hint)
    if isinstance(now.registered, Spare) and not isinstance(before.registered, Spare):
        log.info("waiting as a spare", reason=now.registered.why)


def _log_member(was: Member | None, member: Member) -> None:
    identity = {"node": member.node, "job": member.job, "task": member.task}
    if not was or (was.task, was.address) != (member.task, member.address):
        log.info("joined", **identity, address=member.address)
    if not was or was.reasons != member.reasons:
        for reason in member.reasons:
            log.warning("not ready", code=reason.code, reason=reason.message)
        if member.ready:
            log.info("ready", **identity)
