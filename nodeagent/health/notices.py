"""Keeps what the daemon could not do, so that every command shows it as a condition."""

from contextlib import suppress

from msgspec import Struct

from nodeagent import state
from nodeagent.errors import NodeAgentError
from nodeagent.model.condition import Condition, ConditionCode

FILE = state.RUNTIME_DIR / "notices.json"
FORMAT_VERSION = 1


class NoticeCode(ConditionCode):
    CORDON_WITHHELD = "cordon_withheld"
    """The Node should be cordoned, but the cordon limit is reached or a permission is lacking."""
    RELOAD_FAILED = "reload_failed"
    """The daemon could not load new settings, and goes by the old ones."""
    RESTART_NEEDED = "restart_needed"
    """A setting has changed that the daemon reads only when it starts."""


class _Stored(Struct, frozen=True):
    format_version: int = FORMAT_VERSION
    conditions: dict[str, Condition] = {}


def recall() -> tuple[Condition, ...]:
    with suppress(NodeAgentError, OSError):
        return tuple(_file().recall().conditions.values())
    return ()


def post(topic: str, notice: Condition | None) -> None:
    """Replace the notice on this topic, or take it down. Only root can."""

    def posted(stored: _Stored) -> _Stored:
        others = {other: it for other, it in stored.conditions.items() if other != topic}
        return _Stored(conditions=others | {topic: notice} if notice else others)

    with suppress(NodeAgentError, OSError):
        _file().update(posted)


def _file() -> state.SharedFile[_Stored]:
    return state.SharedFile(str(FILE), _Stored(), FORMAT_VERSION)
