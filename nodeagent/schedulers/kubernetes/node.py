"""Names, reads and writes this machine's Node."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from msgspec import Struct, field

from nodeagent.errors import NodeAgentError, SettingsError
from nodeagent.kubernetes.client import Client, Patch
from nodeagent.kubernetes.errors import ForbiddenError, NotFoundError
from nodeagent.settings.publish import PublishSettings, dns_name

NODES = "/api/v1/nodes"
# A cordon on top of ours changes nothing on the Node, but these tools leave marks while they work.
KURED_ANNOTATION = "weave.works/kured-reboot-in-progress"
DRIVER_UPGRADE_LABEL = "nvidia.com/gpu-driver-upgrade-state"
NOT_UPGRADING = ("", "upgrade-required", "upgrade-done")
KUBELET_USER = re.compile(r'User "system:node:([^"]+)"')


class Manager(Struct, frozen=True):
    """The server's record of who set which fields, and when."""

    manager: str = ""
    time: datetime | None = None
    fields: dict[str, Any] = field(default={}, name="fieldsV1")


class NodeMetadata(Struct, frozen=True, rename="camel"):
    name: str
    uid: str
    resource_version: str
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    managed_fields: tuple[Manager, ...] = ()

    def managed_by(self, manager: str) -> Manager:
        return next((each for each in self.managed_fields if each.manager == manager), Manager())


class NodeSpec(Struct, frozen=True):
    unschedulable: bool = False
    taints: tuple[dict[str, Any], ...] = ()
    """Whole, since a patch replaces the list."""


class NodeStatus(Struct, frozen=True):
    capacity: dict[str, str] = {}
    conditions: tuple[dict[str, Any], ...] = ()


class Node(Struct, frozen=True):
    metadata: NodeMetadata
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def path(self) -> str:
        return f"{NODES}/{self.metadata.name}"

    @property
    def under_maintenance(self) -> bool:
        """Whether kured or NVIDIA's GPU Operator is counting on the Node to stay cordoned."""
        upgrading = self.metadata.labels.get(DRIVER_UPGRADE_LABEL, "") not in NOT_UPGRADING
        return upgrading or KURED_ANNOTATION in self.metadata.annotations

    def has_taint(self, key: str | None) -> bool:
        return any(taint.get("key") == key for taint in self.spec.taints)

    def condition(self, kind: str) -> Mapping[str, Any]:
        return next((each for each in self.status.conditions if each.get("type") == kind), {})


def name_of_node(own_name: str, settings: PublishSettings) -> str:
    try:
        return settings.kubernetes_node or dns_name(own_name)
    except ValueError as error:
        raise SettingsError(
            f"no Node can be called {own_name!r}: {error}", hint="Set publish.kubernetes_node."
        ) from error


def read_node(client: Client, name: str, **query: str) -> Node:
    try:
        return client.get(f"{NODES}/{name}", Node, **query)
    except NotFoundError as error:
        raise NodeAgentError(
            f"Node {name} was not found at {client.server}",
            hint="nodeagent never creates a Node. If `kubectl get nodes` has another name for "
            "this machine, set publish.kubernetes_node.",
        ) from error
    except ForbiddenError as error:
        # A kubelet may read no Node but its own, so it is not even told that this one is missing.
        if (kubelet := KUBELET_USER.search(error.message)) and kubelet[1] != name:
            raise NodeAgentError(
                f"the Node's name is not {name}: the credentials are those of Node {kubelet[1]}",
                hint=f'Set publish.kubernetes_node = "{kubelet[1]}".',
            ) from error
        raise


def apply(
    client: Client, node: Node, manager: str, fields: Mapping[str, Any], subresource: str = ""
) -> Node:
    """Write by server-side apply, which drops what this manager no longer sends."""
    # With the UID it fails, rather than creates the Node, if that was just deleted.
    metadata = {**fields.get("metadata", {}), "name": node.metadata.name, "uid": node.metadata.uid}
    body = {**fields, "apiVersion": "v1", "kind": "Node", "metadata": metadata}
    path = node.path + subresource
    return client.patch(path, body, Node, Patch.APPLY, fieldManager=manager, force="true")
