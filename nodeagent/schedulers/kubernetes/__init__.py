"""Publishes on this machine's Kubernetes Node, and acts there on the node's health."""

import json
import time
from collections.abc import Iterator, Mapping
from typing import Any

from nodeagent.kubernetes.client import Client
from nodeagent.kubernetes.errors import WriteConflictError
from nodeagent.kubernetes.permissions import Permission
from nodeagent.registry.retry import attempts
from nodeagent.schedulers.kubernetes import events, taint
from nodeagent.schedulers.kubernetes.cordon import Cordon
from nodeagent.schedulers.kubernetes.node import Node, read_node
from nodeagent.schedulers.kubernetes.status import (
    CONDITION,
    node_condition,
    node_object,
    write_status,
)
from nodeagent.schedulers.scheduler import NodeView, Publication, Shortfall
from nodeagent.settings import Settings
from nodeagent.settings.publish import PublishSettings

SHOWS_TASK = True


def prepare(node: NodeView, settings: Settings) -> Publication:
    ours = node_object(node, settings)
    return Publication(
        f"Node {ours['metadata']['name']}",
        json.dumps(ours, indent=2) + "\n",
        lambda: _send(node, ours, settings.publish),
    )


def permissions(name: str, settings: PublishSettings) -> Iterator[Permission]:
    yield Permission("get", "nodes", "read this Node", name=name)
    yield Permission("patch", "nodes/status", "publish labels and the condition", name=name)
    yield Permission("watch", "nodes", "follow this Node without polling", name=name, optional=True)
    yield Permission(
        "create", "events", "record changes of health", namespace=events.NAMESPACE, optional=True
    )
    yield Permission(
        "patch",
        "nodes",
        "cordon, or remove the taint" if settings.startup_taint else "cordon a drained node",
        name=name,
        optional=not (settings.cordon or settings.startup_taint),
    )
    if settings.cordon:
        yield Permission("list", "nodes", "keep to the cordon limit")


def _send(view: NodeView, ours: Mapping[str, Any], settings: PublishSettings) -> Shortfall | None:
    with Client(settings) as client:
        before = read_node(client, ours["metadata"]["name"])
        node = write_status(client, before, ours)
        if view.stopped:
            return None
        _tell_of_change(client, before, view, settings)
        # The kubelet and the controllers write to a Node too, most of all to a new one.
        for _ in attempts(time.monotonic() + settings.kubernetes_timeout):
            try:
                return _act(client, node, view, settings)
            except WriteConflictError as error:
                conflict = error
                node = read_node(client, node.metadata.name)
        raise conflict


def _tell_of_change(client: Client, node: Node, view: NodeView, settings: PublishSettings) -> None:
    """Record an event if the health has changed from what the Node shows."""
    now, shown = node_condition(view), node.condition(CONDITION)
    health = view.fitness.health
    before = node.metadata.labels.get(f"{settings.domain}/health", "healthy")
    other_fault = now.status == shown.get("status") == "False" and now.reason != shown.get("reason")
    if health != before or other_fault:
        events.record(client, node, health.title(), now.message, warning=health != "healthy")


def _act(client: Client, node: Node, view: NodeView, settings: PublishSettings) -> Shortfall | None:
    if settings.startup_taint:
        node = taint.follow(client, node, view, settings.startup_taint)
    return Cordon(client, node, settings).follow(view)
