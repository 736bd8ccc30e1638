"""Turns the stored keys into the membership that every node agrees on."""

from collections.abc import Mapping

from nodeagent.model.node import Membership
from nodeagent.registry.kv.keyspace import Generation, Keyspace
from nodeagent.registry.kv.store import Entry
from nodeagent.registry.membership import ListedNode, assemble
from nodeagent.registry.records import decode, decode_spare, or_bad


class View:
    """Remembers what it decoded, so that following a large cluster costs little per change."""

    def __init__(self, space: Keyspace) -> None:
        self._space = space
        self._known: dict[tuple[Entry, bool], ListedNode] = {}

    def membership(self, entries: Mapping[str, Entry]) -> Membership:
        keys = self._space.keys
        records, spares, presence = keys.record(), keys.spare(), keys.presence()
        found = (
            (entry, presence + key.removeprefix(records) in entries)
            for key, entry in sorted(entries.items())
            if key.startswith((records, spares))
        )
        self._known = {each: self._known.get(each) or self._decode(*each) for each in found}
        generation = Generation.of(keys, entries).number
        return assemble(self._space.cluster, generation, self._known.values(), keys.record)

    def _decode(self, entry: Entry, present: bool) -> ListedNode:
        if entry.key.startswith(self._space.keys.spare()):
            return or_bad(decode_spare, entry)
        return or_bad(lambda stored: self._space.dated(decode(stored), present=present), entry)
