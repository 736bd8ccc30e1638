"""Made-up accelerators, and the member that advertises them, for the schedulers' tests."""

from nodeagent.accelerators.offer import offer
from nodeagent.health.evaluate import Observations, evaluate
from nodeagent.model.accelerator import Accelerator, Inventory
from nodeagent.model.condition import Condition
from nodeagent.model.device import Device
from nodeagent.model.node import Advertisement, Member
from nodeagent.schedulers.scheduler import NodeView
from nodeagent.settings.accelerators import AcceleratorSettings

FELL_OFF = Condition("xid_79", "fell off the bus", "unhealthy")


def gpu(number, **fields):
    usual = {
        "type": "GPU",
        "vendor": "nvidia",
        "model": "NVIDIA H100 80GB HBM3",
        "pci_address": f"0000:{number + 1:02x}:00.0",
        "memory_bytes": 80 * 2**30,
        "compute_capability": "9.0",
        "runtime_index": number,
        "device_files": (f"/dev/nvidia{number}",),
    }
    return Accelerator(**usual | fields)


def advertised(*accelerators, node="node-a", reasons=(), conditions=(), disks=(), **fields):
    """The facts of a member with these accelerators."""
    inventory = Inventory(accelerators)
    offered = offer(inventory, AcceleratorSettings(), {})
    judged = evaluate(Observations(inventory), offered, AcceleratorSettings()).conditions
    advertisement = Advertisement(
        devices=(Device("CPU", 0), *offered.devices),
        disks=disks,
        reasons=reasons,
        conditions=(*judged, *conditions),
    )
    member = Member(node, "worker", 3, "10.0.0.5:2222", advertisement, **fields)
    return NodeView(node, inventory, advertisement, member)
