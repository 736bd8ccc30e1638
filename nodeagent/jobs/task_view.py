"""The cluster as one of its tasks sees it. Every framework's settings are made from this."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice

from msgspec import Struct

from nodeagent.errors import NodeAgentError, UnavailableError, UsageError
from nodeagent.jobs.devices import accelerators
from nodeagent.model.address import MAX_PORT, Address
from nodeagent.model.node import Advertisement, Member, Membership
from nodeagent.registry.base import Registry
from nodeagent.registry.connect import open_registry
from nodeagent.registry.identity import foreign_hosts, is_loopback, node_name
from nodeagent.settings import Settings

# A message about a thousand tasks names this many of them.
NAMED_AT_MOST = 8


class TaskView(Struct, frozen=True):
    membership: Membership
    me: Member

    @property
    def jobs(self) -> dict[str, dict[int, str]]:
        """The address of each task. A member that is down keeps its place."""
        jobs: dict[str, dict[int, str]] = {}
        for member in self.membership.members:
            jobs.setdefault(member.job, {})[member.task] = member.address
        return jobs

    def count(self, device_type: str) -> int:
        return sum(device.type == device_type for device in self.me.advertisement.devices)

    def dense(self, job: str, needed_by: str) -> list[Member]:
        """The members of a job, for something that numbers them from 0 without a gap."""
        members = [member for member in self.membership.members if member.job == job]
        held = {member.task for member in members}
        for bad in self.membership.bad_records:
            if bad.job == job and bad.task is not None and bad.task not in held:
                raise NodeAgentError(
                    f"{needed_by} needs task {bad.task} of job {job}, and {bad}",
                    hint="Fix that node, or remove its record with `nodeagent evict`.",
                )
        size = max(max(member.task + 1, member.job_size or 0) for member in members)
        if len(members) == size:
            return members
        missing = list(islice((str(i) for i in range(size) if i not in held), NAMED_AT_MOST))
        raise NodeAgentError(
            f"{needed_by} needs tasks 0 to {size - 1} of job {job} without a gap, "
            f"and no node holds task {listing(missing, size - len(members))}",
            hint=f"The next node to join fills a gap. `--wait {job}={size}` waits for that.",
        )

    def warnings(self, jobs: Collection[str]) -> Iterator[str]:
        """What may keep the tasks of these jobs from working together."""
        yield from (f"{bad}; it is left out" for bad in self.membership.bad_records)
        members = [member for member in self.membership.members if member.job in jobs]
        if down := [_label(member) for member in members if member.state == "down"]:
            yield f"down, but still listed: {listing(down)}"
        unready = [
            f"{_label(member)}: {member.reasons[0].message}"
            for member in members
            if member.state == "up" and member.reasons
        ]
        if unready:
            yield f"not ready, but still listed: {listing(unready)}"
        yield from _unequal([member for member in members if member.job == self.me.job])
        hosts = [_host(member) for member in members]
        local = [_label(m) for m, host in zip(members, hosts, strict=True) if is_loopback(host)]
        if local and (elsewhere := foreign_hosts(hosts)):
            yield f"{elsewhere[0]} cannot reach the loopback address of {listing(local)}"

    def surplus(self, awaited: Mapping[str, int]) -> Iterator[str]:
        """Peers that stopped waiting a moment earlier may have started with a smaller job."""
        for job, tasks in self.jobs.items():
            if len(tasks) > awaited.get(job, len(tasks)):
                yield f"job {job} has {len(tasks)} tasks, more than the {awaited[job]} waited for"


def read_view(settings: Settings) -> TaskView:
    """This node's view of the cluster as it is now."""
    node = node_name(settings)
    with open_registry(settings) as registry:
        return task_view(registry, next(registry.roster(node=node)), node)


def task_view(registry: Registry, membership: Membership, node: str) -> TaskView:
    for member in membership.members:
        if member.node == node:
            return TaskView(membership, member)
    registry.member(node)  # Raises an error that says why the node is not there.
    raise UnavailableError(f"the membership that was read lacks {node}", hint="Try again.")


def localhost_view(job: str, task: int, num_tasks: int, first_port: int) -> TaskView:
    """A cluster that no registry knows of: one job, on consecutive ports of this machine."""
    if task >= num_tasks:
        raise UsageError(f"there is no task {task}: the tasks are 0 to {num_tasks - 1}")
    if first_port + num_tasks - 1 > MAX_PORT:
        raise UsageError(
            f"{num_tasks} ports from {first_port} would pass the last one, {MAX_PORT}",
            hint="Lower --port or --num-tasks.",
        )
    members = tuple(
        Member("localhost", job, index, f"localhost:{first_port + index}", Advertisement())
        for index in range(num_tasks)
    )
    return TaskView(Membership("localhost", 0, members), members[task])


def _unequal(members: Sequence[Member]) -> Iterator[str]:
    """With a process for each accelerator, one fewer quietly changes the batch size."""
    counts = [len(accelerators(member.advertisement)) for member in members]
    if len(set(counts)) > 1:
        most = max(counts)
        fewer = [f"{_label(m)} has {n}" for m, n in zip(members, counts, strict=True) if n < most]
        yield f"the nodes have unequal numbers of accelerators: {listing(fewer)}, not {most}"


def _host(member: Member) -> str:
    return Address.parse(member.address).host


def _label(member: Member) -> str:
    return f"{member.job}/{member.task} ({member.node})"


def listing(items: Sequence[str], total: int = 0) -> str:
    rest = (total or len(items)) - NAMED_AT_MOST
    return ", ".join(items[:NAMED_AT_MOST]) + (f" and {rest} more" if rest > 0 else "")
