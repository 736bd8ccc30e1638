"""Drains and evicts many nodes, on any backend. One node's failure does not stop the others."""

import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from nodeagent.errors import NodeAgentError, SettingsError, UnavailableError
from nodeagent.model.node import BadRecord, Member, Removed, Spare
from nodeagent.registry.base import Registry
from nodeagent.registry.errors import BadRecordError

T = TypeVar("T")
Evicted = Member | Spare | BadRecord


def drain(
    registry: Registry, names: Iterable[str], reason: str | None, by: str, *, unjoined: bool = False
) -> dict[str, Member | Spare | Removed | NodeAgentError]:
    """With no reason, undrain. Gives each node as it now is, or why that failed."""
    return _each(names, lambda name: registry.drain(name, reason, by, unjoined=unjoined))


def evict(
    registry: Registry,
    names: Iterable[str],
    by: str,
    *,
    down_for: float | None = None,
    dry_run: bool = False,
) -> dict[str, Evicted | NodeAgentError]:
    """Gives what was removed of each node, or would be, or why that failed.

    With `down_for`, no names means every member, and those not down for so long are left out.
    """

    def find(name: str) -> Evicted | None:
        try:
            found = registry.node(name)
        except BadRecordError as error:
            return error.record if down_for is None else None
        return found if down_for is None or _is_down_for(found, down_for) else None

    def remove(name: str) -> Evicted | None:
        removed = registry.remove(name, by, down_for)
        if removed is None and name in named:
            find(name)  # Raises, if the name is unknown.
        return removed

    chosen = named = list(names)
    if down_for is not None and not named:
        members = registry.membership().members
        due = {member.node: member for member in members if _is_down_for(member, down_for)}
        if dry_run:
            return dict(due)
        chosen = list(due)
    outcomes = _each(chosen, find if dry_run else remove)
    return {name: outcome for name, outcome in outcomes.items() if outcome is not None}


def _is_down_for(node: Member | Spare, seconds: float) -> bool:
    """A member that has been down for longer than the registry remembers has no `since`."""
    return node.state == "down" and time.time() - (node.since or 0) >= seconds


def _each(names: Iterable[str], act: Callable[[str], T]) -> dict[str, T | NodeAgentError]:
    outcomes: dict[str, T | NodeAgentError] = {}
    outage = None
    for name in dict.fromkeys(names):
        try:
            outcomes[name] = outage or act(name)
        except (UnavailableError, SettingsError) as error:
            # The others would fail alike, each after a timeout.
            outcomes[name] = outage = error
        except NodeAgentError as error:
            outcomes[name] = error
    return outcomes
