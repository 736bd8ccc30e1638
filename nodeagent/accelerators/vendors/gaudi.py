"""Intel's Gaudi cards."""

from collections.abc import Sequence

from msgspec.structs import replace

from nodeagent.accelerators import visibility
from nodeagent.accelerators.masks import GAUDI_MODULES
from nodeagent.accelerators.units import Unit
from nodeagent.accelerators.vendor import Context, DeviceVariables, Found, Vendor
from nodeagent.accelerators.vendors import by_id
from nodeagent.hardware import pci

MODELS = {"Gaudi": "1000 1010", "Gaudi 2": "1020 1021", "Gaudi 3": "1060 1063"}


def find(context: Context) -> list[Found]:
    found = []
    for card in by_id.describe(context, by_id.products("HPU", "habana", "1da3", MODELS)):
        module = context.source.number(f"{pci.DEVICES}/{card.pci_address}/module_id")
        if card.usable and module is not None:
            card = replace(card, runtime_index=module)
        found.append(by_id.unchecked(context.source, card))
    return found


def mask(chosen: Sequence[Unit], present: Sequence[Unit]) -> DeviceVariables:
    return {} if len(chosen) == len(present) else {GAUDI_MODULES: visibility.indices(chosen)}


VENDOR = Vendor("habana", find, mask)
