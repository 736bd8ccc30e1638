"""Clocks that the hardware has cut by half or more. Idling and the power cap are normal."""

from collections.abc import Iterator

from nodeagent.accelerators.vendors.nvidia.nvml.report import (
    GpuReport,
)
from nodeagent.model.condition import Condition, Health

# By NVML's bit, the more telling first. The last is also set with either of the others.
CAUSES = {
    0x40: ("it is too hot", "Have its cooling checked."),
    0x80: ("the power supply has applied the brake", "Have the power supplies checked."),
    0x08: ("it is too hot, or draws too much power", "Have its cooling and power checked."),
}


def check(gpu: GpuReport) -> Iterator[Condition]:
    for bit, (cause, remedy) in CAUSES.items():
        if bit & (gpu.clock_events or 0):
            message = f"the hardware has slowed it down, as {cause}"
            yield Condition("hardware_slowdown", message, Health.DEGRADED, remedy=remedy)
            return
