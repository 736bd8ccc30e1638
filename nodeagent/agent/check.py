"""`check`: the verdict that the daemon would reach on this machine, with no daemon or registry."""

import os
from typing import NamedTuple

from nodeagent.accelerators.watch import scan_and_remember
from nodeagent.agent.describe import describe_and_remember
from nodeagent.disks.status import storage_status
from nodeagent.errors import NeedsRootError
from nodeagent.health.checks.machine import MachineChecks
from nodeagent.model.accelerator import Inventory
from nodeagent.model.condition import Condition, Health, worst
from nodeagent.model.fitness import Fitness
from nodeagent.settings import Settings


class Verdict(NamedTuple):
    conditions: tuple[Condition, ...]
    """Worst first."""
    ready: bool
    """As far as the machine can tell. A drain is the registry's to know."""
    inventory: Inventory
    fitness: Fitness

    @property
    def health(self) -> Health:
        return worst(self.conditions)

    @property
    def passed(self) -> bool:
        return self.ready and self.health != Health.UNHEALTHY


def check_node(settings: Settings) -> Verdict:
    checks = MachineChecks(settings)
    inventory = scan_and_remember(settings, also=checks.kernel_log.subscriber)
    # A mask here is some job's, as in a prolog of Slurm, and says nothing of the machine.
    found = describe_and_remember(settings, inventory, checks, environ={}).advertisement
    return Verdict(found.conditions, not found.reasons, inventory, found.fitness)


def run_slow(settings: Settings) -> None:
    from nodeagent.health.checks.slow import run_slow_checks

    if os.geteuid() != 0:
        raise NeedsRootError(
            "only root can run the slow checks",
            hint="Without --run, `check` shows what they last found.",
        )
    run_slow_checks(settings.health, storage_status(settings))
