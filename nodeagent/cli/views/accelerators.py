"""The table of accelerators that several commands show."""

from collections import defaultdict

from rich.console import Group, RenderableType
from rich.text import Text

from nodeagent.accelerators.offer import Offer
from nodeagent.cli import output
from nodeagent.model.accelerator import Accelerator, Inventory
from nodeagent.model.condition import Health, worst

HEALTH_STYLES: dict[Health, str] = {
    Health.HEALTHY: "green",
    Health.UNKNOWN: "",
    Health.DEGRADED: "yellow",
    Health.UNAVAILABLE: "yellow",
    Health.UNHEALTHY: "bold red",
}
PARTITION_NOUNS = {"mig": "MIG instance", "partition": "partition", "core": "core"}


def accelerator_view(inventory: Inventory, offered: Offer | None = None) -> RenderableType:
    """A row for each accelerator and then what is amiss. With an offer, also the jobs' names."""
    if not inventory.accelerators:
        return output.styled("No accelerators.")
    names = _offered_names(offered) if offered else None
    rows = [
        (
            number,
            each.type if names is None else names.get(each.pci_address),
            describe_model(each),
            each.pci_address,
            output.size(each.memory_bytes),
            each.numa_node,
            health_text(each),
        )
        for number, each in enumerate(inventory.accelerators)
    ]
    headers = ("#", "Device" if offered else "Type", "Model", "PCI address", "Memory", "NUMA")
    table = output.table("Accelerators", (*headers, "Health"), rows)
    return Group(table, *_notes(inventory, offered))


def describe_model(accelerator: Accelerator) -> str:
    model = accelerator.model or f"{accelerator.vendor} {accelerator.pci_id or accelerator.type}"
    if not (parts := accelerator.partitions):
        return model
    return f"{model} ({output.count(len(parts), PARTITION_NOUNS[parts[0].kind])})"


def health_text(accelerator: Accelerator) -> Text:
    return output.styled(accelerator.health, HEALTH_STYLES[accelerator.health])


def _offered_names(offered: Offer) -> dict[str, str]:
    names: dict[str, str] = {}
    for device, unit in zip(offered.devices, offered.units, strict=True):
        first = names.get(unit.accelerator.pci_address, "").partition("-")[0]
        names[unit.accelerator.pci_address] = (
            f"{first}-{device.ordinal}" if first else f"{device.type}:{device.ordinal}"
        )
    return names


def _notes(inventory: Inventory, offered: Offer | None) -> list[Text]:
    """Each remark once, after the numbers of the accelerators that it is about."""
    numbers = defaultdict(list)
    for number, each in enumerate(inventory.accelerators):
        for reason in each.reasons:
            numbers[reason.message, HEALTH_STYLES[worst([reason])]].append(f"#{number}")
        if offered and each.pci_address in offered.withheld:
            numbers[offered.withheld[each.pci_address], "dim"].append(f"#{number}")
    for found in inventory.conditions:
        numbers[found.message, HEALTH_STYLES[worst([found])]].append(found.subject or "")
    return [
        output.styled(f"{', '.join(about)}: {message}", style)
        for (message, style), about in numbers.items()
    ]
