"""The leased key that says a node is up, and telling its holder from a clone."""

import math
import os
import time
from pathlib import Path
from typing import Self

import msgspec
import structlog

from nodeagent.cluster.errors import CloneError
from nodeagent.cluster.store import Entry, Store

POLL_SECONDS = 0.25
# etcd counts a lease in whole seconds, and gives none fewer than two.
LEASE_SLACK = 3

log = structlog.get_logger()


class Presence(msgspec.Struct, frozen=True):
    """The process that holds a node's heartbeat."""

    host: str
    pid: int
    started: str
    ttl: float

    @classmethod
    def own(cls, host: str, ttl: float) -> Self:
        return cls(host, os.getpid(), _start_of(os.getpid()), ttl)

    @classmethod
    def of(cls, entry: Entry) -> Self:
        try:
            return msgspec.json.decode(entry.value, type=cls)
        except (msgspec.DecodeError, ValueError, RecursionError):
            return cls("an unknown host", 0, "", 0)

    @property
    def runs_here(self) -> bool:
        return bool(self.started) and self.started == _start_of(self.pid)

    def clone_error(self, node: str) -> CloneError:
        return CloneError(
            f"the name {node} is in use by another live `nodeagent serve`, "
            f"process {self.pid} on {self.host}",
            hint="Stop that one, or give each node its own --node or host name. "
            "Machines made from one image often share a host name.",
        )


def served_here(store: Store, node: str, entry: Entry | None, host: str, lease: int) -> bool:
    """Whether `up`, which has no lease, finds `serve` running on this machine. Refuses a clone."""
    if entry is None or (lease and entry.lease == lease):
        return False
    holder = Presence.of(entry)
    if holder.runs_here:
        if lease:
            raise holder.clone_error(node)
        return True
    # Two live machines cannot share an address, so a holder with ours has died or rebooted.
    if holder.host != host:
        _outwait(store, node, holder, entry.lease)
    return False


def _outwait(store: Store, node: str, holder: Presence, lease: int) -> None:
    """Return once a heartbeat from elsewhere has lapsed. If it is renewed, that is a clone.

    Nothing else tells a clone from a node that rebooted and got a new address.
    """
    log.info(f"waiting to see whether {node} on {holder.host} is still alive")
    deadline = time.monotonic() + min(holder.ttl, 3600) + LEASE_SLACK
    oldest = -math.inf
    while (age := store.age(lease)) is not None:
        if age < oldest or time.monotonic() > deadline:
            raise holder.clone_error(node)
        oldest = age
        time.sleep(POLL_SECONDS)


def _start_of(pid: int) -> str:
    """Tells a process from any other that had its number, in this boot or another."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return ""
    return "" if state == b"Z" else f"{boot}/{int(fields[18])}"
