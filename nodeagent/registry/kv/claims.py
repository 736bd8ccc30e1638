"""The keys by which a node holds its task and address, and the queue for free tasks."""

import time
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

import msgspec

from nodeagent.model.address import Address
from nodeagent.model.node import Member
from nodeagent.registry import rules
from nodeagent.registry.addresses import check_reachable
from nodeagent.registry.backend import Claims, FreeTasks
from nodeagent.registry.candidate import Candidate
from nodeagent.registry.identity import registry_endpoints
from nodeagent.registry.kv import queue
from nodeagent.registry.kv.change import Change
from nodeagent.registry.kv.keyspace import NodeKeys, entries_of, text_of
from nodeagent.registry.kv.store import ABSENT, Page, Read, Write, new_lease, revision_of
from nodeagent.registry.presence import Presence
from nodeagent.registry.records import Record, name_of
from nodeagent.registry.stored import Update

if TYPE_CHECKING:
    from nodeagent.registry.kv.session import KvSession

POLL_SECONDS = 0.25
# etcd counts a lease in whole seconds, and gives none fewer than two.
LEASE_SLACK = 3
# One renewal proves nothing: etcd renews every lease when it elects a leader.
RENEWALS_TO_PROVE_ALIVE = 2


class KvClaims(Claims[NodeKeys]):
    def __init__(self, session: "KvSession", candidate: Candidate) -> None:
        self._session = session
        self._space = session.space
        self._keys = session.space.keys
        self._candidate = candidate
        self._job = str(candidate.wanted.job)
        self._ticket = self._keys.ticket(self._job, candidate.name)
        self._queued = False
        self._aim: int | None = None
        self._addresses = self._keys.address(*(candidate.given or (candidate.presence.host, None)))

    def look(self, *, queue_up: bool) -> NodeKeys:
        name = self._candidate.name
        reads = [
            *self._space.node_reads(name),
            Read(self._addresses, prefix=not self._candidate.given),
            Read(self._keys.addresses(loopback=True), prefix=True, limit=2),
        ]
        queue_up = queue_up and self._candidate.wanted.task is None
        # A spare asks at each beat, and must not write for it while the job is full.
        queue_up = queue_up and (not self._session.has_beaten or self._has_room())
        drawn = self._draw_ticket(reads) if queue_up else None
        *own, addresses, self._loopback = drawn or self._space.store.transact(reads).pages
        self._claims = entries_of([addresses])
        return NodeKeys.of(name, self._keys, entries_of(own))

    def other_daemon(self, node: NodeKeys) -> Presence | None:
        key, ours = node.presence_key, self._session.lease
        return Presence.of(key.value) if key and not (ours and key.lease == ours) else None

    def keeps_beating(self, node: NodeKeys, daemon: Presence) -> bool:
        deadline = time.monotonic() + RENEWALS_TO_PROVE_ALIVE * daemon.ttl + LEASE_SLACK
        lease, renewals, last_age = node.presence_key.lease if node.presence_key else 0, 0, 0.0
        while (age := self._space.store.age(lease)) is not None:
            renewals += age < last_age
            if renewals == RENEWALS_TO_PROVE_ALIVE or time.monotonic() > deadline:
                return True
            last_age = age
            time.sleep(POLL_SECONDS)
        return False

    def task_holder(self, job: str, task: int) -> str:
        return self._holder(self._keys.task(job, task))

    def address_holder(self, address: Address) -> str:
        key = self._keys.address(*address)
        listed = self._addresses in (key, self._keys.address(address.host))
        return text_of(self._claims.get(key)) if listed else self._holder(key)

    def ports_taken(self, ignoring: Collection[str]) -> set[int]:
        others = (key for key, it in self._claims.items() if text_of(it) not in ignoring)
        ports = (name_of(key) for key in others if key.startswith(self._addresses))
        return {int(port) for port in ports if port.isdecimal()}

    def check_address(self, address: Address, ignoring: Collection[str]) -> None:
        def peer_hosts() -> list[str]:
            claims = self._space.read(Read(self._keys.addresses(loopback=False), prefix=True))
            return [key.split("/")[-2] for key in claims if text_of(claims[key]) not in ignoring]

        if etcd_hosts := [it.host for it in registry_endpoints(self._session.settings)]:
            peers = (name for name in map(text_of, self._loopback.entries) if name not in ignoring)
            check_reachable(self._space.cluster, address, etcd_hosts, peer_hosts, next(peers, ""))

    def free_tasks(self, attempt: int, *, standing_by: bool) -> FreeTasks | None:
        aim, size = self._aim, self._candidate.wanted.job_size
        if aim is not None and attempt == 0 and not (size and aim >= size):
            return FreeTasks(aim, aim)
        if not self._has_room():
            return None
        return queue.free_tasks(self._space.store, self._keys, self._job, self._candidate.name)

    def members(self) -> Iterable[Member]:
        records, present = self._space.store.transact(self._space.census_reads).pages
        return self._session.roster.read().members if present.total < records.total else ()

    def is_refilling(self, node: NodeKeys) -> bool:
        return node.generation.refilling

    def holder_before_loss(self, node: NodeKeys, holder: str) -> NodeKeys | None:
        """It came back with an old snapshot, or joined before anyone could notice the loss."""
        other = self._space.node_keys(holder)
        return other if revision_of(other.record_key) < revision_of(node.generation.base) else None

    def commit(self, node: NodeKeys, update: Update, replaced: NodeKeys | None = None) -> bool:
        change, record, lease = Change(self._space), update.stored, self._session.lease
        if isinstance(record, Record):
            if replaced:
                change.apply(replaced, rules.plan_replace(replaced, record, node.name))
            if not node.record or node.record.address != record.address:
                self._claim(change, node, record, replaced)
            self._show_presence(change, node, record)
        others = len(change.writes)
        change.apply(node, update, lease)
        if others and len(change.writes) == others:
            change.note(node, update)
        if not change.commit():
            return False
        if isinstance(record, Record):
            self._queued = False  # Claiming a task took the ticket away, if it had drawn one.
        self._session.remember(node, wrote=bool(change.writes))
        return True

    def finish(self) -> None:
        if self._queued:
            self._queued, self._aim = False, None
            self._space.commit([Write(self._ticket, None)], {})

    def _claim(
        self, change: Change, node: NodeKeys, record: Record, replaced: NodeKeys | None
    ) -> None:
        keys = self._keys
        task, address = keys.claims_of(record)
        change.writes += [
            Write(key, None) for key in (keys.claims_of(node.record) if node.record else ())
        ]
        change.writes += [Write(key, node.name.encode()) for key in (task, address)]
        change.writes += [Write(self._ticket, None), Write(keys.generation, b"")]
        change.expect[address] = revision_of(self._claims.get(address))
        if not (node.record or replaced):
            change.expect[task] = revision_of(self._claims.get(task))

    def _show_presence(self, change: Change, node: NodeKeys, record: Record) -> None:
        lease, key = self._session.lease, node.presence_key
        if lease and not (key and key.lease == lease):
            presence = msgspec.json.encode(self._candidate.presence)
            change.writes.append(Write(self._keys.presence(node.name), presence, lease))
            # Only now, so that a daemon that fails at each start stays as long down as it is.
            change.seen_now(node.name)
        elif record.ttl is None:
            change.delete(key)

    def _holder(self, key: str) -> str:
        self._claims |= self._space.read(Read(key))
        return text_of(self._claims.get(key))

    def _has_room(self) -> bool:
        if (size := self._candidate.wanted.job_size) is None:
            return True
        keys = self._keys
        within = Read(
            keys.task(self._job), prefix=True, start=keys.task(self._job, size - 1), limit=1
        )
        return self._space.store.transact([within]).pages[0].total < size

    def _draw_ticket(self, reads: list[Read]) -> list[Page] | None:
        """Queue up and read in one request. A member, or a node with a ticket, does neither."""
        candidate, store = self._candidate, self._space.store
        if not (lease := self._session.lease):
            seconds = self._session.settings.registry.timeout + candidate.presence.ttl
            store.grant(lease := new_lease(), seconds)
        # A ticket that cannot be used would make those behind it skip an index.
        address = [self._addresses] if candidate.given else []
        absent = dict.fromkeys([self._keys.record(candidate.name), self._ticket, *address], ABSENT)
        # What the condition proves need not be read.
        asked = [read for read in reads if read.key not in absent]
        summary = queue.summary_reads(self._keys, self._job)
        reply = store.transact(asked + summary, [Write(self._ticket, b"", lease)], absent)
        self._queued = True
        if not reply.committed:
            return None
        *pages, tickets, tasks = reply.pages
        self._aim = queue.aim_from_summary(tickets, tasks)
        found = dict(zip(asked, pages, strict=True))
        return [found.get(read, Page((), 0)) for read in reads]
