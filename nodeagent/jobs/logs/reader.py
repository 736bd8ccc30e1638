"""Finds the output of one rank in one attempt: in this node's files, or else over ssh."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from nodeagent.errors import NodeAgentError
from nodeagent.jobs.logs import store
from nodeagent.jobs.remote import ssh
from nodeagent.model.run import Run
from nodeagent.registry.identity import node_name
from nodeagent.settings import Settings

# An attempt is announced before its checkpoint is restored and its program started.
SECONDS_TO_APPEAR = 600


def read_rank(
    settings: Settings, name: str, run: Run, rank: int, attempt: int, *, follow: bool, stacks: bool
) -> Iterator[bytes]:
    holder, log = run.holder(rank, attempt), store.attempt_log(run.id, attempt, rank)
    if holder.node == node_name(settings):
        yield from read_here(settings, name, log, follow=follow, stacks=stacks)
        return
    flags = [
        f"--node={holder.node}",
        f"--file={log}",
        *["--follow"] * follow,
        *["--stacks"] * stacks,
    ]
    script = ssh.nodeagent_script(["logs", name, *flags])
    with ssh.output_of(ssh.Destination(holder.node, holder.host), script) as output:
        yield from iter(partial(output.read1, store.READ_BYTES), b"")  # type: ignore[attr-defined]


def read_here(
    settings: Settings, name: str, pattern: str, *, follow: bool, stacks: bool
) -> Iterator[bytes]:
    logs, deadline = store.LogStore(settings, name), time.monotonic() + SECONDS_TO_APPEAR * follow
    log: Path | None
    while not (log := logs.newest(pattern)):
        if time.monotonic() >= deadline:
            raise NodeAgentError(
                f"{node_name(settings)} has no such output of run {name} in {logs.root}",
                hint="Output is private to the run's user, and the oldest is deleted in time.",
            )
        time.sleep(store.SECONDS_BETWEEN_LOOKS)
    if stacks:
        yield store.read_stacks(log)
    else:
        yield from store.read_log(log, follow=lambda: follow)
