"""What a node brings to a run, and what a rank is told: both come from the node's record."""

import os
from collections import Counter

from msgspec.structs import replace

from nodeagent.accelerators.masks import CUDA, ROCR
from nodeagent.config import Config
from nodeagent.errors import UsageError
from nodeagent.jobs import run_variables
from nodeagent.jobs.devices import accelerators
from nodeagent.jobs.environment import job_environment
from nodeagent.jobs.frameworks.framework import Launch, Slot
from nodeagent.jobs.task_view import TaskView
from nodeagent.model.address import Address
from nodeagent.model.condition import Condition
from nodeagent.model.node import Member, Membership, Spare
from nodeagent.model.run import MAX_MESSAGE_LENGTH, Cause, Fault, Location, NodeOffer, Run, Spec
from nodeagent.registry.identity import own_host
from nodeagent.settings import Settings

# Whatever jobs the nodes joined, the ranks of a run are one job.
JOB = "worker"
MOST_AILMENTS = 8


def offer_of(node: Member | Spare, settings: Settings) -> NodeOffer:
    address = node.address or settings.node.address
    devices = accelerators(node.advertisement)
    kinds = Counter(" ".join(filter(None, (each.type, each.model))) for each in devices)
    fabric = next((each.fabric for each in devices if each.fabric), "")
    return NodeOffer(
        host=Address.parse(address).host if address else own_host(settings),
        task=None if node.task is None else (node.job, node.task),
        devices=" and ".join(f"{count} x {kind}" for kind, count in sorted(kinds.items())),
        device_count=len(devices),
        place=Location(fabric, node.advertisement.location or ""),
        fault=_fault(node),
        not_ready=_why_not_ready(node),
        ailments=tuple(map(_unhealthy, node.fitness.survivable[:MOST_AILMENTS])),
    )


def _fault(node: Member | Spare) -> Fault | None:
    if fatal := node.fitness.fatal:
        return _unhealthy(fatal[0])
    if node.drained is not None:
        return Fault(Cause.DRAINED, f"is drained: {node.drained}"[:MAX_MESSAGE_LENGTH])
    return None


def _unhealthy(fault: Condition) -> Fault:
    # Which of the operator's checks has failed tells two faults apart, and which port does not.
    code = f"{fault.code} {fault.subject}" if fault.code == "check_failed" else fault.code
    return Fault(Cause.UNHEALTHY, f"is unhealthy: {fault}"[:MAX_MESSAGE_LENGTH], code)


def _why_not_ready(node: Member | Spare) -> str | None:
    """A daemon is down for a moment at each upgrade and after each outage, which harms no job."""
    fitness = node.fitness
    if fitness.down:
        return "has no running daemon"
    return None if fitness.fit else f"is not ready: {fitness.cause}"[:MAX_MESSAGE_LENGTH]


def check_per_device(spec: Spec, node: Member | Spare) -> None:
    """A PyTorch program picks its own device. The others are given one through a GPU's mask."""
    several = len(accelerators(node.advertisement)) > 1
    masked = node.advertisement.mask.keys() & {CUDA, ROCR}
    if spec.per_device and spec.framework != "torch" and several and not masked:
        raise UsageError(
            f"--per-device can give a {spec.framework} process only an NVIDIA or AMD GPU",
            hint="Without it, one process on each node uses all the accelerators.",
        )


def ports_needed(spec: Spec, node: Member | Spare) -> int:
    """Each TensorFlow process listens, where the others meet at the first."""
    each_listens = spec.per_device and spec.framework == "tensorflow"
    return max(len(accelerators(node.advertisement)), 1) if each_listens else 1


def launches(
    run: Run, rank: int, node: Member | Spare, config: Config
) -> list[tuple[Launch, int | None]]:
    """For each process of a rank: what `exec` would give it, and its NUMA node."""
    own = replace(node.advertisement, reasons=())
    members = tuple(
        Member(seat.node, JOB, task, str(Address(seat.host, seat.port)), own)
        for task, seat in enumerate(run.seats)
    )
    settings = config.settings
    view = TaskView(Membership(settings.registry.cluster, run.attempt, members), members[rank])
    ours = {run_variables.NAME: settings.supervisor.name, run_variables.ATTEMPT: str(run.attempt)}
    numa_nodes = [each.numa_node for each in accelerators(own) if run.spec.per_device] or [None]
    found = []
    for index, numa_node in enumerate(numa_nodes):
        slot = Slot(index, len(numa_nodes))
        launch = job_environment(run.spec.framework, view, config, os.environ, slot)
        found.append((launch._replace(variables=launch.variables | ours), numa_node))
    return found
