"""The census of PCI functions, which every vendor's file picks from."""

import re
from typing import NamedTuple

from nodeagent.accelerators.inventory import Accelerator, Finding
from nodeagent.accelerators.locality import locality
from nodeagent.accelerators.source import Source
from nodeagent.settings.accelerators import pci_address

DEVICES = "/sys/bus/pci/devices"
MODALIAS = re.compile(r"pci:v0000(\w{4})d0000(\w{4})sv\w{8}sd\w{8}bc(\w\w)sc(\w\w)")
GUEST_DRIVERS = re.compile(r".*vfio.*|pci-stub|pciback")

NOT_CHECKED = Finding("unknown", "not_checked", "bound to its driver, which reports no health")
NOT_SEEN = Finding("unhealthy", "not_seen_by_driver", "on the PCI bus, but its driver omits it")


class Function(NamedTuple):
    """Ids are four hexadecimal digits in lower case, as `lspci -nn` prints them."""

    address: str
    vendor: str | None
    device: str | None
    pci_class: str | None

    @property
    def path(self) -> str:
        return f"{DEVICES}/{self.address}"

    @property
    def pci_id(self) -> str | None:
        return f"{self.vendor}:{self.device}" if self.vendor and self.device else None


def census(source: Source) -> list[Function]:
    """Every function, in PCI order."""
    # libudev's enumeration would skip a function that has no uevent file, as in captured trees.
    addresses = [name for name in source.names(DEVICES) if pci_address(name) == name]
    return [_identify(source, address) for address in sorted(addresses, key=order)]


def order(address: str) -> tuple[int, str]:
    """The key for PCI order. Only the domain varies in length."""
    return len(address), address


def slot(address: str) -> str:
    """An address without its function."""
    return address.partition(".")[0]


def read_id(source: Source, path: str) -> str | None:
    text = source.matching(path, r"0x[0-9a-fA-F]{4}([0-9a-fA-F]{2})?")
    return text[2:6].lower() if text else None


def driver(source: Source, function: Function) -> str | None:
    return source.link_name(f"{function.path}/driver")


def is_virtual(source: Source, function: Function) -> bool:
    """Whether this is an SR-IOV slice of a card that is itself in the census."""
    return source.link_name(f"{function.path}/physfn") is not None


def binding_findings(bound_to: str | None, *wanted: str) -> list[Finding]:
    """Why a device with this driver cannot be used here. With none wanted, any will do."""
    if bound_to is None:
        return [Finding("unavailable", "no_driver", "no driver is bound to it")]
    if bound_to in wanted:
        return []
    if GUEST_DRIVERS.fullmatch(bound_to):
        return [Finding("unavailable", "reserved", f"reserved for a guest by {bound_to}")]
    if wanted:
        message = f"bound to {bound_to}, not to {' or '.join(wanted)}"
        return [Finding("unavailable", "wrong_driver", message)]
    return []


def accelerator(
    source: Source, function: Function, device_type: str, vendor: str, model: str | None = None
) -> Accelerator:
    """What the bus alone says about an accelerator."""
    near = locality(function.path, source)
    return Accelerator(
        type=device_type,
        vendor=vendor,
        model=model,
        pci_address=function.address,
        pci_id=function.pci_id,
        numa_node=near.numa_node,
        cpus=near.cpus,
        driver=driver(source, function),
    )


def _identify(source: Source, address: str) -> Function:
    path = f"{DEVICES}/{address}"
    ids = [read_id(source, f"{path}/{name}") for name in ("vendor", "device", "class")]
    if not all(ids) and (alias := MODALIAS.match((source.text(f"{path}/modalias") or "").lower())):
        ids = [ids[0] or alias[1], ids[1] or alias[2], ids[2] or alias[3] + alias[4]]
    return Function(address, *ids)
