"""The interface that each scheduler's module provides, and the view of the node that it gets."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from nodeagent.errors import NodeAgentError
from nodeagent.model.accelerator import Inventory
from nodeagent.model.condition import Condition
from nodeagent.model.fitness import Fitness
from nodeagent.model.node import Advertisement, Member, Removed, Spare
from nodeagent.settings import Settings


class NodeView(NamedTuple):
    """This node, as the schedulers are to be told of it."""

    name: str
    inventory: Inventory
    advertisement: Advertisement
    """As the node is now, which the registry may not know."""
    registered: Member | Spare | Removed | None = None
    """The registry's last word on the node, for its task and drain. None if it has said none."""
    stopped: bool = False
    """Whether the daemon is on its way out, so that nothing will keep this true."""
    booting: bool = False
    """Whether the machine has yet to pass all its checks in this boot."""

    @property
    def member(self) -> Member | None:
        return self.registered if isinstance(self.registered, Member) else None

    @property
    def fitness(self) -> Fitness:
        drained = self.registered.drained if self.registered else None
        down = self.stopped or (self.member is not None and self.member.fitness.down)
        return replace(self.advertisement.fitness, drained=drained, down=down)

    @property
    def ready(self) -> bool:
        return self.member is not None and self.fitness.ready


def may_resume(fitness: Fitness) -> bool:
    """Whether a drain or cordon of ours may be lifted. A failing GPU often hangs its driver."""
    return fitness.fit and not fitness.doubts


class Shortfall(NamedTuple):
    """Something that the scheduler should have been told, and was not."""

    condition: Condition
    retry_seconds: float | None = None
    """When to send again, if that is sooner than usual."""
    failure: NodeAgentError | None = None
    """Set if the settings asked for what could not be done."""


class Publication(NamedTuple):
    destination: str
    content: str
    """What a dry run prints."""
    send: Callable[[], Shortfall | None]


class Scheduler(Protocol):
    SHOWS_TASK: bool
    """A scheduler that is told of hardware alone needs no registry."""

    def prepare(self, node: NodeView, settings: Settings) -> Publication:
        """Work out what to tell the scheduler, and change nothing."""
