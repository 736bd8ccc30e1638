"""All that a registry holds about one node, and a change to that. Every backend speaks in these."""

from dataclasses import dataclass
from typing import Self

from msgspec import Struct

from nodeagent.model.event import Event
from nodeagent.model.node import BadRecord, Member, Removed, Spare
from nodeagent.registry.records import History, Record

# How a tombstone begins when the node was replaced, and so may come back as a spare.
REPLACED = "lost task"


@dataclass(frozen=True, kw_only=True)
class StoredNode:
    """One node, as read at one moment. A backend's subclass adds what a conditional write needs."""

    name: str
    stored: Record | Spare | BadRecord | None
    past: History
    tombstone: str
    """Why it has no task any more: a few words, which follow its name in a sentence."""
    beating: bool
    """Whether its daemon's heartbeat is alive."""
    damage: BadRecord | None = None
    """Set if the record can be read, but the claim on its task does not bear it out."""

    @property
    def record(self) -> Record | None:
        return self.stored if isinstance(self.stored, Record) else None

    @property
    def found(self) -> Member | Spare | BadRecord | None:
        """How the cluster sees it. A member whose heartbeat has lapsed lacks its `since`."""
        if isinstance(self.stored, Record):
            return self.damage or self.stored.member(present=self.beating)
        return None if isinstance(self.stored, Spare) and not self.beating else self.stored

    @property
    def drained(self) -> str | None:
        return (self.record or self.past).drained

    @property
    def left_or_evicted(self) -> bool:
        return bool(self.tombstone) and not self.tombstone.startswith(REPLACED)

    def removed(self, cluster: str) -> Removed:
        why = f": it {self.tombstone}" if self.tombstone else ""
        return Removed(
            self.name, f"{self.name} is not a member of cluster {cluster}{why}", self.drained
        )


class Update(Struct, frozen=True, kw_only=True):
    """What a node is to become. It is written only if the node is still as it was read."""

    stored: Record | Spare | BadRecord | None
    drained: str | None
    tombstone: str
    events: tuple[Event, ...] = ()
    stops: bool = False
    """Its heartbeat ends."""
    frees: bool = False
    """Whatever is claimed in its name comes free."""

    @classmethod
    def keeping(cls, node: StoredNode, *events: Event) -> Self:
        return cls(
            stored=node.stored, drained=node.drained, tombstone=node.tombstone, events=events
        )
