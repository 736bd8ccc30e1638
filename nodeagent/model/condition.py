"""One thing that is amiss with a device, a disk or a node."""

import re
from collections.abc import Iterable
from enum import StrEnum
from typing import Literal, get_args

from msgspec import Struct

from nodeagent.model.limits import Timestamp

# From best to worst. Only an accelerator can be unknown or unavailable.
Health = Literal["healthy", "unknown", "degraded", "unavailable", "unhealthy"]
HEALTH_STATES: tuple[Health, ...] = get_args(Health)
NODE_HEALTH_STATES: tuple[Health, ...] = ("healthy", "degraded", "unhealthy")


class ConditionCode(StrEnum):
    """The base of the enums that name conditions.

    A file that finds conditions declares their codes in a subclass, each with a docstring on the
    line below it. `health.catalogue` collects them for the reference.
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
    states = (condition.health or "healthy" for condition in conditions)
    return max(states, key=HEALTH_STATES.index, default="healthy")
