"""Finds the work that is still on drained nodes: the ranks of runs, and Slurm's jobs."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from nodeagent.errors import NodeAgentError, UnavailableError
from nodeagent.jobs.run.report import ranks_held
from nodeagent.registry.base import Registry
from nodeagent.schedulers import scontrol

FIRST_PAUSE_SECONDS = 0.2
LONGEST_PAUSE_SECONDS = 5


class Work(NamedTuple):
    """One thing that a drain still waits for."""

    node: str | None
    """None if it is unknown where work is left."""
    message: str

    def __str__(self) -> str:
        return f"{self.node} {self.message}" if self.node else self.message


def wait_until_idle(
    registry: Registry,
    names: Collection[str],
    timeout: float,
    show: Callable[[Sequence[Work]], None],
) -> list[Work]:
    """Wait for the work to leave these nodes, and return what was left at the timeout."""
    deadline, pause = time.monotonic() + timeout, FIRST_PAUSE_SECONDS
    while left := [*_ranks(registry, names), *_slurm_jobs(names)]:
        if (seconds := deadline - time.monotonic()) <= 0:
            break
        show(left)
        time.sleep(min(pause, seconds))
        pause = min(1.5 * pause, LONGEST_PAUSE_SECONDS)
    return left


def _ranks(registry: Registry, names: Collection[str]) -> Iterator[Work]:
    try:
        for held in ranks_held(registry.runs()):
            if held.node in names:
                yield Work(held.node, f"still has rank {held.rank} of run {held.run}")
    except UnavailableError as error:
        yield Work(None, f"the runs cannot be read: {error.message}")


def _slurm_jobs(names: Collection[str]) -> Iterator[Work]:
    try:
        nodes = scontrol.find_nodes(names)
    except NodeAgentError as error:
        yield Work(None, f"Slurm cannot be asked: {error.message}")
        return
    for name, node in nodes.items():
        if not node.out_of_service:
            yield Work(name, "is not drained in Slurm until `nodeagent check --slurm` runs there")
        elif node.busy:
            yield Work(name, "still has jobs in Slurm")
