"""The ways in which a talk with a peer fails. Each is different evidence about that peer."""

from nodeagent.errors import UnavailableError


class PeerError(UnavailableError):
    """A peer gave no usable answer."""


class PeerRefusedError(PeerError):
    """The peer's machine says that nothing listens on the port.

    A firewall can say the same, so it shows a death only of a peer that was reached before.
    """


class PeerSilentError(PeerError):
    """Nothing came in time, or there is no route. The peer may be paused, cut off or dead."""


class PeerHungUpError(PeerError):
    """Something listens, but the talk broke off: it has another key, or does not trust ours."""


class PeerFailedError(PeerError):
    """The peer is alive, and says that it could not do what was asked."""
