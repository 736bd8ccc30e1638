"""The state of the PCI Express links that lead to a function."""

import re
from typing import Literal, NamedTuple

from nodeagent.hardware import pci
from nodeagent.hardware.locality import FUNCTION
from nodeagent.hardware.source import Source

# A link that is down reads as 0, and a device that is gone as all ones.
WIDTHS = (1, 2, 4, 8, 12, 16, 32)


class Width(NamedTuple):
    """In lanes, of the narrowest link between a function and the CPU."""

    current: int | None
    possible: int | None


def path_to(source: Source, address: str) -> list[str]:
    """A function, and then each bridge above it."""
    parts = source.real_path(f"{pci.DEVICES}/{address}").split("/")
    return list(filter(FUNCTION.fullmatch, reversed(parts)))


def width(source: Source, address: str) -> Width:
    path = path_to(source, address)

    def narrowest(file: str) -> int | None:
        found = (source.number(f"{pci.DEVICES}/{each}/{file}") for each in path)
        return min((lanes for lanes in found if lanes and lanes in WIDTHS), default=None)

    return Width(narrowest("current_link_width"), narrowest("max_link_width"))


def errors(source: Source, address: str, kind: Literal["fatal", "nonfatal"]) -> int | None:
    """What Advanced Error Reporting has counted since the function was found."""
    text = source.text(f"{pci.DEVICES}/{address}/aer_dev_{kind}") or ""
    total = re.search(r"^TOTAL_ERR_\w+ (\d{1,20})$", text, re.MULTILINE | re.ASCII)
    return int(total[1]) if total else None


def is_idle(source: Source, address: str) -> bool:
    """Whether the link has dropped to the first generation's speed, as it does to save power."""
    return (source.text(f"{pci.DEVICES}/{address}/current_link_speed") or "").startswith("2.5 ")
