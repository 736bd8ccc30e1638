"""Finds node.location on Kubernetes, where the settings leave it open."""

import structlog
from msgspec.structs import replace

from nodeagent.agent.event_loop import Callback, EventLoop
from nodeagent.agent.observers import ObservationUpdate
from nodeagent.errors import NodeAgentError
from nodeagent.health.evaluate import Observations
from nodeagent.registry.connect import registry_url
from nodeagent.settings import Settings

log = structlog.get_logger()

FIRST_RECHECK_SECONDS = 2
# A credential plugin and a request, and both again after a 401, with room to spare.
TIMEOUTS_PER_LOOK = 12


def on_kubernetes(settings: Settings) -> bool:
    """Whether the settings say that this machine is a Node."""
    return "kubernetes" in settings.publish.targets or registry_url(settings).scheme == "kubernetes"


def comes_from_node(settings: Settings) -> bool:
    wanted = not settings.node.location and settings.publish.location_labels != ()
    return wanted and on_kubernetes(settings)


class LocationObserver:
    """A location only orders ranks, so not knowing it is no fault of the node."""

    name = "location"

    def __init__(self, settings: Settings) -> None:
        self.period: float = FIRST_RECHECK_SECONDS
        self.timeout: float = TIMEOUTS_PER_LOOK * settings.publish.kubernetes_timeout
        self._settings = settings
        self._problem: str | None = None

    def configure(self, settings: Settings) -> None:
        """The label is read as it was at the start."""

    def listen(self, loop: EventLoop, trigger: Callback) -> None:
        """Labels come in a Node's first minutes, so looks that grow rarer are enough."""

    def look(self, known: Observations) -> ObservationUpdate:
        self.period = min(2 * self.period, self._settings.service.rescan_interval)
        location = self.find() or known.location
        return lambda observed: replace(observed, location=location)

    def find(self) -> str | None:
        from nodeagent.schedulers.kubernetes.location import read_location

        try:
            return read_location(self._settings)
        except NodeAgentError as error:
            if error.message != self._problem:
                log.warning(f"the location is unknown: {error.message}", hint=error.hint)
            self._problem = error.message
            return None


def with_location(settings: Settings) -> Settings:
    """For a command that looks once."""
    if not comes_from_node(settings):
        return settings
    location = LocationObserver(settings).find()
    return replace(settings, node=replace(settings.node, location=location))
