"""Reads the variables that hide devices, as each vendor's runtime reads them."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal

import structlog

from nodeagent.accelerators.units import Unit, uuid_starts

log = structlog.get_logger()

CUDA = "CUDA_VISIBLE_DEVICES"
ROCR = "ROCR_VISIBLE_DEVICES"
HIP = "HIP_VISIBLE_DEVICES"
TPU = "TPU_VISIBLE_CHIPS"

Lookup = Callable[[str], list[Unit]]
"""The units that one entry of a mask stands for."""


def filters(
    vendor: str, units: Sequence[Unit], environ: Mapping[str, str]
) -> Iterator[tuple[str, list[Unit]]]:
    """Each variable that applies to a vendor's units, in turn, with those that it leaves."""
    if vendor == "nvidia" and CUDA in environ:
        lookup = _cuda_lookup(units, environ[CUDA])
        yield CUDA, _read(CUDA, environ[CUDA], lookup, on_repeat="hides every device")
    if vendor == "amd":
        listed = [unit for unit in units if unit.runtime_index is not None]
        left = sorted(listed, key=lambda unit: unit.runtime_index or 0)
        if ROCR in environ:
            left = _read(ROCR, environ[ROCR], _rocm_lookup(left), on_repeat="ends the list")
            yield ROCR, left
        # HIP counts within what ROCr has left, and reads CUDA's variable for want of its own.
        if name := next((name for name in (HIP, CUDA) if name in environ), None):
            yield name, _read(name, environ[name], _rocm_lookup(left), on_repeat=None)
    if vendor == "google" and TPU in environ:
        yield TPU, _read(TPU, environ[TPU], lambda entry: _at(units, entry), on_repeat=None)


def _read(
    name: str,
    value: str,
    lookup: Lookup,
    on_repeat: Literal["hides every device", "ends the list"] | None,
) -> list[Unit]:
    visible: dict[object, Unit] = {}
    entries = [entry.strip() for entry in value.split(",")]
    for position, entry in enumerate(entries, start=1):
        if not (found := lookup(entry)):
            # Nothing or -1 in last place is how users say "no more".
            if entry not in ("", "-1") or position < len(entries):
                _explain(name, value, f"{entry!r:.80} names no single device, so it ends the list")
            break
        if on_repeat and found[0].key in visible:
            _explain(name, value, f"{entry!r:.80} names a device again, which {on_repeat}")
            return [] if on_repeat == "hides every device" else list(visible.values())
        visible |= {unit.key: unit for unit in found}
    return list(visible.values())


@functools.cache
def _explain(name: str, value: str, problem: str) -> None:
    """Warn once, however often the daemon scans."""
    hint = "`nodeagent scan --json` gives each runtime_index and uuid."
    log.warning(f"{name}={value!r:.200}: {problem}", hint=hint)


def _at(units: Sequence[Unit], index: str) -> list[Unit]:
    if not re.fullmatch(r"[0-9]{1,9}", index):
        return []
    return [unit for unit in units if unit.runtime_index == int(index)]


def _cuda_lookup(units: Sequence[Unit], value: str) -> Lookup:
    def by_index(entry: str) -> list[Unit]:
        digits = re.match(r"\+?([0-9]*)", entry)
        return _at(units, digits[1] if digits else "")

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


def _rocm_lookup(units: Sequence[Unit]) -> Lookup:
    def lookup(entry: str) -> list[Unit]:
        if re.fullmatch(r"[0-9]{1,9}", entry):
            return list(units[int(entry) : int(entry) + 1])
        found = [unit for unit in units if uuid_starts(unit.itself.uuid, entry)]
        return found if len(found) == 1 and len(entry) > len("GPU-") else []

    return lookup
