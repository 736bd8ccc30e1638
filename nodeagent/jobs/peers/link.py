"""One connection between two peers, and what travels on it.

The caller opens with a greeting in the clear: the protocol's version, and its public key.
TLS follows. Inside it, a message is its length, its type's name and its MessagePack.
A stream is plain bytes, whose length an earlier message gave.
"""

import select
import socket
import ssl
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self, TypeVar

import msgspec
from msgspec import Raw, Struct

from nodeagent.jobs.peers.errors import PeerFailedError, PeerHungUpError, PeerSilentError
from nodeagent.jobs.peers.keys import KEY_LENGTH

PROTOCOL = b"nap1"
# A caller that is not trusted yet may greet with this and the server's own key, and gets it back.
KNOCK = b"nak1"
GREETING = struct.Struct(f"!{len(PROTOCOL)}s{KEY_LENGTH}s")
LENGTH = struct.Struct("!I")
MAX_MESSAGE_BYTES = 4 * 2**20

MessageT = TypeVar("MessageT", bound=Struct)


class Envelope(Struct, frozen=True, array_like=True):
    kind: str
    body: Raw


class Failure(Struct, frozen=True):
    """Sent in place of any message, by a peer that could not do what was asked."""

    message: str


class PeerLink:
    """A connection to a peer that has proved its key. One thread uses it at a time.

    Every method raises a `PeerError` on failure, after which the link is of no more use.
    """

    def __init__(self, connection: ssl.SSLSocket, peer_key: str, timeout: float) -> None:
        self._connection = connection
        self.peer_key = peer_key
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.set_timeout(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def set_timeout(self, seconds: float) -> None:
        """Set how long each later read or write may wait."""
        self._connection.settimeout(seconds)

    def wait_for_hang_up(self, seconds: float) -> None:
        """Sleep for this long, or until the peer closes its end."""
        poll = select.poll()
        poll.register(self._connection, select.POLLRDHUP)
        poll.poll(seconds * 1000)

    def ask(self, request: Struct, reply: type[MessageT]) -> MessageT:
        self.send(request)
        return self.receive(reply)

    def send(self, message: Struct) -> None:
        packed = msgspec.msgpack.encode((type(message).__name__, message))
        if len(packed) > MAX_MESSAGE_BYTES:
            raise PeerFailedError(f"a message of {len(packed)} bytes is too long to send")
        self.write(LENGTH.pack(len(packed)) + packed)

    def receive(self, *expected: type[MessageT]) -> MessageT:
        """Return the next message, which must be of one of these types."""
        (length,) = LENGTH.unpack(self.read(LENGTH.size))
        if length > MAX_MESSAGE_BYTES:
            raise PeerHungUpError(f"the peer sent a message of {length} bytes, which is too long")
        try:
            envelope = msgspec.msgpack.decode(self.read(length), type=Envelope)
            if envelope.kind == Failure.__name__:
                raise PeerFailedError(msgspec.msgpack.decode(envelope.body, type=Failure).message)
            for kind in expected:
                if kind.__name__ == envelope.kind:
                    return msgspec.msgpack.decode(envelope.body, type=kind)
        except msgspec.DecodeError as error:
            raise PeerFailedError(f"a message cannot be read: {error}") from None
        raise PeerFailedError(f"a message of the type {envelope.kind[:80]} is not expected here")

    def write(self, data: bytes | memoryview) -> None:
        with as_peer_errors():
            self._connection.sendall(data)

    def read(self, count: int) -> bytearray:
        data = bytearray(count)
        self.read_into(memoryview(data))
        return data

    def read_into(self, buffer: memoryview) -> None:
        """Fill the whole buffer."""
        filled, size, read = 0, len(buffer), self._connection.read
        with as_peer_errors():
            while filled < size:
                # With a buffer, this returns a count.
                count: int = read(size - filled, buffer[filled:])  # type: ignore[assignment]
                if not count:
                    raise PeerHungUpError("the peer closed the connection")
                filled += count


@contextmanager
def as_peer_errors() -> Iterator[None]:
    """Turn the failures of an open connection into what they show about the peer."""
    try:
        yield
    except (ssl.SSLError, ConnectionError) as error:
        raise PeerHungUpError(f"the peer broke off: {error}") from None
    except OSError as error:
        raise PeerSilentError(f"the peer does not answer: {error}") from None
