"""Reads where a machine is from the topology labels of its Node."""

from collections.abc import Mapping, Sequence

from nodeagent.kubernetes.client import Client
from nodeagent.registry.identity import node_name
from nodeagent.schedulers.kubernetes.node import name_of_node, read_node
from nodeagent.settings import Settings
from nodeagent.settings.cluster import MAX_LOCATION_LEVELS

# From wide to narrow. A Node has the network's labels from its cloud, or from Topograph.
KNOWN_LABELS = (
    *(f"topology.kubernetes.io/{level}" for level in ("region", "zone")),
    *(f"cloud.google.com/gce-topology-{level}" for level in ("block", "subblock", "host")),
    *(f"topology.k8s.aws/network-node-layer-{layer}" for layer in (1, 2, 3, 4)),
    "topology.k8s.aws/ultraserver-id",
    *(f"fabric.topograph.run/tier-{tier}" for tier in (3, 2, 1, 0)),
    "accelerator.topograph.run/domain",
)


def read_location(settings: Settings) -> str | None:
    with Client(settings.publish) as client:
        node = read_node(client, name_of_node(node_name(settings), settings.publish))
    return location_from(node.metadata.labels, settings.publish.location_labels or KNOWN_LABELS)


def location_from(labels: Mapping[str, str], keys: Sequence[str]) -> str | None:
    """Join these labels' values, each of which is valid as a level, into a location."""
    levels = [labels[key].lower() for key in keys if labels.get(key)]
    return "/".join(levels[:MAX_LOCATION_LEVELS]) or None
