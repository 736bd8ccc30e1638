"""The [supervisor] section, for `nodeagent run`. Variables that begin NODEAGENT_RUN_ are taken."""

from typing import Annotated

from msgspec import Meta

from nodeagent.model.address import MAX_PORT
from nodeagent.model.run import Port
from nodeagent.settings.cluster import simple_name
from nodeagent.settings.section import AbsolutePath, Clean, Seconds, Section

Delay = Annotated[float, Meta(ge=0, le=3600)]

# Each run on a node listens for its peers on a port of its own.
PEER_PORTS = 100


class SupervisorSettings(Section, frozen=True):
    """How `nodeagent run` keeps a job running."""

    name: Annotated[str, Clean(simple_name)] = "default"
    """The run's name."""
    max_restarts: Annotated[int, Meta(ge=0, lt=2**31)] = 3
    """How often the program may fail. A node's failure does not count."""
    backoff: Annotated[tuple[Delay, ...], Meta(min_length=1)] = (0, 5, 20)
    """Seconds before each restart of a failed program. The last repeats."""
    forgive_after: Annotated[float, Meta(gt=0, le=366 * 24 * 3600)] = 3600
    """An attempt that lasts so many seconds gives back the restarts spent."""
    swap_after: Annotated[int, Meta(ge=1, lt=2**31)] = 3
    """A node where the program alone fails so often yields to a standby."""
    hang_timeout: Seconds | None = None
    """Seconds without progress that mean a hang. Unset: no limit. Example: 600"""
    start_timeout: Seconds | None = None
    """Seconds that an attempt may take to start. Unset: hang_timeout. Example: 1800"""
    prepare: Annotated[str, Meta(min_length=1)] | None = None
    """A shell command that must succeed before a node takes a rank. Unset: none. Example:
    "./stage.sh" """
    any_command: bool = False
    """Allow the nodes of a run to differ in command or user."""
    share: bool = False
    """Allow a node a rank in this run beside ranks in others."""
    grace: Annotated[float, Meta(ge=0, le=24 * 3600)] = 30
    """Seconds from SIGTERM to SIGKILL, to save a checkpoint."""
    silence: Annotated[float, Meta(ge=2, le=3600)] = 15
    """A node that answers neither peers nor registry for so many seconds is lost."""
    gather: Delay = 2
    """The first attempt waits until no node has arrived for so many seconds."""
    first_port: Port = 20000
    """The lowest port that the program is given."""
    last_port: Port = 29999
    """The highest."""
    peer_port: Port = 29900
    """Supervisors talk on the first free one of 100 ports from here."""
    log_dir: AbsolutePath | None = None
    """Where output is kept. Unset: /var/log/nodeagent-runs for root, and else
    ~/.local/state/nodeagent/logs. Example: "/data/logs" """

    def __post_init__(self) -> None:
        if self.first_port > self.last_port:
            raise ValueError("first_port cannot be above last_port")

    @property
    def peer_ports(self) -> range:
        return range(self.peer_port, min(self.peer_port + PEER_PORTS, MAX_PORT + 1))

    @property
    def ttl(self) -> float:
        """After so long a node's record lapses, and its peers are asked about it."""
        return min(self.silence / 2, 2)

    @property
    def settle(self) -> float:
        """How long every node is given to find the registry again after an outage."""
        return 6 * self.ttl
