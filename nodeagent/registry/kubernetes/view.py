"""Reads the whole cluster: from every node's ConfigMap, or in brief from the Leases alone."""

import random
import time
from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import NamedTuple

from nodeagent.model.node import BadRecord, Member, Membership
from nodeagent.registry.kubernetes import leases
from nodeagent.registry.kubernetes.api import Listed, Selection
from nodeagent.registry.kubernetes.names import DOMAIN, Role
from nodeagent.registry.kubernetes.objects import Object
from nodeagent.registry.kubernetes.space import NodeObjects, Space
from nodeagent.registry.kubernetes.table import Table, bad_lease, membership_of
from nodeagent.registry.membership import ListedNode, reread
from nodeagent.registry.wait import progress_of

# If every member of a job waits, all of them together read this many while they cannot start.
LEASES_A_SECOND = 2000
# However busy the cluster is, whoever follows it spends no more than a fifth of the time reading.
REST_FACTOR = 4

_PLACE = attrgetter("job", "task", "address")


class _Reading(NamedTuple):
    membership: Membership
    listed: Listed
    seconds: float = 0


def membership(space: Space) -> Membership:
    return _read(space).membership


def follow(space: Space, deadline: float) -> Iterator[Membership]:
    def wait(last: _Reading) -> None:
        rested = min(time.monotonic() + REST_FACTOR * last.seconds, deadline)
        space.api.await_change(space.selection(Role.TASK, Role.SPARE), last.listed, deadline)
        time.sleep(max(rested - time.monotonic(), 0))

    shown = None
    for reading in reread(lambda: _read(space), wait, deadline):
        if reading.membership != shown:
            yield (shown := reading.membership)


def all_nodes(space: Space) -> Iterator[NodeObjects]:
    config_maps = space.listed(Role.NODE).objects
    table = Table(space, space.listed(Role.TASK, Role.SPARE))
    return filter(None, (_node_of(space, each, table) for each in config_maps))


def absent_nodes(space: Space) -> Iterator[NodeObjects]:
    taskless = Selection(Role.NODE, f"{space.names.selector(Role.NODE)},!{DOMAIN}task")
    config_maps = space.api.list(taskless).objects
    spares = Table(space, space.listed(Role.SPARE))
    nodes = (_node_of(space, each, spares) for each in config_maps)
    return (node for node in nodes if node and not node.found)


def _read(space: Space) -> _Reading:
    began = time.monotonic()
    config_maps = space.listed(Role.NODE).objects
    table = Table(space, space.listed(Role.TASK, Role.SPARE))
    if not config_maps:
        space.api.check_namespace()
    nodes = _matched(space, config_maps, table)
    if any(isinstance(each, BadRecord) for each in nodes):
        # A node that came or went between the two lists only seems to be damaged.
        newer = {each.name: each for each in space.listed(Role.NODE).objects}
        sound = (each for each in config_maps if _is_member(space, each, table))
        newer |= {each.name: each for each in sound}
        nodes = _matched(space, list(newer.values()), table)
    return _Reading(membership_of(space, nodes), table.listed, time.monotonic() - began)


def _matched(space: Space, config_maps: list[Object], table: Table) -> list[ListedNode]:
    """The members and spares in order of name, and then whatever does not fit together."""
    owners = {each.name: _node_of(space, each, table) for each in config_maps}
    nodes = sorted(filter(None, owners.values()), key=attrgetter("name"))
    found = {own.name: node for own in nodes if (node := space.dated(own))}
    unnamed = (name for name, own in owners.items() if own is None)
    bad = [BadRecord(f"configmap/{name}", "does not say whose it is") for name in unnamed]
    for name, brief in table.members.items():
        node = found.get(brief.node)
        agrees = isinstance(node, Member) and _PLACE(node) == _PLACE(brief)
        if not (agrees or isinstance(node, BadRecord)):
            bad.append(bad_lease(table.leases[name], "is borne out by no record of that node"))
    return [*found.values(), *bad, *table.damaged()]


def _node_of(space: Space, config_map: Object, table: Table) -> NodeObjects | None:
    node = config_map.data.get("node", "")
    if space.names.name(Role.NODE, node).text != config_map.name:
        return None
    own = space.parse(node, config_map)
    name = space.lease_name(own)
    return space.with_lease(own, table.leases.get(name.text) if name else None)


def _is_member(space: Space, config_map: Object, table: Table) -> bool:
    own = _node_of(space, config_map, table)
    return bool(own and own.record and own.holds_lease)


def roster(
    space: Space, wanted: Mapping[str, int], deadline: float, node: str | None
) -> Iterator[Membership]:
    """All cannot be ready before any one is, so it watches just one Lease that is not."""
    period = max(sum(wanted.values()) ** 2 / LEASES_A_SECOND, 2)

    def wait(last: _Reading) -> None:
        until = min(deadline, time.monotonic() + period * random.uniform(0.5, 1))
        obstacle, watched = space.selection(Role.TASK, node=node or ""), []
        if missing := progress_of(last.membership, wanted).missing:
            obstacle = Selection.of(space.names.task(missing[-1].job, missing[-1].last_task))
            watched = [each for each in last.listed.objects if each.name == obstacle.name]
        space.api.await_change(obstacle, Listed(watched, last.listed.version), until)
        # A claim is followed at once by the brief, and one list will do for both.
        claimed = space.api.list(obstacle)
        if any(leases.is_pending(space, each) for each in claimed.objects):
            space.api.await_change(obstacle, claimed, until)

    return (each.membership for each in reread(lambda: _brief(space, node), wait, deadline))


def _brief(space: Space, node: str | None) -> _Reading:
    table = Table(space, space.listed(Role.TASK))
    if not table.leases:
        space.api.check_namespace()
    nodes: list[ListedNode] = [each for each in table.members.values() if each.node != node]
    if node and (whole := space.dated(own := space.read(node))):
        listed = table.members.get(own.lease.name) if own.lease else None
        if not isinstance(whole, Member) or (listed and listed.node == node):
            nodes.append(whole)
    return _Reading(membership_of(space, [*nodes, *table.damaged()]), table.listed)
