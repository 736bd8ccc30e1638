"""Keeps what the node advertises true.

Whatever can be slow runs in a worker, which posts its result to the event loop. Only the loop
changes the node's state, so there are no locks.
"""

from functools import partial
from typing import Any

import structlog
from msgspec.structs import replace

from nodeagent.agent.changes import log_changes
from nodeagent.agent.describe import describe
from nodeagent.agent.event_loop import EventLoop
from nodeagent.agent.node_state import NodeState
from nodeagent.agent.notify import Notifier
from nodeagent.agent.observe import first_look
from nodeagent.agent.observers import ObservationUpdate, Observer
from nodeagent.agent.publishers import Publishers
from nodeagent.agent.time_to_ready import seconds_to_ready
from nodeagent.agent.worker import Worker
from nodeagent.errors import NodeAgentError, UnavailableError
from nodeagent.health import history
from nodeagent.health.evaluate import Observations
from nodeagent.model.node import Member, Removed, Spare
from nodeagent.registry.errors import ConflictError
from nodeagent.registry.heartbeat import Heartbeat
from nodeagent.registry.identity import node_name
from nodeagent.settings import Settings

log = structlog.get_logger()

HANG_CHECK_SECONDS = 10
REQUESTS_PER_BEAT = 6


class Daemon:
    """Making one takes the first look at the machine. Then `start`, `step` at will, and `stop`."""

    def __init__(
        self,
        settings: Settings,
        observers: list[Observer],
        heartbeat: Heartbeat[Any],
        notifier: Notifier,
    ) -> None:
        self.loop = EventLoop()
        self.settings = settings
        self._node = node_name(settings)
        self._heartbeat = heartbeat
        self._notifier = notifier
        self._publishers = Publishers(settings)
        self._hung: set[Worker] = set()
        self._watchers = {observer.name: self._watch(observer) for observer in observers}
        self.beater = Worker(
            "registry",
            self._beat,
            period=heartbeat.interval,
            timeout=settings.registry.ttl + REQUESTS_PER_BEAT * settings.registry.timeout,
        )
        self._vital = (*self._watchers.values(), self.beater)
        self._observers = observers

        # The observers are listening already, so no change falls between that and the first look.
        observed = first_look(observers)
        for observer in observers:
            self._watchers[observer.name].period = observer.period
        self.state = NodeState(describe(observed, settings, history.recall(self._node)))

    @property
    def workers(self) -> tuple[Worker, ...]:
        return *self._vital, *self._publishers.workers

    def start(self) -> None:
        history.remember(self._node, self.state.description.advertisement.conditions)
        log_changes(None, self.state)
        self._notifier.status(self.state.summary)
        for worker in self.workers:
            worker.start()
        self._publishers.start()
        self.beater.trigger()

    def step(self, seconds: float = HANG_CHECK_SECONDS) -> None:
        """Wait for events, and act on them. Raises if the node can never have what it asks for."""
        self.loop.wait(min(seconds, self._notifier.ping_interval))
        self._check_for_hangs()

    def configure(self, settings: Settings) -> None:
        """Go by these settings, and look at the machine again. The heartbeat goes on meanwhile."""
        self.settings = self._heartbeat.settings = settings
        for observer in self._observers:
            observer.configure(settings)
            self._watchers[observer.name].timeout = observer.timeout
        self._publishers.stop(handing_over=True)
        self._publishers = Publishers(settings)
        for worker in self._publishers.workers:
            worker.start()
        self._publishers.start()
        self._describe(self.state.description.observed)
        self._publishers.update(self.state)
        for worker in self._watchers.values():
            worker.trigger()

    def stop(self) -> None:
        self._notifier.stopping()
        for worker in self._vital:
            worker.stop()
        self._publishers.stop()
        member = self.state.member
        try:
            self._heartbeat.stop()
        except NodeAgentError as error:
            if member:
                log.warning("the node will show as up until its lease lapses", error=error.message)
        else:
            if member:
                log.info("stopped, keeping the task", job=member.job, task=member.task)
        self._publishers.join()

    def _watch(self, observer: Observer) -> Worker:
        look = partial(self._look, observer)
        worker = Worker(
            observer.name, look, period=observer.period, timeout=observer.timeout, settle=True
        )
        observer.listen(self.loop, worker.trigger)
        return worker

    # On the workers' threads.

    def _look(self, observer: Observer) -> None:
        try:
            update = observer.look(self.state.description.observed)
        except Exception as error:
            self.loop.post(partial(self._on_look_failed, observer.name, str(error) or repr(error)))
            raise
        self._watchers[observer.name].period = observer.period
        self.loop.post(partial(self._on_look, observer.name, update))

    def _beat(self) -> None:
        try:
            registered = self._heartbeat.beat(self.state.description.advertisement)
        except NodeAgentError as error:
            # Once the registry has answered, the settings are known to be good.
            retryable = self.state.registered is not None or isinstance(error, UnavailableError)
            if retryable and not isinstance(error, ConflictError):
                self.loop.post(partial(self._on_beat_failed, error))
                raise
            self.beater.stop()
            self.loop.post(partial(_raise, error))
        else:
            self.loop.post(partial(self._on_beat, registered))

    # On the loop's thread.

    def _on_look(self, part: str, update: ObservationUpdate) -> None:
        observed = update(self.state.description.observed)
        failures = {name: why for name, why in observed.failures.items() if name != part}
        self._observe(replace(observed, failures=failures))

    def _on_look_failed(self, part: str, why: str) -> None:
        observed = self.state.description.observed
        self._observe(replace(observed, failures={**observed.failures, part: why}))

    def _observe(self, observed: Observations) -> None:
        if observed != self.state.description.observed:
            self._describe(observed)

    def _describe(self, observed: Observations) -> None:
        known = self.state.description
        description = describe(observed, self.settings, known.advertisement.conditions)
        self._change(replace(self.state, description=description))
        if description.advertisement != known.advertisement:
            self.beater.trigger()
            history.remember(self._node, description.advertisement.conditions)

    def _on_beat(self, registered: Member | Spare | Removed) -> None:
        # Removed is no reason to exit: systemd would start a daemon that joins, undoing `leave`.
        self._change(replace(self.state, registered=registered, registry_error=None))
        self._notifier.ready()

    def _on_beat_failed(self, error: NodeAgentError) -> None:
        self._change(replace(self.state, registry_error=error.message))
        # Units ordered after this one wait for the first try at joining, but not for a registry.
        self._notifier.ready()

    def _change(self, now: NodeState) -> None:
        before = self.state
        if now == before:
            return
        if now.ready and now.seconds_to_ready is None:
            now = replace(now, seconds_to_ready=seconds_to_ready(self._node))
        self.state = now
        log_changes(before, now)
        self._notifier.status(now.summary)
        self._publishers.update(now)

    def _check_for_hangs(self) -> None:
        """A hung look or heartbeat is left to systemd's watchdog. A hung publisher is not."""
        hung = {worker for worker in self.workers if worker.hung}
        for worker in hung - self._hung:
            log.error("not responding", part=worker.name)
            if worker.name in self._watchers:
                self._on_look_failed(worker.name, "it is not responding")
                worker.trigger()
        self._hung = hung
        if self.responsive:
            self._notifier.alive()

    @property
    def responsive(self) -> bool:
        return not any(worker.hung for worker in self._vital)


def _raise(error: NodeAgentError) -> None:
    raise error
