"""`serve`: puts the daemon together."""

import signal
import threading
from collections.abc import Callable

import structlog
from msgspec.structs import replace

from nodeagent.agent import pod
from nodeagent.agent.daemon import Daemon
from nodeagent.agent.location import LocationObserver, comes_from_node
from nodeagent.agent.notify import Notifier
from nodeagent.agent.observe import observing
from nodeagent.agent.reload import TOPIC, Reloader
from nodeagent.health import notices
from nodeagent.registry.backend import BEATS_PER_TTL
from nodeagent.registry.connect import open_registry
from nodeagent.settings import Settings

log = structlog.get_logger()

# Well within the ten seconds after which Prometheus gives up on a scrape.
CENSUS_TIMEOUT = 2


def run_daemon(load: Callable[[], Settings]) -> None:
    """Return on SIGTERM or SIGINT. Raise if the node can never hold the task that it asks for."""

    def load_for_beats() -> Settings:
        # A request that hangs, and the pause after it, must not outlast a lease.
        return _with_timeout(wanted := load(), wanted.registry.ttl * (1 - 1 / BEATS_PER_TTL))

    # Until the daemon listens for it, a SIGHUP would end the process.
    signal.signal(signal.SIGHUP, lambda *_: None)
    notifier, settings = Notifier(), load_for_beats()
    for lack in pod.lacks(settings) if pod.in_pod() else ():
        log.warning(lack.message, hint=lack.remedy)
    notices.post(TOPIC, None)
    with open_registry(settings) as registry, observing(settings) as observers:
        if comes_from_node(settings):
            observers.append(LocationObserver(settings))
        daemon = Daemon(settings, observers, registry.heartbeat(settings), notifier)
        reloader = Reloader(load_for_beats, [registry])
        if address := settings.service.metrics:
            # Without metrics, the daemon is spared the memory that prometheus_client takes.
            from nodeagent.agent.exporter import export

            reloader.registries.append(open_registry(_with_timeout(settings, CENSUS_TIMEOUT)))
            export(address, daemon, reloader.registries[-1])
        _run(daemon, reloader)


def _run(daemon: Daemon, reloader: Reloader) -> None:
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        daemon.loop.on_signal(number, stopping.set)
    daemon.loop.on_signal(signal.SIGHUP, lambda: daemon.configure(reloader.reload(daemon.settings)))
    daemon.start()
    try:
        while not stopping.is_set():
            daemon.step()
    finally:
        daemon.stop()


def _with_timeout(settings: Settings, most: float) -> Settings:
    timeout = min(settings.registry.timeout, round(most, 1))
    return replace(settings, registry=replace(settings.registry, timeout=timeout))
