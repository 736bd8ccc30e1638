"""An RDMA port that is slower than it has been, or than all of its like."""

from collections.abc import Collection, Iterator

from msgspec.structs import replace

from nodeagent.health.checks.baselines import KnownPort
from nodeagent.model.condition import Condition, Health

FEWEST_TO_COMPARE_WITH = 3


def follow(port: KnownPort, gbps: float | None) -> KnownPort:
    return replace(port, gbps=gbps, best_gbps=max(gbps, port.best_gbps or 0)) if gbps else port


def judge(port: KnownPort, ports: Collection[KnownPort]) -> Iterator[Condition]:
    if port.state != "up" or not port.gbps:
        return
    # Two slow ports may be a network of their own, such as the storage's. One alone is suspect.
    others = [
        each.best_gbps or 0 for each in ports if each.model == port.model and each is not port
    ]
    usual = min(others) if len(others) >= FEWEST_TO_COMPARE_WITH else 0
    if port.gbps < (expected := max(usual, port.best_gbps or 0)):
        yield Condition(
            "port_slow",
            f"the link runs at {port.gbps:g} Gb/s, not {expected:g}",
            Health.DEGRADED,
            port.name,
            remedy="Reseat or replace its cable, and check its port on the switch.",
        )
