"""Tells a scheduler what this node has: node-feature-discovery, Kubernetes or Slurm."""

from nodeagent.model.accelerator import Inventory
from nodeagent.model.node import Advertisement
from nodeagent.registry.connect import open_registry
from nodeagent.registry.identity import node_name
from nodeagent.schedulers import nfd, slurm
from nodeagent.schedulers.scheduler import NodeView, Publication, Scheduler, Shortfall
from nodeagent.settings import Settings
from nodeagent.settings.publish import Target


def _scheduler(target: Target) -> Scheduler:
    if target == "kubernetes":
        # Only then does the daemon pay the memory that TLS and HTTP take.
        from nodeagent.schedulers import kubernetes

        return kubernetes
    return nfd if target == "nfd" else slurm


def publish(target: Target, node: NodeView, settings: Settings) -> Shortfall | None:
    return _scheduler(target).prepare(node, settings).send()


def prepare_from_scan(
    target: Target, advertisement: Advertisement, inventory: Inventory, settings: Settings
) -> Publication:
    """Prepare a publication from a fresh scan, with the task and drain from the registry."""
    node = NodeView(node_name(settings), inventory, advertisement)
    if _scheduler(target).SHOWS_TASK:
        with open_registry(settings) as registry:
            node = node._replace(registered=registry.node(node.name))
    return _scheduler(target).prepare(node, settings)
