"""Who and where this node is. Finding out sends no packet."""

import ipaddress
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from nodeagent.errors import SettingsError
from nodeagent.hardware.machine import this_machine
from nodeagent.model.address import Address
from nodeagent.model.node import Origin
from nodeagent.settings import Settings
from nodeagent.settings.cluster import RegistryUrl, simple_name

LOOPBACK = "127.0.0.1"


def node_name(settings: Settings) -> str:
    try:
        return settings.node.name or simple_name(socket.gethostname())
    except ValueError as error:
        raise SettingsError(
            f"the host name {socket.gethostname()!r} cannot name a node: {error}",
            hint="Pass --node, or set node.name.",
        ) from error


def registry_endpoints(settings: Settings) -> tuple[Address, ...]:
    """Only etcd has any."""
    return RegistryUrl.parse(settings.registry.url).endpoints if settings.registry.url else ()


def own_host(settings: Settings) -> str:
    """The address that leads to the registry, or else that of the default route's interface."""
    endpoints = registry_endpoints(settings)
    for endpoint in endpoints:
        if (source := _source_toward(endpoint)) and _is_routable(source):
            return source
    # The way to a Service's address says nothing: kube-proxy may put that on every machine.
    shared = not (settings.registry.url or "sqlite:").startswith("sqlite:")
    interfaces = psutil.net_if_addrs()
    hosts = (
        found.address
        for name in interfaces_by_preference(any_that_is_up=shared)
        for found in interfaces.get(name, ())
        if found.family in (socket.AF_INET, socket.AF_INET6)
    )
    return next(filter(_is_routable, hosts), LOOPBACK)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"


def canonical_host(host: str) -> str:
    return LOOPBACK if host == "localhost" else host


def foreign_hosts(hosts: list[str]) -> list[str]:
    """Those of the hosts that are not this machine. Names are not looked up."""
    own = {found.address for group in psutil.net_if_addrs().values() for found in group}
    own.add(socket.gethostname().lower())
    return [host for host in hosts if host not in own and not is_loopback(host)]


def own_origin(host: str) -> Origin:
    return Origin(host, this_machine().machine_id)


def is_another_machine(origin: Origin | None) -> bool:
    """Clones share a machine id and containers have their own, so the address counts first."""
    if origin and is_loopback(origin.host):
        ours = this_machine().machine_id
        return bool(ours and origin.machine_id and ours != origin.machine_id)
    return bool(origin and foreign_hosts([origin.host]))


def _is_routable(host: str) -> bool:
    address = ipaddress.ip_address(host)
    return not (address.is_loopback or address.is_link_local)


def _source_toward(endpoint: Address) -> str | None:
    # Connecting a datagram socket only asks the kernel for a route.
    with suppress(OSError):
        family, kind, _, _, target = socket.getaddrinfo(*endpoint, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(target)
            return str(probe.getsockname()[0])
    return None


def interfaces_by_preference(*, any_that_is_up: bool) -> Iterator[str]:
    """Those with a default route come first: IPv4 before IPv6, and the lowest metric first."""
    ipv4 = ((int(row[6]), row[0]) for row in _routes("route") if row[7] == "00000000")
    ipv6 = ((int(row[5], 16), row[9]) for row in _routes("ipv6_route") if row[1] == "00")
    for routes in (ipv4, ipv6):
        yield from (name for _, name in sorted(routes) if name != "lo")
    if any_that_is_up:
        yield from (name for name, stats in psutil.net_if_stats().items() if stats.isup)


def _routes(table: str) -> Iterator[list[str]]:
    with suppress(FileNotFoundError):
        yield from map(str.split, Path("/proc/self/net", table).read_text().splitlines())
