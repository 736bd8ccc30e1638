"""Limits how much of a pool is cordoned, so that a bad check cannot empty a cluster.

No transaction spans Nodes. So a node first labels itself with a claim, and only then counts: of
several that claim at once, the last to do so sees all the others.
"""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Raw, Struct

from nodeagent.kubernetes.client import JSON, METADATA_ONLY, Client
from nodeagent.schedulers.kubernetes.node import NODES, Node
from nodeagent.settings.publish import PublishSettings

MANAGER = "nodeagent-cordon"
# One short row for each Node, where even its metadata takes kilobytes.
ROWS_ONLY = f"{JSON};as=Table;g=meta.k8s.io;v=v1"
# A claim lasts a few requests. One this old was left by an agent that died.
CLAIM_SECONDS = 300


class Stage(StrEnum):
    """The values of the label `cordon`."""

    CLAIMED = "claimed"
    CORDONED = "true"
    BRAKED = "braked"


class CordonCount(NamedTuple):
    cordons: int
    pool: int
    limit_percent: float

    @property
    def has_room(self) -> bool:
        return self.cordons == 0 or 100 * self.cordons < self.limit_percent * self.pool


class _Table(Struct):
    rows: list[Raw] | None = None


class Brake:
    """Counts the cordons in the pool: the Nodes that carry this one's `cluster` label."""

    def __init__(self, client: Client, node: Node, settings: PublishSettings) -> None:
        self._client, self._name, self._settings = client, node.metadata.name, settings
        cluster = f"{settings.domain}/cluster"
        self._pool = f"{cluster}={node.metadata.labels[cluster]}"

    def count(self) -> CordonCount:
        pool = self._rows({"labelSelector": self._pool})
        return CordonCount(self._cordons(), pool, self._settings.cordon_limit_percent)

    def grants(self, claimed: Node, before: CordonCount) -> bool:
        """Whether the pool has room for this claim, beside the other claims and the cordons."""
        # Claims are read first: one that turns into a cordon meanwhile must not be missed.
        selector = self._others_at(Stage.CLAIMED)
        rivals = self._client.list(NODES, Node, METADATA_ONLY, **selector).items
        # Both times are the API server's.
        live = [it for it in rivals if _claimed_at(claimed) - _claimed_at(it) < CLAIM_SECONDS]
        return before._replace(cordons=len(live) + self._cordons()).has_room

    def _cordons(self) -> int:
        return self._rows(self._others_at(Stage.CORDONED))

    def _others_at(self, stage: Stage) -> dict[str, str]:
        return {
            "labelSelector": f"{self._pool},{self._settings.domain}/cordon={stage}",
            "fieldSelector": f"metadata.name!={self._name}",
        }

    def _rows(self, selector: dict[str, str]) -> int:
        query = selector | {"includeObject": "None"}
        table = self._client.request("GET", NODES, _Table, query=query, accept=ROWS_ONLY)
        return len(table.rows or ())


def _claimed_at(node: Node) -> float:
    time = node.metadata.managed_by(MANAGER).time
    return time.timestamp() if time else 0
