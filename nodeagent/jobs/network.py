"""How a job's traffic finds its peers: by the right interface, and past any proxy."""

import re
import textwrap
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from nodeagent.jobs.frameworks.framework import MAX_VARIABLE_BYTES, Variables
from nodeagent.model.address import Address
from nodeagent.registry.identity import LOOPBACK, interfaces_by_preference, is_loopback, own_host
from nodeagent.settings import Settings

NCCL_INTERFACE = "NCCL_SOCKET_IFNAME"
# The ones that gRPC reads.
PROXIES = ("grpc_proxy", "https_proxy", "http_proxy")


def local_end(address: str, settings: Settings) -> tuple[str, str | None]:
    """The IP address and interface of this machine at which peers reach this address."""
    interfaces = {
        found.address: name for name, group in psutil.net_if_addrs().items() for found in group
    }
    host = Address.parse(address).host
    if host not in interfaces:  # It is a DNS name, or is translated on its way here.
        host = LOOPBACK if is_loopback(host) else own_host(settings)
    if interfaces.get(host) == "lo" and not is_loopback(host):
        # A routed host keeps its address there, and peers reach it through its uplinks.
        return host, next(interfaces_by_preference(any_that_is_up=False), None)
    return host, interfaces.get(host)


def nccl_interface(interface: str | None, environ: Mapping[str, str]) -> Variables:
    """Left to itself, NCCL takes the first interface, which may lead only to the BMC."""
    if chosen := environ.get(NCCL_INTERFACE):
        return {NCCL_INTERFACE: chosen}
    if not interface or _nccl_file_chooses(environ):
        return {}
    # A name stands for every interface that starts with it, unless it follows an equals sign.
    alike = sum(name.startswith(interface) for name in psutil.net_if_addrs())
    return {NCCL_INTERFACE: f"={interface}" if alike > 1 else interface}


def _nccl_file_chooses(environ: Mapping[str, str]) -> bool:
    """A variable would overrule these files."""
    own = environ.get("NCCL_CONF_FILE") or f"{environ.get('HOME', '')}/.nccl.conf"
    for path in own, "/etc/nccl.conf":
        with suppress(OSError):
            if re.search(rf"(?m)^{NCCL_INTERFACE}=".encode(), Path(path).read_bytes()):
                return True
    return False


def proxy_exemptions(addresses: Iterable[str], environ: Mapping[str, str]) -> Variables:
    """gRPC would send the traffic for peers to a proxy that is meant for the internet."""
    if not any(environ.get(name) or environ.get(name.upper()) for name in PROXIES):
        return {}
    hosts = [Address.parse(address).host for address in addresses]
    general = environ.get("no_proxy") or environ.get("NO_PROXY", "")
    return {
        # Other clients take a star for every host only while it stands alone.
        "no_proxy": general if general.strip() == "*" else _extended(general, hosts),
        "no_grpc_proxy": _extended(environ.get("no_grpc_proxy") or general, hosts),
    }


def _extended(listed: str, hosts: list[str]) -> str:
    """As many as a variable holds. Where all do not fit, only the first tasks are servers."""
    entries = " ".join(dict.fromkeys([*listed.replace(",", " ").split(), *hosts]))
    room = MAX_VARIABLE_BYTES - len("no_grpc_proxy=")
    return textwrap.shorten(entries, room, placeholder="", break_on_hyphens=False).replace(" ", ",")
