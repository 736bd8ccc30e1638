"""Keeps the start-up taint on the Node until the node is fit, once in each boot."""

import structlog

from nodeagent.kubernetes.client import Client, Patch
from nodeagent.schedulers.kubernetes import events
from nodeagent.schedulers.kubernetes.node import Node
from nodeagent.schedulers.kubernetes.status import MANAGER
from nodeagent.schedulers.scheduler import NodeView

log = structlog.get_logger()


def follow(client: Client, node: Node, view: NodeView, key: str) -> Node:
    """Remove the taint or put it back, if that is due, and return the Node as it then is."""
    fitness = view.fitness
    taints = tuple(taint for taint in node.spec.taints if taint.get("key") != key)
    if node.has_taint(key) and view.ready and fitness.fit:
        event, message = "StartupTaintRemoved", f"the node is fit, so the taint {key} was removed"
    elif not node.has_taint(key) and view.booting:
        taints += ({"key": key, "effect": "NoSchedule"},)
        event = "StartupTaintRestored"
        message = f"the node has yet to pass its checks in this boot, so the taint {key} is back"
    else:
        return node
    # With the version, a taint that someone added since we looked is not lost.
    version = {"resourceVersion": node.metadata.resource_version}
    patch = {"metadata": version, "spec": {"taints": taints}}
    node = client.patch(node.path, patch, Node, Patch.MERGE, fieldManager=MANAGER)
    log.info(message)
    events.record(client, node, event, message)
    return node
