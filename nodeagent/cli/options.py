"""Options that several commands share, and the settings that they lead to."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from typer import Option

from nodeagent import config, log
from nodeagent.settings import Settings

JsonOption = Annotated[bool, Option("--json", help="Print one JSON document.")]
ConfigOption = Annotated[
    Path | None,
    Option("--config", metavar="FILE", help="Read this file in place of those in /etc/nodeagent."),
]
NodeOption = Annotated[
    str | None, Option("--node", metavar="NAME", help="This node's name. Default: the host name.")
]
ClusterOption = Annotated[
    str | None, Option("--cluster", metavar="NAME", help="The cluster's name. Default: default.")
]
RegistryOption = Annotated[
    str | None,
    Option(
        "--registry",
        metavar="URL",
        help="sqlite:///PATH, or etcd://HOST:PORT,... (etcds:// for TLS).",
    ),
]
JobOption = Annotated[
    str | None, Option("--job", metavar="NAME", help="The job to join. Default: worker.")
]
TaskOption = Annotated[
    int | None, Option("--task", metavar="N", help="The task index. Default: the lowest free one.")
]
AddressOption = Annotated[
    str | None,
    Option(
        "--address",
        metavar="HOST:PORT",
        help="Where peers reach this task. Default: this machine's address, port 2222.",
    ),
]


def load_settings(file: Path | None, flags: Mapping[str, object] | None = None) -> Settings:
    """Merge the settings with these flags, by dotted key, and start logging as they say."""
    settings = config.load(file, flags).settings
    log.configure(settings.log.level)
    return settings


def cluster_flags(node: str | None, cluster: str | None, registry: str | None) -> dict[str, object]:
    return {"node.name": node, "registry.cluster": cluster, "registry.url": registry}


def task_flags(job: str | None, task: int | None, address: str | None) -> dict[str, object]:
    return {"node.job": job, "node.task": task, "node.address": address}
