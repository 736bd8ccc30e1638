"""The roles and paths that the script gives to disks."""

import os
from collections.abc import Sequence

from nodeagent.disks.facts import Ssd, Volume
from nodeagent.disks.plan.layout import array_of
from nodeagent.settings.disks import DiskSettings, parse_spec

INTERFACES = ("scsi", "nvme")
EPHEMERAL_TARGET = "/mnt/stateful_partition/kube-ephemeral-ssd"
LINK_FOLDERS = {name: f"/dev/disk/by-uuid/google-local-ssds-{name}-block" for name in INTERFACES}


def lay_out(ssds: Sequence[Ssd], settings: DiskSettings, root: str) -> list[Volume]:
    if settings.ephemeral:
        nvme = [ssd for ssd in ssds if ssd.interface == "nvme"]
        return array_of(nvme, os.path.realpath(EPHEMERAL_TARGET))
    counts = parse_spec(settings.spec or "")
    # As in the script, SCSI disks are always mounted, and NVMe ones once any is asked for.
    wants_nvme = counts["nvme", "fs"] + counts["nvme", "block"] > 0
    volumes = []
    for ssd in ssds:
        number = ssd.index if ssd.number is None else ssd.number
        if number < counts[ssd.interface, "block"]:
            volumes.append(raw_volume(ssd))
        elif ssd.interface == "scsi" or wants_nvme:
            name = f"ssd{number}" if ssd.interface == "scsi" else f"ssd-nvme{number + 1}"
            folder = _by_uuid_folder(root, ssd.interface)
            volumes.append(Volume((ssd,), "filesystem", f"{root}/{name}", by_uuid_folder=folder))
    return volumes


def raw_volume(ssd: Ssd) -> Volume:
    folder = LINK_FOLDERS[ssd.interface]
    return Volume((ssd,), "block", folder, by_uuid_folder=folder)


def shortfall(ssds: Sequence[Ssd], settings: DiskSettings) -> str | None:
    counts = parse_spec("" if settings.ephemeral else settings.spec or "")
    for interface in INTERFACES:
        wanted = counts[interface, "fs"] + counts[interface, "block"]
        found = sum(ssd.interface == interface for ssd in ssds)
        if found < wanted:
            return f"the spec counts {wanted} {interface} disks, but found {found}"
    return None


def mount_points(root: str) -> list[tuple[str, str]]:
    by_uuid = [(_by_uuid_folder(root, interface), "local-ssd-.+") for interface in INTERFACES]
    return [(root, r"ssd-nvme\d+"), *by_uuid, os.path.split(os.path.realpath(EPHEMERAL_TARGET))]


def _by_uuid_folder(root: str, interface: str) -> str:
    return f"{root}/by-uuid/google-local-ssds-{interface}-fs"
