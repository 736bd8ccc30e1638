"""What NVML's answers and the driver's Xid errors say about the health of a GPU."""

from collections.abc import Iterator

from nodeagent.accelerators.faults import LOST
from nodeagent.accelerators.inventory import Finding, Health
from nodeagent.accelerators.nvml.report import DriverReport, GpuReport
from nodeagent.accelerators.pci import NOT_SEEN

# NVML's return codes.
NOT_SUPPORTED = 3
NO_PERMISSION = 4
DRIVER_NOT_LOADED = 9
LIBRARY_NOT_FOUND = 12
FUNCTION_NOT_FOUND = 13
GPU_IS_LOST = 15
RESET_REQUIRED = 16
BLOCKED_BY_SYSTEM = 17
VERSION_MISMATCH = 18

FABRIC_STARTING = (1, 2)
FABRIC_READY = 3

EXCLUDED = Finding("unavailable", "excluded", "excluded by the driver's NVreg_ExcludedGpus")
NEEDS_RESET = Finding("unhealthy", "reset_required", "the driver asks for a GPU reset")
NEEDS_REBOOT = Finding("unhealthy", "reset_required", "the driver asks for a reboot")
NEEDS_DRAIN = Finding("degraded", "recovery_pending", "the driver asks for NVLink work to stop")
RECOVERY_ACTIONS = {
    1: NEEDS_RESET,
    2: NEEDS_REBOOT,
    3: NEEDS_DRAIN,
    4: NEEDS_RESET,
    5: NEEDS_DRAIN,
    6: NEEDS_RESET,
    7: NEEDS_REBOOT,
}

START_UP_ERRORS = {
    LIBRARY_NOT_FOUND: Finding("unknown", "nvml_missing", "libnvidia-ml.so.1 is not installed"),
    DRIVER_NOT_LOADED: Finding("unknown", "nvml_failed", "NVML cannot reach the driver"),
    NO_PERMISSION: Finding("unknown", "nvml_failed", "this user may not open /dev/nvidiactl"),
    VERSION_MISMATCH: Finding(
        "unhealthy",
        "driver_mismatch",
        "the loaded driver and its library differ in version; reboot, or reload the module",
    ),
}

XID_LOST = 79
# It only announces that the recovery action changed, and a scan reads that action.
XID_RECOVERY_ACTION = 154
XIDS: dict[int, tuple[Health, str]] = {
    48: ("unhealthy", "double-bit ECC error"),
    63: ("degraded", "a memory row was marked for remapping"),
    64: ("unhealthy", "a memory row could not be remapped"),
    74: ("unhealthy", "NVLink error"),
    92: ("degraded", "high rate of single-bit ECC errors"),
    94: ("degraded", "contained ECC error"),
    95: ("unhealthy", "uncontained ECC error"),
    119: ("unhealthy", "the GSP firmware timed out"),
    120: ("unhealthy", "GSP firmware error"),
    140: ("unhealthy", "unrecovered ECC error"),
}


def judge_xid(xid: int) -> Finding | None:
    if xid == XID_LOST:
        return LOST
    if xid == XID_RECOVERY_ACTION:
        return None
    health, meaning = XIDS.get(xid, ("unhealthy", "see NVIDIA's catalogue of Xid errors"))
    return Finding(health, f"xid_{xid}", f"Xid {xid}: {meaning}")


def judge(report: DriverReport, index: int | None) -> list[Finding]:
    """The findings for the GPU with this NVML index, or for one that was matched to none."""
    if report.error is not None:
        other = Finding("unknown", "nvml_failed", f"NVML did not start (error {report.error})")
        return [START_UP_ERRORS.get(report.error, other)]
    if report.count is None:
        return [_no_answer(report)]
    if index is None:
        may_be_it = any(not gpu.address and not any(_access_findings(gpu)) for gpu in report.all())
        return [_no_answer(report) if may_be_it else NOT_SEEN]

    gpu = report.gpu(index)
    findings = [*_access_findings(gpu), *_memory_findings(gpu), *_mode_findings(gpu)]
    if gpu.finished:
        return findings
    answered = sum(each.finished for each in report.gpus.values())
    if report.timed_out and 0 < answered == report.count - 1:
        message = "it did not answer in time, and every other GPU did"
        return [*findings, Finding("unhealthy", "not_responding", message)]
    return [*findings, _no_answer(report)]


def _no_answer(report: DriverReport) -> Finding:
    if report.timed_out:
        return Finding("unknown", "nvml_timeout", "NVML did not answer in accelerators.timeout")
    return Finding("unknown", "nvml_failed", "NVML gave no answer about it")


def _access_findings(gpu: GpuReport) -> Iterator[Finding]:
    handle = gpu.errors.get("handle")
    if GPU_IS_LOST in gpu.errors.values():
        yield LOST
    elif RESET_REQUIRED in gpu.errors.values():
        yield NEEDS_RESET
    elif handle in (NO_PERMISSION, BLOCKED_BY_SYSTEM):
        yield Finding("unavailable", "no_permission", "this process may not open it")
    elif handle in (NOT_SUPPORTED, FUNCTION_NOT_FOUND):
        yield Finding("unknown", "nvml_failed", "this NVML cannot open GPUs")
    elif handle is not None:
        yield Finding("unhealthy", "driver_error", f"NVML cannot open it (error {handle})")


def _memory_findings(gpu: GpuReport) -> Iterator[Finding]:
    if gpu.remapping.failed:
        yield Finding("unhealthy", "row_remap_failed", "a bad memory row could not be remapped")
    if gpu.remapping.pending:
        yield Finding("degraded", "row_remap_pending", "a memory row awaits remapping by a reset")
    elif gpu.uncorrected_errors:
        # With a remap pending, the GPU has contained the errors and fenced off the row.
        message = f"uncorrected ECC errors since the last reset: {gpu.uncorrected_errors}"
        yield Finding("unhealthy", "ecc_uncorrected", message)
    if gpu.retirement_pending:
        yield Finding("degraded", "page_retirement_pending", "a memory page awaits retirement")


def _mode_findings(gpu: GpuReport) -> Iterator[Finding]:
    if action := RECOVERY_ACTIONS.get(gpu.recovery_action or 0):
        yield action
    if gpu.mig == ():
        yield Finding("unavailable", "mig_without_instances", "MIG is on, with no instances")
    if gpu.fabric and gpu.fabric.state in FABRIC_STARTING:
        message = "its NVLink fabric is not ready; is nvidia-fabricmanager running?"
        yield Finding("unhealthy", "fabric_not_ready", message)
    elif gpu.fabric and gpu.fabric.state == FABRIC_READY and gpu.fabric.status:
        message = f"it could not join its NVLink fabric (error {gpu.fabric.status})"
        yield Finding("unhealthy", "fabric_failed", message)
