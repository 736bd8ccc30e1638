"""Keeps this node in the registry, and true, for as long as someone calls `beat`."""

import threading
import time
from typing import Generic

import structlog
from msgspec.structs import replace

from nodeagent.errors import UnavailableError
from nodeagent.model.node import Advertisement, Member, Spare
from nodeagent.registry import retry, rules
from nodeagent.registry.backend import BEATS_PER_TTL, TTLS_TO_REFILL, Backend, N
from nodeagent.registry.candidate import Candidate
from nodeagent.registry.errors import ConflictError, JobFullError
from nodeagent.registry.identity import node_name
from nodeagent.registry.join import Joiner
from nodeagent.registry.rules import LastBeat, State
from nodeagent.registry.stored import Update
from nodeagent.settings import Settings

log = structlog.get_logger()


class Heartbeat(Generic[N]):
    def __init__(self, backend: Backend[N], settings: Settings) -> None:
        self.interval = settings.registry.ttl / BEATS_PER_TTL
        """Seconds from one beat to the next, whether or not the last one worked."""
        self.settings = settings
        self._backend = backend
        self._node = node_name(settings)
        self._session = backend.session(settings, serving=True)
        self._stopped = threading.Event()
        self._last: LastBeat | None = None

    def beat(self, advertisement: Advertisement) -> State:
        """Join or stay up, and repair whatever the registry has wrong about this node.

        A spare takes a task once it is fit and one can be had, and a replaced member becomes a
        spare. Raises UnavailableError when a later beat may work, and ConflictError when none will.
        """
        last, wall_time, steady_time = self._last, time.time(), time.monotonic()
        member = last.state if last and isinstance(last.state, Member) else None
        try:
            unchanged = bool(member and member.advertisement == advertisement)
            if not (self._session.renew(unchanged=unchanged) and last):
                last = self._settle(advertisement)
        except UnavailableError:
            # A registry that nobody can reach counts every member as down for all that time.
            pause = TTLS_TO_REFILL * self.settings.registry.ttl
            self._session.no_takeover_until = time.monotonic() + pause
            raise
        self._last = last._replace(wall_time=wall_time, steady_time=steady_time)
        if self._stopped.is_set():
            self.stop()
        return self._last.state

    def stop(self) -> None:
        """Be down at once, and keep the task. Another thread may be in `beat`."""

        def step(_: int) -> bool | None:
            node = self._backend.read(self._node)
            ours = self._session.holds(node)
            return not ours or self._backend.write(node, rules.plan_stop(node)) or None

        self._stopped.set()
        retry.racing(self._backend.cluster, step)

    def _settle(self, advertisement: Advertisement) -> LastBeat:
        last = self._last
        joiner = Joiner(
            self._backend, self._session, Candidate(self.settings, advertisement, serving=True)
        )

        def step(attempt: int) -> LastBeat | None:
            waiting = (
                last
                and isinstance(last.state, Spare)
                and joiner.candidate.spare(last.state.drained).fit
            )
            node: N | None = joiner.claims.look(queue_up=attempt == 0 and bool(not last or waiting))
            if node and last and not last.is_forgotten:
                node = self._after_loss(node, last)
            return self._step(joiner, node, attempt) if node else None

        return joiner.racing(step)

    def _after_loss(self, found: N, last: LastBeat) -> N | None:
        """Put back what the registry has lost of this node. None if it must be read again."""
        node = self._session.after_loss(found, last)
        if not (node and self._session.has_gone_back(node)):
            return node
        if self._backend.write(node, rules.plan_restore(node, last)):
            log.warning("the registry has lost data; putting back what it held of this node")
        return None

    def _step(self, joiner: Joiner[N], node: N, attempt: int) -> LastBeat | None:
        last = self._last
        if not (asked := rules.plan_beat(node, last)):
            tombstone = node.tombstone or (last.tombstone if last else "")
            kept = joiner.claims.commit(node, replace(Update.keeping(node), stored=None))
            return LastBeat(node.removed(self._backend.cluster), None, tombstone) if kept else None
        try:
            record = joiner.attempt(node, asked, attempt)
        except (JobFullError, ConflictError) as error:
            if asked.previous or not rules.makes_a_spare(error, node, last):
                raise
            update = rules.plan_stand_by(node, joiner.candidate.spare(node.drained, error.message))
            assert isinstance(update.stored, Spare)
            return (
                LastBeat(update.stored, None, update.tombstone)
                if joiner.claims.commit(node, update)
                else None
            )
        return LastBeat(record.member(present=True), record, "") if record else None
