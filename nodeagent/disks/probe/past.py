"""Signs, outside the ledger, that a disk which reads as noise is not new."""

import contextlib
import os
from pathlib import Path

import psutil

from nodeagent.disks.discover.devices import number_at, sectors_written
from nodeagent.disks.facts import BlockDevice

TABLES = (Path("/etc/fstab"), Path("/etc/crypttab"))
CLOUD_INIT_INSTANCE = Path("/var/lib/cloud/instance")
CLOUD_INIT_THIS_BOOT = Path("/run/cloud-init/.instance-id")
# The clock may be corrected during a boot.
CLOCK_SLACK_SECONDS = 60


def sign_of_use(device: BlockDevice) -> str | None:
    """Why this disk may have been written to, as the end of "it may be ciphertext, as ..."."""
    if sectors_written(device):
        return "the kernel has counted writes to it"
    return next((f"{table} names it" for table in TABLES if _names(table, device)), None)


def sign_of_earlier_boot() -> str | None:
    """Whether cloud-init set this very instance up before the present boot began."""
    began = psutil.boot_time() - CLOCK_SLACK_SECONDS
    with contextlib.suppress(OSError):
        # An image holds the folder of the instance that it was made on.
        instance = CLOUD_INIT_INSTANCE.resolve()
        if os.fsdecode(CLOUD_INIT_THIS_BOOT.read_bytes()).strip() == instance.name and any(
            done.stat().st_mtime < began for done in instance.glob("sem/*")
        ):
            return "cloud-init shows an earlier boot, of which nodeagent has no record"
    return None


def is_first_cloud_boot() -> bool:
    return CLOUD_INIT_THIS_BOOT.exists() and not sign_of_earlier_boot()


def _names(table: Path, device: BlockDevice) -> bool:
    try:
        lines = os.fsdecode(table.read_bytes()).splitlines()
    except FileNotFoundError:
        return False
    # The device is the first field of fstab, and the second of crypttab.
    fields = (field for line in lines for field in line.partition("#")[0].split()[:2])
    paths = (field.replace("ID=", "/dev/disk/by-id/", 1) for field in fields)
    return any(path.startswith("/dev/") and number_at(path) == device.number for path in paths)
