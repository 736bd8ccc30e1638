"""Collects the writes of one transaction, and keeps the keys that belong together in step."""

import math
import random

from msgspec.structs import replace

from nodeagent.model.node import BadRecord, Spare
from nodeagent.registry import history
from nodeagent.registry.kv.keyspace import LAST_SEEN_SECONDS, Keyspace, NodeKeys
from nodeagent.registry.kv.store import Entry, Read, Write, revision_of
from nodeagent.registry.records import (
    History,
    Record,
    SpareRecord,
    encode,
    encode_brief,
)
from nodeagent.registry.stored import Update


class Change:
    """It is made only if each node that it touches is still as it was read."""

    def __init__(self, space: Keyspace) -> None:
        self._space = space
        self._keys = space.keys
        self._leases: set[int] = set()
        self.writes: list[Write] = []
        self.expect: dict[str, int] = {}

    def commit(self) -> bool:
        for lease in self._leases:
            self._space.store.grant(lease, LAST_SEEN_SECONDS)
        return not self.writes or self._space.commit(self.writes, self.expect)

    def delete(self, *entries: Entry | None) -> None:
        self.writes += [Write(entry.key, None) for entry in entries if entry]

    def seen_now(self, name: str) -> int:
        """Renew the node's last-seen lease, just before the commit."""
        self._leases.add(lease := self._keys.last_seen_lease(name))
        return lease

    def apply(self, own: NodeKeys, update: Update, lease: int = 0) -> None:
        """Bring a node's keys in line with an update. `lease` is that of its own heartbeat."""
        keys, name, stored, before = self._keys, own.name, update.stored, len(self.writes)
        if isinstance(stored, Record) and stored != own.record:
            # The brief follows the record, and is believed only while it is not the older.
            self.writes += [
                Write(keys.record(name), encode(stored)),
                Write(keys.brief(name), encode_brief(stored, random.getrandbits(16))),
            ]
        if isinstance(stored, Spare):
            had = own.spare_key.lease if own.spare_key else 0
            if stored != own.stored or lease not in (0, had):
                self.writes.append(
                    Write(keys.spare(name), encode(SpareRecord(stored)), lease or had)
                )
        elif not isinstance(stored, BadRecord):
            self.delete(own.spare_key)
        if update.stops or update.frees:
            self.delete(own.presence_key)
            self.seen_now(name)
        if update.frees:
            self._free(own)
        if update.tombstone != own.tombstone:
            words = update.tombstone.encode() or None
            self.writes.append(
                Write(keys.tombstone(name), words, self.seen_now(name) if words else 0)
            )
        if update.events or len(self.writes) > before:
            self.note(own, update)

    def note(self, own: NodeKeys, update: Update) -> None:
        """Every change of a node writes its history, so that revision guards them all.

        A lapse writes nothing, and a hand may write anything, so two more keys are compared.
        """
        keys, name = self._keys, own.name
        # A lapse is only worked out now, and must not seem to follow what ends it.
        earliest = min((event.time for event in update.events), default=math.inf)
        lapse = self._space.history_of(own)[len(own.past.events) :]
        news = [*(replace(it, time=min(it.time, earliest)) for it in lapse), *update.events]
        lasting = isinstance(update.stored, Record | BadRecord) or update.drained is not None
        value = encode(History(history.extended(own.past.events, news), update.drained))
        self.writes.append(Write(keys.history(name), value, 0 if lasting else self.seen_now(name)))
        self.expect |= {
            keys.history(name): revision_of(own.history_key),
            keys.record(name): revision_of(own.record_key),
            keys.presence(name): revision_of(own.presence_key),
        }

    def claims_of(self, own: NodeKeys) -> list[Entry]:
        """With no record to go by, every claim is searched for the node's name."""
        if isinstance(own.stored, Spare):
            return []
        everything = [Read(self._keys.claims, prefix=True)]
        reads = map(Read, self._keys.claims_of(own.record)) if own.record else everything
        return [it for it in self._space.read(*reads).values() if it.value == own.name.encode()]

    def _free(self, own: NodeKeys) -> None:
        claims = self.claims_of(own)
        self.delete(own.record_key, *claims)
        self.writes.append(Write(self._keys.brief(own.name), None))
        if own.record_key or claims:
            self.writes.append(Write(self._keys.generation, b""))
