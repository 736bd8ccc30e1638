"""Whether a GPU can be opened at all, by what NVML answers and what /dev holds."""

import re
from collections.abc import Iterator, Sequence

from nodeagent.accelerators import bus
from nodeagent.accelerators.bus import LOST, NOT_SEEN, RESET
from nodeagent.accelerators.vendors.nvidia.checks.recovery import NEEDS_RESET
from nodeagent.accelerators.vendors.nvidia.nvml.report import NO_PERMISSION, DriverReport, GpuReport
from nodeagent.hardware.container import in_container
from nodeagent.hardware.source import Source
from nodeagent.model.accelerator import Accelerator
from nodeagent.model.condition import Condition, Health

# NVML's return codes.
NOT_SUPPORTED = 3
DRIVER_NOT_LOADED = 9
TIMEOUT = 10
LIBRARY_NOT_FOUND = 12
FUNCTION_NOT_FOUND = 13
GPU_IS_LOST = 15
RESET_REQUIRED = 16
BLOCKED_BY_SYSTEM = 17
VERSION_MISMATCH = 18
UNKNOWN_ERROR = 999

# `nvidia-smi` shows ERR! for these. A driver may give one for a query or two that it lacks.
NO_ANSWER = (TIMEOUT, UNKNOWN_ERROR)
MOST_UNANSWERED = 2

CHECK_SMI = "See whether `nvidia-smi` works for this user."
EXCLUDED = Condition(
    "excluded",
    "excluded by the driver's NVreg_ExcludedGpus",
    Health.UNAVAILABLE,
    remedy="Take it out of NVreg_ExcludedGpus, if jobs should have it.",
)

START_UP_ERRORS = {
    LIBRARY_NOT_FOUND: Condition(
        "nvml_missing",
        "libnvidia-ml.so.1 is not installed",
        Health.UNKNOWN,
        remedy="Install the driver's libnvidia-ml, which gives health and memory sizes.",
    ),
    DRIVER_NOT_LOADED: Condition(
        "nvml_failed", "NVML cannot reach the driver", Health.UNKNOWN, remedy=CHECK_SMI
    ),
    NO_PERMISSION: Condition(
        "nvml_failed", "this user may not open /dev/nvidiactl", Health.UNKNOWN, remedy=CHECK_SMI
    ),
    VERSION_MISMATCH: Condition(
        "driver_mismatch",
        "the loaded driver and its library differ in version; reboot, or reload the module",
        Health.UNHEALTHY,
        remedy="Reboot, so that the new driver is loaded.",
    ),
}


def judge(report: DriverReport, index: int | None) -> list[Condition]:
    """The conditions for the GPU with this NVML index, or for one that was matched to none."""
    if report.error is not None:
        other = Condition(
            "nvml_failed",
            f"NVML did not start (error {report.error})",
            Health.UNKNOWN,
            remedy=CHECK_SMI,
        )
        return [START_UP_ERRORS.get(report.error, other)]
    if report.count is None:
        return [_no_answer(report)]
    if index is None:
        may_be_it = any(
            not gpu.address and not any(_access_conditions(gpu)) for gpu in report.all()
        )
        return [_no_answer(report) if may_be_it else NOT_SEEN]

    gpu = report.gpu(index)
    conditions = [*_access_conditions(gpu), *_query_conditions(gpu)]
    if gpu.finished:
        return conditions
    answered = sum(each.finished for each in report.gpus.values())
    if report.timed_out and 0 < answered == report.count - 1:
        message = "it did not answer in time, and every other GPU did"
        return [*conditions, Condition("not_responding", message, Health.UNHEALTHY, remedy=RESET)]
    return [*conditions, _no_answer(report)]


def _no_answer(report: DriverReport) -> Condition:
    if report.timed_out:
        return Condition(
            "nvml_timeout",
            "NVML did not answer in accelerators.timeout",
            Health.UNKNOWN,
            remedy="Start nvidia-persistenced, or raise accelerators.timeout.",
        )
    return Condition(
        "nvml_failed", "NVML gave no answer about it", Health.UNKNOWN, remedy=CHECK_SMI
    )


def _access_conditions(gpu: GpuReport) -> Iterator[Condition]:
    handle = gpu.errors.get("handle")
    if GPU_IS_LOST in gpu.errors.values():
        yield LOST
    elif RESET_REQUIRED in gpu.errors.values():
        yield NEEDS_RESET
    elif handle in (NO_PERMISSION, BLOCKED_BY_SYSTEM):
        yield bus.NO_PERMISSION
    elif handle in (NOT_SUPPORTED, FUNCTION_NOT_FOUND):
        yield Condition(
            "nvml_failed", "this NVML cannot open GPUs", Health.UNKNOWN, remedy=CHECK_SMI
        )
    elif handle is not None:
        yield Condition(
            "driver_error", f"NVML cannot open it (error {handle})", Health.UNHEALTHY, remedy=RESET
        )


def _query_conditions(gpu: GpuReport) -> Iterator[Condition]:
    unanswered = sum(code in NO_ANSWER for code in gpu.errors.values())
    # The driver knows the rest without asking the GPU.
    live = gpu.memory, gpu.uncorrected_errors, gpu.clock_events, gpu.temperature
    if unanswered > max(MOST_UNANSWERED, sum(answer is not None for answer in live)):
        message = "NVML's queries about it fail or time out"
        yield Condition("driver_error", message, Health.UNHEALTHY, remedy=RESET)
    if gpu.errors.get("mig") == NO_PERMISSION:
        message = "this process may not open its MIG instances"
        remedy = "Give this user, unit or container access to /dev/nvidia-caps."
        yield Condition("no_permission", message, Health.UNAVAILABLE, remedy=remedy)
    elif gpu.mig == ():
        remedy = "Create instances with `nvidia-smi mig`, or turn MIG off."
        yield Condition(
            "mig_without_instances",
            "MIG is on, with no instances",
            Health.UNAVAILABLE,
            remedy=remedy,
        )


def out_of_reach(
    source: Source, gpus: Sequence[Accelerator], report: DriverReport
) -> dict[str, Condition]:
    """By PCI address, the GPUs that were kept from this process, which NVML simply leaves out."""
    files = sum(bool(re.fullmatch(r"nvidia\d+", name)) for name in source.names("/dev", "nvidia"))
    # On a host the files are made on first use, and NVML makes them all.
    partial = files < len(gpus) and (in_container(source) or bool(files and report.count))
    found = {}
    for gpu in gpus:
        access = source.access(gpu.device_files[0]) if gpu.device_files else "missing"
        if access == "denied":
            found[gpu.pci_address] = bus.NO_PERMISSION
        elif access == "missing" and partial:
            found[gpu.pci_address] = bus.NO_DEVICE_FILE
    return found
