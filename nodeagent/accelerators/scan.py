"""Takes the PCI census, has each vendor describe and check its share, and applies the memory."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from nodeagent.accelerators import faults, history
from nodeagent.accelerators.checks import pcie_errors, pcie_width
from nodeagent.accelerators.history import PastFault
from nodeagent.accelerators.memory import AcceleratorFault, Memory, MemoryFile
from nodeagent.accelerators.vendor import Context, Found, Vendor
from nodeagent.accelerators.vendors import VENDORS, by_id, wsl
from nodeagent.hardware import pci, pcie
from nodeagent.hardware.snapshot import Snapshot
from nodeagent.hardware.source import LiveSource, Source
from nodeagent.hardware.topology import AttachedSsd, survey
from nodeagent.model.accelerator import Accelerator, Inventory
from nodeagent.settings import Settings


def scan_accelerators(settings: Settings, source: Source | None = None) -> Inventory:
    """Changes nothing. What it learns is remembered only by `watch`."""
    source = source or LiveSource()
    memory = source.answer("memory", Memory, lambda root: MemoryFile(root).recall())
    # A snapshot of the first release has only the faults.
    memory = memory or Memory(
        faults=source.answer("faults", tuple[AcceleratorFault, ...], _nothing) or ()
    )
    context = Context(source, pci.census(source), settings.accelerators, memory)
    found = examine(context, settings)
    learnt = faults.learn(memory, found, {each.address for each in context.functions})
    return inventory(found, learnt, source, settings)


def examine(
    context: Context, settings: Settings, vendors: Sequence[Vendor] = VENDORS
) -> list[Found]:
    """Find every accelerator, and run the checks that are not turned off."""
    found = [each for vendor in vendors for each in vendor.find(context)]
    for find_among_the_rest in by_id.find_custom, wsl.find:
        claimed = {each.accelerator.pci_address for each in found}
        rest = [function for function in context.functions if function.address not in claimed]
        found += find_among_the_rest(context._replace(functions=rest))
    return [
        each._replace(
            accelerator=_named(context.source, each.accelerator),
            checks={
                check: list(results)
                for check, results in each.checks.items()
                if check not in settings.health.off
            },
        )
        for each in _with_pcie_checks(found, context)
    ]


def inventory(
    found: Sequence[Found], memory: Memory, source: Source, settings: Settings
) -> Inventory:
    devices = faults.judge(found, memory, settings.health)
    earlier = source.answer(
        "history", tuple[PastFault, ...], lambda root: history.recall(history.file(settings, root))
    )
    failures = history.extended(earlier or (), devices, memory.started or 0)
    judged = (
        each.with_conditions(
            settings.health.apply("recurring_faults", history.check(each, failures))
        )
        for each in sorted(devices, key=lambda each: pci.order(each.pci_address))
    )
    return Inventory(tuple(judged), faults.node_conditions(memory, settings.health))


def record(source: Source, ssds: tuple[AttachedSsd, ...], settings: Settings) -> Snapshot:
    """Read all that `scan` and `topology` need."""
    survey(source, scan_accelerators(settings, source), ssds)
    return Snapshot(source, ssds, settings.accelerators.types)


def replay(snapshot: Snapshot, settings: Settings) -> Inventory:
    types = snapshot.types | settings.accelerators.types
    with_types = replace(settings, accelerators=replace(settings.accelerators, types=types))
    return scan_accelerators(with_types, snapshot.source)


def _nothing(_root: str) -> tuple[()]:
    return ()


def _with_pcie_checks(found: Sequence[Found], context: Context) -> list[Found]:
    usable = [each.accelerator for each in found if each.accelerator.usable]
    widths = {each.pci_address: pcie.width(context.source, each.pci_address) for each in usable}
    widest = defaultdict[str | None, int](int)
    for device in usable:
        widest[device.pci_id] = max(widest[device.pci_id], widths[device.pci_address].current or 0)

    def checked(each: Found) -> Found:
        at, alike = each.accelerator.pci_address, widest[each.accelerator.pci_id]
        return each._replace(
            checks={
                **each.checks,
                "pcie_width": pcie_width.check(
                    widths[at], alike, context.marks(at), idle=pcie.is_idle(context.source, at)
                ),
                "pcie_errors": pcie_errors.check(context.source, at, context.marks(at)),
            }
        )

    return [checked(each) if each.accelerator.usable else each for each in found]


def _named(source: Source, accelerator: Accelerator) -> Accelerator:
    if accelerator.model:
        return accelerator
    name = source.product_name(f"{pci.DEVICES}/{accelerator.pci_address}")
    return replace(accelerator, model=name)
