"""Names what keeps a device or a folder busy."""

import contextlib
import os
import stat
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil

from nodeagent.disks.devices import number_at
from nodeagent.disks.mounts import MountTable, read_mounts

MOST_NAMED = 5


class OpenDevices:
    """Who has which block device open, exclusively or not. One search serves many questions."""

    def __init__(self) -> None:
        self._descriptors: list[tuple[int, Path]] | None = None
        self._loops: list[tuple[int, str]] = []
        self._searching = threading.Lock()

    def uses(self, number: int, *, readers_too: bool) -> list[str]:
        """Readers come and go, as udev probes, so only some callers count them."""
        with self._searching:
            if self._descriptors is None:
                self._descriptors = list(_descriptors_under_dev())
                self._loops = list(_loops_over_devices())
        pids = (
            pid
            for pid, descriptor in self._descriptors
            if number_at(descriptor) == number and (readers_too or _is_writable(descriptor))
        )
        uses = [f"behind {loop}" for backing, loop in self._loops if backing == number]
        return uses + ([f"open in {names}"] if (names := _names(pids)) else [])


def processes_using_folder(folder: str) -> str:
    """A list for a message, such as "etcd (pid 412), bash (pid 977)". Empty if there is none."""
    return _names(
        pid
        for pid in _other_pids()
        if any(path.is_relative_to(folder) for _, path in _references(pid, "fd", "map_files"))
    )


def binds_of_folder(folder: str, table: MountTable) -> str:
    """Where else a folder, or a part of it, shows: here, or in a container under any path."""
    above = (table.at(path) for path in (Path(folder), *Path(folder).parents))
    home = next(filter(None, above), None)
    if not home:  # A chroot need not have a mount at its top.
        return ""
    root = Path(home.root, Path(folder).relative_to(home.target))

    def targets(seen: MountTable) -> list[str]:
        return [it.target for it in seen.of(home.number) if Path(it.root).is_relative_to(root)]

    if here := targets(table):
        return f"a bind mount at {here[0]}"
    one_pid_each = {}
    for pid in reversed(_other_pids()):
        with contextlib.suppress(OSError):
            one_pid_each[Path(f"/proc/{pid}/ns/mnt").readlink()] = pid
    pids = []
    for pid in one_pid_each.values():
        with contextlib.suppress(OSError):
            pids += [pid] if targets(read_mounts(pid)) else []
    return _names(pids)


def _other_pids() -> list[int]:
    return [pid for pid in psutil.pids() if pid != os.getpid()]


def _names(pids: Iterable[int]) -> str:
    names = []
    for pid in dict.fromkeys(pids):
        with contextlib.suppress(psutil.Error):
            names.append(f"{psutil.Process(pid).name()} (pid {pid})")
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more


def _references(pid: int, *folders: str) -> Iterator[tuple[Path, Path]]:
    """A process's links in /proc, and their text. Following one could hang on a dead NFS mount.

    psutil's open_files would leave out folders and devices.
    """
    links = [Path(f"/proc/{pid}/{name}") for name in ("cwd", "root", "exe")]
    for folder in folders:
        with contextlib.suppress(OSError):
            links += Path(f"/proc/{pid}/{folder}").iterdir()
    for link in links:
        with contextlib.suppress(OSError):
            yield link, link.readlink()


def _descriptors_under_dev() -> Iterator[tuple[int, Path]]:
    for pid in _other_pids():
        for link, path in _references(pid, "fd"):
            if str(path).startswith("/dev/") and number_at(link) is not None:
                yield pid, link


def _is_writable(descriptor: Path) -> bool:
    with contextlib.suppress(OSError):
        return bool(descriptor.lstat().st_mode & stat.S_IWUSR)
    return False


def _loops_over_devices() -> Iterator[tuple[int, str]]:
    """A loop device neither claims the disk behind it nor shows as its holder."""
    for loop in Path("/sys/block").glob("loop*"):
        with contextlib.suppress(OSError):
            backing = os.fsdecode((loop / "loop/backing_file").read_bytes()).strip()
            if backing.startswith("/dev/") and (number := number_at(backing)):
                yield number, f"/dev/{loop.name}"
