"""A GPU or its memory above the card's own limit for operation."""

from collections.abc import Iterator

from nodeagent.accelerators.vendors.nvidia.nvml.report import (
    GpuReport,
)
from nodeagent.model.condition import Condition, Health


def check(gpu: GpuReport) -> Iterator[Condition]:
    limits = gpu.heat_limits
    # The reading is left out of the message, which would otherwise change at every scan.
    if _above(gpu.temperature, limits.gpu) or (limits.margin or 0) < 0:
        yield _too_hot("it is hotter than its limit for operation")
    elif _above(gpu.memory_temperature, limits.memory):
        yield _too_hot("its memory is hotter than its limit for operation")


def _above(degrees: int | None, limit: int | None) -> bool:
    return bool(degrees and limit and degrees > limit)


def _too_hot(message: str) -> Condition:
    return Condition("too_hot", message, Health.DEGRADED, remedy="Have its cooling checked.")
