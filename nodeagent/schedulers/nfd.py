"""Writes a feature file, from which node-feature-discovery labels the Node."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path

from nodeagent.schedulers.files import file_publication
from nodeagent.schedulers.labels import node_labels
from nodeagent.schedulers.scheduler import NodeView, Publication
from nodeagent.settings import Settings

SHOWS_TASK = True


def prepare(node: NodeView, settings: Settings) -> Publication:
    options = settings.publish
    labels = node_labels(node, settings.registry.cluster, options.domain)
    text = feature_file(labels, options.nfd_expiry_seconds)
    return file_publication(Path(options.nfd_file), text)


def feature_file(labels: Mapping[str, str], seconds_to_live: float) -> str:
    """Return the file's text. Its expiry takes the labels off a node whose agent has died."""
    expiry = datetime.now(UTC) + timedelta(seconds=seconds_to_live)
    lines = [f"# +expiry-time={expiry:%Y-%m-%dT%H:%M:%SZ}"]
    lines += [f"{name}={value}" for name, value in labels.items()]
    return "\n".join(lines) + "\n"
