"""Takes a task and an address for this node, or keeps those that it has.

Each attempt reads, decides, and writes on condition that what it read still holds. So a lost race
or a lost reply costs another attempt, and never gives two nodes one task.
"""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Generic, NamedTuple, TypeVar

import structlog

from nodeagent.errors import NodeAgentError, UnavailableError
from nodeagent.model.address import Address
from nodeagent.model.node import Member
from nodeagent.registry import errors, retry, rules
from nodeagent.registry.addresses import free_port
from nodeagent.registry.backend import Backend, N, Session
from nodeagent.registry.candidate import Candidate
from nodeagent.registry.errors import ConflictError, JobFullError, RefillingError
from nodeagent.registry.identity import is_another_machine
from nodeagent.registry.records import Record, encode
from nodeagent.registry.rules import Application

T = TypeVar("T")

# About two seconds: then a free index is up for grabs, whoever is ahead in the queue.
ATTEMPTS_BEHIND_OTHERS = 8
REFILL_POLL_SECONDS = 0.5

log = structlog.get_logger()


class _Seat(NamedTuple, Generic[N]):
    task: int
    replaces: N | None = None


class Joiner(Generic[N]):
    def __init__(self, backend: Backend[N], session: Session[N], candidate: Candidate) -> None:
        self._backend = backend
        self._session = session
        self._wanted = candidate.wanted
        self._dry_run = False
        self.candidate = candidate
        self.claims = session.claims(candidate)

    def check(self) -> None:
        """Raise what `join` would, and change nothing."""
        self._dry_run, node = True, self.claims.look(queue_up=False)
        with suppress(RefillingError):  # `join` waits that out.
            self._plan(node, rules.plan_up(node), ATTEMPTS_BEHIND_OTHERS)
        self._backend.check_writable()

    def join(self) -> Member:
        def step(attempt: int) -> Record | None:
            node = self.claims.look(queue_up=attempt == 0)
            return self.attempt(node, rules.plan_up(node), attempt)

        waiting = False
        while True:
            try:
                return self.racing(step).member(present=True)
            except RefillingError as error:
                if not waiting:
                    log.info(f"waiting, as {error.message}")
                waiting = True
                time.sleep(REFILL_POLL_SECONDS)

    def racing(self, step: Callable[[int], T | None]) -> T:
        """Repeat a step until it gives a result, and then give back what was not needed."""
        try:
            result = retry.racing(self._backend.cluster, step)
        except NodeAgentError as error:
            # After an outage the place in the queue stays, for the next try.
            if isinstance(error, JobFullError) or not isinstance(error, UnavailableError):
                self.claims.finish()
            raise
        self.claims.finish()
        return result

    def attempt(self, node: N, asked: Application, attempt: int) -> Record | None:
        """Returns the node's new record, or None if it has to be tried again."""
        if not (planned := self._plan(node, asked, attempt)):
            return None
        record, other = planned
        encode(record)  # Refuses one that is too large, before anything is claimed.
        moved = bool(asked.previous and is_another_machine(asked.previous.origin))
        replaces = other.name if other else ""
        update = rules.plan_join(node, record, asked.previous, replaces, moved=moved)
        if not self.claims.commit(node, update, other):
            return None
        if other:
            log.info(f"took over from {other.name}", task=record.task)
        if node.tombstone:
            log.info(f"{node.name} {node.tombstone}, and has now joined afresh")
        return record

    def _plan(self, node: N, asked: Application, attempt: int) -> tuple[Record, N | None] | None:
        claims, previous = self.claims, asked.previous
        with _explaining(node):
            seat = self._keep(node, previous) if previous else self._find(node, asked, attempt)
        if not seat:
            return None
        daemon = claims.other_daemon(node)
        beside_serve = bool(
            daemon and self.candidate.is_beside(daemon, lambda: claims.keeps_beating(node, daemon))
        )
        ours = {"", node.name, seat.replaces.name if seat.replaces else ""}
        record = self.candidate.record(
            seat.task,
            self._address(previous, ours, attempt),
            previous,
            node.drained,
            was_up=node.beating or not isinstance(node.found, Member),
            beside_serve=beside_serve,
        )
        return record, seat.replaces

    def _keep(self, node: N, previous: Record) -> _Seat[N] | None:
        rules.check_kept(self._wanted, previous)
        if isinstance(node.found, Member):
            return _Seat(previous.task)
        holder = self.claims.task_holder(previous.job, previous.task)
        if holder in ("", node.name):
            return _Seat(previous.task)
        if other := self.claims.holder_before_loss(node, holder):
            return _Seat(previous.task, other)
        # Another has taken the task, and has not got as far as to tell this node so.
        if not self._dry_run:
            self._backend.write(node, rules.plan_replace(node, previous, holder))
        return None

    def _find(self, node: N, asked: Application, attempt: int) -> _Seat[N] | None:
        claims, wanted, given = self.claims, self._wanted, self.candidate.given
        if asked.standing_by:
            rules.check_fit(self.candidate.spare(node.drained))
        if given and (holder := claims.address_holder(given)) not in ("", node.name):
            # A replacement may be given the address of the machine that it replaces.
            if seat := self._instead_of(holder, node):
                return seat
            raise errors.address_held(given, holder)
        if wanted.task is None:
            return self._next_free(node, asked, attempt)
        if (holder := claims.task_holder(wanted.job, wanted.task)) in ("", node.name):
            return self._free(wanted.task, node)
        if seat := self._instead_of(holder, node):
            return seat
        raise errors.task_held(wanted, holder)

    def _next_free(self, node: N, asked: Application, attempt: int) -> _Seat[N] | None:
        size = self._wanted.job_size
        free = self.claims.free_tasks(attempt, standing_by=asked.standing_by)
        if not free or (size and free.lowest >= size):
            self._session.no_free_task_until = 0
            return self._take_over(node, attempt)
        if not size or free.aim < size:
            return self._free(free.aim, node)
        return self._free(free.lowest, node) if attempt >= ATTEMPTS_BEHIND_OTHERS else None

    def _free(self, task: int, node: N) -> _Seat[N]:
        if self.claims.is_refilling(node) or time.monotonic() < self._session.no_free_task_until:
            raise errors.refilling(self._backend.cluster)
        return _Seat(task)

    def _take_over(self, node: N, attempt: int) -> _Seat[N]:
        session = self._session
        down = [it.node for it in self.claims.members() if rules.may_replace(self._wanted, it)]
        session.not_down_enough_until = {
            it: session.not_down_enough_until.get(it, 0) for it in down
        }
        if attempt:  # Another spare got in first, and so would want the same one next.
            random.shuffle(down)
        for name in down:
            due = session.not_down_enough_until[name] <= time.monotonic()
            if due and (seat := self._instead_of(name, node)):
                return seat
        raise errors.job_full(self._wanted)

    def _instead_of(self, holder: str, node: N) -> _Seat[N] | None:
        """That member's task, if it has been down for long enough."""
        if self._wanted.job_size is None or time.monotonic() < self._session.no_takeover_until:
            return None
        other = self._backend.read(holder)
        member = other.found
        if not (isinstance(member, Member) and rules.may_replace(self._wanted, member)):
            return None
        if (remaining := self._wanted.takeover_after - self._backend.seconds_down(other)) > 0:
            # The registry's count may be up to a second short.
            self._session.not_down_enough_until[holder] = time.monotonic() + remaining - 1
            return None
        rules.check_fit(self.candidate.spare(node.drained))
        return (
            _Seat(member.task, other) if self._dry_run or self._backend.stays_down(other) else None
        )

    def _address(self, previous: Record | None, ours: set[str], attempt: int) -> Address:
        claims, host = self.claims, self.candidate.presence.host
        fixed = self.candidate.fixed_address(previous)
        had = Address.parse(previous.address) if previous else None
        address = fixed or (had and had._replace(host=host))
        if not address or (holder := claims.address_holder(address)) not in ours:
            if fixed:
                raise errors.address_held(fixed, holder)
            address = Address(host, free_port(claims.ports_taken(ours), attempt))
        if address != had:
            claims.check_address(address, ours)
        return address


@contextmanager
def _explaining(node: N) -> Iterator[None]:
    """A refusal also tells why the node has to ask at all."""
    try:
        yield
    except (ConflictError, JobFullError) as error:
        if not node.tombstone:
            raise
        message = f"{node.name} {node.tombstone}; now {error.message}"
        raise type(error)(message, hint=error.hint) from error
