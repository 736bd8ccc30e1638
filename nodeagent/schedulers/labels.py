"""Describes a node in Kubernetes labels, which the nfd and kubernetes publishers both send."""

import re
from collections.abc import Iterator, Sequence

from nodeagent.model.device import Device
from nodeagent.schedulers.scheduler import NodeView
from nodeagent.tf import xla

MAX_LABEL_LENGTH = 63
MAX_TYPE_LENGTH = MAX_LABEL_LENGTH - len(".compute-capability")
MIB = 2**20


def label_value(text: object, limit: int = MAX_LABEL_LENGTH) -> str:
    """The nearest valid label: `NVIDIA H100 (80GB)` becomes `NVIDIA-H100-80GB`."""
    dashed = re.sub(r"[^A-Za-z0-9._]+", "-", str(text))
    return dashed.lstrip("-._")[:limit].rstrip("-._")


def accelerators_by_type(node: NodeView) -> dict[str, list[Device]]:
    """The advertised accelerators under names such as `gpu`. A type that has all failed stays."""
    installed = node.inventory.accelerators
    groups: dict[str, list[Device]] = {_type_name(each.type): [] for each in installed}
    for device in node.advertisement.devices:
        if device.type != "CPU" and device.type not in xla.DEVICE_TYPES:
            groups.setdefault(_type_name(device.type), []).append(device)
    return groups


def node_labels(node: NodeView, cluster: str, domain: str) -> dict[str, str]:
    facts: dict[str, object] = {
        "cluster": cluster,
        **({"job": node.member.job, "task": node.member.task} if node.member else {}),
        "ready": "true" if node.ready else "false",
        "health": node.fitness.health,
        "ssd.count": sum(disk.state == "ready" for disk in node.advertisement.disks),
    }
    for name, devices in accelerators_by_type(node).items():
        facts |= {f"{name}.{fact}": value for fact, value in _device_facts(devices)}
    return {f"{domain}/{name}": label_value(value) for name, value in facts.items()}


def _type_name(device_type: str) -> str:
    return label_value(device_type.lower(), MAX_TYPE_LENGTH)


def _device_facts(devices: Sequence[Device]) -> Iterator[tuple[str, object]]:
    """What holds for every one of the devices. What is unknown of any is left out."""
    yield "count", len(devices)
    for fact, values in {
        "vendor": {device.vendor for device in devices},
        "model": {device.model for device in devices},
        "compute-capability": {device.compute_capability for device in devices},
    }.items():
        if values and None not in values:
            yield fact, values.pop() if len(values) == 1 else "mixed"
    if least_memory := min((device.memory_bytes or 0 for device in devices), default=0):
        yield "memory-mib", least_memory // MIB
