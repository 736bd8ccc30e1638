"""Decides what to do with one bound directory, so that it never shows old contents unannounced."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from enum import StrEnum

from msgspec import Struct

from nodeagent.disks.codes import Code
from nodeagent.disks.facts import Step
from nodeagent.disks.report import DiskResult
from nodeagent.model.condition import Condition

NO_STORAGE = Condition(Code.NO_STORAGE, "the SSD that it belongs on is not mounted")


class Keep(StrEnum):
    """The operator's word on which contents a directory is to have."""

    COPY = "copy"
    ORIGINAL = "original"


class Freshness(StrEnum):
    """How a copy compares with its original, to which services write while it is not bound."""

    COPY_IS_CURRENT = "the copy is current"
    SAME = "both are the same"
    ORIGINAL_IS_NEWER = "only the original has changed"
    ORIGINAL_IS_PARTIAL = "it has changed, and lacks files that its copy on the SSD has"
    BOTH_CHANGED = "both it and its copy on the SSD have changed"


class Copy(Struct, frozen=True):
    """The copy of a directory that one filesystem holds."""

    bound: bool = False
    written: bool = False
    """Asked only of a copy that has a rival."""
    made: float = 0


class Directory(Struct, frozen=True):
    """What is known of a directory that is, or once was, in disks.bind."""

    path: str
    listed: bool
    holders: Collection[int]
    """The indices of the disks that had its live copy when it was last bound."""
    copies: Mapping[str, Copy]
    """By the mount point of their filesystem."""
    keep: Keep | None = None


class BindPlan(Struct, frozen=True):
    steps: tuple[Step, ...] = ()
    refusal: Condition | None = None
    """It holds even after the steps."""
    retired: tuple[str, ...] = ()
    """The mount points of the filesystems whose copy is set aside."""


def choose_storage(
    directory: Directory, disks: Sequence[DiskResult], first_index: int
) -> str | Condition:
    """The mount point of the filesystem that has the live copy, or that gets the first.

    `disks` are those that are mounted, and `first_index` is the one for a new directory.
    """
    copies, holders = directory.copies, directory.holders
    homes = [disk.target for disk in disks if disk.index in holders]
    if holders and not homes and directory.keep != Keep.ORIGINAL:
        return out_of_reach(directory)
    if disks and directory.keep == Keep.ORIGINAL:
        first_index = min(disk.index for disk in disks)
    homes = homes or [it.target for it in disks if it.role == "raid0" or it.index == first_index]
    if not homes and directory.listed:
        return NO_STORAGE

    # The disks outrank the records, which may be stale, or be of a boot that lacked a disk.
    def rank(target: str) -> tuple[bool, bool, bool, float]:
        return copies[target].bound, copies[target].written, target in homes, copies[target].made

    return max(copies, key=rank, default=homes[0] if homes else "")


def out_of_reach(directory: Directory) -> Condition:
    message = f"its live copy is on ssd{min(directory.holders)}, which is not mounted"
    remedy = f"Fix that disk. If it is gone for good, {_command(directory, Keep.ORIGINAL)}."
    return Condition(Code.NO_STORAGE, message, remedy=remedy)


def needs_standing(directory: Directory, storage: str) -> bool:
    copy = directory.copies.get(storage)
    return bool(copy and not copy.bound and not directory.keep)


def plan_directory(directory: Directory, storage: str, standing: Freshness | None) -> BindPlan:
    copies, keep, listed = directory.copies, directory.keep, directory.listed
    if not (live := copies.get(storage)):
        return BindPlan((Step.COPY, Step.BIND) if listed else ())
    rivals = tuple(target for target in copies if target != storage)
    unbind = (Step.UNMOUNT,) if live.bound else ()

    if not keep and (written := [target for target in rivals if copies[target].written]):
        return _undecided(directory, f"its copies on {storage} and {written[0]} have both changed")
    if standing in (Freshness.BOTH_CHANGED, Freshness.ORIGINAL_IS_PARTIAL):
        return _undecided(directory, standing.value)
    superseded = standing == Freshness.ORIGINAL_IS_NEWER or (
        standing == Freshness.SAME and not listed
    )
    if superseded or keep == Keep.ORIGINAL:
        again = (Step.COPY, Step.BIND) if listed else ()
        return BindPlan((*unbind, Step.SET_ASIDE, *again), retired=tuple(copies))
    if listed:
        steps = (Step.SET_ASIDE,) * bool(rivals) + (Step.BIND,) * (not live.bound)
        return BindPlan(steps, retired=rivals)
    if keep == Keep.COPY:
        return BindPlan((*unbind, Step.MOVE_BACK, Step.SET_ASIDE), retired=tuple(copies))
    # Only our own record is reason enough to cover a path that the settings do not name.
    return BindPlan((Step.BIND,) * bool(directory.holders and not live.bound), _dropped(directory))


def _undecided(directory: Directory, message: str) -> BindPlan:
    remedy = (
        f"To go on with the copy, {_command(directory, Keep.COPY)}. With --keep-original instead, "
        "what shows there now stays. The other is kept either way."
    )
    return BindPlan(refusal=Condition(Code.DIRECTORY_CHANGED, message, remedy=remedy))


def _dropped(directory: Directory) -> Condition:
    message = "it is no longer in disks.bind, but its present contents are on the SSD"
    remedy = f"To move them back, stop what uses it and {_command(directory, Keep.COPY)}."
    return Condition(Code.DIRECTORY_DROPPED, message, remedy=remedy)


def _command(directory: Directory, keep: Keep) -> str:
    return f"run `nodeagent mount-ssds --keep-{keep} {shlex.quote(directory.path)}`"
