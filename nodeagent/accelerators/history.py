"""The boots in which each accelerator failed, by UUID, to name one that keeps failing."""

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import structlog
from msgspec import Struct

from nodeagent import state
from nodeagent.errors import NodeAgentError
from nodeagent.model.accelerator import Accelerator
from nodeagent.model.condition import Condition, Health
from nodeagent.settings import Settings

log = structlog.get_logger()

FORMAT_VERSION = 1
# A fault that is back after two reboots is no accident.
BOOTS = 3
DAYS = 30
# These withdraw a GPU that may itself be sound.
SOMEONE_ELSES = ("driver_mismatch", "fabric_")
REPLACE = "Have it inspected or replaced. `nodeagent clear-faults --history` starts the count anew."


class PastFault(Struct, frozen=True):
    uuid: str
    pci_address: str
    code: str
    time: float
    boot: float


class FaultHistory(Struct, frozen=True):
    format_version: int
    failures: tuple[PastFault, ...]


def file(settings: Settings, root: str = "") -> Path:
    return Path(f"{root}{settings.node.state_dir}", "accelerator-history.json")


def recall(path: Path) -> tuple[PastFault, ...]:
    """A history that cannot be read is no reason to stop advertising a node."""
    try:
        return _recent(path)
    except (NodeAgentError, OSError) as error:
        log.debug("no history of accelerator faults", error=str(error))
        return ()


def update(path: Path, change: Callable[[tuple[PastFault, ...]], tuple[PastFault, ...]]) -> None:
    if (after := change(before := _recent(path))) != before:
        state.save(path, FaultHistory(FORMAT_VERSION, after))


def extended(
    failures: Sequence[PastFault], devices: Sequence[Accelerator], boot: float
) -> tuple[PastFault, ...]:
    counted = {each.uuid for each in failures if each.boot == boot}
    new = (
        PastFault(device.uuid, device.pci_address, code, time.time(), boot)
        for device in devices
        if device.uuid and device.uuid not in counted and (code := _own_fault(device))
    )
    return (*failures, *new)


def check(device: Accelerator, failures: Sequence[PastFault]) -> Iterator[Condition]:
    own = [each for each in failures if each.uuid == device.uuid]
    if len(own) >= BOOTS:
        codes = ", ".join(dict.fromkeys(each.code for each in own))
        message = f"it keeps failing: in {len(own)} boots of the last {DAYS} days ({codes})"
        yield Condition("recurring_fault", message, Health.DEGRADED, remedy=REPLACE)


def _recent(path: Path) -> tuple[PastFault, ...]:
    stored = state.load(path, FaultHistory, format_version=FORMAT_VERSION)
    oldest = time.time() - DAYS * 24 * 3600
    return tuple(each for each in (stored.failures if stored else ()) if each.time > oldest)


def _own_fault(device: Accelerator) -> str | None:
    grave = (each.code for each in device.reasons if each.health == Health.UNHEALTHY)
    own = (code.removeprefix("fault_") for code in grave if not code.startswith(SOMEONE_ELSES))
    return next(own, None)
