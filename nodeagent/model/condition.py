"""One thing that is amiss with a device, a disk or a node."""

import re
from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

from nodeagent.model.limits import Timestamp


class Health(StrEnum):
    """From best to worst. Only an accelerator can be unknown or unavailable."""

    HEALTHY = "healthy"
    UNKNOWN = "unknown"
    DEGRADED = "degraded"
    UNAVAILABLE = "unavailable"
    UNHEALTHY = "unhealthy"


HEALTH_STATES = tuple(Health)
NODE_HEALTH_STATES = (Health.HEALTHY, Health.DEGRADED, Health.UNHEALTHY)


class ConditionCode(StrEnum):
    """The base of the enums that name conditions.

    A file that finds conditions declares their codes in a subclass, each with a docstring on the
    line below it, which the reference shows.
    """


class Condition(Struct, frozen=True, omit_defaults=True):
    code: str
    """A `ConditionCode`, or another release's. It is for programs, so it never changes."""
    message: str
    health: Health | None = None
    """None leaves it to `health.evaluate` to say how bad this is."""
    subject: str | None = None
    """A PCI address, disk, port or check."""
    since: Timestamp | None = None
    """When it began, in seconds since the epoch."""
    remedy: str | None = None

    def __str__(self) -> str:
        named = not self.subject or re.search(rf"\b{re.escape(self.subject)}\b", self.message)
        return self.message if named else f"{self.subject}: {self.message}"


def worst(conditions: Iterable[Condition]) -> Health:
    return HEALTH_STATES[max(map(severity, conditions), default=0)]


def severity(condition: Condition) -> int:
    """Return a key by which conditions sort from the mildest to the worst."""
    return HEALTH_STATES.index(condition.health or Health.HEALTHY)
