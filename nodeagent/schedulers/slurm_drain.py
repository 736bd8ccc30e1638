"""Drains this node in Slurm while it is unfit or drained, and lifts no drain but its own."""

from enum import StrEnum
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from nodeagent.errors import NodeAgentError
from nodeagent.log import printable
from nodeagent.model.accelerator import Inventory
from nodeagent.model.fitness import Fitness
from nodeagent.registry.connect import open_registry
from nodeagent.registry.identity import node_name
from nodeagent.schedulers import scontrol
from nodeagent.schedulers.gres import unusable
from nodeagent.schedulers.scheduler import NodeView, may_resume
from nodeagent.schedulers.scontrol import SlurmNode
from nodeagent.settings import Settings

log = structlog.get_logger()

OURS = "nodeagent: "
BY_OPERATOR = f"{OURS}drained: "
# Slurm's own reason, which it may lift by itself as soon as slurmd is back.
TEMPORARY_REASON = "Not responding"
LONGEST_REASON = 250
# slurmd registers only once its health check is over, and kills that after 60 seconds.
REGISTRY_TIMEOUT = 3
RESUME = ("State=RESUME",)


class Action(StrEnum):
    DRAINED = "drained"
    RESUMED = "resumed"
    LEFT_ALONE = "left alone"


class Decision(NamedTuple):
    action: Action
    updates: tuple[tuple[str, ...], ...] = ()
    """The arguments of each `scontrol update`, in order."""


def follow(machine: Fitness, inventory: Inventory, settings: Settings) -> Action:
    """Bring this node's state in Slurm into line with its fitness and the registry's drain."""
    try:
        fitness, drain_known = replace(machine, drained=_read_drain(settings)), True
    except NodeAgentError as error:
        log.warning(f"cannot tell whether this node is drained: {error.message}")
        fitness, drain_known = machine, False
    reason = reason_for(fitness, all_usable=not unusable(inventory, settings.accelerators))
    if reason is None and not may_resume(fitness):
        return Action.LEFT_ALONE
    node = scontrol.this_node()
    if not drain_known and node.reason.startswith(BY_OPERATOR):
        reason = node.reason
    return _carry_out(node, reason)


def follow_drain(view: NodeView, settings: Settings) -> None:
    """Pass on an operator's drain or undrain at once. Faults are left to the health check."""
    fitness = view.fitness
    reason = reason_for(fitness, all_usable=not unusable(view.inventory, settings.accelerators))
    node = scontrol.this_node()
    concerned = fitness.drained is not None or node.reason.startswith(BY_OPERATOR)
    if concerned and (reason or may_resume(fitness)):
        _carry_out(node, reason)


def reason_for(fitness: Fitness, *, all_usable: bool = True) -> str | None:
    """Return Slurm's reason for keeping jobs off the node, as one short line, or None.

    Our own jobs can do without an accelerator that is out of reach, but Slurm would hand it out.
    """
    parts = [] if fitness.drained is None else [f"drained: {fitness.drained}"]
    machine = replace(fitness, drained=None, down=False)
    if not (machine.fit and all_usable):
        parts.append(f"{machine.standing}: {machine.cause or 'an accelerator is out of reach'}")
    # scontrol takes a quote at either end for its own.
    line = printable(" ".join("; ".join(parts).split())).replace('"', "'")
    return (OURS + line)[:LONGEST_REASON].rstrip(" '") if parts else None


def decide(node: SlurmNode, reason: str | None) -> Decision:
    """Return what to do about a node that should be drained for this reason, or for none."""
    ours = node.reason.startswith(OURS)
    if reason is None:
        # To resume would cancel a reboot that someone has asked for.
        resume = ours and not node.rebooting
        return Decision(Action.RESUMED, (RESUME,)) if resume else Decision(Action.LEFT_ALONE)
    drain = "State=DRAIN", f"Reason={reason}"
    if node.returns_to_service:
        # Slurm would drop any drain as the node registers. RESUME makes it forget that plan.
        return Decision(Action.DRAINED, (RESUME, drain))
    if not ours and node.out_of_service and (node.drained or node.reason != TEMPORARY_REASON):
        return Decision(Action.LEFT_ALONE)
    return Decision(Action.DRAINED, () if node.drained and reason == node.reason else (drain,))


def _carry_out(node: SlurmNode, reason: str | None) -> Action:
    action, updates = decide(node, reason)
    for changes in updates:
        scontrol.update_node(node.name, *changes)
    return action


def _read_drain(settings: Settings) -> str | None:
    timeout = min(settings.registry.timeout, REGISTRY_TIMEOUT)
    hurried = replace(settings, registry=replace(settings.registry, timeout=timeout))
    with open_registry(hurried) as registry:
        return registry.find(node_name(settings)).drained
