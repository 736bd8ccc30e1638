"""Chooses the devices that a node advertises, numbers them, and makes the mask that fits."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct

from nodeagent.accelerators.units import Unit, units_of
from nodeagent.accelerators.vendor import Vendor
from nodeagent.accelerators.vendors import VENDORS
from nodeagent.model.accelerator import Accelerator, Inventory
from nodeagent.model.condition import Condition, Health
from nodeagent.model.device import Device, Link
from nodeagent.settings.accelerators import AcceleratorSettings

COMPARE = "Compare `nodeagent scan` with the [accelerators] settings."


class Offer(Struct, frozen=True):
    devices: tuple[Device, ...]
    units: tuple[Unit, ...]
    """What each of the devices is, in their order."""
    mask: dict[str, str]
    reasons: tuple[Condition, ...]
    """Why the choice that the settings make cannot be met."""
    withheld: dict[str, str]
    """Why a usable accelerator is left out, wholly or in part, by PCI address."""


def offer(inventory: Inventory, settings: AcceleratorSettings, environ: Mapping[str, str]) -> Offer:
    units = units_of(inventory)
    chosen: list[Unit] = []
    mask: dict[str, str] = {}
    withheld: dict[str, str] = {}
    reasons = list(_not_found(units, settings))
    taken: set[str] = set()
    for vendor, present in _by_vendor(units):
        # One that has failed keeps the type for its vendor, or jobs would meet another's devices.
        left = {unit.key: unit for unit in present if unit.accelerator.health != Health.UNAVAILABLE}
        for why, allowed in _rules(vendor, present, units, taken, settings, environ):
            if not (left := _narrow(left, allowed, why, withheld)):
                break
        taken |= {unit.accelerator.type for unit in left.values()}
        left = {key: unit for key, unit in left.items() if unit.accelerator.usable}
        if vendor and vendor.limit:
            why, allowed = vendor.limit(list(left.values()))
            left = _narrow(left, allowed, why, withheld)
        chosen += (own := list(left.values()))
        if vendor:
            mask |= vendor.mask(own, present)
            reasons += vendor.objections(own, present)

    numbered = list(_number(sorted(chosen, key=lambda unit: unit.number)))
    devices = tuple(device for device, _ in numbered)
    return Offer(devices, tuple(unit for _, unit in numbered), mask, tuple(reasons), withheld)


def _by_vendor(units: Sequence[Unit]) -> Iterator[tuple[Vendor | None, list[Unit]]]:
    """In order of preference. The types of `accelerators.types` come last, with no vendor."""
    groups = defaultdict(list)
    for unit in units:
        groups[unit.accelerator.vendor].append(unit)
    yield from ((each, groups.pop(each.name)) for each in VENDORS if each.name in groups)
    yield from ((None, group) for group in groups.values())


def _rules(
    vendor: Vendor | None,
    present: Sequence[Unit],
    everything: Sequence[Unit],
    taken: set[str],
    settings: AcceleratorSettings,
    environ: Mapping[str, str],
) -> Iterator[tuple[str, list[Unit]]]:
    """Each limit on a vendor's units: how to explain it, and the units that it allows."""
    free = [unit for unit in present if unit.accelerator.type not in taken]
    yield "another vendor's devices have this type", free
    if settings.select:
        picked = [unit for unit in present if any(unit.is_named(str(s)) for s in settings.select)]
        yield "not in accelerators.select", picked
    elif any(it.accelerator.type == "GPU" and not it.accelerator.integrated for it in everything):
        cards = [unit for unit in present if not unit.accelerator.integrated]
        yield "an integrated GPU is left out beside a card", cards
    for variable, visible in vendor.filters(present, environ) if vendor else ():
        yield f"hidden by {variable}", visible


def _narrow(
    left: Mapping[tuple[int, int | None], Unit],
    allowed: Iterable[Unit],
    why: str,
    withheld: dict[str, str],
) -> dict[tuple[int, int | None], Unit]:
    keys = {unit.key for unit in allowed}
    for key in left.keys() - keys:
        if (accelerator := left[key].accelerator).usable:
            withheld.setdefault(accelerator.pci_address, why)
    return {key: unit for key, unit in left.items() if key in keys}


def _number(chosen: Sequence[Unit]) -> Iterator[tuple[Device, Unit]]:
    by_type = defaultdict(list)
    for unit in chosen:
        by_type[unit.accelerator.type].append(unit)
    for units in by_type.values():
        yield from ((_device(unit, ordinal, units), unit) for ordinal, unit in enumerate(units))


def _device(unit: Unit, ordinal: int, peers: Sequence[Unit]) -> Device:
    whole = unit.accelerator
    return Device(
        type=whole.type,
        ordinal=ordinal,
        vendor=whole.vendor,
        model=unit.itself.model or whole.model,
        uuid=unit.itself.uuid,
        pci_address=whole.pci_address,
        numa_node=whole.numa_node,
        memory_bytes=unit.itself.memory_bytes,
        compute_capability=whole.compute_capability,
        health=whole.health,
        links=() if unit.is_mig else tuple(_links(whole, peers)),
        # An XGMI hive ends at its machine, so it says nothing about other nodes.
        fabric=whole.fabric if whole.vendor == "nvidia" else None,
    )


def _links(accelerator: Accelerator, peers: Sequence[Unit]) -> Iterator[Link]:
    direct = {link.pci_address: link for link in accelerator.links if link.to == "accelerator"}
    switched = _switch_links(accelerator)
    for ordinal, (_, peer, _) in enumerate(peers if accelerator.links else ()):
        if link := direct.get(peer.pci_address):
            yield Link(ordinal, link.type, link.count)
        elif peer is not accelerator and (count := min(switched, _switch_links(peer))):
            yield Link(ordinal, "NVLink", count)


def _switch_links(accelerator: Accelerator) -> int:
    return sum(link.count for link in accelerator.links if link.to == "switch")


def _not_found(units: Sequence[Unit], settings: AcceleratorSettings) -> Iterator[Condition]:
    for selector in map(str, settings.select):
        if not any(unit.is_named(selector) for unit in units):
            message = f"accelerators.select names {selector}, which is not on this machine"
            yield Condition("accelerator_not_found", message, remedy=COMPARE)
