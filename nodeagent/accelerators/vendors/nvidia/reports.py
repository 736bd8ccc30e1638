"""Picks the driver's reports of failure out of the kernel's messages."""

import re
from collections.abc import Sequence

from nodeagent.accelerators.vendor import VendorReport
from nodeagent.accelerators.vendors.nvidia import xids
from nodeagent.accelerators.vendors.nvidia.checks import sxid
from nodeagent.settings.accelerators import AcceleratorSettings, pci_address

XID = re.compile(r"NVRM: Xid \((?:PCI:)?([0-9a-fA-F:.]+)[^)]*\): (\d{1,9})\b(.*)")
# This can come with no Xid, and as three lines in one record or in several.
OFF_THE_BUS = re.compile(
    r"NVRM: (?:The NVIDIA GPU|GPU at|GPU) (?:PCI:)?([0-9a-fA-F:.]+[0-9a-fA-F])"
    r"(?:(?!NVRM: (?:The NVIDIA GPU|GPU|Xid) ).)*fallen off the bus(?!.*fallen off the bus)"
)


def read_message(recent: Sequence[str], settings: AcceleratorSettings) -> VendorReport | None:
    message = recent[-1]
    if not message.startswith("NVRM: "):
        return sxid.read_message(message)
    if found := XID.match(message):
        xid, details = int(found[2]), found[3]
    elif "fallen off the bus" in message and (found := OFF_THE_BUS.search(" ".join(recent))):
        xid, details = xids.OFF_THE_BUS, ""
    else:
        return None
    address = pci_address(found[1])
    return xids.report(address, xid, details, settings) if address else None
