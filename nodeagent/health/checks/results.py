"""What the slow checks last found, for processes that cannot run them."""

import os
from collections.abc import Container, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from nodeagent import state
from nodeagent.model.condition import Condition, Health
from nodeagent.model.fitness import CHECK_PENDING
from nodeagent.settings.health import SCRIPTS, HealthSettings

FILE = state.RUNTIME_DIR / "checks/results.json"
FORMAT_VERSION = 1
NO_VERDICT = {"check_crashed", "check_not_run", "check_timed_out"}
RUN_IT = "Run `nodeagent check --run`, and see that nodeagent-check.timer is active."


class CheckResult(Struct, frozen=True):
    check: str
    """Its name in the settings."""
    conditions: tuple[Condition, ...]
    expires_at: float | None
    """By `time.monotonic`. None if it holds for the whole boot."""
    script: bytes | None = None
    script_changed_ns: int | None = None

    @property
    def failed(self) -> bool:
        return any(each.health == Health.UNHEALTHY for each in self.conditions)

    @property
    def passed(self) -> bool:
        """A warning is a pass. A check that broke has neither passed nor failed."""
        return not self.failed and not any(each.code in NO_VERDICT for each in self.conditions)

    @property
    def is_removed(self) -> bool:
        try:
            os.lstat(self.script or "/")
        except OSError as error:  # A user who may not look cannot tell.
            return isinstance(error, FileNotFoundError)
        return False

    def judge(self, now: float) -> Iterator[Condition]:
        """Time ends no failure. A warning that is old only says that it is."""
        if self.failed or self.expires_at is None or now < self.expires_at:
            yield from self.conditions
        elif self.conditions:
            yield Condition(
                "check_expired",
                f"the check has not run for too long, and last said: {self.conditions[0].message}",
                Health.DEGRADED,
                self.conditions[0].subject,
                remedy=RUN_IT,
            )


class Results(Struct, frozen=True):
    format_version: int = FORMAT_VERSION
    results: dict[str, CheckResult] = {}


def judge(
    results: Mapping[str, CheckResult],
    failures: Mapping[str, CheckResult],
    disks: Container[str],
    wanted: HealthSettings,
    now: float,
) -> Iterator[Condition]:
    """Yield what the checks found, and `check_pending` for each that has yet to pass."""
    current = {name: it for name, it in sorted(results.items()) if not it.is_removed}
    for result in current.values():
        yield from wanted.apply(result.check, result.judge(now))
    awaited = {
        f"{SCRIPTS}/{name}": "this boot check has yet to pass" for name in wanted.boot_checks
    }
    for name, failure in failures.items():
        applies = not failure.is_removed if failure.script else name in disks
        if (
            applies
            and wanted.bars(failure.check)
            and not (name in current and current[name].failed)
        ):
            awaited[name] = f"it has not passed since it said: {failure.conditions[0].message}"
    for name, why in awaited.items():
        if wanted.bars(name) and not (name in current and current[name].passed):
            subject = name.removeprefix(f"{SCRIPTS}/")
            yield Condition(
                CHECK_PENDING, f"{subject}: {why}", Health.DEGRADED, subject, remedy=RUN_IT
            )


def without_failures(saved: Results) -> Results:
    return replace(saved, results={name: it for name, it in saved.results.items() if it.passed})


def file(root: str = "") -> state.SharedFile[Results]:
    return state.SharedFile(f"{root}{FILE}", Results(), FORMAT_VERSION)
