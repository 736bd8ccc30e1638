"""Expected failures. Each says what was found, what to do next, and how the process exits."""

from typing import ClassVar


class NodeAgentError(Exception):
    """The base of every failure that nodeagent expects and can explain."""

    exit_code: ClassVar[int] = 1

    def __init__(self, message: str, *, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint


class UsageError(NodeAgentError):
    """The command line is wrong, or has a bad value in a flag."""

    exit_code = 2


class RefusedError(NodeAgentError):
    """A disk was left alone, because it may hold someone's data."""

    exit_code = 65


class UnavailableError(NodeAgentError):
    """Something timed out or could not be reached. Trying later may work."""

    exit_code = 75


class NeedsRootError(NodeAgentError):
    """The command needs root."""

    exit_code = 77


class SettingsError(NodeAgentError):
    """A setting in a file or a variable is wrong, or cannot be read."""

    exit_code = 78
