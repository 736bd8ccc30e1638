"""What one node does to another's keys: drains it, removes it, and adds to its history."""

from contextlib import suppress

from msgspec.structs import replace

from nodeagent.model.event import Event
from nodeagent.model.node import BadRecord, Member, Removed, Spare
from nodeagent.registry import history, tombstones
from nodeagent.registry.errors import LeaseLostError
from nodeagent.registry.kv.change import Change
from nodeagent.registry.kv.keyspace import Keyspace, NodeKeys
from nodeagent.registry.kv.store import Read, Write
from nodeagent.registry.records import decode, with_drain

MAX_HISTORIES = 20_000
# etcd takes at most 128 operations in a transaction.
FORGOTTEN_AT_ONCE = 100


def drain(
    space: Keyspace, name: str, reason: str | None, by: str, *, unjoined: bool
) -> Member | Spare | Removed:
    for _ in space.attempts():
        own, change = space.node_keys(name), Change(space)
        expected_back = (own.tombstone or own.history) and not own.left_or_evicted
        if not (own.stored or own.spare or expected_back or unjoined or own.drained() is not None):
            raise space.not_member(own)
        put_drain(change, own, reason, history.drain_event(name, reason, by))
        with suppress(LeaseLostError):  # A spare has just lapsed.
            if own.drained() == reason or change.commit():
                found = own.node()
                node = found if isinstance(found, Member | Spare) else space.removed(own)
                return replace(node, drained=reason)
    raise space.contended()


def put_drain(change: Change, own: NodeKeys, reason: str | None, event: Event) -> None:
    if record := own.record():
        change.put_record(with_drain(record, reason, event.time))
    elif own.spare and isinstance(spare := own.node(), Spare):
        change.put_spare(with_drain(spare, reason, event.time), own.spare.lease)
    change.note(own, [event], reason, member=bool(record))


def remove(
    space: Keyspace, name: str, by: str | None, down_for: float | None
) -> Member | Spare | BadRecord | None:
    removed = None
    for _ in space.attempts():
        own, change = space.node_keys(name), Change(space)
        found = own.node()
        if found is None and down_for is None and change.claims_of(own):
            found = BadRecord(space.keys.record(name), "is missing")
        if found is None:
            return removed  # The last attempt may have worked, and its reply been lost.
        if down_for is not None and not _is_down_for(space, own, down_for):
            return None
        removed = found
        change.remove_node(own, *tombstones.for_removal(name, found, by), own.drained())
        if change.commit():
            _forget_oldest(space)
            return removed
    raise space.contended()


def add_event(space: Keyspace, event: Event) -> None:
    for _ in space.attempts():
        own, change = space.node_keys(event.node), Change(space)
        change.note(own, [event], own.drained(), member=bool(own.stored))
        if change.commit():
            return
    raise space.contended()


def _is_down_for(space: Keyspace, own: NodeKeys, seconds: float) -> bool:
    found = own.node()
    if not (own.stored and isinstance(found, Member) and found.state == "down"):
        return False
    return space.seconds_down(decode(own.stored)) >= seconds


def _forget_oldest(space: Keyspace) -> None:
    """An autoscaler can go through nodes faster than their histories lapse."""
    listing = Read(space.keys.history(), prefix=True, values=False)
    (counted,) = space.store.transact([listing._replace(limit=1)]).pages
    if counted.total > MAX_HISTORIES:
        # A history has a lease only while its node is neither a member nor drained.
        gone = (entry for entry in space.read(listing).values() if entry.lease)
        oldest = sorted(gone, key=lambda entry: entry.revision)[:FORGOTTEN_AT_ONCE]
        space.commit((Write(e.key, None) for e in oldest), {e.key: e.revision for e in oldest})
