"""`wipe-ssds`: the one way to make a disk that holds data blank."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

from nodeagent import command
from nodeagent.disks import edges
from nodeagent.disks.handle import Handle, open_handle
from nodeagent.disks.ledger import Ledger
from nodeagent.disks.mounts import read_mounts
from nodeagent.disks.plan import Step
from nodeagent.disks.probe import opens_exclusively, uses_of
from nodeagent.disks.provision import require_root
from nodeagent.disks.reasons import RefusalError
from nodeagent.disks.report import PathResult
from nodeagent.disks.scan import Ssd, scan_disks
from nodeagent.disks.teardown import attempt, is_our_member, is_our_mount, take_down
from nodeagent.disks.users import processes_using_device
from nodeagent.errors import RefusedError, UsageError
from nodeagent.settings import Settings


def wipe_ssds(
    settings: Settings, indices: Collection[int], confirm: Callable[[Sequence[Ssd]], None]
) -> list[PathResult]:
    """Wipe the named disks, or none if any is in use. `confirm` raises to call it off."""
    present = scan_disks(settings).ssds
    if unknown := sorted(set(indices) - {ssd.index for ssd in present}):
        raise UsageError(
            f"there is no local SSD with index {', '.join(map(str, unknown))}",
            hint="`nodeagent scan` lists them.",
        )
    require_root("wiping")
    command.require(["wipefs", "umount"])
    named = [ssd for ssd in present if ssd.index in indices]
    confirm(named)

    disks = settings.disks
    with Ledger.locked(settings.node.state_dir, disks.command_timeout) as ledger:
        if scan_disks(settings).ssds != present:
            raise RefusedError("the disks changed in the meantime, so nothing was wiped")
        with open_handle(disks) as handle:
            _require_whole_array(named, present, handle)
            _require_unused(named, handle, ours_too=False)
            results = take_down(named, handle, orphans_too=False)
            if any(result.reasons for result in results):
                why = next(result for result in results if result.reasons)
                raise RefusedError(f"{why.path}: {why.reasons[0].message}; nothing was wiped")
            _require_unused(named, handle, ours_too=True)
            for ssd in named:
                results.append(attempt(ssd.path, Step.WIPE, partial(_wipe, ssd, ledger, handle)))
    return results


def _require_whole_array(named: Sequence[Ssd], present: Sequence[Ssd], handle: Handle) -> None:
    if not any(is_our_member(ssd.block, handle) for ssd in named):
        return
    others = [ssd for ssd in present if ssd not in named and is_our_member(ssd.block, handle)]
    if others:
        raise RefusedError(
            "wiping one member of the array would destroy the data on all of them",
            hint=f"To do that, also name {' '.join(str(ssd.index) for ssd in others)}.",
        )


def _require_unused(ssds: Sequence[Ssd], handle: Handle, *, ours_too: bool) -> None:
    """First look for others' use, so that a refusal finds our own mounts still in place."""
    table = read_mounts()
    for ssd in ssds:
        device = ssd.block
        if ours_too:
            try:
                handle.lock([device])
            except RefusalError as error:
                raise RefusedError(f"ssd{ssd.index}: {error}; nothing was wiped") from error
            uses = uses_of(device, table, exclusive=opens_exclusively(device))
        else:
            mounts = table.of(*device.numbers_above())
            foreign = [mount for mount in mounts if not is_our_mount(mount, handle.settings)]
            uses = [f"mounted at {mount.target}" for mount in foreign]
            if processes := processes_using_device(device.number):
                uses.append(f"open in {processes}")
        if uses:
            raise RefusedError(
                f"ssd{ssd.index} is {' and '.join(uses)}; nothing was wiped",
                hint="Stop or unmount what uses it, then run it again.",
            )


def _wipe(ssd: Ssd, ledger: Ledger, handle: Handle) -> None:
    device = ssd.block
    handle.will_write(device)
    handle.run(["wipefs", "--all", device.node])
    handle.attempt(lambda: edges.zero_edges(device.node, device.size_bytes))
    if device.partitions():
        handle.run(["partx", "--delete", device.node])
    ledger.update(
        ssd.identity,
        raw_uuid=None,
        raw_held_data=False,
        format_intent=None,
        array_intent=None,
        wiped=True,
    )
