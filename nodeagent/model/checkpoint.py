"""A checkpoint as the nodes' disks describe it, and the registry's catalog of a run's."""

import re
from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta, Struct

from nodeagent.model.limits import Bytes, Timestamp
from nodeagent.model.run import MAX_SIZE

MAX_COPIES = 8
MAX_KEEP = 32
MAX_NAME_BYTES = 200

Layout = Literal["all", "own"]
Serial = Annotated[int, Meta(ge=0, lt=2**53)]
Ranges = Annotated[str, Meta(pattern=r"^(\d{1,5}(-\d{1,5})?(,|\Z))*\Z", max_length=2**16)]
"""A set of numbers, such as `0-3,7`."""


class CheckpointState(StrEnum):
    COPYING = "copying"
    COMMITTED = "committed"
    INCOMPLETE = "incomplete"
    """It was committed, and the run's nodes have no good copy of some part."""
    CLASHING = "clashing"
    """It is safe on the disks, but two nodes wrote different bytes under one name."""


def to_ranges(numbers: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def from_ranges(text: str, below: int) -> list[int]:
    numbers: list[int] = []
    for first, last in re.findall(r"(\d+)-?(\d*)", text):
        lowest = max(int(first), numbers[-1] + 1 if numbers else 0)
        numbers += range(lowest, min(int(last or first) + 1, below))
    return numbers


def check_name(name: str) -> None:
    """Raise `ValueError` unless this can name a checkpoint, and so a file in a store."""
    if name in ("", ".", "..") or "/" in name or not name.isprintable():
        raise ValueError("its name must be one file name, in printable UTF-8")
    if len(name.encode()) > MAX_NAME_BYTES:
        raise ValueError(f"its name is longer than the limit of {MAX_NAME_BYTES} bytes")


class Checkpoint(Struct, frozen=True):
    """One save of a program. What one rank wrote of it is that rank's part."""

    serial: Serial
    """Orders a run's checkpoints, whatever their names and the nodes' clocks say."""
    name: str
    lineage: str
    """The id of the run that started from nothing. Its later runs inherit it."""
    layout: Layout
    size: Annotated[int, Meta(ge=1, le=MAX_SIZE)]
    """How many ranks the run had."""
    writers: Ranges
    """The ranks that have a part."""
    bytes: Bytes
    time: Timestamp
    """When its marker was made."""
    clash: str = ""
    """Why its parts cannot be put in one folder, as the layout `all` needs."""

    def __post_init__(self) -> None:
        check_name(self.name)

    @property
    def parts(self) -> list[int]:
        return from_ranges(self.writers, self.size)

    @property
    def step(self) -> int | None:
        """The last number in its name."""
        numbers = re.findall(r"[0-9]+", self.name)
        return int(numbers[-1]) if numbers and int(numbers[-1]) < 2**63 else None


class CatalogEntry(Struct, frozen=True):
    checkpoint: Checkpoint
    state: CheckpointState
    holders: Ranges
    """Positions in the catalog's `nodes`."""
    backed_up: bool = False


class WorkLost(Struct, frozen=True):
    """The training time between the last checkpoint and the incident that ended an attempt."""

    attempt: int
    seconds: float


class Catalog(Struct, frozen=True):
    """The checkpoints of one user's runs of one name. The disks are the truth.

    It only adds caution: a run that finds an entry here does not start from nothing.
    """

    run: str
    user: str
    run_id: str = ""
    """Of the run that wrote this, which `began` and `losses` are about."""
    began: Timestamp = 0
    """When its latest attempt did."""
    folder: str = ""
    """Where the nodes keep them."""
    losses: tuple[WorkLost, ...] = ()
    nodes: tuple[str, ...] = ()
    """The holders, after the node with rank 0."""
    entries: tuple[CatalogEntry, ...] = ()
    """Oldest first."""

    def holders(self, entry: CatalogEntry) -> list[str]:
        return [self.nodes[index] for index in from_ranges(entry.holders, len(self.nodes))]

    @property
    def latest(self) -> Checkpoint | None:
        """The newest that is committed."""
        done = [each for each in self.entries if each.state == CheckpointState.COMMITTED]
        return done[-1].checkpoint if done else None

    def work_lost(self, run_id: str, attempt: int | None) -> float | None:
        """Return the seconds of training that were lost with an attempt, once that is known."""
        found = (each.seconds for each in self.losses if each.attempt == attempt)
        return next(found, None) if run_id == self.run_id else None
