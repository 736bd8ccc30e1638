"""Chooses a node's address, and keeps loopback out of a cluster that spans hosts."""

import random
from collections.abc import Callable, Collection

from nodeagent.model.address import DEFAULT_PORT, MAX_PORT, Address
from nodeagent.registry.errors import ConflictError
from nodeagent.registry.identity import foreign_hosts, is_loopback


def free_port(taken: Collection[int], attempt: int) -> int:
    """The lowest or, after lost races, one of the lowest."""
    choices = min(4**attempt, 1024)
    ports = range(DEFAULT_PORT, min(DEFAULT_PORT + len(taken) + choices, MAX_PORT + 1))
    return random.choice([port for port in ports if port not in taken][:choices])


def check_reachable(
    cluster: str,
    address: Address,
    registry_hosts: list[str],
    peer_hosts: Callable[[], list[str]],
    loopback_peer: str,
) -> None:
    """Members with loopback addresses must share a machine with the registry and all others."""
    if is_loopback(address.host):
        if elsewhere := foreign_hosts(registry_hosts + peer_hosts()):
            raise ConflictError(
                f"{address} is a loopback address, and cluster {cluster} "
                f"spans other hosts, such as {elsewhere[0]}",
                hint="Give this node an --address that they can reach.",
            )
    elif loopback_peer and foreign_hosts([*registry_hosts, address.host]):
        raise ConflictError(
            f"cluster {cluster} cannot span hosts, because some members have "
            f"loopback addresses, such as {loopback_peer}",
            hint="Give those an --address that other hosts can reach, or evict them.",
        )
