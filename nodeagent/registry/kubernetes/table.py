"""A cluster's tasks, from one list of their Leases."""

import functools
import hashlib
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from nodeagent.model.node import BadRecord, Member, Membership
from nodeagent.registry.kubernetes import leases
from nodeagent.registry.kubernetes.api import Listed
from nodeagent.registry.kubernetes.names import Role
from nodeagent.registry.kubernetes.objects import Object, write_order
from nodeagent.registry.kubernetes.space import Space
from nodeagent.registry.membership import ListedNode, assemble

# Few enough for a float, which is what a metric or a JSON reader makes of the generation.
GENERATION_BYTES = 6


class Table:
    def __init__(self, space: Space, listed: Listed) -> None:
        self._space = space
        self.listed = listed
        self.leases = {each.name: each for each in listed.objects}

    def of_role(self, role: Role, *parts: str) -> Iterator[tuple[str, Object]]:
        """With the rest of each name, which is the one thing that cannot be edited."""
        start = f"{self._space.names.name(role, *parts).text}."
        found = (each for each in self.listed.objects if each.name.startswith(start))
        return ((each.name.removeprefix(start), each) for each in found)

    def tasks(self, job: str) -> dict[int, Object]:
        return {int(n): lease for n, lease in self.of_role(Role.TASK, job) if n.isdecimal()}

    def queue(self) -> list[Object]:
        """The tickets that have not lapsed, in the order in which they were drawn."""
        clock = self._space.api.clock
        tickets = (each for _, each in self.of_role(Role.TICKET) if not clock.lapsed(each))
        return sorted(tickets, key=lambda ticket: write_order(ticket.version))

    @functools.cached_property
    def members(self) -> dict[str, Member]:
        """In brief, by the name of the Lease."""
        briefs = {each.name: member_of(self._space, each) for _, each in self.of_role(Role.TASK)}
        return {name: member for name, member in briefs.items() if member}

    def is_sound(self, lease: Object) -> bool:
        return lease.name in self.members or leases.is_pending(self._space, lease)

    def damaged(self) -> list[BadRecord]:
        unsound = (each for _, each in self.of_role(Role.TASK) if not self.is_sound(each))
        return [bad_lease(each, "was edited, or left by a join that failed") for each in unsound]


def member_of(space: Space, lease: Object) -> Member | None:
    member = leases.brief_of(space, lease)
    lapsed = member and member.heartbeat and space.api.clock.lapsed(lease)
    return replace(member, state="down") if member and lapsed else member


def bad_lease(lease: Object, problem: str) -> BadRecord:
    return BadRecord(f"lease/{lease.name}/{lease.holder:.253}", problem)


def generation_of(members: Iterable[Member]) -> int:
    """No counter can change in one step with a claim, so this is a hash of what it stands for."""
    lines = sorted(f"{m.job} {m.task} {m.node} {m.address}" for m in members)
    digest = hashlib.sha256("\n".join(lines).encode()).digest()
    return int.from_bytes(digest[:GENERATION_BYTES]) if lines else 0


def membership_of(space: Space, nodes: Iterable[ListedNode]) -> Membership:
    membership = assemble(space.cluster, 0, nodes, space.key)
    return replace(membership, generation=generation_of(membership.members))
