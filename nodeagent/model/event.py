"""Something that happened to a node."""

from enum import StrEnum

from msgspec import Struct

from nodeagent.model.limits import Index, Timestamp


class Kind(StrEnum):
    """The kinds that the registry records by itself."""

    JOINED = "joined"
    SPARE = "spare"
    DOWN = "down"
    UP = "up"
    FAULT = "fault"
    CLEARED = "cleared"
    DRAINED = "drained"
    UNDRAINED = "undrained"
    TAKEOVER = "takeover"
    REPLACED = "replaced"
    EVICTED = "evicted"
    LEFT = "left"
    RESTORED = "restored"
    MOVED = "moved"


class Event(Struct, frozen=True, omit_defaults=True):
    time: Timestamp
    """In seconds since the epoch, by the clock of the machine that recorded it."""
    node: str
    kind: str
    """A `Kind`, or another word from `run` or a later release."""
    message: str
    subject: str | None = None
    """The device, disk, port, check or run that it is about."""
    count: Index = 1
    """How many like it this stands for, when the node was flapping. It is the last of them."""
