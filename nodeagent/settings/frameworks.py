"""The [frameworks] section."""

from typing import Annotated

from msgspec import Meta

from nodeagent.model.address import DEFAULT_PORT, MAX_PORT
from nodeagent.settings.section import Clean, Section

Ordinal = Annotated[int, Meta(ge=0, lt=2**31)]


def _distinct(ordinals: tuple[int, ...]) -> tuple[int, ...]:
    if len(set(ordinals)) < len(ordinals):
        raise ValueError("TensorFlow refuses a GPU that is listed twice")
    return ordinals


class FrameworkSettings(Section, frozen=True):
    xla_devices: bool = False
    """Also advertise XLA_CPU and XLA_GPU."""
    localhost_port: Annotated[int, Meta(ge=1, le=MAX_PORT)] = DEFAULT_PORT
    """The first port of `server-def --num-tasks`."""
    session_config: bool = False
    """Give the ServerDef a session config. Each of the next three also does."""
    visible_devices: Annotated[tuple[Ordinal, ...], Clean(_distinct)] = ()
    """The ordinals of the GPUs that the session sees. Empty: all."""
    device_filters: tuple[str, ...] = ()
    """The peers that the session sees, such as ["/job:ps"]. Empty: all."""
    coordination_service: bool = False
    """Turn on TensorFlow's coordination service, for health checks and barriers."""
    wait: tuple[str, ...] = ()
    """What `env` and `exec` wait for, such as ["worker=8", "ps=2"]."""
    check_port: bool = True
    """Whether `exec` refuses to start while the task's port is taken."""

    @property
    def wants_session_config(self) -> bool:
        parts = (self.visible_devices, self.device_filters, self.coordination_service)
        return self.session_config or any(parts)
