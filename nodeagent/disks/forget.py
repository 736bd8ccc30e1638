"""`forget-ssds`: retires local SSDs that are gone for good. It writes to no disk."""

from collections.abc import Collection

from nodeagent.disks import placements
from nodeagent.disks.discover.scan import DiskScan, scan_disks
from nodeagent.disks.ledger import Ledger, indices_in
from nodeagent.disks.preflight import require_root
from nodeagent.errors import UsageError
from nodeagent.settings import Settings


def forget_ssds(settings: Settings, indices: Collection[int]) -> list[int]:
    """Retire all of these missing disks, or none if one is not missing. Returns their indices."""
    _require_missing(indices, scan_disks(settings))
    require_root("forgetting")
    with Ledger.locked(settings.node.state_dir, settings.disks.command_timeout) as ledger:
        _require_missing(indices, scan_disks(settings))
        ledger.retire([key for key, it in indices_in(ledger.records).items() if it in indices])
        ledger.save()
        placements.forget(indices)
    return sorted(set(indices))


def _require_missing(indices: Collection[int], scan: DiskScan) -> None:
    for ssd in scan.ssds:
        if ssd.index in indices:
            raise UsageError(
                f"{ssd.name} is present, at {ssd.device}, so nothing was forgotten",
                hint="To stop using a disk that is still there, add it to disks.exclude.",
            )
    if unknown := sorted(set(indices) - set(scan.remembered.values())):
        raise UsageError(
            f"no local SSD with index {', '.join(map(str, unknown))} is missing",
            hint="`nodeagent scan` lists those that are.",
        )
