"""Claims a task and an address in a namespace, where no write can span two objects.

It claims both, then writes the node's record, and then shows that in the task's Lease. Each write
is on condition of what was read. A claim that no record comes to bear out is given back, or lapses.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from nodeagent.kubernetes.errors import WriteConflictError
from nodeagent.model.address import Address
from nodeagent.model.event import Event
from nodeagent.model.node import Member, Spare
from nodeagent.registry import rules
from nodeagent.registry.addresses import check_reachable
from nodeagent.registry.backend import BEATS_PER_TTL, Claims, FreeTasks, free_index
from nodeagent.registry.candidate import Candidate
from nodeagent.registry.errors import address_held
from nodeagent.registry.identity import canonical_host, is_loopback
from nodeagent.registry.kubernetes import expiry, leases
from nodeagent.registry.kubernetes.names import Name, Role
from nodeagent.registry.kubernetes.objects import Content, Object
from nodeagent.registry.kubernetes.space import NodeObjects
from nodeagent.registry.kubernetes.survey import Vacancies, survey
from nodeagent.registry.kubernetes.table import Table, member_of
from nodeagent.registry.presence import Presence
from nodeagent.registry.records import Record
from nodeagent.registry.stored import Update

if TYPE_CHECKING:
    from nodeagent.registry.kubernetes.session import KubernetesSession


class KubernetesClaims(Claims[NodeObjects]):
    def __init__(self, session: "KubernetesSession", candidate: Candidate) -> None:
        self._session = session
        self._space = session.space
        self._candidate = candidate
        self._job = str(candidate.wanted.job)
        self._ticket: Object | None = None
        self._may_queue = False
        self._own: dict[str, Object] = {}
        """The Leases in this node's name that turned up or were made on the way."""
        self._unlisted: dict[int, Object] = {}
        self._ports_lost: set[int] = set()
        self._record: Record | None = None

    def look(self, *, queue_up: bool) -> NodeObjects:
        self._may_queue |= queue_up
        self._listed: Table | None = None
        self._down: list[int] | None = None
        node = self._space.read(self._candidate.name, excusing=not self._session.id)
        name = self._space.lease_name(node)
        self._read: dict[Name, Object | None] = {name: node.lease} if name else {}
        return node

    def other_daemon(self, node: NodeObjects) -> Presence | None:
        heartbeat = leases.heartbeat_of(node.lease)
        if not (node.record and node.beating) or heartbeat.get("session") in (
            None,
            self._session.id,
        ):
            return None
        return Presence.of(heartbeat.get("presence", "").encode())

    def keeps_beating(self, node: NodeObjects, daemon: Presence) -> bool:
        space, lease = self._space, node.lease
        return bool(lease and not space.stays_silent(lease, space.api.clock.expiry(lease)))

    def task_holder(self, job: str, task: int) -> str:
        return leases.holder_of(self._space, self._get(self._space.names.task(job, task)))

    def address_holder(self, address: Address) -> str:
        claim = self._get(self._space.names.address(address))
        ours = claim and claim.holder == self._candidate.name
        return self._candidate.name if ours else leases.holder_of(self._space, claim)

    def ports_taken(self, ignoring: Collection[str]) -> set[int]:
        host = self._candidate.presence.host
        return {it.port for it in self._peers(ignoring) if it.host == host} | self._ports_lost

    def check_address(self, address: Address, ignoring: Collection[str]) -> None:
        peers, server = (
            self._peers(ignoring),
            urlsplit(self._space.api.client.server).hostname or "",
        )
        # A member's address stays taken even if someone has deleted its claim.
        if holder := peers.get(_canonical(address)):
            raise address_held(address, holder)
        loopback = next((node for at, node in peers.items() if is_loopback(at.host)), "")
        check_reachable(
            self._space.cluster, address, [server], lambda: [h for h, _ in peers], loopback
        )

    def free_tasks(self, attempt: int, *, standing_by: bool) -> FreeTasks | None:
        space, name, size = self._space, self._candidate.name, self._candidate.wanted.job_size
        if standing_by and size and not self._own:
            beat = self._candidate.presence.ttl / BEATS_PER_TTL
            vacancies = survey(space, beat).jobs.get(self._job, Vacancies())
            if vacancies.lowest_free >= size:
                self._down = list(vacancies.down)
                return None
        table = self._table(self._draw_ticket())
        tasks = self._unlisted | table.tasks(self._job)
        taken = {
            task: lease.holder
            for task, lease in tasks.items()
            if lease.holder == name or table.is_sound(lease) or leases.holder_of(space, lease)
        }
        served = set(taken.values())
        queue = [it.holder for it in table.queue() if it.fields.get("job") == self._job]
        ahead = [*(it for it in queue if it not in served), name].index(name)
        begun = next((task for task, holder in taken.items() if holder == name), None)
        indices = (free_index(n, len(taken), sorted(taken)[::-1]) for n in (ahead, 0))
        free = FreeTasks(*indices) if begun is None else FreeTasks(begun, begun)
        self._read |= {space.names.task(self._job, task): tasks.get(task) for task in free}
        return free

    def members(self) -> Iterable[Member]:
        if self._down is None:
            return sorted(self._table().members.values(), key=lambda it: it.task)
        down = (self._get(self._space.names.task(self._job, task)) for task in self._down)
        return filter(None, (member_of(self._space, lease) for lease in down if lease))

    def holder_before_loss(self, node: NodeObjects, holder: str) -> NodeObjects | None:
        """It came back with a backup, from before the task passed to this node."""
        other = self._space.read(holder)
        return other if self._session.predates_last_beat(other.lease) else None

    def commit(
        self, node: NodeObjects, update: Update, replaced: NodeObjects | None = None
    ) -> bool:
        try:
            if isinstance(update.stored, Record):
                saved = self._join(node, update, update.stored, replaced)
            else:
                saved = self._space.save(node, update)
                if isinstance(update.stored, Spare):
                    self._show_spare(node, update.stored)
        except WriteConflictError:
            return False
        self._session.last = saved
        return True

    def finish(self) -> None:
        space = self._space
        if self._own:
            record = self._record or space.read(self._candidate.name).record
            kept = [name.text for name in leases.names_in(space, record)] if record else []
            space.api.discard(lease for name, lease in self._own.items() if name not in kept)
        space.api.discard([self._ticket] if self._ticket else [])

    def _join(
        self, node: NodeObjects, update: Update, record: Record, replaced: NodeObjects | None
    ) -> NodeObjects:
        space = self._space
        task, address = leases.names_in(space, record)
        if not (node.record and node.holds_lease):
            self._table()  # It shows what else is held in this node's name.
        # When the other's heartbeat lapsed shows only in the Lease that is about to change hands.
        lapse = space.unrecorded_down(replaced) if replaced else []
        lease = self._claim_task(task, record, replaced)
        if replaced:
            space.racing(lambda _: self._dismiss(replaced, record, lapse))
            self._read.pop(address, None)
        self._claim_address(address, record, node.record)
        saved = space.save(node, update)
        self._record = record
        if node.lease and not node.record:
            space.api.discard([node.lease])  # It was a spare.
        if self._session.id:
            lease = space.api.put(task, leases.task_content(space, record, self._heartbeat), lease)
        else:
            beside_serve = leases.heartbeat_of(lease) if record.ttl else {}
            lease = space.api.ensure(task, leases.task_content(space, record, beside_serve), lease)
        return space.with_lease(saved, lease)

    def _claim_task(self, name: Name, record: Record, replaced: NodeObjects | None) -> Object:
        space, old = self._space, replaced.lease if replaced else self._get(name)
        try:
            if not (replaced or (old and old.holder == record.node)):
                self._restore_its_holder(record)
            lease = self._own[name.text] = leases.claim(space, name, record.node, old)
        except WriteConflictError:
            # A Lease that was stripped of its labels is in no list, and yet has the name.
            found = space.api.get(name)
            if found and found.content.labels != space.names.labels(Role.TASK, node=found.holder):
                self._unlisted[record.task] = found
            raise
        return lease

    def _restore_its_holder(self, wanted: Record) -> None:
        """A task whose Lease was deleted or edited stays with the node whose record names it."""
        space = self._space
        selection = space.selection(Role.NODE, task=f"{wanted.job}-{wanted.task}")
        for config_map in space.api.list(selection, "0").objects:
            other = space.read(config_map.data.get("node", ""))
            record = other.record
            if (
                record
                and (record.job, record.task) == (wanted.job, wanted.task)
                and other.name != wanted.node
            ):
                if not leases.holder_of(space, other.lease):
                    leases.restore(space, other, record)
                raise WriteConflictError(f"{other.name} holds the task")

    def _dismiss(self, was: NodeObjects, record: Record, lapse: list[Event]) -> bool:
        """Tell a node that its task's Lease has gone to this one, and free its address."""
        space = self._space
        other = space.read(was.name)
        if other.holds_lease or (other.tombstone and not other.record):
            return True
        update = rules.plan_replace(other, record, record.node)
        space.save(other, replace(update, events=(*lapse, *update.events)))
        address = space.api.get(leases.names_in(space, other.record or record)[1])
        space.api.discard([address] if address and address.holder == was.name else [])
        return True

    def _claim_address(self, name: Name, record: Record, before: Record | None) -> None:
        space, old = self._space, self._get(name)
        if old and old.holder != record.node and leases.holder_of(space, old):
            self._ports_lost.add(Address.parse(record.address).port)
            raise WriteConflictError(f"{old.holder} has just claimed {record.address}")
        new = leases.claim(space, name, record.node, old)
        given_up = self._get(leases.names_in(space, before)[1]) if before else None
        self._own |= {it.name: it for it in (given_up, new) if it and it.holder == record.node}

    def _show_spare(self, node: NodeObjects, spare: Spare) -> None:
        space, name = self._space, self._space.names.name(Role.SPARE, node.name)
        content = leases.spare_content(space, spare, self._heartbeat, self._candidate.presence.ttl)
        space.api.put(name, content, self._get(name))
        if not isinstance(node.found, Spare):
            expiry.sweep(space.api, space.names)

    @property
    def _heartbeat(self) -> dict[str, str]:
        presence = msgspec.json.encode(self._candidate.presence).decode()
        return {"presence": presence, "session": self._session.id}

    def _get(self, name: Name) -> Object | None:
        if name not in self._read:
            self._read[name] = self._space.api.get(name)
        return self._read[name]

    def _table(self, not_before: str | None = None) -> Table:
        if self._listed is None:
            space = self._space
            self._listed = Table(
                space, space.api.list(space.selection(Role.TASK, Role.TICKET), not_before)
            )
            tasks = (lease for _, lease in self._listed.of_role(Role.TASK))
            self._own |= {it.name: it for it in tasks if it.holder == self._candidate.name}
        return self._listed

    def _peers(self, ignoring: Collection[str]) -> dict[Address, str]:
        others = (it for it in self._table().members.values() if it.node not in ignoring)
        return {_canonical(Address.parse(it.address)): it.node for it in others}

    def _draw_ticket(self) -> str | None:
        """Returns the version of a ticket that was drawn just now. No earlier one is newer."""
        if self._ticket or not self._may_queue:
            return None
        space, node = self._space, self._candidate.name
        name = space.names.name(Role.TICKET, node)
        labels = space.names.labels(Role.TICKET, node=node) | expiry.label(space.api, 0)
        content = Content(labels, {"job": self._job}, node, leases.PENDING_SECONDS)
        self._listed = None
        with suppress(WriteConflictError):
            self._ticket = space.api.put(name, content, None)
            return self._ticket.version
        old = space.api.get(name)
        keeps_place = old and old.content == content and not space.api.clock.lapsed(old)
        with suppress(WriteConflictError):
            self._ticket = old if keeps_place else space.api.put(name, content, old)
        return None


def _canonical(address: Address) -> Address:
    return address._replace(host=canonical_host(address.host))
