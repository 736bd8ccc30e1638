"""Faults that only the kernel log tells of. Each lasts until a reboot or `clear-faults`."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from nodeagent.hardware.kernel_log import KernelMessage, Subscriber
from nodeagent.health.checks.baselines import Baselines
from nodeagent.model.condition import Condition
from nodeagent.settings.health import CheckName

LONGEST_MESSAGE = 1024


class LogRule(NamedTuple):
    check: CheckName
    patterns: tuple[str, ...]
    """Each matches a message from its start, and its one group is the kernel's name of a device."""
    condition: Condition
    ended_by: tuple[str, ...] = ()
    """Patterns which show that earlier messages no longer hold for a device of that name."""

    def judge(self, known: Baselines) -> Iterator[Condition]:
        ends = known.reports.get(_end_of(self), {})
        for subject, sequence in sorted(known.reports.get(self.condition.code, {}).items()):
            if sequence > ends.get(subject, -1):
                yield replace(self.condition, subject=subject)


class LogMatcher:
    """Takes records on one thread, and hands them over on another. A flood of one is one entry."""

    def __init__(self, rules: Sequence[LogRule]) -> None:
        self._patterns = [
            *((rule.condition.code, re.compile(each)) for rule in rules for each in rule.patterns),
            *((_end_of(rule), re.compile(each)) for rule in rules for each in rule.ended_by),
        ]
        self._matches: dict[tuple[str, str], int] = {}

    @property
    def subscriber(self) -> Subscriber:
        return Subscriber("|".join(each.pattern for _, each in self._patterns), self._take)

    def add_matches(self, known: Baselines, find: Callable[[], Mapping[str, str]]) -> Baselines:
        """`find` gives the subject of each device that matters. What others did is dropped."""
        if not self._matches:
            return known
        subjects = find()
        reports = {kind: dict(latest) for kind, latest in known.reports.items()}
        while self._matches:
            (kind, device), sequence = self._matches.popitem()
            if (subject := subjects.get(device)) and sequence > known.cleared_through:
                latest = reports.setdefault(kind, {})
                latest[subject] = max(sequence, latest.get(subject, -1))
        return replace(known, reports=reports)

    def _take(self, records: Iterable[KernelMessage]) -> None:
        for record in records:
            for kind, pattern in self._patterns:
                if found := pattern.match(record.message, 0, LONGEST_MESSAGE):
                    self._matches[kind, found[1]] = record.sequence


def _end_of(rule: LogRule) -> str:
    return f"{rule.condition.code}_ended"
