"""This node as it asks to join, and the records that it would have. For every backend."""

import time
from collections.abc import Callable

import structlog

from nodeagent.model.address import Address
from nodeagent.model.node import Advertisement, Spare
from nodeagent.registry.errors import CloneError
from nodeagent.registry.identity import node_name, own_host, own_origin
from nodeagent.registry.presence import Presence
from nodeagent.registry.records import Record
from nodeagent.settings import Settings
from nodeagent.version import __version__

log = structlog.get_logger()


class Candidate:
    """If it is `serving`, it joins for a heartbeat."""

    def __init__(self, settings: Settings, advertisement: Advertisement, *, serving: bool) -> None:
        self.name = node_name(settings)
        self.wanted = settings.node
        self.serving = serving
        self.presence = Presence.own(own_host(settings), settings.registry.ttl)
        self.given = Address.parse(self.wanted.address) if self.wanted.address else None
        self._advertisement = advertisement

    def spare(self, drained: str | None, why: str = "") -> Spare:
        """As it stands without a task."""
        return Spare(
            self.name,
            str(self.wanted.job),
            self._advertisement,
            why,
            drained=drained,
            job_size=self.wanted.job_size,
            version=__version__,
        )

    def fixed_address(self, previous: Record | None) -> Address | None:
        """One that was given, now or before. Otherwise it is this host and any free port."""
        kept = Address.parse(previous.address) if previous and previous.address_given else None
        return self.given or kept

    def record(
        self,
        task: int,
        address: Address,
        previous: Record | None,
        drained: str | None,
        *,
        was_up: bool,
        beside_serve: bool,
    ) -> Record:
        ttl = self.presence.ttl if self.serving else None
        return Record(
            node=self.name,
            job=previous.job if previous else str(self.wanted.job),
            task=task,
            job_size=self.wanted.job_size,
            address=str(address),
            address_given=self.fixed_address(previous) is not None,
            advertisement=self._advertisement,
            since=previous.since if previous and (was_up or not previous.ttl) else time.time(),
            ttl=previous.ttl if previous and beside_serve else ttl,
            drained=previous.drained if previous else drained,
            drained_since=previous.drained_since if previous else None,
            version=__version__,
            origin=own_origin(self.presence.host),
        )

    def is_beside(self, holder: Presence, keeps_renewing: Callable[[], bool]) -> bool:
        """Whether the heartbeat's holder is a live `serve` on this machine. Refuses a clone."""
        if holder.scope == self.presence.scope:
            alive = holder.running
        else:
            log.info(
                f"waiting to see whether an earlier {self.name}, on {holder.host}, is still alive"
            )
            alive = keeps_renewing()
        if alive and (self.serving or holder.host != self.presence.host):
            raise CloneError(
                f"the name {self.name} is in use by another live `nodeagent serve`, "
                f"process {holder.pid} on {holder.host}",
                hint="Stop that one, or give each node its own --node or host name. "
                "Machines cloned from one image often share a host name.",
            )
        return alive
