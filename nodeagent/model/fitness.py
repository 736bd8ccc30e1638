"""Whether a node may be given work, and what its conditions mean for work that is running.

`health.evaluate` makes the `Fitness` of this machine. That of any other node is built from the
same two lists in its record, so every command and scheduler reaches the same answer.
"""

import re
from enum import StrEnum

from msgspec import Struct

from nodeagent.model.condition import Condition, Health, worst

CHECK_PENDING = "check_pending"
DRAINED = "drained"
PCI_ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
# After an upgrade of NVIDIA's packages, or while Fabric Manager restarts, no new process can
# use the GPUs, but those that have them carry on.
BARS_NEW_PROCESSES = {"driver_mismatch", "fabric_not_ready"}
# These only count the accelerators that other conditions have withdrawn.
COUNTS = {"accelerator_not_found", "no_usable_accelerator", "too_few_accelerators"}
# A part of the machine gave no answer.
NO_ANSWER = {"checks_unknown", "not_observed", "nvml_failed", "nvml_timeout"}


class Standing(StrEnum):
    """A node's fitness in one word. The first that applies is given."""

    DOWN = "down"
    UNHEALTHY = "unhealthy"
    DRAINED = "drained"
    NOT_READY = "not ready"
    DEGRADED = "degraded"
    READY = "ready"


class Fitness(Struct, frozen=True):
    conditions: tuple[Condition, ...] = ()
    """Everything that is amiss, worst first."""
    lacking: tuple[Condition, ...] = ()
    """The conditions that make the node not ready. A record calls them `reasons`."""
    drained: str | None = None
    """The operator's reason, while the node is drained."""
    down: bool = False
    """Whether its daemon has stopped or fallen silent."""

    @property
    def health(self) -> Health:
        return worst(self.conditions)

    @property
    def reasons(self) -> tuple[Condition, ...]:
        """Why it is not ready, apart from being down."""
        drain = () if self.drained is None else (Condition(DRAINED, self.drained),)
        return drain + self.lacking

    @property
    def ready(self) -> bool:
        return not self.down and not self.reasons

    @property
    def fit(self) -> bool:
        """Whether it may be given new work."""
        return self.ready and not self.faults

    @property
    def pending(self) -> tuple[Condition, ...]:
        """The checks that have yet to pass. They keep new work away, and stop none."""
        return tuple(each for each in self.conditions if each.code == CHECK_PENDING)

    @property
    def doubts(self) -> tuple[Condition, ...]:
        """What could not be looked at. Not knowing is no repair, so these lift no cordon."""
        return tuple(each for each in self.conditions if each.code in NO_ANSWER)

    @property
    def faults(self) -> tuple[Condition, ...]:
        """The conditions that make it unhealthy."""
        return tuple(each for each in self.conditions if each.health == Health.UNHEALTHY)

    @property
    def fatal(self) -> tuple[Condition, ...]:
        """The faults that no running job survives: those of an accelerator or an NVSwitch.

        The same fault has the same code on every node, such as fault_xid_109.
        """
        return tuple(each for each in self.faults if _is_fatal(each))

    @property
    def survivable(self) -> tuple[Condition, ...]:
        """The faults that a job may ride out, as of a port, scratch or an operator's check."""
        harmless = BARS_NEW_PROCESSES
        if any(each.code in BARS_NEW_PROCESSES for each in self.faults):
            harmless = harmless | COUNTS
        return tuple(it for it in self.faults if not _is_fatal(it) and it.code not in harmless)

    @property
    def standing(self) -> Standing:
        if self.down:
            return Standing.DOWN
        if self.faults:
            return Standing.UNHEALTHY
        if self.drained is not None:
            return Standing.DRAINED
        if self.lacking:
            return Standing.NOT_READY
        return Standing.DEGRADED if self.conditions else Standing.READY

    @property
    def cause(self) -> Condition | None:
        """The one condition, or the drain, that best explains `standing`. It has the remedy."""
        described = {(each.code, each.message): each for each in self.conditions}
        reasons = (described.get((each.code, each.message), each) for each in self.reasons)
        return next(iter((*self.fatal, *self.faults, *reasons, *self.conditions)), None)

    @property
    def explanation(self) -> str:
        """One line that says what is wrong, where, and what to do. Empty if nothing is."""
        if not (cause := self.cause):
            return ""
        others = sum(each != cause for each in self.conditions)
        what = f"{cause} (and {others} more)" if others else str(cause)
        return f"{what.rstrip('.')}. {cause.remedy}" if cause.remedy else what


def _is_fatal(fault: Condition) -> bool:
    of_accelerator = PCI_ADDRESS.fullmatch(fault.subject or "")
    return bool(of_accelerator) and fault.code not in BARS_NEW_PROCESSES
