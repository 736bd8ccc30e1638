"""Keeps the jobs' files apart from the bound directories on the same filesystem.

    .nodeagent/scratch/                    the jobs' files: all that is mounted at /mnt/disks/ssd0
    .nodeagent/%2Fvar%2Flib%2Fkubelet/     a bound directory

A filesystem without bound directories is mounted whole. A mark on its top says which kind it is.
Only a process that may mount can set that mark, so what a job leaves in scratch is never taken
for a copy. A filesystem with no mark is as an earlier release left it.
"""

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from uuid import uuid4

import structlog

from nodeagent.disks.binds import copies
from nodeagent.disks.binds.unseen import Folder, MountSource
from nodeagent.disks.codes import Code, RefusalError
from nodeagent.disks.deadline import run_within, within
from nodeagent.disks.facts import PRIVATE_FOLDER, SCRATCH_FOLDER
from nodeagent.disks.locks import DeviceLocks
from nodeagent.disks.mounts import read_mounts
from nodeagent.disks.probe.openers import namespaces, process_names, processes_using_folder
from nodeagent.disks.report import DISK_ERRORS
from nodeagent.settings.disks import DiskSettings

log = structlog.get_logger()

MARK = "trusted.nodeagent.1"
SCRATCH = Path(SCRATCH_FOLDER).name
# Where e2fsck puts what it finds, which may come from a bound directory.
LOST_AND_FOUND = "lost+found"


class Sharing(StrEnum):
    """What the mark says."""

    UNMARKED = ""
    JOBS_ONLY = "jobs"
    MOVING = "moving"
    """The jobs' files are on their way. Our folder's name until then follows a space."""
    APART = "apart"


def for_jobs(node: str, fs_type: str, locks: DeviceLocks) -> MountSource:
    return _source(node, fs_type, locks, locks.settings.safeguards(fs_type))


def for_the_system(node: str, fs_type: str, locks: DeviceLocks) -> MountSource:
    """Container images need their setuid programs and device nodes."""
    return _source(node, fs_type, locks, locks.settings.safeguards(fs_type, for_jobs=False))


def _source(node: str, fs_type: str, locks: DeviceLocks, safeguards: set[str]) -> MountSource:
    options = ",".join(filter(None, [*sorted(safeguards), locks.settings.mount_options]))
    return MountSource(node, fs_type, options or "defaults", locks)


def mount(source: MountSource, target: str, *, new: bool) -> None:
    """Mount the jobs' part of a filesystem."""
    if new:
        source.mount(target)
        source.locks.attempt(lambda: _mark_jobs_only(Path(target)))
        return
    with source.top() as top:
        settings = source.locks.settings
        if source.locks.attempt(lambda: holds_copies(top, settings, may_write=True)):
            try:
                _move_apart(top, settings, has_copies=True)
            except DISK_ERRORS as error:
                if sharing_of(top.path) != Sharing.UNMARKED:
                    raise
                warn_exposed(target, error)
        _mount_as_marked(source, top, target)


def hide_copies(source: MountSource, target: str) -> None:
    """Mount the jobs' folder in place of the whole filesystem. Files keep their paths."""
    settings = source.locks.settings
    with source.top() as top:
        has_copies = holds_copies(top, settings, may_write=True)
        _unmount_unused(source, target)
        try:
            _move_apart(top, settings, has_copies=has_copies)
        finally:
            if sharing_of(top.path) != Sharing.MOVING:
                _mount_as_marked(source, top, target)


def warn_exposed(target: str, error: Exception) -> None:
    log.warning(
        f"root's jobs can still reach the bound directories through {target}: {error}",
        hint="Stop what uses it or make room there, then run `nodeagent mount-ssds`.",
    )


def holds_copies(top: Folder, settings: DiskSettings, *, may_write: bool) -> bool:
    """Whether the private folder is ours. An unmarked filesystem is judged now, once."""
    if sharing := sharing_of(top.path):
        return sharing != Sharing.JOBS_ONLY
    if may_write and settings.ephemeral:
        with contextlib.suppress(FileExistsError):
            if copies.at_the_top(top, settings):
                (top.path / PRIVATE_FOLDER).mkdir(mode=0o700)
    try:
        with copies.CopyStore.opened(top, settings) as store:
            if may_write:
                store.take_in(top)
            if not store.is_empty():
                return True
    except (FileNotFoundError, RefusalError):
        pass
    if may_write:
        _mark_jobs_only(top.path)
    return False


def sharing_of(top: Path) -> Sharing:
    word = _read_mark(top).partition(" ")[0]
    try:
        return Sharing(word)
    except ValueError:
        raise RefusalError(Code.UNREADABLE, f"its {MARK} attribute is {word!r}") from None


def _read_mark(top: Path) -> str:
    try:
        return os.getxattr(top, MARK).decode(errors="replace")
    except OSError as error:
        if error.errno != errno.ENODATA:
            raise
        return ""


def _write_mark(top: Path, mark: str) -> None:
    if mark:
        os.setxattr(top, MARK, mark.encode())
    else:
        os.removexattr(top, MARK)


def _mark_jobs_only(top: Path) -> None:
    with contextlib.suppress(OSError):  # A full or frozen disk is judged again next time.
        _write_mark(top, Sharing.JOBS_ONLY)


def _mount_as_marked(source: MountSource, top: Folder, target: str) -> None:
    if sharing_of(top.path) == Sharing.APART:
        source.mount_folder(copies.open_private_folder, SCRATCH, target)
    else:
        source.mount(target)


def _unmount_unused(source: MountSource, target: str) -> None:
    """Whoever kept the top would see the jobs' files vanish, and the copies appear."""
    table = read_mounts()
    ours = table.at(target)
    assert ours, "only a mounted filesystem takes a directory"
    keepers = (
        pids[0]
        for seen, pids in namespaces()
        for it in seen.of(ours.number)
        if it.root == "/" and (it.target != target or not (it.follows_host or seen == table))
    )
    if users := process_names(keepers):
        raise RefusalError(Code.IN_USE, f"{target} is also mounted in the namespace of {users}")
    try:
        source.locks.run(["umount", "--no-canonicalize", target])
    except DISK_ERRORS as error:
        users = processes_using_folder(target, table) or "a mount below it"
        raise RefusalError(Code.IN_USE, f"{target} is in use by {users}") from error


def _move_apart(top: Folder, settings: DiskSettings, *, has_copies: bool) -> None:
    """Move the jobs' files into their folder. A failure moves them back, and a kill is resumed."""

    def move() -> None:
        before = _read_mark(top.path)
        # A job may have a .nodeagent of its own, so ours gets that name only once that has moved.
        fresh = PRIVATE_FOLDER if has_copies else f"{PRIVATE_FOLDER}-{uuid4().hex[:8]}"
        ours = top.path / (before.partition(" ")[2] or fresh)
        if before.startswith(Sharing.MOVING) and not ours.exists():
            ours = top.path / PRIVATE_FOLDER
        try:
            if before != Sharing.APART:
                _begin(top, ours, settings)
            _move_all(top, _jobs_files(top.path, ours, has_copies), ours / SCRATCH, settings)
            ours.rename(top.path / PRIVATE_FOLDER)
        except DISK_ERRORS:
            if before in (Sharing.UNMARKED, Sharing.JOBS_ONLY):
                _undo(top, ours, before, settings)
            raise
        if before != Sharing.APART:
            _write_mark(top.path, Sharing.APART)
            os.fsync(top.descriptor)

    within(settings.copy_timeout, "disks.copy_timeout", move)


def _begin(top: Folder, ours: Path, settings: DiskSettings) -> None:
    found, scratch = top.path.stat(), ours / SCRATCH
    try:
        top.path.chmod(stat.S_IMODE(found.st_mode))
    except PermissionError:
        _lift_protection(top, f"{top.path}/.", settings)
    ours.mkdir(mode=0o700, exist_ok=True)
    scratch.mkdir(exist_ok=True)
    os.chown(scratch, found.st_uid, found.st_gid)
    shutil.copystat(top.path, scratch)
    with contextlib.suppress(OSError):
        os.removexattr(scratch, MARK)
    # A folder that inherits the top's default ACL is not private.
    ours.chmod(0o700)
    _write_mark(top.path, f"{Sharing.MOVING} {ours.name}")
    os.fsync(top.descriptor)


def _undo(top: Folder, ours: Path, mark: str, settings: DiskSettings) -> None:
    if _read_mark(top.path) != mark:
        _move_all(top, (ours / SCRATCH).iterdir(), top.path, settings)
        _write_mark(top.path, mark)
    for folder in (ours / SCRATCH, ours):
        with contextlib.suppress(OSError):
            folder.rmdir()


def _jobs_files(top: Path, ours: Path, has_copies: bool) -> Iterator[Path]:
    for path in top.iterdir():
        stays = path.name == LOST_AND_FOUND and (has_copies or _is_empty_folder(path))
        if path != ours and not stays:
            yield path


def _is_empty_folder(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir() and not any(path.iterdir())


def _move_all(top: Folder, paths: Iterator[Path], folder: Path, settings: DiskSettings) -> None:
    for path in paths:
        if not os.path.lexists(moved := folder / path.name):
            try:
                path.rename(moved)
            except PermissionError:
                flags = _lift_protection(top, str(path), settings)
                try:
                    path = path.rename(moved)
                finally:
                    _run(top, ["chattr", f"+{flags}", str(path)], settings)


def _lift_protection(top: Folder, path: str, settings: DiskSettings) -> str:
    """Clear the immutable and append-only flags, which stop even root. Returns those it had."""
    shown = _run(top, ["lsattr", "-d", path], settings).partition(" ")[0]
    _run(top, ["chattr", "-ia", path], settings)
    return "".join(flag for flag in "ia" if flag in shown)


def _run(top: Folder, argv: list[str], settings: DiskSettings) -> str:
    timeout = settings.command_timeout
    return run_within(timeout, "disks.command_timeout", argv, pass_fds=[top.descriptor]).stdout
