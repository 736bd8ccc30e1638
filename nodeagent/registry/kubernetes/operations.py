"""What one node does to another's objects: drains it, removes it, and adds to its history."""

from collections.abc import Iterable

from msgspec.structs import replace

from nodeagent.model.event import Event
from nodeagent.model.node import BadRecord, Member, Removed, Spare
from nodeagent.registry import history, tombstones
from nodeagent.registry.errors import BadRecordError
from nodeagent.registry.kubernetes import claims
from nodeagent.registry.kubernetes.space import NodeObjects, Space
from nodeagent.registry.records import Record, with_drain


def drain(
    space: Space, name: str, reason: str | None, by: str, *, unjoined: bool
) -> Member | Spare | Removed:
    def step(_: int) -> Member | Spare | Removed:
        own = space.read(name)
        found = space.found(own)
        if isinstance(found, BadRecord):
            raise BadRecordError(found)
        expected_back = own.config_map and not tombstones.left_or_evicted(own.tombstone)
        if not (found or expected_back or unjoined or own.drained is not None):
            raise space.not_member(own)
        if own.drained != reason:
            event = history.drain_event(name, reason, by)
            stored = own.stored
            if isinstance(stored, Record | Spare):
                stored = with_drain(stored, reason, event.time)
            own = space.save(own, stored, [event], drained=reason, tombstone=own.tombstone)
        claims.refresh(space, own)
        return replace(found or space.removed(own), drained=reason)

    return space.racing(step)


def remove(
    space: Space, name: str, by: str | None, down_for: float | None
) -> Member | Spare | BadRecord | None:
    """Deleting the task's Lease comes first, and fails if the node has just renewed it."""
    removed: list[Member | Spare | BadRecord] = []

    def step(_: int) -> bool:
        own = space.read(name)
        found = space.found(own)
        begun = removed and not own.holds_lease
        if down_for is not None and not begun and not _is_down_for(space, own, down_for):
            return False
        leases = claims.held_by(space, own)
        if found is None and leases and not own.stored:
            found = BadRecord(space.key(name), "is missing")
        if found is None and not (begun and own.stored):
            return bool(removed)  # The last attempt may have worked, and its reply been lost.
        if found and not begun:
            removed[:] = [found]
        for lease in leases:
            space.api.delete(lease)
        tombstone, event = tombstones.for_removal(name, removed[0], by)
        space.save(own, None, [event], drained=own.drained, tombstone=tombstone)
        return True

    return removed[0] if space.racing(step) else None


def replace_member(
    space: Space, name: str, place: Record, successor: str, lapse: Iterable[Event] = ()
) -> None:
    """Tell a node that its task's Lease has gone to another, and free its address.

    Both nodes do this, in case the other does not get to it.
    """

    def step(_: int) -> bool:
        own = space.read(name)
        if own.holds_lease or (own.tombstone and not own.record):
            return True
        tombstone, event = tombstones.replacement(name, place.job, place.task, successor)
        space.save(own, None, [*lapse, event], drained=own.drained, tombstone=tombstone)
        address = space.api.get(claims.names_in(space, own.record or place)[1])
        space.api.discard([address] if address and address.holder == name else [])
        return True

    space.racing(step)


def add_event(space: Space, event: Event) -> None:
    def step(_: int) -> NodeObjects:
        own = space.read(event.node)
        return space.save(own, own.stored, [event], drained=own.drained, tombstone=own.tombstone)

    space.racing(step)


def _is_down_for(space: Space, own: NodeObjects, seconds: float) -> bool:
    if not (own.lease and own.holds_lease and claims.is_down_for(space, own.lease, seconds)):
        return False
    return claims.stays_down(space, own.lease)
