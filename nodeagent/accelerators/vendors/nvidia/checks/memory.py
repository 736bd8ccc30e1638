"""ECC errors, and the rows and pages that the GPU takes out of use for them."""

from collections.abc import Iterator

from nodeagent.accelerators.bus import RESET
from nodeagent.accelerators.vendors.nvidia.nvml.report import GpuReport
from nodeagent.model.condition import Condition, Health


def check(gpu: GpuReport) -> Iterator[Condition]:
    count = f"uncorrected ECC errors since the last reset: {gpu.uncorrected_errors}"
    if gpu.remapping.failed:
        message = "a bad memory row could not be remapped"
        yield Condition(
            "row_remap_failed", message, Health.UNHEALTHY, remedy="Have the GPU replaced."
        )
    if gpu.remapping.pending:
        # The GPU has contained the errors and fenced off the row.
        message = "a memory row awaits remapping by a reset"
        yield Condition("row_remap_pending", message, Health.DEGRADED, remedy=RESET)
    elif gpu.uncorrected_errors and gpu.in_mig_mode:
        # MIG hides the remapping. An error that was not contained comes with Xid 95.
        yield Condition("ecc_contained", count, Health.DEGRADED, remedy=RESET)
    elif gpu.uncorrected_errors:
        yield Condition("ecc_uncorrected", count, Health.UNHEALTHY, remedy=RESET)
    if gpu.retirement_pending:
        message = "a memory page awaits retirement"
        yield Condition("page_retirement_pending", message, Health.DEGRADED, remedy=RESET)
