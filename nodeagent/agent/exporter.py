"""Serves the metrics, and the probes of readiness and liveness, over HTTP."""

import socket
import socketserver
import sys
import threading
from http import HTTPStatus

import structlog
from prometheus_client import CollectorRegistry, MetricsHandler, ProcessCollector

from nodeagent.agent.daemon import Daemon
from nodeagent.agent.metrics import NodeCollector
from nodeagent.errors import NodeAgentError
from nodeagent.log import printable
from nodeagent.registry.base import Registry
from nodeagent.settings.service import listen_address

log = structlog.get_logger()


class _Handler(MetricsHandler):
    # A client that connects and says nothing must not keep its thread.
    timeout = 10
    server: "_Server"

    def do_GET(self) -> None:  # noqa: N802
        daemon = self.server.daemon
        match self.path.partition("?")[0].rstrip("/"):
            case "/readyz":
                state = daemon.state
                self._answer(state.ready, state.summary)
            case "/healthz" | "/livez":
                alive = daemon.responsive
                self._answer(alive, "Alive" if alive else "A part of the daemon is not responding")
            case _:
                super().do_GET()

    def _answer(self, passed: bool, text: str) -> None:
        self.send_response(HTTPStatus.OK if passed else HTTPStatus.SERVICE_UNAVAILABLE)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.end_headers()
        self.wfile.write(f"{printable(text)}\n".encode())


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, address: str, daemon: Daemon, metrics: CollectorRegistry) -> None:
        self.daemon = daemon
        family, *_, target = socket.getaddrinfo(*listen_address(address))[0]
        self.address_family = family
        super().__init__(target, _Handler.factory(metrics))  # type: ignore[arg-type]

    def handle_error(self, request: object, client_address: object) -> None:
        hung_up = isinstance(sys.exception(), ConnectionError)
        (log.debug if hung_up else log.error)("a scrape failed", exc_info=True)


def export(address: str, daemon: Daemon, registry: Registry) -> None:
    """Start serving, for as long as the process lives."""
    metrics = CollectorRegistry()
    metrics.register(NodeCollector(daemon, registry))
    ProcessCollector(namespace="nodeagent", registry=metrics)
    try:
        server = _Server(address, daemon, metrics)
    except OSError as error:
        raise NodeAgentError(
            f"cannot serve metrics on {address}: {error.strerror}",
            hint="Give --metrics, or service.metrics, a free port on an address of this machine.",
        ) from error
    threading.Thread(target=server.serve_forever, args=(None,), daemon=True).start()
