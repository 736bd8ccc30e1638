"""Publishes the daemon's state to each scheduler, on a thread for each."""

import threading
import time
from contextlib import suppress
from functools import partial

from nodeagent import state
from nodeagent.agent.node_state import NodeState
from nodeagent.agent.worker import Worker
from nodeagent.errors import NodeAgentError
from nodeagent.health import notices
from nodeagent.model.fitness import Fitness
from nodeagent.registry.identity import node_name
from nodeagent.schedulers.publish import publish
from nodeagent.schedulers.scheduler import NodeView, Shortfall, may_resume
from nodeagent.settings import Settings
from nodeagent.settings.publish import Target

LAST_PUBLISH_SECONDS = 3
TIMEOUTS_PER_SEND = 4
# It exists once the machine has passed all its checks in this boot.
ACCEPTED = state.RUNTIME_DIR / "accepted"


class Publishers:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._name = node_name(settings)
        self._view: NodeView | None = None
        self._workers = {
            target: Worker(
                target,
                partial(self._publish, target),
                period=settings.publish.refresh_seconds,
                timeout=TIMEOUTS_PER_SEND * settings.publish.kubernetes_timeout,
            )
            for target in settings.publish.targets
        }
        self.workers = tuple(self._workers.values())
        self._stopping = threading.Event()
        self._accepted = ACCEPTED.exists()

    def start(self) -> None:
        if worker := self._workers.get("kubernetes"):
            from nodeagent.schedulers.kubernetes.watch import NodeWatch

            NodeWatch(self._name, self._settings.publish, worker.trigger, self._stopping).start()
        else:
            _remember(None)

    def update(self, now: NodeState) -> None:
        """Publish the node's state if it has changed, with or without a task or a registry."""
        found = now.description
        inventory, advertisement = found.observed.inventory, found.advertisement
        booting = self._is_booting(advertisement.fitness)
        view = NodeView(self._name, inventory, advertisement, now.registered, booting=booting)
        if view != self._view:
            self._view = view
            for worker in self.workers:
                worker.trigger()

    def stop(self, *, handing_over: bool = False) -> None:
        """Say that the daemon has stopped, unless other publishers are about to take over."""
        self._stopping.set()
        if self._view and not handing_over:
            self._view = self._view._replace(stopped=True)
        for worker in self.workers:
            worker.stop(last_run=not handing_over)

    def join(self) -> None:
        deadline = time.monotonic() + LAST_PUBLISH_SECONDS
        for worker in self.workers:
            worker.join(deadline)

    def _is_booting(self, machine: Fitness) -> bool:
        if not self._accepted and may_resume(machine):
            self._accepted = True
            with suppress(NodeAgentError):
                state.write_atomically(ACCEPTED, b"")
        return not self._accepted and bool(machine.pending or machine.faults)

    def _publish(self, target: Target) -> None:
        if not (view := self._view):
            return
        shortfall = publish(target, view, self._settings)
        if target == "kubernetes":
            _remember(shortfall)
        refresh = self._settings.publish.refresh_seconds
        sooner = shortfall.retry_seconds if shortfall else None
        self._workers[target].period = min(sooner or refresh, refresh)
        if shortfall and shortfall.failure:
            raise shortfall.failure


def _remember(shortfall: Shortfall | None) -> None:
    notices.post("kubernetes", shortfall.condition if shortfall else None)
