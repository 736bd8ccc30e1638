"""The [accelerators] section."""

import re
from typing import Annotated

from msgspec import Meta, field

from nodeagent.settings.section import Clean, Seconds, Section

PCI_ADDRESS = re.compile(r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}):([0-9a-f]{2})(?:\.([0-7]))?", re.I)
PCI_ID = re.compile(r"(?:0x)?([0-9a-f]{4})\s*:\s*(?:0x)?([0-9a-f]{4})")


def pci_address(text: str) -> str | None:
    """An address as sysfs spells it, from the spelling of sysfs, NVML, lspci or the kernel log."""
    if not (match := PCI_ADDRESS.fullmatch(text.strip())):
        return None
    domain, bus, slot, function = (int(part, 16) for part in match.groups("0"))
    return f"{domain:04x}:{bus:02x}:{slot:02x}.{function}"


def selector(entry: int | str) -> str:
    """Tidy the name of an accelerator: its number in `scan`, its PCI address or its UUID."""
    text = str(entry).strip()
    if re.fullmatch(r"[0-9]{1,6}", text):
        return str(int(text))
    if re.fullmatch(r"(GPU|MIG)-[\w/-]+", text, re.I):
        return text[:4].upper() + text[4:]
    if address := pci_address(text):
        return address
    raise ValueError(
        f"{text!r:.80} is not a number from scan, a PCI address or a UUID (GPU-... or MIG-...)"
    )


def _selectors(entries: tuple[int | str, ...]) -> tuple[str, ...]:
    return tuple(map(selector, entries))


def _device_types(table: dict[str, str]) -> dict[str, str]:
    types: dict[str, str] = {}
    for key, value in table.items():
        if not (match := PCI_ID.fullmatch(key.strip().lower())):
            raise ValueError(f"{key!r:.80} is not a PCI id such as '1e52:401e' (see lspci -nn)")
        pci_id, name = ":".join(match.groups()), value.strip().upper()
        if not re.fullmatch(r"[A-Z][A-Z0-9_]{0,62}", name):
            raise ValueError("a device type is a letter, then letters, digits or underscores")
        if name == "CPU" or name.startswith("XLA_"):
            raise ValueError(f"the type {name} is TensorFlow's own")
        if types.setdefault(pci_id, name) != name:
            raise ValueError(f"{pci_id} is given two types")
    return types


class AcceleratorSettings(Section, frozen=True):
    expect: Annotated[int, Meta(ge=0, le=4096)] | None = None
    """With fewer working devices the node is not ready. Unset: any number will do. Example: 8"""
    select: Annotated[tuple[int | str, ...], Meta(max_length=4096), Clean(_selectors)] = ()
    """Advertise only these: numbers from `scan`, PCI addresses or UUIDs."""
    types: Annotated[dict[str, str], Clean(_device_types)] = field(default_factory=dict)
    """Device types of your own by PCI id, such as { "1e52:401e" = "NPU" }."""
    timeout: Seconds = 15
    """How long a scan waits for NVIDIA's driver."""
    ignore_xids: tuple[Annotated[int, Meta(ge=0)], ...] = (13, 31, 43, 45, 68)
    """The Xids that never count against a GPU."""
    nvml_events: bool = True
    """Listen for NVML's events. That keeps the GPUs open, which blocks a reset."""
