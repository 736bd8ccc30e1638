"""The recovery action that the driver asks for."""

from collections.abc import Iterator

from nodeagent.accelerators.bus import RESET
from nodeagent.accelerators.vendors.nvidia.nvml.report import GpuReport
from nodeagent.model.condition import Condition, Health

NEEDS_RESET = Condition(
    "reset_required", "the driver asks for a GPU reset", Health.UNHEALTHY, remedy=RESET
)
NEEDS_REBOOT = Condition(
    "reset_required", "the driver asks for a reboot", Health.UNHEALTHY, remedy="Reboot."
)
NEEDS_DRAIN = Condition(
    "recovery_pending",
    "the driver asks for NVLink work to stop",
    Health.DEGRADED,
    remedy="Stop the jobs that use NVLink. The driver then recovers, or asks for a reset.",
)
ACTIONS = {
    1: NEEDS_RESET,
    2: NEEDS_REBOOT,
    3: NEEDS_DRAIN,
    4: NEEDS_RESET,
    5: NEEDS_DRAIN,
    6: NEEDS_RESET,
    7: NEEDS_REBOOT,
}


def check(gpu: GpuReport) -> Iterator[Condition]:
    if action := ACTIONS.get(gpu.recovery_action or 0):
        yield action
