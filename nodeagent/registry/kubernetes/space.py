"""One cluster's objects in a namespace, and what those of one node say.

A node holds a task while its ConfigMap names that task and the task's Lease names the node. Each
names only one, so no edit or half-made change can give a task to two nodes.
"""

import dataclasses
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from nodeagent.kubernetes.errors import WriteConflictError
from nodeagent.model.event import Event
from nodeagent.model.node import BadRecord, Member, Spare
from nodeagent.registry import history, records, retry
from nodeagent.registry.kubernetes import expiry
from nodeagent.registry.kubernetes.api import Api, Listed, Selection
from nodeagent.registry.kubernetes.clock import RESOLUTION, time_of_day
from nodeagent.registry.kubernetes.names import Name, Names, Role
from nodeagent.registry.kubernetes.objects import Content, Object
from nodeagent.registry.records import History, Record, SpareRecord
from nodeagent.registry.stored import StoredNode, Update
from nodeagent.settings.cluster import RegistrySettings

T = TypeVar("T")


class ObjectField(NamedTuple):
    key: str
    value: bytes


@dataclass(frozen=True, kw_only=True)
class NodeObjects(StoredNode):
    config_map: Object | None
    lease: Object | None = None
    """That of the task which the record names, whoever holds it; or the spare's."""

    @property
    def holds_lease(self) -> bool:
        return self.lease is not None and self.lease.holder == self.name


class Space:
    def __init__(self, api: Api, settings: RegistrySettings) -> None:
        self.api = api
        self.cluster = settings.cluster
        self.names = Names.of(settings)

    def racing(self, step: Callable[[int], T | None]) -> T:
        """Repeat a step until it gives a result, with no other writer getting in ahead of it."""
        for attempt in retry.races():
            with suppress(WriteConflictError):
                if (result := step(attempt)) is not None:
                    return result
        raise retry.contended(self.cluster)

    def selection(self, *roles: Role, **labels: str) -> Selection:
        return Selection(roles[0], self.names.selector(*roles, **labels))

    def listed(self, *roles: Role, **labels: str) -> Listed:
        return self.api.list(self.selection(*roles, **labels))

    def key(self, node: str) -> str:
        return f"configmap/{self.names.name(Role.NODE, node).text}/{node}"

    def read(self, name: str, *, excusing: bool = True) -> NodeObjects:
        """A node's own heartbeat is not `excusing` outages: others may have seen it down."""
        own = self.parse(name, self.api.get(self.names.name(Role.NODE, name)))
        lease_name = self.lease_name(own)
        return self.with_lease(own, lease_name and self.api.get(lease_name), excusing=excusing)

    def parse(self, name: str, config_map: Object | None) -> NodeObjects:
        data = config_map.data if config_map else {}
        entries = {part: ObjectField(self.key(name), text.encode()) for part, text in data.items()}
        stored: Record | Spare | BadRecord | None = None
        if "record" in entries:
            stored = records.or_bad(records.decode, entries["record"])
        elif "spare" in entries:
            stored = records.or_bad(records.decode_spare, entries["spare"])
        past = records.decode_history(entries.get("history"))
        return NodeObjects(
            name=name,
            stored=stored,
            past=past,
            tombstone=data.get("tombstone", "")[:1000],
            beating=False,
            config_map=config_map,
        )

    def lease_name(self, own: NodeObjects) -> Name | None:
        if own.record:
            return self.names.task(own.record.job, own.record.task)
        return self.names.name(Role.SPARE, own.name) if isinstance(own.stored, Spare) else None

    def with_lease(
        self, own: NodeObjects, lease: Object | None, *, excusing: bool = True
    ) -> NodeObjects:
        held, record, damage = lease and lease.holder == own.name, own.record, None
        if record and not held:
            fate = f"is held by {lease.holder!r:.100}" if lease else "is missing"
            problem = f"names task {record.task} of job {record.job}, whose Lease {fate}"
            damage = BadRecord(self.key(own.name), problem, record.job, record.task)
        alive = lease and held and not self.api.clock.lapsed(lease, excusing=excusing)
        beating = bool(alive and not (record and record.stopped))
        return dataclasses.replace(own, lease=lease, beating=beating, damage=damage)

    def dated(self, own: NodeObjects) -> Member | Spare | BadRecord | None:
        member, stored, lease = own.found, own.record, own.lease
        if not (stored and lease and isinstance(member, Member) and member.state == "down"):
            return member
        since = time_of_day(self.down_since(lease, stopped=stored.stopped))
        # The node's own time of stopping is finer, and is taken as far as its clock is right.
        doubt = 2 * RESOLUTION if stored.stopped else 0
        return replace(member, since=min(max(stored.since, since - doubt), since + doubt))

    def down_since(self, lease: Object, *, stopped: bool) -> float:
        """On the monotonic clock. Stopping renews a Lease for the last time."""
        clock = self.api.clock
        return min(clock.renewed(lease) if stopped else clock.expiry(lease), time.monotonic())

    def events(self, own: NodeObjects) -> list[Event]:
        return [*own.past.events, *self.unrecorded_down(own)]

    def unrecorded_down(self, own: NodeObjects) -> list[Event]:
        if not (own.lease and own.holds_lease) or own.beating:
            return []
        stopped = bool(own.record and own.record.stopped)
        since = time_of_day(self.down_since(own.lease, stopped=stopped))
        return history.unrecorded_down(own.name, own.past.events, own.record, lambda: since)

    def save(self, own: NodeObjects, update: Update) -> NodeObjects:
        """Write the node's ConfigMap, if it is still as it was read and this changes it."""
        stored, events, drained, tombstone = (
            update.stored,
            update.events,
            update.drained,
            update.tombstone,
        )
        past = History(history.extended(self.events(own), events), drained)
        data = {"node": own.name, "history": records.encode(past).decode()}
        labels = self.names.labels(Role.NODE, node=own.name)
        if isinstance(stored, Record):
            data["record"] = records.encode(replace(stored, drained=drained)).decode()
            labels |= self.names.labels(Role.NODE, task=f"{stored.job}-{stored.task}")
        elif isinstance(stored, BadRecord) and own.config_map:
            data = own.config_map.data | data
            labels = dict(own.config_map.content.labels)
        elif drained is None:
            labels |= expiry.label(self.api, history.MAX_AGE)
        if isinstance(stored, Spare):
            data["spare"] = records.encode(SpareRecord(replace(stored, drained=drained))).decode()
        if tombstone:
            data["tombstone"] = tombstone
        name = self.names.name(Role.NODE, own.name)
        saved = self.api.ensure(name, Content(labels, data), own.config_map)
        return self.with_lease(self.parse(own.name, saved), own.lease)

    def stays_silent(self, lease: Object, until: float = math.inf) -> bool:
        """Wait to see for oneself, on one clock, that nobody renews this Lease."""
        clock = self.api.clock
        while (remaining := min(clock.proven_silent_at(lease), until) - time.monotonic()) > 0:
            time.sleep(min(remaining, 1))
            if (now := self.api.get(Name(Role.TASK, lease.name))) and now.stamp != lease.stamp:
                return False
        return True
