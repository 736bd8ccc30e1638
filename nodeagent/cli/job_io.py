"""How the commands for jobs complain. Programs read their output, so none of this goes there."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import structlog

from nodeagent.errors import NodeAgentError, SettingsError, UsageError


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
