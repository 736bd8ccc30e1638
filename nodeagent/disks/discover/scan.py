"""Finds the local SSDs, and says why each other disk is not one. Opens no device."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import structlog
from msgspec import Struct
from msgspec.structs import replace

from nodeagent.disks.discover.devices import whole_disks
from nodeagent.disks.discover.indices import assign_indices, under_known_identities
from nodeagent.disks.discover.platforms import PassedOver, recognise
from nodeagent.disks.discover.rules import fits
from nodeagent.disks.discover.system import system_disks
from nodeagent.disks.facts import BlockDevice, DiskRecord, Ssd
from nodeagent.disks.ledger import Ledger, indices_in
from nodeagent.model.condition import Condition
from nodeagent.settings import Settings
from nodeagent.settings.disks import MAX_DISKS, MatchRule

log = structlog.get_logger()

# Each of these means that the settings or the links cannot be trusted with any disk.
BLOCKING_CODES = {PassedOver.AMBIGUOUS, PassedOver.OVER_LIMIT}


class Ignored(Struct, frozen=True):
    block: BlockDevice
    reason: Condition

    def __str__(self) -> str:
        return f"{self.block.node}: {self.reason.message}"


class DiskScan(Struct, frozen=True):
    ssds: tuple[Ssd, ...]
    """In order of index."""
    ignored: tuple[Ignored, ...]
    remembered: Mapping[str, int]
    """The indices that earlier runs gave out, by identity."""
    excluded: tuple[Ssd, ...] = ()
    """Those of the ignored disks that only disks.exclude leaves out. They have no index."""
    idle_rules: tuple[int, ...] = ()
    """The places, from 0, of the rules in disks.exclude that fit no disk."""

    @property
    def missing(self) -> tuple[int, ...]:
        """The indices whose disk was here once, and is not now."""
        left_out = {ssd.identity for ssd in self.excluded}
        expected = {index for key, index in self.remembered.items() if key not in left_out}
        return tuple(sorted(expected - {ssd.index for ssd in self.ssds}))


def scan_disks(settings: Settings) -> DiskScan:
    devices = whole_disks()
    records = Ledger(settings.node.state_dir).records
    disks = settings.disks
    return classify(devices, disks.match, system_disks(devices), records, disks.exclude)


def warn_about(scan: DiskScan) -> None:
    """Mention the disks that were probably meant to be used, and are not."""
    for ignored in scan.ignored:
        if ignored.reason.code in (*BLOCKING_CODES, PassedOver.NO_LINK):
            log.warning(str(ignored))
    for place in scan.idle_rules:
        hint = "`nodeagent scan --all --json` shows each disk's model and serial."
        log.warning(f"disks.exclude[{place}] fits no disk of this machine", hint=hint)


def classify(
    devices: Iterable[BlockDevice],
    rules: Sequence[MatchRule],
    system: set[BlockDevice],
    records: Mapping[str, DiskRecord],
    exclude: Sequence[MatchRule] = (),
) -> DiskScan:
    """Sort the disks into local SSDs, each with its index, and the rest."""
    verdicts = {device: _verdict(device, rules, device in system) for device in devices}
    claimed = [ssd for ssd in verdicts.values() if isinstance(ssd, Ssd)]
    claimed = list(under_known_identities(claimed, records))
    excluded = tuple(ssd for ssd in claimed if any(fits(ssd.block, rule) for rule in exclude))
    for ssd in excluded:
        verdicts[ssd.block] = Condition(PassedOver.EXCLUDED, "a disks.exclude rule fits it")
        claimed.remove(ssd)
    sharing = Counter(ssd.identity for ssd in claimed)
    remembered = indices_in(records)
    indices = assign_indices([ssd for ssd in claimed if sharing[ssd.identity] == 1], remembered)

    ssds = []
    for ssd in claimed:
        if ssd.identity not in indices:
            message = f"another disk is also {ssd.identity}"
            verdicts[ssd.block] = Condition(PassedOver.AMBIGUOUS, message)
        elif indices[ssd.identity] >= MAX_DISKS:
            message = f"it is past the limit of {MAX_DISKS} disks"
            verdicts[ssd.block] = Condition(PassedOver.OVER_LIMIT, message)
        else:
            ssds.append(replace(ssd, index=indices[ssd.identity]))
    ignored = (Ignored(disk, why) for disk, why in verdicts.items() if isinstance(why, Condition))
    ssds.sort(key=lambda ssd: ssd.index)
    idle = (at for at, rule in enumerate(exclude) if not any(fits(it, rule) for it in verdicts))
    return DiskScan(tuple(ssds), tuple(ignored), remembered, excluded, tuple(idle))


def _verdict(device: BlockDevice, rules: Sequence[MatchRule], system: bool) -> Ssd | Condition:
    if system:
        return Condition(PassedOver.SYSTEM_DISK, "the system runs from it")
    return recognise(device, rules)
