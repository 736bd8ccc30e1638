"""What is stored for a node. Anyone who can write there may have made it, so all is checked."""

import functools
import re
from collections import Counter
from collections.abc import Callable
from typing import Annotated, Literal, Protocol, TypeVar

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from nodeagent.errors import NodeAgentError
from nodeagent.model.address import Address
from nodeagent.model.condition import Condition
from nodeagent.model.device import Device
from nodeagent.model.event import Event
from nodeagent.model.limits import Index, Timestamp
from nodeagent.model.node import Advertisement, BadRecord, Member, Origin, Spare
from nodeagent.registry.errors import BadRecordError
from nodeagent.settings.cluster import job_name, simple_name

FORMAT_VERSION = 1
MAX_RECORD_BYTES = 256 * 1024
MAX_BRIEF_DEVICES = 4096
MALFORMED = (msgspec.DecodeError, ValueError, RecursionError)

JobSize = Annotated[int, Meta(ge=1, lt=2**31)]
T = TypeVar("T")


class StoredValue(Protocol):
    """A stored value. Its key ends in a slash and the node's name."""

    @property
    def key(self) -> str: ...
    @property
    def value(self) -> bytes: ...


_Entry = TypeVar("_Entry", bound=StoredValue)


class Record(Struct, frozen=True, kw_only=True):
    """What is stored for a member. Readers skip fields that they do not know."""

    format_version: int = FORMAT_VERSION
    node: str
    job: str
    task: Index
    job_size: JobSize | None = None
    address: str
    address_given: bool = False
    """False if the agent chose the address, whose host then follows the machine's."""
    advertisement: Advertisement
    since: Timestamp
    """When it came up or, if `stopped`, went down."""
    ttl: Annotated[float, Meta(gt=0, le=3600)] | None = None
    """The heartbeat's. None for a member that has none."""
    stopped: bool = False
    drained: str | None = None
    version: str | None = None
    drained_since: Timestamp | None = None
    origin: Origin | None = None

    def member(self, *, present: bool) -> Member:
        up = present or self.ttl is None
        return Member(
            self.node,
            self.job,
            self.task,
            self.address,
            self.advertisement,
            state="up" if up else "down",
            since=self.since if up or self.stopped else None,
            drained=self.drained,
            heartbeat=self.ttl is not None,
            job_size=self.job_size,
            version=self.version,
            drained_since=self.drained_since,
            origin=self.origin,
        )


class SpareRecord(Struct, frozen=True):
    spare: Spare
    format_version: int = FORMAT_VERSION


class History(Struct, frozen=True):
    """What belongs to a node, and outlasts its task."""

    events: tuple[Event, ...] = ()
    drained: str | None = None
    """A member's record repeats it, so that listing the members reads no history."""
    format_version: int = FORMAT_VERSION


class _Brief(Struct, array_like=True, omit_defaults=True):
    """What peers need of a record. Every node reads all of these, so each byte counts."""

    format_version: Literal[1]
    nonce: int
    """Tells this write from one at the same revision in an etcd that was since restored."""
    job: str
    task: Index
    address: str
    job_size: JobSize | None
    heartbeat: bool
    devices: dict[str, Index]
    stopped: bool = False
    drained: str | None = None
    reasons: tuple[Condition, ...] = ()
    conditions: tuple[Condition, ...] = ()


class _Header(Struct):
    """The fields that every later format must keep."""

    format_version: int = 0
    job: str | None = None
    task: Index | None = None


def with_drain(
    stored: Record | Spare | BadRecord | None, reason: str | None, now: float
) -> Record | Spare | BadRecord | None:
    """With no reason, undrained. A drain that only gets another reason keeps its start."""
    if not isinstance(stored, Record | Spare):
        return stored
    since = now if stored.drained is None else stored.drained_since
    return replace(stored, drained=reason, drained_since=None if reason is None else since)


def name_of(key: str) -> str:
    """The node that a key is about."""
    return key.rpartition("/")[2]


def encode(record: Record | SpareRecord | History) -> bytes:
    value = msgspec.json.encode(record)
    if len(value) > MAX_RECORD_BYTES:
        raise NodeAgentError(
            f"this node's record has {len(value)} bytes, and the limit is {MAX_RECORD_BYTES}",
            hint="Advertise fewer devices.",
        )
    return value


def encode_brief(record: Record, nonce: int) -> bytes:
    offered = record.advertisement
    brief = _Brief(
        1,
        nonce,
        record.job,
        record.task,
        record.address,
        record.job_size,
        record.ttl is not None,
        dict(Counter(device.type for device in offered.devices)),
        record.stopped,
        record.drained,
        offered.reasons,
        offered.conditions,
    )
    return msgspec.msgpack.encode(brief)


def decode(entry: StoredValue) -> Record:
    record = _decode(entry, Record)
    _check(entry, record.member(present=True))
    return record


def decode_spare(entry: StoredValue) -> Spare:
    return _check(entry, _decode(entry, SpareRecord).spare)


def decode_history(entry: StoredValue | None) -> History:
    """One that cannot be read counts as empty, so that it keeps no node from joining."""
    found = or_bad(functools.partial(_decode, kind=History), entry) if entry else None
    return found if isinstance(found, History) else History()


def decode_brief(entry: StoredValue) -> Member | None:
    """None if it cannot be read. The record then has to do."""
    try:
        brief = msgspec.msgpack.decode(entry.value, type=_Brief)
        devices = _bare_devices(tuple(brief.devices.items()))
        member = Member(
            name_of(entry.key),
            brief.job,
            brief.task,
            brief.address,
            Advertisement(devices, reasons=brief.reasons, conditions=brief.conditions),
            state="down" if brief.stopped else "up",
            drained=brief.drained,
            heartbeat=brief.heartbeat,
            job_size=brief.job_size,
        )
        return _check(entry, member)
    except (*MALFORMED, BadRecordError):
        return None


def or_bad(decoder: Callable[[_Entry], T], entry: _Entry) -> T | BadRecord:
    try:
        return decoder(entry)
    except BadRecordError as error:
        return error.record


@functools.lru_cache(maxsize=16)
def _bare_devices(counts: tuple[tuple[str, int], ...]) -> tuple[Device, ...]:
    if sum(count for _, count in counts) > MAX_BRIEF_DEVICES:
        raise ValueError("too many devices")
    return tuple(Device(kind, ordinal) for kind, count in counts for ordinal in range(count))


_Stored = TypeVar("_Stored", Record, SpareRecord, History)
_Node = TypeVar("_Node", Member, Spare)


def _decode(entry: StoredValue, kind: type[_Stored]) -> _Stored:
    if len(entry.value) > MAX_RECORD_BYTES:
        problem = f"has {len(entry.value)} bytes, and the limit is {MAX_RECORD_BYTES}"
        raise BadRecordError(BadRecord(entry.key, problem))
    try:
        stored = msgspec.json.decode(entry.value, type=kind)
    except MALFORMED as error:
        raise _refusal(entry, error) from error
    if stored.format_version > FORMAT_VERSION:
        raise _refusal(entry, None)
    return stored


def _check(entry: StoredValue, node: _Node) -> _Node:
    try:
        if node.node != name_of(entry.key):
            raise ValueError(f"it describes another node, {node.node}")
        job_name(node.job)
        address = node.address is not None and str(Address.parse(node.address))
        if simple_name(node.node) != node.node or address not in (False, node.address):
            raise ValueError("its name or address is not in the usual form")
        for kind in {device.type for device in node.advertisement.devices}:
            if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", kind):
                raise ValueError(f"{kind!r} is not a device type")
    except ValueError as error:
        raise _refusal(entry, error) from error
    return node


def _refusal(entry: StoredValue, error: Exception | None) -> BadRecordError:
    try:
        header = msgspec.json.decode(entry.value, type=_Header)
    except MALFORMED:
        header = _Header()
    problem = f"is malformed: {error!s:.200}"
    if header.format_version > FORMAT_VERSION:
        problem = f"has format {header.format_version!s:.20}, which needs a newer nodeagent"
    return BadRecordError(BadRecord(entry.key, problem, header.job, header.task))
