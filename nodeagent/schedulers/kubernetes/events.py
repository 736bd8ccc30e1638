"""Records Events on the Node, which `kubectl describe node` shows."""

import structlog

from nodeagent.errors import NodeAgentError
from nodeagent.kubernetes.client import Client
from nodeagent.schedulers.kubernetes.node import Node
from nodeagent.schedulers.kubernetes.status import MAX_MESSAGE_LENGTH, timestamp

log = structlog.get_logger()

# The server wants the events of an object that has no namespace in this one.
NAMESPACE = "default"


def record(client: Client, node: Node, reason: str, message: str, *, warning: bool = False) -> None:
    """Create an Event. It only tells of a change, so a failure is logged and stops nothing."""
    name, now = node.metadata.name, timestamp()
    event = {
        "metadata": {"generateName": "nodeagent-"},
        "involvedObject": {
            "apiVersion": "v1",
            "kind": "Node",
            "name": name,
            "uid": node.metadata.uid,
        },
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message[:MAX_MESSAGE_LENGTH],
        "source": {"component": "nodeagent", "host": name},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        client.create(f"/api/v1/namespaces/{NAMESPACE}/events", event, dict)
    except NodeAgentError as error:
        log.warning(f"cannot record the event {reason}", error=error.message, hint=error.hint)
