"""The decisions: who copies what, which checkpoint an attempt resumes from, and which are kept."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice

from msgspec import Struct

from nodeagent.model.checkpoint import Checkpoint, Layout, to_ranges

BACKUP = "the backup folder"
"""Stands among the holders, and is the name of no node."""
# To put copies in another location, a node takes on up to so many times its share.
MOST_SHARES = 3

Holders = dict[int, list[str]]
"""The nodes that have each part of a checkpoint, by the rank that wrote it."""


class Team(Struct, frozen=True):
    """The nodes of one attempt, in order of rank."""

    run_id: str
    attempt: int
    began: float
    nodes: tuple[str, ...]
    locations: tuple[str, ...]

    @property
    def id(self) -> str:
        return f"{self.run_id} {self.attempt} {self.began}"

    def rank_of(self, node: str) -> int | None:
        return self.nodes.index(node) if node in self.nodes else None


def keepers(team: Team, standbys: Iterable[str], copies: int) -> dict[str, str]:
    """Return the nodes that take copies, with their locations. Standbys make up for few ranks."""
    extra = islice(standbys, max(copies - len(team.nodes), 0))
    return dict(zip(team.nodes, team.locations, strict=True)) | dict.fromkeys(extra, "")


def place(
    holders: Holders, team: Team, locations: Mapping[str, str], copies: int
) -> dict[str, list[int]]:
    """Return the parts that each node is to fetch, for all to be on `copies` of these nodes.

    A rank's own node comes first. The others lie evenly round a ring of the nodes in order of
    location, which makes them few for each node, and far apart.
    """
    ring = sorted(locations, key=locations.__getitem__)
    positions = {node: position for position, node in enumerate(ring)}
    copies = min(copies, len(ring))
    load = Counter(node for nodes in holders.values() for node in nodes)
    share = -(-copies * len(holders) // max(len(ring), 1))
    several_locations = len(set(locations.values())) > 1
    wanted: dict[str, list[int]] = {}

    def choose(rank: int, have: list[str]) -> str:
        own = team.nodes[rank % len(team.nodes)]
        if own in positions and own not in have and locations[own] not in map(locations.get, have):
            return own
        start = positions[have[0]] + len(have) * len(ring) // copies if have else rank
        start %= len(ring)
        free = [node for node in ring[start:] + ring[:start] if node not in have]
        taken = {locations[node] for node in have}
        for most in (share, MOST_SHARES * share) if several_locations else ():
            if found := next((n for n in free if locations[n] not in taken and load[n] < most), ""):
                return found
        return next((node for node in free if load[node] < share), free[0])

    for rank, nodes in sorted(holders.items()):
        have = [node for node in nodes if node in positions]
        while nodes and len(have) < copies:
            have.append(node := choose(rank, have))
            load[node] += 1
            wanted.setdefault(node, []).append(rank)
    return wanted


class Stock(Struct):
    """The committed checkpoints that anyone knows of, and where their parts are."""

    checkpoints: dict[int, Checkpoint] = {}
    holders: dict[int, Holders] = {}
    unreadable: dict[int, str] = {}
    """Why some node cannot read its record of each of these."""
    backup_trouble: str = ""
    """Why the backup folder cannot be listed."""

    def holders_of(self, checkpoint: Checkpoint) -> Holders:
        found = self.holders.get(checkpoint.serial, {})
        return {rank: list(found.get(rank, ())) for rank in checkpoint.parts}

    def missing(self, checkpoint: Checkpoint) -> list[int]:
        return [rank for rank, nodes in self.holders_of(checkpoint).items() if not nodes]

    def of_lineage(self, lineage: str) -> list[Checkpoint]:
        """Return those that descend from one start, newest first."""
        found = (each for each in self.checkpoints.values() if each.lineage == lineage)
        return sorted(found, key=lambda each: each.serial, reverse=True)

    def lineage(self, run_id: str, *, fresh: bool) -> str:
        """Return the lineage that a run continues, or begins."""
        if fresh or not self.checkpoints:
            return run_id
        return self.checkpoints[max(self.checkpoints)].lineage


def layout_for(checkpoint: Checkpoint, setting: Layout) -> Layout:
    """Return how to restore it. Parts are always stored apart, so `own` can be chosen later."""
    return "own" if "own" in (checkpoint.layout, setting) else "all"


class Obstacle(Struct, frozen=True):
    """Why an attempt cannot resume from a checkpoint."""

    reason: str
    remedy: str


def obstacle(
    checkpoint: Checkpoint, missing: Collection[int], size: int, setting: Layout
) -> Obstacle | None:
    layout = layout_for(checkpoint, setting)
    if layout == "own" and checkpoint.size != size:
        reason = (
            f"it was saved by {checkpoint.size} ranks with the layout own, and there are {size}"
        )
        return Obstacle(reason, f"Run with --size {checkpoint.size}")
    if missing:
        ranks = f"rank{'s' if len(missing) > 1 else ''} {to_ranges(missing):.40}"
        return Obstacle(
            f"no good copy is left of what {ranks} wrote", "Start the run on its holders"
        )
    if layout == "all" and checkpoint.clash:
        return Obstacle(checkpoint.clash, 'Set checkpoints.layout = "own"')
    return None


def kept(stock: Stock, lineage: str, keep: int) -> list[Checkpoint]:
    """Return the newest whole ones, and beyond them the last that has no clash. Newest first."""
    whole = [each for each in stock.of_lineage(lineage) if not stock.missing(each)]
    sound = [each for each in whole if not each.clash][:1]
    return whole[:keep] + [each for each in sound if each not in whole[:keep]]


def next_serial(known: Iterable[int], now: float) -> int:
    """Return a number above all that are known. The time keeps it from those on absent nodes."""
    return max(max(known, default=0) + 1, int(now * 1000))


def nearest_first(nodes: Sequence[str], me: str, spread: int) -> list[str]:
    """Order a part's holders for reading: this node, the others from a varying one, the backup."""
    others = [node for node in nodes if node not in (me, BACKUP)]
    start = spread % len(others) if others else 0
    ordered = me, *others[start:], *others[:start], BACKUP
    return [node for node in ordered if node in nodes]
