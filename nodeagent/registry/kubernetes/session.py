"""A daemon's hold on its Lease, and what it remembers in case its objects are lost."""

import dataclasses
import itertools
import secrets
import time
from contextlib import suppress

from nodeagent.kubernetes.errors import WriteConflictError
from nodeagent.registry import history
from nodeagent.registry.backend import TTLS_TO_REFILL, Session
from nodeagent.registry.candidate import Candidate
from nodeagent.registry.kubernetes import leases
from nodeagent.registry.kubernetes.claims import KubernetesClaims
from nodeagent.registry.kubernetes.names import Role
from nodeagent.registry.kubernetes.objects import Object
from nodeagent.registry.kubernetes.space import NodeObjects, Space
from nodeagent.registry.rules import LastBeat

# The other beats look neither at the claim on the address nor at this machine's own address.
BEATS_PER_FULL_CHECK = 15


class KubernetesSession(Session[NodeObjects]):
    def __init__(self, space: Space, ttl: float, *, serving: bool) -> None:
        super().__init__()
        self.space = space
        self.id = secrets.token_hex(8) if serving else ""
        self.last: NodeObjects | None = None
        """The node's objects after the last good beat."""
        self._ttl = ttl
        self._beats = itertools.count()

    def renew(self, *, unchanged: bool) -> bool:
        """A member's usual beat is one read and one write."""
        api, own = self.space.api, self.last
        if not (next(self._beats) % BEATS_PER_FULL_CHECK and unchanged):
            return False
        if not (own and own.lease and (name := self.space.lease_name(own))):
            return False
        if api.get(self.space.names.name(Role.NODE, own.name)) != own.config_map:
            return False
        if time.monotonic() < api.clock.expiry(own.lease, excusing=False):
            with suppress(WriteConflictError):
                self.last = dataclasses.replace(
                    own, lease=api.put(name, own.lease.content, own.lease)
                )
                return True
        return False

    def claims(self, candidate: Candidate) -> KubernetesClaims:
        return KubernetesClaims(self, candidate)

    def after_loss(self, node: NodeObjects, last: LastBeat) -> NodeObjects:
        if not self.last:
            return node
        deleted = not (node.config_map and node.config_map.data)
        if deleted or self.has_gone_back(node) or self.predates_last_beat(node.lease):
            self.hold_back(TTLS_TO_REFILL * self._ttl)
        if not deleted:
            return node
        return dataclasses.replace(node, past=self.last.past, tombstone=self.last.tombstone)

    def has_gone_back(self, node: NodeObjects) -> bool:
        """Versions cannot tell: after a restore they may be lower than before, or higher."""
        return bool(self.last and history.has_gone_back(self.last.past.events, node.past.events))

    def predates_last_beat(self, lease: Object | None) -> bool:
        """Whether this is the node's own Lease, as it was before the node last renewed it."""
        own = self.last and self.last.lease
        if not (own and lease and own.stamp and lease.stamp):
            return False
        return lease.name == own.name and lease.stamp < own.stamp

    def holds(self, node: NodeObjects) -> bool:
        return leases.heartbeat_of(node.lease).get("session") == self.id
