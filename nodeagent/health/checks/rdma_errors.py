"""The error counters of an RDMA port, and its driver's reports that the adapter has failed.

The limits are NVSentinel's. Errors that a peer or a busy fabric can cause only degrade.
"""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from nodeagent.hardware.source import Source
from nodeagent.health.checks.baselines import ALL_ONES, HOUR, MINUTE, Counter, KnownPort, Limit
from nodeagent.health.checks.log_rules import LogRule
from nodeagent.health.checks.port_reader import PortReading
from nodeagent.model.condition import Condition, Health


class Rule(NamedTuple):
    path: str
    """From the port's folder."""
    limit: Limit
    health: Health = Health.DEGRADED

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


def _each_second(errors: int) -> Limit:
    return Limit(errors * MINUTE, MINUTE)


VERBS_RULES = (
    Rule("counters/local_link_integrity_errors", Limit(), Health.UNHEALTHY),
    Rule("counters/excessive_buffer_overrun_errors", Limit(), Health.UNHEALTHY),
    Rule("counters/symbol_error", Limit(120, HOUR), Health.UNHEALTHY),
    Rule("counters/link_error_recovery", Limit(5, MINUTE)),
    Rule("counters/port_rcv_errors", _each_second(10)),
    Rule("counters/port_xmit_discards", _each_second(100)),
    Rule("hw_counters/rnr_nak_retry_err", Limit()),
    Rule("hw_counters/local_ack_timeout_err", _each_second(1)),
    Rule("hw_counters/roce_slow_restart", _each_second(10)),
)
EFA_RULES = (
    Rule("../../hw_counters/no_completion_cmds", Limit(), Health.UNHEALTHY),
    Rule("hw_counters/rx_drops", _each_second(100)),
    Rule("hw_counters/retrans_timeout_events", _each_second(1)),
    Rule("hw_counters/unresponsive_remote_events", _each_second(1)),
    Rule("hw_counters/impaired_remote_conn_events", _each_second(1)),
)
SECONDS_HELD: dict[Health, float] = {Health.UNHEALTHY: HOUR, Health.DEGRADED: 10 * MINUTE}
REMEDIES: dict[Health, str] = {
    Health.UNHEALTHY: "Check its cable and adapter. It clears after an hour with no such errors, "
    "or with `nodeagent clear-faults`.",
    Health.DEGRADED: "If other nodes have it too, suspect the fabric or the job, else its cable.",
}

ADAPTER_FAILED = LogRule(
    "rdma_errors",
    (
        r"mlx5_core (\S+): .*device's health compromised",
        r"mlx5_core (\S+): .*unrecoverable hardware error",
        r"mlx5_core (\S+): .*timeout\. Will cause a leak of a command resource",
        r"efa (\S+?):? .*Admin queue is closed",
    ),
    Condition(
        "adapter_failed",
        "the driver reports that the adapter's firmware has failed",
        Health.UNHEALTHY,
        remedy="Reboot, and have the adapter replaced if it happens again.",
    ),
)


def count(
    port: KnownPort, link: PortReading, source: Source, since: float, now: float
) -> KnownPort:
    """What was counted before the port was first seen up is no news."""
    # A link that goes down or trains again makes errors, and that is judged by itself.
    dropped = any(time >= since for time in (*port.drops_seen, *port.drops_counted))
    steady = port.state == "up" and not dropped
    counters = dict(port.counters)
    for rule in EFA_RULES if link.port.type == "EFA" else VERBS_RULES:
        value = source.number(f"{link.port.folder}/{rule.path}")
        if (counter := counters.get(rule.name)) and steady:
            counters[rule.name] = counter.after(value, rule.limit, now - since, now)
        elif value is not None and value not in ALL_ONES:
            counters[rule.name] = replace(counter or Counter(0), value=value)
    return replace(port, counters=counters)


def judge(port: KnownPort, now: float) -> Iterator[Condition]:
    for rule in (*VERBS_RULES, *EFA_RULES):
        exceeded_at = (counter := port.counters.get(rule.name)) and counter.exceeded_at
        if exceeded_at and now - exceeded_at < SECONDS_HELD[rule.health]:
            yield Condition(
                f"port_{rule.name.removeprefix('port_')}",
                f"its counter {rule.name} {_rose(rule.limit)}",
                rule.health,
                port.name,
                remedy=REMEDIES[rule.health],
            )


def _rose(limit: Limit) -> str:
    span = "an hour" if limit.seconds == HOUR else "a minute"
    return f"rose by more than {limit.errors} {span}" if limit.errors else "rose"
