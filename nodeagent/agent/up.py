"""The main job, once: mount the local SSDs, find the accelerators, join and advertise."""

from collections.abc import Callable
from typing import NamedTuple

from nodeagent.accelerators.memory import MemoryFile
from nodeagent.agent.describe import Description
from nodeagent.agent.location import with_location
from nodeagent.agent.observe import observe
from nodeagent.disks.report import Report
from nodeagent.errors import NodeAgentError, UnavailableError
from nodeagent.model.node import Member
from nodeagent.registry.base import Registry
from nodeagent.registry.connect import open_registry
from nodeagent.settings import Settings


class UpResult(NamedTuple):
    report: Report | None
    """None if disks are switched off."""
    description: Description
    member: Member | None
    """None if the node could not join."""
    failure: NodeAgentError | None
    """What to raise once the rest has been shown."""


def bring_up(settings: Settings, mount_ssds: Callable[[Settings], Report]) -> UpResult:
    """A request that cannot work is refused first. An absent registry does not hold up storage."""
    # A damaged memory of faults would otherwise surface only after the disks.
    MemoryFile().recall()
    with open_registry(settings) as registry:
        obstacle = _temporary_error(registry, settings)
        report = mount_ssds(settings) if settings.disks.enabled else None
        settings = with_location(settings)
        description = observe(settings)
        if obstacle:
            return UpResult(report, description, None, obstacle)
        try:
            member = registry.join(settings, description.advertisement)
        except NodeAgentError as error:
            return UpResult(report, description, None, error)
    return UpResult(report, description, member, report.failure if report else None)


def _temporary_error(registry: Registry, settings: Settings) -> UnavailableError | None:
    try:
        registry.check_join(settings)
    except UnavailableError as error:
        return error
    return None
