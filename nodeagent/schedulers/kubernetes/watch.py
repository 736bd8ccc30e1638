"""Tells the daemon when its Node has changed under it, as when the kubelet registers it anew."""

import random
import threading
import time
from collections.abc import Callable, Iterator

import structlog

from nodeagent.errors import NodeAgentError
from nodeagent.kubernetes.client import Client
from nodeagent.kubernetes.errors import ForbiddenError, UnreachableError
from nodeagent.schedulers.kubernetes.node import NODES, Node, name_of_node, read_node
from nodeagent.schedulers.kubernetes.status import CONDITION
from nodeagent.settings.publish import PublishSettings

log = structlog.get_logger()

POLL_SECONDS = 5
# Someone who undoes each of our writes must not start a race at full speed.
QUIET_SECONDS = 1
FROM_CACHE = "0"


class NodeWatch(threading.Thread):
    def __init__(
        self,
        own_name: str,
        settings: PublishSettings,
        changed: Callable[[], None],
        stopping: threading.Event,
    ) -> None:
        super().__init__(name="node watch", daemon=True)
        self._own_name, self._settings, self._changed = own_name, settings, changed
        self._client = Client(settings)
        self._stopping = stopping

    def run(self) -> None:
        known = None
        while not self._stopping.is_set():
            try:
                for node in self._states():
                    if (seen := self._relevant_fields(node)) != known:
                        known = seen
                        self._changed()
                        self._stopping.wait(QUIET_SECONDS)
            except NodeAgentError as error:
                # The publisher meets the same failure, and reports it.
                log.debug("cannot follow the Node", error=error.message)
            self._stopping.wait(random.uniform(POLL_SECONDS / 2, POLL_SECONDS))

    def _states(self) -> Iterator[Node]:
        name = name_of_node(self._own_name, self._settings)
        until, only = time.monotonic() + self._settings.refresh_seconds, f"metadata.name={name}"
        try:
            for change in self._client.watch(NODES, Node, FROM_CACHE, until, fieldSelector=only):
                if change.object and change.type != "DELETED":
                    yield change.object
        # Kubernetes 1.34 on an etcd as old as Debian 12's answers such a watch with a 500.
        except (ForbiddenError, UnreachableError):
            while time.monotonic() < until:
                yield read_node(self._client, name, resourceVersion=FROM_CACHE)
                if self._stopping.wait(POLL_SECONDS):
                    return

    def _relevant_fields(self, node: Node) -> object:
        """Return the fields that call for a write, less those that each write of ours changes."""
        domain, metadata = self._settings.domain, node.metadata
        ours = [
            {key: value for key, value in named.items() if key.startswith(f"{domain}/")}
            for named in (metadata.labels, metadata.annotations, node.status.capacity)
        ]
        ours[0].pop(f"{domain}/cordon", None)
        ours[1].pop(f"{domain}/cordon-reason", None)
        condition = {**node.condition(CONDITION), "lastHeartbeatTime": None}
        tainted = node.has_taint(self._settings.startup_taint)
        held = node.spec.unschedulable, node.under_maintenance
        return metadata.uid, ours, condition, tainted, held
