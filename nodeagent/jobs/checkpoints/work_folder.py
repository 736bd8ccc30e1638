"""The folder in which the program saves and loads. The store shares no file with it for long.

A save is pinned with hard links, which is quick and survives the program's rotation. Then it is
copied, as a link does not survive the program's saving over it.
"""

import os
import stat
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from nodeagent.jobs.checkpoints.manifest import (
    MAX_FILES,
    MAX_PATHS_BYTES,
    PATHS_TOO_LONG,
    TOO_MANY_FILES,
    CheckpointError,
    File,
    Hash,
    Manifest,
    check_path,
)
from nodeagent.jobs.checkpoints.markers import SUFFIX
from nodeagent.jobs.checkpoints.store import CheckpointStore, remove
from nodeagent.jobs.checkpoints.transfer import Transfer, read_chunks

WORK = "work"
SET_ASIDE = "set-aside"


class Pinned(Struct, frozen=True):
    """What a node has pinned of a save."""

    files: int = 0
    folders: int = 0
    bytes: int = 0
    signature: int = 0
    """Changes when any file is written to."""


class WorkFolder:
    def __init__(self, store: CheckpointStore) -> None:
        self.path = store.folder / WORK
        self._store = store

    def has(self, name: str) -> bool:
        return os.path.lexists(self.path / name)

    def pin(self, name: str, marked: float, into: Path, borrowed: int | None) -> Pinned:
        """Link the save's files into a new folder, unless any has changed since `marked`.

        Files whose time is `borrowed` were restored from other ranks' parts, and are left out.
        """
        into.mkdir(0o700, parents=True)
        length = 0
        for count, (path, found) in enumerate(_walk(self.path, name), 1):
            length += len(path)
            if count > MAX_FILES or length > MAX_PATHS_BYTES:
                raise CheckpointError(TOO_MANY_FILES if count > MAX_FILES else PATHS_TOO_LONG)
            _check_unchanged(path, found, marked)
            if stat.S_ISDIR(found.st_mode):
                (into / path).mkdir(0o700)
            elif found.st_mtime != borrowed:
                _link(f"{self.path}/{path}", f"{into}/{path}")
        return summarize(into, name, marked)

    def prepare(self, name: str, wanted: Collection[str], folders: Collection[str]) -> None:
        """Clear `name` of all but these files and folders, so that no link is left in it."""
        self.path.mkdir(0o700, exist_ok=True)
        waiting = [name]
        while waiting:
            path = waiting.pop()
            with suppress(FileNotFoundError):
                mode = (full := self.path / path).lstat().st_mode
                if stat.S_ISDIR(mode) and path in folders:
                    waiting += (f"{path}/{each.name}" for each in full.iterdir())
                elif not (stat.S_ISREG(mode) and path in wanted):
                    remove(full)

    def clear(self, spared: str | None) -> list[str]:
        """Empty it of all but one checkpoint. Returns the names that were set aside.

        Half a save cannot be told from a final model, so only what the store has is dropped.
        """
        self.path.mkdir(0o700, exist_ok=True)
        committed = {each.name for each in self._store.inventory().checkpoints}
        aside, moved = self._store.folder / SET_ASIDE / str(time.time_ns()), []
        for each in sorted(self.path.iterdir()):
            if each.name == spared:
                continue
            if each.name in committed or (each.name.endswith(SUFFIX) and each.is_file()):
                self._store.discard(each)
            else:
                aside.mkdir(0o700, parents=True, exist_ok=True)
                moved.append(each.rename(aside / each.name).name)
        return moved

    def make_room(self, size: int) -> None:
        """Delete what was set aside, oldest first, until so many bytes are free."""
        if self._store.free_bytes() < size:
            self._store.empty_trash()
        for each in sorted(self._store.folder.glob(f"{SET_ASIDE}/*")):
            if self._store.free_bytes() < size:
                remove(each)

    def has_only_times(self, name: str, times: Collection[int]) -> bool:
        files = (found for _, found in _walk(self.path, name) if stat.S_ISREG(found.st_mode))
        return all(found.st_mtime in times for found in files)

    def mark(self, name: str) -> None:
        (self.path / f"{name}{SUFFIX}").touch(0o600)

    def discard_unless_changed(self, name: str, marked: float) -> None:
        with suppress(CheckpointError, OSError):
            for path, found in _walk(self.path, name) if self.has(name) else ():
                _check_unchanged(path, found, marked)
            for each in f"{name}{SUFFIX}", name:
                self._store.discard(self.path / each)


def summarize(pinned: Path, name: str, marked: float) -> Pinned:
    files = folders = size = signature = 0
    for path, found in _walk(pinned, name) if os.path.lexists(pinned / name) else ():
        if stat.S_ISDIR(found.st_mode):
            folders += 1
            continue
        _check_unchanged(path, found, marked)
        files, size = files + 1, size + found.st_size
        signature ^= Hash(f"{path} {found.st_size} {found.st_mtime_ns}".encode()).intdigest() >> 65
    return Pinned(files, folders, size, signature)


def copy_pinned(pinned: Path, name: str, into: Path, transfer: Transfer) -> Manifest:
    files, folders = [], []
    into.mkdir(0o700, parents=True)
    for path, found in _walk(pinned, name):
        if stat.S_ISDIR(found.st_mode):
            (into / path).mkdir(0o700)
            folders.append(path)
        else:
            executable = bool(found.st_mode & stat.S_IXUSR)
            chunks = read_chunks(f"{pinned}/{path}", found.st_size)
            digest = transfer.write(f"{into}/{path}", chunks, executable=executable)
            files.append(File(path, found.st_size, digest, executable))
    return Manifest(tuple(files), tuple(folders))


def _walk(top: Path, name: str) -> Iterator[tuple[str, os.stat_result]]:
    """Give each file and folder, through links. A folder comes before what it holds.

    Its times are taken after it is listed, so they show if the list may be short.
    """
    waiting = [name]
    while waiting:
        path = waiting.pop()
        full = f"{top}/{path}"
        try:
            check_path(path)
            found = os.stat(full)  # noqa: PTH116
            if stat.S_ISDIR(found.st_mode):
                if not Path(full).resolve().is_relative_to(top.resolve()):
                    raise CheckpointError(f"{path} is a link to a folder elsewhere")
                waiting += (f"{path}/{each}" for each in os.listdir(full))  # noqa: PTH208
                found = os.stat(full)  # noqa: PTH116
            elif not stat.S_ISREG(found.st_mode):
                raise CheckpointError(f"{path} is neither a file nor a folder")
        except FileNotFoundError:
            gone = "is a link to nothing" if Path(full).is_symlink() else "was removed too soon"
            raise CheckpointError(f"{path} {gone}") from None
        except ValueError as error:
            raise CheckpointError(str(error)) from None
        yield path, found


def _check_unchanged(path: str, found: os.stat_result, marked: float) -> None:
    # A time in the future was set, and says nothing of when the file was written.
    if marked < found.st_mtime <= time.time():
        raise CheckpointError(f"{path} changed after its marker")


def _link(source: str, target: str) -> None:
    real = os.path.realpath(source) if Path(source).is_symlink() else source
    try:
        os.link(real, target)
    except FileNotFoundError:
        raise CheckpointError(f"{Path(source).name} was removed too soon") from None
    except OSError:  # It is on another filesystem, or another user's.
        Path(target).symlink_to(real)
