"""What the nodes of a run share: one document for the run, and a small record for each node."""

from typing import Annotated, Literal, Self

from msgspec import Meta, Struct
from msgspec.structs import replace

from nodeagent.model.address import MAX_PORT

MAX_SIZE = 4096
MAX_INCIDENTS = 100
MAX_MESSAGE_LENGTH = 300

FrameworkName = Literal["tensorflow", "jax", "torch"]
State = Literal["waiting", "running", "stopping", "succeeded", "failed"]
Port = Annotated[int, Meta(ge=1, le=MAX_PORT)]
Count = Annotated[int, Meta(ge=0, lt=2**53)]
ExitCode = Annotated[int, Meta(ge=0, le=255)]
Time = Annotated[float, Meta(ge=0, le=2.2e11)]

# Every other cause is a node's, and costs no retry.
PROGRAM_CAUSES = ("crashed", "hung")


class Spec(Struct, frozen=True):
    """What the nodes of a run must agree on."""

    framework: FrameworkName
    size: Annotated[int, Meta(ge=1, le=MAX_SIZE)]
    per_device: bool = False

    def __str__(self) -> str:
        return f"{self.framework} --size {self.size}{' --per-device' if self.per_device else ''}"


class Fault(Struct, frozen=True):
    cause: str
    """crashed, hung, silent, restarted, unhealthy, drained or preempted."""
    message: str
    code: str = ""
    """Equal for the same fault on any node: a condition's code, or a digest of a crash's error."""


class Result(Struct, frozen=True, omit_defaults=True):
    """How a node's program ended, if nobody had asked it to."""

    attempt: Count
    exit_code: ExitCode
    fault: Fault | None = None


class Place(Struct, frozen=True, omit_defaults=True):
    fabric: str = ""
    location: str = ""


class Offer(Struct, frozen=True, omit_defaults=True):
    """What a run needs to know of a node's record."""

    host: str
    task: tuple[str, int] | None = None
    """With its job first. None for a spare."""
    devices: str = ""
    """Its accelerators, in words that are equal for equal nodes."""
    device_count: Count = 0
    place: Place = Place()
    fault: Fault | None = None
    """Why it may hold no rank."""
    not_ready: str | None = None
    """Why it is given no rank, though it may keep one."""


class Participant(Struct, frozen=True, omit_defaults=True):
    """One `nodeagent run`, as it describes itself."""

    node: str
    session: str
    """Tells this process from an earlier one on the same node."""
    run: str
    """The id of the run that the rest is about."""
    offer: Offer
    port: Port
    """Kept free for the next attempt."""
    cleared: Count = 0
    """Its promise that nothing of the first so many attempts runs here, or ever will."""
    result: Result | None = None


class Seat(Struct, frozen=True, omit_defaults=True):
    """A rank, and the node that holds it or last did."""

    node: str
    session: str
    host: str
    port: Port
    place: Place = Place()
    failures: Count = 0
    """How often its program was the first to fail."""
    done: bool = False
    """Its program has exited with 0, so the node is needed no longer."""
    vacant: bool = False


class Incident(Struct, frozen=True):
    time: Time
    node: str
    cause: str
    message: str
    seconds_lost: Time | None = None
    """Until the next attempt began. None until it has."""

    def until(self, time: float) -> Self:
        """As it stands if the loss ends at this time, unless it has ended already."""
        if self.seconds_lost is not None:
            return self
        return replace(self, seconds_lost=round(max(time - self.time, 0), 3))


class Outcome(Struct, frozen=True):
    id: str
    exit_code: ExitCode | None
    """None for a run that its nodes left unfinished."""


class Run(Struct, frozen=True, omit_defaults=True):
    id: str
    """Tells this run from others that had its name."""
    version: Count
    """Grows with each change under the name, so that a registry that went back in time shows."""
    spec: Spec
    max_restarts: Count
    leader: str
    """The node that writes the changes. Any other takes over when its record lapses."""
    state: State = "waiting"
    attempts: Count = 0
    """How many have begun."""
    began: Time = 0
    """When the last one did."""
    restarts: Count = 0
    """How many of `max_restarts` are spent."""
    seats: tuple[Seat, ...] = ()
    devices: str = ""
    swapped_out: tuple[str, ...] = ()
    """The nodes that were swapped out for failing first."""
    waiting_for: str = ""
    incidents: tuple[Incident, ...] = ()
    first_failure: ExitCode = 0
    previous: Outcome | None = None
    """For a node that learns late how the last run of this name ended."""

    @property
    def attempt(self) -> int:
        """The number of the last one, from 0."""
        return max(self.attempts - 1, 0)

    @property
    def live(self) -> bool:
        """Whether processes of the last attempt may be at work."""
        return self.state in ("running", "stopping")

    @property
    def exit_code(self) -> int | None:
        """None until the run has ended."""
        return {"succeeded": 0, "failed": self.first_failure}.get(self.state)

    def rank_of(self, session: str) -> int | None:
        return next((n for n, seat in enumerate(self.seats) if seat.session == session), None)
