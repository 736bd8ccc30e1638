"""`nodeagent logs`."""

from collections.abc import Iterable
from typing import Annotated

import structlog
from typer import Option

from nodeagent.cli import options, output
from nodeagent.cli.job_io import RunName
from nodeagent.errors import NodeAgentError, UnavailableError, UsageError
from nodeagent.jobs.logs import reader, store
from nodeagent.jobs.logs.last_lines import failed_program
from nodeagent.jobs.run.control import read_run
from nodeagent.model.run import Run
from nodeagent.registry.connect import open_registry
from nodeagent.registry.identity import node_name
from nodeagent.settings import Settings


def logs(
    settings: options.ClusterSettings,
    name: RunName,
    rank: Annotated[
        int | None,
        Option(min=0, metavar="N", help="Default: the one that failed, this node's, or else 0."),
    ] = None,
    attempt: Annotated[int | None, Option(min=0, metavar="N", help="Default: the last.")] = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the run ends.")] = False,
    stacks: Annotated[bool, Option("--stacks", help="Show the stacks taken at a hang.")] = False,
    file: Annotated[str | None, Option(hidden=True)] = None,
) -> None:
    """Print what the program of a run has printed, from this node's files or over ssh."""
    if file:
        _print(reader.read_here(settings, name, file, follow=follow, stacks=stacks))
        return
    with open_registry(settings) as registry:
        try:
            run = read_run(registry.runs(), name)
        except UnavailableError as error:
            structlog.get_logger().warning(f"{error.message}; showing what this node has")
            pattern = store.attempt_log(None, attempt, rank)
            _print(reader.read_here(settings, name, pattern, follow=follow, stacks=stacks))
            return
        rank = _default_rank(run, settings) if rank is None else rank
        if rank >= run.spec.size:
            raise UsageError(f"run {name} has no rank {rank}: its last is {run.spec.size - 1}")
        if (attempt or 0) >= run.attempts and (attempt is not None or not follow):
            raise NodeAgentError(f"attempt {attempt or 0} of run {name} has not begun")
        number = run.attempt if attempt is None else attempt
        if attempt is not None or not follow:
            _print(
                reader.read_rank(settings, name, run, rank, number, follow=follow, stacks=stacks)
            )
            return
        for now, _ in registry.runs().follow(name):
            while now and now.id == run.id and number < now.attempts:
                live = now.live and number == now.attempt
                _print(
                    reader.read_rank(settings, name, now, rank, number, follow=live, stacks=stacks)
                )
                number += 1
            if not now or now.id != run.id or now.exit_code is not None:
                return


def _default_rank(run: Run, settings: Settings) -> int:
    if run.exit_code and (failure := failed_program(run)):
        return failure.rank or 0
    nodes = [seat.node for seat in run.seats]
    return nodes.index(node_name(settings)) if node_name(settings) in nodes else 0


def _print(chunks: Iterable[bytes]) -> None:
    for chunk in chunks:
        output.write_raw(chunk)
