"""What rank 0 tells the nodes to do, and what they answer. Any order may be given twice."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from nodeagent.jobs.checkpoints.plan import Holders
from nodeagent.jobs.checkpoints.store import Holdings
from nodeagent.jobs.checkpoints.work_folder import Pinned
from nodeagent.model.checkpoint import Checkpoint, Layout, Serial, check_name
from nodeagent.model.run import Fault

# The kernel stamps files with a clock that lags by up to this.
TICK_SECONDS = 0.01


class Message(Struct, frozen=True, tag=True):
    pass


class ListHoldings(Message, frozen=True):
    """Say what your store holds."""


class Fetch(Message, frozen=True):
    """Put a checkpoint in the program's folder."""

    checkpoint: Checkpoint
    holders: Holders
    layout: Layout


class Start(Message, frozen=True):
    """Clear the program's folder of all else and let it start, or report the fault."""

    checkpoint: Checkpoint | None = None
    fault: Fault | None = None


class Pin(Message, frozen=True):
    """Link to your files of a save. This order is dated at its marker."""

    serial: Serial
    name: str
    marked_on: str

    def __post_init__(self) -> None:
        check_name(self.name)


class Seal(Message, frozen=True):
    """Copy what you pinned into your store."""

    serial: Serial


class Hold(Message, frozen=True):
    """Fetch the parts that are listed for you into your store, or mend them."""

    checkpoint: Checkpoint
    holders: Holders
    wanted: dict[str, list[int]]


class BackUp(Hold, frozen=True):
    """As `Hold`, into the backup folder."""


class Commit(Message, frozen=True):
    """Record that a checkpoint is committed."""

    checkpoint: Checkpoint


class Prune(Message, frozen=True):
    """Record the newest checkpoint, and then delete the older ones that are not spared."""

    newest: Checkpoint
    spared: tuple[int, ...]
    fresh: bool


class Drop(Message, frozen=True):
    """Delete what you have of a save that will not be committed."""

    serial: Serial


class Tidy(Message, frozen=True):
    """Remove a save from the program's folder, unless it has changed since the order's date."""

    name: str

    def __post_init__(self) -> None:
        check_name(self.name)


Order = ListHoldings | Fetch | Start | Pin | Seal | Hold | BackUp | Commit | Prune | Drop | Tidy


class Done(Message, frozen=True):
    pass


class Failed(Message, frozen=True):
    reason: str
    passing: bool = False
    """A node was out of reach or not ready, so a later try may work."""


class Surveyed(Message, frozen=True):
    inventory: Holdings
    folder: str


class PinnedFiles(Message, frozen=True):
    pinned: Pinned
    as_restored: bool = False
    """The program has written no file of it since the restore."""


class SetAside(Message, frozen=True):
    names: tuple[str, ...]


class Copied(Message, frozen=True):
    lost: tuple[int, ...] = ()
    """The ranks of whose parts no holder had a good copy."""
    damaged: dict[str, str] = {}
    """For each holder with a bad copy, one of the files."""
    clash: str = ""


Reply = Done | Failed | Surveyed | PinnedFiles | SetAside | Copied

Ask = Callable[[Order, Sequence[str], float], dict[str, Reply]]
"""Gives an order to nodes at once, dated at a time by this machine's clock, and waits for all."""
