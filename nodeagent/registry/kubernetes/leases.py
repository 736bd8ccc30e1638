"""The Leases by which a node holds its task and its address, or shows itself as a spare.

Creating a Lease is the claim, since the server lets only one object have a name. A task's Lease
starts bare. Once the node's record names the task, the Lease gets the record in brief.
"""

import base64
import math
import zlib
from collections.abc import Mapping
from contextlib import suppress

from nodeagent.kubernetes.errors import WriteConflictError
from nodeagent.model.address import Address
from nodeagent.model.node import BadRecord, Member, Spare
from nodeagent.registry import history, records
from nodeagent.registry.kubernetes import expiry
from nodeagent.registry.kubernetes.names import Name, Role, escaped
from nodeagent.registry.kubernetes.objects import Content, Object
from nodeagent.registry.kubernetes.space import NodeObjects, ObjectField, Space
from nodeagent.registry.records import Record, SpareRecord
from nodeagent.registry.stored import Update

# How long a claim or a ticket is honoured while no record bears it out.
PENDING_SECONDS = 60
HEARTBEAT_FIELDS = ("presence", "session")


def claim(space: Space, name: Name, node: str, old: Object | None) -> Object:
    if old and old.holder == node and old.label("node") == escaped(node):
        return old
    labels = space.names.labels(name.role, node=node)
    return space.api.put(name, Content(labels, {}, node, PENDING_SECONDS), old)


def names_in(space: Space, record: Record) -> tuple[Name, Name]:
    names = space.names
    return names.task(record.job, record.task), names.address(Address.parse(record.address))


def heartbeat_of(lease: Object | None) -> dict[str, str]:
    fields = lease.fields if lease else {}
    return {key: fields[key] for key in HEARTBEAT_FIELDS if key in fields}


def task_content(space: Space, record: Record, heartbeat: Mapping[str, str]) -> Content:
    """Any change of the record changes this, so watching the Leases shows all."""
    brief = records.encode_brief(record, zlib.crc32(records.encode(record)))
    fields = {"brief": base64.b64encode(brief).decode(), **heartbeat}
    labels = space.names.labels(Role.TASK, node=record.node)
    return Content(labels, fields, record.node, math.ceil(record.ttl) if record.ttl else None)


def spare_content(space: Space, spare: Spare, heartbeat: Mapping[str, str], ttl: float) -> Content:
    fields = {"digest": str(zlib.crc32(records.encode(SpareRecord(spare)))), **heartbeat}
    labels = space.names.labels(Role.SPARE, node=spare.node)
    labels |= expiry.label(space.api, history.MAX_AGE)
    return Content(labels, fields, spare.node, math.ceil(ttl))


def refresh(space: Space, own: NodeObjects) -> None:
    """Bring a node's Lease in line with its ConfigMap, for another than its heartbeat."""
    name, lease = space.lease_name(own), own.lease
    if not (name and lease and own.holds_lease):
        return
    if isinstance(own.stored, Spare):
        content = spare_content(space, own.stored, heartbeat_of(lease), lease.ttl or 1)
        space.api.ensure(name, content, lease)
    elif own.record:
        space.api.ensure(name, task_content(space, own.record, heartbeat_of(lease)), lease)


def brief_of(space: Space, lease: Object) -> Member | None:
    """The member as its task's Lease shows it, without regard to a lapse. None if not whole."""
    with suppress(KeyError, ValueError):
        brief = base64.b64decode(lease.fields["brief"])
        member = records.decode_brief(ObjectField(f"/{lease.holder}", brief))
        if member and member.node == lease.holder and lease.label("node") == escaped(member.node):
            return member if space.names.task(member.job, member.task).text == lease.name else None
    return None


def is_pending(space: Space, lease: Object) -> bool:
    young = lease.ttl is not None and not space.api.clock.lapsed(lease)
    return young and "brief" not in lease.fields and lease.label("node") == escaped(lease.holder)


def holder_of(space: Space, lease: Object | None) -> str:
    """Empty for a claim that was abandoned or forged, which anyone may take."""
    if not (lease and lease.holder):
        return ""
    if is_pending(space, lease) or brief_of(space, lease):
        return lease.holder
    stored = space.read(lease.holder).stored
    if isinstance(stored, Record):
        return lease.holder if lease.name in (n.text for n in names_in(space, stored)) else ""
    return lease.holder if isinstance(stored, BadRecord) else ""


def held_by(space: Space, own: NodeObjects) -> list[Object]:
    """With no record to go by, every Lease is searched for the node's name."""
    if isinstance(own.stored, Spare):
        leases = [own.lease]
    elif own.record and own.holds_lease:
        leases = [own.lease, space.api.get(names_in(space, own.record)[1])]
    else:
        leases = [*space.listed(Role.TASK, Role.ADDRESS, Role.SPARE).objects]
    return [each for each in leases if each and each.holder == own.name]


def restore(space: Space, own: NodeObjects, record: Record) -> None:
    """Give a member back the Lease that someone deleted or edited. It has a TTL to renew it."""
    name = space.names.task(record.job, record.task)
    lease = claim(space, name, own.name, own.lease)
    try:
        space.save(own, Update.keeping(own, history.restore_event(own.name)))
    except WriteConflictError:
        space.api.discard([lease])  # It was being evicted.
        raise
    space.api.put(name, task_content(space, record, {}), lease)
