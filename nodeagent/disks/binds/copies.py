"""The copies of bound directories that one filesystem holds in its private folder.

Each is named after its directory's path, and has a stamp beside it that says what both looked
like when the copy was made. A copy that is no longer wanted is renamed, and never deleted.
"""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self
from urllib.parse import quote, unquote

import msgspec
import structlog
from msgspec import Struct

from nodeagent import state
from nodeagent.disks.binds.listing import DirectoryListing, has_changed_since, listing_of
from nodeagent.disks.binds.plan import Freshness
from nodeagent.disks.binds.unseen import OPEN_FOLDER, Folder, closing
from nodeagent.disks.codes import Code, RefusalError
from nodeagent.disks.deadline import flock_within, run_within
from nodeagent.disks.facts import PRIVATE_FOLDER
from nodeagent.disks.ownership import script_directories
from nodeagent.disks.report import DISK_ERRORS
from nodeagent.settings.disks import DiskSettings

log = structlog.get_logger()

STAMP_PREFIX = "copied-"
STAMP_BYTES = 256
UNFINISHED_COPY = "copying"


class CopyStamp(Struct, frozen=True):
    """The digests of two listings. A side whose digest is empty counts as changed."""

    format_version: Literal[1]
    original: str = ""
    copy: str = ""


def name_of(path: str) -> str:
    return quote(path, safe="")


def at_the_top(top: Folder, settings: DiskSettings) -> dict[str, str]:
    """The copies that the script, or an earlier release in its manner, kept among jobs' files."""

    def is_copy(name: str, path: str) -> bool:
        found = top.path / name
        if found.is_symlink() or not found.is_dir():
            return False
        stamped = (top.path / PRIVATE_FOLDER / f"{STAMP_PREFIX}{name}").exists()
        return stamped or (settings.ephemeral and found.stat().st_uid == 0)

    return {name: it for name, it in script_directories(settings).items() if is_copy(name, it)}


def open_private_folder(top: int) -> int:
    planted = RefusalError(Code.TARGET_OCCUPIED, f"{PRIVATE_FOLDER} on its SSD is not root's own")
    try:
        descriptor = os.open(PRIVATE_FOLDER, OPEN_FOLDER, dir_fd=top)
    except NotADirectoryError:
        raise planted from None
    found = os.fstat(descriptor)
    if found.st_uid != 0 or found.st_mode & 0o077:
        os.close(descriptor)
        raise planted
    return descriptor


@dataclass(frozen=True)
class CopyStore:
    folder: Folder
    settings: DiskSettings

    @classmethod
    @contextlib.contextmanager
    def opened(cls, top: Folder, settings: DiskSettings) -> Iterator[Self]:
        with closing(open_private_folder(top.descriptor)) as folder:
            yield cls(folder, settings)

    def is_empty(self) -> bool:
        return not any(self.folder.path.glob(f"{name_of('/')}*"))

    def paths(self) -> list[str]:
        """The directories that have a copy here."""
        names = (copy.name for copy in self.folder.path.glob(f"{name_of('/')}*"))
        return [path for path in map(unquote, names) if self.has(path)]

    def has(self, path: str) -> bool:
        return self._stamp_file(path).exists() and self._copy(path).is_dir()

    def made(self, path: str) -> float:
        return self._stamp_file(path).stat().st_mtime

    def is_written(self, path: str) -> bool:
        """Whether the copy has changed since it was made."""
        return self._has_changed(self._copy(path), path, lambda stamp: stamp.copy)

    def standing(self, path: str, *, thorough: bool) -> Freshness:
        """Compare the copy with its original. Only `thorough` finds an old copy the same."""
        changed = self._has_changed(Path(path), path, lambda stamp: stamp.original)
        if not changed and not thorough:
            return Freshness.COPY_IS_CURRENT
        original, copy = self._listing(Path(path)), self._listing(self._copy(path))
        if original == copy:
            return Freshness.SAME
        # An original that has only been emptied, to free its disk, has nothing new.
        if not changed or not original.files:
            return Freshness.COPY_IS_CURRENT
        if self.is_written(path):
            return Freshness.BOTH_CHANGED
        complete = copy.files <= original.files
        return Freshness.ORIGINAL_IS_NEWER if complete else Freshness.ORIGINAL_IS_PARTIAL

    def take_in(self, top: Folder) -> None:
        """Give the copies at the top their place here. One that is bound stays bound."""
        for name, path in at_the_top(top, self.settings).items():
            if not os.path.lexists(self._copy(path)):
                old_stamp, stamp = (
                    self.folder.path / f"{STAMP_PREFIX}{name}",
                    self._stamp_file(path),
                )
                if not stamp.exists():
                    stamp.hardlink_to(old_stamp) if old_stamp.exists() else stamp.touch()
                (top.path / name).rename(self._copy(path))
                old_stamp.unlink(missing_ok=True)

    def copy_in(self, path: str, check: Callable[[], None]) -> None:
        """Copy the original. The copy gets its name only once it is whole and durable."""
        unfinished, original = self.folder.path / UNFINISHED_COPY, self._listing(Path(path)).digest
        self._copy_tree(Path(path), unfinished, check)
        self._write_stamp(path, CopyStamp(1, original, self._listing(unfinished).digest))
        unfinished.rename(self._copy(path))
        os.fsync(self.folder.descriptor)

    def copy_out(self, path: str, check: Callable[[], None]) -> None:
        """Put the copy's contents in the place of the original, which is renamed."""
        original = Path(path)
        unfinished = original.with_name(f"{PRIVATE_FOLDER}-{UNFINISHED_COPY}")
        self._copy_tree(self._copy(path), unfinished, check)
        if original.exists() and any(original.iterdir()):
            old = original.rename(f"{path}.before-{time.strftime('%Y%m%d-%H%M%S')}")
            log.info(f"the old original of {path} is now {old}")
        unfinished.rename(original)
        state.sync_folder(original.parent)

    def prefer_copy(self, path: str) -> None:
        """Take the original as it is now for older than the copy."""
        self._write_stamp(path, CopyStamp(1, self._listing(Path(path)).digest))

    def set_aside(self, path: str) -> str:
        """Retire the copy. Returns its new place, from the top of the filesystem."""
        aside = self._copy(path).rename(f"{self._copy(path)}.{time.time_ns()}")
        self._stamp_file(path).unlink()
        os.fsync(self.folder.descriptor)
        return f"{PRIVATE_FOLDER}/{aside.name}"

    def _copy(self, path: str) -> Path:
        return self.folder.path / name_of(path)

    def _stamp_file(self, path: str) -> Path:
        return self.folder.path / f"{STAMP_PREFIX}{name_of(path)}"

    def _write_stamp(self, path: str, stamp: CopyStamp) -> None:
        # In place, as a job may have filled the disk. A torn stamp says that both sides changed.
        descriptor = os.open(self._stamp_file(path), os.O_WRONLY | os.O_CREAT, 0o600)
        with os.fdopen(descriptor, "wb") as file:
            file.write(msgspec.json.encode(stamp).ljust(STAMP_BYTES))
            file.flush()
            os.fsync(descriptor)
        os.fsync(self.folder.descriptor)

    def _has_changed(self, folder: Path, path: str, side: Callable[[CopyStamp], str]) -> bool:
        file = self._stamp_file(path)
        if not (content := file.read_bytes()):  # Earlier releases kept only the stamp's time.
            timeout = self.settings.copy_timeout
            return has_changed_since(folder, file, timeout, [self.folder.descriptor])
        try:
            digest = side(msgspec.json.decode(content, type=CopyStamp))
        except msgspec.DecodeError:
            return True
        return not digest or digest != self._listing(folder).digest

    def _listing(self, folder: Path) -> DirectoryListing:
        return listing_of(folder, self.settings.copy_timeout, [self.folder.descriptor])

    def _copy_tree(self, source: Path, unfinished: Path, check: Callable[[], None]) -> None:
        # cp shares this lock, so one that outlived a killed run ends before we clear up after it.
        if not flock_within(self.folder.descriptor, self.settings.copy_timeout):
            raise RefusalError(Code.TIMED_OUT, "an earlier copy is still running")
        self._remove(unfinished)
        try:
            # Alone, --archive ignores extended attributes that it cannot copy.
            options = ["--archive", "--preserve=xattr", "--no-target-directory"]
            self._run(["cp", *options, source, unfinished])
            self._run(["sync", "--file-system", unfinished])
            check()
        except DISK_ERRORS:
            with contextlib.suppress(*DISK_ERRORS):  # The next run tries again.
                self._remove(unfinished)
            raise

    def _remove(self, tree: Path) -> None:
        # shutil.rmtree recurses, and so fails on a tree that is deep enough.
        if os.path.lexists(tree):
            argv = ["rm", "--recursive", "--force", "--one-file-system", str(tree)]
            timeout, shared = self.settings.command_timeout, [self.folder.descriptor]
            run_within(timeout, "disks.command_timeout", argv, pass_fds=shared)

    def _run(self, argv: list[str | Path]) -> None:
        timeout, shared = self.settings.copy_timeout, [self.folder.descriptor]
        run_within(timeout, "disks.copy_timeout", argv, pass_fds=shared)
