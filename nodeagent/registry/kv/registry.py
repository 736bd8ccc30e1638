"""The registry on a key-value store."""

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from nodeagent.model.event import Event
from nodeagent.model.node import BadRecord, Member, Membership, Spare
from nodeagent.registry.base import Census, RegistryOf
from nodeagent.registry.kv.change import Change
from nodeagent.registry.kv.keyspace import Generation, Keyspace, NodeKeys, entries_of
from nodeagent.registry.kv.roster import Roster
from nodeagent.registry.kv.session import KvSession
from nodeagent.registry.kv.store import Read, Store, Write
from nodeagent.registry.kv.view import View
from nodeagent.registry.records import name_of
from nodeagent.registry.stored import Update
from nodeagent.settings import Settings
from nodeagent.settings.cluster import RegistrySettings

if TYPE_CHECKING:
    from nodeagent.registry.runs import Runs


MAX_HISTORIES = 20_000
# etcd takes at most 128 operations in a transaction.
FORGOTTEN_AT_ONCE = 100


class KvRegistry(RegistryOf[NodeKeys]):
    def __init__(self, store: Store, settings: RegistrySettings) -> None:
        self.cluster = settings.cluster
        self.space = Keyspace(store, settings)

    def read(self, name: str) -> NodeKeys:
        return self.space.node_keys(name)

    def read_all(self) -> Iterator[NodeKeys]:
        keys = self.space.keys
        prefixes = keys.view, keys.history(), keys.tombstone("")
        entries = self.space.read(*(Read(prefix, prefix=True) for prefix in prefixes))
        named = (key for key in entries if key.startswith((keys.record(), keys.history())))
        return (NodeKeys.of(name, keys, entries) for name in sorted(set(map(name_of, named))))

    def read_absent(self) -> Iterator[NodeKeys]:
        keys = self.space.keys
        listed = keys.record(), keys.spare()
        entries = self.space.read(
            *(Read(prefix, prefix=True, values=False) for prefix in listed),
            *(Read(prefix, prefix=True) for prefix in (keys.history(), keys.tombstone(""))),
        )
        names = {name_of(key) for key in entries if key.startswith(keys.history())}
        names -= {name_of(key) for key in entries if key.startswith(listed)}
        return (NodeKeys.of(name, keys, entries) for name in names)

    def write(self, node: NodeKeys, update: Update) -> bool:
        change = Change(self.space)
        change.apply(node, update)
        if (done := change.commit()) and update.frees:
            self._forget_oldest()
        return done

    def session(self, settings: Settings, *, serving: bool) -> KvSession:
        return KvSession(self.space, settings, serving=serving)

    def dated(self, node: NodeKeys) -> Member | Spare | BadRecord | None:
        return self.space.dated(node.record, present=node.beating) if node.record else node.found

    def history_of(self, node: NodeKeys) -> list[Event]:
        return self.space.history_of(node)

    def seconds_down(self, node: NodeKeys) -> float:
        return self.space.seconds_down(node.record) if node.record else 0

    def stray_claims(self, node: NodeKeys) -> BadRecord | None:
        held = Change(self.space).claims_of(node)
        return BadRecord(self.space.keys.record(node.name), "is missing") if held else None

    def check_writable(self) -> None:
        self.space.store.check_writable(self.space.keys.generation)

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

    def runs(self) -> "Runs":
        from nodeagent.registry.kv.runs import KvRuns  # Most commands can do without.

        return KvRuns(self.space.store, self.space.keys.root)

    def put_catalog(self, run: str, user: str, data: bytes) -> None:
        self.space.commit([Write(self.space.keys.catalog(run, user), data)], {})

    def catalogs(self, run: str | None = None, user: str | None = None) -> list[bytes]:
        found = self.space.read(Read(self.space.keys.catalog(run, user), prefix=True))
        return [entry.value for entry in found.values()]

    def reconnect(self, settings: Settings) -> None:
        self.space.store = self.space.store.reconnected(settings.registry)

    def close(self) -> None:
        self.space.store.close()

    def _forget_oldest(self) -> None:
        """An autoscaler can go through nodes faster than their histories lapse."""
        space = self.space
        listing = Read(space.keys.history(), prefix=True, values=False)
        (counted,) = space.store.transact([listing._replace(limit=1)]).pages
        if counted.total > MAX_HISTORIES:
            # A history has a lease only while its node is neither a member nor drained.
            gone = (entry for entry in space.read(listing).values() if entry.lease)
            oldest = sorted(gone, key=lambda entry: entry.revision)[:FORGOTTEN_AT_ONCE]
            space.commit((Write(e.key, None) for e in oldest), {e.key: e.revision for e in oldest})
