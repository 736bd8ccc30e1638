"""Bounded, jittered repetition."""

import itertools
import math
import random
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

from nodeagent.errors import UnavailableError
from nodeagent.registry.errors import LeaseLostError

T = TypeVar("T")

MAX_RACES = 25
FIRST_PAUSE = 0.02
LONGEST_PAUSE = 0.5


def attempts(deadline: float) -> Iterator[int]:
    """Count from 0 until this `time.monotonic()`, with a growing, random pause between counts."""
    longest = FIRST_PAUSE
    for attempt in itertools.count():
        yield attempt
        if time.monotonic() >= deadline:
            return
        pause(longest, deadline)
        longest = min(longest * 2, LONGEST_PAUSE)


def races() -> Iterator[int]:
    """For a change that another writer may get in ahead of.

    These are counted, not timed: on a slow registry, one lost reply could use up all the time.
    """
    return itertools.islice(attempts(math.inf), MAX_RACES)


def racing(cluster: str, step: Callable[[int], T | None]) -> T:
    """Repeat a step until it gives a result, with no other writer getting in ahead of it."""
    for attempt in races():
        # On a crowded machine a lease can lapse before the write that needs it.
        with suppress(LeaseLostError):
            if (result := step(attempt)) is not None:
                return result
    raise contended(cluster)


def contended(cluster: str) -> UnavailableError:
    return UnavailableError(
        f"other writers to cluster {cluster} got in first {MAX_RACES} times", hint="Try again."
    )


def pause(longest: float, deadline: float) -> None:
    time.sleep(max(min(random.uniform(longest / 2, longest), deadline - time.monotonic()), 0))
