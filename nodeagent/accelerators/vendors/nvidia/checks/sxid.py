"""Errors of an NVSwitch. Every GPU's traffic crosses every switch, so the fault is the node's."""

import re
from collections.abc import Iterator

from nodeagent.accelerators.memory import Memory, NodeFault
from nodeagent.model.condition import Condition, Health
from nodeagent.settings.accelerators import pci_address

SXID = re.compile(r"(?:nvidia-\S+: )?SXid \(PCI:([0-9a-fA-F:.]+)\): (\d{1,9}), (Fatal)?")
# By the Fabric Manager guide. The driver's message says whether any other one was fatal.
ALWAYS_FATAL = {10003, 12020, 22003, 22011, *range(23001, 23018)}
RESTART = "Reboot, or reset all GPUs and NVSwitches and restart nvidia-fabricmanager."


def read_message(message: str) -> NodeFault | None:
    found = SXID.match(message)
    if not found or not (switch := pci_address(found[1])):
        return None
    if not found[3] and int(found[2]) not in ALWAYS_FATAL:
        return None
    text = f"SXid {found[2]}: fatal error in an NVSwitch"
    return NodeFault(
        Condition(f"sxid_{found[2]}", text, Health.UNHEALTHY, switch, remedy=RESTART), "sxid"
    )


def check(memory: Memory) -> Iterator[Condition]:
    """A GPU behind a failed switch still works by itself."""
    if any(fault.check == "sxid" for fault in memory.node_faults):
        message = "an NVSwitch of this machine has failed"
        yield Condition("nvswitch_failed", message, Health.DEGRADED, remedy=RESTART)
