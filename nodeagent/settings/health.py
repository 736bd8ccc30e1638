"""The [health] section."""

from collections.abc import Iterable
from typing import Annotated, Literal, get_args

from msgspec import Meta
from msgspec.structs import replace

from nodeagent.model.condition import Condition, Health
from nodeagent.settings.section import Clean, Seconds, Section

CheckName = Literal[
    "accelerator_count",
    "amd_ras",
    "checks.d",
    "disk_errors",
    "disk_space",
    "fabric_health",
    "fabric_manager",
    "gpu_memory",
    "gpu_recovery",
    "gpu_slowdown",
    "gpu_temperature",
    "host_memory",
    "neuron_errors",
    "nvlink",
    "nvme_smart",
    "pcie_errors",
    "pcie_width",
    "rdma_count",
    "rdma_errors",
    "rdma_flaps",
    "rdma_rate",
    "rdma_state",
    "recurring_faults",
    "sxid",
    "xid",
]
# All of the operator's checks. One of them is checks.d/NAME.
SCRIPTS = "checks.d"


def _check_name(entry: str) -> str:
    name, _, script = entry.strip().partition("/")
    name = name.lower().replace("-", "_")
    if name not in get_args(CheckName) or (script and name != SCRIPTS):
        known = ", ".join([*get_args(CheckName), f"{SCRIPTS}/NAME"])
        raise ValueError(f"there is no check called {entry!r:.80}; the checks are {known}")
    return f"{name}/{script}" if script else name


def _check_names(entries: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(_check_name, entries))


def _file_names(entries: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(entry.strip().rpartition("/")[2] for entry in entries)


CheckNames = Annotated[tuple[str, ...], Meta(max_length=1024), Clean(_check_names)]


class HealthSettings(Section, frozen=True):
    """Which checks run, and what they expect."""

    off: CheckNames = ()
    """Checks not to run, such as "rdma_rate", or "checks.d/NAME" for one of your own."""
    report_only: CheckNames = ()
    """Checks that only degrade a node, whatever they find."""
    expect_ports: Annotated[int, Meta(ge=0, le=1024)] = 0
    """How many RDMA ports must be up."""
    expect_gbps: Annotated[float, Meta(ge=0, le=100_000)] = 0
    """The least rate of each of those."""
    min_free_percent: Annotated[float, Meta(ge=0, le=90)] = 5
    """With less space or fewer inodes than this, scratch degrades the node."""
    check_timeout: Seconds = 60
    """The deadline of each program in checks.d."""
    boot_checks: Annotated[tuple[str, ...], Clean(_file_names)] = ()
    """Programs in checks.d that must pass once in each boot before the node is ready."""
    boot_check_timeout: Seconds = 900
    """Their deadline."""
    result_seconds: Seconds = 1800
    """After so long, a check's warning is reported as out of date. A failure stays."""

    def __post_init__(self) -> None:
        if both := sorted({*self.off} & {*self.report_only}):
            raise ValueError(f"{both[0]} is in both health.off and health.report_only")
        if self.expect_gbps and not self.expect_ports:
            raise ValueError("health.expect_gbps needs health.expect_ports")

    def runs(self, check: str) -> bool:
        return not _is_among(check, self.off)

    def bars(self, check: str) -> bool:
        """Whether this check can keep work off the node."""
        return self.runs(check) and not _is_among(check, self.report_only)

    def apply(self, check: str, conditions: Iterable[Condition]) -> list[Condition]:
        """What is left of a check's conditions. If it is off, a generator is never run."""
        if not self.runs(check):
            return []
        if _is_among(check, self.report_only):
            return [_reported(condition) for condition in conditions]
        return list(conditions)


def _is_among(check: str, names: tuple[str, ...]) -> bool:
    return check in names or check.partition("/")[0] in names


def _reported(condition: Condition) -> Condition:
    withdraws = condition.health in (Health.UNAVAILABLE, Health.UNHEALTHY)
    return replace(condition, health=Health.DEGRADED) if withdraws else condition
