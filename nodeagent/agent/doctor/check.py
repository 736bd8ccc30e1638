"""What one of `doctor`'s checks finds."""

from typing import Literal

from msgspec import Struct

Result = Literal["ok", "warning", "problem"]


class Verdict(Struct, frozen=True):
    result: Result
    message: str
    remedy: str | None = None


def ok(message: str) -> Verdict:
    return Verdict("ok", message)


def warning(message: str, remedy: str) -> Verdict:
    """Worth knowing, but it may be as the operator wants it."""
    return Verdict("warning", message, remedy)


def problem(message: str, remedy: str) -> Verdict:
    return Verdict("problem", message, remedy)
