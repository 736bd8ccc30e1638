"""Asks a few peers, again and again, whether they are there. That is a run's second opinion."""

import threading
import time
from collections.abc import Callable, Collection

from msgspec import Struct

from nodeagent.jobs.peers.client import Peer, PeerClient, knock
from nodeagent.jobs.peers.errors import PeerError, PeerHungUpError, PeerRefusedError
from nodeagent.jobs.peers.keys import Identity
from nodeagent.model.run import Contact, Reach

# A peer that dies closes its link, which brings the next ping forward.
SECONDS_BETWEEN_PINGS = 1
SECONDS_BETWEEN_DIALS = 0.25
SECONDS_TO_ANSWER = 1
# A ping that took longer than this was held up by a pause of our own, which proves nothing.
LONGEST_FAILED_PING = 2 * SECONDS_TO_ANSWER
SECONDS_TO_CALL_IT_BLOCKED = 3


class Ping(Struct, frozen=True):
    pass


class Pong(Struct, frozen=True):
    version: int
    """That of the run's document, as the peer has it."""


class Watcher:
    """Each peer has a thread, from which the callbacks come."""

    def __init__(
        self,
        identity: Identity,
        silence: float,
        on_reach: Callable[[str, Reach], None],
        on_version: Callable[[int], None],
    ) -> None:
        self._identity, self._silence = identity, silence
        self._on_reach, self._on_version = on_reach, on_version
        self._watched: dict[Contact, threading.Event] = {}
        self._anyone_answered = False

    def watch(self, peers: Collection[Contact]) -> None:
        for peer in self._watched.keys() - peers:
            self._watched.pop(peer).set()
        for peer in set(peers) - self._watched.keys():
            ended = self._watched[peer] = threading.Event()
            threading.Thread(
                target=self._run, args=(peer, ended), name="watch", daemon=True
            ).start()

    def _run(self, peer: Contact, ended: threading.Event) -> None:
        client, answered, silent_for = PeerClient(self._identity, Peer.of(peer)), False, 0.0
        told: Reach | None = None
        while not ended.is_set():
            began, refused = time.monotonic(), False
            try:
                self._ping(client)
                answered = self._anyone_answered = True
                silent_for = 0
            except PeerError as error:
                refused = isinstance(error, PeerRefusedError)
                silent_for += min(
                    time.monotonic() - began + SECONDS_BETWEEN_DIALS, LONGEST_FAILED_PING
                )
            if (
                reach := judge(answered, refused, silent_for, self._anyone_answered, self._silence)
            ) and reach != told:
                self._on_reach(peer.session, told := reach)
            if not client.rest(SECONDS_BETWEEN_PINGS):
                ended.wait(SECONDS_BETWEEN_DIALS)
        client.close()

    def _ping(self, client: PeerClient) -> None:
        try:
            self._on_version(client.ask(Ping(), Pong, SECONDS_TO_ANSWER).version)
        except PeerHungUpError:
            # A rank that has lost the registry has not heard of a node that joined since.
            if not knock(client.peer, SECONDS_TO_ANSWER):
                raise


def judge(
    answered: bool, refused: bool, silent_for: float, anyone_answered: bool, silence: float
) -> Reach | None:
    """What the pings so far show of a peer, if anything. `refused` is about the last one."""
    if answered and refused:
        return Reach.REFUSED
    if not anyone_answered:
        return Reach.BLOCKED if silent_for >= SECONDS_TO_CALL_IT_BLOCKED else None
    if silent_for >= silence:
        return Reach.SILENT
    return Reach.ANSWERS if answered else None
