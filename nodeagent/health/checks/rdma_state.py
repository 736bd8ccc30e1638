"""An RDMA port that was up, and no longer is. One that was never up may have no cable."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from nodeagent.hardware import pci
from nodeagent.hardware.source import Source
from nodeagent.health.checks.baselines import MINUTE, KnownPort
from nodeagent.health.checks.port_reader import Link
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
    "its network interface was switched off",
    Health.DEGRADED,
    remedy=f"Switch it on with `ip link set`. {IF_UNUSED}",
)
STARTING = Condition(
    "port_not_active",
    "the link is up, but no subnet manager has made it active",
    Health.DEGRADED,
    remedy="If that lasts, check the subnet manager with `sminfo`.",
)


def follow(
    known: Mapping[str, KnownPort], links: Mapping[str, Link], source: Source, now: float
) -> dict[str, KnownPort]:
    """A port whose state cannot be read stays as it was."""
    ports = {
        key: port if port.state == "gone" else replace(port, state="gone", changed_at=now)
        for key, port in known.items()
        if key not in links and not _was_handed_over(port, links, source)
    }
    for key, link in links.items():
        if port := known.get(key):
            if link.state and link.state != port.state:
                port = replace(port, state=link.state, changed_at=now)
            ports[key] = replace(port, name=link.port.name)
        elif link.state == "up":
            ports[key] = KnownPort(link.port.name, link.pci_address, link.model, "up", now)
    return ports


def judge(port: KnownPort, now: float) -> Iterator[Condition]:
    if found := {"down": DOWN, "gone": GONE, "off": OFF, "starting": STARTING}.get(port.state):
        stuck = port.state == "starting" and now - port.changed_at > SECONDS_TO_START
        yield replace(found, subject=port.name, health=Health.UNHEALTHY if stuck else found.health)


def _was_handed_over(port: KnownPort, links: Mapping[str, Link], source: Source) -> bool:
    """A working port also vanishes when it joins a bond, or moves to a pod's network namespace."""
    if not (address := port.pci_address):
        return False
    bonded = any(
        "_bond" in link.port.device and pci.slot(link.pci_address or "") == pci.slot(address)
        for link in links.values()
    )
    registered = "infiniband" in source.names(f"{pci.DEVICES}/{address}")
    return bonded or (registered and source.text(SHARED_AMONG_NAMESPACES) == "N")
