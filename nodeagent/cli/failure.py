"""Says in one line why a command failed, whether or not the failure was foreseen."""

import os
import threading
import traceback
from pathlib import Path

import structlog
import typer

from nodeagent.errors import NeedsRootError, NodeAgentError, UsageError

PACKAGE = Path(__file__).parents[1]


def report(error: Exception) -> int:
    """Log the error, and return the exit code that goes with it."""
    explained = _explain(error)
    if not isinstance(error, BrokenPipeError):  # The reader has seen enough, as `head` does.
        print_error(explained)
        structlog.get_logger().debug("it was raised here", exc_info=error)
    return explained.exit_code


def print_error(error: NodeAgentError) -> None:
    hint = {"hint": error.hint} if error.hint else {}
    structlog.get_logger().error(error.message, **hint)


def report_from_threads() -> None:
    def hook(raised: threading.ExceptHookArgs) -> None:
        if isinstance(raised.exc_value, Exception):
            report(raised.exc_value)

    threading.excepthook = hook


def _explain(error: Exception) -> NodeAgentError:
    match error:
        case NodeAgentError():
            return error
        case typer.Abort():
            return NodeAgentError("the question got no answer")
        case typer.TyperException():
            context = getattr(error, "ctx", None)
            command = context.command_path if context else "nodeagent"
            return UsageError(error.format_message(), hint=f"See `{command} --help`.")
        case OSError():
            message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            if isinstance(error, PermissionError) and os.geteuid() != 0:
                return NeedsRootError(message, hint="Run it as root.")
            return NodeAgentError(message)
    return NodeAgentError(
        f"internal error{_place(error)}: {type(error).__name__}: {error}",
        hint="This is a bug. NODEAGENT_LOG_LEVEL=debug shows the calls that led to it.",
    )


def _place(error: Exception) -> str:
    """Name the last line of our own code that the error passed through."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if (file := Path(frame.filename)).is_relative_to(PACKAGE):
            return f" at {file.relative_to(PACKAGE)}:{frame.lineno}"
    return ""
