"""What a node says about itself, and what the cluster knows of each node."""

from typing import TYPE_CHECKING, ClassVar, Literal

from msgspec import Struct
from msgspec.structs import replace

from nodeagent.model.condition import Condition, Health
from nodeagent.model.device import Device
from nodeagent.model.disk import Disk
from nodeagent.model.fitness import Fitness
from nodeagent.model.limits import Index, Timestamp


class Advertisement(Struct, frozen=True):
    """What a node has to offer, from a fresh scan."""

    devices: tuple[Device, ...] = ()
    disks: tuple[Disk, ...] = ()
    scratch_dirs: tuple[str, ...] = ()
    mask: dict[str, str] = {}
    """The variables that make a framework see exactly `devices`."""
    reasons: tuple[Condition, ...] = ()
    """Why the node is not ready."""
    conditions: tuple[Condition, ...] = ()
    """Everything that is amiss, each with its health, subject and start."""
    location: str | None = None
    """From wide to narrow, such as block-2/rack-7."""
    withdrawn: tuple[str, ...] = ()
    """The PCI addresses of the accelerators that a fault keeps out of `devices`."""
    facts: dict[str, str] = {}
    """Versions, counts and rates that nodes of one kind should share, for `nodes --diff`."""

    @property
    def fitness(self) -> Fitness:
        """By the machine alone. `Member.fitness` adds the drain and the heartbeat."""
        return Fitness(self.conditions, self.reasons)


class _Node(Struct, frozen=True):
    """What follows from a node's advertisement and drain, whether or not it has a task."""

    if TYPE_CHECKING:  # As fields, these would come first in Member's public constructor.

        @property
        def node(self) -> str: ...
        @property
        def advertisement(self) -> Advertisement: ...
        @property
        def drained(self) -> str | None: ...
        @property
        def state(self) -> str: ...

    @property
    def fitness(self) -> Fitness:
        return replace(self.advertisement.fitness, drained=self.drained, down=self.state != "up")

    @property
    def reasons(self) -> tuple[Condition, ...]:
        return self.fitness.reasons

    @property
    def ready(self) -> bool:
        return self.fitness.ready

    @property
    def conditions(self) -> tuple[Condition, ...]:
        return self.advertisement.conditions

    @property
    def health(self) -> Health:
        return self.fitness.health

    @property
    def fit(self) -> bool:
        return self.fitness.fit


class Origin(Struct, frozen=True):
    """The machine that registered a name."""

    host: str
    machine_id: str | None = None
    """A hash of it."""

    def __str__(self) -> str:
        return self.host


class Member(_Node, frozen=True):
    """A node that holds a task."""

    node: str
    job: str
    task: int
    address: str
    advertisement: Advertisement
    state: Literal["up", "down"] = "up"
    since: float | None = None
    """When the state last changed, in seconds since the epoch."""
    drained: str | None = None
    """The operator's reason, while the node is drained."""
    heartbeat: bool = False
    """Whether `serve` keeps the state true. A member that `up` registered is always up."""
    job_size: int | None = None
    """How many tasks its settings say that the job has."""
    version: str | None = None
    """Its agent's, if the record says."""
    drained_since: float | None = None
    """None if the drain is older than its task."""
    origin: Origin | None = None


class Spare(_Node, frozen=True):
    """A node whose daemon waits for a task. It is listed for as long as that daemon beats."""

    node: str
    job: str
    advertisement: Advertisement
    why: str = ""
    """Why it has no task."""
    since: Timestamp | None = None
    drained: str | None = None
    job_size: Index | None = None
    version: str | None = None
    drained_since: Timestamp | None = None

    task: ClassVar[None] = None
    address: ClassVar[None] = None
    state: ClassVar[Literal["up"]] = "up"
    heartbeat: ClassVar[bool] = True


class Removed(Struct, frozen=True):
    """A node that is neither member nor spare, though the cluster remembers it."""

    node: str
    why: str
    """A whole clause, such as "a is not a member of cluster train: it was evicted by ops"."""
    drained: str | None = None


class BadRecord(Struct, frozen=True):
    """A record that was left out of the membership, because it cannot be trusted."""

    key: str
    problem: str
    job: str | None = None
    task: int | None = None
    """With `job`: what the record says it holds, where that much can be read."""

    def __str__(self) -> str:
        return f"the record at {self.key} {self.problem}"


class Membership(Struct, frozen=True):
    cluster: str
    generation: int
    """Changes when a task is taken, given up or moved to another address."""
    members: tuple[Member, ...]
    """In order of job, then task."""
    bad_records: tuple[BadRecord, ...] = ()
    spares: tuple[Spare, ...] = ()
    """In order of name."""
