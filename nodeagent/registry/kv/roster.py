"""The membership in brief, at about 150 bytes a member, and then only what has changed.

It lists the records' keys and the briefs. Where a record has no brief, or has been changed by
hand, it is fetched too. Heartbeats are only counted, unless one is missing.
"""

import heapq
import random
import time
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from nodeagent.model.node import BadRecord, Member, Membership
from nodeagent.registry import retry
from nodeagent.registry.kv.keyspace import Generation, Keyspace, entries_of
from nodeagent.registry.kv.store import Entry, Page, Read
from nodeagent.registry.membership import assemble, reread
from nodeagent.registry.records import decode, decode_brief, decode_spare, or_bad
from nodeagent.registry.wait import progress_of

OVERLAP = 3
# etcd holds each reply whole, several times over, and all nodes may ask at once.
PIECE = 64
# etcd takes at most 128 operations in a transaction.
MOST_SINGLE_READS = 100
# If every member of a job waits, all of them together look this often while they cannot start.
LOOKS_A_SECOND = 25


class _Mirror:
    """A copy of the keys under a prefix, kept up to date by reading those written since."""

    def __init__(self, prefix: str, *, values: bool = False) -> None:
        self._all = Read(prefix, prefix=True, values=values, piece=PIECE)
        self.entries: dict[str, Entry] = {}

    def read(self) -> Read:
        newest = heapq.nlargest(OVERLAP, (entry.revision for entry in self.entries.values()))
        return self._all._replace(since=min(newest, default=0))

    def absorb(self, read: Read, page: Page) -> bool:
        """False if keys were deleted, or none of the newest that we know is still the same.

        The store may then have been restored, so the copy is dropped.
        """
        continuous = any(self.entries.get(entry.key) == entry for entry in page.entries)
        kept = (entry for entry in self.entries.values() if entry.revision < read.since)
        self.entries = {entry.key: entry for entry in (*kept, *page.entries)}
        if len(self.entries) == page.total and (continuous or len(page.entries) == page.total):
            return True
        self.entries = {}
        return False


class Roster:
    def __init__(self, space: Keyspace, node: str | None = None) -> None:
        self._space = space
        self._node = node
        self._revision = 0
        keys = space.keys
        self._briefs = _Mirror(keys.brief(), values=True)
        self._records = _Mirror(keys.record())
        self._alive = _Mirror(keys.presence())
        self._someone_lapsed = False
        self._whole: dict[str, Entry] = {}
        self._decoded: dict[Entry, Member | BadRecord] = {}

    def follow(self, wanted: Mapping[str, int], deadline: float) -> Iterator[Membership]:
        """All cannot be ready before any one is, so it watches just one that is not."""
        period = max(sum(wanted.values()) / LOOKS_A_SECOND, 1)

        def wait(last: Membership) -> None:
            until = min(deadline, time.monotonic() + period * random.uniform(0.5, 1))
            self._space.store.await_change(self._obstacle(last, wanted), self._revision, until)

        return reread(self.read, wait, deadline)

    def read(self) -> Membership:
        space, keys = self._space, self._space.keys
        own = [Read(keys.record(self._node)), Read(keys.spare(self._node))] if self._node else []
        whole: list[Read] = []
        mirrors = [self._briefs, self._records, *([self._alive] if self._someone_lapsed else [])]
        for attempt in retry.races():
            reads = [mirror.read() for mirror in mirrors]
            count = Read(keys.presence(), prefix=True, limit=1, values=False)
            reply = space.store.transact([*reads, count, space.generation_read, *own, *whole])
            counted, *rest = reply.pages[len(reads) :]
            entries, self._revision = entries_of(rest), reply.revision
            if not all([*map(_Mirror.absorb, mirrors, reads, reply.pages)]):
                self._whole = {}
                continue
            self._whole |= {key: entries[key] for key in entries if key in self._records.entries}
            nodes, missing = self._nodes()
            if missing:
                whole = self._reads_of(missing, attempt)
                continue
            # A record that cannot be read may have a heartbeat, which then spoils the count.
            beating = sum(isinstance(n, BadRecord) or _beats(n) for n in nodes)
            self._someone_lapsed = beating != counted.total
            if self._someone_lapsed and self._alive not in mirrors:
                mirrors.append(self._alive)
                continue
            if self._someone_lapsed:
                nodes = [self._checked(node) for node in nodes]
            spare = entries.get(keys.spare(self._node)) if self._node else None
            spares = [or_bad(decode_spare, spare)] if spare else []
            generation = Generation.of(keys, entries).number
            return assemble(space.cluster, generation, [*nodes, *spares], keys.record)
        raise retry.contended(space.cluster)

    def _nodes(self) -> tuple[list[Member | BadRecord], list[Entry]]:
        """The members as stored, and the keys of the records that must be fetched first."""
        decoded: dict[Entry, Member | BadRecord] = {}
        missing = []
        records, briefs = self._space.keys.record(), self._space.keys.brief()
        for key, listed in sorted(self._records.entries.items()):
            whole = self._whole.get(key)
            brief = self._briefs.entries.get(briefs + key.removeprefix(records))
            if whole and whole.revision == listed.revision:
                decoded[whole] = self._decoded.get(whole) or or_bad(_as_stored, whole)
            elif (
                brief
                and brief.revision >= listed.revision
                and (member := self._decoded.get(brief) or decode_brief(brief))
            ):
                decoded[brief] = member
            else:
                missing.append(listed)
        self._decoded = decoded
        return list(decoded.values()), missing

    def _reads_of(self, missing: list[Entry], attempt: int) -> list[Read]:
        """After a first try, the read also covers records that are written in the meantime."""
        if len(missing) <= MOST_SINGLE_READS and attempt == 0:
            return [Read(entry.key) for entry in missing]
        oldest = min(entry.revision for entry in missing)
        return [Read(self._space.keys.record(), prefix=True, since=oldest)]

    def _checked(self, node: Member | BadRecord) -> Member | BadRecord:
        if isinstance(node, BadRecord) or not _beats(node):
            return node
        present = self._space.keys.presence(node.node) in self._alive.entries
        return node if present else replace(node, state="down", since=None)

    def _obstacle(self, membership: Membership, wanted: Mapping[str, int]) -> str:
        """A key that must change before the wait can end. The highest task tends to come last."""
        keys = self._space.keys
        if missing := progress_of(membership, wanted).missing:
            last = max(reversed(missing), key=lambda each: each.node is None)
            return keys.record(last.node) if last.node else keys.task(last.job, last.last_task)
        return keys.record(self._node) if self._node else keys.generation


def _as_stored(entry: Entry) -> Member:
    record = decode(entry)
    return record.member(present=not record.stopped)


def _beats(member: Member) -> bool:
    return member.heartbeat and member.state == "up"
