"""The registry on a key-value store."""

import math
from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import TYPE_CHECKING

from nodeagent.model.event import Event
from nodeagent.model.node import Advertisement, BadRecord, Member, Membership, Removed, Spare
from nodeagent.registry import history
from nodeagent.registry.kv import operations
from nodeagent.registry.kv.heartbeat import KvHeartbeat
from nodeagent.registry.kv.join import Joiner
from nodeagent.registry.kv.keyspace import Generation, Keyspace, NodeKeys, entries_of
from nodeagent.registry.kv.roster import Roster
from nodeagent.registry.kv.store import Read, Store, Write
from nodeagent.registry.kv.view import View
from nodeagent.registry.protocol import Census, Registry
from nodeagent.registry.records import decode_history, decode_spare, name_of
from nodeagent.settings import Settings
from nodeagent.settings.cluster import RegistrySettings

if TYPE_CHECKING:
    from nodeagent.registry.runs import Runs


class KvRegistry(Registry):
    def __init__(self, store: Store, settings: RegistrySettings) -> None:
        self.cluster = settings.cluster
        self.space = Keyspace(store, settings)

    def check_join(self, settings: Settings) -> None:
        Joiner(self.space, settings, Advertisement()).check()

    def join(self, settings: Settings, advertisement: Advertisement) -> Member:
        return Joiner(self.space, settings, advertisement).join()

    def heartbeat(self, settings: Settings) -> KvHeartbeat:
        return KvHeartbeat(self.space, settings)

    def node(self, name: str) -> Member | Spare:
        own = self.space.node_keys(name)
        if record := own.record():
            return self.space.dated(record, present=bool(own.presence))
        if own.spare:
            return decode_spare(own.spare)
        raise self.space.not_member(own)

    def find(self, name: str) -> Member | Spare | Removed:
        own = self.space.node_keys(name)
        return self.node(name) if own.stored or own.spare else self.space.removed(own)

    def absent_drains(self) -> list[Removed]:
        histories = self.space.read(Read(self.space.keys.history(), prefix=True))
        names = (name_of(key) for key, each in histories.items() if decode_history(each).drained)
        return [each for each in map(self.find, names) if isinstance(each, Removed)]

    def membership(self) -> Membership:
        space = self.space
        return View(space).membership(space.read(Read(space.keys.view, prefix=True)))

    def follow(self, deadline: float = math.inf) -> Iterator[Membership]:
        view, last = View(self.space), None
        for entries in self.space.store.follow(self.space.keys.view, deadline):
            if (membership := view.membership(entries)) != last:
                last = membership
                yield membership

    def roster(
        self, wanted: Mapping[str, int] | None = None, deadline: float = 0, node: str | None = None
    ) -> Iterator[Membership]:
        return Roster(self.space, node).follow(wanted or {}, deadline)

    def census(self) -> Census:
        reads = [*self.space.census_reads, self.space.generation_read]
        records, present, generation = self.space.store.transact(reads).pages
        number = Generation.of(self.space.keys, entries_of([generation])).number
        return Census(records.total, present.total, number)

    def drain(
        self, name: str, reason: str | None, by: str, *, unjoined: bool = False
    ) -> Member | Spare | Removed:
        return operations.drain(self.space, name, reason, by, unjoined=unjoined)

    def remove(
        self, name: str, by: str | None = None, down_for: float | None = None
    ) -> Member | Spare | BadRecord | None:
        return operations.remove(self.space, name, by, down_for)

    def events(self, name: str | None = None, since: float = 0) -> list[Event]:
        space, keys = self.space, self.space.keys
        everything = [Read(keys.view, prefix=True), Read(keys.history(), prefix=True)]
        entries = space.read(*(space.node_reads(name) if name else everything))
        named = (key for key in entries if key.startswith((keys.record(), keys.history())))
        events: list[Event] = []
        for node in sorted(set(map(name_of, named))):
            own = NodeKeys.of(node, keys, entries)
            recorded = decode_history(own.history).events
            events += (*recorded, *space.unrecorded_down(own, recorded))
        return sorted(history.recent(events, since), key=attrgetter("time"))

    def add_event(self, event: Event) -> None:
        operations.add_event(self.space, event)

    def runs(self) -> "Runs":
        from nodeagent.registry.kv.runs import KvRuns  # Most commands can do without.

        return KvRuns(self.space.store, self.space.keys.root)

    def put_catalog(self, run: str, user: str, data: bytes) -> None:
        self.space.commit([Write(self.space.keys.catalog(run, user), data)], {})

    def catalogs(self, run: str | None = None, user: str | None = None) -> list[bytes]:
        found = self.space.read(Read(self.space.keys.catalog(run, user), prefix=True))
        return [entry.value for entry in found.values()]

    def close(self) -> None:
        self.space.store.close()
