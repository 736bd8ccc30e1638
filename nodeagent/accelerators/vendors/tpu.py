"""Google TPUs. An accelerator is a chip, and on some generations a job sees each of its cores."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from nodeagent.accelerators import bus, visibility
from nodeagent.accelerators.masks import TPU_ALONE, TPU_CHIP_BOUNDS, TPU_CHIPS
from nodeagent.accelerators.units import Unit
from nodeagent.accelerators.vendor import Context, DeviceVariables, Found, Vendor
from nodeagent.hardware import pci
from nodeagent.hardware.source import Source
from nodeagent.model.accelerator import Accelerator, Partition
from nodeagent.model.condition import Condition

PCI_VENDOR = "1ae0"
GIB = 2**30

# libtpu takes a part of a host only as a block of one of these shapes.
BOUNDS = {1: "1,1,1", 2: "1,2,1", 4: "2,2,1"}


class TpuGeneration(NamedTuple):
    model: str
    devices_per_chip: int
    memory_per_chip: int | None


V2_OR_V3 = "0027"
BY_SUBSYSTEM = {
    "004e": TpuGeneration("TPU v2", 2, 16 * GIB),
    "004f": TpuGeneration("TPU v3", 2, 32 * GIB),
}
BY_DEVICE = {
    V2_OR_V3: TpuGeneration("TPU v2 or v3", 2, None),
    "0056": TpuGeneration("TPU", 1, None),
    "005e": TpuGeneration("TPU v4", 1, 32 * GIB),
    "0062": TpuGeneration("TPU v5p", 1, 95 * GIB),
    "0063": TpuGeneration("TPU v5e", 1, 16 * GIB),
    "006f": TpuGeneration("TPU v6e", 1, 32 * GIB),
    "0076": TpuGeneration("TPU 7x", 2, 192 * GIB),
}


def find(context: Context) -> list[Found]:
    functions_at = defaultdict(list)
    for function in context.functions:
        if function.vendor == PCI_VENDOR and function.device in BY_DEVICE:
            functions_at[pci.slot(function.address)].append(function)
    chips = (_chip(context.source, each, index) for index, each in enumerate(functions_at.values()))
    return [Found(bus.if_given(context.source, chip)) for chip in chips]


def _chip(source: Source, functions: Sequence[pci.Function], index: int) -> Accelerator:
    model, cores, memory = _generation(source, functions[0])
    core = Partition("core", memory_bytes=memory and memory // cores)
    chip = replace(
        bus.accelerator(source, functions[0], "TPU", "google", model),
        memory_bytes=memory,
        runtime_index=index,
        device_files=tuple(
            dict.fromkeys(file for each in functions for file in _files(source, each))
        ),
        partitions=(core,) * cores if cores > 1 else (),
    )
    # Unlike other accelerators, a TPU is at work under vfio-pci, so any driver will do.
    bound = all(pci.driver(source, function) for function in functions)
    return chip.with_conditions([bus.NOT_CHECKED] if bound else bus.binding_conditions(None))


def _generation(source: Source, function: pci.Function) -> TpuGeneration:
    generation = BY_DEVICE[function.device or ""]
    if function.device != V2_OR_V3:
        return generation
    subsystem = pci.read_id(source, f"{function.path}/subsystem_device")
    return BY_SUBSYSTEM.get(subsystem or "", generation)


def _files(source: Source, function: pci.Function) -> list[str]:
    if pci.driver(source, function) == "vfio-pci":
        group = source.link_name(f"{function.path}/iommu_group")
        return [f"/dev/vfio/{group}"] if group else []
    return [f"/dev/{name}" for name in source.names(f"{function.path}/accel")]


def mask(chosen: Sequence[Unit], present: Sequence[Unit]) -> DeviceVariables:
    bounds = BOUNDS.get(_chips(chosen)) if len(chosen) < len(present) else None
    shape = dict.fromkeys(TPU_CHIP_BOUNDS, bounds) | TPU_ALONE if bounds else {}
    return {TPU_CHIPS: visibility.indices(chosen)} | shape


def filters(units: Sequence[Unit], environ: Mapping[str, str]) -> Iterator[tuple[str, list[Unit]]]:
    if TPU_CHIPS in environ:
        lookup = partial(visibility.at_index, units)
        yield TPU_CHIPS, visibility.read(TPU_CHIPS, environ[TPU_CHIPS], lookup, on_repeat=None)


def objections(chosen: Sequence[Unit], present: Sequence[Unit]) -> Iterator[Condition]:
    if _chips(chosen) not in (0, _chips(present), *BOUNDS):
        message = (
            f"a job can use 1, 2, 4 or all {_chips(present)} TPU chips, but not {_chips(chosen)}"
        )
        remedy = "Set accelerators.select to a number of chips that a job can use."
        yield Condition("unusable_tpu_count", message, remedy=remedy)


def _chips(units: Sequence[Unit]) -> int:
    return len({unit.number for unit in units})


VENDOR = Vendor(
    "google",
    find,
    mask,
    filters=filters,
    objections=objections,
)
