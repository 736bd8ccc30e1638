"""Names what keeps a device or a folder busy."""

import contextlib
import ctypes
import os
import re
import stat
import struct
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import psutil

from nodeagent.disks.mounts import Mount, MountTable, read_mounts

MOST_NAMED = 5

AT_FDCWD, AT_STATX_DONT_SYNC, STATX_TYPE = -100, 0x4000, 1
# The mode and the device's major and minor numbers, in a struct statx.
STATX = struct.Struct("=28xH98xII120x")
SHARED_MAPPING = re.compile(rb"^0*([0-9a-f]+)-0*([0-9a-f]+) ...s ", re.MULTILINE)

_libc = ctypes.CDLL(None)


class OpenDevices:
    """Who has which block device open, exclusively or not. One search serves many questions."""

    def __init__(self) -> None:
        self._opened: list[tuple[int, int, Path]] | None = None
        self._loops: list[tuple[int, str]] = []
        self._searching = threading.Lock()

    def uses(self, numbers: Collection[int], *, readers_too: bool) -> list[str]:
        """Describe who has these devices open. Readers come and go, as udev probes."""
        with self._searching:
            if self._opened is None:
                self._opened = list(_open_block_devices())
                self._loops = list(_loops_over_devices())
        pids = (
            pid
            for number, pid, link in self._opened
            if number in numbers
            and _block_number(link) == number
            and (readers_too or _is_writable(link))
        )
        uses = [f"behind {loop}" for backing, loop in self._loops if backing in numbers]
        return uses + ([f"open in {names}"] if (names := process_names(pids)) else [])


def processes_using_folder(folder: str, table: MountTable) -> str:
    """A list for a message, such as "etcd (pid 412), bash (pid 977)". Empty if there is none."""
    place = table.locate(Path(folder))
    return process_names(
        pid
        for seen, pids in namespaces()
        for pid in pids
        for path in {path for _, path in _references(pid, "fd", "map_files")}
        if path.is_absolute() and _is_within(seen.locate(path), place)
    )


def mounts_using_folder(folder: str, table: MountTable) -> str:
    """A bind of a folder or an overlay on it, here or in a container. Empty if there is none."""
    place = table.locate(Path(folder))

    def uses(mount: Mount) -> bool:
        layered = any(Path(layer).is_relative_to(folder) for layer in mount.layers)
        return layered or _is_within((mount.number, Path(mount.root)), place)

    if here := next(filter(uses, table.mounts), None):
        return f"the mount at {here.target}"
    return process_names(pids[0] for seen, pids in namespaces() if any(map(uses, seen.mounts)))


def processes_with_own_mount(numbers: Collection[int]) -> str:
    """Those in other namespaces that would keep these devices mounted if we unmounted them."""
    own = Path("/proc/self/ns/mnt").readlink()
    return process_names(
        pids[0]
        for seen, pids in namespaces(but=own)
        if not all(mount.follows_host for mount in seen.of(*numbers))
    )


def _is_within(inner: tuple[int, Path] | None, outer: tuple[int, Path] | None) -> bool:
    return bool(inner and outer and inner[0] == outer[0] and inner[1].is_relative_to(outer[1]))


def namespaces(but: Path | None = None) -> Iterator[tuple[MountTable, list[int]]]:
    """Each mount namespace's table, and the processes in it."""
    members = defaultdict(list)
    for pid in _other_pids():
        with contextlib.suppress(OSError):
            members[Path(f"/proc/{pid}/ns/mnt").readlink()].append(pid)
    for namespace, pids in members.items():
        with contextlib.suppress(OSError):
            if namespace != but:
                yield read_mounts(pids[0]), pids


def _other_pids() -> list[int]:
    return [pid for pid in psutil.pids() if pid != os.getpid()]


def process_names(pids: Iterable[int]) -> str:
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


def _open_block_devices() -> Iterator[tuple[int, int, Path]]:
    """Yield the device number, pid and link in /proc of each open or mapped block device.

    A device node may be anywhere, as the kubelet makes its own.
    """
    for pid in _other_pids():
        with contextlib.suppress(OSError):
            process = Path(f"/proc/{pid}")
            spans = SHARED_MAPPING.findall((process / "maps").read_bytes())
            mapped = (process / "map_files" / b"-".join(span).decode() for span in spans)
            for link in (*(process / "fd").iterdir(), *mapped):
                if number := _block_number(link):
                    yield number, pid, link


def _block_number(path: Path | str) -> int | None:
    """The number of the block device at a path. Unlike stat, this waits for no dead NFS server."""
    found = ctypes.create_string_buffer(STATX.size)
    if _libc.statx(AT_FDCWD, os.fsencode(path), AT_STATX_DONT_SYNC, STATX_TYPE, found):
        return None
    mode, major, minor = STATX.unpack(found)
    return os.makedev(major, minor) if stat.S_ISBLK(mode) else None


def _is_writable(descriptor: Path) -> bool:
    with contextlib.suppress(OSError):
        return bool(descriptor.lstat().st_mode & stat.S_IWUSR)
    return False


def _loops_over_devices() -> Iterator[tuple[int, str]]:
    """A loop device neither claims the disk behind it nor shows as its holder."""
    for loop in Path("/sys/block").glob("loop*"):
        with contextlib.suppress(OSError):
            backing = os.fsdecode((loop / "loop/backing_file").read_bytes()).strip()
            if number := _block_number(backing):
                yield number, f"/dev/{loop.name}"
