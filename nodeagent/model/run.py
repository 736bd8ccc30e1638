"""What the nodes of a run share: one document for the run, and a small record for each node."""

from enum import StrEnum
from typing import Annotated, Literal, Self

from msgspec import Meta, Struct
from msgspec.structs import replace

from nodeagent.model.address import MAX_PORT
from nodeagent.model.stack import StackSummary

MAX_SIZE = 4096
MAX_INCIDENTS = 100
MAX_MESSAGE_LENGTH = 300
# As for a job that a scheduler ends with SIGTERM.
CANCELLED_EXIT_CODE = 143

FrameworkName = Literal["tensorflow", "jax", "torch"]
Port = Annotated[int, Meta(ge=1, le=MAX_PORT)]
Count = Annotated[int, Meta(ge=0, lt=2**53)]
Rank = Annotated[int, Meta(ge=0, lt=MAX_SIZE)]
ExitCode = Annotated[int, Meta(ge=0, le=255)]
Time = Annotated[float, Meta(ge=0, le=2.2e11)]


class RunState(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    STOPPING = "stopping"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


class StopPhase(StrEnum):
    """What the ranks of an attempt that is stopping are to do with their processes."""

    OBSERVE = "observe"
    """Leave them for a moment, to see whether they fail as the first did."""
    INSPECT = "inspect"
    """Take their stacks."""
    SAVE = "save"
    """Terminate them, with the whole grace period."""
    ABORT = "abort"
    """Terminate them, and wait only while they write: a rank is gone, so no collective returns."""


class Cause(StrEnum):
    CRASHED = "crashed"
    HUNG = "hung"
    SILENT = "silent"
    RESTARTED = "restarted"
    UNHEALTHY = "unhealthy"
    DRAINED = "drained"
    PREEMPTED = "preempted"
    REQUESTED = "requested"
    CHECKPOINT_LOST = "checkpoint_lost"

    @property
    def is_the_programs(self) -> bool:
        """Whether it spends a restart."""
        return self in (Cause.CRASHED, Cause.HUNG)

    @property
    def is_a_dropout(self) -> bool:
        """Whether the node vanished with its processes."""
        return self in (Cause.SILENT, Cause.RESTARTED)


class Reach(StrEnum):
    """How a peer responds to a node that watches it."""

    ANSWERS = "answers"
    """It has answered within supervisor.silence."""
    SILENT = "silent"
    REFUSED = "refused"
    """It once answered, and now its machine says that it is gone."""
    BLOCKED = "blocked"
    """No peer has ever answered this node, as behind a firewall."""


class Spec(Struct, frozen=True, omit_defaults=True):
    """What the nodes of a run must agree on."""

    framework: FrameworkName
    size: Annotated[int, Meta(ge=1, le=MAX_SIZE)]
    per_device: bool = False
    checkpoints: bool = False
    fresh: bool = False
    command: str = ""
    """A digest, as everyone can read the registry. Release 0.2.0 left it empty."""
    user: str = ""
    any_command: bool = False

    def __str__(self) -> str:
        flags = {
            "per-device": self.per_device,
            "checkpoints": self.checkpoints,
            "fresh": self.fresh,
        }
        return f"{self.framework} --size {self.size}" + "".join(
            f" --{it}" for it in flags if flags[it]
        )

    def admits(self, other: "Spec") -> bool:
        same_program = (self.command, self.user) == (other.command, other.user)
        waived = bool(self.command) and self.any_command and other.any_command
        return str(self) == str(other) and (same_program or waived)


class Fault(Struct, frozen=True, omit_defaults=True):
    cause: Cause
    message: str
    """What follows the node's name in a sentence, such as "exited with 3"."""
    code: str = ""
    """Equal for the same fault on any node: a condition's code, or a digest of a crash's error."""


class Result(Struct, frozen=True, omit_defaults=True):
    """How a node's program ended, if nobody had asked it to."""

    attempt: Count
    exit_code: ExitCode
    fault: Fault | None = None


class Stack(Struct, frozen=True):
    """Where a node's program was when an attempt hung."""

    attempt: Count
    summary: StackSummary | None


class Location(Struct, frozen=True, omit_defaults=True):
    fabric: str = ""
    location: str = ""


class NodeOffer(Struct, frozen=True, omit_defaults=True):
    """What a run needs to know of a node's record."""

    host: str
    task: tuple[str, int] | None = None
    """With its job first. None for a spare."""
    devices: str = ""
    """Its accelerators, in words that are equal for equal nodes."""
    device_count: Count = 0
    place: Location = Location()
    fault: Fault | None = None
    """Why it may hold no rank."""
    not_ready: str | None = None
    """Why it is given no rank, though it may keep one."""
    ailments: tuple[Fault, ...] = ()
    """Its faults that a job may ride out."""
    saved: tuple[Count, Count] | None = None
    """The serial number of the newest checkpoint on its disk, and the rank that it had in it."""


class Contact(Struct, frozen=True):
    """How the other nodes of a run reach one of them."""

    node: str
    session: str
    host: str
    peer_ports: tuple[Port, ...]


class Participant(Struct, frozen=True, omit_defaults=True):
    """One `nodeagent run`, as it describes itself."""

    node: str
    session: str
    """This process's public key, which also tells it from an earlier one on the same node."""
    run: str
    """The id of the run that the rest is about."""
    offer: NodeOffer
    port: Port
    """Kept free for the next attempt."""
    cleared: Count = 0
    """Its promise that nothing of the first so many attempts runs here, or ever will."""
    result: Result | None = None
    peer_ports: tuple[Port, ...] = ()
    """That of the supervisor, and then that of the copier of checkpoints."""
    claimed: bool = False
    """It has reserved its machine for this run."""
    stack: Stack | None = None
    reach: dict[str, Reach] = {}
    """How the few peers that it watches respond, by session."""

    @property
    def contact(self) -> Contact:
        return Contact(self.node, self.session, self.offer.host, self.peer_ports)


class Seat(Struct, frozen=True, omit_defaults=True):
    """A rank, and the node that holds it or last did."""

    node: str
    session: str
    host: str
    port: Port
    place: Location = Location()
    failures: Count = 0
    """How often its program has failed in a way that no other rank's did."""
    done: bool = False
    """Its program has exited with 0, so the node is needed no longer."""
    vacant: bool = False
    peer_ports: tuple[Port, ...] = ()

    @property
    def contact(self) -> Contact:
        return Contact(self.node, self.session, self.host, self.peer_ports)


class Move(Struct, frozen=True):
    """A rank that left a node."""

    rank: Rank
    attempt: Count
    """The first that the node had no part in."""
    node: str
    host: str


class Incident(Struct, frozen=True):
    time: Time
    node: str | None
    """The node to blame. None without evidence against one."""
    cause: Cause
    message: str
    seconds_lost: Time | None = None
    """Until the next attempt began. None until it has."""
    attempt: Count | None = None
    rank: Rank | None = None
    """The rank that was lost or failed first, whether or not its node is to blame."""
    code: str = ""

    def until(self, time: float) -> Self:
        """As it stands if the loss ends at this time, unless it has ended already."""
        if self.seconds_lost is not None:
            return self
        return replace(self, seconds_lost=round(max(time - self.time, 0), 3))


class Ending(Struct, frozen=True):
    id: str
    exit_code: ExitCode | None
    """None for a run that its nodes left unfinished."""


class PastRun(Struct, frozen=True):
    """What is kept of a run whose name was used again."""

    state: RunState
    exit_code: ExitCode | None
    user: str
    attempts: Count
    began: Time
    incidents: tuple[Incident, ...]


class Run(Struct, frozen=True, omit_defaults=True):
    id: str
    """Tells this run from others that had its name."""
    version: Count
    """Grows with each change under the name, so that a registry that went back in time shows."""
    spec: Spec
    max_restarts: Count
    leader: str
    """The node that writes the changes. Any other takes over when it is lost."""
    state: RunState = RunState.WAITING
    attempts: Count = 0
    """How many have begun."""
    began: Time = 0
    """When the last one did."""
    restarts: Count = 0
    """How many of `max_restarts` are spent."""
    seats: tuple[Seat, ...] = ()
    devices: str = ""
    swapped_out: tuple[str, ...] = ()
    """The nodes that were swapped out for failing or dropping out again and again."""
    waiting_for: str = ""
    incidents: tuple[Incident, ...] = ()
    first_failure: ExitCode = 0
    previous: Ending | None = None
    """For a node that learns late how the last run of this name ended."""
    phase: StopPhase = StopPhase.SAVE
    """Only of meaning while it is stopping."""
    standbys: tuple[Contact, ...] = ()
    claiming: tuple[str, ...] = ()
    """The nodes that are to reserve their machines, as they are about to get a rank."""
    moves: tuple[Move, ...] = ()
    cancelled: bool = False
    """`nodeagent stop` has asked for its end."""
    why_failed: str = ""
    earlier: tuple[PastRun, ...] = ()
    """The last runs of this name, oldest first."""

    @property
    def attempt(self) -> int:
        """The number of the last one, from 0."""
        return max(self.attempts - 1, 0)

    @property
    def live(self) -> bool:
        """Whether processes of the last attempt may be at work."""
        return self.state in (RunState.RUNNING, RunState.STOPPING)

    @property
    def exit_code(self) -> int | None:
        """None until the run has ended."""
        return {
            RunState.SUCCEEDED: 0,
            RunState.FAILED: self.first_failure,
            RunState.CANCELLED: CANCELLED_EXIT_CODE,
        }.get(self.state)

    def rank_of(self, session: str) -> int | None:
        return next((n for n, seat in enumerate(self.seats) if seat.session == session), None)

    @property
    def contacts(self) -> tuple[Contact, ...]:
        """The supervisors that may talk to each other: the ranks in order, and the standbys."""
        return *(seat.contact for seat in self.seats), *self.standbys

    def holder(self, rank: int, attempt: int) -> Seat | Move:
        """The node that had a rank in an attempt, as far as `moves` reaches back."""
        later = (move for move in self.moves if move.rank == rank and move.attempt > attempt)
        return next(later, self.seats[rank])

    def stopping(self, incident: Incident, phase: StopPhase) -> Self:
        incidents = (*self.incidents, replace(incident, attempt=self.attempt))[-MAX_INCIDENTS:]
        return replace(
            self, state=RunState.STOPPING, phase=phase, incidents=incidents, waiting_for=""
        )
