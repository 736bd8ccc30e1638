"""Puts a membership together, and reads it again and again. For every backend."""

import time
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import TypeVar

import structlog

from nodeagent.errors import UnavailableError
from nodeagent.model.node import BadRecord, Member, Membership, Spare
from nodeagent.registry.retry import LONGEST_PAUSE, pause

ListedNode = Member | Spare | BadRecord
T = TypeVar("T")

log = structlog.get_logger()


def assemble(
    cluster: str, generation: int, nodes: Iterable[ListedNode], key_of: Callable[[str], str]
) -> Membership:
    """Given in order of name. Of two records that name one task, the first counts."""
    members: dict[tuple[str, int], Member] = {}
    spares, bad = [], []
    for node in nodes:
        if isinstance(node, BadRecord):
            bad.append(node)
        elif isinstance(node, Spare):
            spares.append(node)
        elif holder := members.get((node.job, node.task)):
            problem = f"names the same task as {holder.node}"
            bad.append(BadRecord(key_of(node.node), problem))
        else:
            members[node.job, node.task] = node
    return Membership(
        cluster,
        generation,
        tuple(sorted(members.values(), key=attrgetter("job", "task"))),
        tuple(bad),
        tuple(spares),
    )


def reread(read: Callable[[], T], wait: Callable[[T], None], deadline: float) -> Iterator[T]:
    """What is read now, and after each wait. After the first, outages last until the deadline."""
    yield (last := read())
    outage = None
    while time.monotonic() < deadline:
        try:
            if not outage:
                wait(last)
            last, outage = read(), None
        except UnavailableError as error:
            if not outage:
                log.warning(f"{error.message}; still trying")
            outage = error
            pause(LONGEST_PAUSE, deadline)
        else:
            yield last
    if outage:
        raise outage
