"""What the copier of rank 0 knows in one attempt, and its means to give orders and to report."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from nodeagent.jobs.checkpoints import backup, orders, plan
from nodeagent.jobs.checkpoints.manifest import CheckpointError
from nodeagent.jobs.checkpoints.orders import Ask, Failed, Order, Reply
from nodeagent.jobs.checkpoints.plan import BACKUP, Stock, Team
from nodeagent.jobs.checkpoints.store import Holdings
from nodeagent.jobs.checkpoints.worker import Site
from nodeagent.model.checkpoint import Catalog, CatalogEntry, Checkpoint, CheckpointState, to_ranges
from nodeagent.settings.checkpoints import CheckpointSettings

SECONDS_BETWEEN_TRIES = 0.1
LONGEST_PAUSE = 2
SECONDS_TO_KEEP_TRYING = 60


class AttemptOverError(Exception):
    """Ends whatever was still being done for an attempt."""


class NodeFailedError(CheckpointError):
    """A node has answered that it cannot carry out an order."""

    def __init__(self, node: str, reason: str) -> None:
        super().__init__(f"on {node}, {reason}")
        self.node, self.reason = node, reason


@dataclass
class Lead:
    site: Site
    team: Team
    settings: CheckpointSettings
    fresh: bool
    catalog: Catalog
    ask: Ask
    standbys: Callable[[], list[str]]
    say: Callable[[str, str], None]
    """Is given a level and a text. A warning also becomes an event."""
    publish: Callable[[Catalog], None]
    stock: Stock = field(default_factory=Stock)
    lineage: str = ""
    ended: threading.Event = field(default_factory=threading.Event)

    def order(self, order: Order, nodes: Iterable[str], dated: float = 0) -> dict[str, Reply]:
        """Give an order until every node has carried it out. Raises CheckpointError."""
        replies: dict[str, Reply] = {}
        waiting, pause = list(nodes), SECONDS_BETWEEN_TRIES
        deadline = math.inf
        while True:
            replies |= self.offer(order, waiting, dated)
            failures = {node: it for node, it in replies.items() if isinstance(it, Failed)}
            if not (waiting := list(failures)):
                return replies
            deadline = min(deadline, time.monotonic() + SECONDS_TO_KEEP_TRYING)
            for node, failure in failures.items():
                if not failure.passing:
                    raise NodeFailedError(node, failure.reason)
                if time.monotonic() > deadline:
                    raise CheckpointError(f"on {node}, {failure.reason}")
            self.ended.wait(pause := min(2 * pause, LONGEST_PAUSE))

    def offer(self, order: Order, nodes: Sequence[str], dated: float = 0) -> dict[str, Reply]:
        """Give an order once, to those that take it."""
        if self.ended.is_set():
            raise AttemptOverError
        return self.ask(order, nodes, dated or time.time())

    @property
    def everyone(self) -> list[str]:
        return [*self.team.nodes, *self.standbys()]

    def take_stock(self) -> list[str]:
        """Find out what is where. Returns the nodes that have answered."""
        replies = self.order(orders.ListHoldings(), self.team.nodes)
        for _ in range(3):  # A standby may hear of the attempt a moment later.
            silent = [
                node
                for node in self.standbys()
                if not isinstance(replies.get(node), orders.Surveyed)
            ]
            replies |= self.offer(orders.ListHoldings(), silent)
            if not any(isinstance(reply, Failed) for reply in replies.values()):
                break
            self.ended.wait(SECONDS_BETWEEN_TRIES)
        surveyed = {node: it for node, it in replies.items() if isinstance(it, orders.Surveyed)}
        inventories: dict[str, Holdings] = {node: it.inventory for node, it in surveyed.items()}
        listed = (it for it in self.catalog.entries if it.state != CheckpointState.COPYING)
        self.stock = Stock({it.checkpoint.serial: it.checkpoint for it in listed})
        try:
            inventories |= {BACKUP: backup.inventory(self.site.backup)} if self.site.backup else {}
        except CheckpointError as error:
            self.stock.backup_trouble = error.message
        for holder, inventory in inventories.items():
            self.stock.checkpoints |= {each.serial: each for each in inventory.checkpoints}
            for serial, ranks in inventory.parts.items():
                parts = self.stock.holders.setdefault(serial, {})
                for rank in ranks:
                    parts.setdefault(rank, []).append(holder)
        for holder, inventory in inventories.items():
            for serial, why in inventory.unreadable.items():
                self.stock.unreadable[serial] = f"on {holder}, {why}"
        if len(folders := {surveyed[node].folder for node in self.team.nodes}) > 1:
            self.say(
                "warning",
                f"the nodes' checkpoint folders differ: {', '.join(sorted(folders)):.200}",
            )
        self.lineage = self.stock.lineage(self.team.run_id, fresh=self.fresh)
        return list(surveyed)

    def update_catalog(self, copying: Checkpoint | None = None) -> None:
        stock, nodes = self.stock, {self.site.node: 0}
        entries = []
        for checkpoint in reversed(stock.of_lineage(self.lineage)):
            parts = stock.holders_of(checkpoint).values()
            state = CheckpointState.CLASHING if checkpoint.clash else CheckpointState.COMMITTED
            state = CheckpointState.INCOMPLETE if stock.missing(checkpoint) else state
            holders = sorted({node for part in parts for node in part} - {BACKUP})
            if state == CheckpointState.INCOMPLETE:  # The operator needs to know where it was.
                earlier = (it for it in self.catalog.entries if it.checkpoint == checkpoint)
                holders += (node for it in earlier for node in self.catalog.holders(it))
            positions = to_ranges(nodes.setdefault(node, len(nodes)) for node in holders)
            entries.append(
                CatalogEntry(checkpoint, state, positions, all(BACKUP in it for it in parts))
            )
        if copying:
            writers = (
                nodes.setdefault(self.team.nodes[rank], len(nodes)) for rank in copying.parts
            )
            entries.append(CatalogEntry(copying, CheckpointState.COPYING, to_ranges(writers)))
        self.catalog = replace(
            self.catalog,
            nodes=tuple(nodes),
            entries=tuple(entries),
            folder=str(self.site.store.folder),
        )
        self.publish(self.catalog)

    def keepers(self) -> dict[str, str]:
        """Only standbys that answer count, as the run goes on listing one that has left."""
        answering = (
            node
            for node in sorted(self.standbys())
            if isinstance(self.offer(orders.ListHoldings(), [node])[node], orders.Surveyed)
        )
        return plan.keepers(self.team, answering, self.settings.copies)
