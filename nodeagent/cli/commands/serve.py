"""`nodeagent serve`."""

from typing import Annotated

from nodeagent.agent.serve import run_daemon
from nodeagent.cli import options

TTL = options.Flag(
    "registry.ttl", float, "--ttl", "SECONDS", "The silence after which this node is down."
)
METRICS = options.Flag(
    "service.metrics", str, "--metrics", "HOST:PORT", "Serve Prometheus metrics here."
)


def serve(load: Annotated[options.Loader, *options.TASK, TTL, METRICS, *options.CLUSTER]) -> None:
    """Join the cluster, and keep this node advertised. SIGHUP reloads the settings."""
    run_daemon(lambda: load().settings)
