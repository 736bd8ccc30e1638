"""Serves the metrics over HTTP."""

import socket
import socketserver
import sys
import threading

import structlog
from prometheus_client import CollectorRegistry, MetricsHandler, ProcessCollector

from nodeagent.agent.metrics import NodeCollector
from nodeagent.errors import NodeAgentError
from nodeagent.settings.service import listen_address

log = structlog.get_logger()


class _Handler(MetricsHandler):
    # A client that connects and says nothing must not keep its thread.
    timeout = 10


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, address: str, metrics: CollectorRegistry) -> None:
        family, *_, target = socket.getaddrinfo(*listen_address(address))[0]
        self.address_family = family
        super().__init__(target, _Handler.factory(metrics))  # type: ignore[arg-type]

    def handle_error(self, request: object, client_address: object) -> None:
        hung_up = isinstance(sys.exception(), ConnectionError)
        (log.debug if hung_up else log.error)("a scrape failed", exc_info=True)


def export(address: str, collector: NodeCollector) -> None:
    """Start serving, for as long as the process lives."""
    metrics = CollectorRegistry()
    metrics.register(collector)
    ProcessCollector(namespace="nodeagent", registry=metrics)
    try:
        server = _Server(address, metrics)
    except OSError as error:
        raise NodeAgentError(
            f"cannot serve metrics on {address}: {error.strerror}",
            hint="Give --metrics, or service.metrics, a free port on an address of this machine.",
        ) from error
    threading.Thread(target=server.serve_forever, args=(None,), daemon=True).start()
