"""The three results that one of `doctor`'s checks can have."""

from nodeagent.model.condition import Condition, Health


def ok(message: str) -> Condition:
    return Condition("ok", message, Health.HEALTHY)


def warning(message: str, remedy: str | None) -> Condition:
    """Worth knowing, but it may be as the operator wants it."""
    return Condition("warning", message, Health.DEGRADED, remedy=remedy)


def problem(message: str, remedy: str | None) -> Condition:
    return Condition("problem", message, Health.UNHEALTHY, remedy=remedy)
