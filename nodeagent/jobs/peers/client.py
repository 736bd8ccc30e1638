"""Calls a peer. Every call blocks, so a supervisor makes it on a thread apart from its loop."""

import socket
from contextlib import ExitStack, suppress
from typing import Self

from msgspec import Struct

from nodeagent.jobs.peers.errors import (
    PeerError,
    PeerHungUpError,
    PeerRefusedError,
    PeerSilentError,
)
from nodeagent.jobs.peers.keys import Identity
from nodeagent.jobs.peers.link import GREETING, KNOCK, PROTOCOL, MessageT, PeerLink, as_peer_errors
from nodeagent.model.run import Contact


class Peer(Struct, frozen=True, array_like=True):
    """Where a peer listens, and the public key that it must prove."""

    host: str
    port: int
    key: str

    @classmethod
    def of(cls, contact: Contact, *, copier: bool = False) -> Self:
        """A supervisor, or its copier of checkpoints. Nothing listens on port 0."""
        return cls(contact.host, (*contact.peer_ports, 0, 0)[copier], contact.session)


def connect(identity: Identity, peer: Peer, timeout: float) -> PeerLink:
    """Open a link, on which each step may take `timeout` seconds."""
    try:
        context = identity.context(peer.key, server=False)
    except ValueError:
        raise PeerHungUpError(f"the record of {peer.host} holds no valid key") from None
    with _dial(peer, timeout) as plain, as_peer_errors(), ExitStack() as on_failure:
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        plain.sendall(GREETING.pack(PROTOCOL, identity.key.encode()))
        link = PeerLink(on_failure.enter_context(context.wrap_socket(plain)), peer.key, timeout)
        on_failure.pop_all()
        return link


def knock(peer: Peer, timeout: float) -> bool:
    """Ask whether a peer is there, which works before it has heard of our key."""
    with suppress(PeerError, OSError), _dial(peer, timeout) as plain:
        plain.sendall(GREETING.pack(KNOCK, peer.key.encode()))
        return plain.recv(len(KNOCK), socket.MSG_WAITALL) == KNOCK
    return False


def _dial(peer: Peer, timeout: float) -> socket.socket:
    where = f"port {peer.port} of {peer.host}"
    try:
        return socket.create_connection((peer.host, peer.port), timeout, all_errors=True)
    except ExceptionGroup as group:
        # A host may have several addresses, and the peer may be behind the one that is silent.
        others = [e for e in group.exceptions if not isinstance(e, ConnectionRefusedError)]
        if not others:
            raise PeerRefusedError(f"{where} refuses connections") from None
        raise PeerSilentError(f"{where} does not answer: {others[0]}") from None
    except (OSError, UnicodeError) as error:
        raise PeerSilentError(f"{where} cannot be found: {error}") from None


class PeerClient:
    """Asks one peer again and again, over a link that it keeps open. For one thread at a time."""

    def __init__(self, identity: Identity, peer: Peer) -> None:
        self.peer = peer
        self._identity = identity
        self._link: PeerLink | None = None

    def ask(self, request: Struct, reply: type[MessageT], timeout: float) -> MessageT:
        """Return the peer's reply. The request may arrive twice, and must be harmless if it does.

        A link that has been closed is dialled again at once: only that tells if the peer has died.
        """
        if self._link:
            with suppress(PeerHungUpError):
                return self._ask_on(self._link, request, reply, timeout)
        self._link = connect(self._identity, self.peer, timeout)
        return self._ask_on(self._link, request, reply, timeout)

    def rest(self, seconds: float) -> bool:
        """Sleep on the open link, until its peer closes it at the latest. False if none is open."""
        if self._link:
            self._link.wait_for_hang_up(seconds)
        return bool(self._link)

    def close(self) -> None:
        if self._link:
            self._link.close()
        self._link = None

    def _ask_on(
        self, link: PeerLink, request: Struct, reply: type[MessageT], timeout: float
    ) -> MessageT:
        try:
            link.set_timeout(timeout)
            return link.ask(request, reply)
        except PeerError:
            self.close()
            raise
