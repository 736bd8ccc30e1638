"""`nodeagent wait`."""

import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated

import structlog
from rich.console import Console
from typer import Argument

from nodeagent.cli import options, output
from nodeagent.model.node import Membership
from nodeagent.registry.base import Registry
from nodeagent.registry.connect import open_registry
from nodeagent.registry.wait import (
    ProgressCallback,
    WaitProgress,
    WaitTimeoutError,
    parse_counts,
    progress_of,
    wait_for,
)
from nodeagent.settings import Settings

SECONDS_BETWEEN_LINES = 1


def wait(
    settings: Annotated[Settings, options.TIMEOUT, *options.CLUSTER],
    counts: Annotated[list[str], Argument(metavar="JOB=COUNT...", help="Such as worker=8 ps=2.")],
    as_json: options.JsonOption = False,
) -> None:
    """Return once the first COUNT tasks of each job are up and ready."""
    wanted = parse_counts(counts)
    try:
        with open_registry(settings) as opened:
            membership = wait_with_progress(opened, wanted, settings.registry.wait_timeout)
    except WaitTimeoutError as error:
        if as_json:
            _print_json(error.progress)
        raise
    progress = progress_of(membership, wanted)
    if as_json:
        _print_json(progress)
    else:
        output.show(f"Ready: {progress}.")


def wait_with_progress(
    registry: Registry, wanted: Mapping[str, int], timeout: float, node: str | None = None
) -> Membership:
    """Progress goes to standard error: a spinner on a terminal, and otherwise a few lines."""
    with _spinner() if sys.stderr.isatty() else _lines() as show:
        return wait_for(
            registry, wanted, timeout, lambda now: show(now) if now.obstacles else None, node
        )


@contextmanager
def _spinner() -> Iterator[ProgressCallback]:
    with Console(stderr=True).status("Reading the registry") as status:
        yield lambda now: status.update(output.styled(f"Waiting: {now}; {now.obstacles[0]}"))


@contextmanager
def _lines() -> Iterator[ProgressCallback]:
    quiet_until = 0.0

    def show(progress: WaitProgress) -> None:
        nonlocal quiet_until
        if time.monotonic() >= quiet_until:
            quiet_until = time.monotonic() + SECONDS_BETWEEN_LINES
            structlog.get_logger().info(f"waiting: {progress}; {progress.obstacles[0]}")

    yield show


def _print_json(progress: WaitProgress) -> None:
    output.print_json(
        ready=not progress.missing,
        jobs=[
            {"job": job, "wanted": count, "ready": progress.ready[job]}
            for job, count in progress.wanted.items()
        ],
        missing=[missing._asdict() for missing in progress.missing],
    )
