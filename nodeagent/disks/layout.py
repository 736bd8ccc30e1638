"""Where the settings put disks and directories: in our layout, or the Kubernetes script's."""

import os
from collections.abc import Iterable, Sequence

from nodeagent.disks.compat import layout as script
from nodeagent.disks.facts import Ssd, Volume
from nodeagent.disks.ownership import Places, real_path, script_directories
from nodeagent.disks.plan import layout as ours
from nodeagent.settings.disks import DiskSettings


def lay_out(ssds: Sequence[Ssd], settings: DiskSettings) -> list[Volume]:
    layout = script.lay_out if settings.spec or settings.ephemeral else ours.lay_out
    return layout(ssds, settings, mount_root(settings))


def raw_volume(ssd: Ssd, instead_of: Volume) -> Volume:
    return script.raw_volume(ssd) if instead_of.by_uuid_folder else ours.raw_volume(ssd)


def mount_root(settings: DiskSettings) -> str:
    # The mount table shows real paths, and on some systems /mnt is a symlink.
    return os.path.realpath(settings.mount_root)


def directories_to_bind(settings: DiskSettings) -> list[str]:
    implied = script_directories(settings).values() if settings.ephemeral else ()
    return list(dict.fromkeys([*map(real_path, settings.bind), *implied]))


def places(settings: DiskSettings, roots: Iterable[str]) -> Places:
    """`roots` are the values that disks.mount_root has had."""
    points = [
        point
        for root in dict.fromkeys(roots)
        for point in ((root, ours.MOUNT_POINT_NAMES), *script.mount_points(root))
    ]
    link_folders = (ours.RAW_FOLDER, *script.LINK_FOLDERS.values())
    return Places(tuple(points), link_folders, script_directories(settings))
