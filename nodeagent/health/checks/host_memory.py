"""Uncorrected errors in the host's memory. Corrected ones are normal, and harm nothing."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from nodeagent.hardware.source import Source
from nodeagent.health.checks.baselines import Counter, Limit
from nodeagent.health.checks.log_rules import LogRule
from nodeagent.model.condition import Condition, Health

CONTROLLERS = "/sys/devices/system/edac/mc"
UNCORRECTED = Condition(
    "memory_uncorrected",
    "the host's memory had an uncorrected error",
    Health.UNHEALTHY,
    remedy="The kernel log or the BMC names the module. Have it replaced.",
)

# A guest has no memory controller to ask. A page that was retired as a precaution is logged as
# "soft offline", and so does not match.
PAGE_LOST = LogRule("host_memory", (r"(Memory) failure: 0x\w+: recovery action for",), UNCORRECTED)
SUBJECTS = {"Memory": "memory"}


def count(known: Mapping[str, Counter], source: Source, now: float) -> dict[str, Counter]:
    """These counters start at 0 in each boot."""
    counters = dict(known)
    for name in source.names(CONTROLLERS):
        if (value := source.number(f"{CONTROLLERS}/{name}/ue_count")) is not None:
            counters[name] = known.get(name, Counter(0)).after(value, Limit(), 0, now)
    return counters


def judge(controllers: Mapping[str, Counter]) -> Iterator[Condition]:
    for name, counter in controllers.items():
        if counter.exceeded_at:
            yield replace(UNCORRECTED, subject=name)
