"""Runs in a key-value store. A participant's key has a lease, so a beat is one renewal."""

import functools
import math
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nodeagent.model.run import MAX_SIZE, Participant, Run
from nodeagent.registry.errors import CloneError, LeaseLostError
from nodeagent.registry.kv.store import (
    ABSENT,
    Entry,
    Page,
    Read,
    Store,
    Write,
    lease_for,
    new_lease,
)
from nodeagent.registry.runs import (
    KEEP_SECONDS,
    NOTHING,
    Runs,
    Stored,
    check_session,
    decode_participant,
    decode_run,
    encode_participant,
    encode_run,
)

# A snapshot brings a lease back with what its key held then, which a renewal does not show.
RECHECK_SECONDS = 30

_decoded = functools.lru_cache(2 * MAX_SIZE)(decode_participant)


class _Listed(NamedTuple):
    entry: Entry
    checked: float
    renewed: float


class KvRuns(Runs):
    """Each key ends in a slash, so that it is the prefix of no other."""

    def __init__(self, store: Store, root: str) -> None:
        self._store = store
        self._documents = f"{root}/runs/documents/"
        self._versions = f"{root}/runs/versions/"
        self._participants = f"{root}/runs/participants/"
        self._listed: dict[str, _Listed] = {}

    def names(self) -> list[str]:
        entries = self._read(self._documents, prefix=True).entries
        return sorted(entry.key.removeprefix(self._documents).rstrip("/") for entry in entries)

    def read(self, name: str) -> Stored:
        entry = self._read(self._document(name)).first
        return Stored(decode_run(name, entry.value), str(entry.revision)) if entry else NOTHING

    def replace(self, name: str, run: Run, revision: str) -> None:
        key = self._document(name)
        self._store.grant(lease := lease_for(key), KEEP_SECONDS)
        version = Write(self._version(name), f"{run.id} {run.version}".encode(), lease)
        writes = Write(key, encode_run(run), lease), version
        self._store.transact([], writes, {key: int(revision or ABSENT)})

    def follow(self, name: str, deadline: float = math.inf) -> Iterator[Stored]:
        """A follower checks its key now and then, so that is a small one beside the document."""
        return (self.read(name) for _ in self._store.follow(self._version(name), deadline))

    def beat(self, name: str, participant: Participant, ttl: float) -> None:
        key, value = self._participant(name, participant.node), encode_participant(participant)
        now = time.monotonic()
        # Taken out first, so that after any failure the next beat trusts nothing.
        known = self._listed.pop(key, None)
        entry: Entry | None
        if known and now - known.renewed < ttl and now - known.checked < RECHECK_SECONDS:
            entry, checked = known.entry, known.checked
        else:
            entry, checked = self._own_entry(name, participant), now
        if entry is None or not self._store.renew(entry.lease):
            lease = new_lease()
            self._store.grant(lease, ttl)
            entry = self._put(Write(key, value, lease), self._own_entry(name, participant))
        elif entry.value != value:
            entry = self._put(Write(key, value, entry.lease), entry)
        self._listed[key] = _Listed(entry, checked, now)

    def withdraw(self, name: str, participant: Participant) -> None:
        key = self._participant(name, participant.node)
        self._listed.pop(key, None)
        try:
            entry = self._own_entry(name, participant)
        except CloneError:
            return
        if entry:
            self._store.transact([], [Write(key, None)], {key: entry.revision})

    def participants(self, name: str) -> tuple[Participant, ...]:
        return _in_order(self._read(self._participant(name), prefix=True).entries)

    def follow_participants(
        self, name: str, node: str | None = None, deadline: float = math.inf
    ) -> Iterator[tuple[Participant, ...]]:
        changes = self._store.follow(self._participant(name, node), deadline)
        return (_in_order(entries.values()) for entries in changes)

    def _document(self, name: str) -> str:
        return f"{self._documents}{name}/"

    def _version(self, name: str) -> str:
        return f"{self._versions}{name}/"

    def _participant(self, name: str, node: str | None = None) -> str:
        return f"{self._participants}{name}/{f'{node}/' if node else ''}"

    def _read(self, key: str, *, prefix: bool = False) -> Page:
        return self._store.transact([Read(key, prefix)]).pages[0]

    def _own_entry(self, name: str, participant: Participant) -> Entry | None:
        entry = self._read(self._participant(name, participant.node)).first
        check_session(name, participant, _decoded(entry.value) if entry else None)
        return entry

    def _put(self, write: Write, over: Entry | None) -> Entry:
        expect = {write.key: over.revision if over else ABSENT}
        reply = self._store.transact([Read(write.key)], [write], expect)
        if not reply.committed or not (entry := reply.pages[0].first):
            raise LeaseLostError
        return entry


def _in_order(entries: Iterable[Entry]) -> tuple[Participant, ...]:
    ordered = sorted(entries, key=lambda entry: entry.revision)
    return tuple(found for entry in ordered if (found := _decoded(entry.value)))
