"""The health mask of a GPU that has joined its NVLink fabric."""

from collections.abc import Iterator

from nodeagent.accelerators.vendors.nvidia.nvml.report import (
    FABRIC_READY,
    GpuReport,
)
from nodeagent.model.condition import Condition, Health

TRUE, FALSE = 1, 2
LOOK = "`nvidia-smi -q` has the details under Fabric. Have the switch trays and cables checked."
# By the shift of a field of two bits.
FIELDS = {
    0: Condition(
        "fabric_bandwidth_degraded", "its NVLink bandwidth is reduced", Health.DEGRADED, remedy=LOOK
    ),
    2: Condition(
        "fabric_route_recovery",
        "its NVLink routes are being repaired",
        Health.DEGRADED,
        remedy=LOOK,
    ),
    4: Condition(
        "fabric_route_unhealthy", "its NVLink routes are broken", Health.UNHEALTHY, remedy=LOOK
    ),
    6: Condition(
        "fabric_timeout_recovery",
        "it is recovering from an NVLink time-out",
        Health.UNHEALTHY,
        remedy=LOOK,
    ),
}
CONFIGURATION_SHIFT, CORRECT = 8, 1
PARTITION_SHIFT = 12


def check(gpu: GpuReport) -> Iterator[Condition]:
    if not gpu.fabric or gpu.fabric.state != FABRIC_READY:
        return
    mask = gpu.fabric.health
    yield from (found for shift, found in FIELDS.items() if mask >> shift & 0b11 == TRUE)
    if (cause := mask >> CONFIGURATION_SHIFT & 0b1111) > CORRECT:
        message = f"its NVLink fabric is configured wrongly (cause {cause})"
        yield Condition("fabric_misconfigured", message, Health.UNHEALTHY, remedy=LOOK)
    if mask >> PARTITION_SHIFT & 0b11 == FALSE:
        message = "it has been assigned to no NVLink partition"
        yield Condition("fabric_no_partition", message, Health.UNHEALTHY, remedy=LOOK)
