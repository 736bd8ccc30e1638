"""What every backend provides. No operation needs a transaction over several nodes."""

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

from nodeagent.model.event import Event
from nodeagent.model.node import Advertisement, BadRecord, Member, Membership, Removed, Spare
from nodeagent.registry.errors import NotMemberError
from nodeagent.settings import Settings

if TYPE_CHECKING:
    from nodeagent.registry.runs import Runs

BEATS_PER_TTL = 3
# How long newcomers hold back after a loss. Every running daemon gets a beat through in one TTL.
TTLS_TO_REFILL = 2


class Census(NamedTuple):
    members: int
    heartbeats: int
    generation: int


class Heartbeat(Protocol):
    """Keeps one node in the cluster for as long as someone calls `beat`."""

    interval: float
    """Seconds from one beat to the next, whether or not the last one worked."""

    def beat(self, advertisement: Advertisement) -> Member | Spare | Removed:
        """Join or stay up, and repair whatever the registry has wrong about this node.

        A spare takes a task once it is fit and one can be had, and a replaced member becomes a
        spare. A node that left or was evicted stays out until `join` lets it in again. If the
        registry has lost the node's task or drain, the beat puts them back.

        Raises UnavailableError when a later beat may work, and ConflictError when none will.
        """

    def stop(self) -> None:
        """Be down at once, and keep the task. Another thread may be in `beat`."""


class Registry(Protocol):
    """One cluster. A call that cannot reach it raises UnavailableError."""

    cluster: str

    def check_join(self, settings: Settings) -> None:
        """Raise what `join` would raise now for a fit node, member or not, and change nothing."""

    def join(self, settings: Settings, advertisement: Advertisement) -> Member:
        """Register a node with no heartbeat. If `serve` runs there, its heartbeat stays."""

    def heartbeat(self, settings: Settings) -> Heartbeat:
        """Nothing is contacted before the first beat."""

    def node(self, name: str) -> Member | Spare:
        """At a cost that does not grow with the cluster. Raises NotMemberError, saying why."""

    def find(self, name: str) -> Member | Spare | Removed:
        """As `node`, but any other name gives a Removed, which has its drain."""

    def absent_drains(self) -> list[Removed]:
        """The drained names that are neither member nor spare, in order. It reads every node."""

    def membership(self) -> Membership:
        """Every member and spare, whole. Records that cannot be trusted are listed apart."""

    def follow(self, deadline: float = math.inf) -> Iterator[Membership]:
        """The membership now, and after changes until this `time.monotonic()`.

        Only the first read can fail for an outage. Later ones are ridden out to the deadline.
        """

    def roster(
        self, wanted: Mapping[str, int] | None = None, deadline: float = 0, node: str | None = None
    ) -> Iterator[Membership]:
        """The membership in brief, which is cheap enough for every node to read at once.

        Only `node`, member or spare, is sure to be whole. Other members may lack `since`,
        `version`, disks, mask and location, and all of their devices but type and ordinal.
        Other spares may be left out.

        It is given now, and again until the deadline: at once when the first `wanted` tasks of
        each job are ready and `node` is a member, and otherwise only now and then.
        Outages are met as in `follow`.
        """

    def census(self) -> Census:
        """Counts, in a reply whose size does not grow with the cluster."""

    def drain(
        self, name: str, reason: str | None, by: str, *, unjoined: bool = False
    ) -> Member | Spare | Removed:
        """Drain a node or, with no reason, lift its drain. A drain outlasts the node's task.

        Raises NotMemberError for an unknown name, and for a node that left or was evicted, unless
        it is drained. One that was replaced, or was a spare, may come back and so can be drained.
        With `unjoined` any name can, and the node is drained from the moment that it joins.
        """

    def remove(
        self, name: str, by: str | None = None, down_for: float | None = None
    ) -> Member | Spare | BadRecord | None:
        """Free a node's task and address: it was evicted `by` someone, or else it leaves.

        Returns what was removed. With `down_for`, that is only a member that has been down for so
        many seconds, and still is at the moment of removal.
        """

    def events(self, name: str | None = None, since: float = 0) -> list[Event]:
        """What happened from this time on, to one node or to all, oldest first."""

    def add_event(self, event: Event) -> None:
        """Add to a node's history, within the same bounds as the registry's own events."""

    def runs(self) -> "Runs":
        """The shared state of `nodeagent run`. It is closed with this registry."""

    def put_catalog(self, run: str, user: str, data: bytes) -> None:
        """Store the list of one user's checkpoints of a run. The last write wins, and it stays."""

    def catalogs(self, run: str | None = None, user: str | None = None) -> list[bytes]:
        """What `put_catalog` stored: for every run, for one, or for one run and user."""

    def close(self) -> None: ...

    def member(self, name: str) -> Member:
        """As `node`, but a spare raises NotMemberError too."""
        found = self.node(name)
        if isinstance(found, Spare):
            raise NotMemberError(
                f"{name} is not a member of cluster {self.cluster}, but a spare: {found.why}",
                hint="It takes a task when it is fit and one comes free. See `nodeagent nodes`.",
            )
        return found

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
