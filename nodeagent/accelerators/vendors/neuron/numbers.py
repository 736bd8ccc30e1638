"""Which /dev/neuronN is at which PCI address. sysfs does not say, and it is not PCI order."""

import contextlib
import fcntl
import os
import re
import struct
from collections.abc import Sequence
from pathlib import Path

from nodeagent.accelerators.checks.results import Mark
from nodeagent.accelerators.vendor import Context, DeviceMark
from nodeagent.model.accelerator import Accelerator

# NEURON_IOCTL_DEVICE_BDF_EXT: _IOR('N', 106, a pointer). It takes an index that counts from the
# opened device, and gives the domain, bus, slot and function.
GET_ADDRESS = 0x80084E6A
ADDRESS = struct.Struct("IIIBB2x")
ANNOUNCEMENT = re.compile(r"\*\* BDF: ([0-9a-f]{2}:[0-9a-f]{2}\.[0-7]) => nd\[(\d{1,4})\]")
MARK = "Neuron number"


def of(context: Context, devices: Sequence[Accelerator]) -> dict[str, int]:
    """By PCI address: as the driver answers, or else as it logged when it was loaded."""
    if not devices:
        return {}
    # The driver counts these as it probes them.
    in_order = len(devices) == 1 or devices[0].model == "Inferentia"
    numbers = {}
    for device in devices:
        at = device.pci_address
        number = context.marks(at).get(MARK, device.runtime_index if in_order else None)
        if number is not None:
            numbers[at] = number
    return numbers | (context.source.answer("neuron", dict[str, int], _ask_driver) or {})


def read_message(message: str) -> DeviceMark | None:
    found = ANNOUNCEMENT.search(message)
    return DeviceMark(f"0000:{found[1]}", Mark(MARK, int(found[2]))) if found else None


def _ask_driver(root: str) -> dict[str, int]:
    numbers = {}
    for file in Path(f"{root}/dev").glob("neuron[0-9]*"):
        with contextlib.suppress(OSError, ValueError):
            # Opened only for writing, it claims no core and waits for no reset.
            descriptor = os.open(file, os.O_WRONLY | os.O_NONBLOCK)
            try:
                answer = fcntl.ioctl(descriptor, GET_ADDRESS, bytes(ADDRESS.size))
            finally:
                os.close(descriptor)
            _, domain, bus, slot, function = ADDRESS.unpack(answer)
            address = f"{domain:04x}:{bus:02x}:{slot:02x}.{function}"
            numbers[address] = int(file.name.removeprefix("neuron"))
    return numbers
