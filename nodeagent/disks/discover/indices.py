"""Finds each local SSD's record and index, so that a missing or new disk shifts no other."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import PurePath

from msgspec.structs import replace

from nodeagent.disks.facts import MATCH_RULE, DiskRecord, Ssd


def under_known_identities(ssds: Sequence[Ssd], records: Mapping[str, DiskRecord]) -> Iterator[Ssd]:
    """Give each disk the identity that it has on record, though another link may claim it now."""
    taken = {ssd.identity for ssd in ssds}
    for ssd in ssds:
        identity = _known_identity(ssd, taken, records)
        taken.add(identity)
        yield replace(ssd, identity=identity)


def _known_identity(ssd: Ssd, taken: Collection[str], records: Mapping[str, DiskRecord]) -> str:
    device = ssd.block
    aliases = [f"{MATCH_RULE}:{PurePath(link).name}" for link in device.links]
    if device.serial:
        # The serial may have been out of sight before, as it is in a container.
        aliases += [key for key in records if key.partition(":")[2] == device.serial]
    else:
        aliases += [key for key, it in records.items() if set(it.links) & set(device.links)]
    names = [ssd.identity, *(name for name in aliases if name not in taken)]
    known = {name: records[name] for name in names if name in records}
    raw = (name for name, record in known.items() if record.raw_uuid)
    numbered = (name for name, record in known.items() if record.index is not None)
    return next(itertools.chain(raw, numbered), ssd.identity)


def assign_indices(ssds: Sequence[Ssd], remembered: Mapping[str, int]) -> dict[str, int]:
    """The index of each ssd, by identity. The identities must differ."""
    nvme_start = _google_nvme_start(ssds, remembered)
    numbered = [
        (ssd.identity, ssd.number + (nvme_start if _is_google(ssd, "nvme") else 0))
        for ssd in ssds
        if ssd.number is not None
    ]
    identities = sorted(ssd.identity for ssd in ssds)
    known = [(identity, remembered[identity]) for identity in identities if identity in remembered]

    indices: dict[str, int] = {}
    for identity, index in numbered + known:
        if identity not in indices and index not in indices.values():
            indices[identity] = index
    free = (index for index in itertools.count() if index not in indices.values())
    for identity in identities:
        if identity not in indices:
            indices[identity] = next(free)
    return indices


def _google_nvme_start(ssds: Sequence[Ssd], remembered: Mapping[str, int]) -> int:
    """The first NVMe index. It follows the SCSI disks, and stays if the last of those is gone."""
    starts = [0]
    for ssd in ssds:
        if ssd.number is None:
            continue
        if _is_google(ssd, "scsi"):
            starts.append(ssd.number + 1)
        elif _is_google(ssd, "nvme") and ssd.identity in remembered:
            starts.append(remembered[ssd.identity] - ssd.number)
    return max(starts)


def _is_google(ssd: Ssd, interface: str) -> bool:
    return (ssd.platform, ssd.interface) == ("google", interface)
