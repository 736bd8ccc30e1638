"""Which mounts are ours. Set-up, status, teardown and wipe all ask here."""

import re
from collections.abc import Collection
from pathlib import Path
from urllib.parse import unquote

from msgspec import Struct

from nodeagent.disks.facts import PRIVATE_FOLDER, REUSABLE, SCRATCH_FOLDER
from nodeagent.disks.mounts import Mount
from nodeagent.settings.disks import DiskSettings


def script_directories(settings: DiskSettings) -> dict[str, str]:
    """What the Kubernetes script's ephemeral mode binds, by the name that it gives each copy."""
    runtime = settings.container_runtime
    paths = {runtime: f"/var/lib/{runtime}", "kubelet": "/var/lib/kubelet"}
    return {name: real_path(it) for name, it in (paths | {"log_pods": "/var/log/pods"}).items()}


def real_path(path: str) -> str:
    """A directory's path as the mount table would show it."""
    return str(Path(path).parent.resolve() / Path(path).name)


class Places(Struct, frozen=True):
    """Everywhere that any layout puts a disk, since the flags of the run that did are not known."""

    mount_points: tuple[tuple[str, str], ...]
    """Pairs of a folder and a pattern for the names in it."""
    link_folders: tuple[str, ...]
    script_binds: dict[str, str]
    """The directories whose copy may be at the top of the filesystem, by its name there."""

    def owns(self, mount: Mount, devices: Collection[int]) -> bool:
        """Whether this is one of these devices, mounted or bound where we would have put it."""
        if mount.number not in devices or mount.fs_type not in REUSABLE:
            return False
        if mount.root in ("/", f"/{SCRATCH_FOLDER}"):
            return self.is_mount_point(Path(mount.target))
        return (
            unquote(mount.root) == f"/{PRIVATE_FOLDER}/{mount.target}"
            or self.script_binds.get(mount.root[1:]) == mount.target
        )

    def is_mount_point(self, path: Path) -> bool:
        parent, name = str(path.parent), path.name
        return any(parent == it and re.fullmatch(names, name) for it, names in self.mount_points)

    def existing_mount_points(self) -> list[Path]:
        folders = dict.fromkeys(folder for folder, _ in self.mount_points)
        paths = (path for folder in folders for path in Path(folder).glob("*"))
        return list(filter(self.is_mount_point, paths))

    def links(self) -> list[Path]:
        paths = (path for folder in self.link_folders for path in Path(folder).glob("*ssd*"))
        return [path for path in paths if path.is_symlink()]
