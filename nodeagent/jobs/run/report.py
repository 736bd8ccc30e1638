"""What `nodeagent runs` tells of each run."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from nodeagent.jobs.run.control import no_such_run
from nodeagent.jobs.run.judgement import why_unfit
from nodeagent.model.run import Incident, PastRun
from nodeagent.registry.base import Registry
from nodeagent.registry.checkpoints import list_catalogs
from nodeagent.registry.runs import BadRunError, Runs


class RunReport(NamedTuple):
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
    user: str | None
    why_failed: str | None
    earlier: tuple[PastRun, ...]
    """The last runs of this name, oldest first."""
    checkpoint: str | None
    """The name of the last that was committed."""
    checkpoint_age: float | None
    work_lost: list[float | None]
    """For each incident, the seconds of training since the checkpoint that the run resumed from."""


def reports(registry: Registry, name: str | None) -> tuple[list[RunReport], list[str]]:
    """Of the named run or of all, and why any other cannot be read."""
    if name:
        if found := _report(registry, name):
            return [found], []
        raise no_such_run(name)
    readable, problems = [], []
    for each in registry.runs().names():
        try:
            readable.append(_report(registry, each))
        except BadRunError as error:
            problems.append(error.message)
    return list(filter(None, readable)), problems


def _report(registry: Registry, name: str) -> RunReport | None:
    runs = registry.runs()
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
    catalogs = list_catalogs(registry, name) if run.spec.checkpoints else []
    catalog = next((each for each in catalogs if each.run_id == run.id), None)
    latest = catalog.latest if catalog else None
    return RunReport(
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
        run.spec.user or None,
        run.why_failed or None,
        run.earlier,
        latest.name if latest else None,
        round(max(now - latest.time, 0), 1) if latest else None,
        [catalog.work_lost(run.id, it.attempt) if catalog else None for it in run.incidents],
    )


class HeldRank(NamedTuple):
    node: str
    run: str
    rank: int


def ranks_held(runs: Runs) -> Iterator[HeldRank]:
    """The ranks whose processes may still be at work, in any run that has a node left."""
    for name in runs.names():
        with suppress(BadRunError):
            if (run := runs.read(name).run) and run.live:
                present = {it.node: it for it in runs.participants(name) if it.run == run.id}
                for rank, seat in enumerate(run.seats if present else ()):
                    holder = present.get(seat.node)
                    if not (seat.done or (holder and holder.cleared >= run.attempts)):
                        yield HeldRank(seat.node, name, rank)
