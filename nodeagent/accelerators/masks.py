"""Writes the variables that make a framework see exactly some devices, in their order."""

from collections import Counter
from collections.abc import Mapping, Sequence

from nodeagent.accelerators.units import Unit
from nodeagent.accelerators.visibility import CUDA, HIP, ROCR, TPU

# libtpu takes a part of a host only as a block of one of these shapes.
TPU_BOUNDS = {1: "1,1,1", 2: "1,2,1", 4: "2,2,1"}
TPU_CHIP_BOUNDS = ("TPU_CHIPS_PER_PROCESS_BOUNDS", "TPU_CHIPS_PER_HOST_BOUNDS")
TPU_ALONE = {"TPU_PROCESS_BOUNDS": "1,1,1", "TPU_HOST_BOUNDS": "1,1,1"}
CUDA_ORDER = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
# An Intel card is then one device, not one for each tile, and cards count in PCI order.
INTEL_ORDER = {"ZE_FLAT_DEVICE_HIERARCHY": "COMPOSITE", "ZE_ENABLE_PCI_ID_DEVICE_ORDER": "1"}
INTEL = "ZE_AFFINITY_MASK"
GAUDI = "HABANA_VISIBLE_MODULES"
NEURON = "NEURON_RT_VISIBLE_CORES"

# Every variable that a mask can hold.
VARIABLES = frozenset(
    (CUDA, *CUDA_ORDER, ROCR, TPU, *TPU_CHIP_BOUNDS, *TPU_ALONE, INTEL, *INTEL_ORDER, GAUDI, NEURON)
)


def mask(vendor: str, chosen: Sequence[Unit], present: Sequence[Unit]) -> dict[str, str]:
    """The variables that leave `chosen` visible, of the units that one vendor has `present`."""
    indices = ",".join(dict.fromkeys(str(unit.runtime_index) for unit in chosen))
    everything = len(chosen) == len(present)
    match vendor:
        case "nvidia":
            return {CUDA: _uuids(chosen, present) or indices} | CUDA_ORDER
        case "amd":
            return {ROCR: _uuids(chosen, present) or indices}
        case "google":
            return {TPU: indices} | ({} if everything else _tpu_bounds(chosen))
        case "intel":
            return INTEL_ORDER | ({} if everything else {INTEL: indices})
        case "habana" if not everything:
            return {GAUDI: indices}
        case "aws" if not everything:
            return {NEURON: indices}
    return {}


def conflicting_variables(variables: Mapping[str, str]) -> list[str]:
    """What a job must not inherit beside a mask, because it would filter the devices again."""
    stacking = (HIP, CUDA, "GPU_DEVICE_ORDINAL") if ROCR in variables else ()
    older = ("TPU_VISIBLE_DEVICES",) if TPU in variables else ()
    return [name for name in stacking + older if name not in variables]


def _uuids(chosen: Sequence[Unit], present: Sequence[Unit]) -> str | None:
    """A list by UUID, which outlasts renumbering, unless one is unknown or shared."""
    uses = Counter(unit.itself.uuid for unit in present)
    uuids = [uuid for unit in chosen if (uuid := unit.itself.uuid) and uses[uuid] == 1]
    return ",".join(uuids) if len(uuids) == len(chosen) else None


def _tpu_bounds(chosen: Sequence[Unit]) -> dict[str, str]:
    bounds = TPU_BOUNDS.get(len({unit.number for unit in chosen}))
    return dict.fromkeys(TPU_CHIP_BOUNDS, bounds) | TPU_ALONE if bounds else {}
