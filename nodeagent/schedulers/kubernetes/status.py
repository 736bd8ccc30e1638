"""Writes the Node's labels, annotations, capacity and condition."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from msgspec.structs import replace

from nodeagent.jobs.devices import named_devices
from nodeagent.kubernetes.client import Client
from nodeagent.log import printable
from nodeagent.model.condition import Condition
from nodeagent.schedulers.kubernetes.node import Node, apply, name_of_node
from nodeagent.schedulers.labels import accelerators_by_type, node_labels
from nodeagent.schedulers.scheduler import NodeView
from nodeagent.settings import Settings

MANAGER = "nodeagent"
CONDITION = "NodeAgentHealthy"
MAX_MESSAGE_LENGTH = 1024


class NodeCondition(NamedTuple):
    status: str
    reason: str
    message: str


def node_object(view: NodeView, settings: Settings) -> dict[str, Any]:
    """Return the fields of the Node that are ours."""
    domain = settings.publish.domain
    annotations = {}
    if view.member:
        devices = named_devices(replace(view.member, advertisement=view.advertisement))
        annotations["address"] = view.member.address
        annotations["devices"] = ",".join(str(found.name) for found in devices)
    if view.advertisement.scratch_dirs:
        annotations["scratch-dirs"] = ",".join(view.advertisement.scratch_dirs)
    counts = {name: str(len(devices)) for name, devices in accelerators_by_type(view).items()}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name_of_node(view.name, settings.publish),
            "labels": node_labels(view, settings.registry.cluster, domain),
            "annotations": {f"{domain}/{name}": text for name, text in annotations.items()},
        },
        "status": {
            "capacity": {f"{domain}/{name}": count for name, count in counts.items()},
            "conditions": [{"type": CONDITION, **_condition(view)._asdict()}],
        },
    }


def write_status(client: Client, node: Node, ours: Mapping[str, Any]) -> Node:
    """Send our fields to /status, which takes labels and annotations too, but not the spec."""
    (condition,), old, now = ours["status"]["conditions"], node.condition(CONDITION), timestamp()
    since = old.get("lastTransitionTime") if old.get("status") == condition["status"] else None
    dated = condition | {"lastHeartbeatTime": now, "lastTransitionTime": since or now}
    fields = {**ours, "status": ours["status"] | {"conditions": [dated]}}
    return apply(client, node, MANAGER, fields, "/status")


def node_condition(view: NodeView) -> NodeCondition:
    """Return NodeAgentHealthy, which speaks of the machine alone, and so ignores a drain."""
    fitness = view.fitness
    types = {each.pci_address: each.type for each in view.inventory.accelerators}
    faults = [
        Condition("accelerator_unhealthy", f"{types[each.subject]} {each}")
        if each.subject in types
        else each
        for each in fitness.faults
    ]
    said = {each.message for each in faults}
    faults += [each for each in fitness.lacking if each.message not in said]
    if faults:
        return NodeCondition("False", faults[0].code.title().replace("_", ""), _listed(*faults))
    if fitness.conditions:
        return NodeCondition("True", "Degraded", _listed(*fitness.conditions))
    return NodeCondition("True", "Healthy", "no check has found a fault")


def timestamp() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


def _condition(view: NodeView) -> NodeCondition:
    if view.fitness.down:
        return NodeCondition("Unknown", "AgentStopped", "nodeagent is not running")
    return node_condition(view)


def _listed(*conditions: Condition) -> str:
    return "; ".join(map(printable, conditions))[:MAX_MESSAGE_LENGTH]
