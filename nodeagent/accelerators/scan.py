"""Takes the PCI census, has each vendor describe its share, and applies remembered faults."""

from msgspec.structs import replace

from nodeagent.accelerators import faults, pci
from nodeagent.accelerators.inventory import Accelerator, Inventory
from nodeagent.accelerators.source import LiveSource, Source
from nodeagent.accelerators.vendors import amd, by_id, nvidia, tpu
from nodeagent.settings.accelerators import AcceleratorSettings


def scan_accelerators(settings: AcceleratorSettings, source: Source | None = None) -> Inventory:
    source = source or LiveSource()
    functions = pci.census(source)
    found = [
        *nvidia.find(source, functions, settings.timeout),
        *amd.find(source, functions),
        *tpu.find(source, functions),
        *by_id.find(source, functions),
    ]
    claimed = {accelerator.pci_address for accelerator in found}
    others = [function for function in functions if function.address not in claimed]
    found += by_id.find_custom(source, others, settings.types)
    judged = faults.apply(source.faults(), [_named(source, accelerator) for accelerator in found])
    return Inventory(tuple(sorted(judged, key=lambda each: pci.order(each.pci_address))))


def _named(source: Source, accelerator: Accelerator) -> Accelerator:
    if accelerator.model:
        return accelerator
    name = source.product_name(f"{pci.DEVICES}/{accelerator.pci_address}")
    return replace(accelerator, model=name)
