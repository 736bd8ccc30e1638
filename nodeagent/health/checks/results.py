"""What the slow checks last found, for processes that cannot run them."""

import os
from collections.abc import Iterator

from msgspec import Struct

from nodeagent import state
from nodeagent.model.condition import Condition, Health

FILE = state.RUNTIME_DIR / "checks/results.json"
FORMAT_VERSION = 1


class Result(Struct, frozen=True):
    check: str
    """Its name in the settings."""
    conditions: tuple[Condition, ...]
    expires_at: float | None
    """By `time.monotonic`. None if it holds for the whole boot."""
    script: bytes | None = None
    script_changed_ns: int | None = None

    def judge(self, now: float) -> Iterator[Condition]:
        """An old verdict must not keep a node out, and a fault must not be forgotten either."""
        if not self.conditions or (self.script and not os.path.lexists(self.script)):
            return
        if self.expires_at is None or now < self.expires_at:
            yield from self.conditions
            return
        yield Condition(
            "check_expired",
            f"the check has not run for too long, and last said: {self.conditions[0].message}",
            Health.DEGRADED,
            self.conditions[0].subject,
            remedy="Run `nodeagent check --run`, and see that nodeagent-check.timer is active.",
        )


class Results(Struct, frozen=True):
    format_version: int = FORMAT_VERSION
    results: dict[str, Result] = {}


def without_boot_failures(saved: Results) -> Results:
    """So that they are run again."""
    kept = {name: it for name, it in saved.results.items() if it.expires_at or not it.conditions}
    return Results(results=kept)


def file(root: str = "") -> state.SharedFile[Results]:
    return state.SharedFile(f"{root}{FILE}", Results(), FORMAT_VERSION)
