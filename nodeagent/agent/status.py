"""`status`: what the registry says of a node and, if it is this machine, what it has now."""

import socket
from typing import NamedTuple

from msgspec.structs import replace

from nodeagent import config
from nodeagent.agent.describe import Description
from nodeagent.agent.observe import observe
from nodeagent.agent.space import DiskSpace, measure_space
from nodeagent.errors import NodeAgentError
from nodeagent.health import history
from nodeagent.model.node import Advertisement, Member, Spare
from nodeagent.registry.connect import open_registry
from nodeagent.registry.errors import NotMemberError
from nodeagent.registry.identity import node_name

SEE_NODES = "`nodeagent nodes` lists the members and spares."


class Status(NamedTuple):
    description: Description | None = None
    """None for another machine's node."""
    spaces: tuple[DiskSpace, ...] = ()
    record: Member | Spare | None = None
    absence: NotMemberError | None = None
    """Why the registry has no such node."""
    failure: NodeAgentError | None = None
    """Why the registry could not say. The rest is still worth showing."""

    @property
    def stale(self) -> bool:
        """Whether the registry's record differs from a fresh scan."""
        if not (self.record and self.description):
            return False
        return _scanned(self.record.advertisement) != _scanned(self.description.advertisement)


def node_status(loaded: config.Config) -> Status:
    settings, status = loaded.settings, Status()
    if is_this_machine(loaded):
        description = observe(settings)
        status = Status(description, tuple(measure_space(description.observed.storage)))
    try:
        with open_registry(settings) as registry:
            return status._replace(record=registry.node(node_name(settings)))
    except NotMemberError as error:
        if not status.description:  # Advice to join would have a bastion format its own disks.
            error = NotMemberError(error.message, hint=SEE_NODES)
        return status._replace(absence=error)
    except NodeAgentError as error:
        return status._replace(failure=error)


def is_this_machine(loaded: config.Config) -> bool:
    """--node names this machine if it goes by that name, or has joined under it in this boot."""
    if not loaded.from_flag("node.name"):
        return True
    name = node_name(loaded.settings)
    own = config.load(loaded.file).settings.node.name or socket.gethostname().lower()
    return name == own or history.was_judged_here(name)


def _scanned(advertisement: Advertisement) -> Advertisement:
    """Less what a scan cannot find again: when each condition began, and a scheduler's location."""
    conditions = tuple(replace(each, since=None) for each in advertisement.conditions)
    return replace(advertisement, conditions=conditions, location=None)
