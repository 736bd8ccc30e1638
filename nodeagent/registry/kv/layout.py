"""The keys of a cluster."""

from typing import NamedTuple
from urllib.parse import quote

from nodeagent.model.address import Address
from nodeagent.registry.identity import canonical_host, is_loopback
from nodeagent.registry.kv.store import lease_for
from nodeagent.registry.records import Record

# Task keys count down from here, so that the first keys of a job are its highest tasks.
TASK_KEY_BASE = 9_999_999_999


class Keys(NamedTuple):
    """Called without its last argument, each method gives the prefix of all such keys."""

    root: str

    @property
    def view(self) -> str:
        """Holds everything that a membership is made from."""
        return f"{self.root}/view/"

    @property
    def generation(self) -> str:
        return f"{self.view}generation"

    @property
    def generation_base(self) -> str:
        return f"{self.generation}/base"

    @property
    def refilling(self) -> str:
        return f"{self.generation}/refilling"

    def of_node(self, node: str) -> tuple[str, ...]:
        kinds = (self.record, self.presence, self.spare, self.tombstone, self.history)
        return tuple(key(node) for key in kinds)

    def record(self, node: str = "") -> str:
        return f"{self.view}nodes/{node}"

    def presence(self, node: str = "") -> str:
        return f"{self.view}alive/{node}"

    def spare(self, node: str = "") -> str:
        return f"{self.view}spares/{node}"

    def brief(self, node: str = "") -> str:
        return f"{self.root}/brief/{node}"

    def history(self, node: str = "") -> str:
        return f"{self.root}/history/{node}"

    @property
    def claims(self) -> str:
        """Holds what only one node may have. Each value is the holder's name."""
        return f"{self.root}/claims/"

    def task(self, job: str, task: int | None = None) -> str:
        return f"{self.claims}tasks/{job}/{'' if task is None else TASK_KEY_BASE - task}"

    def addresses(self, *, loopback: bool) -> str:
        return f"{self.claims}{'loopback' if loopback else 'addresses'}/"

    def address(self, host: str, port: int | None = None) -> str:
        return f"{self.addresses(loopback=is_loopback(host))}{canonical_host(host)}/{port or ''}"

    def claims_of(self, record: Record) -> tuple[str, str]:
        return self.task(record.job, record.task), self.address(*Address.parse(record.address))

    def ticket(self, job: str, node: str = "") -> str:
        return f"{self.root}/queue/{job}/{node}"

    def tombstone(self, node: str) -> str:
        return f"{self.root}/gone/{node}"

    def catalog(self, run: str | None, user: str | None) -> str:
        parts = (f"{quote(part, safe='')}/" for part in (run, user) if part is not None)
        return f"{self.root}/checkpoints/{''.join(parts)}"

    def last_seen_lease(self, node: str) -> int:
        """The id of a long lease that each heartbeat renews. Its age is the node's silence."""
        return lease_for(self.record(node))
