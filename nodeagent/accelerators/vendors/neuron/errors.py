"""Hardware errors, which the runtime writes to the kernel log and the driver counts."""

import re
from collections.abc import Iterator, Mapping

from nodeagent.accelerators.checks.results import Finding, Marks, error_counter
from nodeagent.accelerators.memory import NodeFault
from nodeagent.hardware.source import Source
from nodeagent.model.condition import Condition, Health

DEVICES = "/sys/class/neuron_device"
COUNTERS = ("mem_ecc_uncorrected", "mem_ecc_repairable_uncorrected", "sram_ecc_uncorrected")
ERROR = re.compile(r"NEURON_HW_ERR=(\w{1,60})(?:.* nd-id=(\d{1,4})\b)?", re.ASCII)
FATAL = re.compile(r"\w*UNCORRECTABLE_ERROR|DMA_ERROR")

REPLACE = "Stop and start the instance, which moves it to other hardware."
RISEN = Condition("neuron_ecc", "an uncorrected memory error", Health.UNHEALTHY, remedy=REPLACE)
EARLIER = Condition(
    "neuron_ecc_earlier", "it has had uncorrected memory errors", Health.DEGRADED, remedy=REPLACE
)


def counts(source: Source, number: int) -> dict[str, int]:
    folder = f"{DEVICES}/neuron{number}/stats/hardware"
    read = {name: source.number(f"{folder}/{name}") for name in COUNTERS}
    return {name: count for name, count in read.items() if count is not None}


def check(found: Mapping[str, int], marks: Marks) -> Iterator[Finding]:
    for name, count in found.items():
        # The driver says 0 when the firmware does not answer, so a fall is not believed.
        highest = max(count, marks.get(name, 0))
        yield from error_counter(marks, name, highest, risen=RISEN, at_first=EARLIER)


def read_message(message: str) -> NodeFault | None:
    if not (found := ERROR.search(message)):
        return None
    condition = Condition(
        f"neuron_{found[1].lower()}",
        f"the Neuron runtime reported {found[1]}",
        Health.UNHEALTHY if FATAL.fullmatch(found[1]) else Health.DEGRADED,
        subject=f"/dev/neuron{int(found[2])}" if found[2] else "neuron",
        remedy=REPLACE,
    )
    return NodeFault(condition, "neuron_errors")
