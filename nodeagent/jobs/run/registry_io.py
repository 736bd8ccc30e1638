"""A supervisor's threads to the registry, so that no slow call holds up its decisions."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from queue import SimpleQueue

import structlog
from msgspec.structs import replace

from nodeagent.errors import NodeAgentError, UnavailableError
from nodeagent.jobs.run import messages
from nodeagent.jobs.run.effects import Proposal
from nodeagent.jobs.run.state_machine import StateMachine
from nodeagent.model.node import Member, Spare
from nodeagent.model.run import Participant
from nodeagent.registry.base import Registry
from nodeagent.registry.connect import open_registry
from nodeagent.registry.errors import BadRecordError, NotMemberError
from nodeagent.settings import Settings

log = structlog.get_logger()

RETRY_SECONDS = 0.5
# A follower cannot be interrupted, so one that may wait for ever on a dead node is renewed.
FOLLOW_SECONDS = 120
# A connection can hang and never be reset, and only the leader would notice what it misses.
LEADER_FOLLOW_SECONDS = 10
SECONDS_TO_CLOSE = 2


TimedCallback = Callable[[float], None]
"""What the supervisor's own thread is to do with something that happened, given the time."""


class RegistryIO:
    def __init__(
        self,
        settings: Settings,
        machine: StateMachine,
        post: Callable[[TimedCallback], None],
        on_node: Callable[[Member | Spare | str, float], None],
    ) -> None:
        self.seconds_between_looks = RETRY_SECONDS
        """At this node's own record."""
        self._me = machine.me
        self._name = settings.supervisor.name
        self._settings = settings
        self._machine, self._post, self._on_node = machine, post, on_node
        self._follow_count = 0
        """Counts the calls of `follow`, so that news from an earlier one can be told apart."""
        self._beat_due = threading.Event()
        self._proposals: SimpleQueue[Proposal | None] = SimpleQueue()
        self._closed = False
        self._behind, self._peers_version = threading.Event(), 0
        self._senders: list[threading.Thread] = []

    def open(self) -> None:
        short_ttl = _for_beats(self._settings)
        self._senders = [self._thread(self._beat, short_ttl), self._thread(self._write)]
        self._thread(self._follow_run)
        self._thread(self._look_at_node)
        self._thread(self._read_when_behind)

    @property
    def version(self) -> int:
        """That of the document as this node has it."""
        run = self._machine.replica.run
        return run.version if run else 0

    def heard_of(self, version: int) -> None:
        """A peer has this version of the document. Any thread may call this."""
        if version > self.version:
            self._peers_version = version
            self._behind.set()

    def beat(self, me: Participant) -> None:
        self._me = me
        self._beat_due.set()

    def propose(self, proposal: Proposal) -> None:
        self._proposals.put(proposal)

    def follow(self, node: str | None) -> None:
        self._follow_count += 1
        self._thread(partial(self._follow_participants, node, self._follow_count))

    def close(self) -> None:
        """Withdraw from the run, if the registry answers soon."""
        self._closed = True
        self._beat_due.set()
        self._proposals.put(None)
        deadline = time.monotonic() + SECONDS_TO_CLOSE
        for thread in self._senders:
            thread.join(max(deadline - time.monotonic(), 0))

    def _thread(
        self, work: Callable[[Registry], None], settings: Settings | None = None
    ) -> threading.Thread:
        def keep_trying() -> None:
            said = ""
            while not self._closed:
                try:
                    with open_registry(settings or self._settings) as registry:
                        return work(registry)
                # Once a job runs, nothing that goes wrong with the registry may stop it.
                except Exception as error:
                    if not isinstance(error, UnavailableError) and str(error) != said:
                        log.warning(said := str(error))
                    log.debug("a call to the registry failed", exc_info=error)
                    time.sleep(RETRY_SECONDS)
            return None

        thread = threading.Thread(target=keep_trying, daemon=True)
        thread.start()
        return thread

    def _beat(self, registry: Registry) -> None:
        """Only when asked, so that a supervisor that is stuck falls silent."""
        runs, away = registry.runs(), False
        while self._await_beat():
            try:
                runs.beat(self._name, self._me, self._settings.supervisor.ttl)
            # Also for another session under this node's name: a snapshot brings old ones back.
            except NodeAgentError as error:
                if not away:
                    log.warning(f"{error.message}; the job is left as it is until that changes")
                away = True
            else:
                if away:
                    log.info("the registry answers again")
                away = False
                self._post(self._machine.beat_worked)
        runs.withdraw(self._name, self._me)

    def _await_beat(self) -> bool:
        self._beat_due.wait()
        self._beat_due.clear()
        return not self._closed

    def _write(self, registry: Registry) -> None:
        while proposal := self._proposals.get():
            try:
                self._submit(registry, proposal)
            finally:
                self._post(lambda _: self._machine.proposal_settled())

    def _submit(self, registry: Registry, proposal: Proposal) -> None:
        runs, (run, revision, before, absent) = registry.runs(), proposal
        # A follower can lag, and taking a node for lost stops the job.
        if absent and any(
            each.node in absent and each.run == run.id for each in runs.participants(self._name)
        ):
            time.sleep(RETRY_SECONDS)
            return
        runs.replace(self._name, run, revision)
        stored = runs.read(self._name)
        self._post(partial(self._machine.saw_run, stored))
        if before and stored.run == run:
            for event in messages.events(self._name, before, run, time.time()):
                registry.add_event(event)

    def _follow_run(self, registry: Registry) -> None:
        while not self._closed:
            for stored in registry.runs().follow(self._name, time.monotonic() + FOLLOW_SECONDS):
                self._post(partial(self._machine.saw_run, stored))

    def _read_when_behind(self, registry: Registry) -> None:
        while self._behind.wait():
            self._behind.clear()
            time.sleep(RETRY_SECONDS)  # The follower is usually only a moment behind.
            if self._peers_version > self.version:
                self._post(partial(self._machine.saw_run, registry.runs().read(self._name)))

    def _follow_participants(self, node: str | None, turn: int, registry: Registry) -> None:
        runs = registry.runs()
        while turn == self._follow_count:
            deadline = time.monotonic() + (FOLLOW_SECONDS if node else LEADER_FOLLOW_SECONDS)
            for participants in runs.follow_participants(self._name, node, deadline):
                if turn != self._follow_count:
                    return
                self._post(partial(self._saw_participants, turn, participants))

    def _saw_participants(self, turn: int, found: Sequence[Participant], now: float) -> None:
        if turn == self._follow_count:
            self._machine.saw_participants(found, now)

    def _look_at_node(self, registry: Registry) -> None:
        """Posts the record when it changes, or why there is none."""
        last: object = None
        while not self._closed:
            found: Member | Spare | str
            try:
                found = registry.node(self._me.node)
            except (NotMemberError, BadRecordError) as error:
                found = error.message
            if found != last:
                self._post(partial(self._on_node, last := found))
            time.sleep(self.seconds_between_looks)


def _for_beats(settings: Settings) -> Settings:
    """An endpoint that does not answer is given up in time for the run's short leases."""
    return replace(settings, registry=replace(settings.registry, ttl=settings.supervisor.ttl))
