"""Names the processes that keep a device, a filesystem or a folder busy."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

MOST_NAMED = 5


def processes_using_device(number: int) -> str:
    def is_device(reference: Path) -> bool:
        found = reference.stat()
        return stat.S_ISBLK(found.st_mode) and found.st_rdev == number

    return _processes(is_device)


def processes_using_folder(folder: str) -> str:
    return _processes(lambda reference: reference.readlink().is_relative_to(folder))


def _processes(uses: Callable[[Path], bool]) -> str:
    """A list for a message, such as "etcd (pid 412), bash (pid 977)". Empty if there is none."""
    names = []
    for process in psutil.process_iter(["name"]):
        if process.pid == os.getpid():
            continue
        for reference in _references(process.pid):
            with contextlib.suppress(OSError):
                if uses(reference):
                    names.append(f"{process.info['name']} (pid {process.pid})")
                    break
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more


def _references(pid: int) -> Iterator[Path]:
    # psutil's open_files leaves out folders and devices.
    folder = Path(f"/proc/{pid}")
    yield from (folder / name for name in ("cwd", "root", "exe"))
    for name in ("fd", "map_files"):
        with contextlib.suppress(OSError):
            yield from (folder / name).iterdir()
