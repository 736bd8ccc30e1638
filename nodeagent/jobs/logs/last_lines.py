"""Shows, on every node of a failed run, the last lines of the rank that failed first.

They travel between peers, as everyone can read the registry.
"""

import random
import threading
import time
from collections.abc import Callable

import structlog
from msgspec import Struct

from nodeagent.errors import NodeAgentError
from nodeagent.jobs.logs.supervisor_logs import SupervisorLogs
from nodeagent.jobs.logs.tail import last_lines
from nodeagent.jobs.peers.client import Peer, connect
from nodeagent.jobs.peers.errors import PeerError, PeerFailedError, PeerRefusedError
from nodeagent.jobs.peers.handlers import Handlers
from nodeagent.jobs.peers.keys import Identity
from nodeagent.jobs.peers.link import PeerLink
from nodeagent.model.run import Incident, Run, RunState

log = structlog.get_logger()

# The failed rank's node stays until all have asked, or none has for a while.
SECONDS_WITHOUT_CALLERS = 3
SECONDS_TO_ASK = 3
SECONDS_PER_NODE = 0.005


class TailRequest(Struct, frozen=True):
    attempt: int


class TailReply(Struct, frozen=True):
    output: bytes


def failed_program(run: Run) -> Incident | None:
    """Return the last incident, if it names a rank whose program failed."""
    last = run.incidents[-1] if run.incidents else None
    return last if last and last.cause.is_the_programs and last.rank is not None else None


def quote(output: bytes, rank: int, node: str, show: Callable[[str], None]) -> None:
    if lines := last_lines(output):
        log.info(f"the last lines of rank {rank}, on {node}:")
        show("".join(f"  | {line}\n" for line in lines))


class LastLines:
    def __init__(self, logs: SupervisorLogs, identity: Identity, handlers: Handlers) -> None:
        self._logs, self._identity = logs, identity
        self._served: set[str] = set()
        self._called = threading.Condition()
        handlers.add(TailRequest, self._answer)

    def show(self, run: Run) -> None:
        """Print the lines if the run has failed. This blocks for a few seconds at most."""
        incident = failed_program(run) if run.state == RunState.FAILED else None
        if not incident or incident.rank is None:
            return
        seat = run.seats[incident.rank]
        deadline = time.monotonic() + SECONDS_TO_ASK + SECONDS_PER_NODE * len(run.contacts)
        if seat.session == self._identity.key:
            output = self._logs.end_of(run.attempt) or b""
            quote(output, incident.rank, seat.node, self._logs.show)
            self._wait_for_callers({each.session for each in run.contacts} - {seat.session})
            return
        try:
            output = self._fetch(Peer.of(seat.contact), run, deadline)
        except PeerError as error:
            log.warning(
                f"cannot get the last lines of rank {incident.rank}: {error.message}",
                hint=f"`nodeagent logs {self._logs.run_name} --rank {incident.rank}` has them.",
            )
        else:
            quote(output, incident.rank, seat.node, self._logs.show)

    def _fetch(self, peer: Peer, run: Run, deadline: float) -> bytes:
        """Ask until the deadline, since a node that all ask at once turns some away."""
        while True:
            try:
                with connect(self._identity, peer, SECONDS_TO_ASK) as link:
                    return link.ask(TailRequest(run.attempt), TailReply).output
            except PeerError as error:
                final = isinstance(error, PeerRefusedError | PeerFailedError)
                if final or time.monotonic() >= deadline:
                    raise
            time.sleep(random.uniform(0.1, 1))

    def _answer(self, request: TailRequest, link: PeerLink) -> None:
        if (output := self._logs.end_of(request.attempt)) is None:
            raise NodeAgentError(f"its node has no output of attempt {request.attempt}")
        link.send(TailReply("\n".join(last_lines(output)).encode()))
        with self._called:
            self._served.add(link.peer_key)
            self._called.notify()

    def _wait_for_callers(self, sessions: set[str]) -> None:
        with self._called:
            while sessions - self._served and self._called.wait(SECONDS_WITHOUT_CALLERS):
                pass
