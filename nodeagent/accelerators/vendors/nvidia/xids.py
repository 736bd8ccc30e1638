"""What each Xid error means for a GPU.

The source is the "immediate action" column of NVIDIA's catalogue of Xid errors,
docs.nvidia.com/deploy/xid-errors, as it stood on 2025-10-29.
"""

import re
from typing import Literal, NamedTuple

from msgspec.structs import replace

from nodeagent.accelerators.bus import LOST, RESET
from nodeagent.accelerators.memory import AcceleratorFault
from nodeagent.accelerators.vendor import Rescan, VendorReport
from nodeagent.accelerators.vendors.nvidia.nvml.report import GpuReport
from nodeagent.model.condition import Condition, Health
from nodeagent.settings.accelerators import AcceleratorSettings

OFF_THE_BUS = 79
# It only announces that the recovery action changed, and a scan reads that action.
RECOVERY_ACTION = 154
CHANGED = Rescan("the driver says that something changed")

REBOOT = "Reboot. If the fault returns, have the device replaced."
WATCH = "Jobs can go on. Reset the GPU when it is idle."
LOOK_UP = "Look it up in NVIDIA's catalogue. accelerators.ignore_xids silences a harmless one."


class XidRule(NamedTuple):
    verdict: Health | Literal["as the message says"]
    meaning: str
    remedy: str = RESET
    trace: Literal["ECC count", "recovery action"] | None = None
    """What NVML shows of it until the GPU is reset."""


def _each(numbers: str, entry: XidRule) -> dict[int, XidRule]:
    spans = (span.partition("-") for span in numbers.split())
    return {xid: entry for low, _, high in spans for xid in range(int(low), int(high or low) + 1)}


HARMLESS = XidRule(Health.HEALTHY, "the catalogue says to ignore it, or to restart the program")
CATALOGUE = {
    # Ignore. Xid 45 is the clean-up after another fault, or after a program was killed.
    **_each("14 37 38 43-45 66 67 93 106-108 121 137 141 152 153 157 160-162", HARMLESS),
    # Restart the program.
    **_each("8 11 13 25 31 32 39-41 60 68-72 75-77 80 82-86 88 89 96-105 126-135 139", HARMLESS),
    # The catalogue asks no more for these three, but they show memory that is wearing out.
    63: XidRule(Health.DEGRADED, "a memory row was marked for remapping", WATCH),
    92: XidRule(Health.DEGRADED, "high rate of single-bit ECC errors", WATCH),
    94: XidRule(Health.DEGRADED, "contained ECC error", WATCH, "ECC count"),
    # Reset the GPU.
    46: XidRule(Health.UNHEALTHY, "the GPU stopped processing"),
    62: XidRule(Health.UNHEALTHY, "an internal micro-controller halted", trace="recovery action"),
    64: XidRule(Health.UNHEALTHY, "a memory row could not be remapped"),
    95: XidRule(Health.UNHEALTHY, "uncontained ECC error", trace="ECC count"),
    109: XidRule(Health.UNHEALTHY, "a context switch timed out"),
    110: XidRule(Health.UNHEALTHY, "security fault"),
    119: XidRule(Health.UNHEALTHY, "the GSP firmware timed out", trace="recovery action"),
    120: XidRule(Health.UNHEALTHY, "GSP firmware error", trace="recovery action"),
    136: XidRule(Health.UNHEALTHY, "an NVLink failed to train"),
    140: XidRule(Health.UNHEALTHY, "unrecovered ECC error", trace="recovery action"),
    143: XidRule(Health.UNHEALTHY, "the GPU failed to initialise"),
    155: XidRule(Health.UNHEALTHY, "NVLink error raised by software"),
    156: XidRule(Health.UNHEALTHY, "a part of the GPU was retired"),
    158: XidRule(Health.UNHEALTHY, "fatal time-out"),
    # The catalogue ends at 172. Driver 595 logs this one in kernel_gsp.c.
    175: XidRule(Health.UNHEALTHY, "the GSP firmware timed out after a memory error"),
    # Restart the machine. Xid 79 is one of these, and is reported as `lost`.
    151: XidRule(Health.UNHEALTHY, "key rotation failed", REBOOT),
    # A workflow of its own.
    48: XidRule(Health.UNHEALTHY, "double-bit ECC error", trace="ECC count"),
    54: XidRule(
        Health.UNHEALTHY, "auxiliary power is not connected", "Have its power cables checked."
    ),
    74: XidRule(Health.UNHEALTHY, "NVLink error"),
    78: XidRule(
        Health.DEGRADED, "a vGPU failed to start", "Match the guest's driver to the host's."
    ),
    159: XidRule(Health.DEGRADED, "error on the link to the CPU"),
    **_each("144-150", XidRule("as the message says", "NVLink error")),
}
UNKNOWN = XidRule(Health.DEGRADED, "NVIDIA's catalogue gives no action for it", LOOK_UP)


def report(
    address: str, xid: int, details: str | None, settings: AcceleratorSettings
) -> VendorReport | None:
    """`details` is the rest of the kernel's message. An event of NVML has none."""
    if xid in settings.ignore_xids:
        return None
    if xid == RECOVERY_ACTION:
        return CHANGED
    entry = CATALOGUE.get(xid, UNKNOWN)
    health = _by_message(details) if entry.verdict == "as the message says" else entry.verdict
    if health == Health.HEALTHY:
        # After a non-fatal NVLink error, the driver's recovery action has the last word.
        return None if entry is HARMLESS else Rescan(f"NVLink error on {address}")
    found = Condition(f"xid_{xid}", f"Xid {xid}: {entry.meaning}", health, remedy=entry.remedy)
    condition = LOST if xid == OFF_THE_BUS else found
    return AcceleratorFault(
        pci_address=address, type="GPU", vendor="nvidia", condition=condition, check="xid"
    )


def _by_message(details: str | None) -> Health:
    if details is None:
        return Health.HEALTHY
    # The last, because the name of a program comes before it.
    words = re.findall(r"\b(Non-?fatal|Fatal)\b", details)
    return (
        Health.DEGRADED
        if not words
        else Health.UNHEALTHY
        if words[-1] == "Fatal"
        else Health.HEALTHY
    )


def revise(gpu: GpuReport, logged: Condition) -> Condition | None:
    """What is left of an Xid from the log's backlog, for a GPU that answers and shows no fault."""
    entry = CATALOGUE.get(int(logged.code.partition("xid_")[2] or 0), UNKNOWN)
    needs_nothing = gpu.recovery_action == 0
    no_ecc_errors = needs_nothing if gpu.uncorrected_errors is None else not gpu.uncorrected_errors
    was_reset = {"ECC count": no_ecc_errors, "recovery action": needs_nothing, None: False}
    if logged.code == LOST.code or was_reset[entry.trace]:
        return None
    if needs_nothing and logged.health == Health.UNHEALTHY:
        message = f"{logged.message}; the driver asks for no reset, so one may have followed"
        return replace(logged, health=Health.DEGRADED, message=message)
    return logged
