"""One node's record, as `nodes`, `status` and `up` show it."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter

from rich.console import Group, RenderableType
from rich.table import Column, Table

from nodeagent.cli import output
from nodeagent.cli.views.listing import moment
from nodeagent.model.condition import Condition
from nodeagent.model.device import Device
from nodeagent.model.fitness import Standing
from nodeagent.model.node import Member, Spare
from nodeagent.registry.connect import registry_url
from nodeagent.registry.identity import node_name
from nodeagent.settings import Settings
from nodeagent.tf.device_name import DeviceName
from nodeagent.tf.xla import DEVICE_TYPES as XLA_TYPES

# From worst to best.
STATE_STYLES = {
    "down": "red",
    "unhealthy": "red",
    "drained": "yellow",
    "not ready": "yellow",
    "degraded": "yellow",
    "up": "",
}


def state_of(node: Member | Spare) -> str:
    """The worst thing that can be said of it in a word."""
    standing = node.fitness.standing
    return "up" if standing is Standing.READY else standing.value


def since_of(node: Member | Spare) -> float | None:
    """A node that is up with a fault or a drain has been as it is since that began."""
    if state_of(node) == "drained":
        return node.drained_since or node.since
    if node.state == "down" or not node.conditions:
        return node.since
    starts = (each.since for each in node.conditions if each.health == node.health and each.since)
    return min(starts, default=node.since)


def accelerators_of(node: Member | Spare) -> list[Device]:
    devices = node.advertisement.devices
    return [device for device in devices if device.type != "CPU" and device.type not in XLA_TYPES]


def hardware_of(node: Member | Spare) -> str:
    models = Counter(device.model or device.type for device in accelerators_of(node))
    parts = [f"{number} x {model}" for model, number in models.items()]
    if withdrawn := node.advertisement.withdrawn:
        parts.append(f"{len(withdrawn)} withdrawn")
    if disks := node.advertisement.disks:
        ready = [disk for disk in disks if disk.state == "ready"]
        share = "" if len(ready) == len(disks) else f"{len(ready)} of "
        size = output.size(sum(disk.size_bytes or 0 for disk in ready))
        parts.append(f"{share}{output.count(len(disks), 'SSD')} ({size})")
    return ", ".join(parts) or "CPU only"


def problems_of(node: Member | Spare) -> Iterator[tuple[str, str]]:
    """Each thing that is amiss: what it makes the node, and what it is."""
    if node.drained is not None:
        yield "drained", node.drained + _since(node.drained_since)
    blocking = {reason.message for reason in node.advertisement.reasons}
    for each in node.conditions:
        withdrawn = each.subject in node.advertisement.withdrawn
        text = f"{each.subject} is withdrawn: {each.message}" if withdrawn else str(each)
        state = "not ready" if each.message in blocking else str(each.health)
        yield state, text + _since(each.since)


def _since(start: float | None) -> str:
    return f" (since {moment(start)})" if start else ""


def condition_document(condition: Condition) -> dict[str, object]:
    keys = ("code", "health", "subject", "message", "since", "remedy")
    return {key: getattr(condition, key) for key in keys}


def node_document(node: Member | Spare) -> dict[str, object]:
    return {
        "node": node.node,
        "job": node.job,
        "task": node.task,
        "address": node.address,
        "state": node.state,
        "since": since_of(node),
        "heartbeat": node.heartbeat,
        "ready": node.ready,
        "reasons": node.reasons,
        "health": node.health,
        "conditions": [condition_document(each) for each in node.conditions],
        "drained": node.drained,
        "version": node.version,
        "location": node.advertisement.location,
        "devices": _device_names(node) if isinstance(node, Member) else [],
        "accelerators": accelerators_of(node),
        "withdrawn": node.advertisement.withdrawn,
        "disks": node.advertisement.disks,
    }


def _device_names(member: Member) -> list[str]:
    """A DeviceName for each would take a fifth of the time that a large cluster's listing does."""
    task = DeviceName(member.job, 0, member.task).task_name
    return [f"{task}/device:{each.type}:{each.ordinal}" for each in member.advertisement.devices]


def status_document(node: Member | Spare | None, settings: Settings) -> dict[str, object]:
    """The same keys whether or not the registry knows the node. Only a member is ready."""
    unknown = ("job", "task", "address", "state", "since", "heartbeat", "health", "drained")
    empty = ("reasons", "conditions", "devices", "accelerators", "withdrawn", "disks")
    blank = dict.fromkeys((*unknown, "version", "location")) | dict.fromkeys(empty, ())
    return {
        "node": node_name(settings),
        "cluster": settings.registry.cluster,
        "registry": str(registry_url(settings)),
        **(node_document(node) if node else blank),
        "ready": isinstance(node, Member) and node.ready,
        "spare": isinstance(node, Spare),
    }


def node_view(node: Member | Spare, settings: Settings, *more: tuple[str, str]) -> RenderableType:
    rows = [("Drained" if it == "drained" else "Because", text) for it, text in problems_of(node)]
    if isinstance(node, Member):
        rows += [("Task", str(DeviceName(node.job, 0, node.task))), ("Address", node.address)]
    else:
        rows.append(("Task", f"none: {node.why}"))
    rows.append(("Devices", _device_ranges(node)))
    rows.append(("Cluster", f"{settings.registry.cluster}, in {registry_url(settings)}"))
    facts = Table.grid(Column(style="dim"), Column(overflow="fold"), padding=(0, 3))
    for label, text in (*rows, *more):
        facts.add_row(label, output.styled(text))
    style = STATE_STYLES[state_of(node)] or "green"
    why = "" if node.state == "down" else node.fitness.explanation
    headline = f"{node.node} is {_headline(node)}" + (f": {why}" if why else "")
    return Group(output.styled(headline, f"bold {style}"), facts)


def _headline(node: Member | Spare) -> str:
    if isinstance(node, Spare):
        return "a spare, and fit for a task" if node.fit else "a spare, but not fit for a task"
    if node.state == "down":
        return "down"
    if not node.ready:
        return "up, but not ready"
    return "up and ready" if node.health == "healthy" else f"up and ready, but {node.health}"


def _device_ranges(node: Member | Spare) -> str:
    ranges = []
    for kind, devices in groupby(node.advertisement.devices, attrgetter("type")):
        ordinals = [device.ordinal for device in devices]
        if len(ordinals) > 2 and ordinals == list(range(len(ordinals))):
            ranges.append(f"{kind}:0-{ordinals[-1]}")
        else:
            ranges += [f"{kind}:{ordinal}" for ordinal in ordinals]
    return ", ".join(ranges)
