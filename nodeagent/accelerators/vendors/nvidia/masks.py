"""How CUDA is told which GPUs to see."""

import re
from collections.abc import Iterator, Mapping, Sequence

from nodeagent.accelerators import visibility
from nodeagent.accelerators.masks import CUDA, CUDA_ORDER
from nodeagent.accelerators.units import Unit, uuid_starts
from nodeagent.accelerators.vendor import DeviceVariables
from nodeagent.accelerators.visibility import Lookup, at_index

FIRST_DRIVER_FOR_SEVERAL_MIG_INSTANCES = 570


def mask(chosen: Sequence[Unit], present: Sequence[Unit]) -> DeviceVariables:
    return {CUDA: visibility.uuids_or_indices(chosen, present)} | CUDA_ORDER


def filters(units: Sequence[Unit], environ: Mapping[str, str]) -> Iterator[tuple[str, list[Unit]]]:
    if CUDA in environ:
        lookup = _lookup(units, environ[CUDA])
        yield CUDA, visibility.read(CUDA, environ[CUDA], lookup, on_repeat="hides every device")


def limit(units: Sequence[Unit]) -> tuple[str, list[Unit]]:
    why = "MIG instances are left out, as CUDA cannot use them beside what is advertised"
    return why, _usable_together(units)


def _usable_together(units: Sequence[Unit]) -> list[Unit]:
    """One CUDA process uses whole GPUs or MIG instances, and only so many of the latter."""
    if whole := [unit for unit in units if not unit.is_mig]:
        return whole
    firsts: dict[object, Unit] = {}
    for unit in units:
        major = (unit.accelerator.driver_version or "").partition(".")[0]
        several = major.isdecimal() and int(major) >= FIRST_DRIVER_FOR_SEVERAL_MIG_INSTANCES
        if unit.partition and unit.partition.uuid:
            instance = unit.partition.gpu_instance
            group = unit.key if instance is None else (unit.number, instance)
            firsts.setdefault(group if several else None, unit)
    return list(firsts.values())


def _lookup(units: Sequence[Unit], value: str) -> Lookup:
    def by_index(entry: str) -> list[Unit]:
        digits = re.match(r"\+?([0-9]*)", entry)
        return at_index(units, digits[1] if digits else "")

    def by_uuid(entry: str) -> list[Unit]:
        if entry.startswith("MIG-"):
            found = [unit for unit in units if any(uuid_starts(n, entry) for n in _mig_names(unit))]
            return found if len(found) == 1 else []
        found = [unit for unit in units if uuid_starts(unit.accelerator.uuid, entry)]
        return found if entry.startswith("GPU-") and len({u.number for u in found}) == 1 else []

    # The first entry decides between the two kinds.
    return by_uuid if value.strip().startswith(("GPU-", "MIG-")) else by_index


def _mig_names(unit: Unit) -> tuple[str | None, ...]:
    if (part := unit.partition) is None:
        return ()
    return part.uuid, f"MIG-{unit.accelerator.uuid}/{part.gpu_instance}/{part.compute_instance}"
