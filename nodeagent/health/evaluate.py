"""The one place that compares what the settings want of a node with what was observed."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from nodeagent.accelerators.offer import COMPARE, Offer
from nodeagent.accelerators.units import units_of
from nodeagent.disks.status import Storage
from nodeagent.model.accelerator import Inventory
from nodeagent.model.condition import Condition, Health
from nodeagent.model.fitness import CHECK_PENDING, Fitness
from nodeagent.settings.accelerators import AcceleratorSettings

# True of an accelerator by someone's choice, and so no problem of its node.
DELIBERATE = {"excluded", "no_device_file", "not_checked", "reserved"}
MOST_CAUSES_NAMED = 3
# With these, an accelerator's UUID and partitions may be unknown, so it only seems to be missing.
UNANSWERED = {"nvml_failed", "nvml_timeout"}
# The part that gives `checked`. It bears on health alone, so that a new check stops no `wait`.
CHECKS = "checks"
UNREADABLE_RESULTS = "checks_unknown", "results"
MOST_CONDITIONS = 64
LONGEST_MESSAGE = 1000


class Observations(Struct, frozen=True):
    inventory: Inventory = Inventory()
    storage: Storage = Storage()
    failures: Mapping[str, str] = {}
    """Why the last look at a part of the machine failed. What is known of that part is old."""
    location: str | None = None
    checked: tuple[Condition, ...] = ()
    """What the checks of ports, SSDs and memory found, and the operator's own."""
    notices: tuple[Condition, ...] = ()
    """What the daemon could not do, such as cordon the node or load new settings."""
    facts: Mapping[str, str] = {}


def evaluate(observed: Observations, offered: Offer, wanted: AcceleratorSettings) -> Fitness:
    """A node that lacks something wanted is not ready. One with any fault is not healthy."""
    too_few = _too_few(observed.inventory, offered, wanted.expect)
    unobserved = [_not_observed(part, why) for part, why in observed.failures.items()]
    counted = _are_counted(observed)
    lacking = [
        *_of_storage(observed.storage),
        *(_judged(each, "accelerators", matters=counted) for each in (*too_few, *offered.reasons)),
        *(each for each in unobserved if each.subject != CHECKS),
    ]
    conditions = [*_of_accelerators(observed.inventory, wanted), *lacking, *observed.checked]
    conditions += (*observed.notices, *(each for each in unobserved if each.subject == CHECKS))
    # Results that cannot be read may be those of a check that has failed.
    lacking += (
        it
        for it in observed.checked
        if it.code == CHECK_PENDING or (it.code, it.subject) == UNREADABLE_RESULTS
    )
    reasons = (Condition(each.code, each.message) for each in _bounded(lacking))
    return Fitness(_bounded(conditions), tuple(reasons))


def _bounded(conditions: Iterable[Condition]) -> tuple[Condition, ...]:
    """The worst first, and few and short enough for any record."""
    distinct = Fitness(tuple({(it.code, it.subject, it.message): it for it in conditions}.values()))
    ordered = list(
        dict.fromkeys((*distinct.fatal, *distinct.faults, *distinct.pending, *distinct.conditions))
    )
    if len(ordered) > MOST_CONDITIONS:
        more = len(ordered) - MOST_CONDITIONS + 1
        message, remedy = (
            f"there are {more} more, none worse than these",
            "`nodeagent scan` has those of the accelerators.",
        )
        ordered[-more:] = [
            Condition("more_conditions", message, Health.DEGRADED, "node", remedy=remedy)
        ]
    return tuple(replace(it, message=it.message[:LONGEST_MESSAGE]) for it in ordered)


def _judged(found: Condition, subject: str, *, matters: bool = True) -> Condition:
    """Only evidence of a fault makes a node unhealthy. What is unknown or out of reach degrades."""
    fault = matters and found.health in (None, Health.UNHEALTHY)
    health = Health.UNHEALTHY if fault else Health.DEGRADED
    return replace(found, health=health, subject=found.subject or subject)


def _of_storage(storage: Storage) -> Iterator[Condition]:
    """A `mount-ssds` that fails beside a job takes nothing from that job."""
    for found in storage.reasons:
        harmless = found.code == "disks_unknown" or (found.code == "disks_failed" and storage.disks)
        yield _judged(found, "disks", matters=not harmless)


def _are_counted(observed: Observations) -> bool:
    codes = {found.code for each in observed.inventory.accelerators for found in each.reasons}
    return "accelerators" not in observed.failures and not codes & UNANSWERED


def _of_accelerators(inventory: Inventory, wanted: AcceleratorSettings) -> Iterator[Condition]:
    """Leaving a failed accelerator out of `select` lets its node carry on with the others."""
    selected = {
        unit.accelerator.pci_address
        for unit in units_of(inventory)
        if not wanted.select or any(unit.is_named(str(name)) for name in wanted.select)
    }
    for each in inventory.accelerators:
        for found in each.reasons:
            if found.code not in DELIBERATE:
                yield _judged(found, each.pci_address, matters=each.pci_address in selected)
    yield from (_judged(found, "accelerators") for found in inventory.conditions)


def _too_few(inventory: Inventory, offered: Offer, expect: int | None) -> Iterator[Condition]:
    unusable = [each for each in inventory.accelerators if not each.usable]
    named = unusable[:MOST_CAUSES_NAMED]
    causes = "".join(f"; {each.pci_address}: {each.reasons[0].message}" for each in named)
    if expect is not None:
        if len(offered.devices) < expect:
            message = f"{len(offered.devices)} of {expect} expected accelerators are advertised"
            yield Condition("too_few_accelerators", message + causes, remedy=COMPARE)
    elif not offered.devices and any(each.health == Health.UNHEALTHY for each in unusable):
        message = "no accelerator is usable"
        yield Condition("no_usable_accelerator", message + causes, remedy=COMPARE)


def _not_observed(part: str, why: str) -> Condition:
    remedy = "`journalctl -u nodeagent` has the details. The daemon keeps trying."
    return Condition(
        "not_observed", f"cannot check the {part}: {why}", Health.DEGRADED, part, remedy=remedy
    )
