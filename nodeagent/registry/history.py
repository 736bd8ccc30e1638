"""The events that a change makes, and the bounds of a node's history, for every backend."""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from nodeagent.model.condition import Condition
from nodeagent.model.event import Event, Kind
from nodeagent.model.node import Member, Spare
from nodeagent.registry.records import Record

MAX_EVENTS = 64
MAX_AGE = 30 * 24 * 3600
MAX_TEXT = 300
# Within this time, further repeats of an event are folded into the last one.
FLAP_SECONDS = 3600
FLAP_REPEATS = 3
STATE_KINDS = (Kind.JOINED, Kind.SPARE, Kind.DOWN, Kind.UP, Kind.REPLACED, Kind.EVICTED, Kind.LEFT)
PLACE_KINDS = set(STATE_KINDS) - {Kind.DOWN, Kind.UP}
DECISION_KINDS = (Kind.DRAINED, Kind.UNDRAINED, Kind.JOINED, Kind.EVICTED, Kind.LEFT, Kind.RESTORED)


def event(node: str, kind: Kind, message: str, subject: str | None = None) -> Event:
    return Event(time.time(), node, kind.value, message, subject)


def changes(before: Member | Spare | None, now: Member | Spare) -> Iterator[Event]:
    """What a node's own report tells, compared with the one before."""
    if isinstance(now, Spare):
        if not isinstance(before, Spare):
            yield event(now.node, Kind.SPARE, f"waits as a spare: {now.why}")
    elif not isinstance(before, Member):
        place = f"task {now.task} of job {now.job}, at {now.address}"
        yield event(now.node, Kind.JOINED, f"joined as {place}")
    elif before.state == "down":
        yield event(now.node, Kind.UP, f"is up again, as task {now.task} of job {now.job}")
    had, has = _faults(before), _faults(now)
    for key, fault in had.items():
        if key not in has:
            yield event(now.node, Kind.CLEARED, f"no longer so: {_words(fault)}", fault.subject)
    for key, fault in has.items():
        if key not in had or had[key].health != fault.health:
            yield event(now.node, Kind.FAULT, f"{fault.health}: {_words(fault)}", fault.subject)


def restore_event(node: str) -> Event:
    return event(node, Kind.RESTORED, "put back what the registry had lost of it")


def unrecorded_down(
    node: str, events: Iterable[Event], record: Record | None, since: Callable[[], float | None]
) -> list[Event]:
    """For a node with no heartbeat now. `since` tells when that lapsed, if it is known.

    Nobody watches for lapses. Whoever next reads or writes a node's history adds its own.
    """
    last = next((each for each in reversed([*events]) if each.kind in STATE_KINDS), None)
    if record:
        if record.ttl is None or (last and last.kind == Kind.DOWN and last.time >= record.since):
            return []
        began = record.since
    elif last and last.kind == Kind.SPARE:
        began = last.time
    else:
        return []
    when = since()
    return [Event(max(when, began), node, Kind.DOWN.value, "its heartbeat lapsed")] if when else []


def ends_with(events: Sequence[Event], kind: Kind) -> bool:
    return bool(events) and events[-1].kind == kind


def has_gone_back(seen: Sequence[Event], stored: Sequence[Event]) -> bool:
    """Whether it lacks the last event that was seen, and nothing has been decided since."""
    if not recent(seen[-1:]):
        return False
    last, key = seen[-1], _grouping_key(seen[-1])
    if last in stored or any(_grouping_key(it) == key and it.count > last.count for it in stored):
        return False
    decisions = (it for it in stored if it.kind in DECISION_KINDS and it not in seen)
    # A backup may hold old ones that have since been folded or dropped.
    return all(it.time < last.time and it.kind != Kind.RESTORED for it in decisions)


def was_spare(events: Iterable[Event]) -> bool:
    """Whether a node last waited for a task, or was replaced. A restart makes it no newcomer."""
    places = [each.kind for each in events if each.kind in PLACE_KINDS]
    return bool(places) and places[-1] in (Kind.SPARE, Kind.REPLACED)


def extended(history: Iterable[Event], news: Iterable[Event]) -> tuple[Event, ...]:
    """One node's history with these added. A node that flaps displaces only its own flapping."""
    events = recent(history)
    for new in news:
        subject = new.subject and new.subject[:MAX_TEXT]
        short = replace(new, message=new.message[:MAX_TEXT], subject=subject)
        if short in events:  # A write whose reply was lost is being repeated.
            continue
        key = _grouping_key(short)
        alike = [e for e in events if new.time - e.time < FLAP_SECONDS and _grouping_key(e) == key]
        if len(alike) >= FLAP_REPEATS:
            events.remove(alike[-1])
            short = replace(short, count=alike[-1].count + new.count)
        events.append(short)
    while len(events) > MAX_EVENTS:
        ((commonest, _),) = Counter(map(_grouping_key, events)).most_common(1)
        events.remove(next(each for each in events if _grouping_key(each) == commonest))
    return tuple(events)


def recent(events: Iterable[Event], since: float = 0) -> list[Event]:
    oldest = max(since, time.time() - MAX_AGE)
    return [each for each in events if each.time >= oldest]


def _faults(node: Member | Spare | None) -> dict[tuple[str, str | None], Condition]:
    conditions = node.conditions if node else ()
    return {(each.code, each.subject): each for each in conditions}


def _words(fault: Condition) -> str:
    return f"{fault} ({fault.code})"


def _grouping_key(event: Event) -> tuple[str, str | None, str]:
    """A temperature or a count may differ from one repeat to the next."""
    return event.kind, event.subject, re.sub(r"\b[0-9]+\b", "", event.message)
