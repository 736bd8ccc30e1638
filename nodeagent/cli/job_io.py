"""What the commands for jobs share. Programs read their output, so it holds nothing else."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import structlog

from nodeagent.errors import NodeAgentError, SettingsError, UsageError


def write_raw(data: bytes, *, binary: bool = False) -> None:
    if binary and sys.stdout.isatty():
        raise UsageError("binary output would garble a terminal", hint="Send it to a file or pipe.")
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        structlog.get_logger().warning(warning)


@contextmanager
def blaming(source: str) -> Iterator[None]:
    """Report a value that cannot be parsed as a fault of this flag, or of this setting."""
    try:
        yield
    except NodeAgentError as error:
        kind = UsageError if source.startswith("--") else SettingsError
        raise kind(f"{error.message} (from {source})", hint=error.hint) from error
