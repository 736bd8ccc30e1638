"""How ROCm is told which GPUs to see."""

import re
from collections.abc import Iterator, Mapping, Sequence

from nodeagent.accelerators import visibility
from nodeagent.accelerators.masks import CUDA, HIP, ROCR
from nodeagent.accelerators.units import Unit, uuid_starts
from nodeagent.accelerators.vendor import DeviceVariables
from nodeagent.accelerators.visibility import Lookup

# HIP counts within what ROCr has left, and reads CUDA's variable for want of its own.
READ_BY_HIP = (HIP, CUDA)


def mask(chosen: Sequence[Unit], present: Sequence[Unit]) -> DeviceVariables:
    return {ROCR: visibility.uuids_or_indices(chosen, present)}


def filters(units: Sequence[Unit], environ: Mapping[str, str]) -> Iterator[tuple[str, list[Unit]]]:
    listed = [unit for unit in units if unit.runtime_index is not None]
    left = sorted(listed, key=lambda unit: unit.runtime_index or 0)
    if ROCR in environ:
        left = visibility.read(ROCR, environ[ROCR], _lookup(left), on_repeat="ends the list")
        yield ROCR, left
    if name := next((name for name in READ_BY_HIP if name in environ), None):
        yield name, visibility.read(name, environ[name], _lookup(left), on_repeat=None)


def _lookup(units: Sequence[Unit]) -> Lookup:
    def lookup(entry: str) -> list[Unit]:
        if re.fullmatch(r"[0-9]{1,9}", entry):
            return list(units[int(entry) : int(entry) + 1])
        found = [unit for unit in units if uuid_starts(unit.itself.uuid, entry)]
        return found if len(found) == 1 and len(entry) > len("GPU-") else []

    return lookup
