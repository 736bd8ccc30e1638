"""Picks the NVIDIA driver's reports of failure out of the records of /dev/kmsg."""

import re
from collections import deque
from typing import NamedTuple

from nodeagent.accelerators.vendors.nvidia_health import XID_LOST
from nodeagent.settings.accelerators import pci_address

RECORD = re.compile(r"\d+,(?P<sequence>\d{1,20}),[^;]*;\s*(?P<message>NVRM: .*)")
XID = re.compile(r"NVRM: Xid \((?:PCI:)?([0-9a-fA-F:.]+)[^)]*\): (\d{1,9})\b")
# This can come with no Xid, and as three lines in one record or in several.
OFF_THE_BUS = re.compile(
    r"NVRM: (?:The NVIDIA GPU|GPU at|GPU) (?:PCI:)?([0-9a-fA-F:.]+[0-9a-fA-F])"
    r"(?:(?!NVRM: (?:The NVIDIA GPU|GPU|Xid) ).)*fallen off the bus"
)


class Alarm(NamedTuple):
    pci_address: str
    xid: int
    sequence: int


class Parser:
    def __init__(self) -> None:
        self._recent: deque[str] = deque(maxlen=3)

    def feed(self, line: str) -> Alarm | None:
        if not (record := RECORD.match(line)):
            return None
        self._recent.append(record["message"])
        if found := XID.match(record["message"]):
            xid = int(found[2])
        elif found := OFF_THE_BUS.search(" ".join(self._recent)):
            xid = XID_LOST
        else:
            return None
        self._recent.clear()
        address = pci_address(found[1])
        return Alarm(address, xid, int(record["sequence"])) if address else None
