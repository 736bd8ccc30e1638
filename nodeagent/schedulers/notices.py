"""Keeps what a scheduler could not be told, so that every command shows it as a condition."""

from msgspec import Struct

from nodeagent import state
from nodeagent.model.condition import Condition, ConditionCode

FILE = state.RUNTIME_DIR / "scheduler-notices.json"
FORMAT_VERSION = 1


class SchedulerCode(ConditionCode):
    """Schedulers"""

    CORDON_WITHHELD = "cordon_withheld"
    """The Node should be cordoned, but the cordon limit is reached or a permission is lacking."""


class _Stored(Struct, frozen=True):
    format_version: int
    conditions: tuple[Condition, ...]


def recall() -> tuple[Condition, ...]:
    stored = state.load(FILE, _Stored, format_version=FORMAT_VERSION)
    return stored.conditions if stored else ()


def remember(conditions: tuple[Condition, ...]) -> None:
    if conditions != recall():
        state.save(FILE, _Stored(FORMAT_VERSION, conditions))
