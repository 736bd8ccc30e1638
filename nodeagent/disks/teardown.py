"""`unmount-ssds`: undoes mounts, links and assembly, and keeps the data."""

import contextlib
import errno
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import structlog

from nodeagent.command import CommandError
from nodeagent.disks import layout, placements
from nodeagent.disks.apply import cryptsetup, mdadm, mount_points
from nodeagent.disks.discover.devices import (
    assemblies_of,
    encryption_of,
    holders,
    number_at,
    opened_on,
)
from nodeagent.disks.discover.scan import scan_disks
from nodeagent.disks.facts import Assembly, Ssd, Step
from nodeagent.disks.ledger import Ledger, one_run_at_a_time
from nodeagent.disks.locks import DeviceLocks
from nodeagent.disks.mounts import Mount, MountTable, read_mounts
from nodeagent.disks.ownership import Places
from nodeagent.disks.preflight import require_root
from nodeagent.disks.probe.examine import array_uuid_of, opens_exclusively
from nodeagent.disks.probe.openers import processes_using_folder, processes_with_own_mount
from nodeagent.disks.report import DISK_ERRORS, Outcome, PathResult, outcome_of, reason_for
from nodeagent.settings import Settings
from nodeagent.settings.disks import DiskSettings

log = structlog.get_logger()


def unmount_ssds(settings: Settings) -> list[PathResult]:
    scan = scan_disks(settings)
    if not scan.ssds and not scan.missing:
        return []
    require_root("unmounting")
    with _locked_if_writable(settings), DeviceLocks(settings.disks) as locks:
        ledger = Ledger(settings.node.state_dir)
        places = places_ever_used(settings.disks, ledger)
        results = take_down(scan.ssds, places, locks, for_wipe=False)
        placements.note_released([ssd.index for ssd in scan.ssds])
        # Removing a folder would also detach what another namespace has mounted on it.
        formatted = [ssd.block for ssd in scan.ssds if ledger[ssd.identity].had_filesystem]
        tops = [opened_on(device) or device for device in formatted]
        released = locks.attempt(lambda: all(map(opens_exclusively, tops)))
        if released and not our_arrays(scan.ssds, locks):
            table = read_mounts()
            for path in places.existing_mount_points():
                if not table.at(path):
                    mount_points.remove_if_empty(path)
        elif not released and not any(result.reasons for result in results):
            users = processes_with_own_mount([device.number for device in tops])
            log.warning("a disk is mounted elsewhere, so the mount points stay", by=users or None)
    return results


def places_ever_used(settings: DiskSettings, ledger: Ledger) -> Places:
    roots = (layout.mount_root(settings), *ledger.mount_roots, *placements.load_or_empty().roots)
    return layout.places(settings, roots)


def take_down(
    ssds: Sequence[Ssd], places: Places, locks: DeviceLocks, *, for_wipe: bool
) -> list[PathResult]:
    """Undo our own use of these disks.

    Unless it is `for_wipe`, the mounts and links of disks that are gone go too, and a volume with
    an ephemeral key stays open, as closing it would lose its data.
    """
    arrays, table = [it.device for it in our_arrays(ssds, locks)], read_mounts()
    devices = [*(ssd.block for ssd in ssds), *arrays]
    volumes = list(filter(None, map(opened_on, devices)))
    numbers = {device.number for device in (*devices, *volumes)}
    orphans = {mount.number for mount in table.mounts if not for_wipe and _is_orphan(mount)}
    results = _unmount_all([it for it in table.mounts if places.owns(it, numbers | orphans)], locks)
    for link in places.links():
        if number_at(link) in numbers or not (for_wipe or link.exists()):
            results.append(attempt(str(link), Step.UNLINK, link.unlink))
    if any(result.reasons for result in results):
        return results
    for volume in volumes:
        if for_wipe or encryption_of(volume) != "ephemeral":
            results.append(
                attempt(volume.node, Step.LOCK, partial(cryptsetup.close, volume, locks))
            )
    for array in arrays:
        if not opened_on(array):
            results.append(attempt(array.node, Step.STOP_ARRAY, partial(mdadm.stop, array, locks)))
    return results


def our_arrays(ssds: Sequence[Ssd], locks: DeviceLocks) -> list[Assembly]:
    held = [ssd.block for ssd in ssds if holders(ssd.block)]
    return assemblies_of(device for device in held if array_uuid_of(device, locks))


@contextlib.contextmanager
def _locked_if_writable(settings: Settings) -> Iterator[None]:
    """Where the lock cannot be made, no other run can have it."""
    with contextlib.ExitStack() as stack:
        try:
            lock = one_run_at_a_time(settings.node.state_dir, settings.disks.command_timeout)
            stack.enter_context(lock)
        except OSError as error:
            if error.errno not in (errno.EROFS, errno.EPERM, errno.ENOSPC):
                raise
        yield


def attempt(path: str, step: Step, action: Callable[[], object]) -> PathResult:
    try:
        action()
    except DISK_ERRORS as error:
        reasons = (reason_for(error),)
        return PathResult(path, outcome_of((), reasons), reasons)
    return PathResult(path, Outcome.RELEASED, steps=(step,))


def _is_orphan(mount: Mount) -> bool:
    number = f"{os.major(mount.number)}:{os.minor(mount.number)}"
    return not Path("/sys/dev/block", number).exists()


def _unmount_all(mounts: Sequence[Mount], locks: DeviceLocks) -> list[PathResult]:
    results = []
    busy = set()
    # Newest first, so that binds go before the mounts that they came from.
    for mount in reversed(mounts):
        if mount.number not in busy:
            results.append(attempt(mount.target, Step.UNMOUNT, partial(_unmount, mount, locks)))
            if results[-1].reasons:
                busy.add(mount.number)
    return results


def why_busy(mount: Mount, table: MountTable) -> str:
    if covered := _covered(mount, table):
        return covered
    processes = processes_using_folder(mount.target, table)
    return processes and f"held by {processes}"


def _covered(mount: Mount, table: MountTable) -> str:
    others = (it for it in table.under(mount.target) if it.number != mount.number)
    return next((f"{it.source} is mounted at {it.target}" for it in others), "")


def _unmount(mount: Mount, locks: DeviceLocks) -> None:
    if covered := _covered(mount, read_mounts()):
        raise CommandError(f"it is busy: {covered}")
    try:
        locks.run(["umount", "--no-canonicalize", mount.target])
    except CommandError as error:
        if why := why_busy(mount, read_mounts()):
            raise CommandError(f"it is busy: {why}") from error
        raise
