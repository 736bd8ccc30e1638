"""Listens for peers, and lets in those that prove a trusted key.

One thread takes every caller through the greeting and the handshake, and waits for none of them.
So a stranger costs a socket for a few seconds, and is sent nothing unless it names a key from the
registry. Then it learns only that this process is there, and its public key.
"""

import selectors
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from nodeagent.errors import NodeAgentError
from nodeagent.jobs.peers.handlers import IDLE_SECONDS, Handlers
from nodeagent.jobs.peers.keys import Identity
from nodeagent.jobs.peers.link import GREETING, KNOCK, PROTOCOL, PeerLink

MAX_CALLERS = 128
SECONDS_TO_PROVE = 10
SECONDS_WITHOUT_SOCKETS = 0.1


@dataclass
class _Caller:
    connection: socket.socket
    deadline: float
    greeting: bytes = b""
    key: str = ""


class Server:
    """Listens on the first free one of `ports`, and answers from `start` until `close`.

    `trusts` says whether a public key is a peer's. It is called on the server's thread.
    """

    def __init__(
        self,
        identity: Identity,
        trusts: Callable[[str], bool],
        ports: Iterable[int],
        host: str = "",
    ) -> None:
        self.handlers = Handlers()
        self._identity, self._trusts = identity, trusts
        self._listener = _listen(host, ports)
        self.port: int = self._listener.getsockname()[1]
        self._callers: dict[int, _Caller] = {}
        self._selector = selectors.DefaultSelector()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="peer-server", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        """Refuse new callers. Links that are open end with the process, or by their callers."""
        self._closing.set()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        if self._thread.is_alive():
            self._thread.join()
        for caller in list(self._callers.values()):
            self._release(caller).close()
        self._selector.close()
        self._listener.close()

    def _run(self) -> None:
        self._selector.register(self._listener, selectors.EVENT_READ)
        while not self._closing.is_set():
            for ready, _ in self._selector.select(1 if self._callers else None):
                if ready.data is None:
                    self._accept()
                elif (caller := self._callers.get(ready.fd)) and caller is ready.data:
                    self._advance(caller)
            now = time.monotonic()
            for late in [each for each in self._callers.values() if each.deadline < now]:
                self._release(late).close()

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError:
            self._closing.wait(SECONDS_WITHOUT_SOCKETS)
            return
        if len(self._callers) >= MAX_CALLERS:
            # The oldest makes room, and those that have named no key go first.
            oldest = min(self._callers.values(), key=lambda each: (bool(each.key), each.deadline))
            self._release(oldest).close()
        connection.setblocking(False)
        self._hold(_Caller(connection, time.monotonic() + SECONDS_TO_PROVE), selectors.EVENT_READ)

    def _hold(self, caller: _Caller, event: int) -> None:
        self._callers[caller.connection.fileno()] = caller
        self._selector.register(caller.connection, event, caller)

    def _release(self, caller: _Caller) -> socket.socket:
        del self._callers[caller.connection.fileno()]
        self._selector.unregister(caller.connection)
        return caller.connection

    def _advance(self, caller: _Caller) -> None:
        self._release(caller)
        try:
            if isinstance(caller.connection, ssl.SSLSocket):
                caller.connection.do_handshake()
                self.handlers.serve(PeerLink(caller.connection, caller.key, IDLE_SECONDS))
            else:
                self._read_greeting(caller)
        except (BlockingIOError, ssl.SSLWantReadError):
            self._hold(caller, selectors.EVENT_READ)
        except ssl.SSLWantWriteError:
            self._hold(caller, selectors.EVENT_WRITE)
        except (OSError, ValueError):
            caller.connection.close()

    def _read_greeting(self, caller: _Caller) -> None:
        while missing := GREETING.size - len(caller.greeting):
            if not (more := caller.connection.recv(missing)):
                raise ConnectionAbortedError
            caller.greeting += more
        protocol, key = GREETING.unpack(caller.greeting)
        caller.key = key.decode(errors="replace")
        if (protocol, caller.key) == (KNOCK, self._identity.key):
            caller.connection.send(KNOCK)
        if protocol != PROTOCOL or not self._trusts(caller.key):
            raise PermissionError
        caller.connection = self._identity.context(caller.key, server=True).wrap_socket(
            caller.connection, server_side=True, do_handshake_on_connect=False
        )
        self._hold(caller, selectors.EVENT_READ)


def _listen(host: str, ports: Iterable[int]) -> socket.socket:
    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    reason = "none is given"
    for port in ports:
        try:
            listener = socket.create_server(
                (host, port), family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=both
            )
        except OSError as error:
            reason = f"port {port}: {error.strerror}"
        else:
            listener.setblocking(False)
            return listener
    raise NodeAgentError(f"no port is free to listen for the run's other nodes ({reason})")
