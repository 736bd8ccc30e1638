"""What `drain`, `undrain`, `leave` and `evict` did to each node."""

from collections.abc import Sequence

import structlog

from nodeagent.cli.views.listing import some_of
from nodeagent.model.node import BadRecord, Member, Removed, Spare
from nodeagent.registry.fleet import Evicted
from nodeagent.registry.wait import why_not_ready


class WorkLog:
    """Logs what `drain --wait` waits for, whenever that changes."""

    def __init__(self) -> None:
        self._said = ""

    def __call__(self, left: Sequence[object]) -> None:
        if (line := some_of(list(map(str, left)), "; ")) != self._said:
            self._said = line
            structlog.get_logger().info(f"waiting: {line}")


def drain_document(node: Member | Spare | Removed) -> dict[str, object]:
    ready = isinstance(node, Member) and node.ready
    return {"node": node.node, "drained": node.drained, "ready": ready}


def drain_line(node: Member | Spare | Removed) -> str:
    if isinstance(node, Member):
        state = "ready" if node.ready else f"not ready ({why_not_ready(node)})"
        return f"{node.node} is {state}. It holds task {node.task} of job {node.job}."
    state = "not drained" if node.drained is None else f"drained ({node.drained})"
    place = "It is a spare." if isinstance(node, Spare) else "It is not in the cluster now."
    return f"{node.node} is {state}. {place}"


def removal_document(name: str, removed: Evicted | None) -> dict[str, object]:
    job, task = (removed.job, removed.task) if removed else (None, None)
    return {"node": name, "job": job, "task": task}


def removal_line(name: str, removed: Evicted, *, dry_run: bool = False) -> str:
    match removed:
        case Member(job=job, task=task) if dry_run:
            return f"Would evict {name}, which is {removed.state}, from task {task} of job {job}."
        case Member(job=job, task=task):
            return f"{name} is no longer a member. Task {task} of job {job} is free."
        case Spare():
            return f"Would evict the spare {name}." if dry_run else f"{name} is no longer a spare."
        case BadRecord() if dry_run:
            return f"Would remove the unreadable record of {name}."
    return f"Removed the unreadable record of {name}, and freed what it held."
