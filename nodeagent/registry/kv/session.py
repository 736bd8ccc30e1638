"""A daemon's lease, and what it puts back when the store returns empty or from a snapshot."""

from typing import NamedTuple, Self

from nodeagent.model.event import Kind
from nodeagent.model.node import Member, Spare
from nodeagent.registry import history
from nodeagent.registry.backend import TTLS_TO_REFILL, Session
from nodeagent.registry.candidate import Candidate
from nodeagent.registry.identity import node_name
from nodeagent.registry.kv.claims import KvClaims
from nodeagent.registry.kv.keyspace import (
    LAST_SEEN_SECONDS,
    Generation,
    Keyspace,
    NodeKeys,
    base_number,
)
from nodeagent.registry.kv.roster import Roster
from nodeagent.registry.kv.store import Entry, Read, Write, new_lease, revision_of
from nodeagent.registry.rules import LastBeat
from nodeagent.settings import Settings

# More changes than can have been made since the last beat of whoever notices a loss.
GENERATION_LEAP = 1_000_000


class _Seen(NamedTuple):
    """What a heartbeat last read. None of it can go back, unless the store does."""

    generation: int = 0
    base: int = 0
    history: int = 0

    @classmethod
    def of(cls, generation: Generation, history_key: Entry | None) -> Self:
        return cls(generation.number, base_number(generation.base), revision_of(history_key))

    def is_before(self, other: "_Seen") -> bool:
        return self.generation < other.generation or self.history < other.history


class KvSession(Session[NodeKeys]):
    def __init__(self, space: Keyspace, settings: Settings, *, serving: bool) -> None:
        super().__init__()
        self.space = space
        self.settings = settings
        self.lease = new_lease() if serving else 0
        self.roster = Roster(space)
        self.has_beaten = False
        self._node = node_name(settings)
        self._seen = _Seen()
        self._verified = 0
        """The revision of a record that was found to be right."""

    def renew(self, *, unchanged: bool) -> bool:
        """A member's usual beat reads no values."""
        store, keys = self.space.store, self.space.keys
        if not (self.has_beaten and store.renew(self.lease)):
            store.grant(self.lease, self.settings.registry.ttl)
        verified, self._verified = self._verified, 0
        if not (unchanged and verified):
            return False
        names = [key(self._node) for key in (keys.record, keys.presence, keys.history)]
        found = self.space.read(
            *(Read(it, values=False) for it in names), self.space.generation_read
        )
        record, presence, past = map(found.get, names)
        seen = _Seen.of(Generation.of(keys, found), past)
        present = presence and presence.lease == self.lease
        if not present or revision_of(record) != verified or seen.is_before(self._seen):
            return False
        self._seen, self._verified = seen, verified
        self._renew_last_seen()
        return True

    def claims(self, candidate: Candidate) -> KvClaims:
        return KvClaims(self, candidate)

    def holds(self, node: NodeKeys) -> bool:
        key = node.presence_key if node.record_key else node.spare_key
        return bool(key and key.lease == self.lease)

    def remember(self, node: NodeKeys, *, wrote: bool) -> None:
        """Note the end of a beat, in which the node was read like this."""
        seen = _Seen.of(node.generation, node.history_key)
        self._seen = seen._replace(history=seen.history + wrote)
        self._verified = 0 if wrote else revision_of(node.record_key)
        if node.record:
            self.roster = Roster(self.space)  # Only a spare needs its copy of the cluster.
        if self.has_beaten:
            self._renew_last_seen()
        self.has_beaten = True

    def after_loss(self, node: NodeKeys, last: LastBeat) -> NodeKeys | None:
        seen, now = self._seen, _Seen.of(node.generation, node.history_key)
        vanished = isinstance(last.state, Member) and not (node.record_key or node.tombstone)
        lost = now.is_before(seen) or vanished
        if isinstance(last.state, Spare) and (lost or now.base != seen.base):
            self.hold_back(self.settings.registry.ttl + self.settings.node.takeover_after)
        return None if lost and self._announce_loss(node) else node

    def has_gone_back(self, node: NodeKeys) -> bool:
        written = revision_of(node.history_key)
        # It may have been put back, drained or evicted since the loss was announced.
        changed_since = written > revision_of(node.generation.base)
        replaced = history.ends_with(node.past.events, Kind.REPLACED)
        return written < self._seen.history and (replaced or not changed_since)

    def _renew_last_seen(self) -> None:
        lease = self.space.keys.last_seen_lease(self._node)
        if not self.space.store.renew(lease):
            self.space.store.grant(lease, LAST_SEEN_SECONDS)

    def _announce_loss(self, node: NodeKeys) -> bool:
        """Lift the generation past all that were used, and hold newcomers back for a while.

        Returns False if another node has done so already.
        """
        keys, base = (
            self.space.keys,
            (self._seen.generation // GENERATION_LEAP + 1) * GENERATION_LEAP,
        )
        if base_number(node.generation.base) >= base:
            return False
        self.space.store.grant(lease := new_lease(), TTLS_TO_REFILL * self.settings.registry.ttl)
        writes = [Write(keys.generation_base, b"%d" % base), Write(keys.refilling, b"", lease)]
        self.space.commit(writes, {keys.generation_base: revision_of(node.generation.base)})
        return True
