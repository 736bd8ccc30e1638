"""Joins what a scan found with what is remembered. Nothing here reads or writes.

A driver often goes on calling a GPU fine after it has logged a fatal error. A clean scan
therefore clears a fault only after an earlier scan has confirmed it by seeing the device down.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec.structs import asdict, replace

from nodeagent.accelerators.bus import LOST, RESET
from nodeagent.accelerators.checks.results import Lasting, Mark
from nodeagent.accelerators.memory import AcceleratorFault, KnownAccelerator, Memory, NodeFault
from nodeagent.accelerators.vendor import Found
from nodeagent.model.accelerator import Accelerator
from nodeagent.model.condition import Condition
from nodeagent.settings.health import HealthSettings

# What a scan finds in a device that is down, and no longer finds once it has been reset.
AWAITING_RESET = {
    "driver_error",
    "ecc_contained",
    "ecc_uncorrected",
    "lost",
    "no_driver",
    "not_responding",
    "not_seen_by_driver",
    "page_retirement_pending",
    "reset_required",
    "row_remap_pending",
}
# With these, a scan has learnt nothing about the device.
UNEXAMINED = {"no_device_file", "no_permission", "nvml_failed", "nvml_timeout"}


def learn(memory: Memory, found: Sequence[Found], on_bus: Collection[str]) -> Memory:
    """The memory after a scan."""
    at = {each.accelerator.pci_address: each for each in found}
    holding = (_reviewed(fault, at.get(fault.pci_address)) for fault in memory.faults)
    gone = [
        each for each in memory.seen if not (each.pci_address in at or each.pci_address in on_bus)
    ]
    owners = {file: each.accelerator for each in found for file in each.accelerator.device_files}
    owned = {each: owners.get(each.condition.subject or "") for each in memory.node_faults}
    new = [
        *(_fault(each, LOST, confirmed=True) for each in gone),
        *(fault for each in found for fault in _new_faults(each)),
        *(
            _fault(KnownAccelerator.of(owner), replace(fault.condition, subject=None), fault.check)
            for fault, owner in owned.items()
            if owner
        ),
    ]
    marks = [
        (address, result)
        for address, each in at.items()
        for results in each.checks.values()
        for result in results
        if isinstance(result, Mark)
    ]
    reviewed = replace(
        memory,
        faults=tuple(filter(None, holding)),
        node_faults=tuple(fault for fault, owner in owned.items() if not owner),
        seen=tuple(
            KnownAccelerator.of(each.accelerator) for each in found if each.accelerator.usable
        ),
    )
    return reviewed.adding(new).marking(marks)


def judge(found: Sequence[Found], memory: Memory, modes: HealthSettings) -> list[Accelerator]:
    """Each accelerator with all its conditions, and also those that have left the bus."""
    devices = {
        each.accelerator.pci_address: each.accelerator.with_conditions(_checked(each, modes))
        for each in found
    }
    for fault in memory.faults:
        device = devices.get(fault.pci_address) or Accelerator(
            type=fault.type, vendor=fault.vendor, pci_address=fault.pci_address
        ).with_conditions([LOST])
        device = replace(device, model=device.model or fault.model, uuid=device.uuid or fault.uuid)
        if fault.condition.code not in _codes(device.reasons):
            device = device.with_conditions(_in_mode(fault, modes))
        devices[fault.pci_address] = device
    return list(devices.values())


def node_conditions(memory: Memory, modes: HealthSettings) -> tuple[Condition, ...]:
    return tuple(each for fault in memory.node_faults for each in _in_mode(fault, modes))


def shown(fault: AcceleratorFault | NodeFault) -> Condition:
    """A fault as a scan shows it, under a code that no scan finds by itself."""
    stored = fault.condition
    remedy = f"{stored.remedy or RESET} After a repair, `nodeagent clear-faults` clears it."
    return replace(stored, code=f"fault_{stored.code}", remedy=remedy)


def _in_mode(fault: AcceleratorFault | NodeFault, modes: HealthSettings) -> list[Condition]:
    # The first release stored no check, and Xids were its only one.
    check = fault.check or ("xid" if fault.condition.code.startswith("xid_") else None)
    return modes.apply(check, [shown(fault)]) if check else [shown(fault)]


def _checked(found: Found, modes: HealthSettings) -> Iterator[Condition]:
    for check, results in found.checks.items():
        yield from modes.apply(check, (each for each in results if isinstance(each, Condition)))


def _new_faults(found: Found) -> Iterator[AcceleratorFault]:
    identity = KnownAccelerator.of(found.accelerator)
    if LOST in found.accelerator.reasons:
        yield _fault(identity, LOST, confirmed=True)
    for check, results in found.checks.items():
        for result in results:
            if isinstance(result, Lasting):
                yield _fault(identity, result.condition, check)


def _reviewed(fault: AcceleratorFault, found: Found | None) -> AcceleratorFault | None:
    if found is None:
        return replace(fault, confirmed=True, from_backlog=False)
    device = found.accelerator
    fault = replace(fault, model=fault.model or device.model, uuid=fault.uuid or device.uuid)
    codes = _codes([*device.reasons, *_checked(found, HealthSettings())])
    if codes & AWAITING_RESET:
        return replace(fault, confirmed=True, from_backlog=False)
    if codes & UNEXAMINED:
        return fault
    if fault.from_backlog and found.revise:
        left = found.revise(fault.condition)
        return replace(fault, condition=left, from_backlog=False) if left else None
    return None if fault.confirmed else fault


def _fault(
    of: KnownAccelerator, condition: Condition, check: str | None = None, *, confirmed: bool = False
) -> AcceleratorFault:
    return AcceleratorFault(**asdict(of), condition=condition, check=check, confirmed=confirmed)


def _codes(conditions: Iterable[Condition]) -> set[str]:
    return {each.code for each in conditions}
