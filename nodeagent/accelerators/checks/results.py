"""A check yields conditions, and what the next scan of the same accelerator must know."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nodeagent.model.condition import Condition

# A mark whose name starts so is the best of this boot, and is dropped when faults are cleared.
BEST = "best "


class Lasting(NamedTuple):
    """A condition that is remembered as a fault, where a plain one holds only while it is seen."""

    condition: Condition


class Mark(NamedTuple):
    """A number that is kept until the next boot."""

    name: str
    value: int


Finding = Condition | Lasting | Mark
Marks = Mapping[str, int]


def best(marks: Marks, name: str, value: int) -> Mark:
    return Mark(BEST + name, max(value, marks.get(BEST + name, value)))


def error_counter(
    marks: Marks, name: str, count: int | None, *, risen: Condition, at_first: Condition | None
) -> Iterator[Finding]:
    """Only a rise is news. A counter that falls has been reset or has wrapped."""
    if count is None:
        return
    yield Mark(name, count)
    if count > marks.get(name, 0) and (condition := risen if name in marks else at_first):
        yield Lasting(condition)
