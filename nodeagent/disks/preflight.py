"""What is checked before any disk is touched."""

import os
import shlex
import time
from collections.abc import Sequence
from pathlib import Path

import structlog

from nodeagent import command
from nodeagent.disks import layout
from nodeagent.disks.codes import Code
from nodeagent.disks.compat import layout as script
from nodeagent.disks.discover.devices import drives_are_starting
from nodeagent.disks.discover.scan import BLOCKING_CODES, DiskScan, scan_disks, warn_about
from nodeagent.disks.facts import Volume
from nodeagent.disks.mounts import are_mounts_hidden
from nodeagent.disks.plan.other_services import SERVICES, Service, how_to_choose
from nodeagent.disks.probe.units import is_enabled
from nodeagent.errors import NeedsRootError, SettingsError
from nodeagent.model.condition import Condition
from nodeagent.settings import Settings
from nodeagent.settings.disks import DiskSettings, parse_owner

log = structlog.get_logger()

EXPECT_POLL_SECONDS = 0.2
# A key is not stretched, so it must be long. cryptsetup reads no more than 8 MiB.
KEY_BYTES = range(32, 8 * 2**20 + 1)


def require_root(action: str) -> None:
    if os.geteuid() != 0:
        raise NeedsRootError(f"{action} local SSDs needs root", hint="Run it with sudo.")


def tools_for(volumes: Sequence[Volume], settings: DiskSettings) -> list[str]:
    tools = ["wipefs", "blkid"]
    if any(volume.use == "filesystem" for volume in volumes):
        tools += ["mount", f"mkfs.{settings.fs_type}"]
    if any(len(volume.ssds) > 1 for volume in volumes):
        tools.append("mdadm")
    if settings.encrypt != "off" and any(volume.use == "filesystem" for volume in volumes):
        tools.append("cryptsetup")
    return tools


def tools_for_later(settings: DiskSettings) -> list[str]:
    """What a first run may do without, but a later boot, a recovery or a wipe cannot."""
    checkers = {"ext4": ["e2fsck", "dumpe2fs"], "xfs": ["unshare", "xfs_repair", "xfs_db"]}
    copiers = ["cp", "find", "rm", "sync"] if settings.bind or settings.ephemeral else []
    return [*checkers[settings.fs_type], *copiers, "blkdiscard", "fallocate", "umount"]


def wait_for_disks(settings: Settings) -> DiskScan:
    deadline = time.monotonic() + settings.disks.expect_timeout
    expected = settings.disks.expect or 0
    scan = scan_disks(settings)
    if len(scan.ssds) < expected:
        log.info("waiting for local SSDs", found=len(scan.ssds), expected=expected)
    while _may_lack_disks(scan, settings.disks) and time.monotonic() < deadline:
        time.sleep(EXPECT_POLL_SECONDS)
        scan = scan_disks(settings)
    for ignored in scan.ignored:
        if ignored.reason.code in BLOCKING_CODES:
            hint = "No disk was touched. `nodeagent scan --all` shows how each was judged."
            raise SettingsError(str(ignored), hint=hint)
    warn_about(scan)
    return scan


def _may_lack_disks(scan: DiskScan, settings: DiskSettings) -> bool:
    """An array cannot take a late disk, so without disks.expect it waits for the drives it sees."""
    if settings.expect or not (settings.raid0 or settings.ephemeral):
        return len(scan.ssds) < (settings.expect or 0)
    return drives_are_starting()


def shortfall(scan: DiskScan, settings: DiskSettings) -> Condition | None:
    message = script.shortfall(scan.ssds, settings)
    if len(scan.ssds) < (settings.expect or 0):
        message = (
            f"expected {settings.expect} local SSDs, "
            f"but found {len(scan.ssds)} in {settings.expect_timeout:g} s"
        )
    return Condition(Code.TOO_FEW_DISKS, message) if message else None


def check_ready(settings: Settings, volumes: Sequence[Volume]) -> None:
    try:
        parse_owner(settings.disks.owner)
    except ValueError as error:
        raise SettingsError(f"disks.owner: {error}") from error
    _check_directories(settings)
    require_root("setting up")
    if settings.disks.encrypt == "key-file":
        _check_key_file(Path(str(settings.disks.key_file)))
    command.require(tools_for(volumes, settings.disks))
    if are_mounts_hidden(layout.mount_root(settings.disks)):
        log.warning("this is a private mount namespace, so other services may not see the mounts")
    for service in other_services():
        log.warning(f"{service.name} also sets up the local SSDs", hint=how_to_choose(service))


def other_services() -> list[Service]:
    return [service for service in SERVICES if service.unit and is_enabled(service.unit)]


def _check_key_file(path: Path) -> None:
    name = shlex.quote(str(path))
    try:
        found = path.stat()
    except OSError as error:
        make = f"(umask 077; head -c 64 /dev/urandom > {name})"
        hint = f"No disk was touched. Put the key there, or make a first one: `{make}`."
        raise SettingsError(f"disks.key_file: {path}: {error.strerror}", hint=hint) from error
    if found.st_uid != 0 or found.st_mode & 0o077:
        hint = f"No disk was touched. Run `chown root {name} && chmod 600 {name}`."
        raise SettingsError(f"disks.key_file: others than root have access to {path}", hint=hint)
    if not path.is_file() or found.st_size not in KEY_BYTES:
        sizes = f"{KEY_BYTES[0]} bytes to {KEY_BYTES[-1] >> 20} MiB"
        raise SettingsError(f"disks.key_file: {path} is not a file of {sizes}")


def _check_directories(settings: Settings) -> None:
    needed = (settings.node.state_dir, layout.mount_root(settings.disks), script.EPHEMERAL_TARGET)
    for path in map(Path, layout.directories_to_bind(settings.disks)):
        for other in map(Path, (*needed, "/etc", "/usr/sbin", "/dev", "/proc", "/sys")):
            if other.is_relative_to(path) or path.is_relative_to(other):
                raise SettingsError(f"disks.bind cannot move {path}, as it overlaps {other}")
