"""What the health checks say of ports, SSDs and memory, and what the operator's own found."""

from collections.abc import Iterator

from nodeagent.agent.describe import Description
from nodeagent.agent.doctor.results import ok, problem, warning
from nodeagent.model.condition import Condition, Health
from nodeagent.model.fitness import CHECK_PENDING


def conditions(description: Description) -> Iterator[Condition]:
    found = (*description.observed.checked, *description.observed.notices)
    for each in found:
        yield (
            problem if each.health == Health.UNHEALTHY or each.code == CHECK_PENDING else warning
        )(str(each), each.remedy)
    if not found:
        yield ok("no check of the ports, SSDs or memory has failed, and none in checks.d")
