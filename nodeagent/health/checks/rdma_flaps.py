"""An RDMA link that keeps dropping. Once or twice may be a restart of its switch."""

from collections.abc import Iterator

from msgspec.structs import replace

from nodeagent.hardware.source import Source
from nodeagent.health.checks.baselines import ALL_ONES, HOUR, KnownPort
from nodeagent.health.checks.port_reader import PortReading
from nodeagent.model.condition import Condition, Health

# So many drops within so many hours, worst first.
LIMITS: tuple[tuple[int, int, Health], ...] = ((5, 1, Health.UNHEALTHY), (3, 12, Health.DEGRADED))
DROPS_KEPT = max(drops for drops, _, _ in LIMITS)
# The counter has 8 bits, and does not wrap.
COUNTER_FULL = 255


def follow(before: KnownPort | None, port: KnownPort, now: float) -> KnownPort:
    if before and before.state == "up" and port.state in ("down", "starting"):
        return replace(port, drops_seen=(*port.drops_seen, now)[-DROPS_KEPT:])
    return port


def count(port: KnownPort, link: PortReading, source: Source, since: float) -> KnownPort:
    """An InfiniBand port also counts the drops that were too short to be seen."""
    value = source.number(f"{link.port.folder}/counters/link_downed")
    if value is None or value in ALL_ONES:
        return port
    rise = 0 if port.link_downed is None else min(value - port.link_downed, DROPS_KEPT)
    # They get the earliest time that they can have, which may be long ago if no daemon runs.
    drops = (*port.drops_counted, *[since] * rise)
    return replace(port, link_downed=value, drops_counted=drops[-DROPS_KEPT:])


def judge(port: KnownPort, now: float) -> Iterator[Condition]:
    if port.link_downed == COUNTER_FULL:
        yield Condition(
            "port_counter_full",
            f"its count of drops has stopped at {COUNTER_FULL}, so short ones go unseen",
            Health.DEGRADED,
            port.name,
            remedy="Check its cable, and reset the counters with `perfquery -R`.",
        )
    for drops, hours, health in LIMITS:
        if any(
            sum(now - time < hours * HOUR for time in times) >= drops
            for times in (port.drops_seen, port.drops_counted)
        ):
            yield Condition(
                "port_flapping",
                f"the link dropped {drops} times or more within {hours} h",
                health,
                port.name,
                remedy="Reseat or replace its cable, then run `nodeagent clear-faults`.",
            )
            return
