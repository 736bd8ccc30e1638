"""Fewer working RDMA ports than the settings expect."""

from collections.abc import Iterable, Iterator

from nodeagent.health.checks.baselines import KnownPort
from nodeagent.model.condition import Condition, Health
from nodeagent.settings.health import HealthSettings


def judge(ports: Iterable[KnownPort], wanted: HealthSettings) -> Iterator[Condition]:
    least = wanted.expect_gbps
    working = sum(port.state == "up" and (port.gbps or least) >= least for port in ports)
    if working < wanted.expect_ports:
        rate = f" at {least:g} Gb/s" if least else ""
        yield Condition(
            "too_few_ports",
            f"{working} of {wanted.expect_ports} expected RDMA ports are up{rate}",
            Health.UNHEALTHY,
            "rdma",
            remedy="Compare `nodeagent topology` with health.expect_ports, and check the cables.",
        )
