"""A run's checkpoints on one disk, or in the backup folder. docs/checkpoints.md has the format.

A part counts once its manifest is there, and a checkpoint once its record is. Each is written
last, after all that it vouches for has been synced.
"""

import ctypes
import os
import secrets
import shutil
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import msgspec
from msgspec import Struct

from nodeagent import state
from nodeagent.errors import NodeAgentError
from nodeagent.jobs.checkpoints import manifest as manifests
from nodeagent.jobs.checkpoints.manifest import FORMAT_VERSION, Manifest
from nodeagent.model.checkpoint import Checkpoint

STORE = "store"
RECORD = "checkpoint.json"
MANIFEST = "manifest.json"
FILES = "files"
PART_PREFIX = "rank-"
# Past this, one sync of the whole filesystem is quicker than one for each file.
MOST_SYNCED_SINGLY = 64


class Holdings(Struct, frozen=True):
    """What one store holds."""

    checkpoints: tuple[Checkpoint, ...] = ()
    """Those that it knows to be committed."""
    parts: dict[int, list[int]] = {}
    """The ranks whose parts it has, by serial number."""
    unreadable: dict[int, str] = {}
    """Why these records cannot be read, by serial number."""


class _RecordFile(Struct):
    format_version: int
    xxh128: str
    checkpoint: Checkpoint
    rank: int | None = None
    """The rank that this node had."""


def run_folder(base: str, cluster: str, user: str, run: str) -> Path:
    return Path(base, f"checkpoints-{quote(user, safe='')}", cluster, run)


def make_private(folder: Path) -> None:
    """Create a `run_folder`, beneath a folder that only this user can enter."""
    top = folder.parents[1]
    top.mkdir(0o700, exist_ok=True)
    found = top.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
        raise NodeAgentError(
            f"{top} is not a folder of this user's, so checkpoints would not be private there",
            hint="Move it away, or set checkpoints.dir to another folder.",
        )
    top.chmod(0o700)
    (folder / STORE).mkdir(0o700, parents=True, exist_ok=True)
    for each in folder, *folder.parents[:3]:
        with suppress(PermissionError):  # The base may be a folder that we cannot list.
            state.sync_folder(each)


def part_path(serial: int, rank: int) -> Path:
    """Return where a part is, from a run's folder."""
    return Path(STORE, str(serial), f"{PART_PREFIX}{rank}")


class CheckpointStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._trash = folder / "trash"

    def part(self, serial: int, rank: int) -> Path:
        return self.folder / part_path(serial, rank)

    def pinned(self, serial: int) -> Path:
        """Return the folder of links to the program's files, which lasts until they are copied."""
        return self._checkpoint(serial) / "pinned"

    def inventory(self) -> Holdings:
        checkpoints, parts, unreadable = [], {}, {}
        for serial in self.serials():
            folders = self._checkpoint(serial).glob(f"{PART_PREFIX}*/{MANIFEST}")
            ranks = (each.parent.name.removeprefix(PART_PREFIX) for each in folders)
            parts[serial] = sorted(int(rank) for rank in ranks if rank.isdecimal())
            try:
                if record := self._read_record(serial):
                    checkpoints.append(record.checkpoint)
            except (NodeAgentError, OSError) as error:
                unreadable[serial] = str(error)
        return Holdings(tuple(checkpoints), parts, unreadable)

    def serials(self) -> list[int]:
        with suppress(FileNotFoundError):
            names = (each.name for each in (self.folder / STORE).iterdir())
            return sorted(int(name) for name in names if name.isdecimal())
        return []

    def last_rank(self) -> tuple[int, int] | None:
        """Return the newest checkpoint that this node had a rank in, and that rank."""
        for serial in reversed(self.serials()):
            with suppress(NodeAgentError, OSError):
                if (record := self._read_record(serial)) and record.rank is not None:
                    return serial, record.rank
        return None

    def check_format(self) -> None:
        """Raise if a later release has written here, as we would take its files for damaged."""
        for serial in self.serials():
            path = self._checkpoint(serial) / RECORD
            with suppress(OSError, msgspec.DecodeError, LookupError, TypeError):
                if (found := msgspec.json.decode(path.read_bytes())["format_version"]) > (
                    FORMAT_VERSION
                ):
                    raise NodeAgentError(
                        f"{path} has format {found}, and this release reads up to {FORMAT_VERSION}",
                        hint="Upgrade nodeagent, or use another --name.",
                    )

    def seal(self, serial: int, rank: int, manifest: Manifest) -> None:
        """Sync a part whose files are in place, and make it count."""
        part = self.part(serial, rank)
        paths = [*(file.path for file in manifest.files), *manifest.folders, ""]
        if len(paths) > MOST_SYNCED_SINGLY:
            _sync(part, whole_filesystem=True)
        else:
            for path in paths:
                _sync(part / FILES / path)
        state.write_atomically(part / MANIFEST, manifests.encode(manifest), mode=0o600)
        for folder in part.parents[:2]:
            state.sync_folder(folder)

    def record(self, checkpoint: Checkpoint, rank: int | None) -> None:
        """Note that the checkpoint is committed."""
        with suppress(NodeAgentError, OSError):
            if self._read_record(checkpoint.serial):
                return
        record = _RecordFile(FORMAT_VERSION, _digest(checkpoint), checkpoint, rank)
        text = msgspec.json.format(msgspec.json.encode(record)) + b"\n"
        state.write_atomically(self._checkpoint(checkpoint.serial) / RECORD, text, mode=0o600)
        state.sync_folder(self.folder / STORE)

    def prune(self, newest: Checkpoint, spared: Collection[int], *, fresh: bool) -> None:
        """Only --fresh gives up another lineage. Any other run began without knowing of it."""
        others = (it.serial for it in self.inventory().checkpoints if it.lineage != newest.lineage)
        spared = {*spared, *(() if fresh else others)}
        for serial in self.serials():
            if serial < newest.serial and serial not in spared:
                self.discard(self._checkpoint(serial))
        self.empty_trash()

    def drop_uncommitted(self, serials: Collection[int]) -> None:
        for serial in serials:
            if not (self._checkpoint(serial) / RECORD).exists():
                self.discard(self._checkpoint(serial))
        self.empty_trash()

    def discard_unfinished(self) -> None:
        """Discard what interrupted copies have left. Nothing may be writing here."""
        for serial in self.serials():
            for each in list(self._checkpoint(serial).iterdir()):
                if each.name != RECORD and not (each / MANIFEST).exists():
                    self.discard(each)

    def discard(self, path: Path) -> None:
        """Move a file or folder to the trash, which is one step however much it holds."""
        self._trash.mkdir(0o700, exist_ok=True)
        with suppress(FileNotFoundError):
            path.rename(self._trash / secrets.token_hex(8))

    def empty_trash(self) -> None:
        for each in _entries(self._trash):
            remove(each)

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.folder).free

    def _checkpoint(self, serial: int) -> Path:
        return self.folder / STORE / str(serial)

    def _read_record(self, serial: int) -> _RecordFile | None:
        path = self._checkpoint(serial) / RECORD
        found = state.load(path, _RecordFile, format_version=FORMAT_VERSION)
        if found and (found.xxh128, found.checkpoint.serial) != (_digest(found.checkpoint), serial):
            raise NodeAgentError(f"{path} is damaged")
        return found


def remove(path: Path) -> None:
    """Delete a file, a link or a folder, as far as possible. It needs no room on the disk."""
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def _entries(folder: Path) -> Iterator[Path]:
    with suppress(FileNotFoundError):
        yield from list(folder.iterdir())


def _digest(checkpoint: Checkpoint) -> str:
    return manifests.Hash(msgspec.json.encode(checkpoint)).hexdigest()


def _sync(path: Path, *, whole_filesystem: bool = False) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if not whole_filesystem:
            os.fsync(descriptor)
        elif ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), path)
    finally:
        os.close(descriptor)
