"""Publishes to Slurm: the node's gres.conf and, from the daemon, an operator's drain."""

from pathlib import Path

import structlog

from nodeagent.errors import NodeAgentError
from nodeagent.schedulers import gres, scontrol, slurm_drain
from nodeagent.schedulers.files import file_publication
from nodeagent.schedulers.scheduler import NodeView, Publication
from nodeagent.settings import Settings

log = structlog.get_logger()

SHOWS_TASK = False


def prepare(node: NodeView, settings: Settings) -> Publication:
    path = Path(settings.publish.slurm_file or f"{settings.node.state_dir}/gres.conf")
    gres.check_replaceable(path)
    text = gres.gres_conf(node.inventory, settings.accelerators, gres.read_sockets())
    if _has_failed_accelerator(node) and path.exists():
        # A failed GPU may not tell of its MIG instances or its file. The node is drained anyway.
        text = max(text, path.read_text(), key=lambda each: each.count("\n"))
    file = file_publication(path, text)

    def send() -> None:
        file.send()
        if node.registered and not node.stopped and scontrol.is_installed():
            _pass_on_drain(node, settings)

    return file._replace(send=send)


def _pass_on_drain(node: NodeView, settings: Settings) -> None:
    try:
        slurm_drain.follow_drain(node, settings)
    except NodeAgentError as error:
        if node.fitness.drained is not None:
            raise
        log.info("cannot ask Slurm whether a drain is to be lifted", error=error.message)


def _has_failed_accelerator(node: NodeView) -> bool:
    withdrawn = node.advertisement.withdrawn
    return any(it.subject in withdrawn for it in node.fitness.faults)
