"""Answers the requests of peers that have proved their keys, with a thread for each link."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import structlog
from msgspec import Struct

from nodeagent.errors import NodeAgentError
from nodeagent.jobs.peers.errors import PeerError, PeerHungUpError, PeerSilentError
from nodeagent.jobs.peers.link import Failure, MessageT, PeerLink

log = structlog.get_logger()

MAX_LINKS = 256
IDLE_SECONDS = 120


class Handlers:
    """What a service does for each type of request."""

    def __init__(self) -> None:
        self._by_type: dict[type[Struct], Callable[[Any, PeerLink], Struct | None]] = {}
        self._room = threading.BoundedSemaphore(MAX_LINKS)

    def add(
        self, kind: type[MessageT], handler: Callable[[MessageT, PeerLink], Struct | None]
    ) -> None:
        """Answer requests of this type with what the handler returns.

        A handler that streams uses the link itself. A `NodeAgentError` or an `OSError` that it
        raises reaches the caller as a `PeerFailedError`.
        """
        self._by_type[kind] = handler

    def serve(self, link: PeerLink) -> None:
        """Take over the link, and return at once."""
        if not self._room.acquire(blocking=False):
            link.close()
            return
        try:
            threading.Thread(target=self._answer, args=(link,), name="peer", daemon=True).start()
        except RuntimeError:  # The program has used up the user's threads.
            self._room.release()
            link.close()

    def _answer(self, link: PeerLink) -> None:
        try:
            while True:
                link.set_timeout(IDLE_SECONDS)
                request = link.receive(*self._by_type)
                if (reply := self._by_type[type(request)](request, link)) is not None:
                    link.send(reply)
        except (PeerHungUpError, PeerSilentError) as error:
            log.debug("a link to a peer ended", reason=error.message)
        except (NodeAgentError, OSError) as error:
            with suppress(PeerError):
                link.send(Failure(str(error)))
        finally:
            link.close()
            self._room.release()
