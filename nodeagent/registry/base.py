"""A cluster's registry. Membership works alike on every backend, which adds ways to watch."""

import math
import time
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from msgspec.structs import replace

from nodeagent.model.event import Event
from nodeagent.model.node import Advertisement, BadRecord, Member, Membership, Removed, Spare
from nodeagent.registry import history, retry, rules
from nodeagent.registry.backend import Backend, N
from nodeagent.registry.candidate import Candidate
from nodeagent.registry.errors import BadRecordError, NotMemberError
from nodeagent.registry.heartbeat import Heartbeat
from nodeagent.registry.join import Joiner
from nodeagent.registry.stored import Update
from nodeagent.settings import Settings

if TYPE_CHECKING:
    from nodeagent.registry.runs import Runs


class Census(NamedTuple):
    members: int
    heartbeats: int
    generation: int


class RegistryOf(Backend[N]):
    """One cluster. A call that cannot reach it raises UnavailableError."""

    _watching_since: float | None = None

    def check_join(self, settings: Settings) -> None:
        """Raise what `join` would raise now for a fit node, member or not, and change nothing."""
        self._joiner(settings, Advertisement()).check()

    def join(self, settings: Settings, advertisement: Advertisement) -> Member:
        """Register a node with no heartbeat. If `serve` runs there, its heartbeat stays."""
        return self._joiner(settings, advertisement).join()

    def heartbeat(self, settings: Settings) -> Heartbeat[N]:
        """Nothing is contacted before the first beat."""
        return Heartbeat(self, settings)

    def find(self, name: str) -> Member | Spare | Removed:
        """Read one node, at a cost that does not grow with the cluster."""
        node = self.read(name)
        found = self.dated(node)
        if isinstance(found, BadRecord):
            raise BadRecordError(found)
        if not (found or node.past.events):
            self.check_exists()
        return found or node.removed(self.cluster)

    def node(self, name: str) -> Member | Spare:
        """As `find`, but any other name raises NotMemberError, which says why."""
        if isinstance(found := self.find(name), Removed):
            raise rules.not_member(found)
        return found

    def absent_drains(self) -> list[Removed]:
        """The drained names that are neither member nor spare, in order."""
        absent = (it for it in self.read_absent() if it.drained is not None)
        return sorted((node.removed(self.cluster) for node in absent), key=attrgetter("node"))

    def drain(
        self, name: str, reason: str | None, by: str, *, unjoined: bool = False
    ) -> Member | Spare | Removed:
        """Drain a node or, with no reason, lift its drain. With `unjoined`, any name will do."""

        def step(_: int) -> Member | Spare | Removed | None:
            node = self.read(name)
            update, found = rules.plan_drain(node, reason, by), node.found
            if not (unjoined or rules.may_be_drained(node)):
                self.check_exists()
                raise rules.not_member(node.removed(self.cluster))
            shown = found if isinstance(found, Member | Spare) else node.removed(self.cluster)
            return replace(shown, drained=reason) if self.write(node, update) else None

        return retry.racing(self.cluster, step)

    def remove(
        self, name: str, by: str | None = None, down_for: float | None = None
    ) -> Member | Spare | BadRecord | None:
        """Free a node's task and address: it was evicted `by` someone, or else it leaves.

        Returns what was removed. With `down_for`, that is only a member that has been down for so
        many seconds, and still is at the moment of removal.
        """
        removed = None
        for _ in retry.races():
            node = self.read(name)
            if removed and not isinstance(node.found, Member | Spare):
                # The last attempt has worked, or got part of the way, and its reply was lost.
                if not node.stored:
                    return removed
            elif (down_for is not None and not self._is_down_for(node, down_for)) or not (
                removed := node.found or self.stray_claims(node)
            ):
                return None
            if self.write(node, rules.plan_remove(node, removed, by)):
                return removed
        raise retry.contended(self.cluster)

    def events(self, name: str | None = None, since: float = 0) -> list[Event]:
        """What happened from this time on, to one node or to all, oldest first."""
        nodes = [self.read(name)] if name else self.read_all()
        if not (events := [event for node in nodes for event in self.history_of(node)]):
            self.check_exists()
        return sorted(history.recent(events, since), key=attrgetter("time"))

    def add_event(self, event: Event) -> None:
        """Add to a node's history, within the same bounds as the registry's own events."""

        def step(_: int) -> bool | None:
            node = self.read(event.node)
            return self.write(node, Update.keeping(node, event)) or None

        retry.racing(self.cluster, step)

    def _joiner(self, settings: Settings, advertisement: Advertisement) -> Joiner[N]:
        candidate = Candidate(settings, advertisement, serving=False)
        return Joiner(self, self.session(settings, serving=False), candidate)

    def _is_down_for(self, node: N, seconds: float) -> bool:
        found, record = node.found, node.record
        if not (record and isinstance(found, Member) and found.state == "down"):
            return False
        if self.seconds_down(node) < seconds:
            return False
        if not record.stopped:
            # A partition may just have ended, so each gets a TTL to report. They share the wait.
            self._watching_since = self._watching_since or time.monotonic()
            time.sleep(max(self._watching_since + (record.ttl or 0) - time.monotonic(), 0))
        return self.stays_down(node)

    @abstractmethod
    def membership(self) -> Membership:
        """Every member and spare, whole. Records that cannot be trusted are listed apart."""

    @abstractmethod
    def follow(self, deadline: float = math.inf) -> Iterator[Membership]:
        """The membership now, and after changes until this `time.monotonic()`.

        Only the first read can fail for an outage. Later ones are ridden out to the deadline.
        """

    @abstractmethod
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

    @abstractmethod
    def census(self) -> Census:
        """Counts, in a reply whose size does not grow with the cluster."""

    @abstractmethod
    def runs(self) -> "Runs":
        """The shared state of `nodeagent run`. It is closed with this registry."""

    @abstractmethod
    def put_catalog(self, run: str, user: str, data: bytes) -> None:
        """Store the list of one user's checkpoints of a run. The last write wins, and it stays."""

    @abstractmethod
    def catalogs(self, run: str | None = None, user: str | None = None) -> list[bytes]:
        """What `put_catalog` stored: for every run, for one, or for one run and user."""

    def reconnect(self, settings: Settings) -> None:
        """Read the certificates and passwords again. If they are unusable, the old ones stay."""

    @abstractmethod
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


Registry = RegistryOf[Any]
