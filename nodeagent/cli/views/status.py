"""One node on one screen."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby
from pathlib import PurePath

from rich.console import Group, RenderableType

from nodeagent.agent.space import DiskSpace
from nodeagent.agent.status import Status
from nodeagent.cli import output
from nodeagent.cli.views.accelerators import accelerator_view
from nodeagent.cli.views.node import accelerators_of, hardware_of, node_view, since_of
from nodeagent.model.disk import Disk
from nodeagent.model.node import Advertisement, Member, Spare
from nodeagent.settings import Settings

MOST_DISK_ROWS = 4


def status_view(now: Status, settings: Settings) -> Iterator[RenderableType]:
    if now.description and (now.stale or not now.record) and now.description.fitness.cause:
        fitness = now.description.fitness
        yield output.styled(
            f"This machine is {fitness.standing}: {fitness.explanation}", "bold red"
        )
    yield _record(now, settings)
    if found := now.description:
        yield from ("", accelerator_view(found.observed.inventory, found.offer))
        yield from ("", _disks(found.advertisement, now.spaces))
    elif now.record:
        if accelerators_of(now.record) or now.record.advertisement.withdrawn:
            yield from ("", _advertised(now.record))
        yield from ("", _disks(now.record.advertisement, ()))


def _record(now: Status, settings: Settings) -> RenderableType:
    if now.absence:
        return Group(output.styled(now.absence.message, "bold"), output.styled(now.absence.hint))
    if not (node := now.record):
        return output.styled("The registry could not say which task this node holds.", "bold red")
    facts = []
    if (since := since_of(node)) is not None:
        facts.append(("Since", f"{datetime.fromtimestamp(since):%Y-%m-%d %H:%M:%S}"))
    if node.state == "down":
        facts.append(("Heartbeat", "stopped; `nodeagent serve` starts it again"))
    else:
        without = "none; `nodeagent serve` would keep this record true"
        facts.append(("Heartbeat", "current" if node.heartbeat else without))
    if node.advertisement.location:
        facts.append(("Location", node.advertisement.location))
    if now.stale:
        facts.append(("Record", "differs from the fresh scan below"))
    if not now.description:
        facts.append(("Hardware", hardware_of(node)))
    facts += [("Remedy", it) for it in dict.fromkeys(c.remedy for c in node.conditions) if it]
    return node_view(node, settings, *facts)


def _advertised(node: Member | Spare) -> RenderableType:
    withdrawn = [("-", None, at, None, "withdrawn") for at in node.advertisement.withdrawn]
    rows = (
        (
            f"{it.type}:{it.ordinal}",
            it.model,
            it.pci_address,
            output.size(it.memory_bytes),
            it.health,
        )
        for it in accelerators_of(node)
    )
    return output.table(
        "Accelerators", ("Device", "Model", "PCI address", "Memory", "Health"), [*rows, *withdrawn]
    )


def _disks(offered: Advertisement, spaces: Sequence[DiskSpace]) -> RenderableType:
    def state_of(disk: Disk) -> str:
        faults = (it.code for it in offered.conditions if it.subject in (disk.name, disk.target))
        return next(faults, "ready") if disk.state == "ready" else disk.state

    def alike(disk: Disk) -> object:
        return (
            disk.role if len(disks) > MOST_DISK_ROWS and state_of(disk) == "ready" else disk.index
        )

    if not (disks := offered.disks):
        return output.styled("No local SSDs have been set up in this boot.")
    # Many disks would fill the screen, so then neighbours that are alike and ready share a row.
    runs = (list(run) for _, run in groupby(disks, alike))
    rows = (_row(run, state_of(run[0]), spaces) for run in runs)
    return output.table("Local SSDs", ("Index", "Role", "Target", "Size", "Used", "State"), rows)


def _row(disks: Sequence[Disk], state: str, spaces: Sequence[DiskSpace]) -> tuple[object, ...]:
    first, last = disks[0], disks[-1]
    targets = {disk.target for disk in disks}
    mine = [space for space in spaces if space.target in targets]
    used = sum(space.used_bytes for space in mine)
    share = used / max(sum(space.size_bytes for space in mine), 1)
    return (
        first.index if first is last else f"{first.index}-{last.index}",
        first.role,
        first.target + (f" to {PurePath(last.target).name}" if len(targets) > 1 else ""),
        output.size(sum(disk.size_bytes or 0 for disk in disks)),
        f"{output.size(used)} ({share:.0%})" if mine else None,
        output.styled(state, "green" if state == "ready" else "bold red"),
    )
