"""What spares and metrics need to know of the whole cluster, at a cost that does not grow with it.

A small cluster is simply listed. In a large one the findings are kept in a Lease, and the first
to find that lapsed lists the cluster for everyone. Without that, 1,000 nodes that are scraped
would each list 1,000 Leases.
"""

import itertools
import math
from contextlib import suppress

import msgspec

from nodeagent.kubernetes.errors import WriteConflictError
from nodeagent.registry.base import Census
from nodeagent.registry.kubernetes.names import Role
from nodeagent.registry.kubernetes.objects import Content, Object
from nodeagent.registry.kubernetes.space import Space
from nodeagent.registry.kubernetes.table import Table, generation_of
from nodeagent.registry.records import MALFORMED

LARGEST_LISTED = 64
MOST_DOWN = 8


class Vacancies(msgspec.Struct, frozen=True):
    lowest_free: int = 0
    down: tuple[int, ...] = ()
    """The lowest tasks whose holders are down."""


class ClusterSurvey(msgspec.Struct, frozen=True):
    census: Census
    jobs: dict[str, Vacancies]


def survey(space: Space, max_age: float) -> ClusterSurvey:
    api, name = space.api, space.names.name(Role.SURVEY)
    shared = api.get(name)
    if shared and (known := _decoded(shared)):
        if not api.clock.lapsed(shared):
            return known
        try:
            shared = api.put(name, shared.content, shared)
        except WriteConflictError:
            return known  # Someone else is at it.
    found = _taken_from(Table(space, space.listed(Role.TASK)))
    if found.census.members > LARGEST_LISTED:
        fields = {"survey": msgspec.json.encode(found).decode()}
        content = Content(space.names.labels(Role.SURVEY), fields, ttl=math.ceil(max_age))
        with suppress(WriteConflictError):
            api.put(name, content, shared)
    elif shared:
        api.discard([shared])
    return found


def _taken_from(table: Table) -> ClusterSurvey:
    members = table.members.values()
    beating = sum(member.heartbeat and member.state == "up" for member in members)
    jobs = {}
    for job in {member.job for member in members}:
        taken = {task for task, lease in table.tasks(job).items() if table.is_sound(lease)}
        down = sorted(each.task for each in members if each.job == job and each.state == "down")
        lowest_free = next(task for task in itertools.count() if task not in taken)
        jobs[job] = Vacancies(lowest_free, tuple(down[:MOST_DOWN]))
    return ClusterSurvey(Census(len(members), beating, generation_of(members)), jobs)


def _decoded(shared: Object) -> ClusterSurvey | None:
    with suppress(KeyError, *MALFORMED):
        return (
            msgspec.json.decode(shared.fields["survey"], type=ClusterSurvey) if shared.ttl else None
        )
    return None
