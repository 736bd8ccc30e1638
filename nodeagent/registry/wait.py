"""Waits until enough tasks of each job are up and ready."""

import itertools
import math
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import structlog

from nodeagent.errors import UnavailableError, UsageError
from nodeagent.model.node import BadRecord, Member, Membership
from nodeagent.registry.base import Registry
from nodeagent.registry.retry import attempts
from nodeagent.settings.cluster import job_name

MAX_COUNT = 1_000_000
MAX_NAMED = 20
ABSENT = "not joined"
# How long a node that the registry does not know is given for its daemon's next beat.
SECONDS_TO_APPEAR = 10


class Missing(NamedTuple):
    """A task that is not ready, or a run of tasks that nobody holds."""

    job: str
    first_task: int
    last_task: int
    node: str | None
    why: str

    def __str__(self) -> str:
        last = f"-{self.last_task}" if self.last_task > self.first_task else ""
        node = f" ({self.node})" if self.node else ""
        return f"{self.job}/{self.first_task}{last}{node}: {self.why}"


class WaitProgress(NamedTuple):
    wanted: Mapping[str, int]
    ready: Mapping[str, int]
    missing: tuple[Missing, ...]
    bad_records: tuple[BadRecord, ...] = ()
    own: str | None = None
    """Why the waiting node cannot start, though all the tasks are ready."""

    @property
    def obstacles(self) -> tuple[Missing | str, ...]:
        return (self.own,) if self.own else self.missing

    def __str__(self) -> str:
        return ", ".join(f"{job} {self.ready[job]}/{count}" for job, count in self.wanted.items())


ProgressCallback = Callable[[WaitProgress], None]


class WaitTimeoutError(UnavailableError):
    def __init__(self, timeout: float, progress: WaitProgress) -> None:
        faults = (*progress.obstacles, *progress.bad_records)
        named = [str(fault) for fault in faults[:MAX_NAMED]]
        if more := len(faults) - len(named):
            named.append(f"and {more} more")
        super().__init__(
            f"timed out after {timeout:g} s with {progress} ready; {'; '.join(named)}",
            hint="`nodeagent nodes` shows every member, and `nodeagent doctor` checks a node.",
        )
        self.progress = progress


def parse_counts(arguments: Iterable[str]) -> dict[str, int]:
    """Read JOB=COUNT arguments. One argument may hold several, with commas or spaces between."""
    wanted: dict[str, int] = {}
    for item in re.sub(r"\s*=\s*", "=", " ".join(arguments)).replace(",", " ").split() or [""]:
        job, equals, count = item.partition("=")
        try:
            if not equals:
                raise ValueError("it has no '='")
            if not re.fullmatch(r"[0-9]{1,7}", count) or int(count) > MAX_COUNT:
                raise ValueError(f"a count is a number from 0 to {MAX_COUNT}")
            if wanted.setdefault(job_name(job), int(count)) != int(count):
                raise ValueError(f"job {job} already has the count {wanted[job]}")
        except ValueError as error:
            raise UsageError(
                f"cannot wait for {item!r:.100}: {error}", hint="Write JOB=COUNT, as in worker=8."
            ) from error
    return wanted


def wait_for(
    registry: Registry,
    wanted: Mapping[str, int],
    timeout: float,
    on_progress: ProgressCallback = lambda _: None,
    node: str | None = None,
) -> Membership:
    """The first roster in which tasks 0 to COUNT - 1 of each job are up and ready.

    A `node` is about to start its part of the job. It also waits to hold a task itself, and for a
    registry that is away from the start.
    """
    deadline = time.monotonic() + timeout
    last = WaitProgress(wanted, dict.fromkeys(wanted, 0), ())
    unknown_since = None
    for membership in _rosters(registry, wanted, deadline, node):
        now = progress_of(membership, wanted)
        if node and not now.missing and all(each.node != node for each in membership.members):
            now = now._replace(own=f"{node} has no task")
            if spare := next((each for each in membership.spares if each.node == node), None):
                now, unknown_since = now._replace(own=f"{node} is a spare: {spare.why}"), None
            else:
                unknown_since = unknown_since or time.monotonic()
                if time.monotonic() >= min(unknown_since + SECONDS_TO_APPEAR, deadline):
                    registry.node(node)  # Raises an error that says why the node is not there.
        if now != last:
            on_progress(last := now)
        if not now.obstacles:
            return membership
    raise WaitTimeoutError(timeout, last)


def _rosters(
    registry: Registry, wanted: Mapping[str, int], deadline: float, node: str | None
) -> Iterator[Membership]:
    for attempt in attempts(math.inf):
        try:
            yield from registry.roster(wanted, deadline, node)
        except UnavailableError as error:
            if node is None or time.monotonic() >= deadline:
                raise
            if attempt == 0:
                structlog.get_logger().warning(f"{error.message}; still trying")
        else:
            return


def progress_of(membership: Membership, wanted: Mapping[str, int]) -> WaitProgress:
    jobs: dict[str, list[Member]] = {job: [] for job in wanted}
    for member in membership.members:
        if member.task < wanted.get(member.job, 0):
            jobs[member.job].append(member)
    missing = (_missing(job, members, wanted[job]) for job, members in jobs.items())
    ready = {job: sum(member.ready for member in members) for job, members in jobs.items()}
    return WaitProgress(wanted, ready, tuple(itertools.chain(*missing)), membership.bad_records)


def why_not_ready(member: Member) -> str:
    reasons = ["down"] if member.fitness.down else []
    if member.drained is not None:
        reasons.append(f"drained: {member.drained}")
    return ", ".join(reasons + [reason.message for reason in member.advertisement.reasons])


def _missing(job: str, members: list[Member], count: int) -> Iterator[Missing]:
    expected = 0
    for member in members:
        if member.task > expected:
            yield Missing(job, expected, member.task - 1, None, ABSENT)
        if not member.ready:
            yield Missing(job, member.task, member.task, member.node, why_not_ready(member))
        expected = member.task + 1
    if expected < count:
        yield Missing(job, expected, count - 1, None, ABSENT)
