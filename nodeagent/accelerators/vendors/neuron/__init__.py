"""AWS's Inferentia and Trainium. A job's device is a NeuronCore."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from nodeagent.accelerators import bus, visibility
from nodeagent.accelerators.masks import NEURON_CORES
from nodeagent.accelerators.units import Unit
from nodeagent.accelerators.vendor import Context, DeviceVariables, Found, Vendor, VendorReport
from nodeagent.accelerators.vendors import by_id
from nodeagent.accelerators.vendors.neuron import errors, numbers
from nodeagent.model.accelerator import Accelerator, Partition
from nodeagent.model.condition import Condition
from nodeagent.settings.accelerators import AcceleratorSettings

MODELS = {
    "Inferentia": "7064 7065 7066 7067",
    "Inferentia2": "7264",
    "Trainium": "7164",
    "Trainium2": "7364",
    "Trainium3": "7564 7565",
}
# The last two have eight, which the runtime pairs up unless told otherwise.
CORES = {"Inferentia": 4, "Inferentia2": 2, "Trainium": 2, "Trainium2": 4, "Trainium3": 4}


def find(context: Context) -> list[Found]:
    devices = list(by_id.describe(context, by_id.products("NEURON", "aws", "1d0f", MODELS)))
    known = numbers.of(context, devices)
    return [
        _describe(context, each, known.get(each.pci_address)) if each.usable else Found(each)
        for each in devices
    ]


def _describe(context: Context, device: Accelerator, number: int | None) -> Found:
    count = CORES[device.model or ""]
    indices = [None if number is None else number * count + core for core in range(count)]
    device = replace(
        device,
        runtime_index=number,
        device_files=() if number is None else (f"/dev/neuron{number}",),
        partitions=tuple(Partition("core", runtime_index=index) for index in indices),
    )
    counts = {} if number is None else errors.counts(context.source, number)
    if not counts:
        return by_id.unchecked(context.source, device)
    results = errors.check(counts, context.marks(device.pci_address))
    return Found(bus.if_given(context.source, device), {"neuron_errors": results})


def mask(chosen: Sequence[Unit], present: Sequence[Unit]) -> DeviceVariables:
    numbered = [unit for unit in chosen if unit.runtime_index is not None]
    return {} if len(chosen) == len(present) else {NEURON_CORES: visibility.indices(numbered)}


def objections(chosen: Sequence[Unit], present: Sequence[Unit]) -> Iterator[Condition]:
    if len(chosen) < len(present) and any(unit.runtime_index is None for unit in chosen):
        message = "a job cannot be given a part of the Neuron devices, as their numbers are unknown"
        yield Condition("unknown_device_numbers", message, remedy=bus.GIVE_ACCESS)


def read_message(recent: Sequence[str], _: AcceleratorSettings) -> VendorReport | None:
    return errors.read_message(recent[-1]) or numbers.read_message(recent[-1])


VENDOR = Vendor(
    "aws",
    find,
    mask,
    objections=objections,
    kernel_messages=r"NEURON_HW_ERR=|\*\* BDF: ",
    read_message=read_message,
)
