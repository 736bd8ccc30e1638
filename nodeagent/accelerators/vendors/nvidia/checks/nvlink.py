"""Links that are down, against the GPU's like on this machine and its own best in this boot.

How many a model can have proves nothing: a card with no bridge has them all down, and so has
the one GPU of a guest.
"""

from collections.abc import Iterator, Sequence
from statistics import median_low

from nodeagent.accelerators.checks.results import Finding, Marks, best
from nodeagent.accelerators.vendors.nvidia.nvml.report import (
    FABRIC_STARTING,
    GpuReport,
)
from nodeagent.model.condition import Condition, Health

MARK = "NVLinks"
RETRAIN = "Reset the GPUs or reboot. If the links stay down, have the board inspected."


def counts(gpu: GpuReport) -> bool:
    """Whether its links tell anything. MIG turns them off, and they train as the fabric starts."""
    starting = gpu.fabric and gpu.fabric.state in FABRIC_STARTING
    return gpu.finished and not ("links" in gpu.errors or gpu.in_mig_mode or starting)


def check(gpu: GpuReport, alike: Sequence[int], switched: bool, marks: Marks) -> Iterator[Finding]:
    """`alike` has the number of working links of each GPU of its model."""
    up = len(gpu.links)
    yield (so_far := best(marks, MARK, up))
    # Behind switches all GPUs are wired alike. Without, some may have fewer bridges, or none.
    usual = max(alike) if switched else median_low(alike) if up else 0
    expected = max(usual, so_far.value)
    if up < expected:
        message = f"{up} of its {expected} NVLinks are up"
        # Without a switch, the fault may be in the GPU at the far end.
        isolated = switched and not up
        yield Condition(
            "nvlink_down",
            message,
            Health.UNHEALTHY if isolated else Health.DEGRADED,
            remedy=RETRAIN,
        )
