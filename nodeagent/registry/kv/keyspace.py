"""One cluster's keys in a store, and what those of one node say."""

import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

from msgspec.structs import replace

from nodeagent.model.event import Event
from nodeagent.model.node import BadRecord, Member
from nodeagent.registry import history
from nodeagent.registry.kv.layout import Keys
from nodeagent.registry.kv.store import Entry, Page, Read, Store, Write
from nodeagent.registry.records import Record, decode, decode_history, decode_spare, or_bad
from nodeagent.registry.stored import StoredNode
from nodeagent.settings.cluster import RegistrySettings

LAST_SEEN_SECONDS = history.MAX_AGE


class Generation(NamedTuple):
    number: int
    base: Entry | None
    """Written when a loss is noticed, to lift the number above all that were used before."""
    refilling: bool

    @classmethod
    def of(cls, keys: Keys, entries: Mapping[str, Entry]) -> Self:
        counter, base = entries.get(keys.generation), entries.get(keys.generation_base)
        number = base_number(base) + (counter.version if counter else 0)
        return cls(number, base, keys.refilling in entries)


@dataclass(frozen=True, kw_only=True)
class NodeKeys(StoredNode):
    record_key: Entry | None
    presence_key: Entry | None
    spare_key: Entry | None
    history_key: Entry | None
    generation: Generation

    @classmethod
    def of(cls, name: str, keys: Keys, entries: Mapping[str, Entry]) -> Self:
        record, presence, spare, tombstone, past = map(entries.get, keys.of_node(name))
        return cls(
            name=name,
            stored=or_bad(decode, record) if record else spare and or_bad(decode_spare, spare),
            past=decode_history(past),
            tombstone=text_of(tombstone),
            beating=bool(presence if record else spare),
            record_key=record,
            presence_key=presence,
            spare_key=spare,
            history_key=past,
            generation=Generation.of(keys, entries),
        )


class Keyspace:
    def __init__(self, store: Store, settings: RegistrySettings) -> None:
        self.store = store
        self.cluster = settings.cluster
        self.keys = Keys(f"{settings.prefix.rstrip('/')}/{settings.cluster}")

    def read(self, *reads: Read) -> dict[str, Entry]:
        return entries_of(self.store.transact(reads).pages)

    def commit(self, writes: Iterable[Write], expect: Mapping[str, int]) -> bool:
        """Of several writes to one key, the last counts."""
        last = {write.key: write for write in writes}
        return self.store.transact([], list(last.values()), expect).committed

    @property
    def generation_read(self) -> Read:
        return Read(self.keys.generation, prefix=True)

    @property
    def census_reads(self) -> list[Read]:
        """Their totals are how many members there are, and how many heartbeats."""
        prefixes = self.keys.record(), self.keys.presence()
        return [Read(prefix, prefix=True, limit=1, values=False) for prefix in prefixes]

    def node_reads(self, name: str) -> list[Read]:
        return [*map(Read, self.keys.of_node(name)), self.generation_read]

    def node_keys(self, name: str) -> NodeKeys:
        return NodeKeys.of(name, self.keys, self.read(*self.node_reads(name)))

    def seconds_down(self, record: Record) -> float:
        """For a member that is down. The store measures it, so clocks need not agree."""
        silence = self.store.age(self.keys.last_seen_lease(record.node))
        if silence is None:
            return math.inf
        return silence if record.stopped else max(silence - (record.ttl or 0), 0)

    def dated(self, record: Record, *, present: bool) -> Member:
        """With `since` filled in after a lapse too, at the cost of a request."""
        member = record.member(present=present)
        if member.since is not None or (seconds := self.seconds_down(record)) == math.inf:
            return member
        return replace(member, since=time.time() - seconds)

    def history_of(self, own: NodeKeys) -> list[Event]:
        def since() -> float | None:
            if own.record:
                return self.dated(own.record, present=False).since
            silence = self.store.age(self.keys.last_seen_lease(own.name))
            return None if silence is None else time.time() - silence

        silent = not (own.beating or isinstance(own.stored, BadRecord))
        past = own.past.events
        return [
            *past,
            *(history.unrecorded_down(own.name, past, own.record, since) if silent else ()),
        ]


def entries_of(pages: Iterable[Page]) -> dict[str, Entry]:
    return {entry.key: entry for page in pages for entry in page.entries}


def text_of(entry: Entry | None) -> str:
    """The value of a key that holds a name or a few words; empty if there is no such key."""
    return entry.value[:1000].decode(errors="replace") if entry else ""


def base_number(base: Entry | None) -> int:
    digits = base.value.strip() if base else b""
    return int(digits) if digits.isdigit() and len(digits) < 16 else 0
