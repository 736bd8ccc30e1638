"""Intel's data centre GPUs."""

from collections.abc import Sequence

from nodeagent.accelerators import visibility
from nodeagent.accelerators.masks import ZE_AFFINITY, ZE_ORDER
from nodeagent.accelerators.units import Unit
from nodeagent.accelerators.vendor import Context, DeviceVariables, Found, Vendor
from nodeagent.accelerators.vendors import by_id

MODELS = {
    "Data Center GPU Max": "0b69 0b6e 0bd0 0bd4 0bd5 0bd6 0bd7 0bd8 0bd9 0bda 0bdb 0be0 0be1",
    "Data Center GPU Flex": "56c0 56c1 56c2",
}


def find(context: Context) -> list[Found]:
    cards = by_id.describe(context, by_id.products("XPU", "intel", "8086", MODELS), "i915", "xe")
    return [by_id.unchecked(context.source, card) for card in cards]


def mask(chosen: Sequence[Unit], present: Sequence[Unit]) -> DeviceVariables:
    return ZE_ORDER | (
        {} if len(chosen) == len(present) else {ZE_AFFINITY: visibility.indices(chosen)}
    )


VENDOR = Vendor("intel", find, mask)
