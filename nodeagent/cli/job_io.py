"""What the commands for jobs share. Programs read their output, so complaints go elsewhere."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated

import structlog
from typer import Argument

from nodeagent.errors import NodeAgentError, SettingsError, UsageError
from nodeagent.model.run import FrameworkName
from nodeagent.settings.cluster import simple_name

FrameworkArgument = Annotated[
    FrameworkName,
    Argument(metavar="FRAMEWORK", case_sensitive=False, help="tensorflow, jax or torch."),
]
CommandArgument = Annotated[
    list[str], Argument(metavar="-- COMMAND...", help="The program and its arguments.")
]


RunName = Annotated[str, Argument(metavar="NAME", parser=simple_name, help="The run's name.")]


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
