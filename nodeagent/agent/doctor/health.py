"""What the health checks say of ports, SSDs and memory, and what the operator's own found."""

from collections.abc import Iterator

from nodeagent.agent.doctor.results import ok, problem, warning
from nodeagent.disks.status import storage_status
from nodeagent.health.checks.machine import MachineChecks
from nodeagent.model.condition import Condition, Health
from nodeagent.settings import Settings


def conditions(settings: Settings) -> Iterator[Condition]:
    found = MachineChecks(settings).look(storage_status(settings), remember=False)
    for each in found:
        yield (problem if each.health == Health.UNHEALTHY else warning)(str(each), each.remedy)
    if not found:
        yield ok("no check of the ports, SSDs or memory has failed, and none in checks.d")
