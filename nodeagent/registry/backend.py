"""What a backend provides for membership: it reads, and writes on a condition. It has no rules."""

import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from typing import Generic, NamedTuple, TypeVar

from nodeagent.model.address import Address
from nodeagent.model.event import Event
from nodeagent.model.node import BadRecord, Member, Spare
from nodeagent.registry.candidate import Candidate
from nodeagent.registry.presence import Presence
from nodeagent.registry.rules import LastBeat
from nodeagent.registry.stored import StoredNode, Update
from nodeagent.settings import Settings

BEATS_PER_TTL = 3
# How long newcomers hold back after a loss. Every running daemon gets a beat through in one TTL.
TTLS_TO_REFILL = 2

N = TypeVar("N", bound=StoredNode)


class FreeTasks(NamedTuple):
    """Newcomers queue, and the one with n ahead of it aims at the free index with n below it.

    So a crowd does not race. The aim is only a guess: the claim decides.
    """

    aim: int
    lowest: int


def free_index(rank: int, taken: int, highest_first: Iterable[int]) -> int:
    """The free index with `rank` free ones below it, given how many are taken and the highest."""
    index = rank + taken
    for task in highest_first:
        if task < index:
            break
        index -= 1
    return index


class Claims(ABC, Generic[N]):
    """Who holds which task and address, for one join through all its attempts.

    `commit` goes through only if what was asked since `look` still holds.
    """

    @abstractmethod
    def look(self, *, queue_up: bool) -> N:
        """Begin an attempt, and read the candidate's own node."""

    @abstractmethod
    def other_daemon(self, node: N) -> Presence | None:
        """The process that has the node's heartbeat, if that is alive and not ours."""

    @abstractmethod
    def keeps_beating(self, node: N, daemon: Presence) -> bool:
        """Wait to see whether it does. Only time tells a clone from this machine, rebooted."""

    @abstractmethod
    def task_holder(self, job: str, task: int) -> str:
        """The holder's name, or nothing if the task is free."""

    @abstractmethod
    def address_holder(self, address: Address) -> str: ...

    @abstractmethod
    def ports_taken(self, ignoring: Collection[str]) -> set[int]:
        """Those of the candidate's host, but for the ports of these nodes."""

    @abstractmethod
    def check_address(self, address: Address, ignoring: Collection[str]) -> None:
        """Raise if a new address cannot be had, or would not work beside the others'."""

    @abstractmethod
    def free_tasks(self, attempt: int, *, standing_by: bool) -> FreeTasks | None:
        """The free indices of the candidate's job. None if it is known to be full."""

    @abstractmethod
    def members(self) -> Iterable[Member]:
        """In brief, at least some of those that are down, if any is."""

    def is_refilling(self, node: N) -> bool:
        """Whether the registry has announced a loss of data."""
        return False

    @abstractmethod
    def holder_before_loss(self, node: N, holder: str) -> N | None:
        """That node, if it has its task only because the registry lost data."""

    @abstractmethod
    def commit(self, node: N, update: Update, replaced: N | None = None) -> bool:
        """Write the node and its claims, and keep its heartbeat. False if another got in first."""

    @abstractmethod
    def finish(self) -> None:
        """Give back the place in the queue, and any claim that was not used."""


class Session(ABC, Generic[N]):
    """One daemon's hold on its node, from beat to beat."""

    def __init__(self) -> None:
        self.no_free_task_until = 0.0
        self.no_takeover_until = 0.0
        self.not_down_enough_until: dict[str, float] = {}

    def hold_back(self, seconds: float) -> None:
        """After a loss, a task that looks free may belong to a member that is still on its way."""
        self.no_free_task_until = time.monotonic() + seconds

    @abstractmethod
    def renew(self, *, unchanged: bool) -> bool:
        """Begin a beat. True if that was all of it, as nobody has touched an `unchanged` member."""

    @abstractmethod
    def claims(self, candidate: Candidate) -> Claims[N]: ...

    @abstractmethod
    def after_loss(self, node: N, last: LastBeat) -> N | None:
        """Make up for data that the registry has lost. None if the node must be read again."""

    @abstractmethod
    def has_gone_back(self, node: N) -> bool:
        """Whether the node is older than at the last beat, and no operator has changed it since."""

    @abstractmethod
    def holds(self, node: N) -> bool:
        """Whether the node's heartbeat is this session's."""


class Backend(ABC, Generic[N]):
    cluster: str

    @abstractmethod
    def read(self, name: str) -> N: ...

    @abstractmethod
    def read_all(self) -> Iterable[N]:
        """Every node that has a record or a history."""

    @abstractmethod
    def read_absent(self) -> Iterable[N]:
        """What is kept of the names that are neither member nor spare. It reads no member."""

    @abstractmethod
    def write(self, node: N, update: Update) -> bool:
        """False if another writer got in first."""

    @abstractmethod
    def session(self, settings: Settings, *, serving: bool) -> Session[N]:
        """Nothing is contacted yet. Without `serving` it keeps no heartbeat."""

    @abstractmethod
    def dated(self, node: N) -> Member | Spare | BadRecord | None:
        """As `node.found`, with the time since which a member is down."""

    @abstractmethod
    def history_of(self, node: N) -> list[Event]:
        """Its events, with a lapse that nobody has recorded yet."""

    @abstractmethod
    def seconds_down(self, node: N) -> float:
        """For a member that is down. The registry measures it, so clocks need not agree."""

    def stays_down(self, node: N) -> bool:
        """Make sure of a lapse, where a write on a condition would not."""
        return True

    @abstractmethod
    def stray_claims(self, node: N) -> BadRecord | None:
        """For a node with no record: says so, if it still holds a task or an address."""

    def check_exists(self) -> None:
        """Raise if finding nothing only means that the registry is not there."""

    @abstractmethod
    def check_writable(self) -> None:
        """Raise if the registry is known to refuse writes, and write nothing."""
