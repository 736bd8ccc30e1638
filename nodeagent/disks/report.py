"""What a run did, or would do, with each disk and directory."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

from nodeagent.disks.codes import FAILURES, Code, RefusalError
from nodeagent.disks.facts import Step
from nodeagent.errors import NodeAgentError, RefusedError, UnavailableError
from nodeagent.model.condition import Condition

# What goes wrong with one disk must not stop the others.
DISK_ERRORS = (RefusalError, NodeAgentError, OSError)


class Outcome(StrEnum):
    FORMATTED = "formatted"
    MOUNTED = "mounted"
    LINKED = "linked"
    BOUND = "bound"
    WIPED = "wiped"
    RELEASED = "released"
    UPDATED = "updated"
    UNCHANGED = "unchanged"
    REFUSED = "refused"
    FAILED = "failed"


# A run is named for the first of these steps that it took.
OUTCOME_OF_STEP = {
    Step.FORMAT: Outcome.FORMATTED,
    Step.FINISH_FORMAT: Outcome.FORMATTED,
    Step.MOUNT: Outcome.MOUNTED,
    Step.LINK: Outcome.LINKED,
    Step.BIND: Outcome.BOUND,
}


class DiskResult(Struct, frozen=True, kw_only=True):
    """Also kept in /run, where release 0.1.0 left out the fields that have defaults."""

    index: int
    role: str
    target: str
    outcome: Outcome = Outcome.UNCHANGED
    reasons: tuple[Condition, ...] = ()
    steps: tuple[Step, ...] = ()
    path: str
    device: str = ""
    size_bytes: int
    fs_type: str | None = None

    @property
    def name(self) -> str:
        return f"ssd{self.index}"


class PathResult(Struct, frozen=True):
    """The result for a bound directory, or for something that was taken down or wiped."""

    path: str
    outcome: Outcome
    reasons: tuple[Condition, ...] = ()
    steps: tuple[Step, ...] = ()


class Report(Struct, frozen=True):
    disks: tuple[DiskResult, ...] = ()
    directories: tuple[PathResult, ...] = ()
    missing: tuple[int, ...] = ()
    shortfall: Condition | None = None
    """Set if too few disks were found, in which case nothing was done."""
    dry_run: bool = False

    @property
    def changed(self) -> bool:
        steps = [*(disk.steps for disk in self.disks), *(path.steps for path in self.directories)]
        return any(steps) and not self.dry_run

    @property
    def failure(self) -> NodeAgentError | None:
        if self.shortfall:
            hint = "No disk was touched. `nodeagent scan --all` says why each was passed over."
            return UnavailableError(self.shortfall.message, hint=hint)
        named = [(disk.name, disk.reasons) for disk in self.disks]
        return failure_of(named + [(path.path, path.reasons) for path in self.directories])


def outcome_of(steps: Iterable[Step], reasons: Iterable[Condition]) -> Outcome:
    codes, taken = {reason.code for reason in reasons}, set(steps)
    if codes:
        return Outcome.FAILED if codes <= FAILURES else Outcome.REFUSED
    named = (outcome for step, outcome in OUTCOME_OF_STEP.items() if step in taken)
    return next(named, Outcome.UPDATED if taken else Outcome.UNCHANGED)


def reason_for(error: Exception) -> Condition:
    if isinstance(error, RefusalError):
        return error.reason
    timed_out = isinstance(error, TimeoutError)
    return Condition(Code.TIMED_OUT if timed_out else Code.COMMAND_FAILED, str(error))


def failure_of(results: Iterable[tuple[str, tuple[Condition, ...]]]) -> NodeAgentError | None:
    """One error for all that went wrong. A refusal decides the exit code, then a timeout."""
    troubled = {name: reasons for name, reasons in results if reasons}
    if not troubled:
        return None
    codes = {reason.code for reasons in troubled.values() for reason in reasons}
    summary = "; ".join(f"{name}: {reasons[0].message}" for name, reasons in troubled.items())
    if codes - FAILURES:
        remedies = dict.fromkeys(reasons[0].remedy for reasons in troubled.values())
        return RefusedError(summary, hint=" ".join(filter(None, remedies)) or None)
    return UnavailableError(summary) if Code.TIMED_OUT in codes else NodeAgentError(summary)
