"""What `nodeagent runs` tells of each run."""

import time
from typing import NamedTuple

from nodeagent.errors import NodeAgentError
from nodeagent.jobs.run.assignment import why_unfit
from nodeagent.model.run import Incident
from nodeagent.registry.runs import BadRunError, Runs


class Report(NamedTuple):
    name: str
    state: str
    """The run's, or `abandoned` for one that has not ended and has no node left."""
    framework: str
    size: int
    attempt: int
    restarts: int
    max_restarts: int
    exit_code: int | None
    waiting_for: str | None
    ranks: list[str | None]
    """None for a rank that waits for a node."""
    standbys: list[str]
    unfit: dict[str, str]
    """Why each of these standbys would be passed over."""
    incidents: list[Incident]


def reports(runs: Runs, name: str | None) -> tuple[list[Report], list[str]]:
    """Of the named run or of all, and why any other cannot be read."""
    if name:
        if found := _report(runs, name):
            return [found], []
        raise NodeAgentError(f"there is no run named {name}", hint="`nodeagent runs` lists them.")
    readable, problems = [], []
    for each in runs.names():
        try:
            readable.append(_report(runs, each))
        except BadRunError as error:
            problems.append(error.message)
    return list(filter(None, readable)), problems


def _report(runs: Runs, name: str) -> Report | None:
    if (run := runs.read(name).run) is None:
        return None
    ended = run.exit_code is not None
    present = [each for each in runs.participants(name) if each.run == run.id and not ended]
    ranks = [None if seat.vacant else seat.node for seat in run.seats]
    seated = set(ranks)
    standbys = sorted((p for p in present if p.node not in seated), key=lambda p: p.node)
    reasons = {
        each.node: why_unfit(each, run.devices if run.seats else each.offer.devices)
        for each in standbys
    }
    now = time.time()
    return Report(
        name,
        run.state if ended or present else "abandoned",
        run.spec.framework,
        run.spec.size,
        run.attempt,
        run.restarts,
        run.max_restarts,
        run.exit_code,
        run.waiting_for if present and run.waiting_for else None,
        ranks,
        [each.node for each in standbys],
        {node: why for node, why in reasons.items() if why},
        [incident.until(now) if present else incident for incident in run.incidents],
    )


def ranks_held(runs):
    return ()
