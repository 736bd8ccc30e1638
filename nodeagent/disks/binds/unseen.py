"""Reaches into a filesystem without mounting it where anybody else could see it.

The mount is made in a namespace that only one thread has, and a descriptor keeps it alive. So no
container inherits it, and a killed run leaves nothing behind.
"""

import contextlib
import ctypes
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from nodeagent.disks.deadline import within
from nodeagent.disks.locks import DeviceLocks

# Any folder would do, as nobody sees it covered.
MOUNT_POINT = "/mnt"
OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW

CLONE_NEWNS = 0x20000
MS_REC, MS_PRIVATE = 0x4000, 0x40000
AT_FDCWD, AT_SYMLINK_NOFOLLOW = -100, 0x100
OPEN_TREE_CLONE, MOVE_MOUNT_F_EMPTY_PATH = 1, 4
# Linux has these from 5.2, under the same numbers on every architecture that we run on.
SYS_OPEN_TREE, SYS_MOVE_MOUNT = 428, 429

_libc = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class Folder:
    """An open folder. Its path works in this process, and in programs that get the descriptor."""

    descriptor: int

    @property
    def path(self) -> Path:
        return Path(f"/proc/self/fd/{self.descriptor}")


@dataclass(frozen=True)
class MountSource:
    """A filesystem, and how to mount it."""

    node: str
    fs_type: str
    options: str
    locks: DeviceLocks

    def mount(self, target: str) -> None:
        # Without --read-write, mount falls back to read-only and reports success.
        how = ["--read-write", "--types", self.fs_type, "--options", self.options]
        self.locks.run(["mount", *how, self.node, target])

    @contextlib.contextmanager
    def top(self) -> Iterator[Folder]:
        with closing(self._unseen(os.dup)) as top:
            yield top

    def mount_folder(self, find_parent: Callable[[int], int], name: str, target: str) -> None:
        """Mount only one folder. `find_parent` opens its parent, given the filesystem's top."""

        def clone(top: int) -> int:
            flags = OPEN_TREE_CLONE | os.O_CLOEXEC | AT_SYMLINK_NOFOLLOW
            with closing(find_parent(top)) as parent:
                call = (SYS_OPEN_TREE, parent.descriptor, os.fsencode(name), flags)
                return _checked(_libc.syscall(*call), "open_tree")

        with closing(self._unseen(clone)) as tree:
            to = (AT_FDCWD, os.fsencode(target), MOVE_MOUNT_F_EMPTY_PATH)
            _checked(_libc.syscall(SYS_MOVE_MOUNT, tree.descriptor, b"", *to), "move_mount")

    def _unseen(self, keep: Callable[[int], int]) -> int:
        def in_own_namespace() -> int:
            _checked(_libc.unshare(CLONE_NEWNS), "unshare")
            _checked(_libc.mount(None, b"/", None, MS_REC | MS_PRIVATE, None), "mount")
            self.mount(MOUNT_POINT)
            with closing(os.open(MOUNT_POINT, os.O_RDONLY | os.O_DIRECTORY)) as top:
                return keep(top.descriptor)

        # This starts the thread, and the namespace ends with it. `mount` has its own deadline.
        longest = 2 * self.locks.settings.command_timeout
        return within(longest, "disks.command_timeout", in_own_namespace)


@contextlib.contextmanager
def closing(descriptor: int) -> Iterator[Folder]:
    try:
        yield Folder(descriptor)
    finally:
        os.close(descriptor)


def _checked(result: int, call: str) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{call} failed: {os.strerror(number)}")
    return result
