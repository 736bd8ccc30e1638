"""An accelerator that this machine had in an earlier boot, and that is not on its bus."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from nodeagent.accelerators.memory import KnownAccelerator
from nodeagent.model.accelerator import Inventory
from nodeagent.model.condition import Condition, Health


def follow(
    known: Sequence[KnownAccelerator], inventory: Inventory, on_bus: Collection[str]
) -> tuple[KnownAccelerator, ...]:
    """Return the accelerators to expect from now on.

    A cloud may give them other addresses at each start, so a newcomer stands in for one that is
    gone. If all are newcomers, the instance has been given other hardware on purpose.
    """
    here = {
        it.pci_address: KnownAccelerator.of(it)
        for it in inventory.accelerators
        if it.pci_address in on_bus
    }
    before = {it.pci_address: it for it in known}
    here |= {at: before[at] for at, it in here.items() if at in before and not it.uuid}
    uuids = {it.uuid for it in here.values()} - {None}
    if here and not any(it.uuid in uuids or _may_be(it, here.get(it.pci_address)) for it in known):
        return tuple(here.values())
    newcomers = Counter(it.vendor for at, it in here.items() if at not in before)
    gone = []
    for each in sorted(known, key=lambda it: it.uuid not in uuids):
        if each.pci_address not in here:
            newcomers[each.vendor] -= 1
            gone += [each] if newcomers[each.vendor] < 0 else []
    return tuple(sorted((*here.values(), *gone), key=lambda it: it.pci_address))


def judge(
    known: Sequence[KnownAccelerator], inventory: Inventory, on_bus: Collection[str]
) -> Iterator[Condition]:
    """One that was lost in this boot is still in the inventory, with a fault of its own."""
    listed = {each.pci_address for each in inventory.accelerators}
    for each in known:
        if each.pci_address not in on_bus and each.pci_address not in listed:
            yield Condition(
                "accelerator_missing",
                f"this machine had {each.model or 'an accelerator'} here, and it is gone",
                Health.UNHEALTHY,
                each.pci_address,
                remedy="Have it reseated or replaced. `nodeagent clear-faults` accepts the loss.",
            )


def _may_be(before: KnownAccelerator, now: KnownAccelerator | None) -> bool:
    return now is not None and not (before.uuid and now.uuid and before.uuid != now.uuid)
