"""The live mount table. psutil's lacks device numbers and the roots of bind mounts."""

import contextlib
import functools
import os
import re
from pathlib import Path

from msgspec import Struct

# ext4 reports an emergency stop with these, in place of "ro", from Linux 6.15.
STOPPED_OPTIONS = {"ro", "emergency_ro", "shutdown"}


class Mount(Struct, frozen=True):
    number: int
    root: str
    """The folder of the filesystem that shows at the target."""
    target: str
    fs_type: str
    source: str
    read_only: bool
    """Whether the filesystem is, whatever our own sandbox makes of this mount."""
    flags: frozenset[str]
    """The options of this mount and of its filesystem, such as nosuid."""
    follows_host: bool
    """Whether it has peers, so that an unmount in one namespace reaches the others."""
    peer_group: str | None
    """What is mounted below it appears below the others of its group, in any namespace."""
    layers: tuple[str, ...]
    """The folders that an overlay is made of."""

    def is_covered(self) -> bool:
        """Whether something has been mounted over a folder above it."""
        try:
            return Path(self.target).stat().st_dev != self.number
        except FileNotFoundError:
            return True


class MountTable(Struct, frozen=True):
    mounts: tuple[Mount, ...]

    def at(self, target: str | Path) -> Mount | None:
        """The mount that shows at a path, which is the last one made there."""
        return next((mount for mount in reversed(self.mounts) if mount.target == str(target)), None)

    def holding(self, path: str | Path) -> Mount | None:
        """The nearest mount at or above a path."""
        return next(filter(None, map(self.at, (path, *Path(path).parents))), None)

    def of(self, *numbers: int) -> list[Mount]:
        return [mount for mount in self.mounts if mount.number in numbers]

    def locate(self, path: Path) -> tuple[int, Path] | None:
        """A path's device and its place in that filesystem, which are alike in all namespaces."""
        mount = self.holding(path)
        return (mount.number, Path(mount.root, path.relative_to(mount.target))) if mount else None

    def under(self, folder: str | Path) -> list[Mount]:
        return [mount for mount in self.mounts if f"{mount.target}/".startswith(f"{folder}/")]


def read_mounts(pid: int | str = "self") -> MountTable:
    lines = os.fsdecode(Path(f"/proc/{pid}/mountinfo").read_bytes()).split("\n")[:-1]
    return MountTable(tuple(map(_parse, lines)))


def in_private_namespace() -> bool:
    with contextlib.suppress(OSError):
        return not Path("/proc/self/ns/mnt").samefile("/proc/1/ns/mnt")
    return False


def are_mounts_hidden(folder: str | Path) -> bool:
    """Whether the rest of the machine would not see what this process mounts in a folder."""
    if not in_private_namespace():
        return False
    mount = read_mounts().holding(folder)
    groups = {it.peer_group for it in read_mounts(1).mounts}
    return not (mount and mount.peer_group and mount.peer_group in groups)


# The daemon reads the table every few seconds, and finds the same lines.
@functools.lru_cache(512)
def _parse(line: str) -> Mount:
    mount, filesystem = line.split(" - ", 1)
    _, _, number, root, target, flags, *peers = mount.split(" ")
    fs_type, source, options = filesystem.split(" ", 2)
    layers = re.findall(r"(?:lower|upper|work)dir\+?=([^,]+)", options)
    return Mount(
        number=os.makedev(*map(int, number.split(":"))),
        root=_unescape(root),
        target=_unescape(target),
        fs_type=fs_type,
        source=_unescape(source),
        read_only=not STOPPED_OPTIONS.isdisjoint(options.split(",")),
        flags=frozenset(f"{flags},{options}".split(",")),
        follows_host=any(tag.startswith(("shared:", "master:")) for tag in peers),
        peer_group=next((tag for tag in peers if tag.startswith("shared:")), None),
        layers=tuple(_unescape(path) for layer in layers for path in layer.split(":")),
    )


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), field)
