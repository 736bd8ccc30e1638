"""What a registry backend provides: ordered keys, transactions, leases and a way to follow."""

import hashlib
import secrets
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from nodeagent.settings.cluster import RegistrySettings

ABSENT = 0
"""The revision of a key that does not exist."""


class Entry(NamedTuple):
    key: str
    value: bytes
    revision: int
    """Orders all writes to the store."""
    version: int
    """How often this key was written since it was created."""
    lease: int


class Read(NamedTuple):
    key: str
    prefix: bool = False
    limit: int | None = None
    start: str | None = None
    """Leaves out the keys that sort before this one."""
    since: int = 0
    """Leaves out the entries with a lower revision, though `total` counts them."""
    values: bool = True
    piece: int | None = None
    """How many to fetch at a time, all as of one moment, to spare a server's memory."""


class Page(NamedTuple):
    entries: tuple[Entry, ...]
    """In key order."""
    total: int
    """How many there would be with no limit."""

    @property
    def first(self) -> Entry | None:
        return self.entries[0] if self.entries else None


class Write(NamedTuple):
    key: str
    value: bytes | None
    """None deletes the key."""
    lease: int = 0
    """The key is deleted when this lease lapses."""


class StoreReply(NamedTuple):
    committed: bool
    pages: tuple[Page, ...]
    revision: int = 0
    """The store's, for `await_change`."""


def revision_of(entry: Entry | None) -> int:
    return entry.revision if entry else ABSENT


def new_lease() -> int:
    """The caller chooses a lease's id, so that asking for it twice does no harm."""
    return secrets.randbits(62) + 1


def lease_for(key: str) -> int:
    """The id of a lease that belongs to this key, which every process works out alike."""
    return int.from_bytes(hashlib.sha256(key.encode()).digest()[:8]) >> 1


class Store(Protocol):
    """Every call ends within `registry.timeout`, or raises UnavailableError."""

    def transact(
        self,
        reads: Sequence[Read] = (),
        writes: Sequence[Write] = (),
        expect: Mapping[str, int] | None = None,
    ) -> StoreReply:
        """In one step, and only if each key is at its expected revision: write, then read.

        When a reply is lost the step is repeated, so "not committed" can mean "already done".
        """

    def grant(self, lease: int, ttl: float) -> None:
        """Start the lease with this id, or renew it if it exists."""

    def renew(self, lease: int) -> bool:
        """Give a lease its full time again. False if it has lapsed."""

    def age(self, lease: int) -> float | None:
        """Seconds since the lease was renewed, and never more. None if it has lapsed."""

    def follow(self, prefix: str, deadline: float) -> Iterator[Mapping[str, Entry]]:
        """The keys under a prefix: now, and after changes until this `time.monotonic()`."""

    def await_change(self, key: str, revision: int, deadline: float) -> None:
        """Return once the key has changed after this revision, by the deadline, or sooner."""

    def check_writable(self, key: str) -> None:
        """Raise if the store is known to refuse writes, and write nothing."""

    def reconnected(self, settings: RegistrySettings) -> "Store":
        """The same store, reached with the credentials as they are now."""

    def close(self) -> None: ...
