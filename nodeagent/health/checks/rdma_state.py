"""An RDMA port that was up, and no longer is. One that was never up may have no cable."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from msgspec.structs import replace

from nodeagent.hardware import pci
from nodeagent.hardware.source import Source
from nodeagent.health.checks.baselines import MINUTE, KnownPort, LinkState
from nodeagent.health.checks.port_reader import PortReading
from nodeagent.model.condition import Condition, Health

SHARED_AMONG_NAMESPACES = "/sys/module/ib_core/parameters/netns_mode"
SECONDS_TO_START = MINUTE
IF_UNUSED = "If the port is not needed, `nodeagent clear-faults` forgets it."

DOWN = Condition(
    "port_down",
    "the link was up, and is down",
    Health.UNHEALTHY,
    remedy=f"Check its cable and its port on the switch. {IF_UNUSED}",
)
GONE = Condition(
    "port_missing",
    "the port was up, and has vanished",
    Health.UNHEALTHY,
    remedy=f"Look for its adapter in the kernel log, and reboot. {IF_UNUSED}",
)
OFF = Condition(
    "port_off",
    "its network interface was switched off, or has moved into a pod",
    Health.DEGRADED,
    remedy=f"Switch it on with `ip link set`. {IF_UNUSED}",
)
STARTING = Condition(
    "port_not_active",
    "the link is not active yet; on InfiniBand, a subnet manager must make it so",
    Health.DEGRADED,
    remedy="If that lasts, check the subnet manager with `sminfo`.",
)


def follow(
    known: Mapping[str, KnownPort], links: Mapping[str, PortReading], source: Source, now: float
) -> dict[str, KnownPort]:
    """A port whose state cannot be read stays as it was."""
    ports = {
        key: port if port.state == "gone" else replace(port, state="gone", changed_at=now)
        for key, port in known.items()
        if key not in links and not _was_handed_over(port, links, source)
    }
    for key, link in links.items():
        if port := known.get(key):
            if (state := _next_state(port, link)) != port.state:
                port = replace(port, state=state, changed_at=now)
            ports[key] = replace(port, name=link.port.name)
        elif link.state == "up":
            ports[key] = KnownPort(
                *(link.port.name, link.pci_address, link.model, "up", now),
                ethernet=link.port.type == "Ethernet",
                has_interface=bool(link.interface),
                for_management=link.for_management,
            )
    return ports


def still_awaited(
    awaited: Mapping[str, KnownPort],
    newly_up: Mapping[str, KnownPort],
    links: Mapping[str, PortReading],
    source: Source,
) -> dict[str, KnownPort]:
    """The ports of earlier boots that are not up. A new one of its model stands in for one."""
    stand_ins = Counter(port.model for key, port in newly_up.items() if key not in awaited)
    left = {}
    for key, port in awaited.items():
        if key not in newly_up and (key in links or not _was_handed_over(port, links, source)):
            stand_ins[port.model] -= 1
            if stand_ins[port.model] < 0:
                state = (
                    _next_state(replace(port, state="down"), links[key]) if key in links else "gone"
                )
                left[key] = replace(port, state=state, changed_at=0)
    return left


def is_needed(port: KnownPort, ports: Collection[KnownPort]) -> bool:
    """Jobs use InfiniBand or EFA where there is any, and otherwise the fastest Ethernet."""
    if not port.ethernet:
        return True
    better = (
        not it.ethernet or (it.best_gbps or 0) > (port.best_gbps or 0)
        for it in ports
        if it.model != port.model
    )
    return not port.for_management and not any(better)


def _next_state(port: KnownPort, link: PortReading) -> LinkState:
    if link.state == "down" and port.has_interface and not link.interface:
        return "off"  # It has moved into a pod.
    # An interface that is switched on again takes a moment to find its link.
    training = link.state == "down" and port.ethernet and port.state in ("off", "starting")
    return "starting" if training else link.state or port.state


def judge(port: KnownPort, now: float) -> Iterator[Condition]:
    if found := {"down": DOWN, "gone": GONE, "off": OFF, "starting": STARTING}.get(port.state):
        stuck = port.state == "starting" and now - port.changed_at > SECONDS_TO_START
        yield replace(found, subject=port.name, health=Health.UNHEALTHY if stuck else found.health)


def _was_handed_over(port: KnownPort, links: Mapping[str, PortReading], source: Source) -> bool:
    """A working port also vanishes when it joins a bond, or moves to a pod's network namespace."""
    if not (address := port.pci_address):
        return False
    bonded = any(
        "_bond" in link.port.device and pci.slot(link.pci_address or "") == pci.slot(address)
        for link in links.values()
    )
    registered = "infiniband" in source.names(f"{pci.DEVICES}/{address}")
    return bonded or (registered and source.text(SHARED_AMONG_NAMESPACES) == "N")
