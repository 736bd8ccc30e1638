"""Which nodes take ranks, and in which order: an NVLink domain stays together, then a location."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile

from nodeagent.model.run import Location, Participant


def choose(candidates: Sequence[Participant], size: int) -> list[Participant]:
    """So many of the candidates, of which there are enough, in the order of their ranks."""
    chosen = _gather(sorted(candidates, key=_task_order), size, 0)
    numa_nodes: dict[str, tuple[str, ...]] = {}
    for each in sorted(chosen, key=lambda each: _steps(each.offer.place)):
        numa_nodes.setdefault(each.offer.place.fabric, _steps(each.offer.place))

    def order(each: Participant) -> tuple[object, ...]:
        place = each.offer.place
        numa_node = numa_nodes[place.fabric] if place.fabric else _steps(place)
        return numa_node, place.fabric, _steps(place), _task_order(each)

    return sorted(chosen, key=order)


def near_their_checkpoints(candidates: Sequence[Participant], size: int) -> list[Participant]:
    """As `choose`, but a node that holds the newest checkpoint gets the rank that it had in it."""
    saved = [(each.offer.saved, each) for each in candidates if each.offer.saved]
    newest = max((serial for (serial, _), _ in saved), default=None)
    ranks = {rank: each for (serial, rank), each in saved if serial == newest and rank < size}
    taken = {each.node for each in ranks.values()}
    others = iter(choose([it for it in candidates if it.node not in taken], size - len(ranks)))
    return [ranks.get(rank) or next(others) for rank in range(size)]


def substitutes(
    holes: Mapping[int, Location], standbys: Sequence[Participant], swapped_out: Collection[str]
) -> dict[int, Participant]:
    """A standby for each rank, while they last. The closest pairs are made first."""

    def distance(pair: tuple[int, Participant]) -> tuple[object, ...]:
        rank, standby = pair
        apart = -_closeness(holes[rank], standby.offer.place)
        return standby.node in swapped_out, apart, _task_order(standby), rank

    filled: dict[int, Participant] = {}
    taken = set()
    for rank, standby in sorted(((r, s) for r in holes for s in standbys), key=distance):
        if rank not in filled and standby.node not in taken:
            filled[rank] = standby
            taken.add(standby.node)
    return filled


def _gather(nodes: list[Participant], size: int, depth: int) -> list[Participant]:
    """The smallest group that holds all, which spares the larger ones. Else the largest, whole."""
    if len(nodes) <= size or all(len(_path(each)) <= depth for each in nodes):
        return nodes[:size]
    groups = defaultdict(list)
    for each in nodes:
        groups["".join(_path(each)[depth : depth + 1])].append(each)
    chosen: list[Participant] = []

    def score(name: str) -> tuple[int, ...]:
        group, wanted = groups[name], size - len(chosen)
        near = _closeness(chosen[0].offer.place, group[0].offer.place) if chosen else 0
        # Nodes that name no place are not known to be together, so they come last.
        return bool(name), min(len(group), wanted), near, -len(group)

    while len(chosen) < size:
        chosen += _gather(groups.pop(max(groups, key=score)), size - len(chosen), depth + 1)
    return chosen


def _closeness(one: Location, other: Location) -> int:
    pairs = zip(_steps(one), _steps(other), strict=False)
    shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    same_domain = bool(one.fabric) and one.fabric == other.fabric
    return shared + same_domain * 2**16


def _steps(place: Location) -> tuple[str, ...]:
    return tuple(filter(None, place.location.split("/")))


def _path(participant: Participant) -> tuple[str, ...]:
    return participant.offer.place.fabric, *_steps(participant.offer.place)


def _task_order(participant: Participant) -> tuple[object, ...]:
    task = participant.offer.task
    return task is None, task, participant.node
