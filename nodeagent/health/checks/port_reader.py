"""Reads the RDMA ports often, and so as cheaply as it can."""

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

from nodeagent.hardware import pci, rdma
from nodeagent.hardware.locality import locality
from nodeagent.hardware.source import Source
from nodeagent.health.checks.baselines import HOUR, LinkState

STATES: dict[str | None, LinkState] = {
    "ACTIVE": "up",
    "ACTIVE_DEFER": "up",
    "ARMED": "starting",
    "INIT": "starting",
    "DOWN": "down",
}
IFF_UP = 0x1
# Azure takes such a function away for servicing, and its traffic goes on without it.
ON_HYPER_V = re.compile(r"VMBUS|MSFT1000| mlx\d_an\d+$| mana")


class PortReading(NamedTuple):
    """A port, and how it is now."""

    port: rdma.RdmaPort
    pci_address: str | None
    model: str
    interface: str | None
    """The folder of its network interface."""
    state: LinkState | None = None
    """None if it could not be read."""
    gbps: float | None = None
    for_management: bool = False


class PortReader:
    def __init__(self) -> None:
        self._devices: list[str] = []
        self._links: dict[str, PortReading] = {}
        self._readable: set[str] = set()
        self._first_refusal: dict[str, float] = {}
        self._next_try: dict[str, float] = {}

    def read(self, source: Source, now: float, *, afresh: bool) -> dict[str, PortReading]:
        """The ports by a key that outlasts a change of name."""
        devices = source.names(rdma.DEVICES)
        if not afresh and devices == self._devices:
            found = self._read_all(source, now)
            if all(found[key].state for key in self._readable & found.keys()):
                return found
        self._devices, self._links = devices, dict(_discover(source))
        return self._read_all(source, now)

    def _read_all(self, source: Source, now: float) -> dict[str, PortReading]:
        return {key: self._read(source, key, link, now) for key, link in self._links.items()}

    def _read(self, source: Source, key: str, link: PortReading, now: float) -> PortReading:
        if now < self._next_try.get(key, 0):
            return link
        if state := _state(source, link):
            self._readable.add(key)
        elif key not in self._readable:
            # A restricted function refuses every read, and logs each one, so it is asked ever less.
            refusing_for = now - self._first_refusal.setdefault(key, now)
            self._next_try[key] = now + min(refusing_for, HOUR)
        return link._replace(state=state, gbps=link.port.gbps(source) if state == "up" else None)


def _discover(source: Source) -> Iterator[tuple[str, PortReading]]:
    for port in rdma.ports(source):
        # A host's virtual functions come and go with containers. A guest's have no such link.
        if source.link_name(f"{port.adapter}/physfn"):
            continue
        ids = [pci.read_id(source, f"{port.adapter}/{file}") for file in ("vendor", "device")]
        board = source.text(f"{rdma.DEVICES}/{port.device}/board_id")
        model = " ".join(filter(None, [port.type, *ids, board]))
        address = locality(port.adapter, source).pci_address
        key = f"{source.real_path(port.adapter)}:{port.number}"
        interface = _interface(source, port)
        yield (
            key,
            PortReading(
                port,
                address,
                model,
                interface,
                for_management=_is_for_management(source, port, interface),
            ),
        )


def _is_for_management(source: Source, port: rdma.RdmaPort, interface: str | None) -> bool:
    if port.type != "Ethernet":
        return False
    if ON_HYPER_V.search(f"{source.real_path(port.adapter)} {port.device}"):
        return True
    routes = map(str.split, (source.text("/proc/net/route") or "").splitlines()[1:])
    default = {route[0] for route in routes if route[1:2] == ["00000000"]}
    return bool(interface) and {PurePath(str(interface)).name} == default


def _interface(source: Source, port: rdma.RdmaPort) -> str | None:
    """InfiniBand works without one. Among several, none can be told to be the port's."""
    names = [] if port.type == "InfiniBand" else source.names(f"{port.adapter}/net")
    return f"{port.adapter}/net/{names[0]}" if len(names) == 1 else None


def _state(source: Source, link: PortReading) -> LinkState | None:
    state = STATES.get(link.port.state(source))
    if not link.interface:
        return state
    if link.port.type == "EFA":  # Its driver says ACTIVE whatever happens.
        # It also works with its interface switched off, and the carrier cannot be read then.
        return "down" if source.number(f"{link.interface}/carrier") == 0 else state
    if state == "down":  # An interface that has moved into a pod has no flags here.
        flags = source.matching(f"{link.interface}/flags", "0x[0-9a-f]+")
        return "down" if flags and int(flags, 16) & IFF_UP else "off"
    return state
