"""Reads format 1 of the ledger: disks.json, and the disk-marks.json that 0.2.0 kept beside it.

Format 2 takes the place of disks.json in one rename, and only then are the marks removed. So a run
that is killed leaves either the old pair or the whole new file.
"""

import contextlib
import shlex
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from nodeagent import state
from nodeagent.disks.facts import DiskRecord, Seen, Uuid, layer_identity
from nodeagent.hardware.machine import Machine

MARKS_FILE = "disk-marks.json"
ARRAY_PREFIX = "array:"


class _Entry(Struct, frozen=True, forbid_unknown_fields=True):
    index: Annotated[int, Meta(ge=0)] | None = None
    raw_uuid: Uuid | None = None
    raw_held_data: bool = False
    had_filesystem: bool = False
    bare_array: bool = False
    wiped: bool = False
    format_intent: Uuid | None = None
    array_intent: Uuid | None = None


class _Marks(Struct, frozen=True):
    content_uuid: str | None = None
    raw_uuid: Uuid | None = None
    links: tuple[str, ...] = ()
    directories: tuple[str, ...] = ()
    wiped: bool = False


class _EntriesFile(Struct, frozen=True):
    disks: dict[str, _Entry]


class _MarksFile(Struct, frozen=True):
    disks: dict[str, _Marks]
    machine: Machine | None = None
    mount_roots: tuple[str, ...] = ()


def if_damaged(path: Path) -> str:
    """The remedy for a file of the ledger that cannot be read."""
    name = shlex.quote(str(path))
    return (
        f"Restore it from a backup, or run `mv {name} {name}.damaged`. Raw disks stay raw and "
        "filesystems are kept, but disks that are numbered by serial may get other indices."
    )


def read_format_1(path: Path) -> tuple[dict[str, DiskRecord], Machine | None, tuple[str, ...]]:
    """Return the records, the machine and the mount roots. Either file may be missing."""
    beside = path.with_name(MARKS_FILE)
    first = state.load(path, _EntriesFile, format_version=1, remedy=if_damaged(path))
    second = state.load(beside, _MarksFile, format_version=1, remedy=if_damaged(beside))
    entries, marks = first.disks if first else {}, second or _MarksFile({})
    has_array = any(key.startswith(ARRAY_PREFIX) for key in entries)
    records = {
        _identity(key): _joined(
            entries.get(key, _Entry()), marks.disks.get(key, _Marks()), has_array
        )
        for key in {**entries, **marks.disks}
    }
    return records, marks.machine, marks.mount_roots


def remove_leftovers(path: Path) -> None:
    """Remove the marks, once the ledger at this path is of format 2. Nothing reads them then."""
    with contextlib.suppress(OSError):
        path.with_name(MARKS_FILE).unlink()


def _identity(key: str) -> str:
    return layer_identity(key.removeprefix(ARRAY_PREFIX)) if key.startswith(ARRAY_PREFIX) else key


def _joined(entry: _Entry, marks: _Marks, has_array: bool) -> DiskRecord:
    """Make one record of both files. Where they disagree, the more cautious counts."""

    def unless_done(intent: str | None) -> str | None:
        return None if intent == marks.content_uuid else intent

    raw_uuid, wiped = entry.raw_uuid or marks.raw_uuid, entry.wiped or marks.wiped
    # 0.1.0 noted an array's filesystem, and nothing of its members.
    is_member = has_array and not (raw_uuid or wiped or entry.array_intent)
    held_data = entry.had_filesystem or entry.raw_held_data or marks.content_uuid or is_member
    return DiskRecord(
        entry.index,
        seen=Seen.DATA if held_data else Seen.BLANK,
        wiped=wiped,
        content_uuid=marks.content_uuid,
        had_filesystem=entry.had_filesystem,
        bare_array=entry.bare_array,
        directories=marks.directories,
        raw_uuid=raw_uuid,
        raw_held_data=entry.raw_held_data,
        links=marks.links,
        format_intent=unless_done(entry.format_intent),
        array_intent=unless_done(entry.array_intent),
    )
