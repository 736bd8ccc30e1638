"""`wipe-ssds`: the one way to make a disk that holds data blank."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor

from msgspec import Struct

from nodeagent import command
from nodeagent.disks import placements
from nodeagent.disks.apply import writes
from nodeagent.disks.apply.erase import Eraser, Method, is_nvme
from nodeagent.disks.codes import Code, RefusalError
from nodeagent.disks.discover.devices import numbers_above, opened_on, partitions, whole_disks
from nodeagent.disks.discover.scan import scan_disks
from nodeagent.disks.facts import BlockDevice, Ssd, Step
from nodeagent.disks.ledger import Ledger
from nodeagent.disks.locks import DeviceLocks
from nodeagent.disks.mounts import read_mounts
from nodeagent.disks.ownership import Places
from nodeagent.disks.preflight import require_root
from nodeagent.disks.probe.examine import array_uuid_of, uses_of
from nodeagent.disks.probe.openers import OpenDevices, processes_with_own_mount
from nodeagent.disks.report import DISK_ERRORS, Outcome, PathResult, outcome_of, reason_for
from nodeagent.disks.teardown import our_arrays, places_ever_used, take_down, why_busy
from nodeagent.errors import RefusedError, UsageError
from nodeagent.settings import Settings

OnErased = Callable[[Ssd, int], None]
"""Told how many bytes of a disk are done."""


class Receipt(Struct, frozen=True):
    """The evidence that one disk was wiped."""

    index: int
    serial: str
    """The disk's serial number or, if it shows none, the name by which it is known."""
    model: str | None
    size_bytes: int
    method: Method
    verified: bool
    host: str
    time: float


class Wiped(Struct, frozen=True):
    paths: list[PathResult]
    receipts: list[Receipt]


def choose_ssds(settings: Settings, indices: Collection[int] | None) -> list[Ssd]:
    """The local SSDs with these indices, or all of them for None."""
    present = scan_disks(settings).ssds
    if unknown := sorted(set(indices or ()) - {ssd.index for ssd in present}):
        raise UsageError(
            f"there is no local SSD with index {', '.join(map(str, unknown))}",
            hint="Nothing was wiped. `nodeagent scan` lists them.",
        )
    if not present:
        raise UsageError("there is no local SSD", hint="`nodeagent scan --all` says why.")
    require_root("wiping")
    return [ssd for ssd in present if indices is None or ssd.index in indices]


def wipe_ssds(
    settings: Settings, named: Sequence[Ssd], *, quick: bool, progress: OnErased
) -> Wiped:
    """Wipe these disks side by side, or none if any is in use."""
    erasers = ["blkdiscard", "fallocate", *("nvme" for ssd in named if is_nvme(ssd.block))]
    command.require(["wipefs", "umount", *([] if quick else erasers)])
    disks = settings.disks
    with (
        Ledger.locked(settings.node.state_dir, disks.command_timeout) as ledger,
        contextlib.ExitStack() as stack,
    ):
        present = scan_disks(settings).ssds
        if not set(named) <= set(present):
            raise RefusedError("the disks changed in the meantime, so nothing was wiped")
        places = places_ever_used(disks, ledger)
        with DeviceLocks(disks) as locks:
            _require_whole_array(named, present, locks)
            # Others' use is looked for first, so that a refusal finds our mounts still in place.
            before = OpenDevices()
            _require_unused(named, lambda ssd: _uses_by_others(ssd, places, before, locks))
            released = take_down(named, places, locks, for_wipe=True)
        placements.note_released([ssd.index for ssd in named])
        if stuck := next((result for result in released if result.reasons), None):
            raise RefusedError(f"{stuck.path}: {stuck.reasons[0].message}; nothing was wiped")
        held, after = {ssd: stack.enter_context(DeviceLocks(disks)) for ssd in named}, OpenDevices()
        for ssd in named:
            _lock(ssd, held[ssd])
        _require_unused(named, lambda ssd: _uses_under_lock(ssd, after, held[ssd]))
        ledger.begin_wipe(*(ssd.identity for ssd in named))
        wiped = _wipe_all(held, ledger, quick, progress)
    return Wiped(released + wiped.paths, wiped.receipts)


def _wipe_all(
    held: dict[Ssd, DeviceLocks], ledger: Ledger, quick: bool, progress: OnErased
) -> Wiped:
    called_off = threading.Event()

    def wipe(ssd: Ssd) -> tuple[PathResult, Receipt | None]:
        def advance(done: int) -> None:
            if called_off.is_set():
                raise RefusalError(Code.ERASE_UNFINISHED, "its erase was interrupted")
            progress(ssd, done)

        try:
            method = _wipe(ssd.block, held[ssd], quick, advance)
            ledger.end_wipe(ssd.identity)
        except DISK_ERRORS as error:
            reasons = (reason_for(error),)
            return PathResult(ssd.path, outcome_of((), reasons), reasons), None
        return PathResult(ssd.path, Outcome.WIPED, steps=(Step.WIPE,)), _receipt(ssd, method)

    with ThreadPoolExecutor(len(held)) as pool:
        try:
            done = list(pool.map(wipe, held))
        finally:
            called_off.set()
    return Wiped([path for path, _ in done], [receipt for _, receipt in done if receipt])


def _wipe(
    device: BlockDevice, locks: DeviceLocks, quick: bool, progress: Callable[[int], None]
) -> Method:
    writes.erase_signatures(device, locks)
    if partitions(device):
        locks.run(["partx", "--delete", device.node])
    method = Method.QUICK if quick else Eraser(device, locks, progress).erase()
    if method not in (Method.ZEROING_DISCARD, Method.ZERO_FILL):
        writes.zero_samples(device, locks)
    return method


def _receipt(ssd: Ssd, method: Method) -> Receipt:
    return Receipt(
        index=ssd.index,
        serial=ssd.block.serial or ssd.identity.partition(":")[2],
        model=ssd.block.model,
        size_bytes=ssd.size_bytes,
        method=method,
        verified=method != Method.QUICK,
        host=socket.gethostname(),
        time=time.time(),
    )


def _require_whole_array(named: Sequence[Ssd], present: Sequence[Ssd], locks: DeviceLocks) -> None:
    if not (arrays := {array_uuid_of(ssd.block, locks) for ssd in named} - {None}):
        return
    unnamed = (ssd for ssd in present if ssd not in named)
    if others := [ssd for ssd in unnamed if array_uuid_of(ssd.block, locks) in arrays]:
        raise RefusedError(
            "wiping one member of the array would destroy the data on all of them",
            hint=f"If nobody needs it, also name {' '.join(str(ssd.index) for ssd in others)}.",
        )
    members = {node for array in our_arrays(named, locks) for node in array.members}
    claimed = {ssd.device for ssd in present}
    for disk in whole_disks(nameless_loops=True):
        if disk.node not in claimed and disk.size_bytes:
            with contextlib.suppress(*DISK_ERRORS):  # A container has no node for most disks.
                members |= {disk.node} if array_uuid_of(disk, locks) in arrays else set()
    if unclaimed := sorted(members - claimed):
        raise RefusedError(
            f"the array also has {', '.join(unclaimed)}, which is not among the local SSDs",
            hint="If nobody needs the array, claim that disk with disks.match, and name it too.",
        )


def _require_unused(ssds: Sequence[Ssd], find_uses: Callable[[Ssd], list[str]]) -> None:
    for ssd in ssds:
        if uses := find_uses(ssd):
            raise RefusedError(
                f"{ssd.name} is {' and '.join(uses)}; nothing was wiped",
                hint="Stop or unmount what uses it, then run it again.",
            )


def _uses_by_others(ssd: Ssd, places: Places, opened: OpenDevices, locks: DeviceLocks) -> list[str]:
    device, table, numbers = ssd.block, read_mounts(), numbers_above(ssd.block)
    if uses := opened.uses(numbers, readers_too=True):
        return uses
    if users := processes_with_own_mount(numbers):
        return [f"mounted in the namespace of {users}"]
    if mounts := table.of(*numbers):
        foreign = [f"mounted at {it.target}" for it in mounts if not places.owns(it, numbers)]
        busy = ((it.target, why_busy(it, table)) for it in mounts)
        return foreign or [f"busy at {target}: {why}" for target, why in busy if why][:1]
    if opened_on(device) or array_uuid_of(device, locks):
        return []
    return locks.attempt(lambda: uses_of(device, table, opened))


def _lock(ssd: Ssd, locks: DeviceLocks) -> None:
    try:
        locks.lock(ssd.block)
    except RefusalError as error:
        raise RefusedError(f"{ssd.name}: {error}; nothing was wiped") from error


def _uses_under_lock(ssd: Ssd, opened: OpenDevices, locks: DeviceLocks) -> list[str]:
    return locks.attempt(lambda: uses_of(ssd.block, read_mounts(), opened))
