"""The rules of membership: who may have which task, and what each act makes of a node.

They read and write nothing. Every backend is driven by them, so a new rule goes here alone.
"""

import time
from typing import NamedTuple

from msgspec.structs import replace

from nodeagent.errors import NodeAgentError
from nodeagent.model.event import Kind
from nodeagent.model.node import BadRecord, Member, Removed, Spare
from nodeagent.registry import history
from nodeagent.registry.errors import (
    BadRecordError,
    CloneError,
    ConflictError,
    JobFullError,
    NotMemberError,
)
from nodeagent.registry.records import Record, with_drain
from nodeagent.registry.stored import REPLACED, StoredNode, Update
from nodeagent.settings.cluster import NodeDefault, NodeSettings

State = Member | Spare | Removed


class LastBeat(NamedTuple):
    """What a daemon last found. It is all that a registry which has lost data can be told."""

    state: State
    record: Record | None
    tombstone: str
    wall_time: float = 0
    steady_time: float = 0

    @property
    def is_forgotten(self) -> bool:
        """After so long a silence, the word of an eviction would have expired too."""
        return time.monotonic() - self.steady_time > history.MAX_AGE


class Application(NamedTuple):
    """The grounds on which a node asks for a task."""

    previous: Record | None
    """The record whose task it keeps, whether or not that is still stored."""
    standing_by: bool = False
    """It has waited as a spare or was replaced, so it gets a task only if it is fit."""


def plan_up(node: StoredNode) -> Application:
    if isinstance(node.stored, BadRecord):
        raise BadRecordError(node.stored)
    return Application(node.record)


def plan_beat(node: StoredNode, last: LastBeat | None) -> Application | None:
    """Decide what a daemon asks for. None: it left or was evicted, and stays out until `up`."""
    placed = node.record or isinstance(node.stored, BadRecord)
    was_out = last and (isinstance(last.state, Removed) or last.is_forgotten)
    if last and not placed and (node.left_or_evicted or was_out):
        return None
    held = last.record if last and not isinstance(node.found, Member) else None
    if held and not node.tombstone.startswith(_lost_task(held)):
        # Somebody has deleted or spoilt the record, and the daemon puts it back.
        return Application(replace(held, drained=node.drained))
    previous = plan_up(node).previous
    known = bool(last or node.found) or history.was_spare(node.past.events)
    return Application(previous, standing_by=known and not previous)


def plan_join(
    node: StoredNode, record: Record, previous: Record | None, replaces: str, *, moved: bool
) -> Update:
    """Give a node this record. `moved` says that another machine had registered the name."""
    before = None if isinstance(node.found, BadRecord) else node.found
    events = []
    if previous and not isinstance(before, Member):
        before = previous.member(present=True)
        if not history.ends_with(node.past.events, Kind.RESTORED):
            events.append(history.restore_event(node.name))
    if moved and previous:
        message = (
            f"its name passed from the machine at {previous.origin} to that at {record.origin}"
        )
        events.append(history.event(node.name, Kind.MOVED, message))
    events += history.changes(before, record.member(present=True))
    if replaces:
        message = f"took task {record.task} of job {record.job} from {replaces}"
        events.append(history.event(node.name, Kind.TAKEOVER, message))
    return Update(stored=record, drained=record.drained, tombstone="", events=tuple(events))


def plan_stand_by(node: StoredNode, spare: Spare) -> Update:
    before = node.found if isinstance(node.found, Spare) else None
    since, drained_since = (before.since, before.drained_since) if before else (time.time(), None)
    return Update(
        stored=replace(spare, since=since, drained_since=drained_since),
        drained=node.drained,
        tombstone="" if node.left_or_evicted else node.tombstone,
        events=tuple(history.changes(before, spare)),
    )


def plan_stop(node: StoredNode) -> Update:
    """A member is down at once and keeps its task. A spare is no longer listed."""
    down, record = history.event(node.name, Kind.DOWN, "its agent was stopped"), node.record
    if record and record.stopped:
        return replace(Update.keeping(node), stops=True)
    stored = record and replace(record, stopped=True, since=down.time)
    return replace(Update.keeping(node, down), stored=stored, stops=True)


def plan_drain(node: StoredNode, reason: str | None, by: str) -> Update:
    """Drain a node or, with no reason, lift its drain. A drain outlasts the node's task."""
    if isinstance(node.found, BadRecord):
        raise BadRecordError(node.found)
    if node.drained == reason:
        return Update.keeping(node)
    if reason is None:
        event = history.event(node.name, Kind.UNDRAINED, f"was undrained by {by}")
    else:
        event = history.event(node.name, Kind.DRAINED, f"was drained by {by}: {reason}")
    stored = with_drain(node.stored, reason, event.time)
    return replace(Update.keeping(node, event), stored=stored, drained=reason)


def may_be_drained(node: StoredNode) -> bool:
    """A node that was replaced, or was a spare, may come back, and so can be drained too."""
    expected_back = (node.tombstone or node.past.events) and not node.left_or_evicted
    return bool(node.found or expected_back or node.drained is not None)


def plan_remove(node: StoredNode, was: Member | Spare | BadRecord, by: str | None) -> Update:
    """It is evicted `by` someone, or else it leaves."""
    tombstone = f"was evicted by {by}" if by else "left"
    held = f", freeing task {was.task} of job {was.job}" if was.task is not None else ""
    event = history.event(node.name, Kind.EVICTED if by else Kind.LEFT, tombstone + held)
    return Update(
        stored=None, drained=node.drained, tombstone=tombstone, events=(event,), frees=True
    )


def plan_replace(node: StoredNode, record: Record, successor: str) -> Update:
    """The node loses the task in this record to another."""
    tombstone = _lost_task(record) + successor
    event = history.event(node.name, Kind.REPLACED, tombstone)
    return Update(
        stored=None, drained=node.drained, tombstone=tombstone, events=(event,), frees=True
    )


def plan_restore(node: StoredNode, last: LastBeat) -> Update:
    """The node has come back from a backup. Put back its drain and tombstone, and free an old task.

    The beat that follows claims the task that it last had.
    """
    event, drained, held = history.restore_event(node.name), last.state.drained, last.record
    stored = with_drain(node.stored, drained, event.time)
    update = Update(stored=stored, drained=drained, tombstone=last.tombstone, events=(event,))
    if isinstance(node.found, Member) and (node.found.since or 0) > last.wall_time:  # `up` has run.
        return replace(update, tombstone="")
    old = node.record
    outdated = old and not (held and (held.job, held.task) == (old.job, old.task))
    if outdated or isinstance(last.state, Removed):
        return replace(update, stored=None, frees=True)
    return update


def makes_a_spare(refusal: NodeAgentError, node: StoredNode, last: LastBeat | None) -> bool:
    """What a new daemon is refused is a mistake in its settings, unless it was replaced."""
    new = not last and not node.tombstone.startswith(REPLACED)
    return not isinstance(refusal, ConflictError if new else CloneError)


def may_replace(wanted: NodeSettings, holder: Member) -> bool:
    """Whether a fit newcomer may have that task, once `takeover_after` has passed."""
    return (
        holder.state == "down"
        and holder.job == wanted.job
        and holder.task < (wanted.job_size or 0)
        and wanted.task in (None, holder.task)
    )


def check_kept(wanted: NodeSettings, own: Record) -> None:
    """A member keeps its job and task, and asking for others is an error."""
    other_job = wanted.job is not NodeDefault.JOB and wanted.job != own.job
    if other_job or wanted.task not in (None, own.task):
        asked = f"job {wanted.job}" if other_job else f"task {wanted.task}"
        raise ConflictError(
            f"{own.node} already holds task {own.task} of job {own.job}, and was asked for {asked}",
            hint=f"To keep it, pass --job {own.job} --task {own.task}. "
            f"To change it, run `nodeagent leave --node {own.node}` first.",
        )


def check_fit(candidate: Spare) -> None:
    """A newcomer takes a free task in any condition. A spare, or a replacement, must be fit."""
    if not candidate.fit:
        cause = next(iter((*candidate.reasons, *candidate.fitness.faults)))
        why = cause.message if candidate.drained is None else f"it is drained ({cause.message})"
        raise JobFullError(
            f"{candidate.node} is not fit to take over a task of job {candidate.job}: {why}",
            hint="Repair or undrain it. `nodeagent status` shows what is amiss.",
        )


def not_member(node: Removed) -> NotMemberError:
    hint = "`nodeagent nodes` lists the members. A machine joins when nodeagent starts on it."
    return NotMemberError(node.why, hint=hint)


def _lost_task(record: Record) -> str:
    return f"{REPLACED} {record.task} of job {record.job} to "
