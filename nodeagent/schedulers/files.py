"""Publishes to a scheduler that reads a file."""

import errno
import os
from pathlib import Path

from nodeagent import state
from nodeagent.errors import NeedsRootError, NodeAgentError
from nodeagent.schedulers.scheduler import Publication


def file_publication(path: Path, text: str) -> Publication:
    return Publication(str(path), text, lambda: _write(path, text))


def _write(path: Path, text: str) -> None:
    try:
        state.write_atomically(path, text.encode())
    except NodeAgentError as error:
        match error.__cause__:
            case OSError(errno=errno.EROFS):
                error.hint = (
                    f"The daemon can write to {path.parent} only if that exists when it starts, "
                    "and is in its unit's ReadWritePaths."
                )
            case PermissionError() if os.geteuid() != 0:
                raise NeedsRootError(error.message, hint="Run it as root.") from error
        raise
