"""What the PCI bus alone says about an accelerator, whoever made it."""

import re

from nodeagent.hardware import pci
from nodeagent.hardware.container import in_container
from nodeagent.hardware.locality import locality
from nodeagent.hardware.source import Source
from nodeagent.model.accelerator import Accelerator
from nodeagent.model.condition import Condition, Health

GUEST_DRIVERS = re.compile(r".*vfio.*|pci-stub|pciback")

RESET = "Reset the device or reboot. If the fault returns, have the device replaced."
LOST = Condition("lost", "it has fallen off the bus", Health.UNHEALTHY, remedy=RESET)
GIVE_ACCESS = "Give this user, unit or container access to the device files."
NO_PERMISSION = Condition(
    "no_permission", "this process may not open it", Health.UNAVAILABLE, remedy=GIVE_ACCESS
)
NO_DEVICE_FILE = Condition(
    "no_device_file",
    "its device file is not in this container",
    Health.UNAVAILABLE,
    remedy=GIVE_ACCESS,
)
NOT_CHECKED = Condition(
    "not_checked", "bound to its driver, which reports no health", Health.UNKNOWN
)
NOT_SEEN = Condition(
    "not_seen_by_driver", "on the PCI bus, but its driver omits it", Health.UNHEALTHY, remedy=RESET
)


def binding_conditions(bound_to: str | None, *wanted: str) -> list[Condition]:
    """Why a device with this driver cannot be used here. With none wanted, any will do."""
    if bound_to is None:
        return [
            Condition(
                "no_driver",
                "no driver is bound to it",
                Health.UNAVAILABLE,
                remedy="Install and load the vendor's driver. The kernel log says why one failed.",
            )
        ]
    if bound_to in wanted:
        return []
    if GUEST_DRIVERS.fullmatch(bound_to):
        return [
            Condition(
                "reserved",
                f"reserved for a guest by {bound_to}",
                Health.UNAVAILABLE,
                remedy="Bind it to the vendor's driver, if jobs on this host should have it.",
            )
        ]
    if wanted:
        message = f"bound to {bound_to}, not to {' or '.join(wanted)}"
        return [
            Condition(
                "wrong_driver",
                message,
                Health.UNAVAILABLE,
                remedy="Blacklist that driver, install the vendor's, and reboot.",
            )
        ]
    return []


def accelerator(
    source: Source, function: pci.Function, device_type: str, vendor: str, model: str | None = None
) -> Accelerator:
    near = locality(function.path, source)
    return Accelerator(
        type=device_type,
        vendor=vendor,
        model=model,
        pci_address=function.address,
        pci_id=function.pci_id,
        numa_node=near.numa_node,
        cpus=near.cpus,
        driver=pci.driver(source, function),
    )


def if_given(source: Source, device: Accelerator) -> Accelerator:
    """A container sees every device on the bus, and can open only those that it was given."""
    missing = {source.access(file) for file in device.device_files} == {"missing"}
    return device.with_conditions([NO_DEVICE_FILE]) if missing and in_container(source) else device
