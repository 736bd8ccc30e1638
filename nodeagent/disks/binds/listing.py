"""Tells whether a directory has changed, by its listing. That needs no clock, which can go back."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from nodeagent.disks.deadline import run_within

# What `cp --archive` keeps. A folder's own size and time say nothing that its entries do not.
FIND_ENTRIES = (
    *("-xdev", "-type", "d", "-printf", r"%P\0d %m %U %G\0"),
    *("-o", "-printf", r"%P\0%y %m %U %G %s %T@ %l\0"),
)


class DirectoryListing(Struct, frozen=True):
    entries: dict[str, str]
    """The type, mode, owner, size and time of everything in a directory, by its path there."""

    @property
    def digest(self) -> str:
        hashed = hashlib.sha256()
        for path in sorted(self.entries):
            hashed.update(f"{path}\0{self.entries[path]}\0".encode())
        return hashed.hexdigest()

    @property
    def files(self) -> set[str]:
        return {path for path, facts in self.entries.items() if not facts.startswith("d")}


def listing_of(folder: Path, timeout: float, pass_fds: Sequence[int] = ()) -> DirectoryListing:
    if not folder.exists():
        return DirectoryListing({})
    fields = _find(folder, FIND_ENTRIES, timeout, pass_fds).split("\0")
    return DirectoryListing(dict(zip(fields[::2], fields[1::2], strict=False)))


def has_changed_since(folder: Path, stamp: Path, timeout: float, pass_fds: Sequence[int]) -> bool:
    """Go by the clock, for a copy whose stamp has no listing."""
    # A copy's own top was renamed after the stamp, so there only its contents count.
    top = ["-samefile", str(folder)]
    newer = ["(", *top, "-newer", str(stamp), "-o", "!", *top, "-cnewer", str(stamp), ")"]
    tests = ["-xdev", *newer, "-print", "-quit"]
    return folder.exists() and bool(_find(folder, tests, timeout, pass_fds))


def _find(folder: Path, tests: Sequence[str], timeout: float, pass_fds: Sequence[int]) -> str:
    argv = ["find", str(folder), *tests]
    return run_within(timeout, "disks.copy_timeout", argv, pass_fds=pass_fds).stdout
