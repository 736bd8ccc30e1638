"""A machine as a tree for each NUMA node."""

from collections.abc import Iterator

from rich.text import Text
from rich.tree import Tree

from nodeagent.cli import output
from nodeagent.cli.views.accelerators import describe_model, health_text
from nodeagent.hardware.topology import NetworkPort, PlacedSsd, Topology
from nodeagent.model.accelerator import Accelerator

LINK_ENDS = {"switch": "NVSwitch", "cpu": "CPU"}
PLACES = {
    "PCI switch": "same PCI switch",
    "host bridge": "same host bridge",
    "NUMA node": "same NUMA node",
    "machine": "not known to be close",
}


def topology_trees(found: Topology) -> list[Tree]:
    devices: list[Accelerator | PlacedSsd | NetworkPort]
    devices = [*found.accelerators, *found.ssds, *found.rdma_ports]
    trees = {}
    for node in sorted({each.numa_node for each in devices}, key=lambda node: (node is None, node)):
        cpus = {each.cpus for each in devices if each.numa_node == node} - {None}
        title = output.styled("NUMA node unknown" if node is None else f"NUMA node {node}", "bold")
        trees[node] = Tree(_label(title, f"CPUs {cpus.pop()}" if len(cpus) == 1 else None))

    numbers = {each.pci_address: number for number, each in enumerate(found.accelerators)}
    for each in found.accelerators:
        name = f"#{numbers[each.pci_address]} {each.type}"
        label = _label(name, describe_model(each), each.pci_address, health_text(each))
        branch = trees[each.numa_node].add(label)
        for line in (*_links(each, numbers), *_neighbours(each, found)):
            branch.add(output.styled(line, "dim"))
    for ssd in found.ssds:
        size = output.size(ssd.size_bytes)
        trees[ssd.numa_node].add(_label(ssd.name, ssd.device, size, ssd.pci_address))
    for port in found.rdma_ports:
        label = _label(port.name, port.type, port.rate, port.pci_address, _state(port))
        trees[port.numa_node].add(label)
    return list(trees.values())


def _label(*parts: Text | str | None) -> Text:
    known = (part if isinstance(part, Text) else output.styled(part) for part in parts if part)
    return Text("  ").join(known)


def _state(port: NetworkPort) -> Text:
    if port.state == "ACTIVE":
        return output.styled("active", "green")
    detail = f" ({port.physical_state})" if port.physical_state else ""
    return output.styled((port.state or "unknown").lower() + detail, "yellow")


def _links(accelerator: Accelerator, numbers: dict[str, int]) -> Iterator[str]:
    ends = []
    for link in accelerator.links:
        number = numbers.get(link.pci_address or "")
        end = LINK_ENDS.get(link.to, link.pci_address) if number is None else f"#{number}"
        ends.append(f"{end} x{link.count}" if link.count > 1 else f"{end}")
    if ends:
        yield f"{accelerator.links[0].type}: {', '.join(ends)}"


def _neighbours(accelerator: Accelerator, found: Topology) -> Iterator[str]:
    near = found.nearest[accelerator.pci_address]
    for noun, nearest in ("SSDs", near.ssds), ("ports", near.rdma_ports):
        if nearest:
            yield f"nearest {noun}: {', '.join(nearest.names)} ({PLACES[nearest.via]})"
